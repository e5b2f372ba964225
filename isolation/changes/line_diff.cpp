#include "isolation/changes/line_diff.hpp"

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

namespace pinfold::changes {
namespace {

using Line = std::int64_t;

/// Half-open ranges of lines, in the old text and in the new.
struct Region {
  Line old_start = 0;
  Line old_end = 0;
  Line new_start = 0;
  Line new_end = 0;
};

/// A text's lines, each with its newline if it has one.
class Lines {
 public:
  /// Equal lines get equal numbers. The map is ordered, as a hostile text could fill one bucket of a hash.
  Lines(std::string_view text, std::map<std::string_view, Line>& numbers) {
    while (!text.empty()) {
      const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
      lines_.emplace_back(line, numbers.try_emplace(line, std::ssize(numbers)).first->second);
      text.remove_prefix(line.size());
    }
  }

  [[nodiscard]] Line size() const { return std::ssize(lines_); }
  [[nodiscard]] Line number(Line line) const { return lines_[static_cast<std::size_t>(line)].second; }

  void print(std::string& out, char sign, Line start, Line end) const {
    for (Line line = start; line < end; ++line) {
      const std::string_view text = lines_[static_cast<std::size_t>(line)].first;
      out.append(1, sign).append(text);
      if (!text.ends_with('\n')) out.append("\n\\ No newline at end of file\n");
    }
  }

 private:
  std::vector<std::pair<std::string_view, Line>> lines_;
};

/// For one number of edits, how far along the old text each diagonal has got.
class Frontier {
 public:
  explicit Frontier(Line edits) : edits_(edits), reach_(static_cast<std::size_t>(edits) + 1) {}

  Line& operator[](Line diagonal) { return reach_[static_cast<std::size_t>((diagonal + edits_) / 2)]; }

  /// Whether the best way on to `diagonal`, with one more edit, is to insert a line.
  bool inserts_for(Line diagonal) {
    return diagonal < -edits_ || (diagonal < edits_ && (*this)[diagonal - 1] < (*this)[diagonal + 1]);
  }

  Line start_for(Line diagonal) {
    return inserts_for(diagonal) ? (*this)[diagonal + 1] : (*this)[diagonal - 1] + 1;
  }

 private:
  Line edits_;
  std::vector<Line> reach_;
};

class Matcher {
 public:
  Matcher(const Lines& before, const Lines& after) : old_(before), new_(after) {}

  /// The regions that differ, in order.
  std::vector<Region> run() && {
    const Region all = trimmed({0, old_.size(), 0, new_.size()});
    if (add_shortest(all)) return std::move(edits_);
    // There are too many edits for that, so the lines that each text has once cut it into small parts.
    work_left_ = kMostWork;
    Region part = all;
    for (const auto& [old_line, new_line] : anchors(all)) {
      add_part({part.old_start, old_line, part.new_start, new_line});
      part = {old_line + 1, all.old_end, new_line + 1, all.new_end};
    }
    add_part(part);
    return std::move(edits_);
  }

 private:
  static constexpr Line kMostWork = 4'000'000;

  [[nodiscard]] Region trimmed(Region region) const {
    const auto has_both = [&] {
      return region.old_start < region.old_end && region.new_start < region.new_end;
    };
    while (has_both() && old_.number(region.old_start) == new_.number(region.new_start)) {
      ++region.old_start;
      ++region.new_start;
    }
    while (has_both() && old_.number(region.old_end - 1) == new_.number(region.new_end - 1)) {
      --region.old_end;
      --region.new_end;
    }
    return region;
  }

  void add_part(const Region& part) {
    const Region region = trimmed(part);
    if (!add_shortest(region)) add(region);
  }

  void add(const Region& edit) {
    if (edit.old_start == edit.old_end && edit.new_start == edit.new_end) return;
    if (!edits_.empty() && edits_.back().old_end == edit.old_start) {
      edits_.back().old_end = edit.old_end;
      edits_.back().new_end = edit.new_end;
    } else {
      edits_.push_back(edit);
    }
  }

  /// Myers's algorithm. Returns false, and adds nothing, if the work that is left does not suffice.
  bool add_shortest(const Region& region) {
    const Line width = region.old_end - region.old_start;
    const Line height = region.new_end - region.new_start;
    if (width == 0 || height == 0) {
      add(region);
      return true;
    }
    std::vector<Frontier> frontiers;
    for (Line edits = 0; work_left_ > 0; ++edits) {
      Frontier next(edits);
      for (Line diagonal = -edits; diagonal <= edits; diagonal += 2) {
        const Line x = slide(region, edits == 0 ? 0 : frontiers.back().start_for(diagonal), diagonal);
        next[diagonal] = x;
        if (x == width && x - diagonal == height) {
          add_path(region, frontiers, diagonal);
          return true;
        }
      }
      frontiers.push_back(std::move(next));
    }
    return false;
  }

