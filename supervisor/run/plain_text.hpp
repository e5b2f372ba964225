#pragma once

#include <string>
#include <string_view>

namespace pinfold::supervisor {

/// What a person would have read on a terminal, as valid UTF-8 with no control character but newline and tab.
/// Escape sequences are removed, a redrawn line keeps its last state, and other controls become their
/// pictures.
std::string plain_text(std::string_view bytes);

}  // namespace pinfold::supervisor
