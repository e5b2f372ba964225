// Cuts bytes into lines, for the protocols that send one message a line.
#pragma once

#include <string>
#include <string_view>

namespace pinfold::detail {

class LineSplitter {
 public:
  /// Calls `on_line` with each line that `bytes` completes, less its newline.
  template <class OnLine>
  void feed(std::string_view bytes, const OnLine& on_line) {
    for (std::size_t end = 0; (end = bytes.find('\n')) != std::string_view::npos;) {
      const std::string_view piece = bytes.substr(0, end);
      on_line(unfinished_.empty() ? piece : std::string_view(unfinished_.append(piece)));
      unfinished_.clear();
      bytes.remove_prefix(end + 1);
    }
    unfinished_.append(bytes);
  }

  /// What has come since the last newline.
  [[nodiscard]] std::string_view unfinished() const { return unfinished_; }

 private:
  std::string unfinished_;
};

}  // namespace pinfold::detail
