#include "supervisor/sandbox/disk_meter.hpp"

#include <algorithm>
#include <filesystem>
#include <list>

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/utf8.hpp"
#include "supervisor/sandbox/disk_budget.hpp"
#include "supervisor/sandbox/disk_notices.hpp"
#include "supervisor/sandbox/meter_link.hpp"
#include "supervisor/sandbox/sandbox.hpp"

namespace pinfold::supervisor {
namespace {

// The pause between two ticks. The longest for a command is short, as a loop of fallocate outruns any writer.
constexpr double kLeastTickSeconds = 0.001;
constexpr double kCommandTickSeconds = 0.05;
constexpr double kServiceTickSeconds = 2;
/// Near a limit, the least pause grows with the time for which nothing has been written: to this share of it,
/// and to these bounds for a command and for services.
constexpr double kQuietShare = 0.05;
constexpr double kQuietCommandSeconds = 0.005;
constexpr double kQuietServiceSeconds = 0.1;

/// A floor is near if a writer could reach it in this time. The meter must be running by then.
constexpr double kNearSeconds = 0.2;
/// Only the meter knows of the mounts within a workspace, so it looks once this soon.
constexpr double kFirstLookSeconds = 2;
/// With only services left, a meter that has not been needed for this long is let go.
constexpr double kLingerSeconds = 2;
constexpr double kMeterRetrySeconds = 0.05;
constexpr int kMeterTries = 3;
/// No result waits longer for a walk.
constexpr double kWalkSeconds = 120;

/// After this many walks in a row that lost track of files, the next is made with the processes stopped.
constexpr int kLostWalksToFreeze = 3;
/// A freeze that finds no offence is followed by none for this many times its length.
constexpr double kFreezePause = 20;
constexpr double kLongestFreezeSeconds = 5;
constexpr double kThawCheckSeconds = 0.002;

// Offences are counted until the sandbox is within its limit again, or the disk above its floor. From the
// first of these on, commands can write nothing. So the next is the work of services, and stops them.
constexpr int kOffencesToHold = 2;
constexpr int kOffencesToStop = 3;

}  // namespace

class DiskMeter::Watcher : public std::enable_shared_from_this<Watcher> {
 public:
  Watcher(Sandbox& sandbox, const loop::Signal& changed, bool resumed)
      : sandbox_(sandbox),
        changed_(changed),
        state_disk_(sandbox.helpers().state_disk),
        enabled_(sandbox.backing().can_cover()),
        has_layers_(!sandbox.disk().open_layers().empty()),
        budget_(has_layers_ ? sandbox.backing().request().disk_bytes : UINT64_MAX / 2),
        unmeasured_(has_layers_ && resumed) {}

  void on_use() {
    if (!enabled_ || ticking_) return;
    state_room_ = read_state_disk();
    ticked_at_ = loop::Clock::now();
  }

  loop::Task<Use> begin(loop::Cancellation& cancel) {
    if (!enabled_) co_return std::make_shared<DiskFinding>();
    if (!link_) list_disks();
    fault_.clear();
    // What a stop of the services left is no offence of this command's.
    if (unmeasured_) co_await await_walk(cancel);
    unmeasured_ = unmeasured_ && cancel.requested();
    if (!link_ && is_any_floor_near()) co_await await_look(cancel);
    if (!fault_.empty()) {
      unmeasured_ = has_layers_;
      throw Error(ErrorCode::kCommandUnavailable, unmeasured_notice(fault_));
    }
    co_return add_use();
  }

