#include "supervisor/calls/agent_loop.hpp"

#include <fmt/format.h>

#include "policy/validate.hpp"
#include "supervisor/store/records.hpp"
#include "supervisor/loop/errors.hpp"
#include "supervisor/calls/creation.hpp"
#include "supervisor/calls/execution.hpp"
#include "supervisor/rpc/exec_json.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::uint64_t kDefaultSteps = 20;
constexpr std::uint64_t kMostSteps = 10'000;
constexpr double kDefaultCodeSeconds = 8;
constexpr const char* kNoAnswer =
    "CODE_ERROR: the code ran, but gave no result and printed nothing, so there is no answer yet. Return or "
    "print the answer, or give the final one; what the code did need not be done again.\n";

std::string answer_in(const ExecResult& outcome) {
  if (!outcome.result) return outcome.stdout_stream.text;
  const Json value = Json::parse(*outcome.result);
  return value.is_string() ? value.get<std::string>() : *outcome.result;
}

}  // namespace

AgentLoop::AgentLoop(Services& services, Requester& requester, CodeActRequest request)
    : Job(services, requester),
      request_(std::move(request)),
      plan_(decide()),
      step_{.loop = id(), .tools = compile_tools(request_.tools)} {
  result_.id = id();
  result_.warnings = plan_.warnings;
  if (!request_.deadline_unix) return;
  task_end_ = loop::after(*request_.deadline_unix - loop::unix_now());
  deadline_.at(*task_end_, [this] { stop(Status::kTimedOut); });
}

ExecRequest AgentLoop::request_for(Language language, std::string code) const {
  ExecRequest request = request_.place;
  if (own_sandbox_) {
    const SandboxRequest nowhere;
    policy::place_of(request) = policy::place_of(nowhere);
    request.sandbox = own_sandbox_;
  }
  request.code = std::move(code);
  request.language = language;
  if (request_.interpreters.contains(language)) request.interpreter = request_.interpreters.at(language);
  for (const Tool& tool : request_.tools)
    request.tools.push_back({tool.name});  // The step has their schemas.
  request.timeout_seconds = request_.command_timeout_seconds.value_or(kDefaultCodeSeconds);
  return request;
}

policy::Plan AgentLoop::decide() const {
  if (request_.max_steps == 0U || request_.max_steps > kMostSteps)
    throw Error(ErrorCode::kInvalidRequest, fmt::format("max_steps must be from 1 to {}", kMostSteps));
  policy::validate_seconds("command_timeout_seconds", request_.command_timeout_seconds);
  const policy::Caller& caller = requester_.caller();
  ExecRequest request = request_for(Language::kPython, "");
  if (!request.sandbox) {
    request.context.reset();  // There will be a sandbox for it.
    return policy::decide(services_.policy, services_.gaps, caller, std::move(request));
  }
  const Handle handle = services_.sandboxes.find(caller.uid, *request.sandbox);
  handle.sandbox->check_usable();
  return policy::decide_within(services_.policy, caller, handle.sandbox->plan(), handle.rights,
                               std::move(request));
}

void AgentLoop::stop(Status status) {
  Job::stop(status);
  if (part_ != nullptr) part_->stop(status);
}

void AgentLoop::resume() {
  Job::resume();
  if (part_ != nullptr) part_->resume();
}

template <class Part>
auto AgentLoop::run_part(Part& part, Json asked) -> decltype(part.run()) {
  part_ = &part;
  try {
    auto outcome = co_await part.run();
    part_ = nullptr;
    co_return outcome;
  } catch (const std::exception&) {
    part_ = nullptr;
    asked["loop"] = id();
    if (!part.concluded()) requester_.note_refusal(part.id(), current_refusal(), asked);
    throw;
  }
}

