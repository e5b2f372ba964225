#include "supervisor/output/sha256.hpp"

#include <array>

#include <fmt/format.h>
#include <openssl/evp.h>

#include "base/error.hpp"

namespace pinfold::supervisor {
namespace {

void must(int result) {
  if (result != 1) throw base::Failure(base::Cause::kHost, "OpenSSL cannot compute SHA-256");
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
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace pinfold::supervisor
