#include "supervisor/codeact/tools.hpp"

#include <cmath>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/sha256.hpp"
#include "base/utf8.hpp"
#include "supervisor/audit/records.hpp"
#include "supervisor/errors.hpp"
#include "supervisor/ids.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kMaxTools = 512;
constexpr std::size_t kMaxToolNameBytes = 128;
constexpr std::size_t kMaxSchemaBytes = 1 << 20;
constexpr std::size_t kMaxCallsAtOnce = 64;
/// Longer arguments are recorded by their hash alone. A cut could leave half a secret that no pattern
/// matches.
constexpr std::size_t kRecordedArgumentBytes = 16 << 10;

/// Returns whether there was any.
bool make_whole_numbers_integers(Json& value) {
  constexpr double kLargestExact = 0x1p53;
  bool any = false;
  if (value.is_structured()) {
    for (Json& part : value) any = make_whole_numbers_integers(part) || any;
  } else if (value.is_number_float()) {
    const double number = value.get<double>();
    any = std::abs(number) <= kLargestExact && std::trunc(number) == number;
    if (any) value = static_cast<std::int64_t>(number);
  }
  return any;
}

}  // namespace

std::shared_ptr<const ToolSet> compile_tools(const std::vector<Tool>& tools) {
  std::size_t bytes = 0;
  for (const Tool& tool : tools) bytes += tool.input_schema.size();
  if (tools.size() > kMaxTools || bytes > kMaxSchemaBytes)
    throw Error(ErrorCode::kTooLarge, fmt::format("there may be {} tools, with 1 MiB of schemas", kMaxTools));
  auto compiled = std::make_shared<ToolSet>();
  for (const Tool& tool : tools) {
    try {
      if (tool.name.empty() || tool.name.size() > kMaxToolNameBytes ||
          base::printable(tool.name) != tool.name)
        throw std::runtime_error("a name must be 1 to 128 bytes of printable text");
      if (!compiled
               ->try_emplace(tool.name,
                             tool.input_schema.empty() ? Json::object() : Json::parse(tool.input_schema))
               .second)
        throw std::runtime_error("it is given twice");
    } catch (const std::exception& error) {
      throw Error(ErrorCode::kInvalidRequest,
                  fmt::format("the tool '{:.128}' cannot be used: {}", tool.name, error.what()));
    }
  }
  return compiled;
}

void Step::emit(Requester& requester, std::string_view type, Json members) const {
  members["type"] = type;
  members["step"] = number;
  requester.notify("codeact.event", std::move(members));
}

ToolCalls::ToolCalls(Services& services, Requester& requester, const policy::Plan& plan, std::string exec,
                     const Step& step, CodeChannel& channel, loop::Callback on_change)
    : services_(services),
      requester_(requester),
      plan_(plan),
      exec_(std::move(exec)),
      step_(step),
      channel_(channel),
      on_change_(std::move(on_change)) {}

bool ToolCalls::ready() const { return calls_.size() < kMaxCallsAtOnce && !requester_.behind(); }

double ToolCalls::approval_seconds() const {
  const double most = plan_.profile->approval_seconds;
  return confirming_ > 0 ? most : std::min(confirmed_for_.count(), most);
}

void ToolCalls::take(ParsedLine message) {
  const Json name = message.value.value("tool", Json());
  const auto call = calls_.emplace(calls_.end());
  call->number = message.id();
  call->id = random_id();
  call->name = base::first_chars(name.is_string() ? name.get_ref<const std::string&>() : std::string_view(),
                                 kMaxToolNameBytes + 1);
  if (!message.error) call->arguments = std::move(message.value["arguments"]);
  call->count = ++count_;
  try {
    if (closed_) throw Error(ErrorCode::kCommandCancelled, "the execution has ended");
    if (count_ > plan_.max_tool_calls)
      throw Error(ErrorCode::kTooLarge,
                  fmt::format("one execution may make {} tool calls (max_tool_calls)", plan_.max_tool_calls));
    const policy::Profile* const confirmer = check_allowed(*call);
    check_arguments(*call, message);
    confirmer != nullptr ? confirm(call, *confirmer) : send(call);
  } catch (const std::exception&) {
    refuse(call, current_refusal());
  }
}

const policy::Profile* ToolCalls::check_allowed(const Call& call) const {
  if (!step_.tools->contains(call.name)) {
    std::vector<std::string_view> names;
    for (const auto& [name, schema] : *step_.tools) names.emplace_back(name);
    throw Error(
        ErrorCode::kNotFound,
        fmt::format("there is no such tool; {:.1000}",
                    names.empty() ? "there are none" : fmt::format("there are {}", fmt::join(names, ", "))));
  }
  const policy::Profile& profile = services_.policy->profile_for(requester_.caller(), plan_.profile->name);
  const policy::Permission permission = profile.tool(call.name);
  if (permission == policy::Permission::kDeny)
    throw Error(ErrorCode::kPolicyDenied, profile.cite("tools") + " denies this tool");
  return permission == policy::Permission::kConfirm ? &profile : nullptr;
}

