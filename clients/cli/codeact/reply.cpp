#include "clients/cli/codeact/reply.hpp"

#include <array>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/files.hpp"

namespace pinfold::cli {
namespace {

using nlohmann::json;

constexpr auto kBadEndings = std::to_array<std::pair<const char*, const char*>>({
    {"length max_tokens model_length", "was cut off at its limit of tokens"},
    {"content_filter refusal safety recitation", "was stopped by its filter"},
    {"tool_calls function_call", "calls a function of the endpoint's, in place of writing code"},
    {"error abort cancelled insufficient_system_resource", "broke off"},
});

/// It returns a reference, as copying a deep value would recurse.
const json& found_at(const json& value, const char* pointer) {
  static const json kNull;
  const json::json_pointer path(pointer);
  return value.contains(path) ? value.at(path) : kNull;
}

}  // namespace

std::string refusal_in_reply(long status, const std::string& body, const std::string& key) {
  const json reply = json::parse(body, nullptr, false);
  const json& message = found_at(reply, "/error/message");
  std::string text = message.is_string() ? message.get<std::string>() : body;
  // Some servers quote a wrong key.
  for (std::size_t at = 0; !key.empty() && (at = text.find(key, at)) != std::string::npos; at += 5)
    text.replace(at, key.size(), "[key]");
  return fmt::format("the model's endpoint answered {}: {}", status, text.substr(0, 500));
}

std::string text_in_reply(long status, const std::string& body, const std::string& key) {
  const json reply = json::parse(body, nullptr, false);
  // Some servers send an error with status 200.
  if (!found_at(reply, "/error").is_null() || !found_at(reply, "/choices/0/error").is_null())
    throw std::runtime_error(refusal_in_reply(status, body, key));
  // Half a sentence would pass for an answer. Servers have many words for a proper end, so it is the others
  // that are listed.
  const json& reason = found_at(reply, "/choices/0/finish_reason");
  for (const auto& [names, fault] : kBadEndings) {
    for (const std::string& name : base::split(names, ' ')) {
      if (reason == name)
        throw std::runtime_error(fmt::format("the model's reply {} (finish_reason {})", fault, name));
    }
  }
  const json& content = found_at(reply, "/choices/0/message/content");
  if (content.is_string()) return content;
  if (!content.is_array())
    throw std::runtime_error("there is no choices[0].message.content: " +
                             refusal_in_reply(status, body, key));
  std::string text;
  for (const json& part : content) {
    if (const json& piece = found_at(part, "/text"); piece.is_string()) text += piece.get<std::string>();
  }
  return text;
}

}  // namespace pinfold::cli