  loop::Task<void> check_write(loop::Cancellation& cancel, std::string path, std::uint64_t bytes,
                               std::uint64_t earlier_bytes) {
    if (!enabled_) co_return;
    const std::string folder = host_folder_of(path);
    const bool to_layers = has_layers_ && folder.empty();
    for (const WatchedDisk& disk : disks_) {
      // It is not known here which disk a writable path is on, so each of the host's must have room.
      const bool is_target = disk.folder.empty()
                                 ? to_layers
                                 : !folder.empty() && (folder != kWorkspaceFolder || folder == disk.folder);
      if (is_target && disk.floor > 0 && disk.room.available < disk.floor + bytes &&
          bytes + earlier_bytes > disk.headroom())
        throw Error(ErrorCode::kTooLarge, "the bytes do not fit. " + floor_notice(disk));
    }
    if (const std::string total = passed_total(); to_layers && !total.empty())
      throw Error(ErrorCode::kTooLarge, "the bytes do not fit. " + total_notice(total, false));
    if (!to_layers && !holds_growth()) co_return;
    // Under a user's daemon the meter cannot see the unnamed file that holds the earlier ones.
    if (!sandbox_.helpers().privileged) bytes += earlier_bytes;
    take_signs();
    if (budget_.is_in_doubt(bytes)) co_await await_walk(cancel);
    if (!fault_.empty()) throw Error(ErrorCode::kCommandUnavailable, unmeasured_notice(fault_));
    if (budget_.measured() + bytes > budget_.limit())
      throw Error(ErrorCode::kTooLarge, does_not_fit_notice(*sandbox_.plan(), budget_.measured()));
  }

  loop::Task<void> finish(DiskFinding& finding) {
    if (!enabled_ || !has_layers_ || is_lost()) co_return;
    take_signs();
    loop::Cancellation never;
    const bool lasting = sandbox_.lasting();
    if ((lasting && leaves_total_in_doubt()) || (finding.passed_limit ? lasting : budget_.is_in_doubt()))
      co_await await_walk(never);
    if (lasting && budget_.is_over())
      finding.notices.push_back(over_limit_notice(*sandbox_.plan(), budget_.measured(), holds_growth()));
  }

  void settle_doubt(bool is_urgent) {
    if (is_urgent && growth_.seen() > 0) return walk_unawaited();
    if (growth_.hidden() == 0 || std::exchange(awaits_turn_, true)) return;
    turn_.at(std::max(totals().next_turn(), rested_at_), [this] {
      awaits_turn_ = false;
      if (growth_.hidden() > 0) walk_unawaited();
    });
  }

 private:
  static constexpr std::string_view kWorkspaceFolder = "/workspace";

  // The policy's totals.

  [[nodiscard]] Totals& totals() const { return sandbox_.helpers().totals; }
  [[nodiscard]] std::string passed_total() const {
    return has_layers_ ? totals().passed_disk(sandbox_.disk().owner) : "";
  }

  /// One walk counts both writable layers, so the first stands for them.
  void publish(std::optional<std::uint64_t> counted) {
    for (DiskDoubt doubt{growth_.seen(), hidden_bytes()}; const auto& layer : sandbox_.disk().open_layers()) {
      layer->doubt = std::exchange(doubt, {});
      if (counted) layer->counted = std::exchange(*counted, 0);
    }
  }

  [[nodiscard]] std::uint64_t hidden_bytes() const { return std::min(growth_.hidden(), budget_.limit()); }

  /// Call this when something that could write has ended. Returns whether it may have passed a total.
  bool leaves_total_in_doubt() {
    growth_.on_use_ended();
    publish(std::nullopt);
    total_room_ = totals().check_disk(sandbox_.disk().owner);
    return std::min(hidden_bytes(), kMostHiddenBytes) > total_room_;
  }

  void walk_unawaited() {
    if (walking_ || walks_wanted_ > walks_begun_ || is_lost()) return;
    on_use();
    walks_wanted_ = walks_begun_ + 1;
    look();
    schedule();
  }

