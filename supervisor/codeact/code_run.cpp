#include "supervisor/codeact/code_run.hpp"

#include <fmt/format.h>

#include "base/utf8.hpp"

namespace pinfold::supervisor {
namespace {

/// The code can send anything.
Exception exception_in(const Json& fields) {
  const auto text = [&](const char* key, std::size_t chars) {
    const Json value = fields.value(key, Json());
    return value.is_string() ? std::string(base::first_chars(value.get_ref<const std::string&>(), chars))
                             : "";
  };
  const Json line = fields.value("line", Json());
  return {text("type", 200), text("message", 4000),
          line.is_number_unsigned() ? std::optional(line.get<std::uint64_t>()) : std::nullopt};
}

}  // namespace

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
  const Json& value = message.value;
  if (!value.is_object()) return;
  if (value.contains("id")) return tools_.take(std::move(message));
  if (value.contains("result")) {
    result_.reset();
    result_error_.reset();
    if (message.error) result_error_ = fmt::format("the result was dropped: {}", message.error->what());
    // As it was written, which keeps the order of its keys.
    constexpr std::string_view kStart = R"({"result":)";
    if (!message.error && !value["result"].is_null() && value.size() == 1 && line.starts_with(kStart) &&
        line.ends_with('}'))
      result_ = line.substr(kStart.size(), line.size() - kStart.size() - 1);
  } else if (const auto done = value.find("done"); done != value.end() && done->is_object()) {
    if (const auto fields = done->find("exception"); fields != done->end() && fields->is_object())
      exception_ = exception_in(*fields);
    stays_ = done->value("stays", Json()) == true;
    busy_ = done->value("busy", Json()) == true;
    on_change_();
  }
}

void CodeRun::finish() {
  tools_.close();
  std::exchange(channel_, nullptr)->stop_listening();
}

void CodeRun::add_to(ExecResult& result) {
  // What was stopped has no value, and an interrupt is not the code's own exception.
  if (result.status != Status::kExited) return;
  result.result = std::move(result_);
  result.result_error = std::move(result_error_);
  result.exception = std::move(exception_);
}

}  // namespace pinfold::supervisor
