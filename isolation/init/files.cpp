#include "isolation/init/files.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>

#include "base/files.hpp"
#include "isolation/init/draft.hpp"
#include "isolation/init/user.hpp"
#include "isolation/init/workspace.hpp"

namespace pinfold::init {
namespace {

using base::check;
using base::Failure;

constexpr std::size_t kBufferBytes = 64 << 10;

/// Opening a FIFO or a device can block or have effects, so the kind is looked at first, and again
/// afterwards.
base::Fd open_regular(const std::string& path, int flags, const Bound& bound) {
  const auto check_kind = [&](mode_t mode) {
    if (S_ISDIR(mode)) throw Failure(EISDIR, "open", path);
    if (!S_ISREG(mode)) throw Failure(EINVAL, "open", path).with_remedy("It is not a regular file");
  };
  bound.check(nearest_existing(path), path);
  struct stat status{};
  if (::stat(path.c_str(), &status) == 0) check_kind(status.st_mode);
  base::Fd file = base::open_at(AT_FDCWD, path, flags | O_NONBLOCK | O_NOCTTY);
  check_kind(base::status_of(file.get()).st_mode);
  if (bound) bound.check(path_of(file.get()), path);
  return file;
}

void make_parents(const std::string& path, const Bound& bound) {
  for (std::size_t slash = 0; (slash = path.find('/', slash + 1)) != std::string::npos;) {
    const std::string folder = path.substr(0, slash);
    if (base::exists_at(AT_FDCWD, folder)) continue;
    bound.check(nearest_existing(folder), path);
    if (::mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST) throw Failure(errno, "mkdir", folder);
  }
}

/// Gives the pipe the file's own pages, and returns how many bytes that was. Whatever stops it, `copy` goes
/// on from there, and reports any failure.
std::uint64_t splice_some(int from, std::uint64_t offset, std::uint64_t bytes, int pipe) {
  std::uint64_t moved = 0;
  while (moved < bytes) {
    auto position = static_cast<loff_t>(offset + moved);
    const ssize_t count = ::splice(from, &position, pipe, nullptr, bytes - moved, 0);
    if (count <= 0) break;
    moved += static_cast<std::uint64_t>(count);
  }
  return moved;
}

/// Returns whether it reached the end of `from`.
bool copy(int from, std::uint64_t offset, std::uint64_t max_bytes, int to, const std::string& path) {
  static std::array<char, kBufferBytes> buffer;
  for (;;) {
    // One byte more than is wanted shows whether those are the last.
    const std::size_t wanted = std::min<std::uint64_t>(buffer.size() - 1, max_bytes) + 1;
    const auto count = static_cast<std::size_t>(
        check(::pread(from, buffer.data(), wanted, static_cast<off_t>(offset)), "read", path));
    base::write_all(to, {buffer.data(), std::min<std::uint64_t>(count, max_bytes)}, path);
    if (count == 0 || count > max_bytes) return count == 0;
    offset += count;
    max_bytes -= count;
  }
}

std::uint64_t size_of(const base::Fd& file) {
  return static_cast<std::uint64_t>(base::status_of(file.get()).st_size);
}

/// Returns where a file that does not exist would be made.
std::string past_dangling_links(std::string path, const Bound& bound) {
  constexpr int kMaxLinks = 40;
  for (int links = 0; base::exists_at(AT_FDCWD, path); ++links) {
    // Where there is a bound, a dangling link would have the file made wherever it points.
    if (bound || links == kMaxLinks) throw Failure(ELOOP, "open", path);
    const std::string target = base::read_link(AT_FDCWD, path);
    path.replace(target.starts_with('/') ? 0 : path.rfind('/') + 1, std::string::npos, target);
  }
  return path;
}

Draft draft_for(const std::string& path, const Bound& bound) {
  make_parents(path, bound);
  bound.check(nearest_existing(path), path);
  base::Fd existing;
  if (::access(path.c_str(), F_OK) == 0 || errno != ENOENT) {
    existing = open_regular(path, O_WRONLY, bound);
    // A link could lead to this process's own memory.
    struct statfs system{};
    if (check(::fstatfs(existing.get(), &system), "statfs") == 0 && system.f_type == PROC_SUPER_MAGIC)
      throw Failure(EACCES, "write", path);
  }
  const std::string real = existing ? path_of(existing.get()) : past_dangling_links(path, bound);
  const std::size_t name = real.rfind('/') + 1;
  base::Fd folder = base::open_at(AT_FDCWD, real.substr(0, name) + ".", O_PATH | O_DIRECTORY);
  bound.check(path_of(folder.get()), path);
  return {std::move(folder), real.substr(name), std::move(existing)};
}

}  // namespace

std::string enter_for(const std::string& path, const TaskLocation& location, const Context& context) {
  ::umask(location.umask);
  const CallersPaths paths(location, act_as(location.user, context.own_user));
  paths.enter_cwd();
  return paths.resolve(path);
}

Transferred read_file(const ReadFile& request, int pipe, const Context& context) try {
  const Bound bound(request.workspace_only || request.location.native);
  const base::Fd file = open_regular(enter_for(request.path, request.location, context), O_RDONLY, bound);
  const std::uint64_t size = size_of(file);
  const std::uint64_t expected = std::min(request.max_bytes, size - std::min(size, request.offset));
  const std::uint64_t moved =
      expected > kBufferBytes ? splice_some(file.get(), request.offset, expected, pipe) : 0;
  const bool eof = copy(file.get(), request.offset + moved, request.max_bytes - moved, pipe, request.path);
  return {size_of(file), eof};
} catch (const Failure& failure) {
  throw failure.blaming_caller();
}

Transferred write_file(int channel, const WriteFile& request, int source, const Context& context) try {
  // The reaper serves only this, and has every signal blocked, so a write past the limit just fails.
  if (request.file_bytes) {
    const rlimit limit{*request.file_bytes, *request.file_bytes};
    base::check(::setrlimit(RLIMIT_FSIZE, &limit), "setrlimit");
  }
  const Bound bound(request.location.native);
  Draft draft = draft_for(enter_for(request.path, request.location, context), bound);
  std::uint64_t bytes = draft.add(source);
  std::optional<std::uint32_t> mode = request.mode;
  for (bool more = request.more; more;) {
    send_event(channel, Transferred{bytes, false});
    const auto [chunk, next_source] = next_piece(channel, request);
    bytes = draft.add(next_source.get());
    if (chunk.mode) mode = chunk.mode;
    more = chunk.more;
  }
  return {draft.commit(request.offset, mode), true};
} catch (const Failure& failure) {
  throw failure.blaming_caller();
}

}  // namespace pinfold::init
