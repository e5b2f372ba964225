// Ed25519, with keys and signatures in hex.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "audit/record.hpp"

struct evp_pkey_st;

namespace pinfold::audit {

class Key {
 public:
  /// Each throws unless it is given 64 hex digits.
  static Key from_secret(std::string_view hex);
  static Key from_public(std::string_view hex);

  [[nodiscard]] const std::string& public_hex() const { return public_; }
  /// The members that make `record` a checkpoint.
  [[nodiscard]] std::string sign(const Record& record) const;
  [[nodiscard]] bool has_signed(const Record& checkpoint) const;
  [[nodiscard]] std::string signature_of(std::string text) const;
  [[nodiscard]] bool verifies(std::string text, std::string_view signature_hex) const;

 private:
  explicit Key(evp_pkey_st* key);
  [[nodiscard]] std::string before_signature() const;

  std::shared_ptr<evp_pkey_st> key_;
  std::string public_;
};

}  // namespace pinfold::audit
