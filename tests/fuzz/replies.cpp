// A chat endpoint's reply, and the action in what the model said.
#include <stdexcept>

#include "clients/cli/codeact/reply.hpp"
#include "supervisor/code/dialogue.hpp"
#include "tests/fuzz/target.hpp"

namespace pinfold::fuzz {
namespace {

void run_replies(std::string_view input) {
  std::string said(input);
  try {
    said = cli::text_in_reply(200, said, "sk-secret");
  } catch (const std::runtime_error& error) {
    must(std::string_view(error.what()).find("sk-secret") == std::string_view::npos);
  }
  if (!is_utf8(said)) return;  // It could not come over the wire.
  const supervisor::Action action = supervisor::action_in(said);
  must(is_utf8(action.text) && is_utf8(action.language));
}

std::vector<std::string> reply_seeds() {
  return {
      R"({"choices":[{"finish_reason":"stop","message":{"content":"{\"type\":\"final\",\"answer\":[42]}"}}]})",
      R"({"choices":[{"message":{"content":[{"text":"a"},{"text":"b"}]}}],"error":{"message":"bad sk-secret"}})",
      "Sure {x}.\n```json\n{\"type\": \"code\", \"language\": \"Py\", \"code\": "
      "\"print('}\\u00e9')\n\"}\n```",
      R"(<think>{"a":"\""}</think>{"answer":{"a":1},"output":"o","action":"final"})"};
}

}  // namespace

const Target kReplies{"replies", run_replies, reply_seeds};

}  // namespace pinfold::fuzz
