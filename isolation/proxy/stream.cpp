#include "isolation/proxy/stream.hpp"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "base/error.hpp"

namespace pinfold::proxy {
namespace {

using base::Cause;
using base::check;
using base::Failure;

using Found = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

std::string without_brackets(const std::string& host) {
  return host.starts_with('[') ? host.substr(1, host.size() - 2) : host;
}

Found look_up(const std::string& host, const char* port, int flags) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = ::getaddrinfo(without_brackets(host).c_str(), port, &hints, &first); error != 0)
    throw Failure(Cause::kHost, std::string("its name was not resolved: ") + ::gai_strerror(error));
  return {first, ::freeaddrinfo};
}

void add_address(Addresses& addresses, const sockaddr* address) {
  if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) return;
  const bool v6 = address->sa_family == AF_INET6;
  std::array<char, NI_MAXHOST> text{};
  if (::getnameinfo(address, v6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in), text.data(), text.size(),
                    nullptr, 0, NI_NUMERICHOST) != 0)
    throw Failure(Cause::kHost, "an address could not be read");
  const std::string_view scoped = text.data();
  const std::string plain(scoped.substr(0, scoped.find('%')));
  addresses.push_back(base::parse_authority(v6 ? "[" + plain + "]" : plain).host);
}

Addresses resolve(const std::string& name) {
  Addresses addresses;
  const Found found = look_up(name, nullptr, 0);
  for (const addrinfo* entry = found.get(); entry != nullptr; entry = entry->ai_next)
    add_address(addresses, entry->ai_addr);
  return addresses;
}

Addresses own_addresses() {
  ifaddrs* first = nullptr;
  check(::getifaddrs(&first), "list the host's addresses");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  Addresses addresses;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next)
    add_address(addresses, entry->ifa_addr);
  return addresses;
}

void tls_must(bool done) {
  if (done) return;
  const char* reason = ::ERR_reason_error_string(::ERR_get_error());
  throw Failure(Cause::kHost,
                std::string("TLS failed: ") + (reason != nullptr ? reason : "the connection broke"));
}

/// Kept, as reading the system's certificates takes tens of milliseconds.
SSL_CTX* context_for(const std::string& certificates) {
  static std::mutex mutex;
  static std::map<std::string, std::shared_ptr<SSL_CTX>> kept;
  const std::scoped_lock lock(mutex);
  if (kept.contains(certificates)) return kept[certificates].get();
  const std::shared_ptr<SSL_CTX> context(::SSL_CTX_new(::TLS_client_method()), ::SSL_CTX_free);
  tls_must(context && SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION) == 1);
  ::SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  ::SSL_CTX_set_options(context.get(), SSL_OP_IGNORE_UNEXPECTED_EOF);  // Many servers just close.
  SSL_CTX_set_mode(context.get(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
  if (certificates.empty()) tls_must(::SSL_CTX_set_default_verify_paths(context.get()) == 1);
  const std::unique_ptr<BIO, int (*)(BIO*)> text(
      ::BIO_new_mem_buf(certificates.data(), static_cast<int>(certificates.size())), ::BIO_free);
  while (const std::unique_ptr<X509, void (*)(X509*)> one{
      ::PEM_read_bio_X509(text.get(), nullptr, nullptr, nullptr), ::X509_free})
    tls_must(::X509_STORE_add_cert(::SSL_CTX_get_cert_store(context.get()), one.get()) == 1);
  return (kept[certificates] = context).get();
}

}  // namespace

const Resolver kThisHost{resolve, own_addresses};

void Timeout::await(std::initializer_list<pollfd> watched) const {
  std::vector<pollfd> all(watched);
  all.push_back({ended, POLLIN, 0});
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(limit - Clock::now()).count();
  const int ready =
      ::poll(all.data(), all.size(), static_cast<int>(std::clamp<std::int64_t>(left, 0, INT32_MAX)));
  if (ready == 0) throw Failure(Cause::kHost, "it timed out");
  if (all.back().revents != 0) throw Failure(Cause::kHost, "it was ended");
}

