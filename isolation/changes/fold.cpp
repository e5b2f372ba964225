#include "isolation/changes/fold.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "isolation/changes/encoding.hpp"
#include "isolation/changes/hash.hpp"

namespace pinfold::changes {
namespace {

Folded fold_path(const std::vector<const Entry*>& history, const auto& is_wanted) {
  Folded change{.history = &history};
  for (const Entry* entry : history) {
    if (!is_wanted(*entry)) continue;
    // Once a path's entries have cancelled out, the view follows the host, and the next one starts afresh.
    if (change.first == nullptr || change.is_idle()) change = {.history = &history, .first = entry};
    change.last = entry;
    change.conflicting = change.conflicting || entry->conflicting;
  }
  return change;
}

std::size_t position_of(const std::vector<Folded>& changes, const std::string& path) {
  return static_cast<std::size_t>(std::ranges::lower_bound(changes, path, {}, &Folded::path) -
                                  changes.begin());
}

base::Failure nothing_to_do(const OpenSet& set, Purpose purpose) {
  const State state = state_of(fold(*set.chain, set.number, Purpose::kShow));
  std::string reason = "has not been applied, so there is nothing to undo";
  if (state == State::kDiscarded) {
    reason = "was discarded";
  } else if (purpose == Purpose::kApply) {
    reason = "has been applied already";
  } else if (state == State::kUndone) {
    reason = "has been undone already";
  }
  return {base::Cause::kInvalid, "change set " + set.id + " " + reason};
}

/// Returns whether anything that is not idle is at `path` or below it.
bool choose_within(const std::vector<Folded>& changes, const std::string& path, std::vector<bool>& chosen) {
  bool found = false;
  const auto choose = [&](std::size_t at) {
    chosen[at] = true;
    found = found || !changes[at].is_idle();
  };
  if (const std::size_t at = position_of(changes, path); at < changes.size() && changes[at].path() == path)
    choose(at);
  const std::size_t end = position_of(changes, end_below(path));
  for (std::size_t at = position_of(changes, first_below(path)); at < end; ++at) choose(at);
  return found;
}

void choose_new_parents(const std::vector<Folded>& changes, const std::string& path,
                        std::vector<bool>& chosen) {
  for (std::string parent = parent_of(path); !parent.empty(); parent = parent_of(parent)) {
    const std::size_t at = position_of(changes, parent);
    if (at == changes.size() || changes[at].path() != parent) continue;
    if (changes[at].to().version.is_folder() && !changes[at].from().version.is_folder()) chosen[at] = true;
  }
}

Change change_of(const Folded& change) {
  if (!change.from().version.exists()) return Change::kAdded;
  return change.to().version.exists() ? Change::kModified : Change::kDeleted;
}

const Version& described_version(const Folded& change) {
  return (change.to().version.exists() ? change.to() : change.from()).version;
}

bool has_unusual_mode(const Version& version) {
  return (version.mode & (S_ISUID | S_ISGID | S_ISVTX | S_IWOTH)) != 0;
}

Type type_of(Kind kind) {
  if (kind == Kind::kFolder) return Type::kFolder;
  if (kind == Kind::kLink) return Type::kLink;
  return kind == Kind::kPipe ? Type::kPipe : Type::kFile;
}

}  // namespace

bool Folded::is_idle() const {
  return equivalent(first->before.version, last->after.version) || (is_reversed && !last->was_written);
}

bool is_covered(const Entry& entry, std::uint32_t set, Purpose purpose) {
  if (purpose == Purpose::kOwn) return entry.set == set;
  if (entry.state == State::kStaged) return entry.set <= set && purpose != Purpose::kUndo;
  if (entry.set != set && entry.decided_by != set) return false;
  if (purpose == Purpose::kShow) return true;
  return entry.state == (purpose == Purpose::kApply ? State::kUndone : State::kApplied);
}

std::vector<Folded> fold(const Chain& chain, std::uint32_t set, Purpose purpose) {
  std::vector<Folded> changes;
  for (const auto& path : chain.paths()) {
    Folded change =
        fold_path(path.second, [&](const Entry& entry) { return is_covered(entry, set, purpose); });
    change.is_reversed = purpose == Purpose::kUndo;
    if (change.last != nullptr) changes.push_back(change);
  }
  return changes;
}

std::vector<Folded> pending_in(const Chain& chain) {
  std::vector<Folded> changes;
  for (const auto& path : chain.paths()) {
    const Folded change =
        fold_path(path.second, [](const Entry& entry) { return entry.state == State::kStaged; });
    if (change.last != nullptr && !change.is_idle()) changes.push_back(change);
  }
  return changes;
}

State state_of(const std::vector<Folded>& changes) {
  for (const State state : {State::kStaged, State::kApplied, State::kUndone}) {
    if (std::ranges::any_of(changes, [&](const Folded& change) { return change.last->state == state; }))
      return state;
  }
  return State::kDiscarded;
}

std::vector<Folded> select(const OpenSet& set, const std::vector<std::string>& paths, Purpose purpose) {
  std::vector<Folded> changes = fold(*set.chain, set.number, purpose);
  if (changes.empty() && purpose != Purpose::kShow) throw nothing_to_do(set, purpose);
  if (paths.empty()) return changes;
  std::vector<bool> chosen(changes.size());
  for (const std::string& shown : paths) {
    const std::string path = set.header.absolute(shown);
    if (shown.empty() || !choose_within(changes, path, chosen)) {
      const char* verb = purpose == Purpose::kApply ? " to apply" : " to undo";
      throw base::Failure(base::Cause::kNotFound, "change set " + set.id + " has nothing" +
                                                      (purpose == Purpose::kShow ? "" : verb) + " at '" +
                                                      shown + "'");
    }
    choose_new_parents(changes, path, chosen);
  }
  std::vector<Folded> selected;
  for (std::size_t at = 0; at < changes.size(); ++at) {
    if (chosen[at]) selected.push_back(changes[at]);
  }
  return selected;
}

std::vector<Folded> listed(const std::vector<Folded>& changes) {
  std::vector<Folded> real = changes;
  std::erase_if(real, [](const Folded& change) { return change.is_idle(); });
  std::vector<Folded> shown;
  for (const Folded& change : real) {
    const bool is_implied =
        described_version(change).is_folder() && change_of(change) != Change::kModified &&
        !has_unusual_mode(change.to().version) &&
        position_of(real, first_below(change.path())) != position_of(real, end_below(change.path()));
    if (!is_implied) shown.push_back(change);
  }
  return shown;
}

File describe(const Folded& change, const Header& header) {
  const Version& version = described_version(change);
  return {.path = header.shown(change.path()),
          .change = change_of(change),
          .type = type_of(version.kind),
          .mode = version.mode,
          .bytes = version.size,
          .sha256_before = hex_of(change.from().version.hash),
          .sha256_after = hex_of(change.to().version.hash),
          .state = change.last->state};
}

Summary summarize(const OpenSet& set) {
  const std::vector<Folded> changes = fold(*set.chain, set.number, Purpose::kShow);
  Summary summary{.id = set.id,
                  .state = state_of(changes),
                  .created_unix = static_cast<double>(set.header.created) / kSecond,
                  .workspace = set.header.workspace,
                  .origin = set.header.origin};
  for (const Folded& change : listed(changes)) {
    const Change kind = change_of(change);
    if (kind == Change::kAdded) ++summary.added;
    if (kind == Change::kModified) ++summary.modified;
    if (kind == Change::kDeleted) ++summary.deleted;
    summary.bytes += described_version(change).size;
  }
  return summary;
}

std::string digest_of(const std::vector<Folded>& changes) {
  Sha256 hash;
  for (const Folded& change : changes) {
    if (change.is_idle()) continue;
    Encoder encoder;
    encoder(change.path(), change.from().version, change.to().version);
    hash.update(encoder.bytes());
  }
  return hex_of(hash.finish());
}

}  // namespace pinfold::changes
