#include "isolation/init/files.hpp"

#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/vfs.h>

#include <algorithm>

#include "base/files.hpp"
#include "isolation/init/user.hpp"
#include "isolation/init/workspace.hpp"

namespace pinfold::init {
namespace {

using base::check;
using base::Failure;

constexpr std::size_t kBufferBytes = 64 << 10;

/// Enters the place. Returns the folder that the path must lie within.
std::string enter(const Place& place, bool workspace_only, const Context& context) {
  std::string bound = workspace_only || place.native ? nearest_existing(".") : "/";
  act_as(place.user, context.own_user);
  enter_cwd(place.cwd, place.native);
  return bound;
}

void check_within(const std::string& real_path, const std::string& bound, const std::string& path) {
  if (!base::is_within(real_path, bound))
    throw Failure(base::Cause::kOutsideWorkspace, path + " is outside the workspace");
}

/// Opening a FIFO or a device can block or have effects, so the kind is looked at first, and again
/// afterwards.
base::Fd open_regular(const std::string& path, int flags, const std::string& bound) {
  const auto check_kind = [&](mode_t mode) {
    if (S_ISDIR(mode)) throw Failure(EISDIR, "open", path);
    if (!S_ISREG(mode)) throw Failure(EINVAL, "open", path).with_remedy("It is not a regular file");
  };
  check_within(nearest_existing(path), bound, path);
  struct stat status{};
  if (::stat(path.c_str(), &status) == 0) {
    check_kind(status.st_mode);
  } else if (bound != "/") {
    flags |= O_NOFOLLOW;  // A dangling link would have the file made wherever it points.
  }
  base::Fd file = base::open_at(AT_FDCWD, path, flags | O_NONBLOCK | O_NOCTTY, 0666);
  check_kind(base::status_of(file.get()).st_mode);
  if (bound != "/") check_within(path_of(file.get()), bound, path);
  return file;
}

void make_parents(const std::string& path, const std::string& bound) {
  for (std::size_t slash = 0; (slash = path.find('/', slash + 1)) != std::string::npos;) {
    const std::string folder = path.substr(0, slash);
    if (base::exists_at(AT_FDCWD, folder)) continue;
    check_within(nearest_existing(folder), bound, path);
    if (::mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST) throw Failure(errno, "mkdir", folder);
  }
}

/// Returns whether it reached the end of `from`.
bool copy(int from, std::uint64_t offset, std::uint64_t max_bytes, int to, const std::string& path) {
  std::string buffer(kBufferBytes, '\0');
  for (;;) {
    const auto count = static_cast<std::size_t>(
        check(::pread(from, buffer.data(), buffer.size(), static_cast<off_t>(offset)), "read", path));
    base::write_all(to, std::string_view(buffer).substr(0, std::min<std::uint64_t>(count, max_bytes)), path);
    if (count == 0 || count > max_bytes) return count == 0;
    offset += count;
    max_bytes -= count;
  }
}

std::uint64_t size_of(const base::Fd& file) {
  return static_cast<std::uint64_t>(base::status_of(file.get()).st_size);
}

}  // namespace

Transferred read_file(const ReadFile& request, int pipe, const Context& context) try {
  const base::Fd file =
      open_regular(request.path, O_RDONLY, enter(request.place, request.workspace_only, context));
  const bool eof = copy(file.get(), request.offset, request.max_bytes, pipe, request.path);
  return {size_of(file), eof};
} catch (const Failure& failure) {
  throw failure.blaming_caller();
}

Transferred write_file(const WriteFile& request, int source, const Context& context) try {
  // The keeper serves only this, and has every signal blocked, so a write past the limit just fails.
  if (request.file_bytes) {
    const rlimit limit{*request.file_bytes, *request.file_bytes};
    base::check(::setrlimit(RLIMIT_FSIZE, &limit), "setrlimit");
  }
  const std::string bound = enter(request.place, false, context);
  make_parents(request.path, bound);
  const base::Fd file =
      open_regular(request.path, O_WRONLY | O_CREAT | (request.offset ? 0 : O_APPEND), bound);
  // A link could lead to this process's own memory.
  struct statfs system{};
  if (check(::fstatfs(file.get(), &system), "statfs") == 0 && system.f_type == PROC_SUPER_MAGIC)
    throw Failure(EACCES, "write", request.path);
  if (request.mode) check(::fchmod(file.get(), *request.mode), "chmod", request.path);
  if (request.offset == 0U) check(::ftruncate(file.get(), 0), "truncate", request.path);
  check(::lseek(file.get(), static_cast<off_t>(request.offset.value_or(0)), SEEK_SET), "seek in",
        request.path);
  copy(source, 0, UINT64_MAX, file.get(), request.path);
  return {size_of(file), true};
} catch (const Failure& failure) {
  throw failure.blaming_caller();
}

}  // namespace pinfold::init
