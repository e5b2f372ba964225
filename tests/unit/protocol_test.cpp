#include <cmath>

#include <gmock/gmock.h>

#include "pinfold/error.hpp"
#include "protocol/codec.hpp"
#include "protocol/views.hpp"

namespace pinfold::test {
namespace {

using protocol::Scope;

/// Sets every parameter of `exec`, in the form that a client's codec writes.
nlohmann::json every_exec_parameter() {
  return R"({
    "command": "make", "argv": ["a", "b"], "code": "1", "language": "javascript", "interpreter": "node",
    "tools": [{"name": "add", "description": "Adds.", "input_schema": {"type": "object"}}],
    "max_tool_calls": 3, "context": "main", "reset_context": true, "sandbox": "box", "backend": "docker",
    "profile": "p", "image": "i", "workspace": "/w", "read_only_paths": ["/r"], "network": {"allow": ["a.org"]},
    "limits": {"cpus": 1.5, "memory_bytes": 2, "pids": 3, "scratch_bytes": 4, "file_bytes": 5, "disk_bytes": 6},
    "user": "u", "cwd": "c", "env": {"KEY": "hunter2"}, "stdin_base64": "AP8=", "stdin_open": true, "tty": true,
    "tty_size": {"rows": 1, "columns": 2}, "timeout_seconds": 9.5, "deadline_unix": 10.5,
    "capture": {"head_bytes": 1, "tail_bytes": 2, "save_bytes": 3},
    "body_limits": {"max_chars": 4, "preview_chars": 0}, "merge_streams": true, "exact_bytes": true,
    "labels": {"job": "7"}, "shell": "bash", "permit": ["git", "set_id"], "home": "/h",
    "workspace_mode": "staged"
  })"_json;
}

ExecRequest request_with_everything() { return protocol::read_params<ExecRequest>(every_exec_parameter()); }

template <class Params>
std::string complaint_about(const char* params) {
  try {
    protocol::read_params<Params>(nlohmann::json::parse(params));
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::kInvalidRequest);
    return error.what();
  }
  return "none";
}

TEST(Protocol, EveryParameterSurvivesTheRoundTrip) {
  const ExecRequest request = request_with_everything();
  EXPECT_EQ(request.stdin_data, std::string("\0\xFF", 2));
  EXPECT_EQ(request.network, Network::kAllow);
  EXPECT_THAT(request.allow_hosts, ::testing::ElementsAre("a.org"));
  EXPECT_EQ(request.limits.scratch_bytes, 4U);
  EXPECT_EQ(protocol::to_json(request), every_exec_parameter());
}

TEST(Protocol, WhatIsUnsetIsLeftOutOfARequestAndNullInAResult) {
  EXPECT_EQ(protocol::to_json(ExecRequest{}), nlohmann::json::object());
  EXPECT_EQ(protocol::to_json(protocol::ExecWaitResult{}), R"({"result": null})"_json);
  EXPECT_EQ(protocol::to_json(protocol::ArtifactReadResult{.bytes = 0}),
            R"({"bytes": 0, "eof": false})"_json);
  EXPECT_FALSE(protocol::to_json(Enforced{}).contains("allow"));
  EXPECT_EQ(protocol::to_json(Enforced{.network = Network::kAllow}).at("allow"), nlohmann::json::array());
}

TEST(Protocol, OtherSpellingsOfAParameterAreTaken) {
  const auto params = protocol::read_params<protocol::ExecParams>(
      R"({"stdin": "!", "language": "js", "limits": {"pids": 1e3}, "cwd": null, "detach": true})"_json);
  EXPECT_EQ(params.request.stdin_data, "!");
  EXPECT_EQ(params.request.language, Language::kJavascript);
  EXPECT_EQ(params.request.limits.pids, 1000U);
  EXPECT_EQ(params.request.cwd, std::nullopt);
  EXPECT_TRUE(params.detach);
}

TEST(Protocol, ABadParameterOfExecIsNamed) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"null", "none"},
      {"[]", "params must be an object, not array"},
      {R"({"capture": {"x": 1}})",
       "unknown parameter 'capture.x'; known are head_bytes, tail_bytes, save_bytes"},
      {R"({"limits": {"pids": 1.5}})", "limits.pids must be a whole number from 0 up, not 1.5"},
      {R"({"tty": "yes"})", R"(tty must be true or false, not "yes")"},
      {R"({"argv": ["a", null]})", "argv[1] must be a string, not null"},
      {R"({"argv": []})", "argv is empty: it must name a program"},
      {R"({"env": {"A=secret": 1234}})", "env.A must be a string, not a number"},
      {R"({"backend": "vm"})", R"(backend must be one of namespace, native, docker, not "vm")"},
      {R"({"network": "allow"})", R"(network needs the hosts: {"allow": ["example.org"]})"},
      {R"({"network": {}})", "network.allow is missing"},
      {R"({"stdin": "", "stdin_base64": ""})", "give only one of stdin and stdin_base64"},
      {R"({"tools": [{}]})", "tools[0].name is missing"},
      {R"({"tools": [{"name": "a", "input_schema": 1}]})", "tools[0].input_schema must be an object"},
      {R"({"tty_size": {"rows": 1}})", "columns must be from 1 to 65535"},
      {R"({"tty_size": {"rows": 65536, "columns": 1}})", "rows must be from 1 to 65535"},
  };
  for (const auto& [params, message] : cases)
    EXPECT_EQ(complaint_about<protocol::ExecParams>(params), message);
}