loop::Task<CodeActResult> AgentLoop::run() {
  begin();
  co_await make_sandbox();
  while (!ended() && result_.steps < request_.max_steps.value_or(kDefaultSteps)) co_await take_step();
  if (stopped_as_ == Status::kTimedOut) end(CodeActStatus::kTimedOut, "deadline_unix came");
  if (stopped_as_ == Status::kCancelled) end(CodeActStatus::kCancelled, "it was cancelled");
  if (stopped()) end(CodeActStatus::kEnvironmentInterrupted, "the daemon is stopping");
  end(CodeActStatus::kMaxSteps, fmt::format("there was no answer in {} steps", result_.steps));
  co_await close_sandbox();
  co_await await_client();
  conclude(
      "codeact.result",
      [this] { return Json{{"outcome", name_of(result_.status)}, {"steps", result_.steps}}; },
      ErrorCode::kCommandOutcomeUnknown, "the loop ran");
  if (result_.output) {
    Json members;
    members["output"] = *result_.output;
    step_.emit(requester_, "final", std::move(members));
  }
  co_return std::move(result_);
}

void AgentLoop::begin() {
  services_.log.require("codeact.start", id(), [this] {
    Json record = plan_record(requester_.caller(), plan_);
    for (const char* key : {"code", "language", "interpreter"}) record.erase(key);
    record["task"] = request_.task;
    record["react"] = request_.react;
    return record;
  });
  std::vector<Tool> usable = request_.tools;
  std::erase_if(usable, [this](const Tool& tool) {
    return plan_.profile->tool(tool.name) == policy::Permission::kDeny;
  });
  std::string prompt = request_.system_prompt.value_or(
      default_prompt(usable, request_.react, request_.place.context.has_value(), plan_.timeout.seconds));
  if (request_.instructions) prompt.append("\n").append(*request_.instructions);
  say("system", std::move(prompt));
  say("user", request_.task);
}

/// So that files last from step to step. Where the profile allows none, each step gets a fresh one.
loop::Task<void> AgentLoop::make_sandbox() {
  const ExecRequest& place = request_.place;
  if (task_end_ && *task_end_ <= loop::Clock::now()) stop(Status::kTimedOut);
  if (stopped() || place.sandbox || (plan_.profile->sandboxes == 0U && !place.context)) co_return;
  SandboxRequest wanted{.labels = place.labels};
  policy::place_of(wanted) = policy::place_of(place);
  Creation creation(services_, requester_, std::move(wanted));
  Json asked;
  asked["method"] = "sandbox.create";
  try {
    co_await run_part(creation, std::move(asked));
    own_sandbox_ = creation.id();
  } catch (const Error&) {
    if (!stopped()) throw;
  }
}

loop::Task<void> AgentLoop::close_sandbox() {
  std::shared_ptr<Lasting> closing;
  try {
    if (own_sandbox_) closing = services_.sandboxes.close(requester_.caller().uid, *own_sandbox_);
  } catch (const Error&) {
    co_return;  // The caller closed it long ago.
  }
  if (!closing) co_return;
  closing->tell("sandbox.close", "its loop has ended");
  co_await closing->await_stop(true);
}

loop::Task<void> AgentLoop::take_step() {
  co_await wait_for([this] { return !requester_.behind(); }, loop::kForever);
  if (stopped()) co_return;
  ++step_.number;
  step_.emit(requester_, "step.start", Json::object());
  Json members = Json::object();
  const std::optional<std::string> reply = co_await ask_model();
  if (reply) {
    ++result_.steps;
    members["text"] = *reply;
    step_.emit(requester_, "model.reply", std::exchange(members, Json::object()));
    say("assistant", *reply);
    Action action = action_in(*reply);
    if (action.kind == Action::Kind::kCode) {
      members = co_await run_code(std::move(action));
    } else if (action.kind == Action::Kind::kBroken) {
      members["feedback"] = action.text;
      say("user", std::move(action.text));
    } else {
      result_.status = CodeActStatus::kCompleted;
      result_.output = std::move(action.text);
    }
  }
  step_.emit(requester_, "step.end", std::move(members));
}

