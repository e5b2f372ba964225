#include "policy/pasted_text.hpp"

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "base/error.hpp"

namespace pinfold::policy {
namespace {

void replace_each(std::string& text, std::initializer_list<std::string_view> forms, std::string_view typed) {
  for (const std::string_view form : forms) {
    for (std::size_t at = 0; (at = text.find(form, at)) != std::string::npos;)
      text.replace(at, form.size(), typed);
  }
}

}  // namespace

std::string as_typed(std::string text) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return text;
  replace_each(
      text,
      {"\u0085", "\u00A0", "\u1680", "\u2000", "\u2001", "\u2002", "\u2003", "\u2004", "\u2005", "\u2006",
       "\u2007", "\u2008", "\u2009", "\u200A", "\u2028", "\u2029", "\u202F", "\u205F", "\u3000"},
      " ");
  replace_each(
      text, {"\u00AD", "\u180E", "\u200B", "\u200C", "\u200D", "\u200E", "\u200F", "\u2060", "\uFEFF"}, "");
  replace_each(text, {"\u2010", "\u2011", "\u2212"}, "-");
  replace_each(text, {"\u2018", "\u2019"}, "'");
  replace_each(text, {"\u201C", "\u201D"}, "\"");
  return text;
}

void refuse_long_dash(const std::string& word) {
  if (word.starts_with("\u2013") || word.starts_with("\u2014"))
    throw base::Failure(base::Cause::kInvalid,
                        "'" + word + "' starts with a long dash: type - or -- in its place");
}

}  // namespace pinfold::policy
