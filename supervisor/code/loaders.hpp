// What starts an interpreter with our loader, which it finds on descriptor 3.
#pragma once

#include <memory>

#include "supervisor/run/spawn.hpp"

namespace pinfold::supervisor {

/// The loader runs the code that comes, in the folder and with the variables that it was started with.
SpawnFiles cold_files(const policy::Plan& plan, const base::Filter& deny_writes);

/// The loader imports `preload`, and then waits for its folder and variables. With an `image`, Python resumes
/// from that template if it can.
SpawnFiles ahead_files(const policy::Plan& plan, const base::Filter& deny_writes,
                       const policy::Texts& preload, std::shared_ptr<const base::Fd> image);

/// Python imports `preload` and is saved to `image`, which holds the resumer. Then it resumes from there, and
/// goes on as if it had been started ahead.
SpawnFiles saving_files(const policy::Plan& plan, const policy::Texts& preload,
                        std::shared_ptr<const base::Fd> image);

/// What the loader needs to make outputs. It is sent only to code that has them, so other code never pays for
/// it.
std::string_view notebook_source(Language language);

}  // namespace pinfold::supervisor
