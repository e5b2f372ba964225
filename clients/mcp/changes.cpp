#include "clients/mcp/changes.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "clients/cli/change_text.hpp"
#include "clients/cli/listings.hpp"

namespace pinfold::mcp {
namespace {

/// The same as a page of a file.
constexpr std::size_t kMostTextBytes = 40'000;
constexpr std::size_t kFilesInAPage = 200;
constexpr std::size_t kOtherSetsShown = 20;
constexpr const char* kNoChanges = "No change to the project's files is on record here.";

std::string set_line(const Changes& changes) {
  return fmt::format("{} is {}: {}\n", changes.id, changes.state, cli::counts_of(changes));
}

}  // namespace

std::string OwnChanges::list(const Json& arguments) {
  const Changes* const changes = to_show(arguments);
  if (changes == nullptr) return kNoChanges;
  auto offset = arguments.value("offset", std::uint64_t{0});
  const Json page = call("changes.list", *changes, {{"offset", offset}, {"max_files", kFilesInAPage}});
  std::string text = "Change set " + set_line(*changes);
  for (const Json& file : page.at("files")) {
    if (text.size() > kMostTextBytes) break;
    const std::string state = file.at("state");
    text += fmt::format("{} {}{}{}\n", file.at("change").get<std::string>(),
                        file.at("path").get<std::string>(), file.at("type") == "folder" ? "/" : "",
                        state == changes->state ? "" : " (" + state + ")");
    ++offset;
  }
  if (page.at("eof") != true || offset < page.at("next_offset"))
    text += fmt::format("[For more files, pass changes {} and offset {}.]\n", changes->id, offset);
  return text + other_sets(*changes);
}

std::string OwnChanges::diff(const Json& arguments) {
  const Changes* const changes = to_show(arguments);
  if (changes == nullptr) return kNoChanges;
  Json params = arguments;
  params["max_bytes"] = kMostTextBytes;
  const Json page = call("changes.diff", *changes, std::move(params));
  std::string text = "Change set " + set_line(*changes) + page.at("text").get<std::string>();
  if (page.at("eof") != true)
    text += fmt::format("\n[For more, pass changes {} and offset {}.]", changes->id,
                        page.at("next_offset").dump());
  return text;
}

/// In a staged workspace only the user writes to the host, so what the user has applied is not the model's to
/// take back.
std::string OwnChanges::undo(const Json& arguments) {
  if (session_.workspace_mode() != WorkspaceMode::kTracked)
    throw Error(ErrorCode::kInvalidRequest,
                "the workspace is not tracked, so nothing can be undone from here");
  const Changes* changes = named_in(arguments);
  if (changes == nullptr) changes = newest_in("applied");
  if (changes == nullptr) throw Error(ErrorCode::kNotFound, "no change set that was made here is applied");
  const Json set = call("changes.undo", *changes, arguments);
  return "Undone. Change set " + set_line(detail::decode(set, detail::read_change_set).changes);
}

/// A set that was held in a tracked workspace waits for the user, and is out of the model's view already.
std::string OwnChanges::discard() {
  if (session_.workspace_mode() != WorkspaceMode::kStaged)
    throw Error(ErrorCode::kInvalidRequest,
                "the workspace is not staged, so nothing can be discarded from here");
  const Changes* const changes = newest_in("staged");
  if (changes == nullptr) return "Nothing is staged.";
  call("changes.discard", *changes);
  return fmt::format("Discarded: {}.", cli::counts_of(*changes));
}

const Changes* OwnChanges::named_in(const Json& arguments) const {
  if (!arguments.contains("changes")) return nullptr;
  const std::string start = arguments.at("changes");
  std::set<std::string> ids;
  for (const ChangeSetInfo& set : sets_) ids.insert(set.changes.id);
  const auto id = start.empty() ? std::nullopt : cli::only_match(start, ids);
  if (!id) throw Error(ErrorCode::kNotFound, "no change set with that id was made here");
  return &std::ranges::find_if(sets_, [&](const ChangeSetInfo& set) {
            return set.changes.id == id;
          })->changes;
}

const Changes* OwnChanges::newest_in(std::string_view state) const {
  const auto found =
      std::ranges::find_if(sets_, [&](const ChangeSetInfo& set) { return set.changes.state == state; });
  return found == sets_.end() ? nullptr : &found->changes;
}

const Changes* OwnChanges::to_show(const Json& arguments) const {
  if (const Changes* const named = named_in(arguments)) return named;
  const auto found =
      std::ranges::find_if(sets_, [](const ChangeSetInfo& set) { return set.changes.state != "discarded"; });
  return found == sets_.end() ? nullptr : &found->changes;
}

std::string OwnChanges::other_sets(const Changes& shown) const {
  std::string text;
  std::size_t count = 0;
  for (const ChangeSetInfo& set : sets_) {
    if (set.changes.id != shown.id && ++count <= kOtherSetsShown) text += set_line(set.changes);
  }
  if (count > kOtherSetsShown)
    text += fmt::format("[{} older ones are left out.]\n", count - kOtherSetsShown);
  return text.empty() ? "" : "\nThe other sets, newest first:\n" + text;
}

Json OwnChanges::call(const char* method, const Changes& changes, Json params) {
  params["changes"] = changes.id;
  return session_.on_changes(method, std::move(params), cancellation_);
}

std::string describe_write(const Changes& changes) {
  if (changes.state == "applied")
    return fmt::format("Change set {} is applied to the user's files.", changes.id);
  return fmt::format(
      "Change set {} is staged: it has not reached the user's files, and only the user can apply it.",
      changes.id);
}

}  // namespace pinfold::mcp
