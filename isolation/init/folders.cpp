#include "isolation/init/folders.hpp"

#include "base/files.hpp"
#include "base/folder_draft.hpp"
#include "base/folder_packer.hpp"
#include "isolation/init/files.hpp"
#include "isolation/init/workspace.hpp"

namespace pinfold::init {
namespace {

void add_all(int source, base::FolderDraft& draft) {
  std::string buffer(64 << 10, '\0');
  for (off_t offset = 0;;) {
    const ssize_t count =
        base::check(::pread(source, buffer.data(), buffer.size(), offset), "read the archive");
    if (count == 0) return;
    draft.add({buffer.data(), static_cast<std::size_t>(count)});
    offset += count;
  }
}

/// Returns false if the sandbox is being stopped.
bool unpack(int channel, const WriteFile& request, int source, const Context& context) {
  const Bound bound(request.location.native);
  const std::string path = enter_for(request.path, request.location, context);
  bound.check(nearest_existing(path), path);
  // A folder then has its mode from the start. A later chmod would cost it an inherited set-gid bit.
  ::umask(0);
  const OpenDrafts::Holder holder(*context.open_drafts);
  base::FolderDraft draft(path, {.file_bytes = request.file_bytes.value_or(UINT64_MAX)});
  bound.check(path_of(draft.root()), path);
  add_all(source, draft);
  for (bool more = request.more; more;) {
    send_event(channel, Transferred{});
    if (!context.open_drafts->await_request(channel)) return false;
    const auto [next, next_source] = next_piece(channel, request);
    add_all(next_source.get(), draft);
    more = next.more;
  }
  draft.commit();
  return true;
}

}  // namespace

Transferred read_folder(int channel, const ReadFile& request, int pipe, const Context& context) try {
  const Bound bound(request.location.native);
  const std::string path = enter_for(request.path, request.location, context);
  bound.check(nearest_existing(path), path);
  base::Fd folder = base::open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
  bound.check(path_of(folder.get()), path);
  base::FolderPacker packer(std::move(folder), path);
  base::write_all(pipe, packer.next(request.max_bytes), "the archive");
  while (!packer.ended()) {
    send_event(channel, Transferred{});
    const auto [next, next_pipe] = next_piece(channel, request);
    base::write_all(next_pipe.get(), packer.next(next.max_bytes), "the archive");
  }
  return {.eof = true, .left_out = packer.left_out()};
} catch (const base::Failure& failure) {
  throw failure.blaming_caller();
}

Transferred write_folder(int channel, const WriteFile& request, int source, const Context& context) try {
  base::codec::require(context.open_drafts != nullptr);
  // To the supervisor, a reaper that a stop has ended says nothing more.
  if (!unpack(channel, request, source, context)) ::_exit(0);
  return {.eof = true};
} catch (const base::Failure& failure) {
  throw failure.blaming_caller();
}

}  // namespace pinfold::init
