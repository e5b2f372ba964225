// The supervisor's end of its channel to one pinfold-meter, which ends when this is destroyed. The meter
// reads what commands wrote, so it is believed no further than init is.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "isolation/meter_messages.hpp"
#include "supervisor/sandbox/helper_link.hpp"

namespace pinfold::supervisor {

class MeterLink {
 public:
  /// It may destroy the link. After a fault, that is all that the link is good for.
  using Handler = std::function<void(const meter::Event&)>;

  MeterLink(HelperLink& launcher, std::uint64_t ticket, meter::Begin begin, Handler handler);
  MeterLink(const MeterLink&) = delete;
  MeterLink& operator=(const MeterLink&) = delete;

  /// Only one at a time. The handler is never called from within this.
  void ask(meter::Look look);
  [[nodiscard]] bool owes_answer() const { return asked_.has_value(); }

 private:
  void on_started(const launcher::Reply& reply, std::vector<base::Fd> fds);
  void send(const std::string& message);
  void receive();
  void answer(const meter::Event& event);

  meter::Begin begin_;
  Handler handler_;
  loop::Subscription starting_;
  loop::Watch channel_;
  std::optional<meter::Look> asked_;
  loop::Timer timeout_;
};

}  // namespace pinfold::supervisor
