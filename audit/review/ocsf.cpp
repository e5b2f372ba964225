#include "audit/review/ocsf.hpp"

#include <cmath>

#include <fmt/format.h>

#include "audit/review/change_entries.hpp"
#include "audit/review/facts.hpp"
#include "audit/review/filter.hpp"
#include "audit/review/formats.hpp"
#include "base/hosts.hpp"
#include "base/utf8.hpp"
#include "pinfold/version.hpp"

namespace pinfold::admin {
namespace {

struct Class {
  int uid;
  std::string_view name;
  std::string_view category;
};

constexpr Class kFiles{1001, "File System Activity", "System Activity"};
constexpr Class kProcesses{1007, "Process Activity", "System Activity"};
constexpr Class kNetwork{4001, "Network Activity", "Network Activity"};

struct Activity {
  Class of;
  int id;
  std::string_view name;
};

constexpr int kOther = 99;
constexpr Activity kLaunch{kProcesses, 1, "Launch"};
constexpr Activity kTerminate{kProcesses, 2, "Terminate"};
constexpr Activity kCreate{kFiles, 1, "Create"};
constexpr Activity kRead{kFiles, 2, "Read"};
constexpr Activity kUpdate{kFiles, 3, "Update"};
constexpr Activity kDelete{kFiles, 4, "Delete"};
constexpr Activity kOpen{kNetwork, 1, "Open"};
constexpr Activity kClose{kNetwork, 2, "Close"};
constexpr Activity kFail{kNetwork, 4, "Fail"};
constexpr Activity kRefuse{kNetwork, 5, "Refuse"};

// These are values of a file's type_id.
constexpr int kRegularType = 1;
constexpr int kFolderType = 2;
constexpr int kPipeType = 6;
constexpr int kLinkType = 7;
// These are values of status_id.
constexpr int kUnknown = 0;
constexpr int kSuccess = 1;
constexpr int kFailure = 2;
// These are values of severity_id.
constexpr int kInformational = 1;
constexpr int kLow = 2;
constexpr int kMedium = 3;

Json file_at(const std::string& path, int type) {
  return {{"path", path}, {"name", path.substr(path.rfind('/') + 1)}, {"type_id", type}};
}

/// Cuts each string that is longer than OCSF allows, and says at its end how much is missing.
void shorten_strings(Json& value) {
  constexpr std::size_t kMaxChars = 65'535;
  constexpr std::size_t kRoomForTheMark = 32;
  if (value.is_structured()) {
    for (Json& inner : value) shorten_strings(inner);
  } else if (auto* const text = value.get_ptr<std::string*>();
             text != nullptr && base::count_chars(*text) > kMaxChars) {
    *text = shortened(*text, kMaxChars - kRoomForTheMark);
  }
}

/// The events of one entry.
class Events {
 public:
  explicit Events(const Json& entry) : entry_(entry), status_(text_in(entry, "status")) {
    // These have a place of their own in an event, or become an event each.
    constexpr auto kMapped =
        std::to_array<std::string_view>({"caller", "command", "argv", "code", "host", "time", "did",
                                         "in_call", "files", "programs", "reads", "hidden_reads"});
    for (const auto& item : entry.items()) {
      if (std::ranges::count(kMapped, item.key()) == 0) unmapped_[item.key()] = item.value();
    }
  }

  std::string lines() && {
    const std::string type = text_in(entry_, "type");
    if (status_ == "waiting") return "";
    if (const std::string method = change_method_of(entry_); !method.empty()) {
      add_change_set(method);
    } else if (entry_.contains("to_host")) {
      if (type != "network.decision") add_connection(type);
    } else if (member(entry_, "method") == "exec") {
      add_command();
    } else if (is_only_facts(entry_) || type.starts_with("file.") || type.starts_with("folder.") ||
               type == "workspace.moved_aside") {
      add_programs();
      add_facts();
    }
    return std::move(lines_);
  }

