// fuzz-replay TARGET: its seeds, then seeded changes to them. It needs no libFuzzer.
#include <iostream>
#include <random>

#include "base/utf8.hpp"
#include "tests/fuzz/target.hpp"

namespace {

constexpr std::size_t kRounds = 3000;

std::string changed(std::string input, const std::string& other, std::mt19937& chance) {
  const auto below = [&](std::size_t bound) { return chance() % (bound + 1); };
  for (std::size_t changes = 1 + below(2); changes > 0; --changes) {
    const std::size_t at = below(input.size());
    const std::size_t cut = below(1) * below(8);
    const std::size_t from = below(other.size());
    input.replace(
        at, cut, below(2) == 0 ? std::string(1, static_cast<char>(chance())) : other.substr(from, below(24)));
  }
  return input;
}

}  // namespace

int main(int argc, char** argv) {
  std::string input;
  try {
    const pinfold::fuzz::Target& target = pinfold::fuzz::target_named(argc == 2 ? argv[1] : "");
    const std::vector<std::string> seeds = target.seeds();
    std::mt19937 chance(7);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
    for (std::size_t round = 0; round < kRounds; ++round) {
      input = seeds[round % seeds.size()];
      if (round >= seeds.size()) input = changed(input, seeds[chance() % seeds.size()], chance);
      target.run(input);
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << " for: " << pinfold::base::printable(input) << '\n';
    return 1;
  }
}
