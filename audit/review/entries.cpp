#include "audit/review/entries.hpp"

#include <algorithm>
#include <cstring>

#include <fmt/format.h>

#include "audit/retirement.hpp"
#include "audit/review/accounts.hpp"
#include "audit/review/change_entries.hpp"
#include "audit/review/facts.hpp"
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

/// Puts the entry's own facts before those that it has been given.
void add_own_facts(Json& entry) {
  Json facts = facts_of(entry);
  if (entry.contains("did")) std::ranges::move(entry["did"], std::back_inserter(facts));
  if (!facts.empty()) entry["did"] = std::move(facts);
}

/// The log's repair does not close an apply or an undo, but each has a result too.
bool stays_open(std::string_view type) { return audit::leaves_open(type) || writes_changes(type); }

/// Its `exec`, without parsing it. In a string, the quotes would have backslashes.
std::string_view command_named_in(std::string_view members) {
  constexpr std::string_view kKey = R"("exec":")";
  const std::size_t start = members.find(kKey);
  if (start == std::string_view::npos) return "none";
  members.remove_prefix(start + kKey.size());
  return members.substr(0, members.find('"'));
}

bool continues_a_call(std::string_view type) {
  return type == audit::kExecResult || type == audit::kApprovalAnswer || type == "changes.result";
}

