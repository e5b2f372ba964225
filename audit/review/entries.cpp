#include "audit/review/entries.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "audit/review/accounts.hpp"
#include "audit/review/change_entries.hpp"
#include "base/utf8.hpp"

namespace pinfold::admin {
namespace {

/// Copying and printing a value recurse.
constexpr int kMaxDepth = 100;

/// Adds a later record of the same call. A refusal tells what was asked for, and an earlier record what was
/// decided.
Json merged(Json earlier, Json record) {
  const bool refusal = record["type"] == audit::kRefusal;
  for (auto& [key, value] : record.get_ref<Json::object_t&>()) {
    const bool keep = key == "time" || key == "seq" || key == "daemon" || (refusal && key != "type");
    if (!keep || !earlier.contains(key)) earlier[key] = std::move(value);
  }
  return earlier;
}

/// An entry whose last record has not been written.
Json without_end(Json entry) {
  const std::string type = text_in(entry, "type");
  entry["status"] = type == audit::kExecStart ? "running" : "waiting";
  if (writes_changes(type)) entry["status"] = "outcome_unknown";
  entry["type"] = member(entry, "method");
  return entry;
}

}  // namespace

Json parse_line(std::string_view line) {
  if (!audit::parse_record(line)) return nullptr;
  const Json::parser_callback_t shallow = [](int depth, Json::parse_event_t, Json&) {
    return depth < kMaxDepth;
  };
  const bool maybe_deep = std::ranges::count(line, '[') + std::ranges::count(line, '{') > kMaxDepth;
  Json record = Json::parse(line, maybe_deep ? shallow : nullptr, false);
  if (!record.is_object()) record = nullptr;
  return record;
}

const Json& member(const Json& object, const char* key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

std::string text_in(const Json& object, const char* key) {
  const Json& value = member(object, key);
  if (value.is_null()) return "";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

namespace {

std::string about_image(const Json& entry) {
  std::string text;
  for (const char* key : {"name", "image_digest", "message"}) {
    if (entry.contains(key)) text.append(" ").append(text_in(entry, key));
  }
  return text;
}

}  // namespace

std::string subject_of(const Json& entry) {
  // An approval of a tracked command's changes has that command too.
  if (!change_method_of(entry).empty()) return change_subject_of(entry);
  if (const Json& argv = member(entry, "argv"); argv.is_array()) {
    std::vector<std::string> words;
    for (const Json& word : argv) words.push_back(word.is_string() ? word.get<std::string>() : word.dump());
    return base::shell_words(words);
  }
  for (const char* key : {"command", "code"}) {
    if (entry.contains(key)) return text_in(entry, key);
  }
  std::string subject = text_in(entry, entry.contains("method") ? "method" : "type");
  if (entry.contains("to_host")) {
    subject += fmt::format(" {}:{}", text_in(entry, "to_host"), text_in(entry, "to_port"));
    if (entry.contains("message")) return subject.append(": ").append(text_in(entry, "message"));
    if (!entry.contains("sent_bytes")) return subject;
    return fmt::format("{}, {} bytes sent, {} received", subject, text_in(entry, "sent_bytes"),
                       text_in(entry, "received_bytes"));
  }
  if (subject.starts_with("image.")) return subject + about_image(entry);
  if (entry.contains("snapshot")) {
    if (entry.contains("sandbox")) subject += " " + text_in(entry, "sandbox") + ", snapshot";
    return subject + " " + text_in(entry, "snapshot");
  }
  if (entry.contains("refused"))
    return fmt::format("{} {}, refused: {}", subject, text_in(entry, "sandbox"), text_in(entry, "refused"));
  for (const char* key : {"tool", "task", "path", "sandbox", "message"}) {
    if (entry.contains(key)) return subject.append(" ").append(text_in(entry, key));
  }
  return subject;
}

std::string person_in(const Json& object, const char* key) {
  const Json& uid = member(member(object, key), "uid");
  return uid.is_number_unsigned() ? name_of_uid(uid.get<std::uint32_t>()) : "";
}

std::string approver_of(const Json& entry) {
  return member(entry, "decision") == "approve" ? person_in(entry, "approver") : "";
}

bool is_call(const Json& entry) { return entry.contains("status"); }

void Entries::read(const Sink& sink) {
  while (const auto line = reader_.next()) {
    Json record = parse_line(*line);
    if (record.is_null()) {
      ++unreadable_;
    } else {
      add(std::move(record), sink);
    }
  }
}

void Entries::add(Json record, const Sink& sink) {
  const std::string type = text_in(record, "type");
  const std::string id = text_in(record, "id");
  if (type == audit::kCheckpoint || type == audit::kFileClosed || type == "log.open") return;
  if (type == "daemon.start") host_ = text_in(record, "host");
  for (const char* key : {"version", "prev", "hash"}) record.erase(key);
  record["host"] = host_;
  if (type == audit::kExecStart) record["start_time"] = record["time"];
  if (type == audit::kExecStart || type == audit::kExecResult) record["method"] = "exec";
  if (type == audit::kRefusal) record["status"] = "refused";
  if (writes_changes(type)) record["method"] = type;
  if (type == "daemon.crashed") end_writes_of(member(record, "crashed"), sink);

  // The log's repair does not close an apply or an undo, but each has a result too.
  const bool stays_open = audit::leaves_open(type) || writes_changes(type);
  if (auto earlier = open_.extract(id)) {
    if (!stays_open) record["end_time"] = record["time"];
    record = merged(std::move(earlier.mapped()), std::move(record));
  }
  if (stays_open) {
    open_[id] = std::move(record);
    return;
  }
  if (type == audit::kExecResult) record["type"] = "exec";
  if (type == "changes.result" && record.contains("method")) {
    record["type"] = record["method"];
    record["status"] = record["method"] == "changes.undo" ? "undone" : "applied";
  }
  sink(record);
}

void Entries::end_writes_of(const Json& daemon, const Sink& sink) {
  std::erase_if(open_, [&](const auto& open) {
    const Json& entry = open.second;
    const bool ended = writes_changes(text_in(entry, "type")) && member(entry, "daemon") == daemon;
    if (ended) sink(without_end(entry));
    return ended;
  });
}

void Entries::unfinished(const Sink& sink) const {
  std::multimap<std::string, Json> by_time;
  for (const auto& [id, open] : open_) by_time.emplace(text_in(open, "time"), without_end(open));
  for (const auto& [time, entry] : by_time) sink(entry);
}

}  // namespace pinfold::admin
