#include "audit/key.hpp"

#include <openssl/evp.h>

#include "base/base64.hpp"
#include "base/error.hpp"

namespace pinfold::audit {
namespace {

constexpr std::size_t kKeyBytes = 32;
constexpr std::size_t kSignatureBytes = 64;

using Context = std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)>;

unsigned char* raw(std::string& bytes) { return reinterpret_cast<unsigned char*>(bytes.data()); }

void must(bool succeeded) {
  if (!succeeded) throw base::Failure(base::Cause::kHost, "OpenSSL cannot use Ed25519");
}

std::string key_bytes(std::string_view hex) {
  std::string bytes = base::from_hex(hex).value_or("");
  if (bytes.size() != kKeyBytes)
    throw base::Failure(base::Cause::kInvalid, "a key of the log must be 64 hex digits");
  return bytes;
}

}  // namespace

Key::Key(EVP_PKEY* key) : key_(key, ::EVP_PKEY_free) {
  std::string bytes(kKeyBytes, '\0');
  std::size_t size = bytes.size();
  must(key != nullptr && ::EVP_PKEY_get_raw_public_key(key, raw(bytes), &size) == 1);
  public_ = base::to_hex(bytes);
}

Key Key::from_secret(std::string_view hex) {
  std::string bytes = key_bytes(hex);
  return Key(::EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr, raw(bytes), bytes.size()));
}

Key Key::from_public(std::string_view hex) {
  std::string bytes = key_bytes(hex);
  return Key(::EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, nullptr, raw(bytes), bytes.size()));
}

std::string Key::before_signature() const {
  return std::string(R"("key":")").append(public_).append(R"(","signature":")");
}

std::string Key::signature_of(std::string text) const {
  const Context context(::EVP_MD_CTX_new(), ::EVP_MD_CTX_free);
  std::string signature(kSignatureBytes, '\0');
  std::size_t size = signature.size();
  must(context && ::EVP_DigestSignInit(context.get(), nullptr, nullptr, nullptr, key_.get()) == 1 &&
       ::EVP_DigestSign(context.get(), raw(signature), &size, raw(text), text.size()) == 1);
  return base::to_hex(signature);
}

bool Key::verifies(std::string text, std::string_view signature_hex) const {
  std::string signature = base::from_hex(signature_hex).value_or("");
  const Context context(::EVP_MD_CTX_new(), ::EVP_MD_CTX_free);
  must(context && ::EVP_DigestVerifyInit(context.get(), nullptr, nullptr, nullptr, key_.get()) == 1);
  return ::EVP_DigestVerify(context.get(), raw(signature), signature.size(), raw(text), text.size()) == 1;
}

std::string Key::sign(const Record& record) const {
  return before_signature().append(signature_of(signed_text(record))).append("\"");
}

bool Key::has_signed(const Record& checkpoint) const {
  const std::string before = before_signature();
  const std::string_view members = checkpoint.members;
  return members.starts_with(before) && members.size() == before.size() + (2 * kSignatureBytes) + 1 &&
         verifies(signed_text(checkpoint), members.substr(before.size(), 2 * kSignatureBytes));
}

}  // namespace pinfold::audit
