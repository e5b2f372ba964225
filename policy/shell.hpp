// Reads shell text as far as it can be read with certainty, to find the commands in it.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace pinfold::policy {

/// Unset for one that is known only when it runs, such as $X or *.py. That may become any number of words.
using Word = std::optional<std::string>;
using Words = std::vector<Word>;

/// Each simple command, less its assignments and redirections. Text that cannot be read gives one command of
/// one unknown word, which could be anything.
std::vector<Words> commands_in(std::string_view text);

}  // namespace pinfold::policy
