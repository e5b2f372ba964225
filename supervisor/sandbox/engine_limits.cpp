#include "supervisor/sandbox/engine_limits.hpp"

#include "supervisor/loop/errors.hpp"

namespace pinfold::supervisor {

std::shared_ptr<EngineLimits::Question> EngineLimits::open_question() {
  if (last_ && !last_->reply) return last_;
  last_ = std::make_shared<Question>();
  last_->asking = helpers_.broker.ask({++helpers_.last_ticket, launcher::DescribeEngine{}}, -1,
                                      [this](const launcher::Reply& reply, const auto&) {
                                        // A call that is woken may ask again, and so replace it.
                                        const std::shared_ptr<Question> question = last_;
                                        question->reply = reply;
                                        question->answered.notify();
                                      });
  return last_;
}

loop::Task<std::optional<policy::Unavailable>> EngineLimits::add_to(const policy::Unavailable& host,
                                                                    loop::Cancellation& cancel) {
  const std::shared_ptr<Question> question = open_question();
  const std::optional<launcher::Reply>& reply = question->reply;
  co_await cancel.wait(question->answered, [&reply] { return reply.has_value(); });
  if (cancel.requested() || !reply) co_return std::nullopt;
  const auto* report = std::get_if<launcher::EngineReport>(&reply->body);
  if (report == nullptr) throw refusal(fault_in(*reply));
  if (report->cpus_unavailable.empty() && report->memory_unavailable.empty() &&
      report->pids_unavailable.empty())
    co_return std::nullopt;
  policy::Unavailable all = host;
  all.engine_cpus = report->cpus_unavailable;
  all.engine_memory = report->memory_unavailable;
  all.engine_pids = report->pids_unavailable;
  co_return all;
}

}  // namespace pinfold::supervisor
