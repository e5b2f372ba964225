#include "supervisor/run/signs.hpp"

#include <algorithm>

#include "supervisor/run/error_lines.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kLookedAtBytes = 2048;

}  // namespace

void Signs::look_at(std::string_view piece) {
  piece.remove_prefix(piece.size() - std::min(piece.size(), kLookedAtBytes));
  // Programs write one message in several pieces, so each half counts by itself.
  names_git = names_git || has_any(piece, {".git", ".husky", "config file"});
  refused_write = refused_write || has_any(piece, {"Read-only file system", "esource busy"});
  unmapped_id = unmapped_id || has_any(piece, {"Value too large for", "EOVERFLOW"});
  refused_fork =
      refused_fork || has_any(piece, {"Cannot fork", "can't fork", "Resource temporarily unavailable",
                                      "EAGAIN", "start new thread", "create native thread"});
}

}  // namespace pinfold::supervisor
