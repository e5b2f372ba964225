#include "isolation/launcher/system_files.hpp"

#include <dirent.h>

#include <algorithm>
#include <memory>
#include <set>

#include "base/files.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/paths.hpp"

namespace pinfold::launcher {
namespace {

constexpr std::uint64_t kSystemAttributes = kReadOnly | kNoSuid | kNoDev;

/// Besides those directly in /etc, these are the links that are followed. Only these may lead to a folder.
constexpr std::array kCertificateLinks{"/etc/pki/tls/cert.pem",
                                       "/etc/pki/tls/certs",
                                       "/etc/pki/tls/certs/ca-bundle.crt",
                                       "/etc/ssl/ca-bundle.pem",
                                       "/etc/ssl/cert.pem",
                                       "/etc/ssl/certs",
                                       "/etc/ssl/certs/ca-certificates.crt",
                                       "/etc/ssl/certs/java/cacerts"};
/// A link that leads anywhere else, such as into a home, is not followed.
constexpr std::array kDataFolders{"/run", "/snap", "/srv", "/var/cache", "/var/db", "/var/lib", "/var/local"};

template <class Folders>
bool is_within_one_of(const std::string& path, const Folders& folders) {
  return std::ranges::any_of(folders, [&](const char* folder) { return base::is_within(path, folder); });
}

/// Opens a path, if every user can reach and read it and it is not hidden. No link is followed, so nobody can
/// put another file in its place after the check.
base::Fd open_if_public(const std::string& real_path, const std::vector<Hidden>& hidden) {
  base::Fd file = base::open_at(AT_FDCWD, "/", O_PATH);
  for (const std::string& name : base::split(real_path, '/')) {
    if ((base::status_of(file.get()).st_mode & S_IXOTH) == 0) return {};
    file = base::Fd(::openat(file.get(), name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
    if (!file) return {};
  }
  const bool readable = (base::status_of(file.get()).st_mode & S_IROTH) != 0;
  return readable && !is_hidden(real_path, hidden) ? std::move(file) : base::Fd();
}

mode_t type_of(const base::Fd& file) { return file ? base::status_of(file.get()).st_mode & S_IFMT : 0; }

/// The paths in `folder` that are links, or with `files_too` also regular files.
std::vector<std::string> entries_of(const std::string& folder, bool files_too) {
  std::vector<std::string> paths;
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(::opendir(folder.c_str()), ::closedir);
  for (const dirent* entry = nullptr; stream && (entry = ::readdir(stream.get())) != nullptr;) {
    if (entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN || (files_too && entry->d_type == DT_REG))
      paths.push_back(folder + "/" + entry->d_name);
  }
  return paths;
}

/// The first place outside the system folders that `path` leads to. Empty if it stays within them.
std::string first_step_out(std::string path) {
  constexpr int kMaxLinks = 8;
  std::array<char, PATH_MAX> target{};
  for (int links = 0; is_within_one_of(path, kSystemFolders); ++links) {
    const ssize_t size = ::readlink(path.c_str(), target.data(), target.size());
    if (size <= 0 || links == kMaxLinks) return "";
    path = normalised(parent_of(path), std::string(target.data(), static_cast<std::size_t>(size)));
  }
  return path;
}

}  // namespace

std::vector<HostTree> clone_system_folders(const std::vector<Hidden>& hidden) {
  std::vector<HostTree> trees;
  for (const std::string folder : kSystemFolders) {
    struct stat status{};
    if (::lstat(folder.c_str(), &status) != 0) continue;
    // Hidden paths are real ones, so a folder that lies behind a link could not be masked.
    const std::string parent = parent_of(folder);
    if (!parent.empty() && (is_hidden(folder, hidden) || resolved(parent) != parent)) continue;
    if (S_ISLNK(status.st_mode)) {
      trees.push_back({{}, base::read_link(AT_FDCWD, folder), folder});
    } else {
      trees.push_back({clone_tree(AT_FDCWD, folder, kSystemAttributes), folder, folder});
    }
  }
  return trees;
}

std::vector<HostTree> clone_link_targets(const std::vector<Hidden>& hidden) {
  std::vector<std::string> links = entries_of("/etc", false);
  std::erase(links, "/etc/resolv.conf");  // The sandbox has its own.
  links.insert(links.end(), kCertificateLinks.begin(), kCertificateLinks.end());
  std::vector<HostTree> trees;
  for (const std::string& link : links) {
    const std::string step = first_step_out(link);
    const auto real = step.empty() ? std::nullopt : resolved(step);
    if (!real || (!is_within_one_of(*real, kDataFolders) && !is_within_one_of(*real, kSystemFolders)))
      continue;
    const base::Fd target = open_if_public(*real, hidden);
    const mode_t type = type_of(target);
    const bool certificates = std::ranges::count(kCertificateLinks, link) > 0;
    if (type == S_IFREG || (type == S_IFDIR && certificates))
      trees.push_back({clone_tree(target.get(), "", kSystemAttributes), *real, step});
  }
  return trees;
}

std::map<std::string, std::string> included_ssh_files(int proc, const std::vector<Hidden>& hidden) {
  std::vector<std::string> paths = entries_of("/etc/ssh/ssh_config.d", true);
  if (!paths.empty()) paths.emplace_back("/etc/crypto-policies/back-ends/openssh.config");
  std::map<std::string, std::string> files;
  for (const std::string& path : paths) {
    const auto real = resolved(path);
    const base::Fd file =
        real && resolved(parent_of(path)) == parent_of(path) ? open_if_public(*real, hidden) : base::Fd();
    if (type_of(file) == S_IFREG)
      files[path] = base::read_file(proc, "self/fd/" + std::to_string(file.get()));
  }
  return files;
}

}  // namespace pinfold::launcher
