// Rewrites parts of the view, through its live mount, while nothing runs in the sandbox.
#pragma once

#include <string>

#include "isolation/changes/look.hpp"

namespace pinfold::changes {

/// Makes the view show the host's version of each settled path. A layer's copy would hide it otherwise.
void mirror_host(const Setup& setup, Index& index, const Sighting& sighting);

/// A folder that was renamed in the view still draws its files from the host's old one, which an apply will
/// delete. This makes a folder in its place that stands alone.
/// What is `hidden` is dropped, as a copy of it could not be told from a file of the sandbox's.
void remake_folder(const Setup& setup, Index& index, const std::string& path,
                   const std::set<std::string>& hidden);

}  // namespace pinfold::changes