  /// Past a total, it is the sandboxes that go on growing that are ended.
  void hold_to_totals(std::uint64_t counted, bool is_done) {
    constexpr std::uint64_t kSlackBytes = 1 << 20;
    if (is_done) growth_.on_walk_done();
    publish(is_done ? counted : std::max(counted, budget_.measured()));
    const std::string total = passed_total();
    const bool offends = !total.empty() && !unmeasured_ && counted > within_total_ + kSlackBytes;
    if (offends && !std::exchange(walk_has_offended_, true)) {
      int offences = kOffencesToStop;
      punish(total_notice(total, true), true, offences);
    }
    if (is_done && (total.empty() || offends || unmeasured_ || counted < within_total_))
      within_total_ = counted;
  }

  // The file systems.

  /// Layers are only ever on a local file system, which answers this from memory even while it is frozen.
  [[nodiscard]] meter::Room read_state_disk() const {
    return has_layers_ && state_disk_.file ? meter::room_of(state_disk_.file.get()) : meter::Room{};
  }

  /// As far as they are known without a meter. The guard has just looked at the host's folders.
  void list_disks() {
    disks_.clear();
    if (has_layers_) disks_.emplace_back("", read_state_disk(), state_disk_.min_free_bytes);
    if (host_folders().empty()) return;
    bool is_workspace = sandbox_.backing().request().workspace.has_value();
    for (const meter::Room& room : sandbox_.safeguards().rooms()) {
      const std::string_view name = std::exchange(is_workspace, false) ? kWorkspaceFolder : "a writable path";
      disks_.emplace_back(std::string(name), room, state_disk_.min_free_bytes);
    }
    looked_at_ = loop::Clock::now();
  }

  [[nodiscard]] std::vector<std::string> host_folders() const {
    const launcher::Create& request = sandbox_.backing().request();
    if (request.staged()) return {};
    std::vector<std::string> folders = request.writable_paths;
    if (request.workspace) folders.emplace(folders.begin(), kWorkspaceFolder);
    if (std::string git = sandbox_.backing().git_folder(); !git.empty()) folders.push_back(std::move(git));
    return folders;
  }

  /// Empty if it is in none. It goes by the path's text, and what a link sends elsewhere is found once it has
  /// been written.
  [[nodiscard]] std::string host_folder_of(const std::string& path) const {
    const ExecRequest& request = sandbox_.plan()->request;
    const std::vector<std::string> folders = host_folders();
    if (folders.empty() || path.starts_with('~')) return "";
    const std::string whole =
        (std::filesystem::path(kWorkspaceFolder) / request.cwd.value_or("") / path).lexically_normal();
    if (request.workspace && base::is_within(whole, *request.workspace)) return std::string(kWorkspaceFolder);
    const auto found = std::ranges::find_if(
        folders, [&whole](const std::string& folder) { return base::is_within(whole, folder); });
    return found != folders.end() ? *found : "";
  }

  [[nodiscard]] bool is_seen_from_here(const WatchedDisk& disk) const {
    return state_room_.size > 0 && (disk.folder.empty() || disk.room.is_same_disk(state_room_));
  }
  static bool is_near(const WatchedDisk& disk) {
    return disk.floor > 0 && disk.seconds_left() < kNearSeconds;
  }
  /// If the state folder's disk cannot be seen from here, nothing is known to be far.
  [[nodiscard]] bool is_any_floor_near() const {
    return (has_layers_ && !state_disk_.file) || std::ranges::any_of(disks_, is_near);
  }

  // Uses.

  Use add_use() {
    const auto finding = uses_.emplace(uses_.end());
    if (!untold_.empty()) finding->notices.push_back(std::exchange(untold_, ""));
    const std::string total = passed_total();
    finding->over_total = !total.empty();
    if (finding->over_total) finding->notices.push_back(total_notice(total, false));
    finding->no_growth = holds_growth() || finding->over_total;
    // Nothing shows who allocated a file that has been closed since.
    finding->no_allocation = std::ranges::any_of(disks_, is_near);
    for (WatchedDisk& disk : disks_) {
      if (uses_.size() == 1) disk.taken = 0;
      if (disk.floor > 0 && disk.headroom() < finding->most_allocated.value_or(budget_.limit()))
        finding->most_allocated = disk.headroom();
    }
    wrote_at_ = loop::Clock::now();
    if (!ticking_) busy_since_ = wrote_at_;
    schedule();
    return {&*finding, [weak = weak_from_this(), finding](DiskFinding*) {
              const std::shared_ptr<Watcher> self = weak.lock();
              if (!self) return;
              self->uses_.erase(finding);
              self->schedule();
            }};
  }

