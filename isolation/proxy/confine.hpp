#pragma once

namespace pinfold::proxy {

/// Under root, takes an id that nothing else has. Then it can only connect by TCP and UDP, start threads and
/// read files; and where there is Landlock, only the system's. Call it before any thread is started.
void confine();

}  // namespace pinfold::proxy
