#include "supervisor/run/capture.hpp"

#include <nlohmann/json.hpp>

#include "base/utf8.hpp"
#include "tests/support/property.hpp"

namespace pinfold::test {
namespace {

using supervisor::Capture;
using supervisor::Captured;

/// Valid UTF-8 with characters of every length, and the ends of each range.
rc::Gen<std::string> valid_text() {
  const auto character = rc::gen::element<std::string>("a", "\n", "\u0080", "é", "\u07FF", "\u0800", "€",
                                                       "\uD7FF", "\uFFFF", "\U00010000", "😀", "\U0010FFFF");
  return rc::gen::map(rc::gen::container<std::vector<std::string>>(character), [](const auto& characters) {
    std::string text;
    for (const std::string& next : characters) text += next;
    return text;
  });
}

/// Bytes drawn from where UTF-8's rules change.
rc::Gen<std::string> awkward_bytes() {
  return rc::gen::container<std::string>(rc::gen::elementOf(
      std::string("a\x7F\x80\x8F\x90\x9F\xA0\xBF\xC0\xC1\xC2\xDF\xE0\xE1\xED\xEF\xF0\xF1\xF4\xF5\xFF")));
}

std::size_t up_to(std::size_t most) {
  return *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, most + 1));
}

Captured capture_in_pieces(std::string_view stream, std::size_t head, std::size_t tail) {
  Capture capture(head, tail);
  while (!stream.empty()) {
    const std::string_view piece = stream.substr(0, 1 + up_to(40));
    capture.append(piece);
    stream.remove_prefix(piece.size());
  }
  return std::move(capture).finish();
}

/// By another implementation.
std::string repaired_by_json(const std::string& bytes) {
  return nlohmann::json::parse(
      nlohmann::json(bytes).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

TEST(Capture, AgreesWithAModelThatKeepsEverything) {
  for_all([] {
    const auto stream = *rc::gen::container<std::string>(rc::gen::inRange<char>(0, 127));
    const std::size_t head = up_to(30);
    const std::size_t tail = up_to(30);
    const Captured captured = capture_in_pieces(stream, head, tail);
    const bool fits = stream.size() <= head + tail;
    base::Sha256 hash;
    hash.update(stream);
    RC_ASSERT(captured.head == (fits ? stream : stream.substr(0, head)));
    RC_ASSERT(captured.tail == (fits ? "" : stream.substr(stream.size() - tail)));
    RC_ASSERT(captured.bytes == stream.size());
    RC_ASSERT(captured.dropped() == (fits ? 0 : stream.size() - head - tail));
    RC_ASSERT(captured.sha256 == hash.hex());
  });
}

TEST(Capture, CutsValidTextBetweenCharactersAndKeepsAllThatFit) {
  for_all([] {
    const std::string stream = *valid_text();
    const std::size_t head = up_to(20);
    const std::size_t tail = up_to(20);
    RC_PRE(stream.size() > head + tail);
    const Captured captured = capture_in_pieces(stream, head, tail);
    const auto boundary = [&](std::size_t at) { return (stream[at] & 0xC0) != 0x80; };
    std::size_t head_end = head;
    std::size_t tail_start = stream.size() - tail;
    while (!boundary(head_end)) --head_end;
    while (!boundary(tail_start)) ++tail_start;
    RC_ASSERT(captured.head == stream.substr(0, head_end));
    RC_ASSERT(captured.tail == stream.substr(tail_start));
    RC_ASSERT_FALSE(supervisor::to_stream_result(captured, false).lossy);
  });
}

TEST(Capture, GivesValidTextForAnyBytes) {
  for_all([] {
    const std::string stream = *awkward_bytes();
    const std::size_t head = up_to(20);
    const Captured captured = capture_in_pieces(stream, head, up_to(20));
    const StreamResult result = supervisor::to_stream_result(captured, true);
    RC_ASSERT(result.text == repaired_by_json(result.text));
    RC_ASSERT(stream.starts_with(result.data.value()) && stream.ends_with(result.tail_data.value()));
    RC_ASSERT(result.data->size() + result.dropped_bytes + result.tail_data->size() == stream.size());
  });
}

TEST(Utf8, ReplacesExactlyWhatAnotherDecoderDoes) {
  for_all([] {
    const std::string bytes = *awkward_bytes();
    std::string text;
    const bool replaced = base::append_valid_utf8(text, bytes);
    RC_ASSERT(text == repaired_by_json(bytes));
    RC_ASSERT(replaced == (text != bytes));
  });
}

TEST(Utf8, FirstAndLastCharactersMakeUpTheWhole) {
  for_all([] {
    const std::string text = *valid_text();
    const std::size_t count = base::count_chars(text);
    const std::size_t first = up_to(count);
    const std::string head(base::first_chars(text, first));
    RC_ASSERT(base::count_chars(head) == first);
    RC_ASSERT(head == repaired_by_json(head));
    RC_ASSERT(head + std::string(base::last_chars(text, count - first)) == text);
  });
}

TEST(Utf8, PrintableShowsWhatWouldMisleadOnATerminal) {
  const std::string reversed = "\xE2\x80" + std::string("\xAE");
  EXPECT_EQ(base::printable("é\x1b[2K\r\n\xFF" + reversed), R"(é\x1b[2K\x0d\n\xff\u202e)");
}

}  // namespace
}  // namespace pinfold::test
