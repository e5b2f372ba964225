#include "base/confinement.hpp"

#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::base {
namespace {

void must(int result) {
  if (result < 0) throw Failure(-result, "load the seccomp filter");
}

}  // namespace

AllowedCalls::AllowedCalls() : filter_(::seccomp_init(SCMP_ACT_ERRNO(EPERM)), ::seccomp_release) {}

void AllowedCalls::allow(std::string_view calls, std::initializer_list<scmp_arg_cmp> conditions) {
  for (const std::string& name : split(calls, ' ')) {
    must(::seccomp_rule_add_array(filter_.get(), SCMP_ACT_ALLOW, ::seccomp_syscall_resolve_name(name.c_str()),
                                  static_cast<unsigned>(conditions.size()), conditions.begin()));
  }
}

void AllowedCalls::pretend_absent(const char* call) {
  must(::seccomp_rule_add_array(filter_.get(), SCMP_ACT_ERRNO(ENOSYS), ::seccomp_syscall_resolve_name(call),
                                0, nullptr));
}

void AllowedCalls::confine() {
  const std::unique_ptr<void, int (*)(void*)> none(::cap_init(), ::cap_free);
  check(::cap_set_proc(static_cast<cap_t>(none.get())), "drop capabilities");
  check(::prctl(PR_SET_DUMPABLE, 0), "become non-dumpable");
  must(::seccomp_load(filter_.get()));
}

void raise_descriptor_limit() {
  rlimit files{};
  check(::getrlimit(RLIMIT_NOFILE, &files), "getrlimit");
  files.rlim_cur = files.rlim_max;
  check(::setrlimit(RLIMIT_NOFILE, &files), "setrlimit");
}

}  // namespace pinfold::base
