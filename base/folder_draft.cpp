#include "base/folder_draft.hpp"

#include <sys/random.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/utf8.hpp"

namespace pinfold::base {
namespace {

using Kind = TarEntry::Kind;

/// For a folder that the archive implies and does not list.
constexpr std::uint32_t kImpliedMode = 0755;
constexpr int kStepFlags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
/// After a draft's name, it names the file that this has displaced.
constexpr const char* kDisplaced = ".old";

std::array<timespec, 2> times_of(const TarEntry& entry) {
  return {{{.tv_nsec = UTIME_OMIT}, {.tv_sec = entry.seconds, .tv_nsec = entry.nanoseconds}}};
}

/// How many parts of an entry's name must be folders.
std::size_t folders_in(const TarEntry& entry, const std::vector<std::string>& parts) {
  return entry.kind == Kind::kFolder ? parts.size() : parts.size() - 1;
}

/// Returns whether `name` exists. A mount point is one of a sandbox's protected files.
bool check_replaceable(int folder, const std::string& name) {
  struct statx status{};
  if (::statx(folder, name.c_str(), AT_SYMLINK_NOFOLLOW, STATX_TYPE, &status) != 0) {
    if (errno == ENOENT) return false;
    throw Failure(errno, "stat");
  }
  if (S_ISDIR(status.stx_mode)) throw Failure(EISDIR, "replace");
  if ((status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0) throw Failure(EROFS, "replace");
  return true;
}

[[noreturn]] void throw_too_large(const std::string& remedy) {
  throw Failure(EFBIG, "write the folder").with_remedy(remedy);
}

/// For tidying up, where one failure must not stop the rest.
bool succeeds(const std::function<void()>& step) noexcept try {
  step();
  return true;
} catch (const std::exception&) {
  return false;
}

}  // namespace

std::string unused_draft_name() {
  std::uint64_t number = 0;
  check(::getrandom(&number, sizeof number, 0), "getrandom");
  return std::string(kDraftPrefix) + std::to_string(number);
}

FolderDraft::FolderDraft(std::string path, FolderBounds bounds) : bounds_(bounds) {
  if (path.empty()) throw Failure(Cause::kInvalid, "the folder's path is empty");
  Parts parts = split(path, '/');
  std::erase(parts, ".");
  for (;; parts.pop_back()) {
    root_path_ = path.starts_with('/') ? "/" : "";
    for (const std::string& part : parts) root_path_.append(part).append("/");
    root_ = Fd(::open((root_path_ + ".").c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (root_) break;
    if (errno != ENOENT || parts.empty() || parts.back() == "..") throw Failure(errno, "open", path);
    missing_.insert(0, parts.back() + "/");
  }
  journal_ = Fd(::openat(root_.get(), ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  if (!journal_) journal_ = memory_file("");
}

FolderDraft::~FolderDraft() {
  bool restored = true;
  const bool read = succeeds([&] {
    visit_backwards(placed_, [&](const Record& record) {
      if (!succeeds([&] { take_back(record); })) restored = false;
    });
  });
  // A displaced file that could not be put back is not thrown away.
  if (!read || !restored) return;
  succeeds([&] {
    visit_backwards(journal_size_, [&](const Record& record) { succeeds([&] { remove_drafts(record); }); });
  });
}

void FolderDraft::add(std::string_view bytes) {
  reader_.add(
      bytes, [this](const TarEntry& entry) { begin_entry(entry); },
      [this](std::string_view content) { for_record(current_, [&] { add_content(content); }); });
}

void FolderDraft::commit() {
  reader_.finish();
  // Even an archive with no entries makes its folder.
  if (entries_ == 0)
    append({{.kind = Kind::kFolder, .name = missing_, .mode = kImpliedMode, .seconds = ::time(nullptr)}});
  while (placed_ < journal_size_) {
    const std::uint32_t size = size_at(placed_);
    const auto record = decode<Record>(journal_bytes(placed_ + sizeof size, size));
    placed_ += size + (2 * sizeof size);
    for_record(record, [&] { put_in_place(record); });
  }
  placed_ = 0;
  // This comes last, and from the inside out, as a folder's mode may bar any further change in it.
  try {
    visit_backwards(journal_size_, [this](const Record& record) {
      for_record(record, [&] { set_folders_mode_and_time(record); });
    });
  } catch (const Failure& failure) {
    throw failure.with_remedy("Every file was written, but not every folder has its mode and time");
  }
}

void FolderDraft::begin_entry(TarEntry entry) {
  count_against_bounds(entry);
  entry.name.insert(0, missing_);
  if (entry.kind == Kind::kHardLink) entry.target.insert(0, missing_);
  current_ = {std::move(entry)};
  for_record(current_, [this] {
    if (current_.entry.size > bounds_.file_bytes) throw Failure(EFBIG, "write");
    const Parts parts = split(current_.entry.name, '/');
    if (std::ranges::count(parts, drafts_name_) > 0) throw Failure(EEXIST, "write");
    current_.existing = count_existing(parts, folders_in(current_.entry, parts));
    // The record comes first, so that whatever is made is found again.
    append(current_);
    if (current_.entry.kind != Kind::kFolder) draft(current_);
  });
}

void FolderDraft::count_against_bounds(const TarEntry& entry) {
  if (++entries_ > bounds_.entries)
    throw_too_large("It has more than the " + std::to_string(bounds_.entries) + " entries of max_entries");
  if (entry.size > bounds_.total_bytes - total_bytes_)
    throw_too_large("It has more than the " + std::to_string(bounds_.total_bytes) + " bytes of max_bytes");
  total_bytes_ += entry.size;
}

void FolderDraft::draft(const Record& record) {
  const TarEntry& entry = record.entry;
  const Parts parts = split(entry.name, '/');
  const Fd folder = open_folder(parts, record.existing);
  if (record.existing + 1 == parts.size()) check_replaceable(folder.get(), parts.back());
  if (::mkdirat(folder.get(), drafts_name_.c_str(), S_IRWXU) != 0 && errno != EEXIST)
    throw Failure(errno, "mkdir");
  const Fd drafts = open_at(folder.get(), drafts_name_, kStepFlags);
  const std::string name = draft_name_of(entry.name);
  if (entry.kind == Kind::kFile) {
    file_ = open_at(drafts.get(), name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    written_ = 0;
    if (entry.size == 0) end_file();
  } else if (entry.kind == Kind::kSymlink) {
    check(::symlinkat(entry.target.c_str(), drafts.get(), name.c_str()), "symlink");
    check(::utimensat(drafts.get(), name.c_str(), times_of(entry).data(), AT_SYMLINK_NOFOLLOW), "set time");
  } else {
    // Only a draft can be linked to, and so never a file that was there before.
    const Parts first = split(entry.target, '/');
    const Fd first_drafts = open_drafts(first, count_existing(first, first.empty() ? 0 : first.size() - 1));
    check(::linkat(first_drafts.get(), draft_name_of(entry.target).c_str(), drafts.get(), name.c_str(), 0),
          "link");
  }
}

/// A run of zeros is left as a hole, so a sparse file stays small.
void FolderDraft::add_content(std::string_view bytes) {
  static constexpr std::array<char, 16 << 10> kZeros{};
  while (!bytes.empty()) {
    const std::string_view run = bytes.substr(0, kZeros.size() - (written_ % kZeros.size()));
    if (run == std::string_view(kZeros.data(), run.size())) {
      check(::lseek(file_.get(), static_cast<off_t>(run.size()), SEEK_CUR), "seek");
    } else {
      write_all(file_.get(), run, "");
    }
    written_ += run.size();
    bytes.remove_prefix(run.size());
  }
  if (written_ == current_.entry.size) end_file();
}

void FolderDraft::end_file() {
  check(::ftruncate(file_.get(), static_cast<off_t>(written_)), "truncate");
  check(::fchmod(file_.get(), current_.entry.mode), "chmod");
  check(::futimens(file_.get(), times_of(current_.entry).data()), "set time");
  check(::close(file_.release()), "close");  // NFS may report a full disk only now.
}

void FolderDraft::put_in_place(const Record& record) {
  const Parts parts = split(record.entry.name, '/');
  if (record.entry.kind == Kind::kFolder) {
    open_folder(parts, parts.size(), record.entry.mode | S_IRWXU);
    return;
  }
  const Fd folder = open_folder(parts, parts.size() - 1, kImpliedMode);
  const Fd drafts = open_drafts(parts, record.existing);
  const std::string draft = draft_name_of(record.entry.name);
  const std::string displaced = draft + kDisplaced;
  const char* const name = parts.back().c_str();
  // A second link keeps the old file with no moment at which the name is missing. Not every file can have
  // one.
  if (check_replaceable(folder.get(), name) &&
      ::linkat(folder.get(), name, drafts.get(), displaced.c_str(), 0) != 0)
    check(::renameat(folder.get(), name, drafts.get(), displaced.c_str()), "replace");
  check(::renameat(drafts.get(), draft.c_str(), folder.get(), name), "replace");
}

/// The last record may have got any part of the way.
void FolderDraft::take_back(const Record& record) {
  const Parts parts = split(record.entry.name, '/');
  const std::size_t folders = folders_in(record.entry, parts);
  if (record.entry.kind != Kind::kFolder) {
    const Fd drafts = open_drafts(parts, record.existing);
    const std::string draft = draft_name_of(record.entry.name);
    const std::string displaced = draft + kDisplaced;
    if (exists_at(drafts.get(), displaced)) {
      check(::renameat(drafts.get(), displaced.c_str(), open_folder(parts, folders).get(),
                       parts.back().c_str()),
            "put back");
    } else if (!exists_at(drafts.get(), draft)) {
      succeeds(
          [&] { check(::unlinkat(open_folder(parts, folders).get(), parts.back().c_str(), 0), "remove"); });
    }
  }
  for (std::size_t count = folders; count > record.existing; --count) {
    succeeds([&] {
      check(::unlinkat(open_folder(parts, count - 1).get(), parts[count - 1].c_str(), AT_REMOVEDIR),
            "remove");
    });
  }
}

/// The hidden folder goes with the last of its files.
void FolderDraft::remove_drafts(const Record& record) {
  if (record.entry.kind == Kind::kFolder) return;
  const Fd folder = open_folder(split(record.entry.name, '/'), record.existing);
  const Fd drafts(::openat(folder.get(), drafts_name_.c_str(), kStepFlags));
  if (!drafts) return;
  const std::string draft = draft_name_of(record.entry.name);
  for (const std::string& name : {draft, draft + kDisplaced}) ::unlinkat(drafts.get(), name.c_str(), 0);
  ::unlinkat(folder.get(), drafts_name_.c_str(), AT_REMOVEDIR);
}

void FolderDraft::set_folders_mode_and_time(const Record& record) {
  if (record.entry.kind != Kind::kFolder) return;
  const Parts parts = split(record.entry.name, '/');
  if (record.existing == parts.size()) return;
  const Fd folder =
      open_at(open_folder(parts, parts.size() - 1).get(), parts.back(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  check(::futimens(folder.get(), times_of(record.entry).data()), "set time");
  // In a folder that a group shares it has inherited the set-gid bit, which it keeps if it may.
  const mode_t now = status_of(folder.get()).st_mode & ALLPERMS;
  const mode_t wanted = record.entry.mode | (now & S_ISGID);
  if (now != wanted && ::fchmod(folder.get(), wanted) != 0)
    check(::fchmod(folder.get(), record.entry.mode), "chmod");
}

Fd FolderDraft::open_folder(const Parts& parts, std::size_t count, std::optional<std::uint32_t> last) {
  Fd folder = open_at(root_.get(), ".", kStepFlags);
  for (std::size_t index = 0; index < count; ++index) {
    if (last && !exists_at(folder.get(), parts[index])) {
      if (++folders_made_ > bounds_.entries) throw Failure(EFBIG, "mkdir");
      check(::mkdirat(folder.get(), parts[index].c_str(), index + 1 == count ? *last : kImpliedMode),
            "mkdir");
    }
    folder = open_at(folder.get(), parts[index], kStepFlags);
  }
  return folder;
}

std::uint32_t FolderDraft::count_existing(const Parts& parts, std::size_t count) const {
  Fd folder;
  for (std::uint32_t index = 0; index < count; ++index) {
    const int next = ::openat(index == 0 ? root_.get() : folder.get(), parts[index].c_str(), kStepFlags);
    if (next < 0 && errno == ENOENT) return index;
    folder = Fd(check(next, "open"));
  }
  return static_cast<std::uint32_t>(count);
}

Fd FolderDraft::open_drafts(const Parts& parts, std::size_t existing) {
  return open_at(open_folder(parts, existing).get(), drafts_name_, kStepFlags);
}

/// It follows from the name, so that a hard link finds its file with no table. Should two ever be the same,
/// the second is refused as a repeated name is.
std::string FolderDraft::draft_name_of(const std::string& name) const {
  const std::hash<std::string> hash;
  return std::to_string(hash(drafts_name_ + name)) + "-" + std::to_string(hash(name + drafts_name_));
}

void FolderDraft::for_record(const Record& record, const std::function<void()>& step) const try {
  step();
} catch (const Failure& failure) {
  if (failure.os_error() == 0) throw;
  const Failure named(failure.os_error(), "write", printable(root_path_ + record.entry.name));
  if (failure.os_error() == ENOTDIR)
    throw named.with_remedy("A file or a link is where its folder should be");
  throw Failure(named);
}

/// A record has its size at both ends, so that the journal can be read both ways.
void FolderDraft::append(const Record& record) {
  const std::string bytes = encode(record);
  const std::string size = encode(static_cast<std::uint32_t>(bytes.size()));
  write_all(journal_.get(), size + bytes + size, "the list of files");
  journal_size_ += bytes.size() + (2 * size.size());
}

std::string FolderDraft::journal_bytes(std::uint64_t offset, std::size_t size) const {
  std::string bytes(size, '\0');
  bytes.resize(static_cast<std::size_t>(check(
      ::pread(journal_.get(), bytes.data(), size, static_cast<off_t>(offset)), "read the list of files")));
  return bytes;
}

std::uint32_t FolderDraft::size_at(std::uint64_t offset) const {
  return decode<std::uint32_t>(journal_bytes(offset, sizeof(std::uint32_t)));
}

void FolderDraft::visit_backwards(std::uint64_t end, const Visit& visit) const {
  while (end > 0) {
    const std::uint32_t size = size_at(end - sizeof(std::uint32_t));
    end -= size + (2 * sizeof size);
    visit(decode<Record>(journal_bytes(end + sizeof size, size)));
  }
}

}  // namespace pinfold::base
