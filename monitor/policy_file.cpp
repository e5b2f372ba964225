#include "monitor/policy_file.hpp"

#include <grp.h>
#include <pwd.h>

#include <algorithm>
#include <filesystem>

#include "base/files.hpp"
#include "base/sha256.hpp"
#include "base/utf8.hpp"

namespace pinfold::monitor {
namespace {

namespace fs = std::filesystem;

constexpr off_t kMaxPolicyBytes = 1 << 20;
constexpr int kMaxLinks = 40;

policy::Host this_host(std::uint32_t owner) {
  return {
      .owner = owner,
      .uid_of =
          [](const std::string& name) {
            const passwd* user = ::getpwnam(name.c_str());
            return user != nullptr ? std::optional(user->pw_uid) : std::nullopt;
          },
      .gid_of =
          [](const std::string& name) {
            const group* found = ::getgrnam(name.c_str());
            return found != nullptr ? std::optional(found->gr_gid) : std::nullopt;
          },
      .home_of =
          [](std::uint32_t uid) {
            const passwd* user = ::getpwuid(uid);
            return user != nullptr && user->pw_dir[0] == '/' ? std::optional<std::string>(user->pw_dir)
                                                             : std::nullopt;
          },
      .real_path = real_path,
      .exists = [](const std::string& path) { return base::exists_at(AT_FDCWD, path) || errno == EACCES; }};
}

/// Walks the path as the kernel does: whoever can write to a folder on the way, or owns a link, can put
/// another file in its place.
std::string exposure_of(const fs::path& path, int links = 0) {
  fs::path walked;
  for (const fs::path& part : path) {
    walked /= part;
    struct stat status{};
    base::check(::lstat(walked.c_str(), &status), "look at", walked.native());
    if (status.st_uid != 0) return walked.native() + " does not belong to root";
    const bool sticky = S_ISDIR(status.st_mode) && (status.st_mode & S_ISVTX) != 0;
    if (!S_ISLNK(status.st_mode) && !sticky && (status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
      return walked.native() + " is writable by others than root";
    if (!S_ISLNK(status.st_mode) || links == kMaxLinks) continue;
    if (std::string found = exposure_of(walked.parent_path() / fs::read_symlink(walked), links + 1);
        !found.empty())
      return found;
  }
  return "";
}

/// Adds the real folder of each link that the kernel would follow on the way to `path`.
void add_link_folders(const fs::path& path, policy::Texts& folders) {
  fs::path walked;
  for (const fs::path& part : path) {
    std::error_code no_link;
    const fs::path target = fs::read_symlink(walked /= part, no_link);
    if (no_link || folders.size() >= kMaxLinks) continue;
    const fs::path folder = folders.emplace_back(real_path(walked.parent_path()));
    add_link_folders(folder / target, folders);
  }
}

void locate_keys(policy::Policy& policy) {
  const auto locate = [](policy::Route& route) {
    if (route.value_file.empty()) return;
    add_link_folders(route.value_file, route.value_folders);
    route.value_folders.push_back(fs::path(real_path(route.value_file)).parent_path());
  };
  for (policy::Profile& profile : policy.profiles) {
    std::ranges::for_each(profile.routes, locate);
    if (profile.upstream_proxy) locate(profile.upstream_proxy->server);
  }
}

}  // namespace

std::string real_path(const std::string& path) {
  std::error_code unreachable;
  const std::string real = fs::weakly_canonical(path, unreachable);
  return unreachable ? path : real;
}

PolicyFile read_policy_file(const std::string& path, std::uint32_t owner, bool refuse_exposed) {
  const base::Fd file(
      base::check(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC), "open the policy", path));
  const struct stat status = base::status_of(file.get());
  if (!S_ISREG(status.st_mode) || status.st_size > kMaxPolicyBytes)
    throw base::Failure(base::Cause::kInvalid,
                        "the policy " + path + " must be a regular file of at most 1 MiB");
  PolicyFile loaded{.real_path = real_path(fs::absolute(path)), .exposure = exposure_of(fs::absolute(path))};
  // The path may have led elsewhere when it was opened.
  if (loaded.exposure.empty() && (status.st_uid != 0 || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0))
    loaded.exposure = "it changed while it was read";
  if (!loaded.exposure.empty()) {
    loaded.exposure = "a root daemon refuses a policy that others can write, and " + loaded.exposure +
                      ": keep it root's, with mode 644, in a folder such as /etc/pinfold";
    if (refuse_exposed) throw base::Failure(base::Cause::kDenied, loaded.exposure);
  }
  const std::string text = base::read_all(file.get(), path, kMaxPolicyBytes);
  loaded.parsed = policy::parse_policy(text, this_host(owner));
  if (!loaded.parsed.policy) return loaded;
  loaded.parsed.policy->hash = base::sha256_of(text);
  loaded.text = text;
  locate_keys(*loaded.parsed.policy);
  return loaded;
}

std::string describe(const std::string& path, const policy::Problem& problem) {
  return base::printable(path + ":" + std::to_string(problem.line) +
                         (problem.harmless ? ": warning: " : ": error: ") + problem.message);
}

}  // namespace pinfold::monitor
