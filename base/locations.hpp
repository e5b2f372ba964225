// Where things are when nobody says otherwise.
#pragma once

#include <optional>
#include <string>

namespace pinfold::base {

inline constexpr const char* kSystemSocket = "/run/pinfold/socket";
/// The PATH that a sandbox starts with.
inline constexpr const char* kSystemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A variable's value, unless it is unset or empty.
std::optional<std::string> environment_value(const char* name);

/// These are for the user who runs this process, and are empty if that user has no home.
std::optional<std::string> default_state_dir();
std::optional<std::string> default_socket();

/// The folder of the running program, where its helpers are too.
std::string own_program_dir();

}  // namespace pinfold::base
