#include "isolation/init/user.hpp"

#include <grp.h>
#include <pwd.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>

#include <algorithm>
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

gid_t look_up_group(const std::string& wanted) {
  std::optional<gid_t> gid = as_number(wanted);
  for_each_entry("/etc/group", ::fgetgrent, [&](const group& entry) {
    if (!gid && entry.gr_name == wanted && entry.gr_gid != ~0U) gid = entry.gr_gid;
  });
  if (!gid) throw base::Failure(base::Cause::kNotFound, "the sandbox has no group '" + wanted + "'");
  return *gid;
}

/// The one who stands for the caller, if that is neither root nor the sandbox's own user.
uid_t callers_user = 0;

/// With USER:GROUP, that is the only group, and either may be a number that the files do not list.
Account look_up(const std::string& text) {
  const std::size_t colon = text.find(':');
  const std::string wanted = text.substr(0, colon);
  std::optional<Account> found;
  std::string name;
  for_each_entry("/etc/passwd", ::fgetpwent, [&](const passwd& entry) {
    if (found || (entry.pw_name != wanted && entry.pw_uid != as_number(wanted))) return;
    name = entry.pw_name;
    const std::string home = entry.pw_dir != nullptr ? entry.pw_dir : "/";
    found = Account{
        {entry.pw_uid, {"HOME=" + home, "USER=" + name, "LOGNAME=" + name}}, entry.pw_gid, {entry.pw_gid}};
  });
  if (const auto uid = as_number(wanted); !found && uid && colon != std::string::npos)
    found = Account{{*uid, {"HOME=/", "USER=" + wanted, "LOGNAME=" + wanted}}};
  // A uid of -1 would mean "no change" to the kernel, and so root.
  if (!found || found->user.uid == ~0U || found->gid == ~0U)
    throw base::Failure(base::Cause::kNotFound, "the sandbox has no user '" + wanted + "'");
  if (colon != std::string::npos) {
    found->gid = look_up_group(text.substr(colon + 1));
    found->groups = {found->gid};
    return *found;
  }
  for_each_entry("/etc/group", ::fgetgrent, [&](const group& entry) {
    for (char* const* member = entry.gr_mem; member != nullptr && *member != nullptr; ++member) {
      if (*member == name) found->groups.push_back(entry.gr_gid);
    }
  });
  return *found;
}

base::Failure no_id_for(const std::string& name) {
  return {
      base::Cause::kHost,
      "the sandbox has no id for the user '" + name +
          "'. Its users need ids below 65536, and under a user's daemon also the package uidmap and a range "
          "of 65536 ids for that user in /etc/subuid and /etc/subgid. Without those it has one user: "
          "`sandbox`, or root if it is created with that user"};
}

/// Root and the sandbox's own user can stand for the caller, and so keep the caller's groups, which init has.
void join_with_callers_groups(const Account& account) {
  std::vector<gid_t> groups = own_groups();
  // The engine adds group 0 for a container's root.
  const bool leaves_roots = account.user.uid != 0 && std::erase(groups, 0U) > 0;
  // A group that has no id here would be lost by any change.
  const bool joins = account.groups.size() > 1 && std::ranges::count(groups, kUnmapped) == 0;
  if (joins) groups.insert(groups.end(), account.groups.begin(), account.groups.end());
  // A sandbox with one id cannot join any.
  if ((leaves_roots || joins) && ::syscall(SYS_setgroups, groups.size(), groups.data()) != 0 && leaves_roots)
    throw base::Failure(errno, "leave root's group");
}

}  // namespace

std::vector<gid_t> own_groups() {
  std::vector<gid_t> groups(static_cast<std::size_t>(std::max(::getgroups(0, nullptr), 0)));
  groups.resize(
      static_cast<std::size_t>(std::max(::getgroups(static_cast<int>(groups.size()), groups.data()), 0)));
  return groups;
}

void note_callers_user(uid_t uid) { callers_user = uid; }

std::optional<User> act_as(const std::string& name, const std::optional<std::string>& own_user) {
  if (!own_user) {
    if (name.empty()) return std::nullopt;
    const Account only = look_up(name);
    if (only.user.uid != ::geteuid()) throw no_id_for(name);
    return only.user;
  }
  const uid_t own = as_number(*own_user).value();
  const Account account = name.empty() ? Account{{own, {}}, own, {}} : look_up(name);
  const uid_t uid = account.user.uid;
  // By the raw calls, which leave the ids of init's other thread as they are.
  const auto require = [&](bool taken) {
    if (!taken) throw no_id_for(name.empty() ? "sandbox" : name);
  };
  require(::syscall(SYS_setresgid, account.gid, account.gid, account.gid) == 0);
  if (uid == 0 || uid == own || uid == callers_user) {
    join_with_callers_groups(account);
  } else {
    require(::syscall(SYS_setgroups, account.groups.size(), account.groups.data()) == 0);
  }
  ::setfsuid(uid);
  require(static_cast<uid_t>(::setfsuid(~0U)) == uid);
  return account.user;
}

}  // namespace pinfold::init
