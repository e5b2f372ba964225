// Tools run on the host, so the model's code must not be able to change what they run or import. Where it can
// write their folder, they run from a copy.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace pinfold::cli {

/// The real paths of these folders, and of the git folders that a worktree or a submodule among them has
/// elsewhere, which a sandbox is given too.
std::vector<std::string> with_git_folders(const std::vector<std::string>& folders);

class ToolFolder {
 public:
  /// `folder` holds the tools file. `writable` has the real path of each folder that the code can write.
  /// Throws if a copy is needed and would be too large.
  ToolFolder(const std::filesystem::path& folder, std::vector<std::string> writable);
  ToolFolder(const ToolFolder&) = delete;
  ToolFolder& operator=(const ToolFolder&) = delete;
  /// Removes the copy, unless the tools have written to it.
  ~ToolFolder();

  /// Where the tools run.
  [[nodiscard]] const std::filesystem::path& path() const { return copy_.empty() ? folder_ : copy_; }
  /// Search paths, such as PATH and PYTHONPATH, lead to the copy, and never to what the code can write.
  [[nodiscard]] std::vector<std::string> safe_environment(std::vector<std::string> variables) const;
  /// Does the same for a command's words, with its program looked up. Throws if one names a file that the
  /// code can write.
  [[nodiscard]] std::vector<std::string> safe_command(std::vector<std::string> words,
                                                      const std::vector<std::string>& variables) const;

 private:
  [[nodiscard]] bool is_writable(const std::filesystem::path& real) const;
  [[nodiscard]] bool can_be_changed(const std::filesystem::path& path, int links = 0) const;
  /// Returns nothing if the code can change it, and it is not in the copy.
  [[nodiscard]] std::optional<std::string> safe_path(const std::string& text) const;
  /// Changes each mention of the folder to the copy. Returns nothing if the text still names what the code
  /// can write.
  [[nodiscard]] std::optional<std::string> safe_text(std::string text) const;
  /// Whether `text` has the path of a writable folder in it.
  [[nodiscard]] bool mentions_writable(const std::string& text) const;
  [[nodiscard]] bool has_link_to_writable(const std::filesystem::path& folder) const;
  void check_python(const std::filesystem::path& program) const;
  void make_copy();
  void copy_entry(const std::filesystem::path& from, const std::filesystem::path& to);

  std::filesystem::path folder_;
  std::vector<std::string> writable_;
  std::filesystem::path copy_;
  /// When each copied file was last changed.
  std::map<std::filesystem::path, std::filesystem::file_time_type> times_;
  std::uintmax_t bytes_ = 0;
  std::size_t files_ = 0;
};

}  // namespace pinfold::cli
