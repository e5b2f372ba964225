// From a tar archive to a folder's content, all or nothing and in bounded memory.
//
// The archive is hostile, and so is whoever else can write the folder. Below the folder no link is followed:
// each step is one name, opened from the descriptor of the step before.
//
// While the archive arrives, each file is kept in a hidden folder, under a name that says nothing. That is
// inside the deepest folder of its path that exists, so it has the right mount, group and access list. A
// journal on disk lists the entries. `commit` goes through it and renames each into place, keeping what that
// displaces until all are there.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.hpp"
#include "base/tar.hpp"

namespace pinfold::base {

/// The names of unfinished files and folders start with this.
inline constexpr std::string_view kDraftPrefix = ".pinfold-draft-";
std::string unused_draft_name();

/// Passing one is EFBIG.
struct FolderBounds {
  std::uint64_t file_bytes = UINT64_MAX;
  std::uint64_t total_bytes = UINT64_MAX;
  std::uint64_t entries = UINT64_MAX;
};

class FolderDraft {
 public:
  /// Links in `path` itself are followed. What is missing of it is made by `commit`.
  FolderDraft(std::string path, FolderBounds bounds);
  FolderDraft(const FolderDraft&) = delete;
  FolderDraft& operator=(const FolderDraft&) = delete;
  /// Unless `commit` has put every file in place, this leaves the folder as it was.
  ~FolderDraft();

  /// The deepest folder of `path` that exists. Nothing is written outside it.
  [[nodiscard]] int root() const { return root_.get(); }

  void add(std::string_view bytes);
  /// Files and links replace their namesakes. A folder that exists keeps its mode and its other entries.
  void commit();

 private:
  using Parts = std::vector<std::string>;

  struct Record {
    /// Its names count from the root.
    TarEntry entry;
    /// How many of the name's parts were folders already.
    std::uint32_t existing = 0;
  };
  using Visit = std::function<void(const Record&)>;

  void begin_entry(TarEntry entry);
  void count_against_bounds(const TarEntry& entry);
  void draft(const Record& record);
  void add_content(std::string_view bytes);
  void end_file();

  void put_in_place(const Record& record);
  void take_back(const Record& record);
  void remove_drafts(const Record& record);
  void set_folders_mode_and_time(const Record& record);

  /// Opens the folder that the first `count` of `parts` name. With `last`, the folder that is made last has
  /// that mode; without, none is made.
  Fd open_folder(const Parts& parts, std::size_t count, std::optional<std::uint32_t> last = {});
  [[nodiscard]] std::uint32_t count_existing(const Parts& parts, std::size_t count) const;
  Fd open_drafts(const Parts& parts, std::size_t existing);
  [[nodiscard]] std::string draft_name_of(const std::string& name) const;
  /// Calls `step`, and names the record's file in any failure.
  void for_record(const Record& record, const std::function<void()>& step) const;

  void append(const Record& record);
  [[nodiscard]] std::string journal_bytes(std::uint64_t offset, std::size_t size) const;
  [[nodiscard]] std::uint32_t size_at(std::uint64_t offset) const;
  void visit_backwards(std::uint64_t end, const Visit& visit) const;

  FolderBounds bounds_;
  Fd root_;
  /// The root's path, and the rest of the folder's. Each is empty or ends in "/".
  std::string root_path_;
  std::string missing_;
  std::string drafts_name_ = unused_draft_name();

  TarReader reader_;
  std::uint64_t entries_ = 0;
  std::uint64_t total_bytes_ = 0;
  std::uint64_t folders_made_ = 0;
  /// The file whose content is arriving.
  Record current_;
  Fd file_;
  std::uint64_t written_ = 0;

  Fd journal_;
  std::uint64_t journal_size_ = 0;
  /// The records before this offset are to be taken back.
  std::uint64_t placed_ = 0;
};

}  // namespace pinfold::base
