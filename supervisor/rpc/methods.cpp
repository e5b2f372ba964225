#include "supervisor/rpc/methods.hpp"

#include <algorithm>
#include <array>

#include "base/base64.hpp"
#include "supervisor/store/ids.hpp"
#include "supervisor/rpc/detached_methods.hpp"
#include "supervisor/rpc/exec_json.hpp"
#include "supervisor/rpc/exec_methods.hpp"
#include "supervisor/rpc/file_methods.hpp"
#include "supervisor/rpc/params.hpp"
#include "supervisor/rpc/sandbox_methods.hpp"
#include "supervisor/rpc/server_methods.hpp"
#include "supervisor/rpc/session.hpp"

namespace pinfold::supervisor {
namespace {

void artifact_read(Session& session, Call call) {
  Params params(std::move(call.params), "artifact offset max_bytes");
  const std::string id = params.required_text("artifact");
  const std::uint64_t offset = params.count("offset").value_or(0);
  const std::uint64_t max_bytes = std::min(params.count("max_bytes").value_or(kChunkBytes), kChunkBytes);
  const auto chunk = session.services().artifacts.read(session.caller().uid, id, offset, max_bytes);
  session.services().log.require("artifact.read", random_id(), [&] {
    return session.record({{"artifact", {{"id", id}}}, {"offset", offset}, {"bytes", chunk.bytes.size()}});
  });
  session.reply(call.id, {{"base64", base::to_base64(chunk.bytes)}, {"eof", chunk.eof}});
}

void artifact_list(Session& session, Call call) {
  const Params none(std::move(call.params), "");
  Json artifacts = Json::array();
  for (const Artifact& artifact : session.services().artifacts.list(session.caller().uid)) {
    artifacts.push_back(artifact_json(artifact));
  }
  session.reply(call.id, {{"artifacts", artifacts}});
}

void artifact_delete(Session& session, Call call) {
  Params params(std::move(call.params), "artifact");
  const std::string id = params.required_text("artifact");
  session.services().artifacts.remove(session.caller().uid,
                                      id);  // Even if the log is full: it may make room.
  session.services().log.note("artifact.delete", random_id(),
                              [&] { return session.record({{"artifact", {{"id", id}}}}); });
  session.reply(call.id, Json::object());
}

void approval_list(Session& session, Call call) {
  const Params none(std::move(call.params), "");
  session.reply(call.id, session.services().approvals.list(*session.services().policy, session.caller()));
}

void approval_answer(Session& session, Call call) {
  Params params(std::move(call.params), "approval decision reason");
  const std::string id = params.required_text("approval");
  const std::string decision = params.required_text("decision");
  if (decision != "approve" && decision != "reject") invalid(R"(decision must be "approve" or "reject")");
  const auto reason = params.text("reason");
  std::optional<std::string> rejection;
  if (decision == "reject") rejection = "an approver rejected it" + (reason ? ": " + *reason : "");
  session.services().approvals.answer(*session.services().policy, session.caller(), id, rejection);
  session.reply(call.id, Json::object());
}

constexpr auto kMethods = std::to_array<std::pair<std::string_view, Method>>({
    {"server.info", server_info},
    {"server.status", server_status},
    {"server.kill", server_kill},
    {"server.metrics", server_metrics},
    {"exec", exec},
    {"exec.stdin", exec_stdin},
    {"exec.resize", exec_resize},
    {"exec.signal", exec_signal},
    {"exec.read", exec_read},
    {"exec.wait", exec_wait},
    {"cancel", cancel},
    {"codeact.run", codeact_run},
    {"sandbox.create", sandbox_create},
    {"sandbox.list", sandbox_list},
    {"sandbox.borrow", sandbox_borrow},
    {"sandbox.tie", sandbox_tie},
    {"sandbox.stop", sandbox_stop},
    {"sandbox.close", sandbox_close},
    {"file.read", file_read},
    {"file.write", file_write},
    {"artifact.publish", artifact_publish},
    {"artifact.read", artifact_read},
    {"artifact.list", artifact_list},
    {"artifact.delete", artifact_delete},
    {"approval.list", approval_list},
    {"approval.answer", approval_answer},
});

}  // namespace

Method find_method(std::string_view name) {
  for (const auto& [known, method] : kMethods) {
    if (known == name) return method;
  }
  return nullptr;
}

}  // namespace pinfold::supervisor
