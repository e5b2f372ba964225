#include "supervisor/codeact/code_run.hpp"

namespace pinfold::supervisor {

CodeRun::CodeRun(Services& services, Requester& requester, const policy::Plan& plan, const std::string& exec,
                 const Step& step, CodeChannel& channel, const loop::Callback& on_change)
    : channel_(&channel),
      on_change_(on_change),
      tools_(services, requester, plan, exec, step, channel, on_change) {
  Json names = Json::array();
  for (const auto& [name, schema] : *step.tools) names.push_back(name);
  channel.send({{"id", 0},
                {"code", plan.request.code.value()},
                {"tools", names},
                {"context", plan.request.context.has_value()},
                {"trailing", !step.loop.empty()}});
  channel.listen({[this] { return tools_.ready(); },
                  [this](ParsedLine message, std::string_view line) { hear(std::move(message), line); }});
}

CodeRun::~CodeRun() {
  if (channel_ != nullptr) channel_->forget_listener();
}

void CodeRun::hear(ParsedLine message, std::string_view line) {
  if (message.value.contains("id")) return tools_.take(std::move(message));
  if (report_.hear(message, line)) on_change_();
}

void CodeRun::finish() {
  tools_.close();
  std::exchange(channel_, nullptr)->stop_listening();
}

void CodeRun::add_to(ExecResult& result) {
  // What was stopped has no value, and an interrupt is not the code's own exception.
  if (result.status != Status::kExited) return;
  result.result = std::move(report_.result);
  result.result_error = std::move(report_.result_error);
  result.exception = std::move(report_.exception);
}

}  // namespace pinfold::supervisor
