// The Docker Engine API over its Unix socket. Every call has a deadline; every failure is a `base::Failure`.
#pragma once

#include <string>

#include <nlohmann/json.hpp>

#include "docker/setup.hpp"

namespace pinfold::docker {

using Json = nlohmann::json;

struct Response {
  long status = 0;
  std::string body;
  std::string api_version;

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

 private:
  std::string socket_;
  std::uint64_t timeout_ms_;
  std::string prefix_;
};

/// A member at any depth, such as "/HostConfig/Memory". Null if it is missing.
Json member(const Json& json, const std::string& pointer);

}  // namespace pinfold::docker
