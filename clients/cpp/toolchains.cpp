#include "clients/cpp/toolchains.hpp"

#include <glob.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/files.hpp"
#include "base/locations.hpp"

namespace pinfold::detail {
namespace {

/// Where a version manager keeps its toolchains.
struct Manager {
  /// In a home.
  const char* folder;
  /// It names another folder. If it is `needed`, the manager would look in the sandbox's home without it.
  const char* variable = nullptr;
  bool needed = false;
  /// The part of that folder that is shown. The rest may hold settings and tokens.
  const char* part = "";
  int depth = 0;
};

constexpr auto kManagers = std::to_array<Manager>({
    {".asdf", "ASDF_DATA_DIR", true},
    {".bun", "BUN_INSTALL", false, "bin"},
    {".cache/pypoetry/virtualenvs", nullptr, false, "", 1},
    {".cargo", "CARGO_HOME", false, "bin"},
    {".deno", "DENO_INSTALL", false, "bin"},
    {".fnm", nullptr, false, "node-versions", 1},
    {".ghcup"},
    {".goenv", "GOENV_ROOT", true},
    {".jenv", "JENV_ROOT", true},
    {".julia/juliaup"},
    {".juliaup"},
    {".local/pipx", nullptr, false, "venvs", 1},
    {".local/share/fnm", "FNM_DIR", false, "node-versions", 1},
    {".local/share/mise", "MISE_DATA_DIR", false, "installs"},
    {".local/share/pdm/python", nullptr, false, "", 1},
    {".local/share/pipx", "PIPX_HOME", false, "venvs", 1},
    {".local/share/pypoetry", "POETRY_HOME", false, "venv"},
    {".local/share/uv/python", "UV_PYTHON_INSTALL_DIR", true},
    {".local/share/uv/tools", "UV_TOOL_DIR", false, "", 1},
    {".local/share/virtualenvs", nullptr, false, "", 1},
    {".nodenv", "NODENV_ROOT", true},
    {".nvm", "NVM_DIR", false, "versions", 2},
    {".opam", nullptr, false, "", 1},
    {".pixi", "PIXI_HOME", false, "envs", 1},
    {".pyenv", "PYENV_ROOT", true},
    {".rbenv", "RBENV_ROOT", true},
    {".rustup", "RUSTUP_HOME", true},
    {".rvm", nullptr, false, "rubies", 1},
    {".rye", "RYE_HOME", false, "py", 1},
    {".sdkman", "SDKMAN_DIR", false, "candidates", 1},
    {".virtualenvs", "WORKON_HOME", false, "", 1},
    {".volta", "VOLTA_HOME", true},
    {"go", "GOPATH", false, "bin"},
});

/// How far above a program its toolchain's root may be, as for lib/node_modules/npm/bin/npm-cli.js.
constexpr int kMaxLevels = 6;

/// The files that match a pattern below `folder`, whose own name is taken as it is.
std::vector<fs::path> matches_in(const fs::path& folder, const std::string& pattern) {
  std::string whole;
  for (const char letter : folder.string()) whole.append(letter == '/' ? "" : "\\").push_back(letter);
  glob_t found{};
  ::glob((whole + "/" + pattern).c_str(), GLOB_BRACE | GLOB_NOSORT, nullptr, &found);
  std::vector<fs::path> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  ::globfree(&found);
  return paths;
}

/// Whether a folder holds nothing but what an installation puts there. Anyone's folder can be given as a
/// prefix.
bool is_only_a_prefix(const fs::path& folder) {
  static const std::vector<std::string> kUsual{
      ".gitignore", ".lock",      "BUILD",   "CACHEDIR.TAG", "CHANGELOG*", "LICENSE*", "README*",
      "bin",        "etc",        "include", "lib",          "lib64",      "libexec",  "man",
      "pip.conf",   "pyvenv.cfg", "sbin",    "share",        "ssl"};
  return std::ranges::all_of(entries_in(folder), [](const fs::path& entry) {
    return base::matches_any(entry.filename().string(), kUsual);
  });
}

/// A manager's folder may have been moved, and a link left in its place. But a link to a folder of another
/// name may be the work of a command that could once write there.
bool keeps_its_name(const fs::path& folder, const std::string& part) {
  const fs::path real = real_path(folder);
  const auto name = [](const fs::path& path) {
    std::string text = (path / "").parent_path().filename();
    std::erase(text, '.');
    return text;
  };
  return name(real) == name(folder) && (part.empty() || real_path(folder / part) == real / part);
}

bool looks_like_a_toolchain(const fs::path& folder, NamedBy source) {
  const auto has = [&folder](const char* name) { return is_present(folder / name); };
  if (!has("bin")) return false;
  if (has("conda-meta")) return true;
  if (!matches_in(folder, "lib{,64}/{python,pypy}3*/os.py").empty()) return is_only_a_prefix(folder);
  if (source == NamedBy::kWorkspace) return false;
  // A JDK, Go, and Homebrew.
  if ((has("release") && has("lib/modules")) || (has("VERSION") && has("src/runtime")) || has("Cellar"))
    return true;
  return (has("pyvenv.cfg") || has("lib/node_modules") || has("lib/ruby") || has("lib/rustlib")) &&
         is_only_a_prefix(folder);
}

}  // namespace

Toolchains::Toolchains(const fs::path& workspace) : home(base::environment_value("HOME").value_or("")) {
  if (const passwd* account = ::getpwuid(::geteuid())) {
    homes_.push_back(real_path(account->pw_dir));
    if (!home.is_absolute()) home = account->pw_dir;
  }
  homes_.push_back(real_path(home));
  for (const Manager& manager : kManagers) {
    const auto moved = manager.variable != nullptr ? base::environment_value(manager.variable) : std::nullopt;
    const fs::path folder = moved ? fs::path(*moved) : home / manager.folder;
    const fs::path shown = *manager.part == '\0' ? folder : folder / manager.part;
    if (!folder.is_absolute() || !is_present(shown) || is_too_wide(real_path(shown))) continue;
    if (manager.needed) variables[manager.variable] = folder;
    if (!passes_through(shown, workspace) && keeps_its_name(folder, manager.part))
      places_.push_back({shown, real_path(shown), manager.depth});
  }
}

bool Toolchains::is_too_wide(const fs::path& real) const {
  const auto holds_much = [&real](const fs::path& own) {
    return !own.empty() &&
           (base::is_within((own / ".local/share").native(), real.native()) ||
            real == real_path(own / ".local") || real == real_path(own / ".local/bin") ||
            real == real_path(own / "bin") || real == own / ".config" || real == own / ".cache");
  };
  return !real.has_relative_path() || std::ranges::any_of(homes_, holds_much);
}

fs::path Toolchains::root_of(const fs::path& real, NamedBy source) const {
  for (const Place& place : places_) {
    if (!base::is_within(real.native(), place.real_folder)) continue;
    const std::vector<std::string> below = base::split(real.native().substr(place.real_folder.size()), '/');
    if (std::ssize(below) < place.depth) continue;
    fs::path root = place.folder;
    std::for_each_n(below.begin(), place.depth, [&root](const std::string& name) { root /= name; });
    return root;
  }
  fs::path folder = real;
  for (int level = 0; level < kMaxLevels && !is_too_wide(folder); ++level, folder = folder.parent_path()) {
    if (looks_like_a_toolchain(folder, source)) return folder;
  }
  return {};
}

std::vector<fs::path> credential_files_in(const fs::path& root) {
  constexpr const char* kNames =
      "{.condarc,.env,.git,.mambarc,.netrc,.npmrc,bin/postactivate,conda-meta/history,conda-meta/state,"
      "condarc,condarc.d,conf/settings.xml,credentials,credentials.toml,etc/conda/activate.d,etc/npmrc,"
      "etc/pip.conf,lib/node_modules/npm/npmrc,pip.conf,pkgs,uv.toml,vars}";
  std::vector<fs::path> files = matches_in(root, kNames);
  // Mise's root is its folder of installs.
  const std::string patterns = root.filename() == "installs"
                                   ? "*/*"
                                   : "{envs/*,versions/*,versions/*/envs/*,installs/*/*,tools/image/*/*,*/.}";
  // Looking for the folders first saves a listing for each name.
  for (const fs::path& version : matches_in(root, patterns)) {
    if (is_present(version / "bin"))
      std::ranges::copy(matches_in(version.lexically_normal(), kNames), std::back_inserter(files));
  }
  for (fs::path& file : files) file = file.lexically_normal();
  return files;
}

}  // namespace pinfold::detail
