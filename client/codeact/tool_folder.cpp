#include "client/codeact/tool_folder.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"
#include "client/cli/terminal.hpp"

namespace pinfold::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t kMaxCopiedBytes = 256 << 20;
constexpr std::size_t kMaxCopiedFiles = 20'000;
constexpr int kMaxLinks = 40;
constexpr const char* kRemedy =
    "Keep the tools in a folder of their own, best outside the workspace; or pass --permit tools_in_place";

[[noreturn]] void refuse(const std::string& cause) {
  throw base::Failure(base::Cause::kInvalid, cause + ". " + kRemedy);
}

/// The variables whose paths decide what a program loads.
bool steers(const std::string& name) {
  return base::matches_any(
      name, {"*PATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONSTARTUP", "PYTHONPYCACHEPREFIX", "VIRTUAL_ENV",
             "CONDA_PREFIX", "LD_PRELOAD", "LD_AUDIT", "BASH_ENV", "ENV", "PERL5LIB", "PERLLIB", "RUBYLIB",
             "GEM_HOME", "BUNDLE_GEMFILE"});
}

/// What follows "#!" in a script, up to a space.
std::string interpreter_of(const fs::path& program) {
  std::string start(256, '\0');
  std::ifstream(program).read(start.data(), static_cast<std::streamsize>(start.size()));
  const std::size_t first = start.find_first_not_of(" \t", 2);
  if (!start.starts_with("#!") || first == std::string::npos) return "";
  return start.substr(first, start.find_first_of(std::string_view(" \t\r\n\0", 5), first) - first);
}

}  // namespace

ToolFolder::ToolFolder(const fs::path& folder, std::optional<std::string> writable)
    : folder_(fs::canonical(folder)), writable_(std::move(writable)) {
  if (!writable_) return;
  // A link beside the tools brings what it leads to within reach of their imports.
  const auto leads_there = [this](const fs::directory_entry& entry) {
    return entry.is_symlink() && can_be_changed(entry) && !base::is_within(*writable_, folder_.native());
  };
  if (!can_be_changed(folder_) &&
      std::none_of(fs::directory_iterator(folder_), fs::directory_iterator(), leads_there))
    return;
  try {
    make_copy();
  } catch (...) {
    std::error_code ignored;
    if (!copy_.empty()) fs::remove_all(copy_, ignored);
    throw;
  }
}

ToolFolder::~ToolFolder() {
  std::error_code ignored;
  if (!copy_.empty()) fs::remove_all(copy_, ignored);
}

/// Whether any step of the way is in the writable folder, each link's included.
bool ToolFolder::can_be_changed(const fs::path& path, int links) const {
  if (!writable_) return false;
  fs::path walked;
  for (const fs::path& part : path) {
    std::error_code failed;
    const fs::path target = fs::read_symlink(walked / part, failed);
    if (!failed && (links == kMaxLinks || can_be_changed(walked / target, links + 1))) return true;
    const fs::path next = fs::weakly_canonical(walked / part, failed);
    walked = failed ? walked / part : next;
    if (walked != *writable_ && base::is_within(walked.native(), *writable_)) return true;
  }
  return base::is_within(walked.native(), *writable_);
}

void ToolFolder::make_copy() {
  for (const std::string& parent : {base::environment_value("TMPDIR").value_or("/tmp"),
                                    std::string("/var/tmp"), std::string("/dev/shm")}) {
    std::string path = parent + "/pinfold-tools-XXXXXX";
    if (!parent.starts_with('/') || can_be_changed(path) || ::mkdtemp(path.data()) == nullptr) continue;
    copy_ = path;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder_))
      copy_entry(entry, copy_ / entry.path().filename());
    return;
  }
  refuse("there is no temporary folder outside the workspace, for a copy of the tools");
}

