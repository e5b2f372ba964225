#include "base/sha256.hpp"

#include <array>

#include <openssl/evp.h>

#include "base/base64.hpp"
#include "base/error.hpp"

namespace pinfold::base {
namespace {

void must(int result) {
  if (result != 1) throw Failure(Cause::kHost, "OpenSSL cannot compute SHA-256");
}

const EVP_MD* algorithm() {
  static const EVP_MD* const kFetched = ::EVP_MD_fetch(nullptr, "SHA256", nullptr);
  return kFetched;
}

}  // namespace

void Sha256::load() { (void)Sha256().hex(); }

Sha256::Sha256() : context_(::EVP_MD_CTX_new(), ::EVP_MD_CTX_free) {
  must(context_ ? ::EVP_DigestInit_ex(context_.get(), algorithm(), nullptr) : 0);
}

void Sha256::update(std::string_view bytes) {
  must(::EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()));
}

std::string Sha256::hex() const {
  const Context copy(::EVP_MD_CTX_new(), ::EVP_MD_CTX_free);
  std::array<unsigned char, 32> digest{};
  must(copy ? ::EVP_MD_CTX_copy_ex(copy.get(), context_.get()) : 0);
  must(::EVP_DigestFinal_ex(copy.get(), digest.data(), nullptr));
  return to_hex({reinterpret_cast<const char*>(digest.data()), digest.size()});
}

std::string sha256_of(std::string_view bytes) {
  std::array<unsigned char, 32> digest{};
  must(::EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, algorithm(), nullptr));
  return to_hex({reinterpret_cast<const char*>(digest.data()), digest.size()});
}

}  // namespace pinfold::base
