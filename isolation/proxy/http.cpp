#include "isolation/proxy/http.hpp"

#include <algorithm>

#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/rfc7230.hpp>

#include "base/files.hpp"

namespace pinfold::proxy {
namespace {

namespace http = boost::beast::http;
using base::Cause;
using base::Failure;
using boost::beast::iequals;

template <bool IsRequest>
using Head = http::message<IsRequest, http::empty_body>;

template <bool IsRequest>
std::optional<Head<IsRequest>> parse(std::string_view head) {
  http::parser<IsRequest, http::empty_body> parser;
  parser.header_limit(kMaxHeadBytes);
  parser.body_limit(UINT64_MAX);
  boost::system::error_code error;
  const std::size_t used = parser.put(boost::asio::buffer(head.data(), head.size()), error);
  if (error || used != head.size() || !parser.is_header_done()) return std::nullopt;
  return parser.release();
}

/// Takes out the fields that are about this hop alone. Those that frame the body stay, as the body does.
void drop_hop_fields(http::fields& fields, bool upgrading) {
  std::vector<std::string> names{"connection", "keep-alive", "te", "upgrade"};
  for (const auto& field : fields) {
    if (iequals(field.name_string().substr(0, 6), "proxy-")) names.emplace_back(field.name_string());
    if (field.name() != http::field::connection) continue;
    for (const auto name : http::token_list(field.value())) names.emplace_back(name);
  }
  for (const std::string& name : names) {
    const http::field known = http::string_to_field(name);
    if (known != http::field::content_length && known != http::field::transfer_encoding &&
        (known != http::field::upgrade || !upgrading))
      fields.erase(name);
  }
}

/// Returns them with this hop's own, and with the blank line.
std::string fields_of(const http::fields& fields, bool upgrading) {
  std::string text;
  for (const auto& field : fields)
    text.append(std::string(field.name_string()))
        .append(": ")
        .append(std::string(field.value()))
        .append("\r\n");
  return text.append(upgrading ? "Connection: upgrade\r\n\r\n" : "Connection: close\r\n\r\n");
}

std::string authorization_line(const std::string& authorization) {
  return authorization.empty() ? "" : "Proxy-Authorization: " + authorization + "\r\n";
}

bool is_trace(const Head<true>& message) {
  return iequals(message.method_string(), "track") || iequals(message.method_string(), "trace");
}

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

/// Servers decode and tidy paths in many ways, so anything that could come to ".." is refused.
bool could_climb(const std::string& path) {
  std::string plain = lower_case(path.substr(0, path.find('?')));
  for (const auto& [code, letter] : {std::pair("%25", "%"),
                                     {"%2e", "."},
                                     {"%2f", "/"},
                                     {"%5c", "/"},
                                     {"\\", "/"},
                                     {"%3b", "/"},
                                     {";", "/"}}) {
    for (std::size_t at = 0; (at = plain.find(code, at)) != std::string::npos;)
      plain.replace(at, std::string_view(code).size(), letter);
  }
  return std::ranges::any_of(base::split(plain, '/'),
                             [](const std::string& part) { return part.starts_with(".."); });
}

/// Turns `path` into the server's.
const Route& take_route(Head<true>& message, std::string& path, const std::vector<Route>& routes) {
  const std::string name = path.substr(1, path.find_first_of("/?", 1) - 1);
  const auto route = std::ranges::find(routes, name, &Route::name);
  if (route == routes.end()) throw Failure(Cause::kDenied, "the profile has no such route");
  if (is_trace(message))
    throw Failure(Cause::kDenied, "a route takes no TRACE, which would send its header back");
  if (could_climb(path)) throw Failure(Cause::kDenied, "a route's path may hold no '..'");
  path.replace(0, 1 + name.size(), route->path);
  if (!path.starts_with('/')) path.insert(0, "/");
  message.set(route->header, route->value);
  return *route;
}

/// The error quotes nothing, or a password or a path could reach the log.
base::Authority target_of(const std::string& authority) try {
  return base::parse_authority(authority);
} catch (const Failure&) {
  throw Failure(Cause::kInvalid, "the address must be a host and a port, with no user or path");
}

}  // namespace

std::size_t head_size(std::string_view bytes) {
  const std::size_t end = bytes.substr(0, kMaxHeadBytes).find("\r\n\r\n");
  return end == std::string_view::npos ? 0 : end + 4;
}

Request read_request(std::string_view head, const std::vector<Route>& routes) {
  auto message = parse<true>(head);
  if (!message) throw Failure(Cause::kInvalid, "the request is not well-formed HTTP/1");
  std::string path(message->target());
  Request request{.target = {"127.0.0.1", base::kProxyPort}};
  if (message->method() == http::verb::connect) {
    request.target = target_of(path);
    if (!request.target.port) throw Failure(Cause::kInvalid, "CONNECT needs a port");
    return request;
  }
  constexpr std::string_view kScheme = "http://";
  if (lower_case(path.substr(0, kScheme.size())) == kScheme) {
    const std::size_t end = std::min(path.find_first_of("/?", kScheme.size()), path.size());
    request.target = target_of(path.substr(kScheme.size(), end - kScheme.size()));
    request.target.port = request.target.port.value_or(80);
    if (!path.erase(0, end).starts_with('/')) path.insert(0, "/");
  } else if (!path.starts_with('/')) {
    throw Failure(Cause::kInvalid, "ask for an http:// address, or use CONNECT for https://");
  }
  const bool upgrading =
      message->count(http::field::upgrade) > 0 && !iequals((*message)[http::field::upgrade], "h2c");
  if (const std::string host((*message)[http::field::host]); !host.empty())
    request.named_host = {target_of(host).host};
  drop_hop_fields(*message, upgrading);
  if (request.target.host == "127.0.0.1" && request.target.port == base::kProxyPort) {
    request.route = &take_route(*message, path, routes);
    request.target = {request.route->host, request.route->port};
  }
  const bool usual_port = request.target.port == (request.route != nullptr ? 443 : 80);
  message->erase(http::field::host);
  request.head = std::string(message->method_string()) + " " + path +
                 (message->version() == 10 ? " HTTP/1.0" : " HTTP/1.1") +
                 "\r\nHost: " + (usual_port ? request.target.host : request.target.text()) + "\r\n" +
                 fields_of(*message, upgrading);
  // A proxy that answers a TRACE itself would show its own credentials.
  request.may_be_forwarded = request.route == nullptr && !upgrading && !is_trace(*message);
  return request;
}

bool pass_response_heads(std::string& bytes, std::string& out) {
  for (std::size_t size = 0; (size = head_size(bytes)) != 0;) {
    auto response = parse<false>(std::string_view(bytes).substr(0, size));
    if (!response || response->result_int() == 101) return true;  // It passes unchanged.
    const bool interim = response->result_int() / 100 == 1;
    drop_hop_fields(*response, false);
    out +=
        interim ? bytes.substr(0, size) : bytes.substr(0, bytes.find('\n') + 1) + fields_of(*response, false);
    bytes.erase(0, size);
    if (!interim) return true;
  }
  return bytes.size() >= kMaxHeadBytes;
}

std::string for_upstream(std::string head, const base::Authority& target, const std::string& authorization) {
  head.insert(head.find('\n') + 1, authorization_line(authorization));
  return head.insert(head.find(' ') + 1, "http://" + target.text());
}

std::string tunnel_request(const base::Authority& target, const std::string& authorization) {
  return "CONNECT " + target.text() + " HTTP/1.1\r\nHost: " + target.text() + "\r\n" +
         authorization_line(authorization) + "\r\n";
}

int status_in(std::string_view bytes) {
  const auto response = parse<false>(bytes.substr(0, head_size(bytes)));
  return response ? static_cast<int>(response->result_int()) : 0;
}

std::string error_response(int status, const std::string& message) {
  const std::string body = "pinfold: " + message + "\n";
  return "HTTP/1.1 " + std::to_string(status) + " " +
         std::string(http::obsolete_reason(static_cast<http::status>(status))) +
         "\r\nContent-Type: text/plain\r\nConnection: close\r\nContent-Length: " +
         std::to_string(body.size()) + "\r\n\r\n" + body;
}

}  // namespace pinfold::proxy
