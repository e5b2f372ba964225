// Whether a log is as it was written.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "audit/key.hpp"
#include "audit/retirement.hpp"

namespace pinfold::audit {

struct Evidence {
  Key key;
  /// Checkpoint lines that were kept elsewhere.
  std::vector<std::string> checkpoints;
  /// Old files have been taken away on purpose.
  bool partial = false;
};

struct Damage {
  /// The first record that cannot be trusted.
  std::uint64_t seq = 0;
  /// "file:line", where it was noticed.
  std::string location;
  std::string cause;
};

struct Verdict {
  std::optional<Damage> damage;
  std::uint64_t first_seq = 0;
  /// The last record that was found whole, and the last that a signature covers.
  std::uint64_t last_seq = 0;
  std::uint64_t signed_seq = 0;
  std::uint64_t checkpoints = 0;
  /// The last record that a checkpoint of the evidence covers.
  std::uint64_t witnessed_seq = 0;
  std::optional<Retirement> retirement;
  /// How many checkpoints of the evidence are among the retired records, and so prove nothing.
  std::uint64_t retired_witnesses = 0;
};

/// Stops at the first damage. `progress` is told now and then how many bytes have been read.
Verdict verify(int folder, const Evidence& evidence, const std::function<void(std::uint64_t)>& progress = {});

}  // namespace pinfold::audit
