#include "supervisor/confine.hpp"

#include <sched.h>

#include "base/confinement.hpp"
#include "base/error.hpp"
#include "base/process.hpp"
#include "isolation/filters.hpp"

namespace pinfold::supervisor {
namespace {

using base::check;

void change_root(int root) {
  check(::fchdir(root), "enter the artifacts' folder");
  check(::chroot("."), "chroot");
}

}  // namespace

std::string confine(const std::optional<Account>& account, int root) {
  std::string warning;
  if (account) {
    change_root(root);
    base::become_user(account->uid, account->gid, {});
  } else {
    try {
      check(::unshare(CLONE_NEWUSER), "make a user namespace");
      change_root(root);
    } catch (const base::Failure& failure) {
      warning = std::string("the supervisor can open this user's files: ") + failure.what() +
                ". Allow unprivileged user namespaces, or start the daemon as root";
    }
  }
  base::confine(filters::supervisor());
  return warning;
}

}  // namespace pinfold::supervisor
