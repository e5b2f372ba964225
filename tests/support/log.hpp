// A log's files, read with nothing of the code under test.
#pragma once

#include <string>
#include <vector>

#include "tests/support/process.hpp"
#include "tests/support/wire.hpp"

namespace pinfold::test {

/// In order.
std::vector<fs::path> log_files_in(const fs::path& state);
/// Those of this type, or all.
std::vector<Json> records_in(const fs::path& state, const std::string& type = "");
/// Runs `pinfold audit`.
Finished audit_of(const fs::path& state, std::vector<std::string> words);
std::vector<Json> json_lines(const std::string& text);

}  // namespace pinfold::test
