// What a sandbox says to the proxy, and a server's answer.
#include "isolation/proxy/http.hpp"

#include "isolation/proxy/addresses.hpp"
#include "tests/fuzz/target.hpp"

namespace pinfold::fuzz {
namespace {

void run_http(std::string_view input) {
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
  return {"CONNECT [::ffff:1.2.3.4]:443 HTTP/1.1\r\nHost: a\r\n\r\n",
          "POST http://A.example.org.:8080/p?q HTTP/1.0\r\nProxy-Connection: x\r\nUpgrade: websocket\r\n\r\n",
          "POST http://a/ HTTP/1.1\r\nA: b\r\n c\r\nContent-Length: 1\r\n\r\nx",
          "GET /r/a/%2e./b?c HTTP/1.1\r\nkey: mine\r\n\r\n",
          "GET /r/a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n",
          "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nKeep-Alive: 5\r\n\r\nbody"};
}

}  // namespace

const Target kHttp{"http", run_http, http_seeds};

}  // namespace pinfold::fuzz
