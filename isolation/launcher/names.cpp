#include "isolation/launcher/names.hpp"

#include "base/files.hpp"
#include "isolation/callers_groups.hpp"
#include "isolation/launcher/network.hpp"
#include "isolation/launcher/paths.hpp"
#include "isolation/launcher/root.hpp"
#include "isolation/launcher/system_files.hpp"
#include "isolation/launcher/users.hpp"

namespace pinfold::launcher {
namespace {

/// Names each alias for the host's group that it stands for.
std::string with_aliases(const Launch& launch, std::string group) {
  if (!launch.shared.privileged) return group;
  for (const auto& [on_disk, alias] : held_groups(launch.caller, launch.request, 0)) {
    if (alias >= kFirstGroupAlias && alias < kFirstGroupAlias + kMaxGroupAliases)
      group += "host-" + std::to_string(on_disk) + ":x:" + std::to_string(alias) + ":\n";
  }
  return group;
}

/// A stored image's accounts all stay, as its USER may have the sandbox's name or its id.
std::string with_missing(const std::string& file, const std::string& line) {
  const std::string whole = file.ends_with('\n') ? file : file + "\n";
  const bool has_it = ("\n" + whole).find("\n" + line.substr(0, line.find(':') + 1)) != std::string::npos;
  return has_it ? whole : whole + line + "\n";
}

}  // namespace

std::map<std::string, std::string> name_files(const Launch& launch, const std::string& passwd,
                                              const std::string& group) {
  const std::string id = std::to_string(kSandboxId);
  const std::string user =
      std::string(kUserName) + ":*:" + id + ":";  // "x" would send su to a missing shadow entry.
  const auto from_host = [&](const char* path) {
    // By its real path, as a ".." that reaches the root would cross into a new root that is attached there.
    const auto real = launch.request.network ? resolved(path) : std::nullopt;
    return real && ::access(real->c_str(), R_OK) == 0 ? base::read_file(AT_FDCWD, *real) + "\n" : "";
  };
  const auto with_own = [&launch](const std::string& file, const std::string& line, const char* root) {
    if (!launch.request.stored_image) return base::with_account(file, line);
    return with_missing(with_missing(file, root), line);
  };
  constexpr const char* kUsers =
      "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534::/nonexistent:/usr/sbin/nologin";
  return {
      {"/etc/passwd", with_own(passwd.empty() ? kUsers : passwd, user + id + "::" + kHome + ":/bin/sh",
                               "root:x:0:0:root:/root:/bin/sh")},
      {"/etc/group", with_aliases(launch, with_own(group.empty() ? "root:x:0:\nnogroup:x:65534:" : group,
                                                   user, "root:x:0:"))},
      {"/etc/hostname", std::string(kHostname) + "\n"},
      {"/etc/hosts", from_host("/etc/hosts") +
                         "127.0.0.1 localhost\n::1 localhost ip6-localhost\n127.0.1.1 " + kHostname + "\n"},
      {"/etc/resolv.conf", from_host("/etc/resolv.conf")},
  };
}

std::map<std::string, std::string> own_files(const Launch& launch, int proc,
                                             const std::vector<Hidden>& hidden) {
  auto files = name_files(launch, "", "");
  files.merge(included_ssh_files(proc, hidden));
  return files;
}

}  // namespace pinfold::launcher