  /// Follows a diagonal for as long as the lines are equal.
  Line slide(const Region& region, Line start, Line diagonal) {
    Line x = start;
    while (work_left_-- > 0 && region.old_start + x < region.old_end &&
           region.new_start + x - diagonal < region.new_end &&
           old_.number(region.old_start + x) == new_.number(region.new_start + x - diagonal))
      ++x;
    return x;
  }

  void add_path(const Region& region, std::vector<Frontier>& frontiers, Line diagonal) {
    std::vector<Region> backwards;
    for (; !frontiers.empty(); frontiers.pop_back()) {
      const bool inserts = frontiers.back().inserts_for(diagonal);
      diagonal += inserts ? 1 : -1;
      const Line x = region.old_start + frontiers.back()[diagonal];
      const Line y = region.new_start + frontiers.back()[diagonal] - diagonal;
      backwards.push_back(inserts ? Region{x, x, y, y + 1} : Region{x, x + 1, y, y});
    }
    for (; !backwards.empty(); backwards.pop_back()) add(backwards.back());
  }

  /// The longest run of lines that each text has exactly once, and in the same order.
  [[nodiscard]] std::vector<std::pair<Line, Line>> anchors(const Region& region) const {
    struct Count {
      int in_old = 0;
      int in_new = 0;
      Line new_line = 0;
    };
    struct Link {
      Line old_line;
      Line new_line;
      std::size_t previous;
    };
    std::vector<Count> counts(static_cast<std::size_t>(old_.size() + new_.size()));
    const auto count_of = [&](Line number) -> Count& { return counts[static_cast<std::size_t>(number)]; };
    for (Line line = region.old_start; line < region.old_end; ++line) ++count_of(old_.number(line)).in_old;
    for (Line line = region.new_start; line < region.new_end; ++line) {
      ++count_of(new_.number(line)).in_new;
      count_of(new_.number(line)).new_line = line;
    }
    std::vector<Link> links;
    std::vector<std::size_t> ends;
    for (Line line = region.old_start; line < region.old_end; ++line) {
      const Count& count = count_of(old_.number(line));
      if (count.in_old != 1 || count.in_new != 1) continue;
      auto end = std::ranges::lower_bound(ends, count.new_line, {},
                                          [&](std::size_t link) { return links[link].new_line; });
      links.push_back({line, count.new_line, end == ends.begin() ? SIZE_MAX : *(end - 1)});
      if (end == ends.end()) end = ends.insert(end, 0);
      *end = links.size() - 1;
    }
    std::vector<std::pair<Line, Line>> run;
    for (std::size_t link = ends.empty() ? SIZE_MAX : ends.back(); link != SIZE_MAX;
         link = links[link].previous)
      run.emplace_back(links[link].old_line, links[link].new_line);
    std::ranges::reverse(run);
    return run;
  }

  const Lines& old_;
  const Lines& new_;
  Line work_left_ = kMostWork;
  std::vector<Region> edits_;
};

std::string hunk_range(Line start, Line end) {
  if (end - start == 1) return std::to_string(end);
  return std::to_string(end == start ? start : start + 1) + "," + std::to_string(end - start);
}

}  // namespace

std::string unified_hunks(std::string_view before, std::string_view after) {
  constexpr Line kContext = 3;
  std::map<std::string_view, Line> numbers;
  const Lines old_lines(before, numbers);
  const Lines new_lines(after, numbers);
  const std::vector<Region> edits = Matcher(old_lines, new_lines).run();
  std::string out;
  for (auto first = edits.begin(); first != edits.end();) {
    auto last = first;
    while (last + 1 != edits.end() && (last + 1)->old_start - last->old_end <= 2 * kContext) ++last;
    const Line lead = std::min(kContext, first->old_start);
    const Line trail = std::min(kContext, old_lines.size() - last->old_end);
    out.append("@@ -").append(hunk_range(first->old_start - lead, last->old_end + trail));
    out.append(" +").append(hunk_range(first->new_start - lead, last->new_end + trail)).append(" @@\n");
    for (Line shown = first->old_start - lead; first <= last; shown = (first++)->old_end) {
      old_lines.print(out, ' ', shown, first->old_start);
      old_lines.print(out, '-', first->old_start, first->old_end);
      new_lines.print(out, '+', first->new_start, first->new_end);
    }
    old_lines.print(out, ' ', last->old_end, last->old_end + trail);
  }
  return out;
}

}  // namespace pinfold::changes
