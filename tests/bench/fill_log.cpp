// fill-log STATE_DIR RECORDS: lengthens a log with copies of its commands' records, and a checkpoint in each
// hundred.
#include <fcntl.h>

#include "audit/reader.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/units.hpp"
#include "monitor/log_owner.hpp"

int main(int argc, char** argv) try {
  using namespace pinfold;
  if (argc != 3) throw base::Failure(base::Cause::kInvalid, "usage: fill-log STATE_DIR RECORDS");
  const base::Fd state = base::open_at(AT_FDCWD, argv[1], O_RDONLY | O_DIRECTORY);
  const base::Fd folder = base::open_at(state.get(), audit::kFolder, O_RDONLY | O_DIRECTORY);
  std::vector<std::pair<std::string, std::string>> samples;
  for (audit::Reader reader(folder.get()); const auto line = reader.next();) {
    const audit::Record record = audit::parse_record(*line).value();
    if (record.type.starts_with("exec.")) samples.emplace_back(record.type, record.members);
  }
  if (samples.empty()) throw base::Failure(base::Cause::kInvalid, "the log has no command");
  constexpr std::uint64_t kRotateBytes = 64 << 20;
  audit::LogOwner log_owner(state.get());
  for (std::uint64_t index = 1, count = base::parse_count(argv[2]); index <= count; ++index) {
    const auto& [type, members] = samples[index % samples.size()];
    index % 100 == 0 ? log_owner.checkpoint() : log_owner.record(type, members);
    if (index % 10'000 == 0) log_owner.sync(kRotateBytes);
  }
  log_owner.finish(kRotateBytes, false);
  return 0;
} catch (const std::exception& error) {
  pinfold::base::log_error(error.what());
  return 1;
}
