#include "clients/cli/forward.hpp"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <thread>

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/hosts.hpp"
#include "base/units.hpp"
#include "clients/cli/terminal.hpp"

namespace pinfold::cli {

/// What is on its way out of the sandbox.
struct Forwarder::Answers {
  using Clock = std::chrono::steady_clock;

  std::atomic<int> open = 0;
  std::atomic<Clock::time_point> moved = Clock::time_point();
};

namespace {

using Answers = Forwarder::Answers;

constexpr int kMostConnections = 256;
constexpr std::chrono::milliseconds kPause(20);

std::uint16_t port_in(std::string_view text, std::uint64_t least) {
  const bool is_number =
      !text.empty() && text.size() < 6 && text.find_first_not_of("0123456789") == std::string_view::npos;
  const std::uint64_t port = is_number ? base::parse_count(text) : UINT64_MAX;
  if (port < least || port > UINT16_MAX)
    throw base::Failure(base::Cause::kInvalid,
                        fmt::format("'{}' is no port: give LOCAL:PORT, such as 8080:3000", text));
  return static_cast<std::uint16_t>(port);
}

/// Returns the port that it has got.
template <class Address>
std::uint16_t bind_to(int socket, Address address, in_port_t Address::* port, const std::string& name) {
  socklen_t size = sizeof address;
  base::check(::bind(socket, reinterpret_cast<const sockaddr*>(&address), size), "listen on", name);
  base::check(::getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
  return ntohs(address.*port);
}

base::Fd listen_for(const PortMapping& mapping) {
  const std::string& host = mapping.address;
  const bool is_v6 = host.starts_with('[');
  base::Fd socket(base::check(::socket(is_v6 ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(mapping.local)};
  sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(mapping.local)};
  ::inet_pton(AF_INET, host.c_str(), &v4.sin_addr);
  ::inet_pton(AF_INET6, host.substr(1, host.size() - 2).c_str(), &v6.sin6_addr);
  const std::string name = fmt::format("{}:{}", host, mapping.local);
  const std::uint16_t port = is_v6 ? bind_to(socket.get(), v6, &sockaddr_in6::sin6_port, name)
                                   : bind_to(socket.get(), v4, &sockaddr_in::sin_port, name);
  base::check(::listen(socket.get(), SOMAXCONN), "listen on", name);
  say(fmt::format("{}:{} leads to port {} in the sandbox", host, port, mapping.inner));
  return socket;
}

bool send_all(int socket, std::string_view bytes) {
  for (ssize_t count = 0; !bytes.empty(); bytes.remove_prefix(static_cast<std::size_t>(count))) {
    count = ::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0) return false;
  }
  return true;
}

/// One direction. A failure ends the other too.
void copy_stream(int from, int to, Answers* answers) {
  const int on = 1;
  ::setsockopt(to, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  std::vector<char> buffer(256 << 10);
  ssize_t count = 0;
  while ((count = ::recv(from, buffer.data(), buffer.size(), 0)) > 0 &&
         send_all(to, {buffer.data(), static_cast<std::size_t>(count)})) {
    if (answers != nullptr) answers->moved = Answers::Clock::now();
  }
  ::shutdown(to, count < 0 ? SHUT_RDWR : SHUT_WR);
  if (answers != nullptr) --answers->open;
}

void carry(const base::Fd& outer, const Forwarder::Opener& open, std::uint16_t port, Answers& answers) try {
  const base::Fd inner(open(port));
  ++answers.open;
  const std::jthread outwards(copy_stream, inner.get(), outer.get(), &answers);
  copy_stream(outer.get(), inner.get(), nullptr);
} catch (const std::exception& error) {
  // A browser tries many times, so each cause is said once in a row.
  static std::atomic<std::size_t> last_said = 0;
  const std::size_t cause = std::hash<std::string>()(error.what());
  if (last_said.exchange(cause) != cause) say(error.what());
}

void accept_all(const base::Fd& listener, std::uint16_t port, const Forwarder::Opener& open,
                const std::shared_ptr<Answers>& answers) {
  const auto counted = std::make_shared<char>();
  while (true) {
    base::Fd outer(counted.use_count() <= kMostConnections
                       ? ::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)
                       : -1);
    try {
      base::check(outer.get(), "accept");
      std::thread([outer = std::move(outer), counted, open, port, answers] {
        carry(outer, open, port, *answers);
      }).detach();
    } catch (const std::exception&) {
      std::this_thread::sleep_for(kPause);
    }
  }
}

}  // namespace

PortMapping parse_port_mapping(std::string_view text) {
  const std::size_t last = text.rfind(':');
  PortMapping mapping{.inner = port_in(text.substr(last + 1), 1)};
  text = text.substr(0, last);
  const std::size_t middle = text.rfind(':');
  mapping.local = port_in(text.substr(middle + 1), 0);
  if (middle == std::string_view::npos) return mapping;
  const base::Authority address = base::parse_authority(text.substr(0, middle));
  if (!address.is_address() || address.port)
    throw base::Failure(base::Cause::kInvalid, "give an address to listen on, such as 0.0.0.0 or [::1]");
  mapping.address = address.host;
  return mapping;
}

Forwarder::Forwarder(const std::vector<PortMapping>& mappings) : answers_(std::make_shared<Answers>()) {
  for (const PortMapping& mapping : mappings) listeners_.emplace_back(listen_for(mapping), mapping.inner);
}

void Forwarder::start(const Opener& open) {
  for (auto& [listener, port] : listeners_)
    std::thread(accept_all, std::move(listener), port, open, answers_).detach();
}

void Forwarder::drain() const {
  constexpr std::chrono::seconds kLongestSilence(1);
  answers_->moved = Answers::Clock::now();
  while (answers_->open > 0 && Answers::Clock::now() - answers_->moved.load() < kLongestSilence)
    std::this_thread::sleep_for(kPause);
}

int forward_ports(const ClientOptions& where, const std::string& sandbox,
                  const std::vector<PortMapping>& mappings) {
  const auto client = std::make_shared<Client>(where);
  // A refusal should come now, and not at the first connection.
  try {
    const base::Fd tried(client->open_port(sandbox, mappings.at(0).inner));
  } catch (const Error& error) {
    if (error.os_error() != ECONNREFUSED) throw;
  }
  Forwarder(mappings).start(
      [client, sandbox](std::uint16_t port) { return client->open_port(sandbox, port); });
  while (std::ranges::count(client->list_sandboxes(), sandbox, &SandboxInfo::id) > 0)
    std::this_thread::sleep_for(std::chrono::seconds(1));
  say("the sandbox has been closed");
  return 0;
}

}  // namespace pinfold::cli
