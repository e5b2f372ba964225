#include "tests/support/wire.hpp"

#include <grp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <cstring>
#include <span>

#include "base/base64.hpp"
#include "base/channel.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"
#include "tests/support/host.hpp"

namespace pinfold::test {
namespace {

bool includes(const Json& whole, const Json& part) {
  if (!part.is_object()) return whole == part;
  bool all = whole.is_object();
  for (const auto& item : part.items())
    all = all && whole.contains(item.key()) && includes(whole[item.key()], item.value());
  return all;
}

// NOLINTBEGIN(readability-identifier-naming): GoogleMock's names.
MATCHER_P(Includes, members, "has " + members.dump()) { return includes(arg, members); }
MATCHER_P(Says, words, "has a message with \"" + words + "\"") {
  return arg.value("message", "").find(words) != std::string::npos;
}
// NOLINTEND(readability-identifier-naming)

/// For the check of the schema in tests/outside: each message of the daemon's, beside the call that it
/// answers.
void record_traffic(const Json& call, const Json& message) {
  if (const auto path = base::environment_value("PINFOLD_TEST_TRAFFIC")) {
    base::write_all(base::open_at(AT_FDCWD, *path, O_WRONLY | O_CREAT | O_APPEND, 0600).get(),
                    Json::array({call, message}).dump() + "\n", *path);
  }
}

ssize_t read_with_descriptor(int socket, std::span<char> buffer, std::vector<base::Fd>& received) {
  iovec data{buffer.data(), buffer.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  const ssize_t count = ::recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
  if (const cmsghdr* header = count > 0 ? CMSG_FIRSTHDR(&message) : nullptr) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(header), sizeof fd);
    received.emplace_back(fd);
  }
  return count;
}

std::string text_of(const Json& result, const char* stream) {
  if (!result.contains(stream)) throw std::runtime_error("no result: " + result.dump());
  return result[stream]["text"];
}

}  // namespace

base::Fd connect_as(const std::string& path, std::optional<uid_t> uid, const std::vector<gid_t>& groups) {
  base::Fd socket(base::check(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  const timeval patience{.tv_sec = 90};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  const sockaddr_un address = base::socket_address(path);
  // The kernel notes the effective ids at connect.
  if (uid) {
    base::check(::setgroups(groups.size(), groups.data()), "setgroups");
    base::check(::setegid(*uid), "setegid");
    base::check(::seteuid(*uid), "seteuid");
  }
  const int result = ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address);
  const int os_error = errno;
  if (uid) {
    base::check(::seteuid(0), "seteuid");
    base::check(::setegid(0), "setegid");
    base::check(::setgroups(0, nullptr), "setgroups");
  }
  if (result < 0) throw base::Failure(os_error, "connect", path);
  return socket;
}

void Wire::send(std::string_view bytes) {
  while (!bytes.empty()) {
    bytes.remove_prefix(static_cast<std::size_t>(
        base::check(::send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL), "send")));
  }
}

int Wire::start(const std::string& method, const Json& params) {
  ++last_id_;
  calls_[last_id_] = {{"jsonrpc", "2.0"}, {"id", last_id_}, {"method", method}, {"params", params}};
  send(calls_[last_id_].dump() + "\n");
  return last_id_;
}

bool Wire::has_input() const {
  pollfd message{fd(), POLLIN, 0};
  return !input_.empty() || ::poll(&message, 1, 0) > 0;
}

bool Wire::receive() {
  std::size_t end = input_.find('\n');
  while (end == std::string::npos) {
    const std::size_t size = input_.size();
    input_.resize(size + (64 << 10));
    const ssize_t count = read_with_descriptor(fd(), std::span(input_).subspan(size), streams);
    if (count == 0 || (count < 0 && errno == ECONNRESET)) return false;
    input_.resize(size + static_cast<std::size_t>(base::check(count, "read a reply")));
    end = input_.find('\n', size);
  }
  Json message = Json::parse(input_.substr(0, end));
  input_.erase(0, end + 1);
  const auto call = calls_.extract(message.contains("method") ? Json() : message["id"]);
  record_traffic(call ? call.mapped() : Json(), message);
  if (message.contains("error")) {
    const Json& error = message["error"];
    replies_[message["id"]] = {{"refused", error["data"]["error_code"]},
                               {"message", error["message"]},
                               {"code", error["code"]},
                               {"os_error", error["data"].value("os_error", Json())}};
  } else if (message.contains("result")) {
    replies_[message["id"]] = std::move(message["result"]);
  } else if (!message.contains("id")) {
    notifications.push_back(std::move(message["params"]));
  } else {
    questions.push_back(message["params"]);
    last_question = message["id"];
    const Json reply = message["method"] == "approval.request" ? approval : serve(message["params"]);
    if (!reply.is_null()) answer(message["id"], reply);
  }
  return true;
}

void Wire::answer(const Json& id, Json reply) {
  reply.update({{"jsonrpc", "2.0"}, {"id", id}});
  send(reply.dump() + "\n");
}

Json Wire::wait(const Json& id) {
  while (!answered(id)) {
    if (!receive()) throw std::runtime_error("the daemon closed the connection");
  }
  return std::move(replies_.extract(id).mapped());
}

std::string Wire::read_artifact(const Json& artifact) {
  std::string bytes;
  for (;;) {
    const Json chunk = call("artifact.read", {{"artifact", artifact.at("id")}, {"offset", bytes.size()}});
    bytes += base::from_base64(chunk.at("base64").get<std::string>()).value();
    if (chunk["eof"] == true) return bytes;
  }
}

bool comes_to_listen(const std::string& socket) {
  return eventually([&socket] {
    try {
      return static_cast<bool>(connect_as(socket, std::nullopt));
    } catch (const base::Failure&) {
      return false;
    }
  });
}

std::string out(const Json& result) { return text_of(result, "stdout"); }

std::string err(const Json& result) { return text_of(result, "stderr"); }

::testing::Matcher<const Json&> refused(const std::string& error_code, const std::string& words) {
  return ::testing::AllOf(has({{"refused", error_code}}), Says(words));
}

::testing::Matcher<const Json&> has(const Json& members) { return Includes(members); }

}  // namespace pinfold::test
