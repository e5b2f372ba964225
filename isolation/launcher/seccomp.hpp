// The sandbox's system-call filters, compiled once and loaded in each child.
#pragma once

#include <linux/filter.h>

#include <vector>

namespace pinfold::launcher {

using Filter = std::vector<sock_filter>;

/// Allow-lists. What is not named gets ENOSYS, which programs take as an older kernel; so do calls of another
/// ABI.
struct Filters {
  Filter usual;
  /// Also refuses every way to set the set-uid or set-gid bit.
  Filter without_set_id;
};

Filters compile_filters();
/// Needs no_new_privs.
void load_filter(const Filter& filter);

}  // namespace pinfold::launcher