  [[nodiscard]] bool holds_growth() const { return limit_offences_ >= kOffencesToHold; }
  [[nodiscard]] bool is_lost() const {
    return sandbox_.backing().destroyed() || sandbox_.backing().init().state().closed;
  }
  [[nodiscard]] bool is_busy() const { return !uses_.empty() || (sandbox_.has_services() && !is_lost()); }

  /// Ends every command, and the services if it must be their doing.
  void punish(const std::string& notice, bool passed_limit, int& offences) {
    const auto is_ending = [](const DiskFinding& use) { return !use.stop_notice.empty(); };
    // What a command writes until it is dead belongs to the offence that it was ended for.
    const bool is_new = std::ranges::none_of(uses_, is_ending);
    if (is_new) ++offences;
    for (DiskFinding& use : uses_) {
      if (!is_ending(use)) use.stop_notice = notice;
      use.passed_limit = use.passed_limit || passed_limit;
    }
    if (!is_new || !sandbox_.has_services() || (!uses_.empty() && offences < kOffencesToStop)) return;
    untold_ = "The sandbox's services were stopped. " + notice;
    unmeasured_ = has_layers_;
    sandbox_.record_event("sandbox.stop", notice);
    sandbox_.begin_stop();
  }

  // Ticks.

  void take_signs() {
    const loop::Clock::time_point now = loop::Clock::now();
    const meter::Room before = std::exchange(state_room_, read_state_disk());
    const std::uint64_t lost = meter::rise(before.used, state_room_.used);
    // Services that sleep on a disk that nobody writes to need no walk, however long they do.
    const bool counts = !uses_.empty() || before.used != state_room_.used || state_room_.size == 0;
    const double seconds = counts ? loop::seconds_of(now - ticked_at_) : 0;
    budget_.note(seconds, lost);
    ticked_at_ = now;
    if (has_layers_ && (is_busy() || was_busy_)) {
      growth_.note(seconds, lost);
      if (lost > 0) publish(std::nullopt);
    }
    state_disk_lost_ = state_disk_lost_ || lost > 0;
    for (WatchedDisk& disk : disks_) {
      if (is_seen_from_here(disk)) disk.room = state_room_;
    }
  }

  void schedule() {
    // A lasting sandbox's walk goes on, or a row of short commands would never see one through.
    was_busy_ = is_busy();
    ticking_ = was_busy_ || waiting_ > 0 || (walking_ && sandbox_.lasting() && !is_lost());
    const double unneeded = loop::seconds_of(loop::Clock::now() - looked_at_);
    if (!ticking_ || (uses_.empty() && unneeded > kLingerSeconds && link_ && !link_->owes_answer()))
      end_meter();
    if (ticking_) {
      timer_.at(loop::after(pause()), [this] { tick(); });
    } else {
      timer_ = {};
    }
  }

  [[nodiscard]] double pause() const {
    const loop::Clock::time_point now = loop::Clock::now();
    double seconds = std::min(budget_.seconds_left(), static_cast<double>(total_room_) / kFastestWriter);
    for (const WatchedDisk& disk : disks_) {
      if (disk.floor > 0) seconds = std::min(seconds, disk.seconds_left() / (is_near(disk) ? 1 : 2));
    }
    const double quiet = std::clamp(loop::seconds_of(now - wrote_at_) * kQuietShare, kLeastTickSeconds,
                                    uses_.empty() ? kQuietServiceSeconds : kQuietCommandSeconds);
    if (failures_ > 0) return kMeterRetrySeconds;
    return std::clamp(seconds, quiet, uses_.empty() ? kServiceTickSeconds : kCommandTickSeconds);
  }

