#include "isolation/changes/chain.hpp"

#include "base/files.hpp"
#include "isolation/changes/encoding.hpp"

namespace pinfold::changes {
namespace {

constexpr std::string_view kChainKind = "chain";

}  // namespace

Chain::Chain(int sets, std::string name) : folder_(sets), name_(std::move(name)) { catch_up(); }

void Chain::catch_up() {
  if (!file_) file_.reset(::openat(folder_, chain_file(name_).c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC));
  if (!file_ && errno == ENOENT) return;
  const auto size = static_cast<std::uint64_t>(base::status_of(base::check(file(), "open", name_)).st_size);
  if (size < settled_end_) throw Unreadable();
  // Another helper may have rolled an open journal back, so that is read anew.
  end_ = settled_end_;
  phase_ = Phase::kIdle;
  const std::uint64_t start = end_;
  const std::string bytes = read_at(file(), start, size - start, name_);
  std::string_view rest = bytes;
  if (start == 0 && !first_line(kChainKind).starts_with(rest)) take_first_line(rest, kChainKind);
  while (const auto record = take_frame(rest)) {
    end_ = start + bytes.size() - rest.size();
    Decoder decoder(*record);
    replay(decoder);
  }
  has_torn_end_ = end_ < size;
}

std::optional<std::uint32_t> Chain::find(const std::string& id) const {
  for (auto number = static_cast<std::uint32_t>(sets_.size()); number-- > 0;) {
    if (sets_[number].id == id) return number;
  }
  return std::nullopt;
}

void Chain::add(Set set) {
  if (!file_) file_ = base::open_at(folder_, chain_file(name_), O_RDWR | O_CREAT | O_NOFOLLOW, DEFFILEMODE);
  append(frame_of(Record::kSet, set));
  keep(std::move(set));
  enter(Phase::kIdle);
}

void Chain::decide(const Decision& decision) {
  append(frame_of(Record::kDecision, decision));
  keep(decision);
  enter(Phase::kIdle);
}

void Chain::begin(Journal journal) {
  append(frame_of(Record::kJournal, journal));
  journal_ = std::move(journal);
  enter(Phase::kPreparing);
}

void Chain::start_swapping() {
  append(frame_of(Record::kSwapping));
  enter(Phase::kSwapping);
}

void Chain::commit() {
  append(frame_of(Record::kCommit));
  keep(journal_.decision);
  enter(Phase::kIdle);
}

void Chain::retreat() {
  const bool was_swapping = phase_ == Phase::kSwapping;
  const std::uint64_t end = was_swapping ? journal_end_ : settled_end_;
  base::check(::ftruncate(file(), static_cast<off_t>(end)), "roll back the journal of", name_);
  end_ = end;
  enter(was_swapping ? Phase::kPreparing : Phase::kIdle);
}

void Chain::replay(Decoder& record) {
  Record type{};
  record(type);
  Phase next = Phase::kIdle;
  if (type == Record::kSet) {
    Set set;
    record(set);
    keep(std::move(set));
  } else if (type == Record::kDecision) {
    Decision decision;
    record(decision);
    keep(decision);
  } else if (type == Record::kJournal) {
    journal_ = {};
    record(journal_);
    next = Phase::kPreparing;
  } else if (type == Record::kSwapping) {
    next = Phase::kSwapping;
  } else {
    keep(journal_.decision);
  }
  enter(next);
}

void Chain::append(std::string bytes) {
  if (end_ == 0) bytes.insert(0, first_line(kChainKind));
  if (has_torn_end_) base::check(::ftruncate(file(), static_cast<off_t>(end_)), "repair", name_);
  has_torn_end_ = true;
  write_at(file(), end_, bytes, "the record of change set " + name_);
  has_torn_end_ = false;
  end_ += bytes.size();
}

void Chain::keep(Set set) {
  Set& kept = sets_.emplace_back(std::move(set));
  kept.used = kept.created;
  std::uint32_t number = 0;
  for (Entry& entry : kept.entries) {
    entry.set = static_cast<std::uint32_t>(sets_.size() - 1);
    entry.number = number++;
    paths_[entry.path].push_back(&entry);
  }
}

void Chain::keep(const Decision& decision) {
  if (decision.set >= sets_.size()) throw Unreadable();
  sets_[decision.set].used = decision.time;
  for (const Decision::Mark& mark : decision.marks) {
    if (mark.set >= sets_.size() || mark.entry >= sets_[mark.set].entries.size()) throw Unreadable();
    sets_[mark.set].used = decision.time;
    Entry& entry = sets_[mark.set].entries[mark.entry];
    entry.state = decision.state;
    entry.decided_by = decision.set;
    entry.was_written = mark.was_written;
    entry.displaced = mark.displaced;
  }
}

void Chain::enter(Phase phase) {
  phase_ = phase;
  if (phase == Phase::kIdle) settled_end_ = end_;
  if (phase == Phase::kPreparing) journal_end_ = end_;
}

}  // namespace pinfold::changes
