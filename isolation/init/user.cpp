#include "isolation/init/user.hpp"

#include <grp.h>
#include <pwd.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>

#include <charconv>
#include <cstdio>
#include <memory>

#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::init {
namespace {

struct Account {
  User user;
  gid_t gid = 0;
  std::vector<gid_t> groups;
};

/// A static program has no NSS, so the files are read directly.
template <class Entry, class Visit>
void for_each_entry(const char* path, Entry* (*next)(FILE*), Visit visit) {
  base::Fd fd = base::open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK);
  if (!S_ISREG(base::status_of(fd.get()).st_mode)) throw base::Failure(EINVAL, "read", path);
  const std::unique_ptr<FILE, int (*)(FILE*)> file(::fdopen(fd.release(), "r"), std::fclose);
  for (const Entry* entry = nullptr; file && (entry = next(file.get())) != nullptr;) visit(*entry);
}

std::optional<uid_t> as_number(const std::string& text) {
  uid_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && *end == '\0' && number != ~0U ? std::optional(number) : std::nullopt;
}

Account look_up(const std::string& wanted) {
  std::optional<Account> found;
  std::string name;
  for_each_entry("/etc/passwd", ::fgetpwent, [&](const passwd& entry) {
    if (found || (entry.pw_name != wanted && entry.pw_uid != as_number(wanted))) return;
    name = entry.pw_name;
    const std::string home = entry.pw_dir != nullptr ? entry.pw_dir : "/";
    found = Account{
        {entry.pw_uid, {"HOME=" + home, "USER=" + name, "LOGNAME=" + name}}, entry.pw_gid, {entry.pw_gid}};
  });
  // A uid of -1 would mean "no change" to the kernel, and so root.
  if (!found || found->user.uid == ~0U || found->gid == ~0U)
    throw base::Failure(base::Cause::kNotFound, "the sandbox has no user '" + wanted + "'");
  for_each_entry("/etc/group", ::fgetgrent, [&](const group& entry) {
    for (char* const* member = entry.gr_mem; member != nullptr && *member != nullptr; ++member) {
      if (*member == name) found->groups.push_back(entry.gr_gid);
    }
  });
  return *found;
}

/// The caller's groups, which init has, are kept. But the engine adds group 0 for a container's root.
void leave_roots_group() {
  std::vector<gid_t> groups(static_cast<std::size_t>(base::check(::getgroups(0, nullptr), "getgroups")));
  base::check(::getgroups(static_cast<int>(groups.size()), groups.data()), "getgroups");
  if (std::erase(groups, 0U) > 0)
    base::check(::syscall(SYS_setgroups, groups.size(), groups.data()), "leave root's group");
}

}  // namespace

std::optional<User> act_as(const std::string& name, const std::optional<std::string>& own_user) {
  if (!own_user) {
    if (!name.empty()) throw base::Failure(base::Cause::kDenied, "this sandbox has only its own user");
    return std::nullopt;
  }
  // By the raw calls, which leave the ids of init's other thread as they are.
  Account account;
  if (name.empty()) {
    account.user.uid = account.gid = as_number(*own_user).value();
    leave_roots_group();
  } else {
    account = look_up(name);
    base::check(::syscall(SYS_setgroups, account.groups.size(), account.groups.data()), "take the groups of",
                name);
  }
  base::check(::syscall(SYS_setresgid, account.gid, account.gid, account.gid), "take the group of", name);
  ::setfsuid(account.user.uid);
  if (static_cast<uid_t>(::setfsuid(~0U)) != account.user.uid)
    throw base::Failure(EINVAL, "take the uid of", name);
  return account.user;
}

}  // namespace pinfold::init
