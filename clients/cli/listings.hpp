// What a daemon lists for the caller, and the short ids that those lists make possible.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "pinfold/client.hpp"

namespace pinfold::cli {

/// What an id names. `kRunning` is a command or a sandbox, as `pinfold status` shows them.
enum class Listed : std::uint8_t { kSandbox, kDetached, kArtifact, kApproval, kSnapshot, kRunning };

/// Returns the daemon's list with one JSON object a line.
std::string list_as_json(const ClientOptions& where, Listed kind);

/// Such as 2030-01-31T09:30:00Z.
std::string format_time(double unix_seconds);

/// An empty id, as from an unset variable, is not short: it must never come to mean the only one there is.
bool is_short_id(std::string_view id);

/// Returns the one of `ids` that starts with `start`, if any. Throws with the candidates if several do.
std::optional<std::string> only_match(const std::string& start, const std::set<std::string>& ids);

/// Returns the id that `id` is the start of. Only a short id makes it ask the daemon. No list has borrowed
/// handles, so those cannot be reached this way.
std::string whole_id(const ClientOptions& where, Listed kind, const std::string& id);

}  // namespace pinfold::cli
