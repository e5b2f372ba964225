#include "monitor/listener.hpp"

#include <sys/socket.h>

#include "base/channel.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "monitor/state.hpp"

namespace pinfold::monitor {
namespace {

using base::check;

base::Fd new_socket() {
  return base::Fd(check(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"));
}

void clear_stale(const std::string& path, const sockaddr_un& address) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) return;
  if (!S_ISSOCK(status.st_mode))
    throw base::Failure(base::Cause::kInvalid, path + " exists and is not a socket");
  const base::Fd probe = new_socket();
  if (::connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ||
      errno == EAGAIN) {
    throw base::Failure(base::Cause::kBusy, "another daemon is listening on " + path);
  }
  if (errno != ECONNREFUSED) throw base::Failure(errno, "check the socket", path);
  check(::unlink(path.c_str()), "remove the stale socket", path);
}

}  // namespace

Listener::Listener(std::string path) : path_(std::move(path)), socket_(new_socket()) {
  const sockaddr_un address = base::socket_address(path_);
  const bool shared = ::geteuid() == 0;
  make_folders(path_.substr(0, path_.rfind('/')), shared ? 0755 : 0700);
  clear_stale(path_, address);
  // Under root the policy decides who is served, and tells the others why not. A user serves only that user.
  const mode_t usual = ::umask(shared ? 0111 : 0177);
  check(::bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind", path_);
  ::umask(usual);
  // The last close of a socket that a client had passed could linger on the supervisor's one thread.
  constexpr int kPassRights = 83;  // SO_PASSRIGHTS, since Linux 6.16.
  const int off = 0;
  if (::setsockopt(socket_.get(), SOL_SOCKET, kPassRights, &off, sizeof off) != 0 && errno != ENOPROTOOPT)
    throw base::Failure(errno, "refuse descriptors on", path_);
  check(::listen(socket_.get(), SOMAXCONN), "listen on", path_);
  file_ = base::open_at(AT_FDCWD, path_, O_PATH | O_NOFOLLOW);
}

Listener::~Listener() {
  struct stat ours{};
  struct stat there{};
  if (::fstat(file_.get(), &ours) == 0 && ::stat(path_.c_str(), &there) == 0 && ours.st_dev == there.st_dev &&
      ours.st_ino == there.st_ino)
    ::unlink(path_.c_str());
}

bool Listener::is_in_place() const { return base::leads_to(AT_FDCWD, path_, file_.get()); }

}  // namespace pinfold::monitor
