#include "monitor/service_manager.hpp"

#include <sys/socket.h>

#include <chrono>
#include <cstddef>
#include <thread>

#include <boost/asio/io_context.hpp>
#include <boost/process/v2/process.hpp>
#include <boost/process/v2/stdio.hpp>

#include "base/channel.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"

namespace pinfold::monitor {
namespace {

constexpr std::string_view kUserSlices = "0::/user.slice/";

/// On a host with only cgroup v2, this is one line.
std::string own_membership() { return base::read_file(AT_FDCWD, "/proc/self/cgroup"); }

bool can_divide(const std::string& membership) {
  const std::string folder = "/sys/fs/cgroup" + membership.substr(3, membership.size() - 4);
  return ::access(folder.c_str(), W_OK) == 0 &&
         (folder.ends_with("/pinfold-daemon") ||
          base::split(base::read_file(AT_FDCWD, folder + "/cgroup.procs"), '\n').size() == 1);
}

/// By busctl, which comes with systemd, so that the monitor need not link its library.
bool start_scope(const std::string& name, const std::string& users_slice) {
  namespace process = boost::process::v2;
  const bool root = ::geteuid() == 0;
  std::vector<std::string> words = base::split(
      "--timeout=5 call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager "
      "StartTransientUnit ssa(sv)a(sa(sv)) " +
          name + " fail 4 PIDs au 1 " + std::to_string(::getpid()) +
          " Delegate b true CollectMode s inactive-or-failed Slice s " + (root ? users_slice : "app.slice") +
          " 0",
      ' ');
  words.insert(words.begin(), root ? "--system" : "--user");
  boost::asio::io_context context(1);
  return process::process(context.get_executor(), "/usr/bin/busctl", words,
                          process::process_stdio{nullptr, nullptr, nullptr})
             .wait() == 0;
}

}  // namespace

void notify_service_manager(std::string_view state) {
  const auto path = base::environment_value("NOTIFY_SOCKET");
  if (!path) return;
  sockaddr_un address = base::socket_address(*path);
  if (path->starts_with('@')) address.sun_path[0] = '\0';
  const base::Fd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (::sendto(socket.get(), state.data(), state.size(), 0, reinterpret_cast<const sockaddr*>(&address),
               static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path->size())) < 0)
    base::log_error(base::Failure(errno, "tell the service manager at", *path).what());
}

void get_own_scope() try {
  const std::string membership = own_membership();
  if (!membership.starts_with(kUserSlices) || can_divide(membership)) return;
  const std::string name = "pinfold-" + std::to_string(::getpid()) + ".scope";
  if (!start_scope(name, base::split(membership, '/').at(2))) return;
  // The call only queues a job.
  for (int tries = 0; tries < 2500 && !own_membership().ends_with(name + "\n"); ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
} catch (const std::exception&) {
  return;
}

}  // namespace pinfold::monitor
