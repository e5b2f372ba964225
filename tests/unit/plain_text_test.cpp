#include "supervisor/run/plain_text.hpp"

#include <gtest/gtest.h>

namespace pinfold::test {
namespace {

using supervisor::plain_text;

TEST(PlainText, LeavesOrdinaryTextAlone) { EXPECT_EQ(plain_text("a\tb £ € 😀\n\n c"), "a\tb £ € 😀\n\n c"); }

TEST(PlainText, RemovesEscapeSequences) {
  EXPECT_EQ(plain_text("\x1b[1;38;5;196mred\x1b[0m \x1b[?25lx\x1b(B\x1b"
                       "7"),
            "red x");
  EXPECT_EQ(plain_text("\x1b]0;title\aa \x1b]8;;http://x\x1b\\link\x1b]8;;\x1b\\"), "a link");
}

TEST(PlainText, KeepsTheTextAfterAnUnfinishedSequence) {
  EXPECT_EQ(plain_text("\x1b]0;title\nerror\a"), "␛]0;title\nerror␇");
  EXPECT_EQ(plain_text("a\x1b[3"), "a␛[3");
}

TEST(PlainText, KeepsTheLastStateOfARedrawnLine) {
  EXPECT_EQ(plain_text("first\n10%\r20%\r\x1b[K100%\r\nnext\r\r\nlast\r"), "first\n100%\nnext\nlast");
  EXPECT_EQ(plain_text("1/2\x1b[2K\x1b[1G2/2\n"), "2/2\n");
  EXPECT_EQ(plain_text("a\n\b€\b|\b/"), "a\n/");
}

TEST(PlainText, MakesOtherControlsVisible) {
  EXPECT_EQ(plain_text(std::string("a\0b\x7F\xC2\x9B\xFF", 7)), "a␀b␡\uFFFD\uFFFD");
}

}  // namespace
}  // namespace pinfold::test
