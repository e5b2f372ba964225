// It runs as the caller, and reads a workspace that commands may have written. So nothing there is run, and
// what it names is shown only if that is a toolchain in its own right.
#include "pinfold/caller_tools.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <future>

#include <climits>

#include "base/bounds.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"
#include "base/utf8.hpp"
#include "clients/cpp/git_settings.hpp"
#include "clients/cpp/toolchains.hpp"
#include "protocol/codec.hpp"

namespace pinfold {
namespace detail {
namespace {

/// A sandbox has these in any case.
const std::vector<std::string>& system_folders() {
  static const std::vector<std::string> kFolders{"/bin",       "/etc", "/lib",  "/lib64",
                                                 "/nix/store", "/opt", "/sbin", "/usr"};
  return kFolders;
}

/// Each is a whole toolchain in one file, so it can be shown wherever it lies.
const std::vector<std::string>& single_file_tools() {
  static const std::vector<std::string> kNames{"bun", "deno", "micromamba", "pixi", "ruff", "uv", "uvx"};
  return kNames;
}

/// In a folder that is no toolchain, such as ~/.local/bin, only these programs are looked at.
const std::vector<std::string>& known_tools() {
  static const std::vector<std::string> kNames{
      "black",    "bundle", "cargo", "cc",     "clang*", "cmake",      "conda",  "dotnet", "g++",
      "gcc",      "git",    "go",    "gradle", "hatch",  "java",       "javac",  "julia",  "make",
      "mvn",      "mypy",   "ninja", "node",   "nox",    "npm",        "npx",    "pdm",    "perl",
      "php",      "pip",    "pip3",  "pnpm",   "poetry", "pre-commit", "pypy3*", "pytest", "python",
      "python3*", "ruby",   "c++",   "gcc-*",  "g++-*",  "gfortran",   "bazel",  "meson",  "protoc",
      "Rscript",  "sbt",    "swift", "tsc",    "zig",    "rustc",      "tox",    "yarn"};
  return kNames;
}

/// These choose a version, or say where a toolchain is.
constexpr std::array kPassedVariables{
    "ASDF_DIR",     "CONDA_DEFAULT_ENV", "CONDA_PREFIX",  "GOENV_VERSION", "GOROOT",           "JAVA_HOME",
    "JENV_VERSION", "NODENV_VERSION",    "PYENV_VERSION", "RBENV_VERSION", "RUSTUP_TOOLCHAIN", "VIRTUAL_ENV"};
/// A version manager looks for these in each folder above the current one.
constexpr std::array kVersionFiles{".go-version",     ".java-version",      ".node-version",
                                   ".python-version", ".ruby-version",      ".tool-versions",
                                   "rust-toolchain",  "rust-toolchain.toml"};
constexpr int kMaxLinks = 16;
constexpr std::size_t kLongestNamed = 200;
constexpr std::size_t kMaxListed = 256;

/// The request is JSON, which cannot hold other bytes.
bool is_text(const std::string& bytes) {
  std::string text;
  return !base::append_valid_utf8(text, bytes);
}

/// The file's own place: links are followed on the way to it, and not at its end.
fs::path place_of(const fs::path& path) { return real_path(path.parent_path()) / path.filename(); }

/// Those up to three folders down, the nearest first. The work is bounded, as it is done for each run.
std::vector<fs::path> venvs_in(const fs::path& workspace) {
  constexpr int kMaxDepth = 3;
  constexpr std::size_t kMaxListings = 256;
  constexpr std::size_t kMaxLookUps = 8192;
  std::vector<fs::path> venvs;
  std::vector<std::pair<fs::path, int>> folders{{workspace, 1}};
  std::size_t look_ups = 0;
  for (std::size_t next = 0; next < std::min(folders.size(), kMaxListings); ++next) {
    const auto [folder, depth] = folders[next];
    std::error_code unreadable;
    for (fs::directory_iterator entry(folder, unreadable);
         entry != fs::directory_iterator() && ++look_ups < kMaxLookUps; entry.increment(unreadable)) {
      const fs::path& path = entry->path();
      if (!entry->is_directory(unreadable) || path.filename() == ".git" || path.filename() == "node_modules")
        continue;
      if (is_present(path / "pyvenv.cfg")) {
        venvs.push_back(path);
      } else if (depth < kMaxDepth && !entry->is_symlink(unreadable)) {
        folders.emplace_back(path, depth + 1);
      }
    }
  }
  return venvs;
}

class Finder {
 public:
  explicit Finder(fs::path workspace) : workspace_(std::move(workspace)) {}

