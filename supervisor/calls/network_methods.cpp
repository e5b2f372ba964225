#include "supervisor/calls/network_methods.hpp"

#include <fmt/format.h>

#include "base/hosts.hpp"
#include "policy/place.hpp"
#include "supervisor/loop/errors.hpp"

namespace pinfold::supervisor {
namespace {

/// The oldest command that is running there, if there is one.
const Lease::Command* command_in(const std::weak_ptr<Sandbox>& weak) {
  const std::shared_ptr<Sandbox> sandbox = weak.lock();
  if (!sandbox) return nullptr;
  const auto found = std::ranges::find_if(
      sandbox->leases(), [](const Lease* lease) { return lease->command && !lease->background; });
  return found == sandbox->leases().end() ? nullptr : &*(*found)->command;
}

/// A connection belongs to no call, and may outlast any. So this speaks to the client of whichever command is
/// running at the time.
class ClientOfSandbox final : public Requester {
 public:
  ClientOfSandbox(std::weak_ptr<Sandbox> sandbox, const Json& caller)
      : sandbox_(std::move(sandbox)),
        caller_{.uid = caller.at("uid"), .gid = caller.at("gid"), .pid = caller.at("pid")} {
    if (caller.at("program").is_string()) caller_.program = caller.at("program");
  }

  [[nodiscard]] const policy::Caller& caller() const override { return caller_; }
  [[nodiscard]] int connection() const override { return -1; }
  std::shared_ptr<Question> ask(std::string_view method, Json params) override {
    if (const Lease::Command* command = command_in(sandbox_))
      return command->requester->ask(method, std::move(params));
    auto unheard = std::make_shared<Question>();
    unheard->reply.emplace();
    return unheard;
  }
  void notify(std::string_view method, Json params) override {
    if (const Lease::Command* command = command_in(sandbox_))
      command->requester->notify(method, std::move(params));
  }
  void output(Stream /*stream*/, std::string_view /*bytes*/) override {}
  [[nodiscard]] bool wants_live_output() const override { return false; }
  [[nodiscard]] bool behind() const override { return false; }
  [[nodiscard]] const loop::Signal& caught_up() const override { return never_; }

