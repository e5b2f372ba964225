#include "monitor/helper.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>

#include <boost/asio/io_context.hpp>
#include <boost/process/v2/process.hpp>
#include <boost/process/v2/stdio.hpp>

#include "base/channel.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"
#include "base/process.hpp"

namespace pinfold::monitor {
namespace {

namespace process = boost::process::v2;

constexpr int kStopMs = 5000;

/// No environment, and a session of its own, so that Ctrl-C at the terminal reaches only the monitor.
struct Detached {
  template <class Launcher>
  boost::system::error_code on_exec_setup(Launcher& launcher, const process::filesystem::path& /*program*/,
                                          const char* const*& /*argv*/) const {
    static constexpr std::array<const char*, 1> kEmpty{nullptr};
    launcher.env = kEmpty.data();
    return ::setsid() < 0 || ::chdir("/") < 0
               ? boost::system::error_code(errno, boost::system::system_category())
               : boost::system::error_code();
  }
};

}  // namespace

struct Helper::Process {
  boost::asio::io_context context{1};
  process::process child{context};
};

Helper::Helper(const std::string& name) : name_(name), process_(std::make_unique<Process>()) {
  auto [ours, theirs] = base::make_channel();
  const std::string program = base::own_program_dir() + "/" + name;
  try {
    process_->child = process::process(process_->context.get_executor(), program, std::vector<std::string>{},
                                       process::process_stdio{theirs.get(), nullptr, {}}, Detached{});
  } catch (const boost::system::system_error& error) {
    throw base::Failure(error.code().value(), "start", program);
  }
  channel_ = std::move(ours);
  pidfd_ = base::open_pidfd(pid());
  base::check(pidfd_.get(), "pidfd_open");
}

Helper::~Helper() { stop(); }

pid_t Helper::pid() const { return process_->child.id(); }

void Helper::send_in_memory_file(std::string_view bytes) const {
  base::send_packet(channel(), "+", {base::memory_file(bytes).get()});
}

void Helper::hang_up() const { ::shutdown(channel_.get(), SHUT_RDWR); }

bool Helper::stop() noexcept {
  if (!channel_) return true;
  channel_.reset();
  pollfd exited{pidfd_.get(), POLLIN, 0};
  if (::poll(&exited, 1, kStopMs) <= 0) base::signal_pidfd(pidfd_.get(), SIGKILL);
  boost::system::error_code error;
  process_->child.wait(error);
  const int status = process_->child.native_exit_code();
  if (WIFSIGNALED(status))
    base::log_error(name_ + " was killed by signal " + std::to_string(WTERMSIG(status)));
  return !error && status == 0;
}

base::Fd OnDemandHelper::prepare(std::string setup) {
  setup_ = std::move(setup);
  auto [ours, supervisors] = base::make_channel();
  channel_ = std::move(ours);
  return std::move(supervisors);
}

void OnDemandHelper::set_grants(std::string grants) {
  grants_ = std::move(grants);
  if (helper_) helper_->send_in_memory_file(grants_);
}

bool OnDemandHelper::on_readable() {
  if (helper_ && !refusal_) {
    helper_.reset();
    return true;
  }
  pollfd request{channel_.get(), POLLIN, 0};
  if (helper_ || ::poll(&request, 1, 0) != 1 || (request.revents & POLLHUP) != 0) return false;
  try {
    // A helper that dies with the supervisor's channel ends the daemon, so it first shows that it can run at
    // all.
    if (!Helper(name_).stop())
      throw base::Failure(base::Cause::kHost,
                          name_ + " cannot run on this host: `ldd` on it names any missing library");
    helper_.emplace(name_);
    base::send_packet(helper_->channel(), setup_, {channel_.get()});
    helper_->send_in_memory_file(grants_);
  } catch (const std::exception& error) {
    base::log_error(error.what());
    helper_.reset();
    refuse_request(base::current_fault());  // The next request tries again.
    return true;
  }
  if (refusal_) channel_.reset();
  return true;
}

void OnDemandHelper::refuse_request(const base::Fault& fault) const {
  const base::Packet request = base::receive_packet(channel_.get());
  if (!refusal_) return;
  // A supervisor that does not read must not be able to hold the monitor up.
  const std::string reply = refusal_(request.bytes, fault);
  ::send(channel_.get(), reply.data(), reply.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace pinfold::monitor
