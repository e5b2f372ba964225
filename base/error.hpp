// The one internal error type. It is thrown, so a failed step cannot be skipped by forgetting to look.
#pragma once

#include <cerrno>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace pinfold::base {

/// Whose problem it is; decides the error code that the caller sees.
enum class Cause : std::uint8_t {
  kHost,
  kInvalid,
  kDenied,
  kNotFound,
  kOutsideWorkspace,
  kBusy,
  /// A bug of Pinfold's own.
  kInternal,
  kLast = kInternal
};

/// A `Failure` on its way from one of Pinfold's processes to another.
struct Fault {
  Cause cause = Cause::kHost;
  std::string message;
  std::int32_t os_error = 0;
};

class Failure : public std::runtime_error {
 public:
  Failure(Cause cause, const std::string& message) : std::runtime_error(message), cause_(cause) {}
  /// A failed system call: "step path: strerror".
  Failure(int os_error, std::string_view step, std::string_view path = {});

  [[nodiscard]] Cause cause() const noexcept { return cause_; }
  [[nodiscard]] int os_error() const noexcept { return os_error_; }

  [[nodiscard]] Failure with_remedy(std::string_view remedy) const;
  /// Use this for a path that the caller chose, where a missing or forbidden one is their mistake and not the
  /// host's.
  [[nodiscard]] Failure blaming_caller() const;

 private:
  Cause cause_ = Cause::kHost;
  int os_error_ = 0;
};

/// Describes the exception that is being handled. Anything but a `Failure` or a lack of resources is a bug.
Fault current_fault();

/// Passes on the result of a system call, or throws its errno.
template <class Result>
Result check(Result result, std::string_view step, std::string_view path = {}) {
  if (result < 0) throw Failure(errno, step, path);
  return result;
}

/// Writes "program: message" to stderr.
void log_error(std::string_view message) noexcept;

}  // namespace pinfold::base
