#include "policy/toml_reader.hpp"

#include <algorithm>
#include <numeric>

#include <fmt/format.h>

#include "base/error.hpp"

namespace pinfold::policy {
namespace {

std::string lower(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

/// Insertions, removals and changes of one letter.
std::size_t edits_between(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t at = 0; at < to.size(); ++at) {
      const std::size_t changed = diagonal + (letter == to[at] ? 0 : 1);
      diagonal = row[at + 1];
      row[at + 1] = std::min({changed, diagonal + 1, row[at] + 1});
    }
  }
  return row.back();
}

[[noreturn]] void refuse_type(const Node& node, std::string_view wanted) {
  std::string_view found = "a date or time";
  if (node.is_table()) found = "a table";
  if (node.is_array()) found = "a list";
  if (node.is_string()) found = "text";
  if (node.is_number()) found = "a number";
  if (node.is_boolean()) found = "true or false";
  refuse_value(fmt::format("must be {}, not {}", wanted, found));
}

}  // namespace

void refuse_value(const std::string& cause) { throw base::Failure(base::Cause::kInvalid, cause); }

std::string nearest(std::string_view word, std::span<const std::string_view> known) {
  const std::string wanted = lower(std::string(word.substr(0, 100)));
  return std::string(*std::ranges::min_element(known, {}, [&](std::string_view name) {
    // "timeout_seconds" is many edits from "timeout", but holds it.
    const bool related =
        wanted.find(name) != std::string::npos || (wanted.size() > 2 && name.starts_with(wanted));
    const std::size_t edits = edits_between(wanted, name);
    return std::pair(related ? std::min<std::size_t>(edits, 2) : edits, edits);
  }));
}

std::string text_of(const Node& node) {
  if (!node.is_string()) refuse_type(node, "text in quotes");
  std::string text = node.as_string()->get();
  if (text.find('\0') != std::string::npos) refuse_value("holds a NUL character");
  return text;
}

std::string quantity_of(const Node& node) {
  if (node.is_integer()) return std::to_string(node.as_integer()->get());
  if (node.is_floating_point()) return fmt::format("{}", node.as_floating_point()->get());
  if (!node.is_string()) refuse_type(node, "a number, or text in quotes");
  return text_of(node);
}

bool flag_of(const Node& node) {
  if (!node.is_boolean()) refuse_type(node, "true or false, without quotes");
  return node.as_boolean()->get();
}

std::size_t choice_of(const Node& node, std::span<const std::string_view> names) {
  const std::string all = fmt::format("one of \"{}\"", fmt::join(names, "\", \""));
  if (!node.is_string()) refuse_type(node, all);
  const std::string text = text_of(node);
  const auto found = std::ranges::find(names, lower(text));
  if (found == names.end())
    refuse_value(
        fmt::format(R"(must be {}, not "{}"; the nearest is "{}")", all, text, nearest(text, names)));
  return static_cast<std::size_t>(found - names.begin());
}

TableReader::TableReader(const Node& table, std::string prefix, std::vector<Problem>& problems,
                         std::vector<Named<std::uint32_t>>* lines)
    : table_(table.as_table()), prefix_(std::move(prefix)), problems_(problems), lines_(lines) {
  if (table_ == nullptr) refuse_type(table, "a table");
}

void TableReader::attempt(std::string_view key, const Node& node, const Take& take) {
  try {
    take(node);
  } catch (const base::Failure& failure) {
    problems_.push_back({node.source().begin.line, fmt::format("{}{}: {}", prefix_, key, failure.what())});
  }
}

bool TableReader::value(std::string_view key, const Take& take) {
  known_.push_back(key);
  const Node* node = table_->get(key);
  if (node == nullptr) return false;
  if (lines_ != nullptr) {
    const std::string name = prefix_ + std::string(key);
    // One value replaces all of a table that was read under this key before.
    if (node->is_value())
      std::erase_if(*lines_, [&name](const auto& line) { return line.name.starts_with(name + "."); });
    lines_->push_back({name, node->source().begin.line});
  }
  attempt(key, *node, take);
  return true;
}

bool TableReader::list(std::string_view key, const Take& take) {
  return value(key, [&](const Node& node) {
    if (!node.is_array()) return take(node);
    for (const Node& element : *node.as_array()) attempt(key, element, take);
  });
}

void TableReader::each(const std::function<void(const std::string&, const Node&)>& take) {
  std::vector<std::pair<std::string_view, const Node*>> entries;
  for (const auto& [key, node] : *table_) entries.emplace_back(key.str(), &node);
  std::ranges::stable_sort(entries, {}, [](const auto& entry) { return entry.second->source().begin.line; });
  for (const auto& entry : entries) {
    known_.push_back(entry.first);
    attempt(entry.first, *entry.second, [&](const Node& node) { take(std::string(entry.first), node); });
  }
}

void TableReader::within(const Node& table, std::string_view key,
                         const std::function<void(TableReader&)>& read) {
  TableReader inner(table, fmt::format("{}{}.", prefix_, key), problems_, lines_);
  read(inner);
  inner.finish();
}

void TableReader::warn(const Node& node, const std::string& message) {
  problems_.push_back({node.source().begin.line, message, true});
}

void TableReader::finish() {
  for (const auto& [key, node] : *table_) {
    if (std::ranges::count(known_, key.str()) > 0) continue;
    problems_.push_back(
        {key.source().begin.line, fmt::format("unknown key '{0}{1}'; the nearest valid key is '{0}{2}'",
                                              prefix_, key.str(), nearest(key.str(), known_))});
  }
}

}  // namespace pinfold::policy
