#pragma once

#include <string>

#include "base/error.hpp"
#include "pinfold/error.hpp"

namespace pinfold::supervisor {

/// An internal failure as the caller sees it.
inline Error refusal(base::Cause cause, const std::string& message) {
  switch (cause) {
    case base::Cause::kInvalid:
      return {ErrorCode::kInvalidRequest, message};
    case base::Cause::kDenied:
      return {ErrorCode::kPolicyDenied, message};
    case base::Cause::kNotFound:
      return {ErrorCode::kNotFound, message};
    case base::Cause::kOutsideWorkspace:
      return {ErrorCode::kPathOutsideWorkspace, message};
    case base::Cause::kBusy:
      return {ErrorCode::kBusy, message};
    case base::Cause::kHost:
      break;
  }
  return {ErrorCode::kCommandUnavailable, message};
}

}  // namespace pinfold::supervisor