  [[nodiscard]] bool needs_look(const WatchedDisk& disk) const {
    if (disk.floor == 0) return false;
    // The first look of a meter shows only what later ones are compared with.
    if (is_seen_from_here(disk)) return is_near(disk) && (state_disk_lost_ || (!link_ && !uses_.empty()));
    return is_near(disk) || loop::seconds_of(loop::Clock::now() - looked_at_) >= disk.seconds_left() / 2;
  }

  void tick() {
    take_signs();
    if (has_layers_ && is_busy()) {
      total_room_ = totals().check_disk(sandbox_.disk().owner);
    } else if (has_layers_ && !is_lost()) {
      leaves_total_in_doubt();  // Its last service may have ended.
    }
    const bool is_first_due = !has_looked_ && !host_folders().empty() &&
                              loop::seconds_of(loop::Clock::now() - busy_since_) >= kFirstLookSeconds;
    const bool wanted =
        is_first_due || (has_layers_ && budget_.wants_walk(total_room_)) ||
        std::ranges::any_of(disks_, [this](const WatchedDisk& disk) { return needs_look(disk); });
    if (waiting_ > 0 || (wanted && is_busy())) look();
    schedule();
  }

  // The meter.

  void look() {
    if (link_ && link_->owes_answer()) return;
    if (!link_) {
      link_ = std::make_unique<MeterLink>(sandbox_.helpers().launcher, sandbox_.backing().ticket(),
                                          meter::Begin{host_folders()},
                                          [this](const meter::Event& event) { on_answer(event); });
    }
    meter::Look request{.attribute = is_any_floor_near()};
    const bool is_awaited = walks_wanted_ > walks_begun_;
    if (!walking_ && has_layers_ && (is_awaited || budget_.wants_walk(total_room_))) {
      request.walk = is_awaited ? meter::Walk::kYes : meter::Walk::kIfActive;
      walking_ = true;
      walk_has_offended_ = false;
      ++walks_begun_;
      budget_.on_walk_begun();
      growth_.on_walk_begun();
    }
    state_disk_lost_ = false;
    link_->ask(request);
  }

  void end_meter() {
    link_.reset();
    if (std::exchange(walking_, false)) --walks_begun_;
  }

  void on_answer(const meter::Event& event) {
    looked_at_ = loop::Clock::now();
    take_signs();
    if (const auto* reading = std::get_if<meter::Reading>(&event)) {
      failures_ = 0;
      has_looked_ = true;
      ++looks_;
      on_disks(reading->disks);
      if (walking_) on_count(*reading);
      if (wants_freeze()) loop::spawn(walk_frozen(weak_from_this(), sandbox_.shared_from_this()));
      if (walking_ || walks_wanted_ > walks_begun_) look();
    } else {
      on_fault(std::get<base::Fault>(event));
    }
    schedule();
    changed_.notify();
  }

  void on_disks(const std::vector<meter::DiskReading>& readings) {
    std::vector<WatchedDisk> before = std::exchange(disks_, {});
    for (const meter::DiskReading& reading : readings) {
      WatchedDisk& disk = disks_.emplace_back(reading.folder, reading.room, state_disk_.min_free_bytes);
      const auto known = std::ranges::find(before, reading.folder, &WatchedDisk::folder);
      if (known != before.end()) disk.taken = known->taken;
      if (reading.taken > 0) wrote_at_ = looked_at_;
      if (!disk.charge(reading.taken)) continue;
      disk.taken = 0;
      punish(floor_notice(disk), false, floor_offences_);
    }
    if (std::ranges::all_of(disks_,
                            [](const WatchedDisk& disk) { return disk.room.available >= disk.floor; }))
      floor_offences_ = 0;
  }