TEST(Protocol, AMethodTakesOnlyItsOwnParameters) {
  EXPECT_EQ(complaint_about<protocol::Empty>(R"({"x": 1})"), "unknown parameter 'x'; there are none");
  EXPECT_EQ(complaint_about<protocol::FileReadParams>(R"({"sandbox": "s"})"), "path is missing");
  for (const char* params : {R"({"allow": []})", R"({"": 1})", R"({"command": "true"})"})
    EXPECT_THAT(complaint_about<CodeActRequest>(params), ::testing::StartsWith("unknown parameter"))
        << params;
  EXPECT_EQ(complaint_about<CodeActRequest>(R"({"task": "t", "cwd": "c"})"), "none");
  EXPECT_EQ(protocol::method_named("exec.stdin"), protocol::Method::kExecStdin);
  EXPECT_EQ(protocol::method_named("tool.call"), std::nullopt);
}

TEST(Protocol, TheLoopsDeadlineIsAlsoThatOfItsCommands) {
  auto request = protocol::read_params<CodeActRequest>(R"({"task": "t", "deadline_unix": 5})"_json);
  EXPECT_EQ(request.place.deadline_unix, 5);
  request.deadline_unix = 6;
  EXPECT_EQ(protocol::to_json(request).at("deadline_unix"), 6);
}

TEST(Protocol, ARequestThatJsonCannotHoldIsNotSent) {
  EXPECT_THROW(protocol::to_json(ExecRequest{.timeout_seconds = HUGE_VAL}), Error);
  EXPECT_THROW(protocol::to_json(ExecRequest{.network = Network::kHost, .allow_hosts = {"a.org"}}), Error);
  EXPECT_EQ(protocol::to_json(ExecRequest{.allow_hosts = {"a.org"}}),
            R"({"network": {"allow": ["a.org"]}})"_json);
}

TEST(Protocol, LargeTextIsMovedAndNotCopied) {
  nlohmann::json params{{"command", std::string(4096, 'x')}};
  const void* const text = params["command"].get_ref<const std::string&>().data();
  const nlohmann::json again =
      protocol::to_json(protocol::read_params<protocol::ExecParams>(std::move(params)));
  EXPECT_EQ(again.at("command").get_ref<const std::string&>().data(), text);
}

TEST(Protocol, AClientToleratesWhatANewerDaemonAdds) {
  const auto result = protocol::read_message<ExecResult>(
      R"({"status": "paused", "gpu": 1, "exit_code": 3, "stdout": {"base64": "aGk=", "new": []}})"_json);
  EXPECT_EQ(result.status, Status::kUnrecognised);
  EXPECT_EQ(result.exit_code, 3);
  EXPECT_EQ(result.stdout_stream.data, "hi");
  EXPECT_THAT(protocol::read_shown(R"({"permit": ["new", "sockets"]})"_json).permit,
              ::testing::ElementsAre(Permit::kSockets));
}

TEST(Protocol, TheLogHasNoVariablesValueAndNoStdin) {
  EXPECT_EQ(protocol::for_log(request_with_everything()), R"({
    "command": "make", "argv": ["a", "b"], "code": "1", "language": "javascript", "interpreter": "node",
    "tools": ["add"], "context": "main", "backend": "docker", "profile": "p", "image": "i", "workspace": "/w",
    "read_only_paths": ["/r"], "user": "u", "cwd": "c", "env_names": ["KEY"], "stdin_bytes": 2, "stdin_open": true,
    "tty": true, "timeout_seconds": 9.5, "deadline_unix": 10.5, "labels": {"job": "7"}, "shell": "bash",
    "permit": ["git", "set_id"], "workspace_mode": "staged"
  })"_json);
  EXPECT_EQ(protocol::for_log(ExecRequest{.shell = "/bin/sh"}), nlohmann::json::object());
  EXPECT_TRUE(protocol::is_redacted("command"));
  EXPECT_FALSE(protocol::is_redacted("cwd"));
}

