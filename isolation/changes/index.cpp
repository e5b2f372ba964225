#include "isolation/changes/index.hpp"

#include <cstdio>

#include "base/files.hpp"
#include "isolation/changes/encoding.hpp"
#include "isolation/changes/node.hpp"

namespace pinfold::changes {
namespace {

constexpr const char* kIndexFile = "index";
constexpr const char* kIndexDraft = "index.new";
constexpr const char* kSinceFile = "since";

/// Empty if no layer has that file.
std::string newest_note(const Setup& setup, const char* name) {
  for (std::size_t layer = setup.notes.size(); layer-- > 0;) {
    const base::Fd file(::openat(setup.notes[layer], name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC));
    if (!file && errno == ENOENT) continue;
    const off_t size = base::status_of(base::check(file.get(), "open the view's", name)).st_size;
    if (size > 0) return read_at(file.get(), 0, static_cast<std::size_t>(size), name);
  }
  return {};
}

}  // namespace

void Note::settle(const Version& version) {
  base = seen = version;
  host_stamp = {};
  changed = conflicting = false;
}

Index::Index(const Setup& setup) : began(setup.view_since), since_(setup.view_since) {
  if (setup.notes.empty()) throw base::Failure(base::Cause::kInternal, "a staged view has no notes");
  folder_ = setup.notes.back();
  try {
    if (const std::string bytes = newest_note(setup, kIndexFile); !bytes.empty()) load(bytes);
    // Changes that no look has seen yet were made in an earlier mount, and are judged by its time.
    const std::string bytes = newest_note(setup, kSinceFile);
    std::string_view rest = bytes;
    if (!rest.empty()) first_record(rest, kSinceFile)(since_);
  } catch (const Unreadable& problem) {
    throw base::Failure(base::Cause::kHost, std::string("the index of this sandbox's staged files ") +
                                                problem.what() + ". Copy out what you need, and close it");
  }
}

void Index::load(const std::string& bytes) {
  std::string_view rest = bytes;
  Decoder record = first_record(rest, kIndexFile);
  std::uint64_t count = 0;
  record(lineage, chain, began, unfinished, count);
  for (; count > 0; --count) {
    std::string path;
    Note note;
    record(path, note);
    notes.emplace_hint(notes.end(), std::move(path), std::move(note));
  }
}

void Index::save() {
  if (!dirty) return;
  Encoder record;
  record(lineage, chain, began, unfinished, notes.size());
  for (const auto& [path, note] : notes) record(path, note);
  ::unlinkat(folder_, kIndexDraft, 0);
  const base::Fd file = base::open_at(folder_, kIndexDraft, O_WRONLY | O_CREAT | O_EXCL, DEFFILEMODE);
  write_at(file.get(), 0, first_line(kIndexFile) + frame(record.bytes()), "the view's index");
  // A plain rename would have ext4 write the file to disk at once, which a volatile layer has no use for.
  if (::renameat2(folder_, kIndexDraft, folder_, kIndexFile, RENAME_EXCHANGE) == 0) {
    ::unlinkat(folder_, kIndexDraft, 0);
  } else {
    base::check(::renameat(folder_, kIndexDraft, folder_, kIndexFile), "replace the view's index");
  }
  dirty = false;
}

void Index::set_since(std::int64_t since) {
  since_ = since;
  const base::Fd file = base::open_at(folder_, kSinceFile, O_WRONLY | O_CREAT | O_NOFOLLOW, DEFFILEMODE);
  write_at(file.get(), 0, first_line(kSinceFile) + frame_of(since_), "the view's notes");
}

}  // namespace pinfold::changes
