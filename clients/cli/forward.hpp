// Ports of the host's that lead into a sandbox. This program listens, and the daemon only hands it sockets.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.hpp"
#include "pinfold/client.hpp"

namespace pinfold::cli {

struct PortMapping {
  std::string address = "127.0.0.1";
  /// 0 takes any that is free.
  std::uint16_t local = 0;
  std::uint16_t inner = 0;
};

/// "[[ADDRESS:]LOCAL:]PORT".
PortMapping parse_port_mapping(std::string_view text);

class Forwarder {
 public:
  /// Returns a connected socket, or throws.
  using Opener = std::function<int(std::uint16_t port)>;

  /// Listens, and says where on stderr.
  explicit Forwarder(const std::vector<PortMapping>& mappings);
  /// Serves the ports on threads that end with the process.
  void start(const Opener& open);
  /// Returns once no more is coming out of the sandbox, so that the process can end with nothing cut short.
  void drain() const;

  struct Answers;

 private:
  std::shared_ptr<Answers> answers_;
  std::vector<std::pair<base::Fd, std::uint16_t>> listeners_;
};

/// `pinfold sandbox forward`. It goes on until it is ended, or the sandbox is.
int forward_ports(const ClientOptions& where, const std::string& sandbox,
                  const std::vector<PortMapping>& mappings);

}  // namespace pinfold::cli
