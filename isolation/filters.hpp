// Pinfold's seccomp filters. filters/generate.cpp compiles them during the build, so that no installed
// program needs libseccomp. Link `pinfold_confinement` to get them.
#pragma once

#include "base/process.hpp"

namespace pinfold::filters {

/// For init and every command in a namespace sandbox or a container.
base::Filter sandbox();
/// The same, but it also refuses the changes to files that Landlock lets through.
base::Filter without_writes();
base::Filter guard();
base::Filter changes();
base::Filter images();
base::Filter layers();
/// For the child that reads and sets overlay's marks for pinfold-layers.
base::Filter marks();
base::Filter meter();
base::Filter recorder();
base::Filter supervisor();
base::Filter proxy();
base::Filter broker();

}  // namespace pinfold::filters
