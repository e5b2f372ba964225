#include "isolation/changes/plan.hpp"

#include <sys/random.h>

#include <algorithm>
#include <map>

#include "base/files.hpp"
#include "isolation/changes/git_index.hpp"
#include "isolation/changes/hash.hpp"

namespace pinfold::changes {
namespace {

std::string random_tag() {
  std::string bytes(6, '\0');
  base::check(::getrandom(bytes.data(), bytes.size(), 0), "getrandom");
  return hex_of(bytes);
}

class Planner {
 public:
  Planner(const Setup& setup, const OpenSet& set, Purpose purpose)
      : setup_(setup), set_(set), purpose_(purpose), host_(Tree::host(setup)) {}

  Plan run(const std::vector<Folded>& changes) && {
    for (const Folded& change : changes) {
      if (!change.is_idle()) check_allowed(change.path());
    }
    plan_.journal.tag = random_tag();
    plan_.journal.decision = {set_.number, purpose_ == Purpose::kApply ? State::kApplied : State::kUndone,
                              now()};
    for (const Folded& change : changes) consider(change);
    for (const Step& step : plan_.journal.steps) {
      if (step.from.is_folder() && !step.to.is_folder()) check_emptied(step.path);
    }
    bring_times_forward();
    return std::move(plan_);
  }

 private:
  void check_allowed(const std::string& path) const {
    const char* reason = nullptr;
    if (root_of(setup_, parent_of(path)) == nullptr) reason = "is not in a folder that may be written";
    if (base::is_within_any(path, setup_.protected_paths)) reason = "is protected";
    if (setup_.hides(path)) reason = "is hidden";
    if (reason == nullptr) return;
    throw base::Failure(base::Cause::kDenied, "nothing was written, as " + path + " " + reason +
                                                  ". Name the other paths to leave it out");
  }

  void consider(const Folded& change) {
    std::optional<Attributes> displaced;
    const bool writes = !change.is_idle() && add_step(change, displaced);
    const bool is_apply = purpose_ == Purpose::kApply;
    for (const Entry* entry : *change.history) {
      if (!is_covered(*entry, set_.number, purpose_)) continue;
      plan_.journal.decision.marks.push_back({entry->set, entry->number, writes && is_apply,
                                              is_apply && entry == change.first ? displaced : std::nullopt});
    }
  }

  /// Returns false if there is nothing to write.
  bool add_step(const Folded& change, std::optional<Attributes>& displaced) {
    const Version& from = change.from().version;
    const Version& to = change.to().version;
    const Spot spot = host_.spot(change.path());
    Node host = read_if_alike(spot, from);
    if (host.version.is_unread() && look_alike(host.version, to)) host = read_node(spot);
    if (equivalent(host.version, to)) return false;
    if (!matches(host.version, from) || (change.conflicting && !change.is_reversed) ||
        (to.exists() && !will_have_parent(spot))) {
      plan_.conflicts.insert(change.path());
      // What is in a new folder is not named as well.
      if (to.is_folder()) conflicting_folders_.insert(change.path());
      return false;
    }
    Step step{change.path(), host.version, to,
              packed_content(setup_.sets, id_of(change.set_of_to()), change.to())};
    step.checked = host.stamp;
    if (from.exists()) {
      displaced = attributes_of(spot);
      plan_.keepers.insert(id_of(change.set_of_from()));
    }
    if (from.kind == to.kind) step.attributes = displaced;
    if (change.is_reversed && change.first->displaced) step.attributes = change.first->displaced;
    // An index keeps its time. With a later one, git would trust entries that it knew to be too new for that.
    if (to.meaning.empty() && !is_git_index(spot)) choose_time(change, step);
    plan_.journal.steps.push_back(std::move(step));
    return true;
  }

  [[nodiscard]] const std::string& id_of(std::uint32_t set) const { return set_.chain->sets()[set].id; }

  [[nodiscard]] const Step* step_at(const std::string& path) const {
    const auto step = std::ranges::lower_bound(plan_.journal.steps, path, {}, &Step::path);
    return step != plan_.journal.steps.end() && step->path == path ? &*step : nullptr;
  }

  [[nodiscard]] bool will_have_parent(const Spot& spot) const {
    const std::string parent = parent_of(spot.path);
    if (const Step* step = step_at(parent)) return step->to.is_folder();
    return spot.folder >= 0 || conflicting_folders_.contains(parent);
  }

  void check_emptied(const std::string& path) {
    const base::Fd folder = host_.folder(path);
    const std::vector<Name> names = list_names(folder.get(), path);
    for (const Name& name : names) {
      const std::string child = first_below(path) + name.name;
      if (step_at(child) == nullptr) plan_.conflicts.insert(child);
    }
    // To move another user's folder aside takes less than to empty it, so that is checked first.
    if (!names.empty() && base::status_of(folder.get()).st_uid != ::geteuid())
      base::check(::faccessat(folder.get(), ".", W_OK | X_OK, AT_EACCESS), "empty the folder", path);
  }

  void choose_time(const Folded& change, Step& step) {
    if (change.is_reversed) {
      // To a build tool, a file that goes back to its old content has changed now.
      if (step.from.exists()) step.to.mtime = now();
      if (!step.from.exists() && step.attributes) step.to.mtime = step.attributes->mtime;
    } else if (change.last->has_time_of_write && !follows_its_command(change)) {
      late_steps_[step.to.mtime].push_back(plan_.journal.steps.size());
    }
  }

  [[nodiscard]] bool follows_its_command(const Folded& change) const {
    constexpr std::int64_t kAtOnce = 10 * kSecond;
    return set_.header.origin.tracked && change.last->state == State::kStaged &&
           plan_.journal.decision.time - set_.chain->sets()[set_.number].created < kAtOnce;
  }

  /// The host may have built something since the command wrote its files, and make would then skip them. So
  /// they get the present time, a nanosecond apart and in the order in which they were written.
  void bring_times_forward() {
    std::int64_t time = now() - static_cast<std::int64_t>(late_steps_.size());
    for (const auto& written_together : late_steps_) {
      ++time;
      for (const std::size_t step : written_together.second) plan_.journal.steps[step].to.mtime = time;
    }
  }

  const Setup& setup_;
  const OpenSet& set_;
  Purpose purpose_;
  Tree host_;
  Plan plan_;
  std::set<std::string> conflicting_folders_;
  std::map<std::int64_t, std::vector<std::size_t>> late_steps_;
};

}  // namespace

Plan make_plan(const Setup& setup, const OpenSet& set, const std::vector<Folded>& changes, Purpose purpose) {
  return Planner(setup, set, purpose).run(changes);
}

bool matches(const Version& found, const Version& expected) {
  if (found.is_folder() && expected.is_folder()) return (found.mode | S_ISGID) == (expected.mode | S_ISGID);
  return equivalent(found, expected);
}

}  // namespace pinfold::changes