  void on_count(const meter::Reading& reading) {
    const Stage* const stage = sandbox_.stage();
    const std::uint64_t counted =
        meter::rise(stage != nullptr ? stage->settled_bytes() : 0, reading.counted.value_or(0));
    if (counted > budget_.ceiling() && !unmeasured_ && !std::exchange(walk_has_offended_, true))
      punish(passed_limit_notice(*sandbox_.plan()), true, limit_offences_);
    if (reading.counted) hold_to_totals(counted, reading.walk_is_done && !reading.lost_track);
    freeze_found_offence_ = freeze_found_offence_ || walk_has_offended_;
    if (!reading.walk_is_done) return;
    if (counted > budget_.measured()) wrote_at_ = looked_at_;
    const double seconds = static_cast<double>(reading.walk_microseconds) / 1e6;
    if (reading.lost_track) {
      budget_.on_walk_lost(counted, seconds);
    } else {
      budget_.on_walk_done(counted, seconds);
    }
    lost_walks_ = reading.lost_track ? std::min(lost_walks_ + 1, kLostWalksToFreeze) : 0;
    limit_offences_ = budget_.is_over() ? std::max(limit_offences_, 1) : 0;
    walking_ = false;
    walks_done_ = walks_begun_;
    rested_at_ = loop::after(budget_.routine_pause());
  }

  /// A walk that is done at its first look is too short for a writer to get far.
  [[nodiscard]] bool wants_freeze() const {
    if (freezing_ || walk_has_offended_ || unmeasured_ || !is_busy() || loop::Clock::now() < next_freeze_)
      return false;
    return (walking_ && budget_.shows_large_excess()) ||
           (lost_walks_ == kLostWalksToFreeze && budget_.is_in_doubt());
  }

  /// Keeps the processes stopped for one whole walk, or until there is an offence. The watcher may end at any
  /// wait, so this asks after it, and the thaw depends on nothing that it does.
  static loop::Task<void> walk_frozen(std::weak_ptr<Watcher> weak, std::shared_ptr<Sandbox> sandbox) {
    const loop::Clock::time_point start = loop::Clock::now();
    const loop::Clock::time_point limit = loop::after(kLongestFreezeSeconds);
    if (const auto self = weak.lock()) {
      self->freezing_ = true;
      self->freeze_found_offence_ = false;
    }
    const std::shared_ptr<void> frozen = co_await sandbox->freeze();
    std::uint64_t wanted = 0;
    if (const auto self = weak.lock()) wanted = self->ask_for_walk();
    const auto is_over = [&] {
      const auto self = weak.lock();
      return !self || !self->is_busy() || self->freeze_found_offence_ || self->walks_done_ >= wanted ||
             self->walks_wanted_ < wanted || loop::Clock::now() >= limit;
    };
    while (!is_over()) co_await loop::until(sandbox->changed, is_over, loop::after(kThawCheckSeconds));
    if (const auto self = weak.lock()) {
      self->freezing_ = false;
      if (!self->freeze_found_offence_)
        self->next_freeze_ = loop::after(kFreezePause * loop::seconds_of(loop::Clock::now() - start));
    }
  }

  /// Returns the number of a walk that has not begun yet.
  std::uint64_t ask_for_walk() {
    walks_wanted_ = walks_begun_ + 1;
    if (is_busy()) look();
    return walks_wanted_;
  }

  void on_fault(const base::Fault& fault) {
    end_meter();
    // An idle sandbox has no tick that would try again, so its next turn does.
    if (!is_busy() && waiting_ == 0) walks_wanted_ = walks_begun_;
    if (++failures_ < kMeterTries && !is_lost()) return;
    failures_ = 0;
    fault_ = base::printable(fault.message.substr(0, 500));
    walks_wanted_ = walks_begun_;
    int offences = kOffencesToStop;
    if (!is_lost()) punish(unmeasured_notice(fault_), false, offences);
  }

