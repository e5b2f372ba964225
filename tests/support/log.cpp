#include "tests/support/log.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {

std::vector<fs::path> log_files_in(const fs::path& state) {
  std::vector<fs::path> files;
  for (const auto& entry : fs::directory_iterator(state / "audit")) {
    if (entry.path().extension() == ".jsonl") files.push_back(entry);
  }
  std::ranges::sort(files);
  return files;
}

std::vector<Json> json_lines(const std::string& text) {
  std::vector<Json> values;
  for (const std::string& line : base::split(text.substr(0, text.rfind('\n') + 1), '\n'))
    values.push_back(Json::parse(line));
  return values;
}

std::vector<Json> records_in(const fs::path& state, const std::string& type) {
  std::vector<Json> records;
  for (const fs::path& file : log_files_in(state)) {
    for (Json& record : json_lines(read_text(file))) {
      if (type.empty() || record["type"] == type) records.push_back(std::move(record));
    }
  }
  return records;
}

Finished audit_of(const fs::path& state, std::vector<std::string> words) {
  words.insert(words.begin(), {program(), "audit"});
  words.insert(words.end(), {"--state-dir", state});
  return run({std::move(words)});
}

}  // namespace pinfold::test
