// JSON that must be passed on as it was written, as parsing it would round an integer beyond 64 bits.
#pragma once

#include <string>
#include <string_view>

namespace pinfold::base {

/// The text of a member of `object`, which is valid JSON. Empty if it has no such member, or writes its key
/// with escapes.
std::string_view member_text(std::string_view object, std::string_view key);

/// Valid JSON on one line, with no byte-order mark.
std::string on_one_line(std::string_view json);

}  // namespace pinfold::base
