#include "isolation/proxy/connection.hpp"

#include <algorithm>

#include "base/utf8.hpp"
#include "isolation/proxy/http.hpp"
#include "isolation/proxy/relay.hpp"

namespace pinfold::proxy {
namespace {

using base::Cause;
using base::Failure;

constexpr std::chrono::seconds kStepTime(30);
/// An address that has another after it gets this long to answer.
constexpr std::chrono::seconds kAttemptTime(3);
constexpr std::size_t kMaxAttempts = 8;

/// Reads until `bytes` has a whole head.
void read_head_from(Stream& stream, std::string& bytes, const Timeout& whole) {
  while (head_size(bytes) == 0) {
    if (bytes.size() >= kMaxHeadBytes) throw Failure(Cause::kHost, "its head is over 32 KiB");
    std::array<char, 4096> buffer{};
    short events = 0;
    const auto count = stream.read(buffer, events);
    if (count == 0U) throw Failure(Cause::kHost, "it ended early");
    if (count) {
      bytes.append(buffer.data(), *count);
    } else {
      whole.await({{stream.fd(), events, 0}});
    }
  }
}

class Connection {
 public:
  Connection(Gate& gate, Passage& passage)
      : gate_(gate),
        passage_(passage),
        grant_(*passage.grant),
        client_(passage.client),
        idle_(grant_.idle_ms),
        traffic_{.number = passage.number} {}

  void serve() {
    try {
      if (const auto meant = meant_target(client_.fd())) {
        request_.target = *meant;
      } else if (!read_proxy_request()) {
        return;
      }
      request_.target = gate_.named(request_.target);
      traffic_.host = request_.target.host;
      traffic_.port = request_.target.port.value();
      if (request_.route != nullptr) traffic_.route = request_.route->name;
      if (request_.named_host && request_.route == nullptr && !may_name(*request_.named_host))
        throw Failure(Cause::kDenied, "its Host is " + request_.named_host->host +
                                          ", which is not the name that was allowed");
      // This comes before the look-up, which already takes the name off the host.
      approved_ = gate_.admit(passage_, traffic_);
      Stream server = reach_server();
      carry(server);
      report(Traffic::Kind::kClosed);
    } catch (const Failure& failure) {
      fail(failure);
    }
  }

 private:
  [[nodiscard]] Timeout timeout_after(Clock::duration most) const {
    return {passage_.ended.get(), Clock::now() + std::min<Clock::duration>(most, idle_)};
  }

  void report(Traffic::Kind kind) {
    traffic_.kind = kind;
    gate_.report(traffic_);
  }

  /// False if nothing at all was said.
  bool read_proxy_request() {
    expects_http_ = true;
    try {
      read_head_from(client_, to_server_, timeout_after(kStepTime));
    } catch (const Failure& failure) {
      if (to_server_.empty()) return false;
      throw Failure(Cause::kInvalid, std::string("the request could not be read: ") + failure.what());
    }
    const std::size_t size = head_size(to_server_);
    request_ = read_request(std::string_view(to_server_).substr(0, size), grant_.routes);
    to_server_.erase(0, size);
    return true;
  }

  /// A server that was allowed by its address may be asked for any name that is listed too.
  [[nodiscard]] bool may_name(const base::Authority& named) const {
    const base::Authority& target = request_.target;
    if (named.port && named.port != target.port) return false;
    if (named.host == target.host || gate_.named(named).host == target.host) return true;
    const bool is_loopback = target.host.starts_with("127.") || target.host == "[::1]";
    return target.is_address() && !named.port &&
           ((is_loopback && named.host == "localhost") || gate_.lists({named.host, target.port}, grant_));
  }

  [[nodiscard]] Addresses checked_addresses() const {
    // The operator named a route's server, and its certificate vouches for the address.
    if (request_.route != nullptr) return kThisHost.resolve(request_.target.host);
    const base::Authority& server = request_.target;
    if (approved_ && std::ranges::count(kThisHost.own_addresses(), server.host) > 0 &&
        !base::allows(grant_.allow, server))
      throw Failure(Cause::kDenied, "it is the host's own address, and is not on the allow-list");
    const auto allowed = [&](const base::Authority& target) {
      return target.host == server.host || (approved_ && base::allows(grant_.allow, target)) ||
             gate_.lets_use(passage_, target);
    };
    return addresses_for(request_.target, allowed, kThisHost);
  }

