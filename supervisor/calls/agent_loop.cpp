#include "supervisor/calls/agent_loop.hpp"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/format.h>

#include "policy/validate.hpp"
#include "protocol/views.hpp"
#include "supervisor/code/dialogue.hpp"
#include "supervisor/loop/errors.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::uint64_t kDefaultSteps = 20;
constexpr std::uint64_t kMostSteps = 10'000;
constexpr double kDefaultCodeSeconds = 8;
constexpr const char* kNoAnswer =
    "CODE_ERROR: the code ran, but gave no result and printed nothing, so there is no answer yet. Return or "
    "print the answer, or give the final one; what the code did need not be done again.\n";

std::string answer_of(const ExecResult& outcome) {
  if (!outcome.result) return outcome.stdout_stream.text;
  const Json value = Json::parse(*outcome.result);
  return value.is_string() ? value.get<std::string>() : *outcome.result;
}

}  // namespace

/// One call's loop. Its conversation and result are touched by one step at a time, so a step may leave that
/// to a worker.
class CodeActMethods::Loop {
 public:
  Loop(CodeActMethods& methods, Call& call, CodeActRequest request)
      : methods_(methods),
        call_(call),
        job_(call.begin(methods.queue_)),
        request_(std::move(request)),
        step_{.loop = job_.id} {
    result_.id = job_.id;
    if (!request_.deadline_unix) return;
    job_.cancel.deadline = loop::after(*request_.deadline_unix - loop::unix_now());
    deadline_.at(*job_.cancel.deadline, [this] { job_.cancel.request(Status::kTimedOut); });
  }

  loop::Task<CodeActResult> run() {
    co_await begin();
    co_await make_sandbox();
    while (!ended() && result_.steps < request_.max_steps.value_or(kDefaultSteps)) co_await take_step();
    if (job_.cancel.status() == Status::kTimedOut) end(CodeActStatus::kTimedOut, "deadline_unix came");
    if (job_.cancel.status() == Status::kCancelled) end(CodeActStatus::kCancelled, "it was cancelled");
    if (job_.cancelled()) end(CodeActStatus::kEnvironmentInterrupted, "the daemon is stopping");
    end(CodeActStatus::kMaxSteps, fmt::format("there was no answer in {} steps", result_.steps));
    co_await close_sandbox();
    co_await job_.await_client(result_.output ? result_.output->size() : 0);
    co_await job_.conclude(
        methods_.log_, "codeact.result",
        [this] { return Json{{"outcome", name_of(result_.status)}, {"steps", result_.steps}}; },
        ErrorCode::kCommandOutcomeUnknown, "the loop ran");
    if (result_.output) step_.emit(call_, "final", {{"output", *result_.output}});
    co_return std::move(result_);
  }

 private:
  [[nodiscard]] bool ended() const {
    return job_.cancelled() || result_.status != CodeActStatus::kUnrecognised;
  }
  [[nodiscard]] loop::Effort effort_of(std::size_t bytes) const { return {job_.effort.owner, bytes}; }

  /// The first ending counts.
  void end(CodeActStatus status, std::string error) {
    if (result_.status != CodeActStatus::kUnrecognised) return;
    result_.status = status;
    result_.error = std::move(error);
  }

  void say(std::string_view role, std::string content) {
    messages_.push_back({{"role", role}, {"content", std::move(content)}});
    message_bytes_ += json_text(messages_.back()).size() + 1;
  }

  [[nodiscard]] ExecRequest request_for(Language language, std::string code) const {
    ExecRequest request = request_.place;
    if (own_sandbox_) {
      protocol::copy_scope({}, request, protocol::Scope::kSandbox);
      request.sandbox = own_sandbox_;
    }
    request.code = std::move(code);
    request.language = language;
    request.deadline_unix = request_.deadline_unix;
    if (request_.interpreters.contains(language)) request.interpreter = request_.interpreters.at(language);
    // The step has their schemas.
    for (const Tool& tool : request_.tools) request.tools.push_back({tool.name});
    request.timeout_seconds = request_.command_timeout_seconds.value_or(kDefaultCodeSeconds);
    return request;
  }

