#pragma once

#include <stdexcept>
#include <string>

#include "pinfold/names.hpp"

namespace pinfold {

/// A refusal, or a failure of Pinfold itself. A command that ran and failed is an `ExecResult`, never this.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message, int os_error = 0)
      : std::runtime_error(message), code_(code), os_error_(os_error) {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

  /// The errno behind a failed file transfer, or 0.
  [[nodiscard]] int os_error() const noexcept { return os_error_; }

 private:
  ErrorCode code_;
  int os_error_;
};

}  // namespace pinfold