loop::Task<std::optional<std::string>> AgentLoop::ask_model() {
  if (message_bytes_ > kMaxQuestionBytes) {
    end(CodeActStatus::kFailed, "the conversation has outgrown a line's 16 MiB");
    co_return std::nullopt;
  }
  Json params;
  params["messages"] = messages_;
  std::optional<Json> reply;
  const Asking asking(requester_, "model.complete", std::move(params), [this, &reply](const Json& given) {
    reply.emplace(given);
    wakeup_.notify();
  });
  co_await wait_for([&reply] { return reply.has_value(); }, loop::kForever);
  if (stopped()) co_return std::nullopt;
  const std::optional<std::string> failure = failure_in(*reply);
  if (!failure && (*reply)["result"].is_object() && (*reply)["result"]["text"].is_string())
    co_return (*reply)["result"]["text"].get<std::string>();
  end(CodeActStatus::kModelFailed, failure.value_or("the answer to model.complete must be {text}"));
  co_return std::nullopt;
}

loop::Task<Json> AgentLoop::run_code(Action action) {
  Json asked;
  asked["language"] = action.language;
  asked["code"] = action.text;
  step_.emit(requester_, "code", asked);
  asked["method"] = "exec";
  std::optional<Execution> execution;
  try {
    const auto language = language_named(action.language);
    if (!language)
      throw Error(ErrorCode::kInvalidRequest, R"(the language must be "python" or "javascript")");
    execution.emplace(services_, requester_, request_for(*language, std::move(action.text)), step_);
    ExecResult outcome = co_await run_part(*execution, asked);
    co_return take_outcome(std::move(outcome));
  } catch (const std::exception&) {
    asked["loop"] = id();
    if (!execution) requester_.note_refusal(random_id(), current_refusal(), asked);
    co_return take_refusal(current_refusal());
  }
}

Json AgentLoop::take_outcome(ExecResult outcome) {
  const bool succeeded = !outcome.error_code && !outcome.result_error;
  Json members;
  if (outcome.status == Status::kTimedOut && outcome.deadline_source == DeadlineSource::kDeadlineUnix)
    stop(Status::kTimedOut);
  if (!stopped() &&
      (outcome.status == Status::kEnvironmentInterrupted || outcome.status == Status::kOutcomeUnknown)) {
    end(CodeActStatus::kEnvironmentInterrupted, "the sandbox was stopped or lost");
  } else if (succeeded && !request_.react &&
             answer_in(outcome).find_first_not_of(" \t\r\n") == std::string::npos) {
    members["feedback"] = kNoAnswer + outcome.body;
    say("user", members["feedback"]);
  } else if (succeeded && !request_.react) {
    result_.status = CodeActStatus::kCompleted;
    result_.output = answer_in(outcome);
    result_.result = outcome.result;
  } else if (!stopped()) {
    members["feedback"] = (succeeded ? "CODE_RESULT: " : "CODE_ERROR: ") + outcome.body;
    say("user", members["feedback"]);
  }

  members["execution"] = result_json(std::move(outcome));
  if (members.contains("feedback")) members["execution"].erase("body");  // Twice might not fit in a line.
  return members;
}

/// The model hears of what it can mend.
Json AgentLoop::take_refusal(const Error& error) {
  const ErrorCode code = error.code();
  if (code != ErrorCode::kPolicyDenied && code != ErrorCode::kInvalidRequest) {
    end(code == ErrorCode::kUserRejected ? CodeActStatus::kRejected : CodeActStatus::kFailed, error.what());
    return Json::object();
  }
  const std::string feedback = fmt::format("CODE_ERROR: the code was not run: {}", error.what());
  say("user", feedback);
  return {{"feedback", feedback}};
}

void AgentLoop::say(std::string_view role, std::string content) {
  messages_.push_back({{"role", role}, {"content", std::move(content)}});
  message_bytes_ += json_bytes(messages_.back()) + 1;
}

/// The first ending counts.
void AgentLoop::end(CodeActStatus status, std::string error) {
  if (result_.status != CodeActStatus::kUnrecognised) return;
  result_.status = status;
  result_.error = std::move(error);
}

}  // namespace pinfold::supervisor