  CallerTools find() {
    for (const std::string& folder : base::split(base::environment_value("PATH").value_or(""), ':'))
      add_to_path(folder);
    for (const fs::path& venv : venvs_in(workspace_)) add_venv(venv);
    for (const char* name : {"GOROOT", "JAVA_HOME"}) {
      if (const auto folder = base::environment_value(name)) show(*folder, source_of(*folder));
    }
    for (const auto& [folder, later] : folders_to_search_) look_for_programs(folder, later);
    // These two keep what they need apart from their programs.
    const fs::path rustup = toolchains_.variables["RUSTUP_HOME"];
    if (is_on_path("rustup")) show(rustup, source_of(rustup));
    if (is_on_path("asdf") && is_plain_file(toolchains_.home / ".tool-versions"))
      add_root(toolchains_.home / ".tool-versions");
    add_version_files();
    add_variables();
    return std::move(tools_);
  }

 private:
  [[nodiscard]] bool in_workspace(const fs::path& path) const {
    return !workspace_.empty() && base::is_within(path.native(), workspace_.native());
  }

  [[nodiscard]] bool is_shown(const fs::path& real) const {
    return in_workspace(real) || base::is_within_any(real.native(), system_folders()) ||
           base::is_within_any(real.native(), real_roots_);
  }

  /// Where a path leads is the workspace's doing if any step of it is there.
  [[nodiscard]] NamedBy source_of(const fs::path& path) const {
    return passes_through(path, workspace_) ? NamedBy::kWorkspace : NamedBy::kCaller;
  }

  void add_root(const fs::path& path) {
    if (is_text(path) && tools_.roots.size() < base::kMaxReadOnlyPaths &&
        std::ranges::count(tools_.roots, path.native()) == 0)
      tools_.roots.push_back(path);
  }

  /// Shows the toolchain that holds `path`, if there is one. Returns whether the sandbox can then see its
  /// real path.
  bool show(const fs::path& path, NamedBy source) {
    const fs::path real = real_path(path);
    if (real.empty() || is_shown(real)) return !real.empty();
    const fs::path given = toolchains_.root_of(real, source);
    const fs::path root = real_path(given);
    if (root.empty() || !is_text(root) || tools_.roots.size() == base::kMaxReadOnlyPaths) return false;
    std::vector<fs::path> hidden = credential_files_in(root);
    std::erase_if(hidden, [this](const fs::path& file) { return in_workspace(file); });
    // A toolchain whose tokens cannot all be hidden is not shown.
    if (tools_.credential_files.size() + hidden.size() > base::kMaxCredentialFiles ||
        !std::ranges::all_of(hidden, is_text))
      return false;
    tools_.credential_files.insert(tools_.credential_files.end(), hidden.begin(), hidden.end());
    real_roots_.push_back(root);
    add_root(given);
    add_interpreter_of(root, source);
    return true;
  }

  [[nodiscard]] bool is_plain_file(const fs::path& path) const {
    std::error_code missing;
    return fs::is_regular_file(fs::symlink_status(path, missing)) && !is_shown(place_of(path));
  }

