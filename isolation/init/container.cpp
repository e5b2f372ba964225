#include "isolation/init/container.hpp"

#include <sys/socket.h>

#include <array>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"

namespace pinfold::init {
namespace {

constexpr auto kCounterFiles = std::to_array<std::pair<Counter, const char*>>({
    {Counter::kCpuNanoseconds, "/sys/fs/cgroup/cpuacct/cpuacct.usage"},
    {Counter::kPeakMemory, "/sys/fs/cgroup/memory/memory.max_usage_in_bytes"},
    {Counter::kMemoryEvents, "/sys/fs/cgroup/memory/memory.oom_control"},
    {Counter::kPidsEvents, "/sys/fs/cgroup/pids/pids.events"},
    {Counter::kPeakPids, "/sys/fs/cgroup/pids/pids.peak"},
    {Counter::kMemoryStat, "/sys/fs/cgroup/memory/memory.stat"},
    {Counter::kMemoryStat, "/sys/fs/cgroup/memory.stat"},
    {Counter::kCpuStat, "/sys/fs/cgroup/cpu.stat"},
    {Counter::kPeakMemory, "/sys/fs/cgroup/memory.peak"},
    {Counter::kMemoryEvents, "/sys/fs/cgroup/memory.events"},
    {Counter::kPidsEvents, "/sys/fs/cgroup/pids.events"},
    {Counter::kPeakPids, "/sys/fs/cgroup/pids.peak"},
});

}  // namespace

ContainerCounters join_from_container(const std::string& socket_path, int channel) {
  const base::Fd socket(base::check(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "socket"));
  const sockaddr_un address = base::socket_address(socket_path);
  base::check(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
              "connect to", socket_path);
  for (const int copy : {channel, STDERR_FILENO}) base::check(::dup2(socket.get(), copy), "dup2");
  if (!base::load_filter(base::decode<Confine>(base::receive_packet(channel).bytes).filter)) {
    throw base::Failure(errno, "load the seccomp filter");
  }
  ContainerCounters counters;
  for (const auto& [kind, path] : kCounterFiles) {
    if (base::Fd file(::open(path, O_RDONLY | O_CLOEXEC)); file) {
      counters.kinds.push_back(kind);
      counters.files.push_back(std::move(file));
    }
  }
  counters.files.push_back(base::open_at(AT_FDCWD, "/proc/self/ns/mnt", O_RDONLY));
  return counters;
}

base::Fd open_containers_pid_counter() {
  base::Fd file(::open("/sys/fs/cgroup/pids/pids.current", O_RDONLY | O_CLOEXEC));
  if (!file) file.reset(::open("/sys/fs/cgroup/pids.current", O_RDONLY | O_CLOEXEC));
  return file;
}

}  // namespace pinfold::init
