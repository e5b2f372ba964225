#pragma once

#include <stdexcept>
#include <string>

#include "pinfold/names.hpp"

namespace pinfold {

/// Every refusal and every failure of Pinfold itself is thrown as this. A bug in Pinfold has the code
/// `kInternalError`. A command that ran and failed is an `ExecResult`, and is never thrown.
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
