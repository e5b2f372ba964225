#include "supervisor/rpc/sandbox_methods.hpp"

#include "supervisor/store/records.hpp"
#include "supervisor/calls/creation.hpp"
#include "supervisor/store/ids.hpp"
#include "supervisor/rpc/exec_json.hpp"
#include "supervisor/rpc/params.hpp"
#include "supervisor/rpc/pending.hpp"

namespace pinfold::supervisor {
namespace {

loop::Task<Json> create_and_describe(Creation& creation, Session* tied_to) {
  const SandboxInfo info = co_await creation.run();
  if (tied_to != nullptr) tied_to->tie(info.id);
  co_return sandbox_json(info);
}

/// Waits for a stop or a close, which goes on whether or not anybody does.
class Ending final : public Job {
 public:
  using Begin = std::function<std::shared_ptr<Lasting>()>;

  Ending(Services& services, Requester& requester, const Begin& begin)
      : Job(services, requester, false), sandbox_(begin()) {}

  static loop::Task<Json> stop_and_describe(Ending& self) {
    co_await self.sandbox_->await_stop(true);
    co_return sandbox_json(self.sandbox_->info());
  }

  static loop::Task<Json> close(Ending& self) {
    if (self.sandbox_) co_await self.sandbox_->await_stop(true);
    co_return Json::object();
  }

 private:
  std::shared_ptr<Lasting> sandbox_;
};

}  // namespace

void sandbox_create(Session& session, Call call) {
  const SandboxRequest request = read_sandbox_params(std::move(call.params));
  Pending::start<Creation>(
      session, call, Live::kNo,
      [&](Creation& job) {
        return create_and_describe(job, request.close_on_disconnect ? &session : nullptr);
      },
      request);
}

void sandbox_list(Session& session, Call call) {
  const Params none(std::move(call.params), "");
  Json sandboxes = Json::array();
  for (const SandboxInfo& info : session.services().sandboxes.list(session.caller().uid))
    sandboxes.push_back(sandbox_json(info));
  session.reply(call.id, {{"sandboxes", sandboxes}});
}

void sandbox_borrow(Session& session, Call call) {
  Params params(std::move(call.params), "sandbox cwd writes command_timeout_seconds");
  Registry& registry = session.services().sandboxes;
  const std::string lender = params.required_text("sandbox");
  Handle handle = registry.find(session.caller().uid, lender);
  handle.lender = lender;
  handle.rights = policy::narrow(handle.rights, {params.text("cwd"), params.choice<Writes>("writes"),
                                                 params.number("command_timeout_seconds")});
  handle.sandbox->check_usable();
  policy::decide_use(session.services().policy, session.caller(), handle.sandbox->plan());
  if (handle.rights.writes == Writes::kDeny && !handle.sandbox->has_landlock()) {
    throw Error(ErrorCode::kCommandUnavailable,
                "writes 'deny' needs Landlock, which this sandbox does not have: add landlock to the "
                "kernel's lsm= list");
  }
  registry.check_room(session.caller().uid, true);
  const std::string id = random_id();
  session.services().log.require("sandbox.borrow", id, [&] {
    Json record = session.record({{"sandbox", handle.sandbox->id()},
                                  {"handle", id},
                                  {"lender", lender},
                                  {"writes", name_of(handle.rights.writes)}});
    if (handle.rights.cwd) record["cwd"] = *handle.rights.cwd;
    return record;
  });
  registry.add(id, std::move(handle));
  session.reply(call.id, {{"sandbox", id}});
}

void sandbox_tie(Session& session, Call call) {
  Params params(std::move(call.params), "sandbox");
  const std::string id = params.required_text("sandbox");
  if (session.services().sandboxes.find(session.caller().uid, id).rights.borrowed)
    invalid("a borrowed handle cannot be tied to a connection");
  session.tie(id);
  session.reply(call.id, Json::object());
}

void sandbox_stop(Session& session, Call call) {
  Params params(std::move(call.params), "sandbox generation");
  const Handle handle =
      session.services().sandboxes.find(session.caller().uid, params.required_text("sandbox"));
  const auto generation = params.count("generation");
  if (handle.rights.borrowed)
    throw Error(ErrorCode::kPolicyDenied, "a borrowed handle cannot stop the sandbox");
  Pending::start<Ending>(session, call, Live::kNo, Ending::stop_and_describe, [&] {
    // Ending things goes ahead even if the log is full.
    session.services().log.note("sandbox.stop", random_id(),
                                [&] { return session.record({{"sandbox", handle.sandbox->id()}}); });
    handle.sandbox->begin_stop(generation);
    return handle.sandbox;
  });
}

void sandbox_close(Session& session, Call call) {
  Params params(std::move(call.params), "sandbox");
  const std::string id = params.required_text("sandbox");
  Pending::start<Ending>(session, call, Live::kNo, Ending::close, [&] {
    std::shared_ptr<Lasting> closing = session.services().sandboxes.close(session.caller().uid, id);
    session.services().log.note("sandbox.close", random_id(),
                                [&] { return session.record({{"sandbox", id}}); });
    return closing;
  });
}

}  // namespace pinfold::supervisor
