// A model behind an OpenAI-compatible chat endpoint.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "pinfold/codeact.hpp"

namespace pinfold::cli {

struct Endpoint {
  /// What comes before "/chat/completions", and then any query.
  std::string base_url;
  std::string model;
  /// May be empty.
  std::string key;
  /// For each try.
  double timeout_seconds = 120;
  std::uint64_t retries = 4;
};

/// Throws once it has run out of tries, or soon after `abandoned` becomes true.
std::string complete(const Endpoint& endpoint, const std::vector<Message>& messages,
                     const std::atomic<bool>& abandoned);

}  // namespace pinfold::cli
