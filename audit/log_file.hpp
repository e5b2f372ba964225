// The log's files, which are plain or compressed.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.hpp"

struct ZSTD_DCtx_s;

namespace pinfold::audit {

// These names are in the state folder.
inline constexpr const char* kFolder = "audit";
inline constexpr const char* kSecretKeyFile = "audit.key";
// These names are in the log's folder.
inline constexpr const char* kPublicKeyFile = "public.key";
inline constexpr const char* kLockFile = "lock";
inline constexpr const char* kWritersFolder = "writers";
inline constexpr const char* kPoliciesFolder = "policies";

/// A compressed file has this after its name. Code always names a file without it.
inline constexpr const char* kCompressed = ".zst";

std::string file_name_for(std::uint64_t first_seq);
/// Every *.jsonl, compressed or not, in order.
std::vector<std::string> log_files(int folder);
/// Whether a daemon could have given a file that name.
bool is_numbered(const std::string& name);

class LogFile {
 public:
  LogFile(int folder, const std::string& name);
  /// For compressed bytes that have no name in the log yet.
  explicit LogFile(base::Fd compressed);

  /// Appends up to `wanted` bytes from `offset`, and returns whether there were any. A compressed file must
  /// be read in order. If it is damaged, this throws `Cause::kInvalid`.
  bool read_more(std::uint64_t offset, std::size_t wanted, std::string& into);
  [[nodiscard]] bool is_compressed() const { return decompressor_ != nullptr; }
  [[nodiscard]] int fd() const { return file_.get(); }
  /// How far it has been read, in bytes on the disk.
  [[nodiscard]] std::uint64_t position() const { return position_; }

 private:
  std::size_t decompress(char* into, std::size_t wanted);

  std::string name_;
  base::Fd file_;
  std::shared_ptr<ZSTD_DCtx_s> decompressor_;
  std::string input_;
  std::size_t input_used_ = 0;
  std::uint64_t position_ = 0;
  bool frame_is_whole_ = false;
};

/// What a file's first record says of the chain.
struct FileStart {
  std::uint64_t seq = 0;
  std::string time;
  std::string prev;
};

/// Nothing if the file does not start with a short record, as each does that a daemon made.
std::optional<FileStart> start_of(int folder, const std::string& name);

/// Writes the compressed form of `plain`, and checks that it gives the same bytes back.
void compress(int plain, int into);

}  // namespace pinfold::audit
