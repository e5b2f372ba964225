#include "isolation/changes/write.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "isolation/changes/plan.hpp"
#include "isolation/changes/swaps.hpp"
#include "isolation/changes/undo_order.hpp"

namespace pinfold::changes {
namespace {

bool has_folders_for(const Setup& setup, const Journal& journal) {
  return std::ranges::all_of(
      journal.steps, [&](const Step& step) { return root_of(setup, parent_of(step.path)) != nullptr; });
}

base::Failure interrupted(const Chain& chain) {
  return {base::Cause::kBusy, "an apply or undo of change set " +
                                  chain.sets().at(chain.journal().decision.set).id +
                                  " was interrupted. Run it again first"};
}

void roll_back(const Swaps& swaps, Chain& chain) {
  if (chain.phase() == Phase::kSwapping) {
    swaps.swap_back();
    swaps.keep_strangers(Swaps::Outcome::kRolledBack);
    chain.retreat();
  }
  swaps.remove_temporaries();
  chain.retreat();
}

/// Should it fail, the mark stays and the next helper goes on from there, forward or back. The cause tells
/// the supervisor that this is no plain refusal.
void roll_back_or_give_up(const Swaps& swaps, Chain& chain) {
  try {
    roll_back(swaps, chain);
  } catch (const base::Failure& failure) {
    throw base::Failure(base::Cause::kInternal,
                        std::string("a failed write could not be taken back: ") + failure.what());
  }
}

void clean_up(const Swaps& swaps) {
  swaps.keep_strangers(Swaps::Outcome::kCommitted);
  swaps.remove_temporaries();
}

/// The caller holds the workspace's lock, so the mark is not that of a live helper.
void recover_workspace(const Setup& setup, Store& store, const std::string& workspace) {
  const std::string name = store.chain_writing(workspace);
  if (name.empty()) return;
  const base::Fd lock = store.lock(name);
  try {
    const std::shared_ptr<Chain> chain = store.chain(name);
    if (!has_folders_for(setup, chain->journal())) throw interrupted(*chain);
    if (chain->phase() == Phase::kIdle) clean_up(Swaps(setup, chain->journal()));
    finish_journal(setup, *chain);
  } catch (const Unreadable& problem) {
    // A damaged journal is of no more use, and must not hold up every other set.
    if (problem.is_newer()) throw unreadable_set(name, problem);
  }
  store.unmark_writing(workspace);
}

Conflict conflict_at(const std::set<std::string>& paths, const Header& header) {
  constexpr std::size_t kMostNamed = 20;
  Conflict conflict{.count = paths.size()};
  for (const std::string& path : paths) {
    if (conflict.paths.size() == kMostNamed) break;
    conflict.paths.push_back(header.shown(path));
  }
  return conflict;
}

/// The set's copy of what will be displaced, and the journal, reach the disk before the host's files go. An
/// apply that only adds files can lose nothing, and waits for nothing.
void prepare(const Store& store, const Swaps& swaps, Chain& chain, const std::set<std::string>& keepers) {
  Durable durable;
  for (const std::string& id : keepers) {
    if (!base::exists_at(store.folder(), pack_name(id))) {
      throw base::Failure(base::Cause::kNotFound,
                          "this needs change set " + id + ", which has been dropped to make room");
    }
    durable.add(base::open_at(store.folder(), pack_name(id), O_RDONLY));
  }
  swaps.prepare(durable);
  chain.start_swapping();
  if (keepers.empty()) return;
  durable.add(base::open_at(store.folder(), chain_file(chain.name()), O_RDONLY));
  durable.add(base::open_at(store.folder(), ".", O_RDONLY | O_DIRECTORY));
  durable.wait();
}

/// Returns the path of a conflict that arose at the last moment.
std::optional<std::string> carry_out(const Setup& setup, const Store& store, const OpenSet& set, Plan plan) {
  Chain& chain = *set.chain;
  const std::string& workspace = set.header.workspace;
  store.mark_writing(workspace, chain.name());
  std::optional<std::string> conflict;
  std::optional<Swaps> swaps;
  try {
    chain.begin(std::move(plan.journal));
    swaps.emplace(setup, chain.journal());
    prepare(store, *swaps, chain, plan.keepers);
    conflict = swaps->swap_in();
    if (!conflict) chain.commit();
  } catch (const base::Failure& failure) {
    if (swaps) roll_back_or_give_up(*swaps, chain);
    store.unmark_writing(workspace);
    const bool is_refusal = failure.os_error() == EACCES || failure.os_error() == EPERM;
    throw(is_refusal ? failure.blaming_caller() : failure).with_remedy("Nothing was changed");
  }
  if (conflict) roll_back_or_give_up(*swaps, chain);
  try {
    if (!conflict) clean_up(*swaps);
    store.unmark_writing(workspace);
  } catch (const base::Failure& failure) {
    // The changes are in place, and the mark has the next request try this again.
    base::log_error(failure.what());
  }
  return conflict;
}

/// Frees the content of each set that would have nothing left but what is discarded.
void free_discarded(const Store& store, const OpenSet& set) {
  for (const Set& member : set.chain->sets()) {
    const auto is_gone = [&](const Entry& entry) {
      return entry.state == State::kDiscarded || is_covered(entry, set.number, Purpose::kApply);
    };
    if (std::ranges::all_of(member.entries, is_gone)) free_content(store.folder(), member.id);
  }
}

Written discard_readable(const Setup& setup, Store& store, const std::string& id) {
  const base::Fd lock = store.lock(store.open(id).header.chain);
  const OpenSet set = store.open(id);
  finish_journal(setup, *set.chain);
  Decision decision{set.number, State::kDiscarded, now()};
  for (const Set& member : set.chain->sets()) {
    for (const Entry& entry : member.entries) {
      if (is_covered(entry, set.number, Purpose::kApply)) decision.marks.push_back({entry.set, entry.number});
    }
  }
  if (decision.marks.empty()) {
    const Summary summary = summarize(set);
    if (summary.state == State::kDiscarded) return {summary};
    throw base::Failure(
        base::Cause::kInvalid,
        "change set " + id + " has been applied, so there is nothing to discard. Undo it first");
  }
  try {
    set.chain->decide(decision);
  } catch (const base::Failure& failure) {
    // A discard is the remedy for a full disk, so it makes its own room.
    if (failure.os_error() != ENOSPC && failure.os_error() != EDQUOT) throw;
    free_discarded(store, set);
    set.chain->decide(decision);
  }
  free_discarded(store, set);
  return {summarize(set)};
}

}  // namespace

Reply write_set(const Setup& setup, Store& store, const Write& request) {
  if (request.purpose != Purpose::kApply && request.purpose != Purpose::kUndo)
    throw base::Failure(base::Cause::kInternal, "a write has no purpose");
  const Header header = store.open(request.id).header;
  const base::Fd workspace_lock = store.lock(header.workspace);
  recover_workspace(setup, store, header.workspace);
  const base::Fd chain_lock = store.lock(header.chain);
  const OpenSet set = store.open(request.id);
  finish_journal(setup, *set.chain);

  const std::vector<Folded> changes = select(set, request.paths, request.purpose);
  if (request.digest != digest_of(changes)) {
    throw base::Failure(base::Cause::kBusy, "part of change set " + set.id +
                                                " was applied, undone or discarded meanwhile. Try again");
  }
  Plan plan = make_plan(setup, set, changes, request.purpose);
  if (!plan.conflicts.empty()) return conflict_at(plan.conflicts, header);
  if (const auto conflict = carry_out(setup, store, set, std::move(plan)))
    return conflict_at({*conflict}, header);
  const bool undid_all = request.purpose == Purpose::kUndo && request.paths.empty();
  Written written{summarize(set)};
  try {
    written.in_order = undid_all && was_undone_in_order(setup, store, set);
  } catch (const std::exception& problem) {
    // The host has been written, so this must not pass for a refusal.
    base::log_error(problem.what());
  }
  return written;
}

Written discard_set(const Setup& setup, Store& store, const std::string& id) {
  try {
    return discard_readable(setup, store, id);
  } catch (const Unreadable& problem) {
    if (problem.is_newer()) throw;
    base::check(::unlinkat(store.folder(), pack_name(id).c_str(), 0), "remove change set", id);
    return {{.id = id, .state = State::kDiscarded}};
  }
}

void recover(const Setup& setup, Store& store) {
  for (const Setup::Folder& folder : setup.folders) {
    if (store.chain_writing(folder.real_path).empty()) continue;
    const base::Fd lock = store.try_lock(folder.real_path);
    try {
      if (lock) recover_workspace(setup, store, folder.real_path);
    } catch (const base::Failure& failure) {
      // Reading goes on. The next write to that workspace tries again, and reports it.
      base::log_error(failure.what());
    }
  }
}

void finish_journal(const Setup& setup, Chain& chain) {
  if (chain.phase() == Phase::kIdle) return;
  if (!has_folders_for(setup, chain.journal())) throw interrupted(chain);
  const Swaps swaps(setup, chain.journal());
  // The commit is not synced, so after a power cut it may be all that is missing.
  if (chain.phase() == Phase::kSwapping && swaps.are_all_swapped()) {
    chain.commit();
    clean_up(swaps);
  } else {
    roll_back(swaps, chain);
  }
}

}  // namespace pinfold::changes
