#include "isolation/changes/quota.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "base/files.hpp"

namespace pinfold::changes {
namespace {

constexpr const char* kUsage = "usage";

struct Usage {
  std::uint64_t bytes = 0;
  std::uint64_t sets = 0;

  [[nodiscard]] bool is_within(const Usage& limit) const {
    return bytes <= limit.bytes && sets <= limit.sets;
  }
};

/// A set with nothing staged.
struct Droppable {
  bool can_be_undone = false;
  std::int64_t used = 0;
  std::string id;
  std::string chain;
  std::uint64_t bytes = 0;
};

std::uint64_t size_in(int folder, const std::string& name) {
  struct stat status{};
  if (::fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) return 0;
  return static_cast<std::uint64_t>(status.st_size);
}

/// The number of the first set that has anything staged. That set and all later ones stand for it.
std::size_t first_staged(const Chain& chain) {
  const auto found = std::ranges::find_if(chain.sets(), [](const Set& set) {
    return std::ranges::any_of(set.entries, [](const Entry& entry) { return entry.state == State::kStaged; });
  });
  return static_cast<std::size_t>(found - chain.sets().begin());
}

class Census {
 public:
  Census(const Store& store, const Chain& own) : store_(store), own_(own) {
    for (const std::string& name : store.names(chain_file(""))) {
      usage_.bytes += size_in(store.folder(), chain_file(name));
      members_[name];
    }
    for (const std::string& id : store.names(pack_name(""))) count_set(id);
    for (const auto& [name, ids] : members_) find_droppable(name, ids);
    std::ranges::sort(droppable_, {},
                      [](const Droppable& set) { return std::tie(set.can_be_undone, set.used); });
  }

  /// What would be left if all that may go went.
  [[nodiscard]] Usage least() const {
    Usage left = usage_;
    for (const Droppable& set : droppable_) left = {left.bytes - set.bytes, left.sets - 1};
    return left;
  }

  Usage drop_down_to(const Usage& goal) {
    for (const Droppable& set : droppable_) {
      if (usage_.is_within(goal)) break;
      const base::Fd lock = store_.try_lock(set.chain);
      // An apply may have begun since the count, and then the chain has grown or is locked.
      if (set.chain != own_.name() &&
          (!lock || size_in(store_.folder(), chain_file(set.chain)) != chain_sizes_[set.chain]))
        continue;
      if (::unlinkat(store_.folder(), pack_name(set.id).c_str(), 0) != 0) continue;
      usage_ = {usage_.bytes - set.bytes, usage_.sets - 1};
      members_[set.chain].erase(set.id);
      if (members_[set.chain].empty() && lock) ::unlinkat(store_.folder(), chain_file(set.chain).c_str(), 0);
    }
    return usage_;
  }

 private:
  void count_set(const std::string& id) {
    usage_ = {usage_.bytes + size_in(store_.folder(), pack_name(id)), usage_.sets + 1};
    try {
      const Header header = read_header(store_.folder(), id);
      members_[header.chain].insert(id);
      workspaces_[header.chain] = header.workspace;
    } catch (const base::Failure&) {
      // It counts, but what cannot be read may be staged, so it stays.
      return;
    }
  }

  void find_droppable(const std::string& name, const std::set<std::string>& ids) {
    const base::Fd lock = store_.try_lock(name);
    if (!lock && name != own_.name()) return;
    try {
      const Chain chain(store_.folder(), name);
      if (chain.phase() != Phase::kIdle || store_.chain_writing(workspaces_[name]) == name) return;
      const std::uint64_t chain_size = chain_sizes_[name] = size_in(store_.folder(), chain_file(name));
      const std::size_t staged = first_staged(chain);
      if (ids.empty() && lock && ::unlinkat(store_.folder(), chain_file(name).c_str(), 0) == 0)
        usage_.bytes -= std::min(usage_.bytes, chain_size);
      for (const std::string& id : ids) {
        // A set that its chain does not list was never finished.
        const auto number = chain.find(id);
        if (number && *number >= staged) continue;
        Droppable set{.id = id, .chain = name, .bytes = size_in(store_.folder(), pack_name(id))};
        if (staged == chain.sets().size() && lock) set.bytes += chain_size / ids.size();
        if (number) describe_use(chain.sets()[*number], set);
        droppable_.push_back(std::move(set));
      }
    } catch (const Unreadable&) {
      return;
    }
  }

