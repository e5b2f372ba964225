// Takes secrets out of text before it is logged.
#pragma once

#include <memory>
#include <string>
#include <vector>

namespace re2 {
class RE2;
}

namespace pinfold::policy {

class Redactor {
 public:
  Redactor() = default;
  /// Throws `base::Failure` for a bad pattern. RE2 takes time in proportion to the text, whatever the
  /// pattern.
  /// With `common`, the common forms of secrets go too.
  explicit Redactor(const std::vector<std::string>& patterns, bool common = false);

  [[nodiscard]] bool empty() const { return patterns_.empty() && !common_; }
  /// Replaces each match; of a pattern that has groups, only what they matched.
  [[nodiscard]] std::string redact(const std::string& text) const;
  /// Each word alone and all of them joined by spaces, so that "--password (\S+)" works on an argv too.
  [[nodiscard]] std::vector<std::string> redact(std::vector<std::string> words) const;
  /// For a label, whose name may be what shows that its value is a secret.
  [[nodiscard]] std::string redact(const std::string& name, const std::string& value) const;

 private:
  /// Sets the flag, from `offset` on, of each secret byte.
  void mark(const std::string& text, std::vector<bool>& secret, std::size_t offset) const;

  std::vector<std::shared_ptr<const re2::RE2>> patterns_;
  bool common_ = false;
};

}  // namespace pinfold::policy
