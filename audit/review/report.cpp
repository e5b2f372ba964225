#include "audit/review/report.hpp"

#include <algorithm>
#include <numeric>

#include <fmt/format.h>

#include "audit/review/filter.hpp"
#include "audit/review/formats.hpp"
#include "base/base64.hpp"
#include "base/sha256.hpp"
#include "base/utf8.hpp"

namespace pinfold::admin {
namespace {

constexpr std::string_view kStyle =
#include "report.css.inc"
    ;
constexpr std::string_view kScript =
#include "report.js.inc"
    ;

constexpr std::array kKinds{"refused", "limit", "failed", "fine"};
constexpr std::array kKindNames{"refused", "hit a limit or deadline", "failed otherwise",
                                "succeeded or other"};
constexpr std::size_t kDetailChars = 20'000;
constexpr std::size_t kMaxChoices = 200;
constexpr std::int64_t kBars = 80;

/// Escapes text for an element's content or a quoted attribute, and keeps its line breaks.
std::string html(std::string_view text) {
  std::string escaped;
  for (std::size_t end = 0; end != std::string_view::npos;
       text.remove_prefix(std::min(end + 1, text.size()))) {
    end = text.find('\n');
    for (const char letter : base::printable(text.substr(0, end))) {
      const bool special = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
      escaped += special ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
    }
    if (end != std::string_view::npos) escaped += '\n';
  }
  return escaped;
}

std::string clipped(const std::string& text, std::size_t chars) {
  const std::string_view start = base::first_chars(text, chars);
  return html(start) + (start.size() < text.size()
                            ? fmt::format("<em> and {} more bytes</em>", text.size() - start.size())
                            : "");
}

std::size_t kind_of(const Json& entry) {
  const std::string status = text_in(entry, "status");
  if (status == "refused") return 0;
  if (entry.contains("limits_hit") || status == "timed_out") return 1;
  return entry.contains("error_code") ? 2 : 3;
}

std::string row_of(const Json& entry, std::size_t kind) {
  std::string details;
  for (const auto& [name, value] : details_of(entry))
    details += fmt::format("<dt>{}</dt><dd>{}</dd>", html(name), clipped(value, kDetailChars));
  const std::string approver = approver_of(entry);
  return fmt::format(
      R"(<details class="entry {}" data-status="{}" data-backend="{}" data-caller="{}"><summary><time>{}</time><span>{}</span><span>{}</span>)"
      R"(<b>{}</b><code>{}</code><span>{}</span></summary><dl>{}</dl></details>)"
      "\n",
      kKinds.at(kind), html(text_in(entry, "status")), html(text_in(entry, "backend")),
      html(person_in(entry, "caller")), html(text_in(entry, "time").substr(0, 19)),
      html(person_in(entry, "caller")), html(text_in(entry, "backend")), html(outcome_of(entry)),
      clipped(subject_of(entry), 300), approver.empty() ? "" : "approved by " + html(approver), details);
}

std::string source_hash(std::string_view text) {
  return base::to_base64(base::from_hex(base::sha256_of(text)).value());
}

std::string second_text(std::int64_t second) {
  return audit::format_time(static_cast<double>(second)).substr(0, 19);
}

}  // namespace

void Report::add(const Json& entry) {
  const std::size_t kind = kind_of(entry);
  if (is_call(entry)) {
    ++counts_.at(kind);
    if (const auto time = unix_time_of(text_in(entry, "time")))
      ++by_second_[static_cast<std::int64_t>(*time)].at(kind);
  }
  const std::string type = text_in(entry, "type");
  const bool trouble =
      member(entry, "status") == "outcome_unknown" || type.starts_with("log.") || type == "daemon.crashed" ||
      type == "policy.refusal" || type == "changes.failure" ||
      (type == "sandbox.resume" && (entry.contains("refused") || member(entry, "state") == "damaged"));
  List& list = kind < 2 || trouble ? attention_ : others_;
  ++list.total;
  list.rows.push_front(row_of(entry, kind));
  if (list.rows.size() > limit_) list.rows.pop_back();
  for (const auto& [name, value] : {std::pair("status", text_in(entry, "status")),
                                    {"backend", text_in(entry, "backend")},
                                    {"caller", person_in(entry, "caller")}}) {
    if (!value.empty() && value.size() < 100 && choices_[name].size() < kMaxChoices)
      choices_[name].insert(value);
  }
}

std::string Report::timeline() const {
  if (by_second_.empty()) return "<p>No calls.</p>";
  const std::int64_t first = by_second_.begin()->first;
  const std::int64_t last = by_second_.rbegin()->first;
  const std::int64_t step = ((last - first) / kBars) + 1;
  std::map<std::int64_t, Counts> bars;
  std::uint64_t tallest = 1;
  for (const auto& [second, counts] : by_second_) {
    Counts& bar = bars[(second - first) / step];
    std::ranges::transform(bar, counts, bar.begin(), std::plus());
    tallest = std::max(tallest, std::accumulate(bar.begin(), bar.end(), std::uint64_t{0}));
  }
  std::string shapes;
  for (const auto& [index, counts] : bars) {
    double top = 100;
    for (std::size_t kind = 0; kind < counts.size(); ++kind) {
      if (counts[kind] == 0) continue;
      const double height =
          std::max(1.5, 95.0 * static_cast<double>(counts[kind]) / static_cast<double>(tallest));
      shapes += fmt::format(
          R"(<rect class="{}" x="{}.05" y="{:.2f}" width="0.9" height="{:.2f}"><title>{}: {} {}</title></rect>)",
          kKinds.at(kind), index, top -= height, height, second_text(first + (index * step)), counts[kind],
          kKindNames.at(kind));
    }
  }
  return fmt::format(
      R"(<svg role="img" aria-label="Calls over time" viewBox="0 0 {} 100" preserveAspectRatio="none">{}</svg>)"
      R"(<p class="axis"><time>{}</time><span>a bar is {} s; the tallest is {} calls</span><time>{}</time></p>)",
      ((last - first) / step) + 1, shapes, second_text(first), step, tallest, second_text(last));
}

std::string Report::filters() const {
  std::string controls =
      R"(<input type="search" id="text" aria-label="Text" placeholder="Any text: command, label, path, id">)";
  for (const auto& [name, values] : choices_) {
    controls += fmt::format(R"(<select id="{0}" aria-label="{0}"><option value="">any {0}</option>)", name);
    for (const std::string& value : values)
      controls += fmt::format(R"(<option value="{0}">{0}</option>)", html(value));
    controls += "</select>";
  }
  return controls;
}

std::string Report::section(const List& list, std::string_view id, std::string_view title) {
  return fmt::format(
      R"(<section id="{}"><h2>{} <output></output></h2>{}{}</section>)", id, title,
      list.rows.size() < list.total
          ? fmt::format("<p>The newest {} of {}. For others, use --limit, --since or --until.</p>",
                        list.rows.size(), list.total)
          : "",
      list.rows.empty() ? "<p>None.</p>" : fmt::format("{}", fmt::join(list.rows, "")));
}

std::string Report::page(const Finding& finding, const std::string& source) const {
  std::string notes;
  for (const std::string& note : finding.notes) notes += fmt::format("<li>{}</li>", html(note));
  std::string tiles;
  for (std::size_t kind = 0; kind < counts_.size(); ++kind)
    tiles += fmt::format(R"(<li class="{}"><b>{}</b> {}</li>)", kKinds.at(kind), counts_.at(kind),
                         kKindNames.at(kind));
  return fmt::format(R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'">
<title>Pinfold execution log</title><style>{}</style></head><body>
<h1>Pinfold execution log</h1><p>{}, as of {}. Times are UTC.</p>
<section id="verdict" class="{}"><h2>{}</h2><ul>{}</ul></section>
<ul id="counts">{}</ul>{}
<nav>{}</nav>
{}
{}
<script>{}</script></body></html>
)",
                     source_hash(kStyle), source_hash(kScript), kStyle, html(source),
                     audit::time_now().substr(0, 19), finding.intact ? "fine" : "refused",
                     html(finding.headline), notes, tiles, timeline(), filters(),
                     section(attention_, "attention", "Refusals, limit hits and faults"),
                     section(others_, "others", "Everything else"), kScript);
}

}  // namespace pinfold::admin
