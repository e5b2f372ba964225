// The sandbox's system-call filters, compiled once and loaded in each child.
#pragma once

#include <linux/filter.h>

#include <vector>

namespace pinfold::launcher {

using Filter = std::vector<sock_filter>;

/// The kernel runs every loaded filter and takes the strictest answer, the later filter's among equals.
struct Filters {
  /// By name. All else gets ENOSYS, which programs take as an older kernel; so do calls of another ABI.
  Filter allowed;
  /// Arguments and calls that are refused outright.
  Filter refused;
  /// The same, and every way to set the set-uid or set-gid bit.
  Filter refused_with_set_id;
};

Filters compile_filters();
/// Needs no_new_privs.
void load_filters(const Filters& filters, bool forbid_set_id);

}  // namespace pinfold::launcher
