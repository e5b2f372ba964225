// What an entry says that a call did, in the words of a reviewer's questions.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "audit/review/entries.hpp"

namespace pinfold::admin {

/// In the order in which a story tells them.
inline constexpr auto kFactKinds =
    std::to_array<std::string_view>({"approved", "rejected", "warned", "ran", "piped", "read", "changed",
                                     "connected", "blocked", "left out"});

/// A list of objects, each with `what` and `text`. One about the host's files has the absolute `path`, quoted
/// as git would, and with `below` it is about some unknown part of that folder. One about a server has
/// `host`.
Json facts_of(const Json& entry);

/// Whether the entry has nothing to say besides its facts.
bool is_only_facts(const Json& entry);

/// `name` is a path of the entry's, as its sandbox had it. Empty if that is not known to be the host's.
std::string host_path_of(const Json& entry, const std::string& name);

}  // namespace pinfold::admin
