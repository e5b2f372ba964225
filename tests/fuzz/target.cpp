#include "tests/fuzz/target.hpp"

#include <stdexcept>

#include <fmt/format.h>

#include "base/utf8.hpp"
#include "supervisor/loop/loop.hpp"

namespace pinfold::fuzz {

const Target& target_named(std::string_view name) {
  for (const Target* target : {&kWire, &kMessages, &kChannel, &kBody, &kReplies, &kLog, &kPolicy, &kHttp,
                               &kMcp, &kGit, &kArchive, &kImage}) {
    if (target->name == name) return *target;
  }
  throw std::invalid_argument(fmt::format("there is no fuzz target '{}'", name));
}

void must(bool holds, std::source_location where) {
  if (!holds) throw std::logic_error(fmt::format("{}:{} does not hold", where.file_name(), where.line()));
}

bool is_utf8(std::string_view text) {
  std::string copy;
  return !base::append_valid_utf8(copy, text);
}

void turn_loop() {
  supervisor::loop::post([] { supervisor::loop::post(supervisor::loop::stop); });
  supervisor::loop::run();
}

}  // namespace pinfold::fuzz
