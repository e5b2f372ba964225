// The signed statement of which records the policy has had deleted. Without it, a log that does not start at
// record 1 has lost files.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "audit/key.hpp"

namespace pinfold::audit {

inline constexpr const char* kRetirementFile = "retired";

struct Retirement {
  /// It is 1 unless some record before it was missing, and so was never retired.
  std::uint64_t from = 1;
  std::uint64_t first_kept = 1;
  /// That of the record before `first_kept`.
  std::string hash;
  std::string time;
  std::string signature{};

  [[nodiscard]] std::string signed_text() const;
  /// The file's content.
  [[nodiscard]] std::string signed_by(const Key& key) const;
  [[nodiscard]] bool is_signed_by(const Key& key) const { return key.verifies(signed_text(), signature); }
  /// Whether it accounts for a log that starts with this record.
  [[nodiscard]] bool explains_start_at(std::uint64_t seq) const { return from == 1 && seq <= first_kept; }
};

/// Nothing if there is no statement, or none that can be read. Its signature is not checked.
std::optional<Retirement> read_retirement(int folder);

}  // namespace pinfold::audit
