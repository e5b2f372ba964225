#include "supervisor/confine.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>

#include "base/confinement.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "isolation/filters.hpp"

namespace pinfold::supervisor {
namespace {

using base::check;

void change_root(int root) {
  check(::fchdir(root), "enter the artifacts' folder");
  check(::chroot("."), "chroot");
}

/// Puts a mount of its own in the place of the folder. From a plain one, ".." would lead a helper that was
/// sent the descriptor to all the host's files. A root that may not mount starts no such helper.
void cut_off(int folder) {
  const base::Fd tree(::open_tree(folder, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH));
  if (!tree && (errno == EPERM || errno == ENOSYS)) return;
  const base::Fd opened =
      base::open_at(check(tree.get(), "mount the artifacts' folder"), ".", O_RDONLY | O_DIRECTORY);
  check(::dup3(opened.get(), folder, O_CLOEXEC), "dup3");
}

}  // namespace

std::string confine(const std::optional<Account>& account, int root) {
  std::string warning;
  if (account) {
    cut_off(root);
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
