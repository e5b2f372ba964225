#include "client/codeact/reply.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace pinfold::cli {
namespace {

using nlohmann::json;

/// By reference, as copying a deep value would recurse.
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
  // Half an object would pass for a plain-text answer.
  if (found_at(reply, "/choices/0/finish_reason") == "length")
    throw std::runtime_error("the model's reply was cut off at its limit of tokens");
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
