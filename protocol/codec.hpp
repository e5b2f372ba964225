// The structs of protocol/messages.hpp and include/pinfold, to and from JSON. These functions are compiled
// once, in tables.cpp, for every struct of the definition.
#pragma once

#include "protocol/messages.hpp"

namespace pinfold::protocol {

/// Reads what a client sent. Every mistake throws INVALID_REQUEST and names the parameter. A null counts as
/// left out. Strings are moved out of `params`.
template <class T>
T read_params(Json params);

/// Reads what the daemon sent, which may be newer: unknown fields are ignored, and an unknown name reads as
/// its enum's first value.
template <class T>
T read_message(const Json& json);

/// Throws INVALID_REQUEST for a value that JSON cannot hold. Strings are moved out of `value`.
template <class T>
Json to_json(T value);

}  // namespace pinfold::protocol