 private:
  [[nodiscard]] Json event_of(const Activity& activity, const char* time_key, int status,
                              int severity) const {
    constexpr int kClassesInACategory = 1000;
    const Json& caller = member(entry_, "caller");
    const std::string id = text_in(entry_, "id");
    Json actor{{"user", {{"uid", text_in(caller, "uid")}}}, {"process", {{"pid", member(caller, "pid")}}}};
    if (const std::string path = text_in(caller, "program"); !path.empty())
      actor["process"]["file"] = file_at(path, kRegularType);
    const std::string time = text_in(entry_, entry_.contains(time_key) ? time_key : "time");
    return {{"category_uid", activity.of.uid / kClassesInACategory},
            {"category_name", activity.of.category},
            {"class_uid", activity.of.uid},
            {"class_name", activity.of.name},
            {"activity_id", activity.id},
            {"activity_name", activity.name},
            {"type_uid", (activity.of.uid * 100) + activity.id},
            {"time", std::llround(unix_time_of(time).value_or(0) * 1000)},
            {"severity_id", severity},
            {"status_id", status},
            {"metadata",
             {{"version", "1.1.0"},
              {"uid", fmt::format("{}-{}-{}", id, text_in(entry_, "seq"), count_)},
              {"correlation_uid", entry_.contains("exec") ? text_in(entry_, "exec") : id},
              {"product", {{"name", "Pinfold"}, {"vendor_name", "Pinfold"}, {"version", kVersion}}}}},
            {"device", {{"type_id", 0}, {"hostname", text_in(entry_, "host")}}},
            {"actor", actor},
            {"unmapped", unmapped_}};
  }

  void add(Json event) {
    shorten_strings(event);
    lines_ += json_line(event);
    ++count_;
  }

  void add_with_outcome(Json event) {
    if (is_call(entry_))
      event["status_code"] = text_in(entry_, entry_.contains("error_code") ? "error_code" : "status");
    if (entry_.contains("message")) event["status_detail"] = text_in(entry_, "message");
    if (entry_.contains("exit_code")) event["exit_code"] = entry_["exit_code"];
    add(std::move(event));
  }

  [[nodiscard]] Json command_event(const Activity& activity, const char* time_key, int status,
                                   int severity) const {
    const std::string id = text_in(entry_, "id");
    Json event = event_of(activity, time_key, status, severity);
    event["metadata"]["uid"] = fmt::format("{}-{}", id, activity.id);
    event["process"] = {{"uid", id}, {"cmd_line", subject_of(entry_)}};
    return event;
  }

  void add_command() {
    if (status_ == "refused" || member(entry_, "started") == false)
      return add_with_outcome(
          command_event(kLaunch, "time", kFailure, status_ == "refused" ? kMedium : kLow));
    const bool unknown = status_ == "outcome_unknown";
    add(command_event(kLaunch, "start_time", unknown ? kUnknown : kSuccess, kInformational));
    if (status_ == "running") return;
    const int outcome = entry_.contains("error_code") ? kFailure : kSuccess;
    const bool notable = status_ != "exited" || entry_.contains("limits_hit");
    add_with_outcome(
        command_event(kTerminate, "end_time", unknown ? kUnknown : outcome, notable ? kLow : kInformational));
  }

  void add_programs() {
    for (const Json& program : member(entry_, "programs")) {
      Json event = event_of(kLaunch, "time", kSuccess, kInformational);
      event["count"] = member(program, "count");
      event["process"] = {{"uid", event["metadata"]["uid"]},
                          {"cmd_line", words_in(program)},
                          {"file", file_at(text_in(program, "path"), kRegularType)},
                          {"parent_process", {{"uid", event["metadata"]["correlation_uid"]}}}};
      add(std::move(event));
    }
  }

