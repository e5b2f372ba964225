#include "isolation/private_paths.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <span>

#include "base/files.hpp"

namespace pinfold::launcher {
namespace {

constexpr std::array kCredentials{".aws",
                                  ".azure",
                                  ".bash_history",
                                  ".boto",
                                  ".cache/huggingface/stored_tokens",
                                  ".cache/huggingface/token",
                                  ".cargo/credentials",
                                  ".cargo/credentials.toml",
                                  ".claude.json",
                                  ".claude/.credentials.json",
                                  ".codex/auth.json",
                                  ".config/BraveSoftware",
                                  ".config/chromium",
                                  ".config/containers/auth.json",
                                  ".config/doctl",
                                  ".config/gcloud",
                                  ".config/gh",
                                  ".config/git/credentials",
                                  ".config/github-copilot",
                                  ".config/glab-cli",
                                  ".config/google-chrome",
                                  ".config/hub",
                                  ".config/op",
                                  ".config/pypoetry/auth.toml",
                                  ".config/rclone",
                                  ".config/sops",
                                  ".docker/config.json",
                                  ".gem/credentials",
                                  ".git-credentials",
                                  ".gnupg",
                                  ".gradle/gradle.properties",
                                  ".kube",
                                  ".local/share/keyrings",
                                  ".local/share/kwalletd",
                                  ".m2/settings.xml",
                                  ".mozilla",
                                  ".my.cnf",
                                  ".mysql_history",
                                  ".netrc",
                                  ".npmrc",
                                  ".oci",
                                  ".password-store",
                                  ".pgpass",
                                  ".pki",
                                  ".psql_history",
                                  ".pypirc",
                                  ".python_history",
                                  ".s3cfg",
                                  ".ssh",
                                  ".terraform.d/credentials.tfrc.json",
                                  ".thunderbird",
                                  ".vault-token",
                                  ".Xauthority",
                                  ".zsh_history"};
constexpr std::array kStartUpFiles{".bash_aliases",
                                   ".bash_login",
                                   ".bash_logout",
                                   ".bash_profile",
                                   ".bashrc",
                                   ".bashrc.d",
                                   ".cargo/bin",
                                   ".cargo/config.toml",
                                   ".cargo/env",
                                   ".config/autostart",
                                   ".config/environment.d",
                                   ".config/fish",
                                   ".config/git/config",
                                   ".config/nvim",
                                   ".config/systemd",
                                   ".cshrc",
                                   ".emacs",
                                   ".emacs.d",
                                   ".gdbinit",
                                   ".gitconfig",
                                   ".kshrc",
                                   ".local/bin",
                                   ".local/lib",
                                   ".local/share/applications",
                                   ".local/share/systemd",
                                   ".login",
                                   ".oh-my-zsh",
                                   ".pam_environment",
                                   ".profile",
                                   ".ssh",
                                   ".tcshrc",
                                   ".tmux.conf",
                                   ".vim",
                                   ".vimrc",
                                   ".xinitrc",
                                   ".xprofile",
                                   ".xsession",
                                   ".xsessionrc",
                                   ".zlogin",
                                   ".zlogout",
                                   ".zprofile",
                                   ".zshenv",
                                   ".zshrc",
                                   "bin"};

std::vector<std::string> in_homes(const Grant& grant, const Create& request, const std::string& folder,
                                  std::span<const char* const> names) {
  if (request.permits.credentials || folder.empty()) return {};
  std::set<std::string> homes(grant.homes.begin(), grant.homes.end());
  if (request.home) homes.insert(*request.home);
  std::vector<std::string> paths;
  for (const std::string& home : homes) {
    if (!base::is_within(home, folder) && !base::is_within(folder, home)) continue;
    for (const char* name : names) {
      std::string path = home + "/" + name;
      // A caller who names the very path means to share it.
      if (path != folder && base::is_within(path, folder)) paths.push_back(std::move(path));
    }
  }
  return paths;
}

}  // namespace

bool is_credential_store(const std::string& home, const std::string& path) {
  return std::ranges::any_of(kCredentials,
                             [&](const char* name) { return base::is_within(path, home + "/" + name); });
}

std::vector<std::string> credentials_in(const Grant& grant, const Create& request,
                                        const std::string& folder) {
  std::vector<std::string> paths = in_homes(grant, request, folder, kCredentials);
  if (request.permits.credentials || folder.empty()) return paths;
  std::ranges::copy_if(request.credential_files, std::back_inserter(paths), [&](const std::string& path) {
    return path != folder && base::is_within(path, folder);
  });
  return paths;
}

std::vector<std::string> start_up_files_in(const Grant& grant, const Create& request,
                                           const std::string& folder) {
  return in_homes(grant, request, folder, kStartUpFiles);
}

std::vector<std::string> sockets_in(const Create& request, const std::vector<std::string>& folders) {
  if (request.permits.sockets) return {};
  std::set<std::string> paths;
  // The path is a line's last field, and no other field has a slash.
  for (const std::string& line : base::split(base::read_file(AT_FDCWD, "/proc/self/net/unix"), '\n')) {
    const std::size_t start = line.find_first_of("/@");
    if (start == std::string::npos || start == 0 || line.compare(start - 1, 2, " /") != 0) continue;
    const std::string path = line.substr(start);
    const auto holds = [&path](const std::string& folder) {
      return !folder.empty() && base::is_within(path, folder);
    };
    if (std::ranges::any_of(folders, holds)) paths.insert(path);
  }
  return {paths.begin(), paths.end()};
}

}  // namespace pinfold::launcher