  /// Refuses the loop if the policy would refuse its code, and otherwise records it and writes the prompt.
  loop::Task<void> begin() {
    if (request_.max_steps == 0U || request_.max_steps > kMostSteps)
      invalid(fmt::format("max_steps must be from 1 to {}", kMostSteps));
    policy::validate_seconds("command_timeout_seconds", request_.command_timeout_seconds);
    ExecRequest sample = request_for(Language::kPython, "");
    if (!sample.sandbox) sample.context.reset();  // There will be a sandbox for it.
    const Decision decision = co_await methods_.admission_.decide_command(job_, sample);
    plan_ = decision.plan;
    result_.warnings = plan_->warnings;
    step_.tools = co_await compile_tools(request_.tools, job_.effort.owner, job_.cancel);
    co_await job_.require(methods_.log_, "codeact.start", [this] {
      Json record = plan_record(job_.caller(), *plan_);
      for (const char* key : {"code", "language", "interpreter"}) record.erase(key);
      record["task"] = request_.task;
      record["react"] = request_.react;
      return record;
    });
    co_await loop::offload(job_.effort, [this] {
      std::vector<Tool> usable = request_.tools;
      std::erase_if(usable, [this](const Tool& tool) {
        return plan_->profile->tool(tool.name) == policy::Permission::kDeny;
      });
      std::string prompt = request_.system_prompt.value_or(
          default_prompt(usable, request_.react, request_.place.context.has_value(), plan_->timeout.seconds));
      if (request_.instructions) prompt.append("\n").append(*request_.instructions);
      say("system", std::move(prompt));
      say("user", request_.task);
    });
  }

  /// A part of the loop is a job of its own, which is cancelled with the loop.
  std::unique_ptr<Job> new_part(std::size_t bytes) {
    return std::make_unique<Job>(methods_.queue_, call_, call_.client.load, job_.effort.bytes + bytes,
                                 &job_.cancel);
  }

  /// `part` is null if the queue had no room for it.
  loop::Task<void> record_refusal(const Job* part, Error error, Json asked) {
    if (part != nullptr && part->concluded) co_return;
    asked["loop"] = job_.id;
    const std::string id = part != nullptr ? part->id : random_id();
    co_await methods_.refusals_.record(id, job_.caller(), error, std::move(asked));
  }

  /// It makes files last from step to step. Where the profile allows no lasting sandbox, each step gets a
  /// fresh one.
  loop::Task<void> make_sandbox() {
    const ExecRequest& wanted = request_.place;
    if (job_.cancel.deadline && *job_.cancel.deadline <= loop::Clock::now())
      job_.cancel.request(Status::kTimedOut);
    if (job_.cancelled() || wanted.sandbox || (plan_->profile->sandboxes == 0U && !wanted.context)) co_return;
    SandboxRequest request{.labels = wanted.labels};
    protocol::copy_sandbox_fields(wanted, request);
    const std::unique_ptr<Job> part = new_part(0);
    std::optional<Error> error;
    try {
      co_await methods_.sandboxes_.make(*part, request);
      own_sandbox_ = part->id;
      co_return;
    } catch (const std::exception&) {
      error = current_refusal();
    }
    Json asked;
    asked["method"] = "sandbox.create";
    co_await record_refusal(part.get(), *error, std::move(asked));
    if (!job_.cancelled()) throw Error(*error);
  }

  loop::Task<void> close_sandbox() {
    std::shared_ptr<Sandbox> closing;
    try {
      if (own_sandbox_) closing = methods_.registry_.close(job_.effort.owner, *own_sandbox_);
    } catch (const Error&) {
      co_return;  // The caller closed it long ago.
    }
    if (!closing) co_return;
    closing->record_event("sandbox.close", "its loop has ended");
    co_await closing->await_stop(true);
  }

  loop::Task<void> take_step() {
    co_await job_.cancel.wait(call_.caught_up(), [this] { return !call_.behind(); });
    if (job_.cancelled()) co_return;
    ++step_.number;
    step_.emit(call_, "step.start", Json::object());
    Json last_event = Json::object();
    const std::optional<std::string> reply = co_await ask_model();
    if (reply) {
      ++result_.steps;
      Json event;
      Action action;
      co_await loop::offload(effort_of(reply->size()), [&] {
        event["text"] = *reply;
        say("assistant", *reply);
        action = action_in(*reply);
      });
      step_.emit(call_, "model.reply", std::move(event));
      if (action.kind == Action::Kind::kCode) {
        last_event = co_await run_code(std::move(action));
      } else if (action.kind == Action::Kind::kBroken) {
        last_event["feedback"] = action.text;
        say("user", std::move(action.text));
      } else {
        result_.status = CodeActStatus::kCompleted;
        result_.output = std::move(action.text);
      }
    }
    step_.emit(call_, "step.end", std::move(last_event));
  }

