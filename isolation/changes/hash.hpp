// SHA-256 by OpenSSL's low-level functions, which need no set-up and add little to a static program.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <openssl/sha.h>

namespace pinfold::changes {

class Sha256 {
 public:
  Sha256();
  void update(std::string_view bytes);
  /// Returns the 32 bytes of the hash.
  std::string finish();

 private:
  SHA256_CTX context_{};
};

std::string sha256_of(std::string_view bytes);
std::string hex_of(std::string_view bytes);

/// The hash of a file, which is given as its blocks that are not all zeros.
///
/// It is the plain SHA-256, unless the other blocks come to more than `kMostHashedZeros`. A sparse file can
/// be so long that hashing it would take hours, so from there on only the place of each gap is hashed. The
/// result depends on the content alone, and not on which zeros the file system stores.
class ContentHash {
 public:
  static constexpr std::uint64_t kMostHashedZeros = 256 << 20;

  void add(std::uint64_t offset, std::string_view bytes);
  std::string finish(std::uint64_t size);

 private:
  void add_zeros_up_to(std::uint64_t offset);

  Sha256 content_;
  Sha256 gaps_;
  bool has_gaps_ = false;
  std::uint64_t end_ = 0;
  std::uint64_t zeros_ = 0;
};

}  // namespace pinfold::changes
