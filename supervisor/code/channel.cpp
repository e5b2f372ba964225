#include "supervisor/code/channel.hpp"

#include <sys/socket.h>

#include <array>

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/utf8.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kMaxMessageBytes = 1 << 20;
constexpr std::size_t kMaxUnsentBytes = 4 << 20;

/// Returns one end. It is a stream, as Node takes no other kind.
base::Fd make_stream(base::Fd& other_end) {
  std::array<int, 2> ends{};
  base::check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  other_end = base::Fd(ends[1]);
  return base::Fd(ends[0]);
}

Exception exception_in(const Json& fields) {
  const auto text = [&](const char* key, std::size_t chars) {
    const auto value = fields.find(key);
    return value != fields.end() && value->is_string()
               ? std::string(base::first_chars(value->get_ref<const std::string&>(), chars))
               : "";
  };
  const auto line = fields.find("line");
  return {text("type", 200), text("message", 4000),
          line != fields.end() && line->is_number_unsigned() ? std::optional(line->get<std::uint64_t>())
                                                             : std::nullopt};
}

}  // namespace

CodeChannel::CodeChannel(std::uint32_t owner) : socket_(make_stream(other_end_)) {
  socket_.limit(kMaxMessageBytes, owner, nullptr);
}

void CodeChannel::send(std::size_t bytes, std::function<std::string()> render) {
  socket_.send(bytes, [render = std::move(render)] { return render() + "\n"; });
}

void CodeChannel::send_settings(const std::string& folder, const std::map<std::string, std::string>& env) {
  Json pairs = Json::array();
  for (const auto& [name, value] : env) pairs.push_back(Json::array({name, value}));
  const std::string text = json_text({{"folder", folder}, {"env", pairs}});
  // With its length in front, a loader can take it and leave the code for a cold start that replaces it.
  send(text.size(), [line = fmt::format("{:08}{}", text.size() + 1, text)] { return line; });
}

bool CodeChannel::congested() const { return socket_.backlog() >= kMaxUnsentBytes; }

std::string code_message(const std::string& code, const Json& tools, bool in_context, bool wants_trailing,
                         std::optional<std::string_view> notebook) {
  Json message{
      {"id", 0}, {"code", code}, {"tools", tools}, {"context", in_context}, {"trailing", wants_trailing}};
  if (notebook) message["notebook"] = *notebook;
  return json_text(message);
}

ParsedLine parse_message(const loop::Line& line) {
  ParsedLine parsed = parse_line(line.text);
  if (line.kind != loop::Line::Kind::kWhole)
    parsed.error.emplace(ErrorCode::kTooLarge, "as JSON, it may take 1 MiB: write it to a file");
  return parsed;
}

void CodeReport::take(const ParsedLine& message, std::string_view line) {
  const Json& value = message.value;
  if (outputs && value.contains("output"))
    return message.error ? outputs->drop() : outputs->begin(value["output"]);
  if (outputs && value.contains("output_data")) return outputs->append(value["output_data"]);
  if (value.contains("result")) {
    result.reset();
    result_error.reset();
    if (message.error) result_error = fmt::format("the result was dropped: {}", message.error->what());
    // It is taken as it was written, which keeps the order of its keys.
    constexpr std::string_view kStart = R"({"result":)";
    if (!message.error && !value["result"].is_null() && value.size() == 1 && line.starts_with(kStart) &&
        line.ends_with('}'))
      result = line.substr(kStart.size(), line.size() - kStart.size() - 1);
    return;
  }
  if (value.contains("stale")) stale_template = true;
  const auto done = value.find("done");
  if (done == value.end() || !done->is_object()) return;
  if (const auto fields = done->find("exception"); fields != done->end() && fields->is_object())
    exception = exception_in(*fields);
  stays = done->value("stays", Json()) == true;
  if (const Json time = done->value("at", Json()); time.is_number()) ended_at = time.get<double>();
  busy = done->value("busy", Json()) == true;
}

}  // namespace pinfold::supervisor
