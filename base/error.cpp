#include "base/error.hpp"

#include <cstdio>
#include <cstring>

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

void complain(std::string_view message) noexcept {
  (void)std::fprintf(stderr, "%s: %.*s\n", program_invocation_short_name, static_cast<int>(message.size()),
                     message.data());
}

}  // namespace pinfold::base
