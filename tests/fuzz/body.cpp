// A command's output, from its capture to the preview. The first four bytes are the limits.
#include "supervisor/run/body.hpp"

#include <algorithm>

#include "base/utf8.hpp"
#include "supervisor/run/plain_text.hpp"
#include "tests/fuzz/target.hpp"

namespace pinfold::fuzz {
namespace {

using namespace supervisor;

bool is_clean(std::string_view text) {
  return is_utf8(text) && std::ranges::none_of(text, [](unsigned char byte) {
           return (byte < ' ' && byte != '\n' && byte != '\t') || byte == 0x7F;
         });
}

void run_body(std::string_view input) {
  if (input.size() < 4) return;
  const auto limit = [input](std::size_t index) {
    return std::size_t{static_cast<unsigned char>(input[index])};
  };
  const std::string_view output = input.substr(4);
  Capture capture(limit(0), limit(1));
  for (std::size_t at = 0; at < output.size(); at += limit(2) + 1)
    capture.append(output.substr(at, limit(2) + 1));
  const Captured kept = std::move(capture).finish();
  must(kept.bytes == output.size() && output.starts_with(kept.head) && output.ends_with(kept.tail));
  must(kept.head.size() + kept.tail.size() <= limit(0) + limit(1));
  const StreamResult stream = to_stream_result(kept, true);
  must(is_utf8(stream.text) && (!stream.lossy || !is_utf8(output)));
  const ExecResult result{
      .status = Status::kExited, .exit_code = 0, .stdout_stream = stream, .stderr_stream = stream};
  const Body body = render_body(result, kept, kept);
  must(is_clean(body.whole()) && is_clean(plain_text(output)) && is_clean(base::printable(output)));
  if (base::count_chars(body.whole()) > limit(3)) must(is_clean(preview(body, limit(3), result)));
}

std::vector<std::string> body_seeds() {
  return {"\x08\x08\x02\x10h\xC3\xA9llo \xF0\x9F\x98\x80 w\xE2\x82\xACrld \xFF\xC3 and more",
          "\xFF\xFF\x40\x20\x1B[31mred\x1B[0m\r\n10%\r100%\x1B[K\n\x1B]0;"
          "title\x07\x1BPq\x1B\\a\b\xC2\x9B\x1B[2A\x1B[5G"};
}

}  // namespace

const Target kBody{"body", run_body, body_seeds};

}  // namespace pinfold::fuzz
