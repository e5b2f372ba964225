// The methods that a client may call.
#pragma once

#include <cstddef>
#include <string_view>

#include "supervisor/loop/json.hpp"

namespace pinfold::supervisor {

class Session;

/// The most bytes that one read of a file or an artifact returns.
inline constexpr std::uint64_t kChunkBytes = 512 << 10;

struct Call {
  /// Null for a notification.
  Json id;
  Json params;
  /// The size of its line.
  std::size_t bytes = 0;
  /// What to record if it is refused.
  const Json& asked;
};

/// Replies through the session, now or later, or throws.
using Method = void (*)(Session&, Call);

/// Null if there is none of that name.
Method find_method(std::string_view name);

}  // namespace pinfold::supervisor
