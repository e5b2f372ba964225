// The client's calls on change sets.

#include <algorithm>
#include <filesystem>
#include <iterator>

#include "clients/cpp/link.hpp"
#include "pinfold/client.hpp"
#include "protocol/codec.hpp"

namespace pinfold {
namespace {

template <class Result>
Result call_for(detail::Link& link, const char* method, detail::Json params) {
  return detail::decode(link.call(method, std::move(params)), protocol::read_message<Result>);
}

ChangeSetInfo write_changes(detail::Link& link, const char* method, const std::string& changes,
                            const ChangesOptions& options) {
  detail::Json params{{"changes", changes}};
  if (options.paths) params["paths"] = *options.paths;
  return detail::decode(
      link.call(method, std::move(params),
                {.on_approval = options.on_approval, .on_approval_pending = options.on_approval_pending}),
      detail::read_change_set);
}

}  // namespace

std::optional<ChangesToApprove> changes_in(const ApprovalRequest& approval) {
  if (!approval.method.starts_with("changes.")) return std::nullopt;
  return detail::decode(detail::Json::parse(approval.json, nullptr, false), [](const detail::Json& json) {
    ChangesToApprove asked{.changes = protocol::read_message<Changes>(json.at("changes")),
                           .diff = json.value("diff", "")};
    for (const detail::Json& file : json.value("files", detail::Json::array()))
      asked.files.push_back(protocol::read_message<ChangedFile>(file));
    return asked;
  });
}

std::vector<ChangeSetInfo> Client::list_change_sets(const ChangeSetFilter& filter) {
  detail::Json params = detail::Json::object();
  if (filter.workspace) {
    // Sets are stored under their folder's real path.
    std::error_code unreachable;
    const std::string real = std::filesystem::canonical(*filter.workspace, unreachable);
    params["workspace"] = unreachable ? *filter.workspace : real;
  }
  if (filter.sandbox) params["sandbox"] = *filter.sandbox;
  if (filter.max_sets) params["max_sets"] = *filter.max_sets;
  return call_for<protocol::ChangesSetsResult>(*link_, "changes.sets", std::move(params)).sets;
}

ChangeSetInfo Client::describe_changes(const std::string& changes) {
  return call_for<protocol::ChangesListResult>(*link_, "changes.list",
                                               {{"changes", changes}, {"max_files", 1}})
      .set;
}

std::vector<ChangedFile> Client::list_changes(const std::string& changes) {
  std::vector<ChangedFile> files;
  for (protocol::ChangesListResult page; !page.eof;) {
    page = call_for<protocol::ChangesListResult>(*link_, "changes.list",
                                                 {{"changes", changes}, {"offset", page.next_offset}});
    std::ranges::move(page.files, std::back_inserter(files));
  }
  return files;
}

void Client::diff_changes(const std::string& changes, const std::vector<std::string>& paths,
                          const std::function<void(std::string_view)>& on_chunk) {
  detail::Json params{{"changes", changes}};
  if (!paths.empty()) params["paths"] = paths;
  for (protocol::ChangesDiffResult page; !page.eof;) {
    params["offset"] = page.next_offset;
    page = call_for<protocol::ChangesDiffResult>(*link_, "changes.diff", params);
    on_chunk(page.text);
  }
}

std::string Client::diff_changes(const std::string& changes, const std::vector<std::string>& paths) {
  std::string whole;
  diff_changes(changes, paths, [&](std::string_view chunk) { whole.append(chunk); });
  return whole;
}

ChangeSetInfo Client::apply_changes(const std::string& changes, const ChangesOptions& options) {
  return write_changes(*link_, "changes.apply", changes, options);
}

ChangeSetInfo Client::undo_changes(const std::string& changes, const ChangesOptions& options) {
  return write_changes(*link_, "changes.undo", changes, options);
}

ChangeSetInfo Client::discard_changes(const std::string& changes) {
  return call_for<ChangeSetInfo>(*link_, "changes.discard", {{"changes", changes}});
}

}  // namespace pinfold
