// What code writes to the tool channel. The first line is the tool's schema.
#include "supervisor/code/channel.hpp"

#include "base/files.hpp"
#include "protocol/codec.hpp"
#include "supervisor/code/tools.hpp"
#include "tests/fuzz/target.hpp"

namespace pinfold::fuzz {
namespace {

using namespace supervisor;

ToolSet tools_in(std::string_view line) {
  const ParsedLine schema = parse_line(line);
  ToolSet tools;
  try {
    add_tool(tools, {"t", "", schema.error || !schema.value.is_object() ? "" : schema.value.dump()});
  } catch (const Error&) {
    add_tool(tools, {"t"});
  }
  return tools;
}

void check_arguments(const Schema& schema, const Json& arguments) try {
  const bool fits_quickly = schema.fits_quickly(arguments);
  must(!schema.fault_in(arguments) || !fits_quickly);
} catch (const std::runtime_error&) {
  return;  // It takes too many steps.
}

void run_channel(std::string_view input) {
  const std::string_view first = input.substr(0, input.find('\n'));
  const ToolSet tools = tools_in(first);
  CodeReport report;
  report.outputs = std::make_shared<ShownOutputs>();
  {
    CodeChannel channel(0);
    const base::Fd code = channel.take_other_end();
    base::write_all(code.get(), input.substr(first.size(), 32 << 10), "the channel");
    channel.socket().read_waiting();
    while (const auto line = channel.socket().buffered_line()) {
      ParsedLine message = parse_message(*line);
      if (!message.value.contains("id")) {
        report.take(message, line->text);
      } else if (!message.error) {
        check_arguments(tools.at("t"), message.value["arguments"]);
      }
    }
  }
  turn_loop();
  ExecResult result{
      .result = report.result, .result_error = report.result_error, .exception = report.exception};
  report.outputs->move_to(result);
  must(Json::accept(result_line(1, protocol::to_json(std::move(result)))));
}

std::vector<std::string> channel_seeds() {
  return {
      R"({"type":"object","required":["a"],"additionalProperties":false,"properties":{"a":{"type":"array","uniqueItems":true,"maxItems":3,"items":{"anyOf":[{"type":"number","multipleOf":0.5,"minimum":1},{"type":"string","pattern":"^x","format":"date","maxLength":4}]}}}}
{"id":1,"tool":"t","arguments":{"a":[1.5,"x",null]}}
{"output":{"type":"table","text":"t","trailing":true,"columns":["a"],"rows":[[1],[null]],"total_rows":3}}
{"output":{"type":"image","text":"i","media_type":"image/png","bytes":4}}
{"output_data":"AAEC"}
{"output_data":"Aw=="}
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