  Stream connect(const Addresses& addresses, std::uint16_t port) {
    for (std::size_t index = 0;; ++index) {
      const bool last = index + 1 >= std::min(addresses.size(), kMaxAttempts);
      try {
        Stream server =
            Stream::connect(addresses.at(index), port, timeout_after(last ? kStepTime : kAttemptTime));
        traffic_.address = addresses[index];
        return server;
      } catch (const Failure&) {
        if (last) throw;
      }
    }
  }

  Stream reach_server() {
    const bool is_direct = !grant_.upstream || base::allows(grant_.upstream->direct, request_.target);
    Stream server = is_direct ? connect(checked_addresses(), traffic_.port) : go_through(*grant_.upstream);
    if (request_.route != nullptr)
      server.start_tls(request_.route->host, request_.route->certificates, timeout_after(kStepTime));
    return server;
  }

  Stream go_through(const Upstream& upstream) {
    try {
      (void)checked_addresses();
    } catch (const Failure& failure) {
      // A host behind a proxy often cannot look outside names up, and must leave that to the proxy.
      if (failure.cause() == Cause::kDenied) throw;
    }
    try {
      Stream server = connect(kThisHost.resolve(upstream.host), upstream.port);
      // Many proxies allow a tunnel only to port 443.
      if (request_.may_be_forwarded) {
        request_.head = for_upstream(request_.head, request_.target, upstream.authorization);
        return server;
      }
      short events = 0;
      server.write(tunnel_request(request_.target, upstream.authorization), events);
      read_head_from(server, to_client_, timeout_after(kStepTime));
      const int status = status_in(to_client_);
      if (status / 100 != 2) throw Failure(Cause::kHost, "it answered " + std::to_string(status));
      to_client_.erase(0, head_size(to_client_));
      return server;
    } catch (const Failure& failure) {
      throw Failure(Cause::kHost, std::string("the upstream proxy: ") + failure.what());
    }
  }

  void carry(Stream& server) {
    const bool tunnel = request_.head.empty();
    if (tunnel && std::exchange(expects_http_, false)) answer("HTTP/1.1 200 Connection established\r\n\r\n");
    Inspector inspector([this](const base::Authority& named) { return may_name(named); });
    try {
      Flow up(client_, server, request_.head + to_server_, traffic_.sent_bytes,
              request_.route == nullptr ? &inspector : nullptr);
      Flow down(server, client_, to_client_, traffic_.received_bytes);
      if (!tunnel) down.expect_response();
      relay(up, down, client_, server, passage_.ended.get(), idle_, passage_.moved);
    } catch (const Failure&) {
      expects_http_ = (expects_http_ || inspector.has_seen_http()) && traffic_.received_bytes == 0;
      throw;
    }
  }

  /// Short, and the first thing written, so it always fits.
  void answer(const std::string& bytes) {
    short events = 0;
    client_.write(bytes, events);
  }

  void fail(const Failure& failure) {
    const bool refused = failure.cause() != Cause::kHost;
    const std::string why_ended = refused ? "" : gate_.why_ended(passage_);
    traffic_.message = base::printable(why_ended.empty() ? failure.what() : why_ended);
    report(refused ? Traffic::Kind::kRefused : Traffic::Kind::kClosed);
    if (!expects_http_) return client_.reset_on_close();
    const std::string target =
        traffic_.host.empty() ? "" : base::Authority{traffic_.host, traffic_.port}.text() + ": ";
    answer(error_response(failure.cause() == Cause::kDenied ? 403 : (refused ? 400 : 502),
                          target + traffic_.message));
    // Closing with a body unread would reset the connection, and the client might miss the answer.
    client_.end_writing();
    const Timeout brief = timeout_after(std::chrono::seconds(1));
    std::array<char, 16 << 10> dropped{};
    for (short events = 0; client_.read(dropped, events) != 0U && Clock::now() < brief.limit;)
      brief.await({{client_.fd(), POLLIN, 0}});
  }

  Gate& gate_;
  Passage& passage_;
  const Grant& grant_;
  Stream& client_;
  std::chrono::milliseconds idle_;
  Traffic traffic_;
  Request request_;
  /// What each side has said early.
  std::string to_server_;
  std::string to_client_;
  /// The client would understand an HTTP response now.
  bool expects_http_ = false;
  bool approved_ = false;
};

}  // namespace

void serve_connection(Gate& gate, Passage& passage) noexcept try {
  Connection(gate, passage).serve();
} catch (const std::exception&) {
  return;  // The client has gone, or memory has. Either way it is this connection's end alone.
}

}  // namespace pinfold::proxy
