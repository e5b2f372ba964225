// The paths that a set could not take in, so that the caller is told.
#pragma once

#include <cstring>
#include <map>
#include <ranges>
#include <set>
#include <string>
#include <vector>

#include "base/utf8.hpp"
#include "isolation/changes/pack.hpp"

namespace pinfold::changes {

class LeftOut {
 public:
  /// With no reason, the caller is not told.
  void add(const std::string& path, const std::string& reason = {}) {
    paths_.insert(path);
    if (!reason.empty()) ++groups_.try_emplace(reason, Group{path}).first->second.count;
  }

  void add(const std::string& path, const base::Failure& failure) {
    if (failure.os_error() == EXDEV) {
      add(path, "another file system is mounted there on the host");
    } else {
      add(path, std::string("it cannot be read (") + strerrordesc_np(failure.os_error()) + ")");
    }
  }

  [[nodiscard]] bool has(const std::string& path) const { return paths_.contains(path); }

  [[nodiscard]] auto below(const std::string& path) const {
    return std::ranges::subrange(paths_.lower_bound(first_below(path)), paths_.lower_bound(end_below(path)));
  }

  /// One for each reason.
  [[nodiscard]] std::vector<std::string> notices(const Header& header) const {
    constexpr std::size_t kShownBytes = 200;
    std::vector<std::string> sentences;
    for (const auto& [reason, group] : groups_) {
      const std::string path = header.shown(group.first);
      std::string& text = sentences.emplace_back("The change to ");
      text.append(base::printable(path.substr(0, kShownBytes)))
          .append(path.size() > kShownBytes ? "..." : "");
      text.append(" was left out, as ").append(reason).append(".");
      if (group.count > 1) text.append(" So were ").append(std::to_string(group.count - 1)).append(" more.");
    }
    return sentences;
  }

 private:
  struct Group {
    std::string first;
    std::size_t count = 0;
  };

  std::set<std::string> paths_;
  std::map<std::string, Group> groups_;
};

}  // namespace pinfold::changes
