#include "isolation/proxy/inspector.hpp"

#include <algorithm>
#include <optional>

#include <boost/beast/core/buffer_traits.hpp>
#include <boost/beast/http/parser.hpp>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "base/error.hpp"
#include "isolation/proxy/http.hpp"

namespace pinfold::proxy {
namespace {

constexpr std::size_t kMaxHelloBytes = 64 << 10;

[[noreturn]] void refuse_bytes(const std::string& why) { throw base::Failure(base::Cause::kDenied, why); }

/// A body for Beast's parser that keeps nothing.
struct Unkept {
  struct value_type {};  // NOLINT(readability-identifier-naming): Beast's name.

  struct reader {  // NOLINT(readability-identifier-naming): Beast's name.
    template <class Header>
    reader(Header& /*header*/, value_type& /*body*/) {}
    static void init(const boost::optional<std::uint64_t>& /*size*/, boost::system::error_code& error) {
      error = {};
    }
    static void finish(boost::system::error_code& error) { error = {}; }
    template <class Buffers>
    static std::size_t put(const Buffers& buffers, boost::system::error_code& error) {
      error = {};
      return boost::beast::buffer_bytes(buffers);
    }
  };
};

/// Has OpenSSL read a hello up to where a server would choose by it. Nothing if more must come. Otherwise it
/// returns the extension with the server's name, which is empty if there is none.
std::optional<std::string> name_extension_in(std::string_view bytes) {
  static const std::shared_ptr<SSL_CTX> kContext = [] {
    std::shared_ptr<SSL_CTX> context(::SSL_CTX_new(::TLS_server_method()), ::SSL_CTX_free);
    if (!context) throw std::bad_alloc();
    const auto take_name = [](SSL* tls, int* /*alert*/, void* /*unused*/) {
      const unsigned char* start = nullptr;
      std::size_t size = 0;
      auto& found = *static_cast<std::optional<std::string>*>(SSL_get_app_data(tls));
      found.emplace();
      if (::SSL_client_hello_get0_ext(tls, TLSEXT_TYPE_server_name, &start, &size) == 1)
        found->assign(start, start + size);
      return SSL_CLIENT_HELLO_RETRY;
    };
    ::SSL_CTX_set_client_hello_cb(context.get(), take_name, nullptr);
    return context;
  }();
  const std::unique_ptr<SSL, void (*)(SSL*)> tls(::SSL_new(kContext.get()), ::SSL_free);
  BIO* const input = tls ? ::BIO_new_mem_buf(bytes.data(), static_cast<int>(bytes.size())) : nullptr;
  if (input == nullptr) throw std::bad_alloc();
  BIO_set_mem_eof_return(input, -1);
  ::SSL_set_bio(tls.get(), input, ::BIO_new(::BIO_s_null()));
  std::optional<std::string> found;
  SSL_set_app_data(tls.get(), &found);
  ::ERR_clear_error();
  const int result = ::SSL_accept(tls.get());
  if (!found && (::SSL_get_error(tls.get(), result) != SSL_ERROR_WANT_READ || bytes.size() > kMaxHelloBytes))
    refuse_bytes("its TLS hello could not be read");
  return found;
}

/// Whether they are, or could become, the start of a TLS record. A server may pass over an alert before the
/// hello.
bool starts_like_tls(std::string_view bytes) {
  constexpr char kFirstType = 20;
  constexpr char kLastType = 23;
  constexpr char kMajorVersion = 3;
  return bytes[0] >= kFirstType && bytes[0] <= kLastType && (bytes.size() == 1 || bytes[1] == kMajorVersion);
}

/// Whether `line` is, or with `is_whole` false could become, the first line of an HTTP/1 request. Servers are
/// lenient, so this is too.
bool is_request_line(std::string_view line, bool is_whole) {
  const std::size_t method = std::min(line.find_first_of(" \t"), line.size());
  const auto is_visible = [](char letter) { return letter > ' ' && letter <= '~'; };
  if (!std::ranges::all_of(line.substr(0, method), is_visible)) return false;
  if (!is_whole) return line.find('\0') == std::string_view::npos;
  line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
  const std::string version(line.substr(line.find_last_of(" \t") + 1, std::string_view("HTTP/1").size()));
  return method < line.size() && boost::beast::iequals(version, "HTTP/1");
}

}  // namespace

class Inspector::RequestParser : public boost::beast::http::request_parser<Unkept> {};

Inspector::Inspector(std::function<bool(const base::Authority&)> allows) : allows_(std::move(allows)) {}

Inspector::~Inspector() = default;

void Inspector::see(std::string_view bytes) {
  const std::uint64_t skipped = std::min<std::uint64_t>(free_bytes(), bytes.size());
  skip(skipped);
  unread_.append(bytes.substr(skipped));
  for (bool goes_on = true; goes_on && !unread_.empty();) {
    if (state_ == State::kBetweenMessages) {
      goes_on = recognise();
    } else if (state_ == State::kHello) {
      goes_on = read_hello();
    } else if (state_ == State::kRequest) {
      goes_on = read_request();
    } else {
      unread_ = {};
    }
  }
}

bool Inspector::recognise() {
  unread_.erase(0, unread_.find_first_not_of("\r\n \t"));
  if (unread_.empty() || (unread_.size() == 1 && starts_like_tls(unread_))) return false;
  const std::size_t end = unread_.find('\n');
  if (starts_like_tls(unread_)) {
    state_ = State::kHello;
  } else if (!is_request_line(std::string_view(unread_).substr(0, end), end != std::string::npos)) {
    state_ = State::kOpaque;
  } else if (end != std::string::npos) {
    state_ = State::kRequest;
    has_seen_http_ = true;
    request_ = std::make_unique<RequestParser>();
    request_->header_limit(kMaxHeadBytes);
    request_->body_limit(UINT64_MAX);
  } else if (unread_.size() <= kMaxHeadBytes) {
    return false;
  } else {
    // A line this long is another protocol's, unless it goes on as a request's target would.
    const std::string_view target = std::string_view(unread_).substr(unread_.find_first_of(" \t") + 1);
    if (target.starts_with('/') || target.starts_with("http"))
      refuse_bytes("its request's head is over 32 KiB");
    state_ = State::kOpaque;
  }
  if (state_ != State::kRequest && !may_change_protocol_)
    refuse_bytes("what follows its request is no request");
  return true;
}

bool Inspector::read_hello() {
  const std::optional<std::string> extension = name_extension_in(unread_);
  if (!extension) return false;
  // The list's length, the name's type and its length come first. A second name would make this no host's.
  constexpr std::size_t kBeforeTheName = 5;
  if (!extension->empty())
    check("TLS server name", extension->substr(std::min(kBeforeTheName, extension->size())), false);
  state_ = State::kOpaque;
  return true;
}

bool Inspector::read_request() {
  namespace http = boost::beast::http;
  const bool had_head = request_->is_header_done();
  boost::system::error_code error;
  unread_.erase(0, request_->put(boost::asio::buffer(unread_), error));
  // Beast would wait for a CRLF where a server takes a bare LF for the head's end.
  const bool has_ended =
      !had_head && (unread_.starts_with('\n') || unread_.find("\n\n") != std::string::npos ||
                    unread_.find("\n\r\n") != std::string::npos);
  if (error == http::error::need_more && unread_.size() <= kMaxHeadBytes && !has_ended) return false;
  if (error) refuse_bytes("its request is not well-formed HTTP/1");
  if (!had_head && request_->is_header_done()) {
    const auto& head = request_->get();
    for (const auto& field : head) {
      if (field.name() == http::field::host && !field.value().empty())
        check("Host", std::string(field.value()), false);
    }
    const std::string target(head.target());
    if (!target.starts_with('/') && target != "*") {
      const std::size_t scheme = target.find("://");
      const std::size_t start = scheme == std::string::npos ? 0 : scheme + 3;
      check("request's target", target.substr(start, target.find_first_of("/?", start) - start), true);
    }
    may_change_protocol_ = head.count(http::field::upgrade) > 0 || head.method() == http::verb::connect;
    if (!request_->chunked()) body_bytes_ = request_->content_length().value_or(0);
  }
  if (request_->is_done() || (request_->is_header_done() && !request_->chunked())) {
    const std::uint64_t here = std::min<std::uint64_t>(body_bytes_, unread_.size());
    unread_.erase(0, here);
    skip(here);
    request_.reset();
    state_ = State::kBetweenMessages;
  }
  return true;
}

void Inspector::check(const std::string& what, std::string_view authority, bool has_port) const {
  constexpr std::uint16_t kHttpPort = 80;
  base::Authority named;
  try {
    named = base::parse_authority(authority);
  } catch (const base::Failure&) {
    refuse_bytes("its " + what + " is no host's name");
  }
  named.port = has_port ? std::optional(named.port.value_or(kHttpPort)) : std::nullopt;
  if (!allows_(named))
    refuse_bytes("its " + what + " is " + named.text() + ", which is not the name that was allowed");
}

}  // namespace pinfold::proxy
