// Text that is copied from a web page or a word processor holds characters that only look like the typed
// ones. A rule with one in it would load, and match nothing.
#pragma once

#include <string>

namespace pinfold::policy {

/// With each other kind of space as a space, curly quotes as straight ones, and nothing invisible.
std::string as_typed(std::string text);

/// Refuses a word that starts with a long dash, which could stand for one hyphen or for two.
void refuse_long_dash(const std::string& word);

}  // namespace pinfold::policy
