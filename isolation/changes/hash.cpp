#include "isolation/changes/hash.hpp"

#include <algorithm>
#include <array>

namespace pinfold::changes {

Sha256::Sha256() { ::SHA256_Init(&context_); }

void Sha256::update(std::string_view bytes) { ::SHA256_Update(&context_, bytes.data(), bytes.size()); }

std::string Sha256::finish() {
  std::string hash(SHA256_DIGEST_LENGTH, '\0');
  ::SHA256_Final(reinterpret_cast<unsigned char*>(hash.data()), &context_);
  return hash;
}

std::string sha256_of(std::string_view bytes) {
  Sha256 hash;
  hash.update(bytes);
  return hash.finish();
}

std::string hex_of(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string hex;
  for (const char byte : bytes) {
    hex.push_back(kDigits[static_cast<unsigned char>(byte) >> 4]);
    hex.push_back(kDigits[static_cast<unsigned char>(byte) & 0xF]);
  }
  return hex;
}

void ContentHash::add(std::uint64_t offset, std::string_view bytes) {
  add_zeros_up_to(offset);
  content_.update(bytes);
  end_ += bytes.size();
}

std::string ContentHash::finish(std::uint64_t size) {
  add_zeros_up_to(size);
  return has_gaps_ ? sha256_of(content_.finish() + gaps_.finish()) : content_.finish();
}

void ContentHash::add_zeros_up_to(std::uint64_t offset) {
  static constexpr std::array<char, 4096> kZeros{};
  if (offset <= end_) return;
  if (offset - end_ > kMostHashedZeros - zeros_) {
    gaps_.update(std::to_string(end_) + "-" + std::to_string(offset) + "\n");
    has_gaps_ = true;
    end_ = offset;
  }
  while (end_ < offset) {
    const std::size_t count = std::min<std::uint64_t>(kZeros.size(), offset - end_);
    content_.update({kZeros.data(), count});
    end_ += count;
    zeros_ += count;
  }
}

}  // namespace pinfold::changes