  /// Shows a program's toolchain, and the links that lead to it from folders that are not shown.
  bool show_program(fs::path path, NamedBy source) {
    const fs::path real = real_path(path);
    std::vector<fs::path> links;
    std::error_code no_link;
    for (int count = 0; count < kMaxLinks && !no_link; ++count) {
      if (in_workspace(place_of(path)) || source_of(path.parent_path()) == NamedBy::kWorkspace) {
        // A command could turn this step elsewhere, before the daemon follows those that lead here.
        source = NamedBy::kWorkspace;
        links.clear();
      } else if (path != real) {
        links.push_back(path);
      }
      path = (path.parent_path() / fs::read_symlink(path, no_link)).lexically_normal();
    }
    if (!show(real, source)) return false;
    for (const fs::path& link : links) {
      if (!is_shown(place_of(link)) && !base::is_within_any(link.native(), tools_.roots) &&
          real_path(link) == real)
        add_root(link);
    }
    return true;
  }

  /// A venv has a link to its Python, or a copy of that and a setting that names the rest.
  void add_interpreter_of(const fs::path& venv, NamedBy source) {
    for (std::string line : base::split(start_of(venv / "pyvenv.cfg"), '\n')) {
      line.erase(line.find_last_not_of(" \t\r") + 1);
      const std::size_t value = line.find('/');
      if (!line.starts_with("home") || value == std::string::npos) continue;
      const bool linked = show_program(venv / "bin/python", source);
      const fs::path home = line.substr(value, line.find('\0', value) - value);
      const bool has_python = is_present(home / "python3") || is_present(home / "python");
      if (!show(home, source) && !linked && has_python) leave_out(home.native().substr(0, kLongestNamed));
      return;
    }
  }

  void add_venv(const fs::path& folder) {
    if (!show(folder, NamedBy::kWorkspace)) return leave_out(folder);
    add_interpreter_of(folder, NamedBy::kWorkspace);
  }

  /// Shows only the parts of a venv that has other things in its folder too.
  void add_parts_of_venv(const fs::path& venv) {
    const fs::path real = real_path(venv);
    if (!is_present(venv / "pyvenv.cfg") || toolchains_.is_too_wide(real)) return;
    for (const char* name : {"bin", "include", "lib", "lib64", "pyvenv.cfg"}) {
      const fs::path part = real_path(venv / name);
      if (part.empty() || !base::is_within(part.native(), real.native())) continue;
      add_root(venv / name);
      real_roots_.push_back(part);
    }
  }

  void add_to_path(const fs::path& entry) {
    std::error_code unknown;
    const fs::path given = fs::absolute(entry, unknown);
    const fs::path real = real_path(given);
    // A folder that is missing holds no program, unless a command makes it.
    if (real.empty() && (!in_workspace(given) || given.native().size() >= PATH_MAX)) return;
    const NamedBy source = source_of(given);
    if (!show(given, source) && source == NamedBy::kCaller) add_parts_of_venv(given.parent_path());
    const bool shown = !real.empty() && is_shown(real);
    if (shown && !base::is_within_any(real.native(), system_folders()))
      add_interpreter_of(given.parent_path(), source);
    // A link that leads into a toolchain from elsewhere is not in the sandbox.
    const bool spelled_inside = is_shown(given) || base::is_within_any(given.native(), tools_.roots);
    const std::string folder = shown && !spelled_inside ? real : given;
    if (std::ranges::count(tools_.path, folder) > 0) return;
    if (!is_text(folder) || folder.find(':') != std::string::npos || tools_.path.size() == kMaxListed)
      return leave_out(base::printable(folder).substr(0, kLongestNamed));
    tools_.path.push_back(folder);
    if (real != "/usr/bin" && real != "/usr/sbin") folders_to_search_.emplace_back(given, tools_.path.size());
  }

  /// Finds the tools in a folder that is no toolchain, or that are links out of one. `later` is where the
  /// rest of the PATH starts.
  void look_for_programs(const fs::path& folder, std::size_t later) {
    const bool shown = is_shown(real_path(folder));
    for (const fs::path& program : entries_in(folder)) {
      const std::string name = program.filename();
      const bool whole = base::matches_any(name, single_file_tools());
      if ((!whole && !base::matches_any(name, known_tools())) || ::access(program.c_str(), X_OK) != 0)
        continue;
      std::error_code unknown;
      if (shown && !fs::is_symlink(program, unknown)) continue;
      const NamedBy source = source_of(program);
      if (show_program(program, source)) continue;
      if (whole && source == NamedBy::kCaller && is_plain_file(program) &&
          start_of(program).starts_with("\177ELF")) {
        add_root(program);
      } else if (another_would_run(name, later)) {
        leave_out(program);
      }
    }
  }

