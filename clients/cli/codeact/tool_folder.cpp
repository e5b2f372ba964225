#include "clients/cli/codeact/tool_folder.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <set>

#include <climits>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"
#include "clients/cli/terminal.hpp"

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

/// These are the variables whose paths decide what a program loads.
bool steers(const std::string& name) {
  return base::matches_any(
      name, {"*PATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONSTARTUP", "PYTHONPYCACHEPREFIX", "VIRTUAL_ENV",
             "CONDA_PREFIX", "LD_PRELOAD", "LD_AUDIT", "BASH_ENV", "ENV", "PERL5LIB", "PERLLIB", "RUBYLIB",
             "GEM_HOME", "BUNDLE_GEMFILE"});
}

/// Returns what follows "#!" in a script, up to a space.
std::string interpreter_of(const fs::path& program) {
  std::string start(256, '\0');
  std::ifstream(program).read(start.data(), static_cast<std::streamsize>(start.size()));
  const std::size_t first = start.find_first_not_of(" \t", 2);
  if (!start.starts_with("#!") || first == std::string::npos) return "";
  return start.substr(first, start.find_first_of(std::string_view(" \t\r\n\0", 5), first) - first);
}

/// Looks a program up in PATH, where a relative folder counts from `from`. Returns "" if it is not there.
fs::path find_program(const std::string& name, const std::vector<std::string>& variables,
                      const fs::path& from) {
  const auto search =
      std::ranges::find_if(variables, [](const std::string& entry) { return entry.starts_with("PATH="); });
  for (const std::string& folder :
       base::split(search != variables.end() ? search->substr(5) : "/usr/bin:/bin", ':')) {
    fs::path program = from / folder / name;
    if (::access(program.c_str(), X_OK) == 0 && !fs::is_directory(program)) return program;
  }
  return {};
}

/// By such a file, `pip install -e` has Python import from a project's own folder.
bool adds_to_pythons_path(const fs::path& file) {
  return base::matches_any(file.filename().native(), {"*.pth", "*.egg-link"}) ||
         (file.filename().native().starts_with("__editable__") && file.extension() == ".py");
}

/// Where `text` names `folder`, or a path below it.
std::size_t find_mention(const std::string& text, const std::string& folder, std::size_t from = 0) {
  const auto is_in_name = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '-' || letter == '_' ||
           letter == '.';
  };
  for (std::size_t at = from; (at = text.find(folder, at)) != std::string::npos; ++at) {
    if ((at == 0 || !is_in_name(text[at - 1])) && !is_in_name(text[at + folder.size()])) return at;
  }
  return std::string::npos;
}

/// Returns nothing if it cannot be listed.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code unlisted;
  return {fs::directory_iterator(folder, unlisted), fs::directory_iterator()};
}

/// Throws if a tool could open something in the folder that this cannot list.
fs::directory_iterator all_entries_of(const fs::path& folder) {
  std::error_code unlisted;
  fs::directory_iterator entries(folder, unlisted);
  const bool is_closed =
      unlisted && ::access(folder.c_str(), X_OK) != 0 && (errno == EACCES || errno == ENOENT);
  if (unlisted && !is_closed)
    refuse(fmt::format("{} cannot be searched for links to what the code can write ({})", folder.native(),
                       unlisted.message()));
  return entries;
}

/// The folder that one of git's small files names after `prefix`, or "" if there is none.
fs::path folder_named_in(const fs::path& file, std::string_view prefix) {
  std::error_code missing;
  if (!fs::is_regular_file(file, missing)) return {};
  std::string text(PATH_MAX + prefix.size(), '\0');
  std::ifstream(file).read(text.data(), static_cast<std::streamsize>(text.size()));
  text.resize(text.find_last_not_of(std::string_view("\r\n\0", 3)) + 1);
  if (!text.starts_with(prefix)) return {};
  return fs::canonical(file.parent_path() / text.substr(prefix.size()), missing);
}

}  // namespace

std::vector<std::string> with_git_folders(const std::vector<std::string>& folders) {
  std::vector<std::string> all;
  for (const std::string& folder : folders) {
    fs::path real = fs::weakly_canonical(folder);
    if (!real.has_filename()) real = real.parent_path();
    all.push_back(real);
    const fs::path own = folder_named_in(real / ".git", "gitdir: ");
    if (own.empty()) continue;
    all.push_back(own);
    if (const fs::path common = folder_named_in(own / "commondir", ""); !common.empty())
      all.push_back(common);
  }
  return all;
}

