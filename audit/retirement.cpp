#include "audit/retirement.hpp"

#include <charconv>

#include "base/files.hpp"

namespace pinfold::audit {
namespace {

constexpr std::string_view kVersionWord = "pinfold-retired-1";

bool read_number(const std::string& word, std::uint64_t& number) {
  return std::from_chars(word.data(), word.data() + word.size(), number).ec == std::errc{};
}

}  // namespace

std::string Retirement::signed_text() const {
  return std::string(kVersionWord) + " " + std::to_string(from) + " " + std::to_string(first_kept) + " " +
         hash + " " + time;
}

std::string Retirement::signed_by(const Key& key) const {
  return signed_text() + " " + key.signature_of(signed_text()) + "\n";
}

std::optional<Retirement> read_retirement(int folder) {
  if (!base::exists_at(folder, kRetirementFile)) return std::nullopt;
  const std::string text = base::read_file(folder, kRetirementFile);
  enum Word : std::uint8_t { kVersion, kFrom, kFirstKept, kHash, kTime, kSignature, kWords };
  const std::vector<std::string> words = base::split(text.substr(0, text.find_first_of("\r\n")), ' ');
  if (words.size() != kWords || words[kVersion] != kVersionWord) return std::nullopt;
  Retirement found{.hash = words[kHash], .time = words[kTime], .signature = words[kSignature]};
  if (!read_number(words[kFrom], found.from) || !read_number(words[kFirstKept], found.first_kept))
    return std::nullopt;
  return found;
}

}  // namespace pinfold::audit