 private:
  std::weak_ptr<Sandbox> sandbox_;
  policy::Caller caller_;
  loop::Signal never_;
};

}  // namespace

NetworkMethods::NetworkMethods(Admission& admission, Approvals& approvals, Registry& registry,
                               Helpers& helpers, Queue& queue, Log& log, const policy::Shared& policy)
    : admission_(admission),
      approvals_(approvals),
      registry_(registry),
      queue_(queue),
      log_(log),
      policy_(policy) {
  helpers.ask_about_host = std::bind_front(&NetworkMethods::ask_about_host, this);
}

std::shared_ptr<Sandbox> NetworkMethods::owned(const Call& call, const std::string& id,
                                               std::string_view deed) const {
  const Handle handle = registry_.find(call.caller().uid, id);
  if (handle.rights.borrowed)
    throw Error(ErrorCode::kPolicyDenied, fmt::format("a borrowed handle cannot {}", deed));
  handle.sandbox->check_usable();
  return handle.sandbox;
}

loop::Task<Json> NetworkMethods::change(Call& call, protocol::SandboxNetworkParams params) {
  if (!params.network) invalid(R"(network is required: "none", or {"allow": [...]})");
  const Network network = *params.network;
  const std::shared_ptr<Sandbox> sandbox = owned(call, params.sandbox, "change the sandbox's network");
  Job& job = call.begin(queue_);
  const Admission::Decide decide = [&]() -> loop::Task<Decision> {
    Decision decided;
    decided.plan = std::make_shared<policy::Plan>(
        policy::decide_network(policy_, job.caller(), *sandbox->plan(), network, params.allow_hosts));
    co_return decided;
  };
  Decision decision = co_await decide();
  Json details;
  details["method"] = "sandbox.network";
  details["sandbox"] = sandbox->id();
  co_await admission_.get_approval(job, decision, decide, std::move(details));
  co_await Admission::join(job, sandbox);
  job.cancel.throw_if_requested();
  auto plan = std::make_shared<policy::Plan>(*decision.plan);
  plan->confirm = sandbox->plan()->confirm;
  const Log::Members record = [&] {
    Json members = call_record(job.caller(), *policy_, sandbox->about_itself());
    members["enforced"] = protocol::to_json(plan->enforced());
    return members;
  };
  // Taking the network away goes ahead even if the log is full.
  loop::Task<void> recording = network == Network::kNone ? log_.record("sandbox.network", job.id, record)
                                                         : job.require(log_, "sandbox.network", record);
  co_await std::move(recording);
  co_await sandbox->change_network(plan, job.requester.connection());
  SandboxInfo info = sandbox->info();
  if (network == Network::kAllow && !sandbox->egress()->why_not_redirected().empty())
    info.warnings.push_back("only programs that use $HTTPS_PROXY can reach the list: " +
                            sandbox->egress()->why_not_redirected());
  co_return protocol::to_json(std::move(info));
}

loop::Task<Json> NetworkMethods::open_port(Call& call, protocol::PortOpenParams params) {
  if (params.sandbox.has_value() != params.request.is_null())
    invalid("give one of sandbox, and request, the JSON-RPC id of a command on this connection");
  if (params.port == base::kProxyPort) invalid(fmt::format("port {} is the proxy's own", params.port));
  std::shared_ptr<Sandbox> sandbox;
  Json about;
  if (params.sandbox) {
    sandbox = owned(call, *params.sandbox, "open a port");
    about = sandbox->about_itself();
  } else {
    const auto found = call.client.jobs.find(params.request);
    const Lease* const lease = found != call.client.jobs.end() ? found->second->lease.get() : nullptr;
    if (lease == nullptr || !lease->command)
      throw Error(ErrorCode::kCommandUnavailable, "that command is not running", ECONNREFUSED);
    sandbox = lease->sandbox().shared_from_this();
    if (const auto& handle = lease->command->plan->request.sandbox)
      sandbox = owned(call, *handle, "open a port");
    about = lease->about();
  }
  const policy::Profile& profile = policy_->profile_for(call.caller(), sandbox->plan()->profile->name);
  if (!profile.ports) policy::deny(profile, "ports", "does not allow connections to a sandbox's ports");
  Job& job = call.begin(queue_);
  if (sandbox->lasting()) {
    policy::decide_use(policy_, call.caller(), *sandbox->plan());
    co_await Admission::join(job, sandbox);
  }
  job.cancel.throw_if_requested();
  about["port"] = params.port;
  const Log::Members record = [&] { return call_record(call.caller(), *policy_, about); };
  co_await job.require(log_, "port.open", record);
  base::Fd socket = co_await sandbox->connect_to(params.port);
  if (!socket) {
    job.concluded = true;  // Clients try until a server is up, and that is no refusal.
    throw Error(ErrorCode::kCommandUnavailable,
                fmt::format("nothing listens on port {} in the sandbox", params.port), ECONNREFUSED);
  }
  call.pass_stream(std::move(socket));
  co_return Json::object();
}

loop::Task<void> NetworkMethods::ask_about_host(std::weak_ptr<Sandbox> sandbox, Json about,
                                                loop::Cancellation& cancel) {
  const Lease::Command* const command = command_in(sandbox);
  const std::shared_ptr<const policy::Plan> plan =
      command != nullptr ? command->plan : std::shared_ptr<Sandbox>(sandbox)->plan();
  ClientOfSandbox client(sandbox, about.at("caller"));
  // The caller's groups are not known here, so the proxy has judged whether the profile is still theirs.
  const policy::Shared policy = policy_;
  const policy::Profile* const todays = policy->find(plan->profile->name);
  const policy::Profile& profile = todays != nullptr ? *todays : *plan->profile;
  const std::string id = random_id();
  Approvals::Request request{id, *plan, profile, about, {}};
  for (const char* key : {"running", "shared", "labels"}) request.details.erase(key);
  request.details["method"] = "network.open";
  request.details["rule"] =
      profile.cite("unlisted_hosts") + " asks about each host that is not on the allow-list";
  std::exception_ptr failure;
  try {
    co_await approvals_.confirm(client, std::move(request), cancel);
  } catch (const std::exception& error) {
    failure = std::current_exception();
    about["message"] = error.what();
  }
  if (cancel.requested()) about["message"] = "the question was withdrawn";
  log_.note("network.decision", id, std::move(about));
  if (failure) std::rethrow_exception(failure);
}

}  // namespace pinfold::supervisor
