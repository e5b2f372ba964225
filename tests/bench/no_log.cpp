// A log that records nothing, for the benchmark's baseline. The product has no way to turn its log off.
#include <memory>
#include <string>

#include "supervisor/store/log.hpp"

namespace pinfold::supervisor {
namespace {

class NoLog final : public Log {
 public:
  NoLog() { keeps_records_ = false; }

 private:
  void add(std::shared_ptr<Entry> /*entry*/) override {}
};

}  // namespace

std::unique_ptr<Log> open_log(base::Fd /*monitor*/, base::Fd /*lock*/, const std::string& /*daemon*/) {
  return std::make_unique<NoLog>();
}

}  // namespace pinfold::supervisor
