// How the daemon's unprivileged processes give up what they do not need.
#pragma once

#include <seccomp.h>

#include <initializer_list>
#include <memory>
#include <string_view>

namespace pinfold::base {

/// A seccomp filter under which every other call fails with EPERM.
class AllowedCalls {
 public:
  AllowedCalls();

  /// `calls` are separated by spaces.
  void allow(std::string_view calls, std::initializer_list<scmp_arg_cmp> conditions = {});
  /// For a call whose callers fall back on an older one.
  void pretend_absent(const char* call);
  /// First drops every capability and makes the process non-dumpable. Also sets no_new_privs.
  void confine();

 private:
  std::unique_ptr<void, void (*)(void*)> filter_;
};

void raise_descriptor_limit();

}  // namespace pinfold::base
