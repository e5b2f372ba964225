#include "base/base64.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/units.hpp"
#include "isolation/launcher_messages.hpp"
#include "tests/support/property.hpp"

namespace pinfold::test {
namespace {

TEST(Units, SizesAreTakenAsPeopleTypeThem) {
  for (const char* text : {"512M", "512m", "512MB", "512MiB", "512 mib", " 512Mi ", "0.5g", ".5 GB",
                           "524288K", "536870912", "536870912 bytes", "512\u00A0MB"}) {
    EXPECT_EQ(base::parse_size(text), 512U << 20) << text;
  }
  EXPECT_EQ(base::parse_size("1.5g"), 3U << 29);
}

TEST(Units, TimesAreTakenAsPeopleTypeThem) {
  for (const char* text :
       {"90", "90s", "90 sec", "1.5m", "1.5 Minutes", "1m30s", "1 min 30 s", "90000ms", "0.025h"}) {
    EXPECT_DOUBLE_EQ(base::parse_seconds(text), 90) << text;
  }
}

TEST(Units, WhatIsUnclearIsRefused) {
  for (const char* text :
       {"", "M", "-1M", "1,5g", "1.5", "1e9", "1.2.3M", "5X", "1M1K", "nan", "99999999999T"}) {
    EXPECT_THROW(base::parse_size(text), base::Failure) << text;
  }
  for (const char* text : {"", "s", "-1", "1h30", "30s1m", "1:30", "1 2", "inf", "2 months"}) {
    EXPECT_THROW(base::parse_seconds(text), base::Failure) << text;
  }
  EXPECT_THROW(base::parse_count("1.000"), base::Failure);
  EXPECT_THROW(base::parse_number("500m"), base::Failure);
}

TEST(Base64, MatchesTheStandardAndRefusesAllElse) {
  EXPECT_EQ(base::to_base64("\xFB\xFF"), "+/8=");
  EXPECT_EQ(base::to_base64("foob"), "Zm9vYg==");
  for (const char* text : {"Zg", "Zg=", "Z===", "====", "Zg==Zg==", "Zm9\n", "-_8="}) {
    EXPECT_FALSE(base::from_base64(text)) << text;
  }
  for_all([](const std::string& bytes) {
    RC_ASSERT(base::from_base64(base::to_base64(bytes)).value() == bytes);
  });
}

TEST(Paths, WithinGoesByWholeNames) {
  EXPECT_TRUE(base::is_within("/a/b", "/a") && base::is_within("/a", "/a") && base::is_within("/a", "/"));
  EXPECT_FALSE(base::is_within("/ab", "/a") || base::is_within("/a", "/a/b"));
}

TEST(Codec, TakesBackWhatItWroteAndNothingShorterOrLonger) {
  const launcher::Request request{
      9, launcher::Create{.workspace = "/w", .read_only_paths = {"/a", ""}, .limits = {5}}};
  const std::string bytes = base::encode(request);
  EXPECT_EQ(std::get<launcher::Create>(base::decode<launcher::Request>(bytes).body).workspace, "/w");
  EXPECT_EQ(base::encode(base::decode<launcher::Request>(bytes)), bytes);
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_THROW(base::decode<launcher::Request>(bytes.substr(0, size)), base::Failure) << size;
  }
  EXPECT_THROW(base::decode<launcher::Request>(bytes + "x"), base::Failure);
}

TEST(Codec, RefusesNulUnknownTagsAndUnknownEnumerators) {
  EXPECT_THROW(base::decode<std::string>(base::encode(std::string("a\0b", 3))), base::Failure);
  EXPECT_THROW((base::decode<std::variant<bool, char>>("\2\1")), base::Failure);
  EXPECT_THROW(base::decode<bool>("\2"), base::Failure);
  EXPECT_THROW(base::decode<base::Cause>("\x7F"), base::Failure);
}

}  // namespace
}  // namespace pinfold::test
