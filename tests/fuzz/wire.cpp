// A client's line, as far as the plan and what is recorded and answered.
#include "audit/members.hpp"
#include "protocol/views.hpp"
#include "supervisor/calls/approvals.hpp"
#include "supervisor/code/tools.hpp"
#include "tests/fuzz/target.hpp"
#include "tests/support/policy.hpp"

namespace pinfold::fuzz {
namespace {

using namespace supervisor;

policy::Plan plan_for(const Json& method, const Json& params) {
  static const auto kRules = std::make_shared<const policy::Policy>(test::parse_on_paper(R"([profiles.p]
callers = "*"
backends = ["namespace", "docker", "native"]
workspaces = "/srv"
execute = "allow"
rules = [{ prefix = "git push", action = "deny" }, { prefix = "rm", action = "confirm" }])")
                                                                        .policy.value());
  const policy::Caller caller{.uid = 1000};
  if (method == "sandbox.create")
    return policy::decide_sandbox(kRules, {}, caller, protocol::read_params<SandboxRequest>(params));
  ExecRequest request = method == "codeact.run" ? protocol::read_params<CodeActRequest>(params).place
                                                : protocol::read_params<protocol::ExecParams>(params).request;
  if (method == "codeact.run") request.code = "";
  ToolSet tools;
  for (const Tool& tool : request.tools) add_tool(tools, tool);
  return policy::decide(kRules, {}, caller, std::move(request));
}

void run_wire(std::string_view input) {
  ParsedLine line = parse_line(input);
  const Json id = line.id();
  std::string reply;
  try {
    if (line.error) throw Error(*line.error);
    if (!line.value.is_object()) return;
    must(Json::accept("{" + audit::members_of(protocol::for_refusal(line.value["params"])) + "}"));
    const policy::Plan plan = plan_for(line.value["method"], line.value["params"]);
    must(plan.limits.memory_bytes <= 1U << 30 && plan.limits.cpus <= 2 && plan.timeout.seconds <= 120);
    must(plan.network == Network::kNone || plan.backend == Backend::kNative);
    must(Json::accept("{" + audit::members_of(plan_record({}, plan)) + "}"));
    reply = call_line(id, "approval.request", approval_json(plan));
  } catch (const Error& error) {
    reply = error_line(id, error);
  }
  must(Json::accept(reply) && reply.find('\n') == reply.size() - 1);
}

std::vector<std::string> wire_seeds() {
  return {
      R"({"jsonrpc":"2.0","id":1,"method":"exec","params":{"command":"a=1 env rm x | git $(y) 'p' >z","cwd":"a/../b","env":{"A":"\u00e9"},"stdin_base64":"AAE=","labels":{"a":"b"},"timeout_seconds":1.5,"deadline_unix":1e9}})",
      R"({"id":"a","method":"exec","params":{"argv":["sh","-c","rm"],"backend":"native","workspace":"/srv/a","network":"host","capture":{"head_bytes":1,"tail_bytes":2,"save_bytes":3},"body_limits":{"max_chars":9,"preview_chars":3},"merge_streams":true}})",
      R"({"id":2,"method":"exec","params":{"code":"1","language":"js","interpreter":"node","max_tool_calls":3,"tools":[{"name":"t","input_schema":{"type":"object","$defs":{"n":{"type":"string","pattern":"^a+$"}},"properties":{"a":{"$ref":"#/$defs/n"}}}}]}})",
      R"({"id":3,"method":"sandbox.create","params":{"backend":"docker","image":"pinfold-base:local","limits":{"cpus":0.5,"memory_bytes":1e8,"pids":9,"scratch_bytes":4096,"file_bytes":4096},"idle_timeout_seconds":2}})",
      R"({"id":5,"method":"exec","params":{"command":"","tty":true,"tty_size":{"rows":1,"columns":2},"detach":true,"network":{"allow":["*.a.b:1","[::1]"]}}})",
      R"({"id":4,"method":"codeact.run","params":{"task":"t","react":true,"max_steps":2,"interpreters":{"python":"p"},"read_only_paths":["/srv/b"],"user":"root"}})"};
}

}  // namespace

const Target kWire{"wire", run_wire, wire_seeds};

}  // namespace pinfold::fuzz
