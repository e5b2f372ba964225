// What a command can write for the guard to read: git's settings and its index.
#include "base/files.hpp"
#include "isolation/guard/git_index.hpp"
#include "isolation/guard/git_settings.hpp"
#include "tests/fuzz/target.hpp"

namespace pinfold::fuzz {
namespace {

void run_git(std::string_view input) {
  // What the guard writes back must read as what it kept.
  const std::string written = guard::format_settings(guard::parse_settings(input).list);
  const guard::Settings again = guard::parse_settings(written);
  must(again.whole && guard::format_settings(again.list) == written);

  const base::Fd file = base::memory_file(input);
  for (const guard::IndexOptions& options : {guard::IndexOptions{20}, guard::IndexOptions{32, true}}) {
    constexpr std::size_t kBudget = 1 << 20;
    std::size_t budget = kBudget;
    must(guard::read_index(file.get(), options, budget).submodules.size() <= input.size() &&
         budget <= kBudget);
  }
}

std::vector<std::string> git_seeds() {
  using namespace std::string_literals;
  const std::string submodule = std::string(24, '\0') + "\0\0\xE0\0"s + std::string(32, '\0') + "\0\x03"s;
  const std::string checksum(20, 'c');
  return {"[core]\n\tbare\n[remote \"a\\\"b\"] url = \"x; y\" \\\n z # note\r\n[a.b]c=\\t",
          "DIRC\0\0\0\x02\0\0\0\x01"s + submodule + "sub\0\0\0\0\0\0\0link\0\0\0\x14"s + checksum + checksum,
          "DIRC\0\0\0\x04\0\0\0\x02"s + submodule + "\0sub\0"s + submodule + "\x01m\0"s + checksum};
}

}  // namespace

const Target kGit{"git", run_git, git_seeds};

}  // namespace pinfold::fuzz
