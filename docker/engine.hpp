// The Docker Engine API over its Unix socket. Every call has a deadline; every failure is a `base::Failure`.
#pragma once

#include <map>
#include <string>

#include <nlohmann/json.hpp>

#include "base/fd.hpp"
#include "docker/setup.hpp"

namespace pinfold::docker {

using Json = nlohmann::json;

struct Response {
  long status = 0;
  std::string body;
  std::map<std::string, std::string> headers;

  /// Throws the engine's own message unless the call succeeded.
  void check(const std::string& step) const;
  [[nodiscard]] Json json(const std::string& step) const;
};

/// An object serves one job on one thread. It negotiates the version anew, as the engine may have been
/// replaced.
class Engine {
 public:
  explicit Engine(const Settings& settings);

  [[nodiscard]] Response call(const char* method, const std::string& path, const std::string& body = "",
                              const std::string& content_type = "application/json") const;
  /// Sends a call whose response may last as long as a container, and returns the socket that it will come
  /// on.
  [[nodiscard]] base::Fd begin_post(const std::string& path) const;
  [[nodiscard]] bool is_podman() const { return is_podman_; }

 private:
  std::string socket_;
  std::uint64_t timeout_ms_;
  std::string prefix_;
  bool is_podman_ = false;
};

/// A member at any depth, such as "/HostConfig/Memory". Null if it is missing.
Json member(const Json& json, const std::string& pointer);

}  // namespace pinfold::docker