/// An entry whose last record has not been written.
Json without_end(Json entry) {
  const std::string type = text_in(entry, "type");
  entry["status"] = type == audit::kExecStart ? "running" : "waiting";
  if (writes_changes(type)) entry["status"] = "outcome_unknown";
  entry["type"] = member(entry, "method");
  add_own_facts(entry);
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

std::string text_of(const Json& value) {
  if (value.is_null()) return "";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string text_in(const Json& object, const char* key) { return text_of(member(object, key)); }

std::string words_in(const Json& object) {
  std::vector<std::string> words;
  for (const Json& word : member(object, "argv")) words.push_back(text_of(word));
  return base::shell_words(words);
}

namespace {

std::string about_connection(const Json& entry) {
  const bool is_refusal = member(entry, "type") == audit::kRefusal;
  std::string subject = text_in(entry, is_refusal ? "method" : "type") + " " + server_in(entry);
  if (entry.contains("message")) return subject + ": " + text_in(entry, "message");
  if (!entry.contains("sent_bytes")) return subject;
  return fmt::format("{}, {} bytes sent, {} received", subject, text_in(entry, "sent_bytes"),
                     text_in(entry, "received_bytes"));
}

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
  if (is_only_facts(entry) && !member(entry, "did").empty()) {
    const Json& facts = entry["did"];
    return fmt::format("{} {}{}", text_in(facts[0], "what"), text_in(facts[0], "text"),
                       facts.size() > 1 ? fmt::format(", and {} more", facts.size() - 1) : "");
  }
  if (member(entry, "type") == "log.retire")
    return fmt::format("log.retire, records {} to {}", text_in(entry, "from"), text_in(entry, "to"));
  if (entry.contains("to_host")) return about_connection(entry);
  if (member(entry, "type") == "port.open") return "port.open " + text_in(entry, "port");
  if (member(entry, "type") == "sandbox.network")
    return fmt::format("sandbox.network {} {}", text_in(entry, "sandbox"),
                       text_in(member(entry, "enforced"), "network"));
  if (member(entry, "argv").is_array()) return words_in(entry);
  for (const char* key : {"command", "code"}) {
    if (entry.contains(key)) return text_in(entry, key);
  }
  std::string subject = text_in(entry, entry.contains("method") ? "method" : "type");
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

std::string server_in(const Json& entry) {
  const std::string host = text_in(entry, "to_host");
  return member(entry, "to_port") == 0 ? host : host + ":" + text_in(entry, "to_port");
}

std::string person_in(const Json& object, const char* key) {
  const Json& uid = member(member(object, key), "uid");
  return uid.is_number_unsigned() ? name_of_uid(uid.get<std::uint32_t>()) : "";
}

std::string approver_of(const Json& entry) {
  return member(entry, "decision") == "approve" ? person_in(entry, "approver") : "";
}

bool is_call(const Json& entry) { return entry.contains("status"); }

Entries::Entries(int folder, Range range)
    : folder_(folder), range_(std::move(range)), reader_(folder, choose_files()) {}

/// Returns the record at which to start. A file is taken to hold the times from its first record to the next
/// file's.
std::uint64_t Entries::choose_files() {
  if (!range_.since && !range_.until) return 0;
  std::uint64_t from = 0;
  std::uint64_t last_before = 0;
  bool is_before = range_.since.has_value();
  for (const std::string& name : audit::log_files(folder_)) {
    const std::optional<audit::FileStart> start = audit::start_of(folder_, name);
    is_before = is_before && start && start->time < *range_.since;
    // One file more is read, for the calls that were under way as the range began.
    if (is_before) from = std::exchange(last_before, start->seq);
    if (!start || !range_.until || start->time < *range_.until) {
      first_file_past_.clear();
    } else if (first_file_past_.empty()) {
      first_file_past_ = name;
    }
  }
  needs_first_record_ = last_before == 0;
  return from;
}

void Entries::check_sequence(const audit::Record& record) {
  constexpr std::size_t kMostGaps = 20;
  const std::uint64_t before = std::exchange(last_seq_, record.seq);
  awaits_next_file_ = record.type == audit::kFileClosed;
  if (record.seq <= before + 1 || (range_.since && record.time < *range_.since)) return;
  if (before > 0) {
    if (gaps_.size() < kMostGaps)
      gaps_.push_back(fmt::format("records {} to {}", before + 1, record.seq - 1));
  } else if (const auto retired = audit::read_retirement(folder_);
             retired && retired->explains_start_at(record.seq)) {
    retirement_note_ = fmt::format("the policy has retired the records before {}", record.time);
  } else if (needs_first_record_) {
    missing_before_ = record.seq;
  }
}

bool Entries::is_past_range() const {
  return !first_file_past_.empty() && reader_.file() >= first_file_past_ && open_.empty();
}

bool Entries::passes_over(const audit::Record& record, std::string_view line) {
  if (open_.contains(record.id) || (record.type == "daemon.crashed" && !open_.empty())) return false;
  // What a command did belongs to the range if the command began in it.
  if (range_.until && record.time >= *range_.until && open_.contains(command_named_in(record.members)))
    return false;
  const auto passed = passed_over_.find(record.id);
  const bool is_outside = passed != passed_over_.end() ||
                          (range_.since && (record.time < *range_.since || continues_a_call(record.type))) ||
                          (range_.until && record.time >= *range_.until);
  if (!is_outside) {
    return !range_.words.empty() && std::ranges::none_of(range_.words, [line](const std::string& word) {
      return ::memmem(line.data(), line.size(), word.data(), word.size()) != nullptr;
    });
  }
  if (stays_open(record.type)) {
    passed_over_.emplace(record.id);
  } else if (passed != passed_over_.end()) {
    passed_over_.erase(passed);
  }
  return true;
}

void Entries::read(const Sink& sink) {
  while (!is_past_range()) {
    const auto line = reader_.next();
    if (!line) return;
    const auto layout = audit::parse_record(*line);
    if (layout) {
      check_sequence(*layout);
      if (layout->type == "daemon.start" || (layout->type == audit::kFileOpened && !layout->members.empty()))
        host_line_ = *line;
      if (layout->type == audit::kCheckpoint || layout->type == audit::kFileOpened || awaits_next_file_ ||
          passes_over(*layout, *line))
        continue;
    }
    if (Json record = parse_line(*line); record.is_null()) {
      ++unreadable_;
    } else {
      add(std::move(record), sink);
    }
  }
  awaits_next_file_ = false;
}

std::vector<std::string> Entries::problems(bool partial) const {
  std::vector<std::string> found;
  if (missing_before_ > 0 && !partial) {
    found.push_back(fmt::format(
        "the records before {} are missing from the log. If old files were archived, pass --partial",
        missing_before_));
  }
  for (const std::string& gap : gaps_)
    found.push_back(gap + " are missing from the log: run `pinfold audit verify`");
  if (awaits_next_file_)
    found.push_back(fmt::format("the log's files after record {} are missing", last_seq_));
  if (last_seq_ == 0) found.emplace_back("the log has no record");
  if (unreadable_ > 0)
    found.push_back(fmt::format(
        "{} lines of the log are no records, and were left out: run `pinfold audit verify`", unreadable_));
  return found;
}

void Entries::conclude(Json entry, const Sink& sink) {
  add_own_facts(entry);
  if (const auto call = open_.find(text_in(entry, "exec")); call != open_.end() && entry.contains("did")) {
    Json& facts = call->second["did"];
    std::ranges::copy(entry["did"], std::back_inserter(facts));
    entry["in_call"] = true;
  }
  sink(entry);
}

void Entries::add(Json record, const Sink& sink) {
  const std::string type = text_in(record, "type");
  const std::string id = text_in(record, "id");
  if (!host_line_.empty()) host_ = text_in(parse_line(std::exchange(host_line_, {})), "host");
  // A forged record must not be able to bring its own facts.
  for (const char* key : {"version", "prev", "hash", "did", "in_call", "matched"}) record.erase(key);
  record["host"] = host_;
  if (type == audit::kExecStart) record["start_time"] = record["time"];
  if (type == audit::kExecStart || type == audit::kExecResult) record["method"] = "exec";
  if (type == audit::kRefusal) record["status"] = "refused";
  if (writes_changes(type)) record["method"] = type;
  if (type == "daemon.crashed") end_writes_of(member(record, "crashed"), sink);

  if (auto earlier = open_.extract(id)) {
    if (!stays_open(type)) record["end_time"] = record["time"];
    record = merged(std::move(earlier.mapped()), std::move(record));
  }
  if (stays_open(type)) {
    open_[id] = std::move(record);
    return;
  }
  if (type == audit::kExecResult) record["type"] = "exec";
  if (type == "changes.result" && record.contains("method")) {
    record["type"] = record["method"];
    record["status"] = record["method"] == "changes.undo" ? "undone" : "applied";
  }
  conclude(std::move(record), sink);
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
