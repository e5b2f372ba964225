#include "audit/log_file.hpp"

#include <zstd.h>

#include <algorithm>

#include "audit/record.hpp"
#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::audit {
namespace {

constexpr std::size_t kSeqDigits = 12;
constexpr std::size_t kPieceBytes = 128 << 10;
constexpr std::string_view kPlain = ".jsonl";

std::size_t read_at(int file, std::uint64_t offset, char* into, std::size_t wanted) {
  return static_cast<std::size_t>(
      base::check(::pread(file, into, wanted, static_cast<off_t>(offset)), "read the log"));
}

std::string piece_at(int file, std::uint64_t offset, std::size_t wanted) {
  std::string piece(wanted, '\0');
  piece.resize(read_at(file, offset, piece.data(), wanted));
  return piece;
}

std::size_t checked(std::size_t result) {
  if (::ZSTD_isError(result) != 0)
    throw base::Failure(base::Cause::kHost, std::string("compress the log: ") + ::ZSTD_getErrorName(result));
  return result;
}

void check_copy(int plain, int compressed) {
  LogFile copy(base::Fd(base::check(::fcntl(compressed, F_DUPFD_CLOEXEC, 0), "dup")));
  std::uint64_t offset = 0;
  for (std::string piece; copy.read_more(offset, kPieceBytes, piece); piece.clear()) {
    if (piece != piece_at(plain, offset, piece.size())) break;
    offset += piece.size();
  }
  if (offset != static_cast<std::uint64_t>(base::status_of(plain).st_size))
    throw base::Failure(base::Cause::kHost, "compress the log: the copy differs");
}

}  // namespace

std::string file_name_for(std::uint64_t first_seq) {
  std::string name = std::to_string(first_seq);
  return name.insert(0, kSeqDigits - std::min(name.size(), kSeqDigits), '0').append(kPlain);
}

std::vector<std::string> log_files(int folder) {
  std::vector<std::string> names = base::list_folder(folder);
  for (std::string& name : names) {
    if (name.ends_with(kCompressed)) name.erase(name.rfind(kCompressed));
  }
  std::erase_if(names, [](const std::string& name) { return !name.ends_with(kPlain); });
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  return names;
}

bool is_numbered(const std::string& name) {
  return name.find_first_not_of("0123456789") == name.find(kPlain);
}

// The compressed file gets its name before the plain one loses its own, so this order cannot miss both.
LogFile::LogFile(int folder, const std::string& name)
    : name_(name), file_(::openat(folder, name.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
  if (file_) return;
  if (errno != ENOENT) throw base::Failure(errno, "open", name);
  *this = LogFile(base::open_at(folder, name + kCompressed, O_RDONLY | O_NONBLOCK));
  name_ = name + kCompressed;
}

LogFile::LogFile(base::Fd compressed)
    : file_(std::move(compressed)), decompressor_(::ZSTD_createDCtx(), ::ZSTD_freeDCtx) {
  if (!decompressor_) throw std::bad_alloc();
}

bool LogFile::read_more(std::uint64_t offset, std::size_t wanted, std::string& into) {
  const std::size_t had = into.size();
  into.resize(had + wanted);
  std::size_t count = 0;
  try {
    count = decompressor_ ? decompress(into.data() + had, wanted)
                          : read_at(fd(), offset, into.data() + had, wanted);
  } catch (const base::Failure&) {
    into.resize(had);
    throw;
  }
  if (!decompressor_) position_ = offset + count;
  into.resize(had + count);
  return count > 0;
}

std::size_t LogFile::decompress(char* into, std::size_t wanted) {
  ZSTD_outBuffer output{into, wanted, 0};
  while (output.pos == 0) {
    if (input_used_ == input_.size()) {
      input_ = piece_at(fd(), position_, kPieceBytes);
      input_used_ = 0;
      position_ += input_.size();
      if (input_.empty() && frame_is_whole_) break;
    }
    ZSTD_inBuffer input{input_.data(), input_.size(), input_used_};
    const std::size_t result = ::ZSTD_decompressStream(decompressor_.get(), &output, &input);
    input_used_ = input.pos;
    frame_is_whole_ = result == 0;
    const bool failed = ::ZSTD_isError(result) != 0;
    if (failed || (input_.empty() && output.pos == 0 && !frame_is_whole_)) {
      throw base::Failure(base::Cause::kInvalid,
                          "the log's file " + name_ +
                              " is damaged: " + (failed ? ::ZSTD_getErrorName(result) : "it is cut short"));
    }
  }
  return output.pos;
}

std::optional<FileStart> start_of(int folder, const std::string& name) try {
  constexpr std::size_t kShortRecordBytes = 4096;
  std::string bytes;
  LogFile(folder, name).read_more(0, kShortRecordBytes, bytes);
  const auto record = parse_record(std::string_view(bytes).substr(0, bytes.find('\n')));
  if (!record) return std::nullopt;
  return FileStart{record->seq, std::string(record->time), std::string(record->prev)};
} catch (const base::Failure& failure) {
  if (failure.cause() != base::Cause::kInvalid) throw;
  return std::nullopt;
}

void compress(int plain, int into) {
  const std::shared_ptr<ZSTD_CCtx> compressor(::ZSTD_createCCtx(), ::ZSTD_freeCCtx);
  if (!compressor) throw std::bad_alloc();
  checked(::ZSTD_CCtx_setParameter(compressor.get(), ZSTD_c_checksumFlag, 1));
  std::string room(::ZSTD_CStreamOutSize(), '\0');
  std::uint64_t offset = 0;
  for (bool last = false; !last;) {
    const std::string piece = piece_at(plain, offset, kPieceBytes);
    offset += piece.size();
    last = piece.empty();
    ZSTD_inBuffer input{piece.data(), piece.size(), 0};
    for (bool done = false; !done;) {
      ZSTD_outBuffer output{room.data(), room.size(), 0};
      const std::size_t unwritten = checked(
          ::ZSTD_compressStream2(compressor.get(), &output, &input, last ? ZSTD_e_end : ZSTD_e_continue));
      base::write_all(into, std::string_view(room).substr(0, output.pos), "the log's compressed file");
      done = last ? unwritten == 0 : input.pos == input.size;
    }
  }
  check_copy(plain, into);
}

}  // namespace pinfold::audit