std::optional<std::size_t> outcome_of(ssize_t result, short wanted, short& events) {
  if (result >= 0 || errno != EAGAIN) return static_cast<std::size_t>(check(result, "transfer"));
  events = static_cast<short>(events | wanted);
  return std::nullopt;
}

Stream::Stream(base::Fd socket) : socket_(std::move(socket)) {
  const int on = 1;  // The two ends have done any gathering that they wanted.
  ::setsockopt(fd(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

Stream Stream::connect(const std::string& address, std::uint16_t port, const Timeout& timeout) {
  const Found found = look_up(address, std::to_string(port).c_str(), AI_NUMERICHOST | AI_NUMERICSERV);
  Stream stream(
      base::Fd(check(::socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket")));
  if (::connect(stream.fd(), found->ai_addr, found->ai_addrlen) != 0 && errno != EINPROGRESS)
    throw Failure(errno, "connect to", address);
  timeout.await({{stream.fd(), POLLOUT, 0}});
  int error = 0;
  socklen_t size = sizeof error;
  check(::getsockopt(stream.fd(), SOL_SOCKET, SO_ERROR, &error, &size), "getsockopt");
  if (error != 0) throw Failure(error, "connect to", address);
  return stream;
}

void Stream::start_tls(const std::string& host, const std::string& certificates, const Timeout& timeout) {
  tls_.reset(::SSL_new(context_for(certificates)), ::SSL_free);
  const std::string name = without_brackets(host);
  tls_must(tls_ && ::SSL_set_fd(tls_.get(), fd()) == 1 && ::SSL_set1_host(tls_.get(), name.c_str()) == 1);
  if (!base::Authority{host}.is_address()) tls_must(SSL_set_tlsext_host_name(tls_.get(), name.c_str()) == 1);
  ::ERR_clear_error();
  for (int result = 0; (result = ::SSL_connect(tls_.get())) != 1;) {
    if (const long verdict = ::SSL_get_verify_result(tls_.get()); verdict != X509_V_OK)
      throw Failure(Cause::kHost, std::string("its certificate was not accepted: ") +
                                      ::X509_verify_cert_error_string(verdict));
    short events = 0;
    tls_must(!tls_outcome(result, events));
    timeout.await({{fd(), events, 0}});
  }
}

std::optional<std::size_t> Stream::tls_outcome(int result, short& events) {
  const int error = ::SSL_get_error(tls_.get(), result);
  if (result > 0 || error == SSL_ERROR_ZERO_RETURN) return static_cast<std::size_t>(std::max(result, 0));
  tls_must(error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE);
  events = static_cast<short>(events | (error == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT));
  return std::nullopt;
}

std::optional<std::size_t> Stream::read(std::span<char> into, short& events) {
  if (plain()) return outcome_of(::read(fd(), into.data(), into.size()), POLLIN, events);
  ::ERR_clear_error();
  return tls_outcome(::SSL_read(tls_.get(), into.data(), static_cast<int>(into.size())), events);
}

std::optional<std::size_t> Stream::write(std::string_view bytes, short& events) {
  if (plain()) return outcome_of(::write(fd(), bytes.data(), bytes.size()), POLLOUT, events);
  ::ERR_clear_error();
  const auto count =
      tls_outcome(::SSL_write(tls_.get(), bytes.data(), static_cast<int>(bytes.size())), events);
  tls_must(count != 0U);
  return count;
}

void Stream::end_writing() {
  if (plain()) ::shutdown(fd(), SHUT_WR);  // Many servers take the like in TLS for the end of both ways.
}

void Stream::abort() const {
  const sockaddr nowhere{.sa_family = AF_UNSPEC};
  // NOLINTNEXTLINE(bugprone-unused-return-value): it fails only if the connection has ended already.
  (void)::connect(fd(), &nowhere, sizeof nowhere);
}

void Stream::reset_on_close() {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  ::setsockopt(fd(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

}  // namespace pinfold::proxy