  /// Returns nothing if the loop has ended.
  loop::Task<std::optional<std::string>> ask_model() {
    if (message_bytes_ > kMaxQuestionBytes) {
      end(CodeActStatus::kFailed, "the conversation has outgrown a line's 16 MiB");
      co_return std::nullopt;
    }
    Json params;
    co_await loop::offload(effort_of(message_bytes_), [&] { params["messages"] = messages_; });
    if (job_.cancelled()) co_return std::nullopt;
    const std::shared_ptr<Question> question = call_.ask("model.complete", std::move(params));
    co_await job_.cancel.wait(question->changed, [&question] { return question->reply.has_value(); });
    if (job_.cancelled()) co_return std::nullopt;
    Json& reply = *question->reply;
    const std::optional<std::string> failure = failure_in(reply);
    if (!failure && reply["result"].is_object() && reply["result"]["text"].is_string())
      co_return std::move(reply["result"]["text"].get_ref<std::string&>());
    end(CodeActStatus::kModelFailed, failure.value_or("the answer to model.complete must be {text}"));
    co_return std::nullopt;
  }

  /// Returns the members of the step's last event.
  loop::Task<Json> run_code(Action action) {
    Json event;
    Json asked;
    co_await loop::offload(effort_of(action.text.size()),
                           [&] { asked = event = {{"language", action.language}, {"code", action.text}}; });
    step_.emit(call_, "code", std::move(event));
    asked["method"] = "exec";
    std::unique_ptr<Job> part;
    std::optional<Error> error;
    try {
      const auto language = language_named(action.language);
      if (!language) invalid(R"(the language must be "python" or "javascript")");
      part = new_part(action.text.size());
      ExecRequest request = request_for(*language, std::move(action.text));
      ExecResult outcome = co_await methods_.commands_.execute(*part, std::move(request), step_);
      co_return co_await take_outcome(std::move(outcome));
    } catch (const std::exception&) {
      error = current_refusal();
    }
    co_await record_refusal(part.get(), *error, std::move(asked));
    co_return take_refusal(*error);
  }

  loop::Task<Json> take_outcome(ExecResult outcome) {
    if (outcome.status == Status::kTimedOut && outcome.deadline_source == DeadlineSource::kDeadlineUnix)
      job_.cancel.request(Status::kTimedOut);
    const bool cancelled = job_.cancelled();
    const bool succeeded = !outcome.error_code && !outcome.result_error;
    const bool is_last = succeeded && !request_.react;
    Json members;
    co_await loop::offload(effort_of(bytes_in(outcome)), [&] {
      if (!cancelled &&
          (outcome.status == Status::kEnvironmentInterrupted || outcome.status == Status::kOutcomeUnknown)) {
        end(CodeActStatus::kEnvironmentInterrupted, "the sandbox was stopped or lost");
      } else if (is_last && answer_of(outcome).find_first_not_of(" \t\r\n") == std::string::npos) {
        members["feedback"] = kNoAnswer + outcome.body;
      } else if (is_last) {
        result_.status = CodeActStatus::kCompleted;
        result_.output = answer_of(outcome);
        result_.result = outcome.result;
      } else if (!cancelled) {
        members["feedback"] = (succeeded ? "CODE_RESULT: " : "CODE_ERROR: ") + outcome.body;
      }
      members["execution"] = protocol::to_json(std::move(outcome));
      if (!members.contains("feedback")) return;
      say("user", members["feedback"]);
      members["execution"].erase("body");  // Twice might not fit in a line.
    });
    co_return members;
  }

  /// The model hears of what it can put right.
  Json take_refusal(const Error& error) {
    const ErrorCode code = error.code();
    if (code != ErrorCode::kPolicyDenied && code != ErrorCode::kInvalidRequest) {
      end(code == ErrorCode::kUserRejected ? CodeActStatus::kRejected : CodeActStatus::kFailed, error.what());
      return Json::object();
    }
    const std::string feedback = fmt::format("CODE_ERROR: the code was not run: {}", error.what());
    say("user", feedback);
    return {{"feedback", feedback}};
  }

  CodeActMethods& methods_;
  Call& call_;
  Job& job_;
  CodeActRequest request_;
  std::optional<std::string> own_sandbox_;
  /// The plan for a piece of code, as the policy stood at the start.
  std::shared_ptr<const policy::Plan> plan_;
  Step step_;
  loop::Timer deadline_;
  Json messages_ = Json::array();
  std::size_t message_bytes_ = 0;
  CodeActResult result_;
};

loop::Task<Json> CodeActMethods::run(Call& call, CodeActRequest request) {
  Loop agent(*this, call, std::move(request));
  CodeActResult result = co_await agent.run();
  const loop::Effort effort{call.caller().uid, result.output ? result.output->size() : 0};
  co_return co_await result_json(effort, std::move(result));
}

}  // namespace pinfold::supervisor
