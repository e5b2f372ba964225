// pinfold-supervisor: parses, decides, captures and stores. It handles everything that callers and commands
// send, and so is given nothing: before it reads a byte of either it has no privilege, no network, and no
// file system but the artifacts' folder. One thread runs one event loop.

#include <unistd.h>

#include <exception>

#include "base/error.hpp"
#include "supervisor/serve.hpp"

int main() {
  try {
    pinfold::supervisor::serve();
  } catch (const std::exception& error) {
    pinfold::base::log_error(error.what());
    ::_exit(1);
  }
}
