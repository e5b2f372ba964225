#include "audit/review/ocsf.hpp"

#include <cmath>

#include "audit/review/filter.hpp"
#include "pinfold/version.hpp"

namespace pinfold::admin {
namespace {

constexpr int kProcessActivity = 1007;
constexpr int kLaunch = 1;
constexpr int kTerminate = 2;
// These are values of OCSF's status_id.
constexpr int kUnknown = 0;
constexpr int kSuccess = 1;
constexpr int kFailure = 2;
// These are values of OCSF's severity_id.
constexpr int kInformational = 1;
constexpr int kLow = 2;
constexpr int kMedium = 3;

Json event_of(const Json& entry, int activity, const char* time_key, int status, int severity) {
  const Json& caller = member(entry, "caller");
  const std::string id = text_in(entry, "id");
  Json actor{{"user", {{"uid", text_in(caller, "uid")}}}, {"process", {{"pid", member(caller, "pid")}}}};
  if (const std::string path = text_in(caller, "program"); !path.empty())
    actor["process"]["file"] = {{"path", path}, {"name", path.substr(path.rfind('/') + 1)}, {"type_id", 1}};
  Json unmapped = entry;
  for (const char* key : {"caller", "command", "argv", "code", "host", "time"}) unmapped.erase(key);
  const std::string time = text_in(entry, entry.contains(time_key) ? time_key : "time");
  return {{"category_uid", 1},
          {"category_name", "System Activity"},
          {"class_uid", kProcessActivity},
          {"class_name", "Process Activity"},
          {"activity_id", activity},
          {"activity_name", activity == kLaunch ? "Launch" : "Terminate"},
          {"type_uid", (kProcessActivity * 100) + activity},
          {"time", std::llround(unix_time_of(time).value_or(0) * 1000)},
          {"severity_id", severity},
          {"status_id", status},
          {"metadata",
           {{"version", "1.1.0"},
            {"uid", id + "-" + std::to_string(activity)},
            {"correlation_uid", id},
            {"product", {{"name", "Pinfold"}, {"vendor_name", "Pinfold"}, {"version", kVersion}}}}},
          {"device", {{"type_id", 0}, {"hostname", text_in(entry, "host")}}},
          {"actor", actor},
          {"process", {{"uid", id}, {"cmd_line", subject_of(entry)}}},
          {"unmapped", unmapped}};
}

std::string line_with_outcome(Json event, const Json& entry) {
  event["status_code"] = text_in(entry, entry.contains("error_code") ? "error_code" : "status");
  if (entry.contains("message")) event["status_detail"] = text_in(entry, "message");
  if (entry.contains("exit_code")) event["exit_code"] = entry["exit_code"];
  return event.dump(-1, ' ', true) + "\n";
}

}  // namespace

std::string ocsf_lines(const Json& entry) {
  const std::string status = text_in(entry, "status");
  if (member(entry, "method") != "exec" || status == "waiting") return "";
  if (status == "refused" || member(entry, "started") == false)
    return line_with_outcome(event_of(entry, kLaunch, "time", kFailure, status == "refused" ? kMedium : kLow),
                             entry);
  const bool unknown = status == "outcome_unknown";
  std::string lines = event_of(entry, kLaunch, "start_time", unknown ? kUnknown : kSuccess, kInformational)
                          .dump(-1, ' ', true) +
                      "\n";
  if (status == "running") return lines;
  const int outcome = entry.contains("error_code") ? kFailure : kSuccess;
  const bool notable = status != "exited" || entry.contains("limits_hit");
  return lines + line_with_outcome(event_of(entry, kTerminate, "end_time", unknown ? kUnknown : outcome,
                                            notable ? kLow : kInformational),
                                   entry);
}

}  // namespace pinfold::admin
