#include "audit/review/report.hpp"

#include <algorithm>
#include <numeric>

#include <fmt/format.h>

#include "audit/review/facts.hpp"
#include "audit/review/filter.hpp"
#include "audit/review/formats.hpp"
#include "base/base64.hpp"
#include "base/error.hpp"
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
constexpr std::array kKindNames{"refused or blocked", "hit a limit or deadline", "failed otherwise",
                                "succeeded or other"};
/// A browser cannot hold a string of twice this.
constexpr std::size_t kMaxDataBytes = 256 << 20;
constexpr std::int64_t kBars = 80;

/// Makes control characters visible, but keeps line breaks.
std::string visible(std::string_view text) {
  std::string shown;
  for (std::size_t end = 0; end != std::string_view::npos;
       text.remove_prefix(std::min(end + 1, text.size()))) {
    end = text.find('\n');
    shown += base::printable(text.substr(0, end));
    if (end != std::string_view::npos) shown += '\n';
  }
  return shown;
}

/// For an element's content.
std::string html(std::string_view text) {
  std::string escaped;
  for (const char letter : visible(text)) {
    const bool special = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    escaped += special ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return escaped;
}

/// A JSON string that cannot end the script element around it.
std::string script_string(std::string_view text) {
  std::string escaped;
  for (const char letter : Json(visible(text)).dump()) {
    if (letter == '<') {
      escaped += "\\u003c";
    } else {
      escaped += letter;
    }
  }
  return escaped;
}

std::size_t kind_of(const Json& entry) {
  const std::string status = text_in(entry, "status");
  const Json& facts = member(entry, "did");
  if (status == "refused" || std::any_of(facts.begin(), facts.end(),
                                         [](const Json& fact) { return member(fact, "what") == "blocked"; }))
    return 0;
  if (entry.contains("limits_hit") || status == "timed_out") return 1;
  return entry.contains("error_code") ? 2 : 3;
}

bool is_trouble(const Json& entry) {
  const std::string type = text_in(entry, "type");
  return member(entry, "status") == "outcome_unknown" || type.starts_with("log.") ||
         type == "daemon.crashed" || type == "policy.refusal" || type == "changes.failure" ||
         (type == "sandbox.resume" && (entry.contains("refused") || member(entry, "state") == "damaged"));
}

/// The story, with all the facts of a kind in one text, and then the details.
Details lines_of(const Json& entry) {
  Details lines;
  for (auto& [kind, text] : story_of(entry)) {
    if (!lines.empty() && lines.back().first == kind) {
      lines.back().second.append("\n").append(text);
    } else {
      lines.emplace_back(kind, std::move(text));
    }
  }
  std::ranges::move(details_of(entry), std::back_inserter(lines));
  return lines;
}

/// What the entry adds to the summaries, a line each: the `key` of its facts of one kind.
std::string summarised(const Json& entry, std::string_view what, const char* key) {
  std::string lines;
  if (entry.contains("in_call")) return lines;
  for (const Json& fact : member(entry, "did")) {
    if (text_in(fact, "what") == what && fact.contains(key)) lines.append(text_in(fact, key)).append("\n");
  }
  return lines;
}

std::string source_hash(std::string_view text) {
  return base::to_base64(base::from_hex(base::sha256_of(text)).value());
}

std::string second_text(std::int64_t second) {
  return audit::format_time(static_cast<double>(second)).substr(0, 19);
}

}  // namespace

std::size_t Report::number_of(const std::string& text) {
  const auto [found, is_new] = numbers_.try_emplace(text, numbers_.size());
  if (is_new) texts_.append(script_string(text)).append(",");
  return found->second;
}

void Report::add(const Json& entry) {
  if (entry.contains("in_call") && is_only_facts(entry)) return;
  const std::size_t kind = kind_of(entry);
  if (is_call(entry)) {
    ++counts_.at(kind);
    if (const auto time = unix_time_of(text_in(entry, "time")))
      ++by_second_[static_cast<std::int64_t>(*time)].at(kind);
  }
  std::vector<std::size_t> row{kind, kind < 2 || is_trouble(entry) ? 1U : 0U};
  for (const std::string& text :
       {text_in(entry, "time"), person_in(entry, "caller"), text_in(entry, "backend"),
        text_in(entry, "status"), outcome_of(entry), subject_of(entry), approver_of(entry),
        text_in(entry, "sandbox"), summarised(entry, "changed", "path"),
        summarised(entry, "connected", "host"), summarised(entry, "blocked", "host")})
    row.push_back(number_of(text));
  std::vector<std::size_t> shape;
  std::vector<std::size_t> values;
  for (const auto& [name, value] : lines_of(entry)) {
    shape.push_back(number_of(name));
    values.push_back(number_of(value));
  }
  const auto [found, is_new] = shape_numbers_.try_emplace(shape, shape_numbers_.size());
  if (is_new) shapes_ += fmt::format("[{}],", fmt::join(shape, ","));
  row.push_back(found->second);
  row.insert(row.end(), values.begin(), values.end());
  rows_ += fmt::format("[{}],", fmt::join(row, ","));
  if (texts_.size() + shapes_.size() + rows_.size() > kMaxDataBytes) {
    throw base::Failure(
        base::Cause::kInvalid,
        fmt::format("the page would be over {} MiB, which a browser cannot open. It was full at {}: "
                    "narrow it with --since, --until or --caller",
                    kMaxDataBytes >> 20, base::printable(text_in(entry, "time"))));
  }
}

std::string Report::chart() const {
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

std::string Report::page(const Finding& finding, const std::string& source) const {
  const auto items = [](std::string_view list) { return list.substr(0, list.rfind(',')); };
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
<noscript><p>The entries need the page's script. <code>pinfold audit list --all</code> has the same.</p></noscript>
<nav><input type="search" id="text" aria-label="Text" placeholder="Any text: command, program, path, host, label, id">
<select id="status" aria-label="status"></select><select id="backend" aria-label="backend"></select>
<select id="caller" aria-label="caller"></select></nav>
<div id="summaries"><section id="callers"><h2>Callers <output></output></h2></section>
<section id="paths"><h2>Changed paths <output></output></h2></section>
<section id="hosts"><h2>Hosts <output></output></h2></section></div>
<section id="sandboxes"><h2>Sandboxes <output></output></h2></section>
<section id="attention"><h2>Refusals, blocked attempts, limit hits and faults <output></output></h2></section>
<section id="others"><h2>Everything else <output></output></h2></section>
<script type="application/json" id="data">{{"texts":[{}],"shapes":[{}],"rows":[{}]}}</script>
<script>{}</script></body></html>
)",
                     source_hash(kStyle), source_hash(kScript), kStyle, html(source),
                     audit::time_now().substr(0, 19), finding.intact ? "fine" : "refused",
                     html(finding.headline), notes, tiles, chart(), items(texts_), items(shapes_),
                     items(rows_), kScript);
}

}  // namespace pinfold::admin
