// pinfold-meter: measures what one sandbox has written.
//
// It runs among the sandbox's mounts but outside its pid namespace, so it sees that sandbox's /proc and no
// command sees it. Its arguments are descriptors: of its seccomp filter, and of the writable layers, each a
// read-only mount of its own. It can read past a file's mode, and its filter lets it change nothing. All that
// it reads is hostile.

#include <sys/prctl.h>

#include <algorithm>
#include <exception>
#include <optional>
#include <span>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "isolation/meter/processes.hpp"

namespace pinfold::meter {
namespace {

constexpr int kChannel = STDIN_FILENO;
/// A long walk must not keep the supervisor from hearing that a disk is filling.
constexpr std::chrono::milliseconds kWalkSlice(4);

class Meter {
 public:
  Meter(std::vector<base::Fd> layers, const Begin& begin)
      : layers_(std::move(layers)), disks_(layers_, begin.host_folders) {}

  Reading look(const Look& request) {
    const Clock::time_point start = Clock::now();
    Reading reading;
    sample(request.attribute, reading);
    if (!walk_ && request.walk == Walk::kIfActive && !active_since_walk_) {
      reading.counted = last_count_;
      reading.walk_is_done = true;
      return reading;
    }
    if (!walk_ && request.walk != Walk::kNo) {
      walk_.emplace(layers_);
      walk_time_ = {};
      active_since_walk_ = false;
    }
    // With many processes the sample is slow, and the walk still gets most of the time.
    if (walk_) walk_on(std::max<Clock::duration>(kWalkSlice, 4 * (Clock::now() - start)), reading);
    return reading;
  }

 private:
  /// A disk's loss is the sandbox's only as far as the sandbox wrote meanwhile.
  void sample(bool attribute, Reading& reading) {
    const Processes::Sample sample = processes_.sample(attribute);
    active_since_walk_ = active_since_walk_ || sample.active;
    for (std::size_t index = 0; index < disks_.all.size(); ++index) {
      Disk& disk = disks_.all[index];
      const Room before = std::exchange(disk.room, room_of(disk.file.get()));
      reading.disks.push_back({disk.folder, disk.room,
                               std::min(sample.written[index], rise(disk.room.available, before.available))});
    }
  }

  void walk_on(Clock::duration slice, Reading& reading) {
    const Clock::time_point start = Clock::now();
    reading.walk_is_done = walk_->advance(start + slice);
    if (reading.walk_is_done) {
      disks_.read_mounts();
      processes_.count_deleted(*walk_);
    }
    walk_time_ += Clock::now() - start;
    reading.walk_microseconds =
        static_cast<std::uint64_t>(std::chrono::ceil<std::chrono::microseconds>(walk_time_).count());
    reading.counted = last_count_ = walk_->bytes();
    reading.lost_track = walk_->lost_track();
    active_since_walk_ = active_since_walk_ || reading.lost_track;
    if (reading.walk_is_done) walk_.reset();
  }

  std::vector<base::Fd> layers_;
  Disks disks_;
  Processes processes_{disks_};
  std::optional<LayerWalk> walk_;
  Clock::duration walk_time_{};
  bool active_since_walk_ = true;
  std::uint64_t last_count_ = 0;
};

void serve(std::span<char*> arguments) {
  base::check(::prctl(PR_SET_DUMPABLE, 0), "become non-dumpable");
  base::codec::require(!arguments.empty());
  const base::Fd filter(std::stoi(arguments[0]));
  if (!base::load_filter(base::decode<base::Filter>(base::read_all(filter.get(), "the filter"))))
    throw base::Failure(errno, "load the seccomp filter");
  std::vector<base::Fd> layers;
  for (const char* number : arguments.subspan(1)) layers.emplace_back(std::stoi(number));
  base::Packet packet = base::receive_packet(kChannel);
  if (packet.transfer != base::Transfer::kDone) return;
  Meter meter(std::move(layers), base::decode<Begin>(packet.bytes));
  while ((packet = base::receive_packet(kChannel)).transfer == base::Transfer::kDone)
    base::send_packet(kChannel, base::encode(Event(meter.look(base::decode<Look>(packet.bytes)))));
}

}  // namespace
}  // namespace pinfold::meter

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory runs out in the report of a failure.
int main(int argc, char** argv) {
  using namespace pinfold;
  try {
    meter::serve(std::span(argv + 1, argv + argc));
    return 0;
  } catch (const std::exception&) {
    base::send_packet(meter::kChannel, base::encode(meter::Event(base::current_fault())));
    return 1;
  }
}
