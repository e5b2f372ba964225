// Makes one layer that looks through an overlay as a whole stack does, whatever lies below the stack. A copy
// is the same work on a stack of one.
#pragma once

#include <vector>

#include "base/fd.hpp"
#include "isolation/layers/file_copy.hpp"
#include "isolation/layers/marks.hpp"

namespace pinfold::layers {

/// Fills the empty folder `target`. The newest of `layers` is first. If they are `sealed`, their files are
/// linked and not copied.
void build_layer(const std::vector<base::Fd>& layers, int target, bool sealed, const FileCopier& copier,
                 Marks& marks);

}  // namespace pinfold::layers
