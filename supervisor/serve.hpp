#pragma once

namespace pinfold::supervisor {

/// Takes its set-up from the monitor on stdin, confines this process, and serves until told to stop.
[[noreturn]] void serve();

}  // namespace pinfold::supervisor
