// What a sandbox says to the proxy, and a server's answer.
#include "isolation/proxy/http.hpp"

#include "isolation/proxy/addresses.hpp"
#include "isolation/proxy/inspector.hpp"
#include "isolation/proxy/names.hpp"
#include "tests/fuzz/target.hpp"

namespace pinfold::fuzz {
namespace {

/// In two pieces, so that every place can be a boundary.
void inspect(std::string_view input) try {
  proxy::Inspector inspector([](const base::Authority& named) { return named.host == "a"; });
  const std::size_t first = input.empty() ? 0 : static_cast<unsigned char>(input.back()) % input.size();
  inspector.see(input.substr(0, first));
  inspector.see(input.substr(first));
  must(!input.starts_with("GET / HTTP/1.1\r\nHost: b\r\n\r\n"));
} catch (const base::Failure& failure) {
  must(failure.cause() == base::Cause::kDenied);
}

void run_http(std::string_view input) {
  inspect(input);
  if (const auto query = proxy::read_query(input))
    must(proxy::answer_to(*query, "198.18.0.1").size() <= input.size() + 16);
  std::string response(input);
  std::string passed;
  proxy::pass_response_heads(response, passed);
  must(input.ends_with(response));
  // Not text, so that no input can hold it.
  const std::vector<proxy::Route> routes{{"r", "api.test", 443, "/v1", "Key", "a secret\x01"}};
  try {
    const proxy::Request request = proxy::read_request(input.substr(0, proxy::head_size(input)), routes);
    must(base::parse_authority(request.target.text()).text() == request.target.text());
    must(!proxy::is_public(request.target.host) || request.target.is_address());
    must(request.head.empty() || request.head.find("\r\n\r\n") == request.head.size() - 4);
    const bool has_secret = request.head.find(routes[0].value) != std::string::npos;
    must(has_secret == (request.route != nullptr));
    must(!has_secret || (request.target.text() == "api.test:443" &&
                         request.head.substr(request.head.find(' ')).starts_with(" /v1")));
  } catch (const base::Failure&) {
    return;  // Refused.
  }
}

std::vector<std::string> http_seeds() {
  using namespace std::string_literals;
  return {"\1\2\1\0\0\1\0\0\0\0\0\0\1a\4test\0\0\1\0\1"s,
          "\x16\3\1\0\x39\1\0\0\x35\3\3"s + std::string(32, 'r') + "\0\0\2\x13\1\1\0\0\n\0\0\0\6\0\4\0\0\1a"s,
          "GET / HTTP/1.1\r\nHost: b\r\n\r\n",
          "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n"s +
              "GET / HTTP/1.1\r\n\r\n",
          "CONNECT [::ffff:1.2.3.4]:443 HTTP/1.1\r\nHost: a\r\n\r\n",
          "POST http://A.example.org.:8080/p?q HTTP/1.0\r\nProxy-Connection: x\r\nUpgrade: websocket\r\n\r\n",
          "POST http://a/ HTTP/1.1\r\nA: b\r\n c\r\nContent-Length: 1\r\n\r\nx",
          "GET /r/a/%2e./b?c HTTP/1.1\r\nkey: mine\r\n\r\n",
          "GET /r/a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n",
          "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nKeep-Alive: 5\r\n\r\nbody"};
}

}  // namespace

const Target kHttp{"http", run_http, http_seeds};

}  // namespace pinfold::fuzz