ToolFolder::ToolFolder(const fs::path& folder, std::vector<std::string> writable)
    : folder_(fs::canonical(folder)), writable_(std::move(writable)) {
  if (writable_.empty() || !(can_be_changed(folder_) || has_link_to_writable(folder_))) return;
  try {
    make_copy();
  } catch (...) {
    std::error_code ignored;
    if (!copy_.empty()) fs::remove_all(copy_.parent_path(), ignored);
    throw;
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory runs out, as the program ends.
ToolFolder::~ToolFolder() {
  if (copy_.empty()) return;
  std::error_code failed;
  for (fs::recursive_directory_iterator entry(copy_, failed), end; entry != end; entry.increment(failed)) {
    if (entry->path().filename() == "__pycache__") entry.disable_recursion_pending();
    if (entry->is_symlink(failed) || !entry->is_regular_file(failed)) continue;
    const auto copied = times_.find(entry->path());
    if (copied != times_.end() && copied->second == entry->last_write_time(failed)) continue;
    say(fmt::format(
        "the tools ran from a copy of their folder, which is kept, as they wrote {}. A tool finds the "
        "workspace in $PINFOLD_WORKSPACE",
        entry->path().native()));
    return;
  }
  fs::remove_all(copy_.parent_path(), failed);
}

bool ToolFolder::is_writable(const fs::path& real) const {
  return std::ranges::any_of(
      writable_, [&](const std::string& folder) { return base::is_within(real.native(), folder); });
}

bool ToolFolder::mentions_writable(const std::string& text) const {
  return std::ranges::any_of(
      writable_, [&](const std::string& folder) { return find_mention(text, folder) != std::string::npos; });
}

/// A link among the tools brings what it leads to within reach of their imports, and so does any link there.
/// The search has no bound, as what it left out could hold one.
bool ToolFolder::has_link_to_writable(const fs::path& folder) const {
  std::set<fs::path> found{folder};
  for (std::vector<fs::path> waiting{folder}; !waiting.empty();) {
    const fs::path next = std::move(waiting.back());
    waiting.pop_back();
    // A link that lies in a writable folder is reached only through that folder.
    if (is_writable(next)) continue;
    for (const fs::directory_entry& entry : all_entries_of(next)) {
      std::error_code unreachable;
      const bool is_link = entry.is_symlink(unreachable);
      if (is_link && can_be_changed(entry)) return true;
      if (!entry.is_directory(unreachable)) continue;
      const fs::path real = is_link ? fs::canonical(entry) : entry.path();
      if (found.insert(real).second) waiting.push_back(real);
    }
  }
  return false;
}

/// Returns whether any step of the way is in a writable folder, each link's included.
bool ToolFolder::can_be_changed(const fs::path& path, int links) const {
  fs::path walked;
  for (const fs::path& part : path) {
    std::error_code failed;
    const fs::path target = fs::read_symlink(walked / part, failed);
    if (!failed && (links == kMaxLinks || can_be_changed(walked / target, links + 1))) return true;
    const fs::path next = fs::weakly_canonical(walked / part, failed);
    walked = failed ? walked / part : next;
    if (is_writable(walked.parent_path())) return true;
  }
  return is_writable(walked);
}

void ToolFolder::make_copy() {
  // Node looks for modules in every folder above, and other users can write in /tmp.
  const std::string cache = base::environment_value("HOME").value_or("/nonexistent") + "/.cache";
  for (const std::string& parent : {base::environment_value("TMPDIR").value_or(cache), std::string("/tmp"),
                                    std::string("/var/tmp"), std::string("/dev/shm")}) {
    std::string path = parent + "/pinfold-tools-XXXXXX";
    if (!parent.starts_with('/') || can_be_changed(path)) continue;
    std::error_code unreachable;
    if (base::is_within(fs::weakly_canonical(path, unreachable).native(), folder_.native())) continue;
    if (parent == cache) ::mkdir(cache.c_str(), 0700);
    if (::mkdtemp(path.data()) == nullptr) continue;
    copy_ = fs::path(path) / folder_.filename();
    fs::create_directory(copy_);
    for (const fs::directory_entry& entry : fs::directory_iterator(folder_))
      copy_entry(entry, copy_ / entry.path().filename());
    return;
  }
  refuse("there is no temporary folder outside the workspace and the tools' own, for a copy of the tools");
}

void ToolFolder::copy_entry(const fs::path& from, const fs::path& to) {
  if (from.filename() == ".git") return;
  std::error_code unreachable;
  const fs::path real = fs::canonical(from, unreachable);
  if (unreachable) return;
  const bool is_link = fs::is_symlink(from);
  if (fs::is_regular_file(real) && (!is_link || can_be_changed(real))) bytes_ += fs::file_size(real);
  if (++files_ > kMaxCopiedFiles || bytes_ > kMaxCopiedBytes) {
    refuse(
        fmt::format("the code can write {}, or what a link there leads to, so its tools must run from a "
                    "copy, and that may have {} files and 256 MiB",
                    folder_.native(), kMaxCopiedFiles));
  }
  if (is_link && base::is_within(real.native(), folder_.native())) {
    fs::create_symlink(copy_ / real.lexically_relative(folder_), to);
  } else if (is_link && !can_be_changed(real) && !(fs::is_directory(real) && has_link_to_writable(real))) {
    fs::create_symlink(real, to);
  } else if (fs::is_directory(real)) {
    fs::create_directory(to);
    for (const fs::directory_entry& entry :
         fs::directory_iterator(real, fs::directory_options::skip_permission_denied))
      copy_entry(entry, to / entry.path().filename());
  } else if (fs::is_regular_file(real) && ::access(real.c_str(), R_OK) == 0) {
    if (adds_to_pythons_path(real) && real.parent_path().filename() == "site-packages") {
      const std::string text = base::read_file(AT_FDCWD, real);
      std::ofstream(to) << safe_text(text).value_or(text);  // If it is not safe, `check_python` refuses it.
    } else {
      fs::copy_file(real, to);
    }
    fs::permissions(to, fs::status(real).permissions() & fs::perms::owner_all);
    fs::last_write_time(to, fs::last_write_time(real));
    times_[to] = fs::last_write_time(to);
  }
}

std::optional<std::string> ToolFolder::safe_text(std::string text) const {
  const std::string& from = folder_.native();
  for (std::size_t at = 0; !copy_.empty() && (at = find_mention(text, from, at)) != std::string::npos;
       at += copy_.native().size())
    text.replace(at, from.size(), copy_.native());
  if (mentions_writable(text)) return std::nullopt;
  return text;
}

/// That Python's packages, and the user's own, must not lead to what the code can write.
void ToolFolder::check_python(const fs::path& program) const {
  const fs::path prefix = program.parent_path().parent_path();
  std::vector<fs::path> versions = entries_of(prefix / "lib");
  const fs::path users = base::environment_value("HOME").value_or("/") + "/.local/lib";
  if (!fs::exists(prefix / "pyvenv.cfg") && !can_be_changed(users))
    std::ranges::copy(entries_of(users), std::back_inserter(versions));
  for (const fs::path& version : versions) {
    if (!version.filename().native().starts_with("python")) continue;
    for (const fs::path& file : entries_of(version / "site-packages")) {
      if (adds_to_pythons_path(file) && mentions_writable(base::read_file(AT_FDCWD, file)))
        refuse(fmt::format("{} has a tool's Python import from a folder that the code can write",
                           file.native()));
    }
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
  if (writable_.empty()) return variables;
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
  if (writable_.empty()) return words;
  if (words[0].find('/') == std::string::npos) {
    const fs::path found = find_program(words[0], variables, path());
    // Never a bare name, which would be looked up later, in our own PATH.
    words[0] = found.empty() ? "/usr/bin/" + words[0] : found.native();
  }
  for (std::string& word : words) {
    const std::size_t start = word.starts_with('-') ? word.find('=') + 1 : 0;
    const std::string text = word.substr(start);
    std::error_code no_such;
    const bool is_path = (text.find_first_of(" \n") == std::string::npos &&
                          (text.starts_with('/') || text.starts_with("../"))) ||
                         fs::exists(folder_ / text, no_such);
    const auto safe = !text.empty() && is_path ? safe_path(text) : safe_text(text);
    if (!safe)
      refuse(fmt::format(
          "a tool's command names {}, which the code can write (for data, use $PINFOLD_WORKSPACE)", text));
    word.replace(start, std::string::npos, *safe);
  }
  // The scripts in a venv name their interpreter in this way.
  if (const std::string interpreter = interpreter_of(path() / words[0]);
      interpreter.starts_with('/') && can_be_changed(interpreter)) {
    const auto safe = safe_path(interpreter);
    if (!safe) refuse(fmt::format("{} is run by {}, which the code can write", words[0], interpreter));
    words.insert(words.begin(), *safe);
  }
  // This is the program itself, or the one that a script or shell text would find.
  const fs::path program = path() / words[0];
  const fs::path interpreter = interpreter_of(program);
  const auto is_python = [](const fs::path& file) { return file.filename().native().starts_with("python"); };
  if (is_python(program) || is_python(interpreter)) {
    check_python(is_python(program) ? program : interpreter);
  } else if (program.extension() == ".py" ||
             fmt::to_string(fmt::join(words, " ")).find("python") != std::string::npos) {
    check_python(find_program("python3", variables, path()));
  }
  return words;
}

}  // namespace pinfold::cli