  /// Waits for a walk that begins after this call, or for `fault_`.
  loop::Task<void> await_walk(loop::Cancellation& cancel) {
    const std::uint64_t wanted = walks_wanted_ = walks_begun_ + 1;
    co_await await(cancel, [&] { return walks_done_ >= wanted; });
  }

  loop::Task<void> await_look(loop::Cancellation& cancel) {
    const std::uint64_t before = looks_;
    co_await await(cancel, [&] { return looks_ > before; });
  }

  loop::Task<void> await(loop::Cancellation& cancel, loop::Condition done) {
    ++waiting_;
    fault_.clear();
    look();
    const bool in_time =
        co_await cancel.wait(changed_, [&] { return done() || !fault_.empty(); }, kWalkSeconds);
    if (!in_time) fault_ = "it has too many files to count in time";
    --waiting_;
    schedule();
  }

  Sandbox& sandbox_;
  const loop::Signal& changed_;
  const StateDisk& state_disk_;
  /// A user's daemon cannot enter a container.
  bool enabled_;
  bool has_layers_;

  DiskBudget budget_;
  /// The next walk shows what the sandbox starts with, and is no offence.
  bool unmeasured_;
  int limit_offences_ = 0;
  UncountedGrowth growth_;
  loop::Timer turn_;
  bool awaits_turn_ = false;
  /// When the pause after the last walk ends.
  loop::Clock::time_point rested_at_;
  /// What it held when the totals were last kept.
  std::uint64_t within_total_ = 0;
  std::uint64_t total_room_ = UINT64_MAX;
  std::vector<WatchedDisk> disks_;
  int floor_offences_ = 0;
  std::list<DiskFinding> uses_;
  /// For the next command.
  std::string untold_;

  loop::Timer timer_;
  bool ticking_ = false;
  /// When the timer was set. A service may write and end before the next tick.
  bool was_busy_ = false;
  meter::Room state_room_;
  /// Since the last look.
  bool state_disk_lost_ = false;
  loop::Clock::time_point ticked_at_ = loop::Clock::now();
  loop::Clock::time_point busy_since_;
  loop::Clock::time_point looked_at_;
  loop::Clock::time_point wrote_at_;

  std::unique_ptr<MeterLink> link_;
  bool has_looked_ = false;
  std::uint64_t looks_ = 0;
  bool walking_ = false;
  bool walk_has_offended_ = false;
  std::uint64_t walks_wanted_ = 0;
  std::uint64_t walks_begun_ = 0;
  std::uint64_t walks_done_ = 0;
  int lost_walks_ = 0;
  bool freezing_ = false;
  bool freeze_found_offence_ = false;
  loop::Clock::time_point next_freeze_;
  int waiting_ = 0;
  int failures_ = 0;
  /// Why the sandbox could not be measured.
  std::string fault_;
};

DiskMeter::DiskMeter(Sandbox& sandbox, bool resumed)
    : watcher_(std::make_shared<Watcher>(sandbox, changed, resumed)) {}

DiskMeter::~DiskMeter() = default;

void DiskMeter::settle_doubt(bool is_urgent) { watcher_->settle_doubt(is_urgent); }

void DiskMeter::on_use() { watcher_->on_use(); }

loop::Task<DiskMeter::Use> DiskMeter::begin(loop::Cancellation& cancel) { return watcher_->begin(cancel); }

loop::Task<DiskMeter::Use> DiskMeter::begin_write(loop::Cancellation& cancel, std::string path,
                                                  std::uint64_t bytes, std::uint64_t earlier_bytes) {
  Use use = co_await watcher_->begin(cancel);
  co_await watcher_->check_write(cancel, std::move(path), bytes, earlier_bytes);
  co_return use;
}

loop::Task<void> DiskMeter::finish(Use use) { co_await watcher_->finish(*use); }

}  // namespace pinfold::supervisor