  void add_facts() {
    for (const Json& fact : member(entry_, "did")) {
      const std::string what = text_in(fact, "what");
      const std::string text = text_in(fact, "text");
      const bool blocked = what == "blocked";
      if (!blocked && what != "read" && what != "changed") continue;
      const bool is_network =
          blocked && member(entry_, "type") == "exec.blocked" && !text.starts_with("a change");
      const bool reads = what == "read" || member(entry_, "type") == "exec.activity";
      const Activity& on_file = reads ? kRead : kUpdate;
      Json event = event_of(is_network ? kRefuse : on_file, "time", blocked ? kFailure : kSuccess,
                            blocked ? kMedium : kInformational);
      event["message"] = std::string(what).append(" ").append(text);
      if (is_network) {
        event.update({{"src_endpoint", source()}, {"dst_endpoint", {{"name", "unknown"}}}});
      } else {
        event["file"] = file_at(text_in(fact, fact.contains("path") ? "path" : "text"),
                                fact.contains("below") ? kFolderType : kRegularType);
      }
      add(std::move(event));
    }
  }

  [[nodiscard]] Json source() const {
    return {{"uid", text_in(entry_, entry_.contains("sandbox") ? "sandbox" : "exec")}};
  }

  void add_connection(const std::string& type) {
    const bool refused = status_ == "refused";
    const bool failed = entry_.contains("message");
    const Activity& ending = failed ? kFail : kClose;
    const Activity& allowed = type == "network.open" ? kOpen : ending;
    Json event = event_of(refused ? kRefuse : allowed, "time", failed ? kFailure : kSuccess,
                          refused ? kMedium : kInformational);
    const std::string host = text_in(entry_, "to_host");
    const auto bare = [](const std::string& address) {
      return address.starts_with('[') ? address.substr(1, address.find(']') - 1) : address;
    };
    Json target{{"port", member(entry_, "to_port")}};
    const bool is_address = !host.empty() && base::Authority{host, {}}.is_address();
    target[is_address ? "ip" : "hostname"] = bare(host);
    if (entry_.contains("address")) target["ip"] = bare(text_in(entry_, "address"));
    event.update({{"src_endpoint", source()}, {"dst_endpoint", target}, {"message", subject_of(entry_)}});
    if (entry_.contains("sent_bytes"))
      event["traffic"] = {{"bytes_out", entry_["sent_bytes"]},
                          {"bytes_in", member(entry_, "received_bytes")}};
    add_with_outcome(std::move(event));
  }

  /// Only an apply or an undo updates the workspace, so the rest are "Other".
  void add_change_set(const std::string& method) {
    const bool failed = status_ == "refused" || method == "changes.failure";
    const int outcome = status_ == "outcome_unknown" ? kUnknown : kSuccess;
    Json event = event_of(writes_changes(method) ? kUpdate : Activity{kFiles, kOther, method}, "end_time",
                          failed ? kFailure : outcome, failed ? kMedium : kInformational);
    event.update(
        {{"message", subject_of(entry_)}, {"file", file_at(text_in(entry_, "workspace"), kFolderType)}});
    if (const std::string set = change_set_of(entry_); !set.empty())
      event["metadata"]["correlation_uid"] = set;
    add_with_outcome(std::move(event));
    for (const Json& file : member(entry_, "files")) add_changed_file(file);
  }

  void add_changed_file(const Json& file) {
    constexpr int kSha256 = 3;
    static const std::map<std::string, Activity> kChanges{{"added", kCreate}, {"deleted", kDelete}};
    static const std::map<std::string, int> kTypes{
        {"folder", kFolderType}, {"link", kLinkType}, {"pipe", kPipeType}};
    const auto change = kChanges.find(text_in(file, "change"));
    const auto type = kTypes.find(text_in(file, "type"));
    Json event =
        event_of(change == kChanges.end() ? kUpdate : change->second, "time", kSuccess, kInformational);
    event["file"] = file_at(host_path_of(entry_, text_in(file, "path")),
                            type == kTypes.end() ? kRegularType : type->second);
    if (const std::string hash =
            text_in(file, file.contains("sha256_after") ? "sha256_after" : "sha256_before");
        !hash.empty())
      event["file"]["hashes"].push_back({{"algorithm_id", kSha256}, {"value", hash}});
    add(std::move(event));
  }

  const Json& entry_;
  std::string status_;
  Json unmapped_ = Json::object();
  std::string lines_;
  std::size_t count_ = 0;
};

}  // namespace

std::string ocsf_lines(const Json& entry) { return Events(entry).lines(); }

}  // namespace pinfold::admin
