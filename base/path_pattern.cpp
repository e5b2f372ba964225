#include "base/path_pattern.hpp"

#include <algorithm>
#include <bit>

#include "base/files.hpp"

namespace pinfold::base {
namespace {

constexpr PathPattern::Progress bit_at(std::size_t index) { return PathPattern::Progress{1} << index; }

/// A character is a byte and those that continue it in UTF-8, so any bytes make a name.
std::size_t next_character(std::string_view name, std::size_t at) {
  for (++at; at < name.size() && (static_cast<unsigned char>(name[at]) & 0xC0) == 0x80;) ++at;
  return at;
}

/// Only the latest "*" is ever tried again, which is enough, and keeps a hostile name cheap.
bool name_fits(std::string_view glob, std::string_view name) {
  std::size_t after_star = std::string_view::npos;
  std::size_t star_end = 0;
  std::size_t in_glob = 0;
  for (std::size_t at = 0; at < name.size();) {
    const bool more = in_glob < glob.size();
    if (more && glob[in_glob] == '*') {
      after_star = ++in_glob;
      star_end = at;
    } else if (more && (glob[in_glob] == '?' || glob[in_glob] == name[at])) {
      at = glob[in_glob++] == '?' ? next_character(name, at) : at + 1;
    } else if (after_star != std::string_view::npos) {
      in_glob = after_star;
      at = ++star_end;
    } else {
      return false;
    }
  }
  return glob.find_first_not_of('*', in_glob) == std::string_view::npos;
}

}  // namespace

PathPattern::PathPattern(std::string_view text) : absolute_(text.starts_with('/')) {
  for (std::string& name : split(text, '/')) {
    // A relative pattern may start at any depth as it is.
    const bool in_run = names_.empty() ? !absolute_ : names_.back() == "**";
    if (name != "." && (name != "**" || !in_run)) names_.push_back(std::move(name));
  }
  // The file's reader refuses more. To drop the rest can only match more.
  if (names_.size() > kMaxNames) names_.resize(kMaxNames);
  if (!names_.empty() && names_.back() == "**") names_.back() = "*";
  for (std::size_t index = 0; index < names_.size(); ++index) {
    if (names_[index] == "**") runs_ |= bit_at(index);
  }
}

PathPattern::Progress PathPattern::past_empty_runs(Progress progress) const {
  return progress | ((progress & runs_) << 1);
}

PathPattern::Progress PathPattern::after(Progress progress, std::string_view name) const {
  if (matched(progress)) return progress;
  Progress next = (absolute_ ? 0 : 1) | (progress & runs_);
  for (Progress left = progress & ~runs_; left != 0; left &= left - 1) {
    const auto index = static_cast<std::size_t>(std::countr_zero(left));
    if (name_fits(names_[index], name)) next |= bit_at(index + 1);
  }
  return past_empty_runs(next);
}

bool PathPattern::is_named_above(Progress progress, std::string_view name) const {
  for (std::size_t index = 1; index < names_.size(); ++index) {
    if ((progress & bit_at(index)) != 0 && names_[index - 1] == name) return true;
  }
  return false;
}

PathPattern::Progress PathPattern::after_path(Progress progress, std::string_view path) const {
  for (const std::string& name : split(path, '/')) progress = after(progress, name);
  return progress;
}

bool matches_a_pattern(std::string_view path, const std::vector<std::string>& patterns) {
  return std::ranges::any_of(patterns, [path](const std::string& text) {
    const PathPattern pattern(text);
    return pattern.matched(pattern.after_path(pattern.start(), path));
  });
}

}  // namespace pinfold::base
