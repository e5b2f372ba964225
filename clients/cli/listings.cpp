#include "clients/cli/listings.hpp"

#include <array>
#include <ctime>
#include <vector>

#include <fmt/chrono.h>
#include <fmt/format.h>

#include "clients/cpp/link.hpp"

namespace pinfold::cli {
namespace {

constexpr std::size_t kWholeIdLength = 32;
constexpr std::size_t kCandidatesShown = 10;

struct Listing {
  const char* noun;
  const char* method;
  /// The member of the result that holds the list, and the member of each entry that holds its id. With no
  /// `id`, the entries are ids.
  const char* list;
  const char* id;
};

Listing listing_of(Listed kind) {
  constexpr auto kListings = std::to_array<Listing>({
      {"sandbox", "sandbox.list", "sandboxes", "sandbox"},
      {"detached command", "exec.list", "executions", nullptr},
      {"artifact", "artifact.list", "artifacts", "id"},
      {"approval", "approval.list", "approvals", "approval"},
      {"snapshot", "snapshot.list", "snapshots", "snapshot"},
      {"command or sandbox", "server.status", "commands", "id"},
  });
  return kListings.at(static_cast<std::size_t>(kind));
}

detail::Json fetch(const ClientOptions& where, const Listing& listing) {
  return detail::Link(detail::dial(where)).call(listing.method, detail::Json::object());
}

void add_ids(std::set<std::string>& ids, const detail::Json& result, const Listing& listing) {
  for (const detail::Json& entry : result.at(listing.list))
    ids.insert((listing.id == nullptr ? entry : entry.at(listing.id)).get<std::string>());
}

}  // namespace

std::string list_as_json(const ClientOptions& where, Listed kind) {
  const Listing listing = listing_of(kind);
  const detail::Json result = fetch(where, listing);
  std::string lines;
  // Names may be anybody's text, and ASCII is safe to print.
  for (const detail::Json& entry : result.at(listing.list)) lines += entry.dump(-1, ' ', true) + "\n";
  return lines;
}

std::string format_time(double unix_seconds) {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(static_cast<std::time_t>(unix_seconds)));
}

bool is_short_id(std::string_view id) { return !id.empty() && id.size() < kWholeIdLength; }

std::optional<std::string> only_match(const std::string& start, const std::set<std::string>& ids) {
  std::vector<std::string> matches;
  for (auto id = ids.lower_bound(start); id != ids.end() && id->starts_with(start); ++id)
    matches.push_back(*id);
  if (matches.empty()) return std::nullopt;
  if (matches.size() == 1) return matches.front();
  const std::size_t count = matches.size();
  if (count > kCandidatesShown) {
    matches.resize(kCandidatesShown);
    matches.emplace_back("...");
  }
  throw Error(ErrorCode::kInvalidRequest, fmt::format("'{}' is ambiguous, as {} ids start with it: {}", start,
                                                      count, fmt::join(matches, ", ")));
}

std::string whole_id(const ClientOptions& where, Listed kind, const std::string& id) {
  if (!is_short_id(id)) return id;
  const Listing listing = listing_of(kind);
  const detail::Json result = fetch(where, listing);
  if (result.value("more", 0) != 0) {
    throw Error(ErrorCode::kInvalidRequest,
                "too many wait for the daemon to list them all, so a short id could mean another: give the "
                "whole id");
  }
  std::set<std::string> ids;
  add_ids(ids, result, listing);
  if (kind == Listed::kRunning) add_ids(ids, result, listing_of(Listed::kSandbox));
  if (auto match = only_match(id, ids)) return std::move(*match);
  throw Error(ErrorCode::kNotFound,
              fmt::format("you have no {} whose id starts with '{}'{}", listing.noun, id,
                          kind == Listed::kSandbox ? "; a borrowed handle must be given whole" : ""));
}

}  // namespace pinfold::cli
