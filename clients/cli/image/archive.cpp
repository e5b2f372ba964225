#include "clients/cli/image/archive.hpp"

#include <poll.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/tar.hpp"
#include "pinfold/error.hpp"

namespace pinfold::image {
namespace {

constexpr std::uint64_t kPieceBytes = 512 << 10;

std::string read_piece(int file, std::uint64_t most, const std::string& path) {
  std::string piece(most, '\0');
  ssize_t count = 0;
  while ((count = ::read(file, piece.data(), piece.size())) < 0 && (errno == EAGAIN || errno == EINTR)) {
    pollfd input{file, POLLIN, 0};
    ::poll(&input, 1, -1);
  }
  piece.resize(static_cast<std::size_t>(base::check(count, "read", path)));
  return piece;
}

}  // namespace

Archive Archive::at(const std::string& path) try {
  Archive archive;
  if (path == "-") {
    if (::isatty(STDIN_FILENO) == 1)
      throw Error(ErrorCode::kInvalidRequest, "stdin is a terminal: pipe an archive in, or name its file");
    archive.source = "stdin";
    archive.add_whole(base::Fd(base::check(::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), "read stdin")),
                      "stdin");
    return archive;
  }
  base::Fd file = base::open_at(AT_FDCWD, path, O_RDONLY);
  archive.source = std::filesystem::absolute(path);
  if (S_ISDIR(base::status_of(file.get()).st_mode)) {
    archive.add_layout(path);
  } else {
    archive.add_whole(std::move(file), path);
  }
  return archive;
} catch (const base::Failure& failure) {
  throw failure.blaming_caller();
}

void Archive::add_layout(const std::string& folder) {
  if (!base::exists_at(AT_FDCWD, folder + "/oci-layout")) {
    throw Error(ErrorCode::kInvalidRequest,
                "the folder " + folder +
                    " is no OCI layout, as it has no file oci-layout. For a root file system, use "
                    "`tar -C FOLDER -c . | pinfold image import - NAME`");
  }
  add_file("oci-layout", folder + "/oci-layout");
  add_file("index.json", folder + "/index.json");
  // A layout may hold more blobs than a process may have open.
  for (const auto& blob : std::filesystem::recursive_directory_iterator(folder + "/blobs")) {
    if (!blob.is_regular_file()) continue;
    add_member(blob.path().lexically_relative(folder), {.path = blob.path(), .left = blob.file_size()});
  }
  end_members();
}

void Archive::add_whole(base::Fd file, const std::string& path) {
  const struct stat status = base::status_of(file.get());
  Part part{.path = path};
  if (S_ISREG(status.st_mode)) {
    const off_t position = base::check(::lseek(file.get(), 0, SEEK_CUR), "read", path);
    part.left = static_cast<std::uint64_t>(std::max<off_t>(status.st_size - position, 0));
  }
  part.file = std::move(file);
  add_part(std::move(part));
}

void Archive::add_text(const std::string& name, const std::string& text) {
  add_member(name, {.text = text, .left = text.size()});
}

void Archive::add_file(const std::string& name, const std::string& path) {
  base::Fd file = base::open_at(AT_FDCWD, path, O_RDONLY);
  const auto size = static_cast<std::uint64_t>(base::status_of(file.get()).st_size);
  add_member(name, {.path = path, .file = std::move(file), .left = size});
}

void Archive::end_members() { add_part({.text = base::tar_end()}); }

void Archive::add_member(const std::string& name, Part content) {
  const std::uint64_t size = content.left.value();
  add_part({.text = base::tar_header({.name = name, .mode = 0644, .size = size})});
  add_part(std::move(content));
  add_part({.text = base::tar_padding(size)});
}

void Archive::add_part(Part part) {
  if (part.path.empty()) part.left = part.text.size();
  size_ = size_ && part.left ? std::optional(*size_ + *part.left) : std::nullopt;
  parts_.push_back(std::move(part));
}

std::string Archive::next() {
  for (; !parts_.empty(); parts_.pop_front()) {
    Part& part = parts_.front();
    if (!part.text.empty()) return std::exchange(part.text, {});
    if (part.path.empty() || part.left == 0U) continue;
    if (!part.file) part.file = base::open_at(AT_FDCWD, part.path, O_RDONLY);
    std::string piece =
        read_piece(part.file.get(), std::min(part.left.value_or(kPieceBytes), kPieceBytes), part.path);
    if (part.left && piece.empty())
      throw Error(ErrorCode::kInvalidRequest, part.path + " became shorter while it was being read");
    if (part.left) *part.left -= piece.size();
    if (!piece.empty()) return piece;
  }
  return {};
}

}  // namespace pinfold::image
