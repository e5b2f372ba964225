#include "policy/redactor.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "policy/common_secrets.hpp"

namespace pinfold::policy {
namespace {

std::string without_secrets(const std::string& text, const std::vector<bool>& secret, std::size_t offset) {
  std::string clean;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (!secret[offset + at]) {
      clean += text[at];
    } else if (at == 0 || !secret[offset + at - 1]) {
      clean += "[redacted]";
    }
  }
  return clean;
}

}  // namespace

Redactor::Redactor(const std::vector<std::string>& patterns, bool common) : common_(common) {
  for (const std::string& text : patterns) {
    const auto& pattern = patterns_.emplace_back(std::make_shared<re2::RE2>(text, re2::RE2::Quiet));
    if (!pattern->ok())
      throw base::Failure(base::Cause::kInvalid, "is not an RE2 pattern: " + pattern->error());
    if (re2::RE2::PartialMatch("", *pattern))
      throw base::Failure(base::Cause::kInvalid, "'" + text + "' matches empty text: use + in place of *");
  }
}

void Redactor::mark(const std::string& text, std::vector<bool>& secret, std::size_t offset) const {
  std::vector<const re2::RE2*> patterns =
      common_ ? common_secret_patterns(text) : std::vector<const re2::RE2*>();
  for (const auto& pattern : patterns_) patterns.push_back(pattern.get());
  for (const re2::RE2* pattern : patterns) {
    const int count = pattern->NumberOfCapturingGroups() + 1;
    std::vector<re2::StringPiece> groups(static_cast<std::size_t>(count));
    const auto start_of = [&](const re2::StringPiece& piece) {
      return static_cast<std::size_t>(piece.data() - text.data());
    };
    for (std::size_t from = 0;
         from < text.size() &&
         pattern->Match(text, from, text.size(), re2::RE2::UNANCHORED, groups.data(), count);) {
      const bool by_group = std::any_of(groups.begin() + 1, groups.end(),
                                        [](const auto& group) { return group.data() != nullptr; });
      for (std::size_t index = by_group ? 1 : 0; index < groups.size(); ++index) {
        for (std::size_t at = 0; at < groups[index].size(); ++at)
          secret[offset + start_of(groups[index]) + at] = true;
      }
      from = std::max(from + 1, start_of(groups[0]) + groups[0].size());
    }
  }
}

std::string Redactor::redact(const std::string& text) const {
  if (empty()) return text;
  std::vector<bool> secret(text.size());
  mark(text, secret, 0);
  return without_secrets(text, secret, 0);
}

std::vector<std::string> Redactor::redact(std::vector<std::string> words) const {
  if (empty()) return words;
  std::string joined;
  for (const std::string& word : words) joined.append(word).append(" ");
  std::vector<bool> secret(joined.size());
  mark(joined, secret, 0);
  std::size_t offset = 0;
  bool after_flag = false;
  for (std::string& word : words) {
    mark(word, secret, offset);
    // A flag's value is all the rest of its word, spaces included.
    const auto start = secret.begin() + static_cast<std::ptrdiff_t>(offset);
    const auto end = start + static_cast<std::ptrdiff_t>(word.size());
    if (word.starts_with("--") || (after_flag && *start)) std::fill(std::find(start, end, true), end, true);
    after_flag = word.starts_with('-') && word != "-c";
    offset += std::exchange(word, without_secrets(word, secret, offset)).size() + 1;
  }
  return words;
}

std::string Redactor::redact(const std::string& name, const std::string& value) const {
  const std::string start = name + "='";
  std::vector<bool> secret(start.size() + value.size());
  mark(start + value, secret, 0);
  mark(value, secret, start.size());
  return without_secrets(value, secret, start.size());
}

}  // namespace pinfold::policy
