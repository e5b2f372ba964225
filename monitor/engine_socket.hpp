// Where the container engine is. It is settled once, at the start, as no sandbox may ever see its socket.
#pragma once

#include <string>
#include <vector>

#include "monitor/options.hpp"

namespace pinfold::monitor {

/// The usual sockets of Docker and Podman, in the order in which they are tried.
std::vector<std::string> default_engine_sockets();

/// Unless an option names the engine, this finds it as the docker command does: by DOCKER_HOST, and else by
/// the context. A choice that cannot be followed leaves no socket, and the reason to refuse containers with.
Options with_engine_socket(Options options);

}  // namespace pinfold::monitor
