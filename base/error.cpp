#include "base/error.hpp"

#include <cstdio>
#include <cstring>
#include <system_error>

namespace pinfold::base {
namespace {

std::string describe(int os_error, std::string_view step, std::string_view path) {
  std::string text(step);
  if (!path.empty()) text.append(" ").append(path);
  const char* reason = strerrordesc_np(os_error);
  return text.append(": ").append(reason != nullptr ? reason : "unknown error");
}

}  // namespace

Failure::Failure(int os_error, std::string_view step, std::string_view path)
    : std::runtime_error(describe(os_error, step, path)), os_error_(os_error) {}

Failure Failure::with_remedy(std::string_view remedy) const {
  Failure longer(cause_, std::string(what()).append(". ").append(remedy));
  longer.os_error_ = os_error_;
  return longer;
}

Failure Failure::blaming_caller() const {
  Failure blamed = *this;
  if (os_error_ == ENOENT) blamed.cause_ = Cause::kNotFound;
  if (os_error_ == EACCES || os_error_ == EPERM || os_error_ == EROFS) blamed.cause_ = Cause::kDenied;
  if (os_error_ == ENOTDIR || os_error_ == EISDIR || os_error_ == EINVAL || os_error_ == ELOOP ||
      os_error_ == ENAMETOOLONG)
    blamed.cause_ = Cause::kInvalid;
  return blamed;
}

Fault current_fault() {
  try {
    throw;
  } catch (const Failure& failure) {
    return {failure.cause(), failure.what(), failure.os_error()};
  } catch (const std::bad_alloc&) {
    return {Cause::kBusy, "the daemon is out of memory", ENOMEM};
  } catch (const std::system_error& error) {
    // This is how a thread that cannot be started is reported.
    const bool busy = error.code() == std::errc::resource_unavailable_try_again;
    return {busy ? Cause::kBusy : Cause::kHost, error.what()};
  } catch (const std::exception& error) {
    return {Cause::kInternal, std::string("an internal error, which is a bug in Pinfold: ") + error.what()};
  }
}

void log_error(std::string_view message) noexcept {
  (void)std::fprintf(stderr, "%s: %.*s\n", program_invocation_short_name, static_cast<int>(message.size()),
                     message.data());
}

}  // namespace pinfold::base
