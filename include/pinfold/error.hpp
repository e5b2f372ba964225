#pragma once

#include <stdexcept>
#include <string>

#include "pinfold/names.hpp"

namespace pinfold {

/// A refusal, or a failure of Pinfold itself. A command that ran and failed is an `ExecResult`, never this.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace pinfold
