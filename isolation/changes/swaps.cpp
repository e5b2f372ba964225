#include "isolation/changes/swaps.hpp"

#include <algorithm>
#include <cstdio>

#include "base/files.hpp"
#include "isolation/changes/plan.hpp"

namespace pinfold::changes {
namespace {

const Step* find_step(std::span<const Step> steps, const std::string& path) {
  const auto step = std::ranges::lower_bound(steps, path, {}, &Step::path);
  return step != steps.end() && step->path == path ? &*step : nullptr;
}

/// Renames within one folder. Returns false if `from` is missing or `to` is taken.
bool move_to_free_name(int folder, const std::string& from_path, const std::string& to_path) {
  const std::string from = name_of(from_path);
  const std::string to = name_of(to_path);
  if (::renameat2(folder, from.c_str(), folder, to.c_str(), RENAME_NOREPLACE) == 0) return true;
  if (errno == EINVAL) {
    // This file system has no such rename. A link refuses a taken name too. A folder cannot be linked, but
    // renaming one could at worst replace an empty folder.
    if (::linkat(folder, from.c_str(), folder, to.c_str(), 0) == 0)
      return base::check(::unlinkat(folder, from.c_str(), 0), "remove", from_path) == 0;
    if (base::exists_at(folder, to)) return false;
    if (::renameat(folder, from.c_str(), folder, to.c_str()) == 0) return true;
  }
  if (errno == ENOENT || errno == EEXIST || errno == ENOTEMPTY) return false;
  throw base::Failure(errno, "rename " + from_path + " to", to);
}

/// The new name is one of this journal's own, so nothing has it. Returns false if `from` is missing.
bool move_away(int folder, const std::string& from, const std::string& to) {
  if (::renameat(folder, name_of(from).c_str(), folder, name_of(to).c_str()) == 0) return true;
  if (errno == ENOENT) return false;
  throw base::Failure(errno, "move", from);
}

/// Returns false if either is missing, or the file system cannot do it.
bool exchange_names(int folder, const std::string& one, const std::string& other) {
  if (::renameat2(folder, name_of(one).c_str(), folder, name_of(other).c_str(), RENAME_EXCHANGE) == 0)
    return true;
  if (errno == EINVAL || errno == ENOENT) return false;
  throw base::Failure(errno, "replace", other);
}

/// A rename changes a file's ctime, so here its mtime must do in telling that it need not be read again.
bool is_as_checked(const Node& found, const Step& step) {
  return step.checked.is_reliable && found.stamp.inode == step.checked.inode &&
         look_alike(found.version, step.from) && found.version.mtime == step.from.mtime;
}

}  // namespace

Swaps::Swaps(const Setup& setup, const Journal& journal) : setup_(setup), journal_(journal) {
  const std::vector<Step>& steps = journal.steps;
  for (const Step& step : steps) {
    const Step* parent = find_step(steps, parent_of(step.path));
    if (parent != nullptr && parent->from.is_folder() != parent->to.is_folder()) continue;
    const std::string stem =
        parent_of(step.path) + "/.pinfold-" + journal.tag + "-" + std::to_string(swaps_.size());
    swaps_.push_back({&step,
                      {std::ranges::lower_bound(steps, first_below(step.path), {}, &Step::path),
                       std::ranges::lower_bound(steps, end_below(step.path), {}, &Step::path)},
                      stem + ".new",
                      stem + ".old"});
  }
}

void Swaps::prepare(Durable& durable) const {
  Tree host = Tree::host(setup_);
  for (const Swap& swap : swaps_) {
    if (swap.is_mode_change() || !swap.step->to.exists()) continue;
    const auto spot_for = [&](const Step& step) {
      Spot spot = host.spot(swap.fresh + step.path.substr(swap.step->path.size()));
      spot.path = step.path;
      return spot;
    };
    const auto make = [&](const Step& step) {
      base::Fd file = make_node(spot_for(step), step.to, step.content, step.attributes);
      if (file && step.from.exists()) durable.add(std::move(file));
    };
    const auto finish = [&](const Step& step) {
      if (step.to.is_folder()) finish_folder(spot_for(step), step.to, step.attributes);
    };
    make(*swap.step);
    if (!swap.step->to.is_folder()) continue;
    std::ranges::for_each(swap.below, make);
    std::for_each(swap.below.rbegin(), swap.below.rend(), finish);
    finish(*swap.step);
  }
}

std::optional<std::string> Swaps::swap_in() const {
  for (const Swap& swap : swaps_) {
    if (!swap_in(swap)) return swap.step->path;
  }
  return std::nullopt;
}

bool Swaps::swap_in(const Swap& swap) const {
  const Step& step = *swap.step;
  Tree host = Tree::host(setup_);
  const Spot spot = host.spot(step.path);
  if (spot.folder < 0) return false;
  if (swap.is_mode_change()) {
    if (!matches(examine(spot).version, step.from)) return false;
    set_folder_mode(spot, step.to.mode);
    return true;
  }
  if (step.from.exists() && step.to.exists() && exchange_names(spot.folder, swap.fresh, step.path))
    return holds(swap.fresh, swap, &Step::from, Match::kWhole);
  if (step.from.exists() &&
      !(move_away(spot.folder, step.path, swap.aside) && holds(swap.aside, swap, &Step::from, Match::kWhole)))
    return false;
  return !step.to.exists() || move_to_free_name(spot.folder, swap.fresh, step.path);
}

bool Swaps::are_all_swapped() const {
  return std::ranges::all_of(swaps_, [&](const Swap& swap) { return is_swapped(swap); });
}

bool Swaps::is_swapped(const Swap& swap) const {
  const Step& step = *swap.step;
  if (swap.is_mode_change())
    return examine(Tree::host(setup_).spot(step.path)).version.mode != step.from.mode;
  if (exists(swap.aside) && !holds(swap.aside, swap, &Step::from, Match::kPart)) return false;
  if (!step.to.exists()) return exists(swap.aside) || !exists(step.path);
  return !exists(swap.fresh) || holds(swap.fresh, swap, &Step::from, Match::kPart);
}

void Swaps::swap_back() const {
  std::for_each(swaps_.rbegin(), swaps_.rend(), [&](const Swap& swap) { swap_back(swap); });
}

void Swaps::swap_back(const Swap& swap) const {
  const Step& step = *swap.step;
  Tree host = Tree::host(setup_);
  const Spot spot = host.spot(step.path);
  if (spot.folder < 0) return;
  if (swap.is_mode_change()) {
    if (matches(examine(spot).version, step.to)) set_folder_mode(spot, step.from.mode);
    return;
  }
  // A move by way of a link may have been cut short, and have left a file with both names.
  for (const std::string& place : {swap.fresh, swap.aside}) {
    const Node found = examine(host.spot(place));
    if (found.version.exists() && found.stamp.equals(examine(spot).stamp)) host.remove(place);
  }
  // A new file that the host has edited since it was swapped in stays where it is.
  if (step.to.exists() && holds(step.path, swap, &Step::to, Match::kWhole)) {
    if (!exists(swap.fresh)) {
      if (!step.from.exists() || exists(swap.aside)) move_away(spot.folder, step.path, swap.fresh);
    } else if (step.from.exists() && !exists(swap.aside)) {
      exchange_names(spot.folder, swap.fresh, step.path);
    }
  }
  if (exists(swap.aside)) move_to_free_name(spot.folder, swap.aside, step.path);
}

void Swaps::keep_strangers(Outcome outcome) const {
  constexpr std::size_t kLongestStem = 200;
  for (const Swap& swap : swaps_) {
    for (const std::string& place : {swap.fresh, swap.aside}) {
      if (!exists(place) || (place == swap.fresh && holds(place, swap, &Step::to, Match::kPart))) continue;
      // No undo brings back what a rollback has displaced, as the set was never applied.
      if (outcome == Outcome::kCommitted && holds(place, swap, &Step::from, Match::kPart)) continue;
      const std::string kept = parent_of(place) + "/" + name_of(swap.step->path).substr(0, kLongestStem) +
                               ".kept-" + place.substr(place.rfind(journal_.tag));
      move_away(Tree::host(setup_).spot(place).folder, place, kept);
    }
  }
}

void Swaps::remove_temporaries() const {
  Tree host = Tree::host(setup_);
  for (const Swap& swap : swaps_) {
    host.remove(swap.fresh);
    host.remove(swap.aside);
  }
}

bool Swaps::exists(const std::string& path) const {
  return examine(Tree::host(setup_).spot(path)).version.exists();
}

bool Swaps::holds(const std::string& place, const Swap& swap, Side side, Match match) const {
  Tree host = Tree::host(setup_);
  std::vector<const Step*> queue{swap.step};
  std::size_t found_below = 0;
  while (!queue.empty()) {
    const Step& step = *queue.back();
    queue.pop_back();
    const std::string path = place + step.path.substr(swap.step->path.size());
    const Version& expected = step.*side;
    const Node found = examine(host.spot(path));
    if (found.version.kind != expected.kind) return false;
    if (!expected.is_folder()) {
      const bool is_known = side == &Step::from && expected.kind == Kind::kFile && is_as_checked(found, step);
      Spot spot = host.spot(path);
      spot.path = step.path;
      if (!is_known && !equivalent(read_if_alike(spot, expected).version, expected)) return false;
      continue;
    }
    for (const Name& name : list_names(host.folder(path).get(), step.path)) {
      queue.push_back(find_step(swap.below, first_below(step.path) + name.name));
      if (queue.back() == nullptr) return false;
      ++found_below;
    }
  }
  return match == Match::kPart || !(swap.step->*side).is_folder() || found_below == swap.below.size();
}

}  // namespace pinfold::changes
