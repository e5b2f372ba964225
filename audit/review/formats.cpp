#include "audit/review/formats.hpp"

#include <algorithm>
#include <span>

#include <fmt/format.h>

#include "audit/review/facts.hpp"
#include "audit/review/ocsf.hpp"
#include "base/error.hpp"
#include "base/utf8.hpp"
#include "pinfold/names.hpp"

namespace pinfold::admin {
namespace {

constexpr std::size_t kSubjectChars = 120;
constexpr std::string_view kTableRow = "{:<20}  {:<12}  {:<12}  {:<9}  {:<24}  {:<12}  {}\n";
constexpr auto kColumns =
    detail::list("time", "id", "type", "caller.uid", "caller.pid", "caller.program", "profile", "backend",
                 "sandbox", "image", "workspace", "cwd", "command", "status", "exit_code", "error_code",
                 "message", "limits_hit", "decision", "approver.uid", "duration_seconds", "timeout_seconds",
                 "enforced.network", "enforced.cpus", "enforced.memory_bytes", "enforced.pids",
                 "usage.cpu_seconds", "usage.peak_memory_bytes", "labels", "policy");

std::string no_header() { return ""; }

std::string table_header() {
  return fmt::format(kTableRow, "TIME", "ID", "CALLER", "BACKEND", "OUTCOME", "APPROVER", "WHAT");
}

/// What it is about, after the first reasons for which a search by path found it.
std::string what_cell(const Json& entry) {
  constexpr std::size_t kReasons = 3;
  std::string text = shortened(subject_of(entry), kSubjectChars);
  const Json& matched = member(entry, "matched");
  for (std::size_t index = 0; index < std::min(matched.size(), kReasons); ++index)
    text += (index == 0 ? "  <- " : "; ") + shortened(text_of(matched[index]), kSubjectChars);
  if (matched.size() > kReasons) text += fmt::format("; and {} more", matched.size() - kReasons);
  return text;
}

std::string table_row(const Json& entry) {
  const auto cell = [](const std::string& text) { return text.empty() ? "-" : base::printable(text); };
  return fmt::format(kTableRow, cell(text_in(entry, "time").substr(0, 19) + "Z"),
                     cell(text_in(entry, "id").substr(0, 12)), cell(person_in(entry, "caller")),
                     cell(text_in(entry, "backend")), cell(outcome_of(entry)), cell(approver_of(entry)),
                     base::printable(what_cell(entry)));
}

std::string csv_header() { return fmt::format("{}\r\n", fmt::join(kColumns, ",")); }

std::string csv_cell(const std::string& value) {
  std::string text = base::printable(value);
  // A spreadsheet would take these for the start of a formula, and may split cells at a semicolon.
  const std::size_t first = text.find_first_not_of(' ');
  if (first != std::string::npos && std::string_view("=+-@").find(text[first]) != std::string_view::npos)
    text.insert(0, 1, '\'');
  if (text.find_first_of("\",; ") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + "\"";
}

std::string csv_row(const Json& entry) {
  std::vector<std::string> cells;
  for (const std::string_view column : kColumns) {
    const std::size_t dot = column.find('.');
    const Json& parent =
        dot == std::string_view::npos ? entry : member(entry, std::string(column.substr(0, dot)).c_str());
    cells.push_back(csv_cell(column == "command"
                                 ? subject_of(entry)
                                 : text_in(parent, std::string(column.substr(dot + 1)).c_str())));
  }
  return fmt::format("{}\r\n", fmt::join(cells, ","));
}

constexpr auto kFormats = std::to_array<Format>({{"table", table_header, table_row},
                                                 {"json", no_header, json_line},
                                                 {"csv", csv_header, csv_row},
                                                 {"ocsf", no_header, ocsf_lines}});

void add_details(Details& details, const std::string& name, const Json& value) {
  if (!value.is_object())
    return (void)details.emplace_back(name, value.is_string() ? value.get<std::string>() : value.dump());
  for (const auto& item : value.items())
    add_details(details, fmt::format("{}.{}", name, item.key()), item.value());
}

}  // namespace

std::string shortened(const std::string& text, std::size_t chars) {
  const std::string_view start = base::first_chars(text, chars);
  return start.size() == text.size() ? text
                                     : fmt::format("{} [+{} bytes]", start, text.size() - start.size());
}

std::string json_line(const Json& entry) {
  return entry.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n";
}

const Format& format_named(std::string_view name) {
  const auto* const found = std::ranges::find(kFormats, name, &Format::name);
  if (found == kFormats.end())
    throw base::Failure(base::Cause::kInvalid,
                        fmt::format("'{}' is not one of table, json, csv, ocsf", name));
  return *found;
}

std::string outcome_of(const Json& entry) {
  std::string outcome = text_in(entry, "status");
  for (const char* key : {"exit_code", "signal", "os_error", outcome == "refused" ? "error_code" : ""}) {
    if (entry.contains(key)) outcome.append(" ").append(text_in(entry, key));
  }
  for (const Json& limit : member(entry, "limits_hit"))
    outcome += fmt::format(" ({})", limit.is_string() ? limit.get<std::string>() : "");
  if (const Json& changes = member(entry, "changes");
      member(entry, "method") == "exec" && changes.is_object())
    outcome += ", " + text_in(changes, "state");
  return outcome;
}

Details details_of(const Json& entry) {
  constexpr auto kFirst =
      detail::list("id", "type", "time", "caller", "command", "argv", "code", "path", "status", "exit_code",
                   "error_code", "message", "limits_hit", "rule", "decision", "approver", "reason", "policy",
                   "profile", "backend", "sandbox", "workspace", "cwd", "enforced");
  constexpr auto kToldAsFacts =
      detail::list("did", "in_call", "programs", "reads", "hidden_reads", "left_out", "warned");
  Details details;
  for (const std::string_view key : kFirst) {
    if (entry.contains(key)) add_details(details, std::string(key), entry[key]);
  }
  for (const auto& item : entry.items()) {
    const bool is_fact = std::ranges::count(kToldAsFacts, item.key()) > 0 ||
                         (item.key() == "files" && item.value().is_array());
    if (std::ranges::count(kFirst, item.key()) == 0 && !is_fact)
      add_details(details, item.key(), item.value());
  }
  return details;
}

Details story_of(const Json& entry) {
  Details story;
  for (const std::string_view kind : kFactKinds) {
    // A server is often connected to many times.
    std::map<std::string, std::uint64_t> counts;
    const std::size_t first = story.size();
    for (const Json& fact : member(entry, "did")) {
      if (text_in(fact, "what") == kind && ++counts[text_in(fact, "text")] == 1)
        story.emplace_back(kind, text_in(fact, "text"));
    }
    for (auto& [name, text] : std::span(story).subspan(first)) {
      if (const std::uint64_t count = counts[text]; count > 1) text += fmt::format(" [{} times]", count);
    }
  }
  return story;
}

}  // namespace pinfold::admin