void ToolCalls::check_arguments(Call& call, const ParsedLine& message) const {
  if (message.error)
    throw Error(message.error->code(),
                fmt::format("its arguments cannot be sent: {}", message.error->what()));
  if (message.huge_integer)
    throw Error(ErrorCode::kInvalidRequest,
                "its arguments hold an integer beyond 64 bits: pass that as text");
  if (!call.arguments.is_object()) throw Error(ErrorCode::kInvalidRequest, "its arguments must be an object");
  std::optional<std::string> fault;
  try {
    const Schema& schema = step_.tools->at(call.name);
    fault = schema.fault_in(call.arguments);
    // To JSON Schema 2.0 is an integer. A tool that asks for one then gets one.
    if (fault && make_whole_numbers_integers(call.arguments)) fault = schema.fault_in(call.arguments);
  } catch (const std::runtime_error& error) {
    throw Error(ErrorCode::kTooLarge,
                fmt::format("its arguments could not be checked against its schema: {}", error.what()));
  }
  if (fault) throw Error(ErrorCode::kInvalidRequest, "its arguments do not fit its schema: " + *fault);
}

void ToolCalls::confirm(Place call, const policy::Profile& profile) {
  Json details = record(*call);
  details["method"] = "tool.call";
  details["arguments"] = call->arguments;
  details["rule"] = profile.cite("tools") + " asks for confirmation of this tool";
  call->confirmation.emplace(services_, requester_, call->id, plan_, profile, details);
  if (confirming_++ == 0) confirming_since_ = loop::Clock::now();
  on_change_();
  call->confirmation->ask([this, call, approvers = profile.approvers] {
    try {
      call->confirmation->conclude();
      if (closed_) throw Error(ErrorCode::kCommandCancelled, "the execution has ended");
      end_confirmation(*call);
      const policy::Profile* const confirmer = check_allowed(*call);
      confirmer != nullptr && confirmer->approvers != approvers ? confirm(call, *confirmer) : send(call);
    } catch (const std::exception&) {
      refuse(call, current_refusal());
    }
  });
}

void ToolCalls::end_confirmation(Call& call) {
  if (!call.confirmation) return;
  call.confirmation.reset();
  if (--confirming_ == 0) confirmed_for_ += loop::Clock::now() - confirming_since_;
  on_change_();
}

Json ToolCalls::record(const Call& call) const {
  Json members;
  members["exec"] = exec_;
  members["tool"] = call.name;
  if (!step_.loop.empty()) members["loop"] = step_.loop;
  return members;
}

void ToolCalls::send(Place call) {
  services_.log.require("tool.call", call->id, [&] {
    Json members = record(*call);
    const std::string text = call->arguments.dump();
    members["caller"] = caller_json(requester_.caller());
    members["bytes"] = text.size();
    if (text.size() > kRecordedArgumentBytes) {
      members["sha256"] = base::sha256_of(text);
    } else {
      members["arguments"] = call->arguments;
    }
    return members;
  });
  call->sent = true;
  Json params;
  params["id"] = call->id;
  params["name"] = call->name;
  params["arguments"] = std::move(call->arguments);
  if (!step_.loop.empty()) step_.emit(requester_, "tool.call", params);
  call->asking.emplace(requester_, "tool.call", std::move(params),
                       [this, call](const Json& reply) { answer(call, reply); });
}

void ToolCalls::answer(Place call, const Json& reply) {
  std::optional<std::string> failure = failure_in(reply);
  const auto exact = reply.find(kExactResult);
  const bool huge = !failure && exact != reply.end() && exact->is_binary();
  if (huge && exact->get_binary().empty())
    failure = "its result has an integer that could not be passed on exactly";
  std::string text = failure.value_or("");
  if (!failure)
    text = huge ? std::string(exact->get_binary().begin(), exact->get_binary().end())
                : reply.at("result").dump();
  Json message;
  message["id"] = call->number;
  if (failure) {
    message["error"] = text;
    channel_.send(message);
  } else {
    channel_.send_text(fmt::format(R"({{"id":{},"result":{}}})", call->number.dump(), text));
    if (!step_.loop.empty()) message["result"] = huge ? Json(text) : reply.at("result");
  }
  services_.log.note("tool.result", call->id, [&] {
    Json members = record(*call);
    members["failed"] = failure.has_value();
    members["bytes"] = text.size();
    members["sha256"] = base::sha256_of(text);
    return members;
  });
  if (!step_.loop.empty()) {
    message.update({{"id", call->id}, {"name", call->name}});
    step_.emit(requester_, "tool.result", std::move(message));
  }
  calls_.erase(call);
  channel_.resume();
}

void ToolCalls::refuse(Place call, const Error& error) {
  end_confirmation(*call);
  channel_.send({{"id", call->number}, {"error", error.what()}});
  // Past the bound only the first is told of, or code could fill the log.
  if (call->count - 1 <= plan_.max_tool_calls) {
    Json asked = record(*call);
    asked["method"] = "tool.call";
    requester_.note_refusal(call->id, error, asked);
    if (!step_.loop.empty())
      step_.emit(requester_, "tool.result",
                 {{"id", call->id}, {"name", call->name}, {"error", error.what()}});
  }
  calls_.erase(call);
  channel_.resume();
}

void ToolCalls::close() {
  closed_ = true;
  const Error ended(ErrorCode::kCommandCancelled, "the execution ended before the answer came");
  while (!calls_.empty())
    calls_.front().sent ? answer(calls_.begin(), {{"error", ended.what()}}) : refuse(calls_.begin(), ended);
}

}  // namespace pinfold::supervisor