void ToolFolder::copy_entry(const fs::path& from, const fs::path& to) {
  if (from.filename() == ".git") return;
  std::error_code unreachable;
  const fs::path real = fs::canonical(from, unreachable);
  if (unreachable) return;
  const bool is_link = fs::is_symlink(from);
  if (fs::is_regular_file(real) && (!is_link || can_be_changed(real))) bytes_ += fs::file_size(real);
  if (++files_ > kMaxCopiedFiles || bytes_ > kMaxCopiedBytes) {
    refuse(fmt::format(
        "the code can write {}, so its tools must run from a copy, and that may have {} files and 256 MiB",
        folder_.native(), kMaxCopiedFiles));
  }
  if (is_link && base::is_within(real.native(), folder_.native())) {
    fs::create_symlink(copy_ / real.lexically_relative(folder_), to);
  } else if (is_link && !can_be_changed(real)) {
    fs::create_symlink(real, to);
  } else if (fs::is_directory(real)) {
    fs::create_directory(to);
    for (const fs::directory_entry& entry :
         fs::directory_iterator(real, fs::directory_options::skip_permission_denied))
      copy_entry(entry, to / entry.path().filename());
  } else if (fs::is_regular_file(real) && ::access(real.c_str(), R_OK) == 0) {
    fs::copy_file(real, to);
    fs::permissions(to, fs::status(real).permissions() & fs::perms::owner_all);
  }
}

std::optional<std::string> ToolFolder::safe_path(const std::string& text) const {
  const fs::path whole = folder_ / text;
  std::error_code unreachable;
  // Its last part stays as it is: a venv's python is a link, and must be run by that name.
  const fs::path real =
      (fs::weakly_canonical(whole.parent_path(), unreachable) / whole.filename()).lexically_normal();
  const fs::path plain = whole.lexically_normal();
  for (const fs::path& found : {plain, real}) {
    if (copy_.empty() || !base::is_within(found.native(), folder_.native())) continue;
    const bool stays = !text.starts_with('/') && text.find("..") == std::string::npos;
    return stays ? text : (copy_ / found.lexically_relative(folder_)).lexically_normal().native();
  }
  if (can_be_changed(whole)) return std::nullopt;
  return copy_.empty() || text.starts_with('/') ? text : whole.native();
}

std::vector<std::string> ToolFolder::safe_environment(std::vector<std::string> variables) const {
  if (!writable_) return variables;
  for (std::string& variable : variables) {
    const std::string name = variable.substr(0, variable.find('='));
    if (name == "PWD") variable = "PWD=" + path().native();
    if (!steers(name) || name == variable) continue;
    std::vector<std::string> kept;
    bool changed = false;
    for (const std::string& entry : base::split(variable.substr(name.size() + 1), ':')) {
      const auto safe = safe_path(entry);
      if (safe) kept.push_back(*safe);
      if (!safe) say(fmt::format("the tools' {} goes without {}, which the code can write", name, entry));
      changed = changed || safe != entry;
    }
    if (changed) variable = fmt::format("{}={}", name, fmt::join(kept, ":"));
  }
  if (can_be_changed(base::environment_value("HOME").value_or("/") + "/.local"))
    variables.emplace_back("PYTHONNOUSERSITE=1");
  return variables;
}

std::vector<std::string> ToolFolder::safe_command(std::vector<std::string> words,
                                                  const std::vector<std::string>& variables) const {
  if (!writable_) return words;
  const auto search =
      std::ranges::find_if(variables, [](const std::string& entry) { return entry.starts_with("PATH="); });
  for (const std::string& folder :
       base::split(search != variables.end() ? search->substr(5) : "/usr/bin:/bin", ':')) {
    const fs::path program = path() / folder / words[0];
    if (words[0].find('/') == std::string::npos && ::access(program.c_str(), X_OK) == 0 &&
        !fs::is_directory(program))
      words[0] = program;
  }
  // Or it would be looked up later, in our own PATH.
  if (words[0].find('/') == std::string::npos) words[0] = "/usr/bin/" + words[0];
  for (std::string& word : words) {
    const std::size_t start = word.starts_with('-') ? word.find('=') + 1 : 0;
    const std::string text = word.substr(start);
    std::error_code no_such;
    const bool is_path = (text.find_first_of(" \n") == std::string::npos &&
                          (text.starts_with('/') || text.starts_with("../"))) ||
                         fs::exists(folder_ / text, no_such);
    if (text.empty() || !is_path) continue;
    const auto safe = safe_path(text);
    if (!safe)
      refuse(fmt::format(
          "a tool's command names {}, which the code can write (for data, use $PINFOLD_WORKSPACE)", text));
    word.replace(start, std::string::npos, *safe);
  }
  // As the scripts in a venv do.
  if (const std::string interpreter = interpreter_of(path() / words[0]);
      interpreter.starts_with('/') && can_be_changed(interpreter)) {
    const auto safe = safe_path(interpreter);
    if (!safe) refuse(fmt::format("{} is run by {}, which the code can write", words[0], interpreter));
    words.insert(words.begin(), *safe);
  }
  return words;
}

}  // namespace pinfold::cli
