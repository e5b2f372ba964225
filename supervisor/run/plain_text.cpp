#include "supervisor/run/plain_text.hpp"

#include <algorithm>
#include <cstdint>

#include "base/utf8.hpp"

namespace pinfold::supervisor {
namespace {

constexpr char kEscape = '\x1b';

std::size_t skip_range(std::string_view text, std::size_t at, char low, char high) {
  while (at < text.size() && text[at] >= low && text[at] <= high) ++at;
  return at;
}

/// The length of the ECMA-48 sequence that starts `text`, or 0 if it is not a whole one.
/// None runs past the end of its line, so a stray escape cannot swallow the output after it.
std::size_t sequence_length(std::string_view text) {
  if (text.size() < 2) return 0;
  if (std::string_view("]PX^_").find(text[1]) != std::string_view::npos) {
    const std::size_t end = text.find_first_of("\a\x1b\n", 2);
    if (end == std::string_view::npos) return 0;
    if (text[end] == '\a') return end + 1;
    return text.substr(end).starts_with("\x1b\\") ? end + 2 : 0;
  }
  const bool control = text[1] == '[';
  const std::size_t last = skip_range(text, control ? skip_range(text, 2, '0', '?') : 1, ' ', '/');
  return last < text.size() && text[last] >= (control ? '@' : '0') && text[last] <= '~' ? last + 1 : 0;
}

class Screen {
 public:
  void write(std::string_view piece) {
    if (returned_) text_.resize(line_start_);
    returned_ = false;
    text_.append(piece);
  }
  /// The line goes only when something is written over it, so that CRLF and a last "100%\r" lose nothing.
  void carriage_return() { returned_ = true; }
  void newline() {
    text_.push_back('\n');
    line_start_ = text_.size();
    returned_ = false;
  }
  void backspace() {
    if (!returned_ && text_.size() > line_start_)
      text_.resize(text_.size() - base::last_chars(text_, 1).size());
  }
  std::string take() { return std::move(text_); }

 private:
  std::string text_;
  std::size_t line_start_ = 0;
  bool returned_ = false;
};

/// C0 and DEL, and the lead byte of the C1 controls.
bool special(char byte) {
  const auto value = static_cast<std::uint8_t>(byte);
  return (value < 0x20 && byte != '\t') || value == 0x7F || value == 0xC2;
}

/// Acts on the special byte that starts `text`, and returns how many bytes that took.
std::size_t interpret(std::string_view text, Screen& screen) {
  const char byte = text[0];
  if (byte == '\xC2') {
    screen.write(static_cast<std::uint8_t>(text[1]) < 0xA0 ? "\uFFFD" : text.substr(0, 2));
    return 2;
  }
  if (const std::size_t length = byte == kEscape ? sequence_length(text) : 0; length > 0) {
    const std::string_view sequence = text.substr(0, length);
    // To the first column: how Node and Rust tools redraw.
    if (sequence == "\x1b[G" || sequence == "\x1b[0G" || sequence == "\x1b[1G") screen.carriage_return();
    return length;
  }
  if (byte == '\n') {
    screen.newline();
  } else if (byte == '\r') {
    screen.carriage_return();
  } else if (byte == '\b') {
    screen.backspace();
  } else {
    // U+2400 to U+241F picture the C0 controls, and U+2421 DEL.
    screen.write(std::string{'\xE2', '\x90', static_cast<char>(byte == '\x7F' ? 0xA1 : 0x80 + byte)});
  }
  return 1;
}

}  // namespace

std::string plain_text(std::string_view bytes) {
  std::string valid;
  base::append_valid_utf8(valid, bytes);
  Screen screen;
  for (std::string_view rest = valid; !rest.empty();) {
    const auto ordinary = static_cast<std::size_t>(std::ranges::find_if(rest, special) - rest.begin());
    if (ordinary > 0) screen.write(rest.substr(0, ordinary));
    rest.remove_prefix(ordinary > 0 ? ordinary : interpret(rest, screen));
  }
  return screen.take();
}

}  // namespace pinfold::supervisor
