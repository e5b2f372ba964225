#pragma once

#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace pinfold::base {

class Sha256 {
 public:
  /// Has OpenSSL read whatever it needs from disk, for a process that is about to lose its file system.
  static void load();

  Sha256();
  void update(std::string_view bytes);
  /// Returns the hash of all the bytes so far, in lower-case hex.
  [[nodiscard]] std::string hex() const;

 private:
  using Context = std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)>;
  Context context_;
};

std::string sha256_of(std::string_view bytes);

}  // namespace pinfold::base