  static void describe_use(const Set& set, Droppable& droppable) {
    droppable.used = set.used;
    droppable.can_be_undone =
        std::ranges::any_of(set.entries, [](const Entry& entry) { return entry.state != State::kDiscarded; });
  }

  const Store& store_;
  const Chain& own_;
  Usage usage_;
  /// These three are by the chain's name.
  std::map<std::string, std::set<std::string>> members_;
  std::map<std::string, std::string> workspaces_;
  std::map<std::string, std::uint64_t> chain_sizes_;
  std::vector<Droppable> droppable_;
};

std::optional<Usage> read_usage(int file) {
  const std::string bytes = base::read_all(file, kUsage);
  std::string_view rest = bytes;
  try {
    Usage usage;
    first_record(rest, kUsage)(usage.bytes, usage.sets);
    return usage;
  } catch (const Unreadable&) {
    return std::nullopt;
  }
}

Usage make_room(const Store& store, const Chain& own, const Usage& limit) {
  Census census(store, own);
  if (!census.least().is_within(limit)) return census.least();
  // Some more is dropped than is needed now, or each new set would need a count of its own.
  constexpr std::uint64_t kSpareShare = 16;
  return census.drop_down_to(
      {limit.bytes - (limit.bytes / kSpareShare), limit.sets - (limit.sets / kSpareShare)});
}

}  // namespace

base::Fd reserve_room(const Store& store, const Chain& own, std::uint64_t bytes, std::uint64_t quota_bytes,
                      bool may_exceed) {
  base::Fd lock = store.lock(kUsage);
  const base::Fd file = base::open_at(store.folder(), kUsage, O_RDWR | O_CREAT | O_NOFOLLOW, DEFFILEMODE);
  const Usage limit{quota_bytes - std::min(bytes, quota_bytes), kMostSets - 1};
  std::optional<Usage> usage = read_usage(file.get());
  if ((may_exceed || bytes <= quota_bytes) && (!usage || !usage->is_within(limit)))
    usage = make_room(store, own, limit);
  if (!may_exceed && (bytes > quota_bytes || usage->bytes > limit.bytes)) {
    throw no_room("with what is staged already, they would exceed the quota for change sets, which is " +
                  std::to_string(quota_bytes) + " bytes");
  }
  if (!may_exceed && usage->sets > limit.sets)
    throw no_room(std::to_string(usage->sets) + " change sets are staged already");
  write_at(file.get(), 0, first_line(kUsage) + frame_of(usage->bytes + bytes, usage->sets + 1), kUsage);
  return lock;
}

void check_room(const Store& store, std::uint64_t quota_bytes) {
  constexpr std::uint64_t kSmallSetBytes = 2048;
  const base::Fd lock = store.lock(kUsage);
  const base::Fd file = base::open_at(store.folder(), kUsage, O_RDWR | O_CREAT | O_NOFOLLOW, DEFFILEMODE);
  const Usage limit{quota_bytes - std::min(kSmallSetBytes, quota_bytes), kMostSets - 1};
  if (const std::optional<Usage> usage = read_usage(file.get()); usage && usage->is_within(limit)) return;
  const Chain none(store.folder(), "");
  if (Census(store, none).least().is_within(limit)) return;
  throw base::Failure(base::Cause::kBusy,
                      "your staged change sets fill the quota, so this command's changes could not be kept: "
                      "apply or discard some, or raise --changes-quota");
}

}  // namespace pinfold::changes
