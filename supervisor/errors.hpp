#pragma once

#include <array>
#include <string>

#include "base/error.hpp"
#include "pinfold/error.hpp"

namespace pinfold::supervisor {

/// An internal failure as the caller sees it.
inline Error refusal(base::Cause cause, const std::string& message, int os_error = 0) {
  constexpr std::array kCodes{ErrorCode::kCommandUnavailable,   ErrorCode::kInvalidRequest,
                              ErrorCode::kPolicyDenied,         ErrorCode::kNotFound,
                              ErrorCode::kPathOutsideWorkspace, ErrorCode::kBusy,
                              ErrorCode::kInternalError};
  static_assert(kCodes.size() == static_cast<std::size_t>(base::Cause::kLast) + 1,
                "one for each cause, in order");
  return {kCodes.at(static_cast<std::size_t>(cause)), message, os_error};
}

/// The same for the exception being handled.
inline Error current_refusal() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const base::Failure& failure) {
    return refusal(failure.cause(), failure.what());
  } catch (const std::exception& error) {
    return {ErrorCode::kCommandUnavailable, error.what()};
  }
}

}  // namespace pinfold::supervisor
