// One connection from a sandbox, from its request to its last byte. It blocks, on a thread of its own.
#pragma once

#include "isolation/proxy/gate.hpp"

namespace pinfold::proxy {

void serve_connection(Gate& gate, Passage& passage) noexcept;

}  // namespace pinfold::proxy
