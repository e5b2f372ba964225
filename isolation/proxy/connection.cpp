#include "isolation/proxy/connection.hpp"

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

class Connection {
 public:
  Connection(base::Fd socket, std::uint64_t number, const ConnectionPolicy& policy)
      : client_(std::move(socket)),
        policy_(policy),
        idle_(policy.grant.idle_ms),
        traffic_{.number = number} {}

  void serve() {
    try {
      if (!read_head()) return;
      const std::size_t size = head_size(input_);
      const Request request = read_request(std::string_view(input_).substr(0, size), policy_.grant.routes);
      traffic_.host = request.target.host;
      traffic_.port = request.target.port.value();
      if (request.route != nullptr) traffic_.route = request.route->name;
      // Before the lookup, which already takes the name off the host, and can outlast the sandbox.
      if (request.route != nullptr || listed(request.target)) report(Traffic::Kind::kOpened);
      Stream server = connect(request, addresses_of(request));
      carry(request, server, input_.substr(size));
      report(Traffic::Kind::kClosed);
    } catch (const Failure& failure) {
      fail(failure);
    }
  }

 private:
  [[nodiscard]] Timeout timeout_after(Clock::duration most) const {
    return {policy_.ended, Clock::now() + std::min<Clock::duration>(most, idle_)};
  }

  void report(Traffic::Kind kind) {
    traffic_.kind = kind;
    policy_.report(traffic_);
  }

  /// False if nothing at all was said.
  bool read_head() try {
    const Timeout whole = timeout_after(kStepTime);
    while (head_size(input_) == 0) {
      if (input_.size() >= kMaxHeadBytes) throw Failure(Cause::kInvalid, "its head is over 32 KiB");
      std::array<char, 4096> buffer{};
      short events = 0;
      const auto count = client_.read(buffer, events);
      if (count == 0U) throw Failure(Cause::kInvalid, "it ended early");
      count ? (void)input_.append(buffer.data(), *count) : whole.await({{client_.fd(), events, 0}});
    }
    return true;
  } catch (const Failure& failure) {
    if (input_.empty()) return false;
    throw Failure(Cause::kInvalid, std::string("the request could not be read: ") + failure.what());
  }

  [[nodiscard]] Addresses addresses_of(const Request& request) const {
    // The operator named a route's server, and its certificate vouches for the address.
    if (request.route != nullptr) return kThisHost.resolve(request.target.host);
    return addresses_for(
        request.target, [this](const base::Authority& target) { return listed(target); }, kThisHost);
  }

  [[nodiscard]] bool listed(const base::Authority& target) const {
    return base::allows(policy_.allow, target) &&
           (policy_.grant.any_list || base::allows(policy_.grant.allow, target));
  }

  Stream connect(const Request& request, const Addresses& addresses) {
    for (std::size_t index = 0;; ++index) {
      const bool last = index + 1 >= std::min(addresses.size(), kMaxAttempts);
      try {
        Stream server = Stream::connect(addresses.at(index), traffic_.port,
                                        timeout_after(last ? kStepTime : kAttemptTime));
        traffic_.address = addresses[index];
        if (request.route != nullptr)
          server.start_tls(request.route->host, request.route->certificates, timeout_after(kStepTime));
        return server;
      } catch (const Failure&) {
        if (last) throw;
      }
    }
  }

  void carry(const Request& request, Stream& server, const std::string& early) {
    const bool tunnel = request.head.empty();
    if (tunnel) answer("HTTP/1.1 200 Connection established\r\n\r\n");
    Flow up(client_, server, request.head + early, traffic_.sent_bytes);
    Flow down(server, client_, "", traffic_.received_bytes);
    if (!tunnel) down.expect_response();
    try {
      relay(up, down, client_, server, policy_.ended, idle_);
    } catch (const Failure& failure) {
      if (down.over()) return;
      if (!tunnel && traffic_.received_bytes == 0) throw;
      traffic_.message = failure.what();
      client_.reset_on_close();
    }
  }

  /// Short, and the first thing written, so it always fits.
  void answer(const std::string& bytes) {
    short events = 0;
    client_.write(bytes, events);
  }

  void fail(const Failure& failure) {
    const bool refused = failure.cause() != Cause::kHost;
    traffic_.message = base::printable(failure.what());
    report(refused ? Traffic::Kind::kRefused : Traffic::Kind::kClosed);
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

  Stream client_;
  const ConnectionPolicy& policy_;
  std::chrono::milliseconds idle_;
  Traffic traffic_;
  std::string input_;
};

}  // namespace

void serve_connection(base::Fd socket, std::uint64_t number, const ConnectionPolicy& policy) noexcept try {
  Connection(std::move(socket), number, policy).serve();
} catch (const std::exception&) {
  return;  // The client has gone, or memory has. Either way it is this connection's end alone.
}

}  // namespace pinfold::proxy
