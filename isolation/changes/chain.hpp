// A chain is a run of sets that build on each other. A tracked set, or that of a fresh sandbox, is a chain of
// one. It is named for its first set.
//
// Its file, NAME.chain, lists the files of each set and what has been decided about them, and is the journal
// of an apply or an undo. It only grows, but for a journal that is rolled back, so one append changes the
// states in many sets at once. It can be read with no lock. To write it, hold the lock of its name.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.hpp"
#include "isolation/changes/pack.hpp"

namespace pinfold::changes {

class Decoder;

struct Entry {
  std::string path;
  Packed before;
  Packed after;
  /// The host's file changed while the command ran, so `before` may not be what the command saw.
  bool conflicting = false;
  /// The new file's time is that of a write in the sandbox, and not one that was copied or chosen.
  bool has_time_of_write = false;

  // The rest follows from the entry's place in the chain, and from the decisions.
  std::uint32_t set = 0;
  std::uint32_t number = 0;
  State state = State::kStaged;
  /// The set that was named in the last decision on this entry.
  std::uint32_t decided_by = 0;
  /// False if an apply found that the host had the change already.
  bool was_written = false;
  std::optional<Attributes> displaced;

  static void fields(auto& self, auto& io) {
    io(self.path, self.before, self.after, self.conflicting, self.has_time_of_write);
  }
};

struct Set {
  std::string id;
  std::int64_t created = 0;
  std::vector<Entry> entries;
  /// When it was made, or something in it was last decided.
  std::int64_t used = 0;

  static void fields(auto& self, auto& io) { io(self.id, self.created, self.entries); }
};

/// An apply, an undo or a discard.
struct Decision {
  struct Mark {
    std::uint32_t set = 0;
    std::uint32_t entry = 0;
    bool was_written = false;
    std::optional<Attributes> displaced;

    static void fields(auto& self, auto& io) { io(self.set, self.entry, self.was_written, self.displaced); }
  };

  std::uint32_t set = 0;
  State state = State::kStaged;
  std::int64_t time = 0;
  std::vector<Mark> marks;

  static void fields(auto& self, auto& io) { io(self.set, self.state, self.time, self.marks); }
};

/// One write to the host.
struct Step {
  std::string path;
  Version from;
  Version to;

  // Only the helper that planned the step has these.
  Source content;
  std::optional<Attributes> attributes;
  Stamp checked;

  static void fields(auto& self, auto& io) { io(self.path, self.from, self.to); }
};

struct Journal {
  /// It makes the temporary names unique.
  std::string tag;
  /// Sorted by path.
  std::vector<Step> steps;
  Decision decision;

  static void fields(auto& self, auto& io) { io(self.tag, self.steps, self.decision); }
};

/// How far the last journal has got.
enum class Phase : std::uint8_t { kIdle, kPreparing, kSwapping };

inline std::string chain_file(const std::string& name) { return name + ".chain"; }

class Chain {
 public:
  /// With no such file the chain is empty, and the first set makes it.
  Chain(int sets, std::string name);

  /// Reads what others have added. Throws `Unreadable`.
  void catch_up();

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] int file() const { return file_.get(); }
  /// It grows whenever the sets or their states change.
  [[nodiscard]] std::uint64_t revision() const { return settled_end_; }
  [[nodiscard]] const std::deque<Set>& sets() const { return sets_; }
  [[nodiscard]] std::optional<std::uint32_t> find(const std::string& id) const;
  /// Each path's entries, oldest first.
  [[nodiscard]] const std::map<std::string_view, std::vector<const Entry*>>& paths() const { return paths_; }
  [[nodiscard]] Phase phase() const { return phase_; }
  /// The last one, whether or not it has been committed.
  [[nodiscard]] const Journal& journal() const { return journal_; }

  void add(Set set);
  void decide(const Decision& decision);

  void begin(Journal journal);
  void start_swapping();
  void commit();
  /// Goes back one phase. It needs no free space.
  void retreat();

 private:
  /// The numbers are stored.
  enum class Record : std::uint8_t { kSet, kDecision, kJournal, kSwapping, kCommit, kLast = kCommit };

  void replay(Decoder& record);
  void append(std::string bytes);
  void keep(Set set);
  void keep(const Decision& decision);
  void enter(Phase phase);

  int folder_;
  std::string name_;
  base::Fd file_;
  std::deque<Set> sets_;
  std::map<std::string_view, std::vector<const Entry*>> paths_;
  Journal journal_;
  Phase phase_ = Phase::kIdle;
  /// Where the last whole record ends, the last that cannot be taken back, and the open journal.
  std::uint64_t end_ = 0;
  std::uint64_t settled_end_ = 0;
  std::uint64_t journal_end_ = 0;
  bool has_torn_end_ = false;
};

}  // namespace pinfold::changes