TEST(Protocol, TheLogHasNoOutput) {
  const ExecResult result{.status = Status::kExited,
                          .exit_code = 0,
                          .stdout_stream = {.text = "secret", .bytes = 6, .sha256 = "ab"},
                          .body = "secret",
                          .artifact = Artifact{.id = "a", .name = "body"},
                          .result = R"("secret")",
                          .exception = Exception{"KeyError", "secret"},
                          .context = ContextInfo{"main"}};
  EXPECT_EQ(protocol::for_log(result), R"({
    "status": "exited", "started": false, "exit_code": 0, "duration_seconds": 0, "deadline_source": "policy",
    "stdout": {"bytes": 6, "sha256": "ab"}, "stderr": {"bytes": 0, "sha256": ""}, "usage": null,
    "artifact": {"id": "a", "bytes": 0, "sha256": ""}, "exception": "KeyError", "context_lost": false
  })"_json);
}

TEST(Protocol, ARefusalRecordsWhatACommandsRecordWould) {
  const nlohmann::json params = every_exec_parameter();
  nlohmann::json expected = protocol::for_log(request_with_everything());
  expected.erase("stdin_bytes");
  for (const char* key : {"sandbox", "network", "limits"}) expected[key] = params.at(key);
  EXPECT_EQ(protocol::for_refusal(params), expected);
}

TEST(Protocol, ARefusalLeavesOutValuesOfTheWrongShape) {
  EXPECT_EQ(protocol::for_refusal(R"({
    "command": [["deep"]], "argv": [[1]], "limits": {"cpus": {}}, "network": {"allow": [{}]}, "labels": {"a": {}},
    "tools": [1, {"name": []}], "stdin": "secret", "text": "secret", "env": {"A=secret": "secret"},
    "backend": "vm", "path": "p"
  })"_json),
            R"({"env_names": ["A"], "backend": "vm", "path": "p"})"_json);
}

TEST(Protocol, AnApproverReadsBackWhatItIsShown) {
  const nlohmann::json shown = protocol::for_approver(request_with_everything());
  EXPECT_EQ(shown.at("network"), "allow");
  EXPECT_EQ(shown.at("allow"), R"(["a.org"])"_json);
  EXPECT_EQ(shown.at("tools"), R"(["add"])"_json);
  EXPECT_EQ(shown.at("env"), R"({"KEY": "hunter2"})"_json);
  EXPECT_EQ(shown.at("tty"), true);
  EXPECT_FALSE(shown.contains("capture"));
  EXPECT_EQ(protocol::for_approver(protocol::read_shown(shown)), shown);
  EXPECT_EQ(protocol::for_approver({}).at("argv"), nullptr);
}

TEST(Protocol, EachFieldBelongsToOneScope) {
  const ExecRequest whole = request_with_everything();
  ExecRequest copy;
  protocol::copy_scope(whole, copy, Scope::kProcess);
  EXPECT_EQ(protocol::to_json(copy),
            R"({"language": "javascript", "interpreter": "node", "user": "u", "cwd": "c",
                                         "env": {"KEY": "hunter2"}, "tty": true, "merge_streams": true})"_json);
  EXPECT_EQ(protocol::settings(whole, Scope::kProcess), protocol::to_json(copy));
  protocol::copy_scope(whole, copy, Scope::kSandbox);
  protocol::copy_scope(whole, copy, Scope::kCall);
  EXPECT_EQ(protocol::to_json(copy), every_exec_parameter());
}

TEST(Protocol, ALastingSandboxTakesEveryFieldOfItsScope) {
  const ExecRequest whole = request_with_everything();
  SandboxRequest lasting;
  protocol::copy_sandbox_fields(whole, lasting);
  ExecRequest back;
  protocol::copy_sandbox_fields(lasting, back);
  EXPECT_EQ(protocol::settings(back, Scope::kSandbox), protocol::settings(whole, Scope::kSandbox));
  EXPECT_EQ(protocol::first_given(back, Scope::kCall), std::nullopt);
}

TEST(Protocol, TheFirstFieldThatCannotGoWithASandboxIsFound) {
  EXPECT_EQ(protocol::first_given({.command = "true", .permit = {Permit::kGit}}, Scope::kSandbox),
            std::nullopt);
  EXPECT_EQ(protocol::first_given({.allow_hosts = {"a.org"}}, Scope::kSandbox), "network");
  EXPECT_EQ(protocol::first_given({.limits = {.pids = 0}}, Scope::kSandbox), "limits");
  EXPECT_EQ(protocol::first_given({.permit = {Permit::kGit}, .home = "/h"}, Scope::kSandbox), "home");
}

}  // namespace
}  // namespace pinfold::test
