#include "supervisor/codeact/code_report.hpp"

#include <fmt/format.h>

#include "base/utf8.hpp"

namespace pinfold::supervisor {
namespace {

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

bool CodeReport::hear(const ParsedLine& message, std::string_view line) {
  const Json& value = message.value;
  if (value.contains("result")) {
    result.reset();
    result_error.reset();
    if (message.error) result_error = fmt::format("the result was dropped: {}", message.error->what());
    // As it was written, which keeps the order of its keys.
    constexpr std::string_view kStart = R"({"result":)";
    if (!message.error && !value["result"].is_null() && value.size() == 1 && line.starts_with(kStart) &&
        line.ends_with('}'))
      result = line.substr(kStart.size(), line.size() - kStart.size() - 1);
    return false;
  }
  const auto done = value.find("done");
  if (done == value.end() || !done->is_object()) return false;
  if (const auto fields = done->find("exception"); fields != done->end() && fields->is_object())
    exception = exception_in(*fields);
  stays = done->value("stays", Json()) == true;
  if (const Json time = done->value("at", Json()); time.is_number()) ended_at = time.get<double>();
  busy = done->value("busy", Json()) == true;
  return true;
}

}  // namespace pinfold::supervisor
