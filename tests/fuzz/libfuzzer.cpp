// $FUZZ_TARGET names the target. Its seeds are written to the last argument, the corpus's folder.
#include <cstdint>
#include <fstream>

#include "base/locations.hpp"
#include "tests/fuzz/target.hpp"

namespace {

const pinfold::fuzz::Target* chosen = nullptr;

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  chosen = &pinfold::fuzz::target_named(pinfold::base::environment_value("FUZZ_TARGET").value_or(""));
  int number = 0;
  for (const std::string& seed : chosen->seeds())
    std::ofstream(std::string((*argv)[*argc - 1]) + "/seed-" + std::to_string(++number)) << seed;
  return 0;
}

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  chosen->run({reinterpret_cast<const char*>(data), size});
  return 0;
}
