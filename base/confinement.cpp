#include "base/confinement.hpp"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <array>

#include "base/error.hpp"

namespace pinfold::base {

void confine(const Filter& filter) {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  const std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  check(::syscall(SYS_capset, &header, none.data()), "drop capabilities");
  check(::prctl(PR_SET_DUMPABLE, 0), "become non-dumpable");
  if (!load_filter(filter)) throw Failure(errno, "load the seccomp filter");
}

void raise_descriptor_limit() {
  rlimit files{};
  check(::getrlimit(RLIMIT_NOFILE, &files), "getrlimit");
  files.rlim_cur = files.rlim_max;
  check(::setrlimit(RLIMIT_NOFILE, &files), "setrlimit");
}

}  // namespace pinfold::base
