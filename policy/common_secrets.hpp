// The forms in which commands commonly hold a secret.
#pragma once

#include <string_view>
#include <vector>

namespace re2 {
class RE2;
}

namespace pinfold::policy {

/// The patterns that could match in `text`; what their groups match is the secret. Each is compiled when it
/// is first needed, so that a daemon which serves one plain command does not pay for them.
std::vector<const re2::RE2*> common_secret_patterns(std::string_view text);

}  // namespace pinfold::policy
