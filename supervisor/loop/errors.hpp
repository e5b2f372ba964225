// Failures as a caller sees them.
#pragma once

#include <array>
#include <string>

#include "base/error.hpp"
#include "pinfold/error.hpp"

namespace pinfold::supervisor {

inline Error refusal(const base::Fault& fault) {
  constexpr std::array kCodes{ErrorCode::kCommandUnavailable,   ErrorCode::kInvalidRequest,
                              ErrorCode::kPolicyDenied,         ErrorCode::kNotFound,
                              ErrorCode::kPathOutsideWorkspace, ErrorCode::kBusy,
                              ErrorCode::kInternalError};
  static_assert(kCodes.size() == static_cast<std::size_t>(base::Cause::kLast) + 1,
                "one for each cause, in order");
  return {kCodes.at(static_cast<std::size_t>(fault.cause)), fault.message};
}

/// The same for the exception that is being handled.
inline Error current_refusal() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::exception&) {
    return refusal(base::current_fault());
  }
}

[[noreturn]] inline void invalid(const std::string& message) {
  throw Error(ErrorCode::kInvalidRequest, message);
}

}  // namespace pinfold::supervisor
