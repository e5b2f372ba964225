// What code writes to the tool channel. The first line is the tool's schema.
#include "supervisor/code/channel.hpp"

#include "base/files.hpp"
#include "supervisor/code/code_report.hpp"
#include "supervisor/code/tools.hpp"
#include "supervisor/rpc/exec_json.hpp"
#include "tests/fuzz/target.hpp"

namespace pinfold::fuzz {
namespace {

using namespace supervisor;

std::shared_ptr<const ToolSet> tools_in(std::string_view line) {
  const ParsedLine schema = parse_line(line);
  try {
    return compile_tools({{"t", "", schema.error || !schema.value.is_object() ? "" : schema.value.dump()}});
  } catch (const Error&) {
    return compile_tools({{"t"}});
  }
}

void run_channel(std::string_view input) {
  const std::string_view first = input.substr(0, input.find('\n'));
  const auto tools = tools_in(first);
  CodeReport report;
  {
    CodeChannel channel;
    const base::Fd code = channel.take_other_end();
    base::write_all(code.get(), input.substr(first.size(), 32 << 10), "the channel");
    channel.listen({[] { return true; },
                    [&](ParsedLine message, std::string_view line) {
                      if (!message.value.contains("id")) return (void)report.hear(message, line);
                      if (message.error)
                        return channel.send({{"id", message.id()}, {"error", message.error->what()}});
                      channel.send(
                          {{"id", message.id()},
                           {"error", tools->at("t").fault_in(message.value["arguments"]).value_or("")}});
                    }});
    channel.stop_listening();
  }
  turn_loop();
  must(Json::accept(result_line(1, result_json({.result = report.result,
                                                .result_error = report.result_error,
                                                .exception = report.exception}))));
}

std::vector<std::string> channel_seeds() {
  return {
      R"({"type":"object","required":["a"],"additionalProperties":false,"properties":{"a":{"type":"array","uniqueItems":true,"maxItems":3,"items":{"anyOf":[{"type":"number","multipleOf":0.5,"minimum":1},{"type":"string","pattern":"^x","format":"date","maxLength":4}]}}}}
{"id":1,"tool":"t","arguments":{"a":[1.5,"x",null]}}
{"result":{"b":[1,"\u00e9"],"a":1e3}}
)",
      R"({"$defs":{"n":{"oneOf":[{"enum":[1,[2]]},{"properties":{"n":{"$ref":"#/$defs/n"}},"not":{"const":{}}}]}},"allOf":[{"$ref":"#/$defs/n"}],"if":{"minProperties":1},"then":{"propertyNames":{"minLength":1}},"dependencies":{"a":["b"]}}
{"id":"x","tool":"t","arguments":{"n":{"n":99999999999999999999}}}
{"done":{"exception":{"type":"E","message":"m","line":3},"stays":true,"busy":false}}
)"};
}

}  // namespace

const Target kChannel{"channel", run_channel, channel_seeds};

}  // namespace pinfold::fuzz