  [[nodiscard]] bool another_would_run(const std::string& name, std::size_t later) const {
    const auto has_it = [&](const std::string& folder) {
      const fs::path real = real_path(fs::path(folder) / name);
      return !real.empty() && is_shown(real);
    };
    const auto rest = tools_.path.begin() + static_cast<std::ptrdiff_t>(std::min(later, tools_.path.size()));
    if (std::any_of(tools_.path.begin(), rest, has_it)) return false;  // That one is the caller's choice too.
    return std::any_of(rest, tools_.path.end(), has_it) ||
           std::ranges::any_of(base::split(base::kSystemPath, ':'), has_it);
  }

  void leave_out(const fs::path& program) {
    if (!program.empty() && is_text(program) && tools_.left_out.size() < kMaxListed &&
        std::ranges::count(tools_.left_out, program.native()) == 0)
      tools_.left_out.push_back(program);
  }

  [[nodiscard]] bool is_on_path(const char* program) const {
    return std::ranges::any_of(
        tools_.path, [&](const std::string& folder) { return is_present(fs::path(folder) / program); });
  }

  /// A variable that names a folder is passed only if the sandbox can see that.
  void add_variables() {
    std::map<std::string, std::string> variables = toolchains_.variables;
    for (const char* name : kPassedVariables) variables[name] = base::environment_value(name).value_or("");
    for (const auto& [name, value] : variables) {
      if (!value.empty() && is_text(value) && (!value.starts_with('/') || is_shown(real_path(value))))
        tools_.env[name] = value;
    }
  }

  void add_version_files() {
    if (real_roots_.empty()) return;
    for (fs::path folder = workspace_.parent_path(); folder.has_relative_path();
         folder = folder.parent_path()) {
      for (const char* name : kVersionFiles) {
        if (is_plain_file(folder / name)) add_root(folder / name);
      }
    }
  }

  /// A real path, or empty.
  fs::path workspace_;
  Toolchains toolchains_{workspace_};
  CallerTools tools_;
  std::vector<std::string> real_roots_;
  std::vector<std::pair<fs::path, std::size_t>> folders_to_search_;
};

/// To ask the kernel would mean setting it for a moment, under the process's other threads.
std::optional<std::uint16_t> own_umask() {
  constexpr std::string_view kField = "\nUmask:";
  const std::string status = start_of("/proc/self/status");
  const std::size_t start = status.find(kField);
  if (start == std::string::npos) return std::nullopt;
  return static_cast<std::uint16_t>(std::stoul(status.substr(start + kField.size()), nullptr, 8));
}

}  // namespace
}  // namespace detail

CallerTools find_caller_tools(const std::optional<std::string>& workspace) {
  const std::filesystem::path folder = workspace ? detail::real_path(*workspace) : "";
  // Git takes as long to answer as all the rest.
  auto asking_git = std::async(detail::find_git_settings, folder.native());
  CallerTools tools = detail::Finder(folder).find();
  CallerTools git = asking_git.get();
  tools.git_name = std::move(git.git_name);
  tools.git_email = std::move(git.git_email);
  tools.git_ignore = std::move(git.git_ignore);
  // A venv or a build folder holds the path that the caller's shell had when it was made.
  for (const std::string& alias : {base::environment_value("PWD").value_or(""), workspace.value_or("")}) {
    const bool is_plain =
        alias.starts_with('/') && std::filesystem::path(alias).lexically_normal().native() == alias;
    if (is_plain && !folder.empty() && folder / "" != std::filesystem::path(alias) / "" &&
        detail::real_path(alias) == folder && detail::is_text(alias))
      tools.workspace_alias = alias;
  }
  tools.umask = detail::own_umask();
  return tools;
}

std::string to_json(const CallerTools& tools) { return protocol::to_json(tools).dump(); }

}  // namespace pinfold
