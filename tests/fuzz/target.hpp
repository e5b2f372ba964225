// A fuzz target: one parser, and what must hold for any input. `./dev fuzz` runs each under libFuzzer, and
// the tests run each on its seeds and on seeded changes to them.
#pragma once

#include <source_location>
#include <string>
#include <string_view>
#include <vector>

namespace pinfold::fuzz {

struct Target {
  std::string_view name;
  /// An exception that leaves it is a finding.
  void (*run)(std::string_view input);
  /// With each input that once was a finding.
  std::vector<std::string> (*seeds)();
};

extern const Target kWire;
extern const Target kMessages;
extern const Target kChannel;
extern const Target kBody;
extern const Target kReplies;
extern const Target kLog;
extern const Target kPolicy;
extern const Target kHttp;
extern const Target kMcp;
extern const Target kGit;
extern const Target kArchive;
extern const Target kImage;

/// Throws if there is none.
const Target& target_named(std::string_view name);

void must(bool holds, std::source_location where = std::source_location::current());
bool is_utf8(std::string_view text);
/// Lets the supervisor's loop do what it has to.
void turn_loop();

}  // namespace pinfold::fuzz
