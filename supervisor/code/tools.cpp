#include "supervisor/code/tools.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include <fmt/format.h>

#include "base/sha256.hpp"
#include "base/utf8.hpp"
#include "supervisor/loop/errors.hpp"
#include "supervisor/store/ids.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kMaxTools = 512;
constexpr std::size_t kMaxToolNameBytes = 128;
constexpr std::size_t kMaxSchemaBytes = 1 << 20;
constexpr std::size_t kMaxCallsAtOnce = 64;
/// Longer arguments are recorded by their hash alone. A cut could leave half a secret that no pattern
/// matches.
constexpr std::size_t kRecordedArgumentBytes = 16 << 10;
/// After this long at a request's schemas, a worker lets other work have a turn.
constexpr double kCompilingSeconds = 0.005;

/// So few schemas are compiled on the loop, in less time than it takes to wake a worker.
constexpr std::size_t kQuickSchemaBytes = 1024;
constexpr std::size_t kQuickTools = 8;

/// A short pattern can take long to compile, and so can references.
bool may_be_slow(const Tool& tool) {
  return tool.input_schema.find("pattern") != std::string::npos ||
         tool.input_schema.find("$ref") != std::string::npos;
}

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

void check_against(const Schema& schema, Json& arguments) {
  std::optional<std::string> fault;
  try {
    fault = schema.fault_in(arguments);
    // To JSON Schema 2.0 is an integer. A tool that asks for one then gets one.
    if (fault && make_whole_numbers_integers(arguments)) fault = schema.fault_in(arguments);
  } catch (const std::runtime_error& error) {
    throw Error(ErrorCode::kTooLarge,
                fmt::format("its arguments could not be checked against its schema: {}", error.what()));
  }
  if (fault) invalid("its arguments do not fit its schema: " + *fault);
}

/// What a reply to `tool.call` says.
struct ToolAnswer {
  bool failed = false;
  /// The result as JSON text, or why there is none.
  std::string text;
  /// The result as a loop's event shows it.
  Json shown{};

  [[nodiscard]] const char* key() const { return failed ? "error" : "result"; }
};

ToolAnswer answer_in(Json reply) {
  if (std::optional<std::string> failure = failure_in(reply)) return {true, std::move(*failure)};
  const auto exact = reply.find(kExactResult);
  if (exact == reply.end() || !exact->is_binary())
    return {false, reply.at("result").dump(), std::move(reply.at("result"))};
  const std::string text(exact->get_binary().begin(), exact->get_binary().end());
  if (text.empty()) return {true, "its result has an integer that could not be passed on exactly"};
  return {false, text, text};
}

}  // namespace

void add_tool(ToolSet& tools, const Tool& tool) {
  try {
    if (tool.name.empty() || tool.name.size() > kMaxToolNameBytes || base::printable(tool.name) != tool.name)
      throw std::runtime_error("a name must be 1 to 128 bytes of printable text");
    if (!tools
             .try_emplace(tool.name,
                          tool.input_schema.empty() ? Json::object() : Json::parse(tool.input_schema))
             .second)
      throw std::runtime_error("it is given twice");
  } catch (const std::exception& error) {
    invalid(fmt::format("the tool '{:.128}' cannot be used: {}", tool.name, error.what()));
  }
}

loop::Task<std::shared_ptr<const ToolSet>> compile_tools(const std::vector<Tool>& tools, std::uint32_t owner,
                                                         const loop::Cancellation& cancel) {
  if (tools.empty()) co_return std::make_shared<ToolSet>();
  std::size_t bytes = 0;
  for (const Tool& tool : tools) bytes += tool.input_schema.size();
  if (tools.size() > kMaxTools || bytes > kMaxSchemaBytes)
    throw Error(ErrorCode::kTooLarge, fmt::format("there may be {} tools, with 1 MiB of schemas", kMaxTools));
  if (bytes <= kQuickSchemaBytes && tools.size() <= kQuickTools && std::ranges::none_of(tools, may_be_slow)) {
    auto few = std::make_shared<ToolSet>();
    for (const Tool& tool : tools) add_tool(*few, tool);
    co_return few;
  }
  const std::shared_ptr<ToolSet> compiled = loop::destroyed_by_worker(owner, std::make_unique<ToolSet>());
  for (auto next = tools.begin(); next != tools.end() && !cancel.requested();) {
    co_await loop::offload(loop::Effort::blocking(owner), [&] {
      const loop::Clock::time_point limit = loop::after(kCompilingSeconds);
      while (next != tools.end() && loop::Clock::now() < limit) add_tool(*compiled, *next++);
    });
  }
  co_return compiled;
}

void Step::emit(Requester& requester, std::string_view type, Json members) const {
  members["type"] = type;
  members["step"] = number;
  requester.notify("codeact.event", std::move(members));
}

bool ToolCalls::ready() const { return in_flight_ < kMaxCallsAtOnce && !host_.requester.behind(); }

double ToolCalls::approval_seconds() const {
  const double most = plan_.profile->approval_seconds;
  return confirming_ > 0 ? most : std::min(confirmed_seconds_, most);
}

void ToolCalls::take(ParsedLine message, std::size_t bytes) {
  ++in_flight_;
  loop::spawn(serve(std::move(message), bytes));
}

loop::Task<void> ToolCalls::await_none() {
  co_await loop::until(changed_, [this] { return in_flight_ == 0; });
}

loop::Task<void> ToolCalls::serve(ParsedLine message, std::size_t bytes) {
  const Json& name = message.value["tool"];
  Call call{.number = message.id(),
            .id = random_id(),
            .effort = {host_.requester.caller().uid, bytes},
            .count = ++count_};
  if (name.is_string())
    call.name = base::first_chars(name.get_ref<const std::string&>(), kMaxToolNameBytes + 1);
  if (!message.error) call.arguments = std::move(message.value["arguments"]);
  std::optional<Error> error;
  try {
    check_open();
    if (call.count > plan_.max_tool_calls)
      throw Error(ErrorCode::kTooLarge,
                  fmt::format("one execution may make {} tool calls (max_tool_calls)", plan_.max_tool_calls));
    (void)check_allowed(call);
    co_await check_arguments(call, message);
    co_await get_approval(call);
    Json reply = co_await ask_client(call);
    co_await answer(call, std::move(reply));
  } catch (const std::exception&) {
    error = current_refusal();
  }
  if (error) co_await refuse(call, *error);
  loop::discard(call.effort, std::move(call.arguments));
  loop::discard(call.effort, std::move(message.value));
  if (in_flight_-- == kMaxCallsAtOnce || closing_.requested()) changed_.notify();
}

void ToolCalls::check_open() const {
  if (closing_.requested() || command_.requested())
    throw Error(ErrorCode::kCommandCancelled, "the execution has ended");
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
  const policy::Profile& profile = host_.policy->profile_for(host_.requester.caller(), plan_.profile->name);
  const policy::Permission permission = profile.tool(call.name);
  if (permission == policy::Permission::kDeny)
    throw Error(ErrorCode::kPolicyDenied, profile.cite("tools") + " denies this tool");
  return permission == policy::Permission::kConfirm ? &profile : nullptr;
}

loop::Task<void> ToolCalls::check_arguments(Call& call, const ParsedLine& message) {
  if (message.error)
    throw Error(message.error->code(),
                fmt::format("its arguments cannot be sent: {}", message.error->what()));
  if (message.huge_integer) invalid("its arguments hold an integer beyond 64 bits: pass that as text");
  if (!call.arguments.is_object()) invalid("its arguments must be an object");
  loop::Turnstile::Place place(checking_);
  co_await place.reach_front(closing_);
  check_open();
  const Schema& schema = step_.tools->at(call.name);
  if (!call.effort.heavy() && schema.fits_quickly(call.arguments)) co_return;
  co_await loop::offload(loop::Effort::blocking(call.effort.owner),
                         [&] { check_against(schema, call.arguments); });
}

/// If a reload gives the call other approvers while it waits, they are asked too.
loop::Task<void> ToolCalls::get_approval(const Call& call) {
  std::optional<std::optional<base::Who>> approved_by;
  while (true) {
    check_open();
    const policy::Shared holding_the_profile = host_.policy;
    const policy::Profile* const profile = check_allowed(call);
    if (profile == nullptr || (approved_by && *approved_by == profile->approvers)) co_return;
    approved_by.emplace(profile->approvers);
    Json details = record(call);
    details["method"] = "tool.call";
    details["rule"] = profile->cite("tools") + " asks for confirmation of this tool";
    co_await loop::offload(call.effort, [&] { details["arguments"] = call.arguments; });

    if (confirming_++ == 0) confirming_since_ = loop::Clock::now();
    changed_.notify();
    const std::shared_ptr<void> stop_the_clock(nullptr, [this](void*) {
      if (--confirming_ == 0) confirmed_seconds_ += loop::seconds_of(loop::Clock::now() - confirming_since_);
      changed_.notify();
    });
    co_await host_.confirm(call.id, *profile, std::move(details), closing_);
  }
}

Json ToolCalls::record(const Call& call) const {
  Json members;
  members["exec"] = exec_;
  members["tool"] = call.name;
  if (!step_.loop.empty()) members["loop"] = step_.loop;
  return members;
}

loop::Task<Json> ToolCalls::ask_client(Call& call) {
  Json event;
  const policy::Caller& caller = host_.requester.caller();
  co_await host_.log.require(
      "tool.call", call.id,
      [&] {
        Json members = record(call);
        const std::string text = call.arguments.dump();
        members["caller"] = caller_json(caller);
        members["profile"] = plan_.profile->name;
        members["bytes"] = text.size();
        if (text.size() > kRecordedArgumentBytes) members["sha256"] = base::sha256_of(text);
        if (text.size() <= kRecordedArgumentBytes) members["arguments"] = call.arguments;
        return members;
      },
      call.effort);
  Json params;
  params["id"] = call.id;
  params["name"] = call.name;
  params["arguments"] = std::move(call.arguments);
  if (!step_.loop.empty()) {
    co_await loop::offload(call.effort, [&] { event = params; });
    step_.emit(host_.requester, "tool.call", std::move(event));
  }

  Json reply;
  reply["error"] = "the execution ended before the answer came";
  if (closing_.requested() || command_.requested()) co_return reply;
  if (with_client_++ == 0) host_.set_waiting(true);
  const std::shared_ptr<Question> question = host_.requester.ask("tool.call", std::move(params));
  co_await closing_.wait(question->changed, [&question] { return question->reply.has_value(); });
  if (--with_client_ == 0) host_.set_waiting(false);
  co_return question->reply ? std::move(*question->reply) : std::move(reply);
}

loop::Task<void> ToolCalls::answer(const Call& call, Json reply) {
  ToolAnswer given;
  std::string line;
  const loop::Effort effort{call.effort.owner, rough_bytes(reply)};
  co_await loop::offload(effort, [&] {
    given = answer_in(std::move(reply));
    if (step_.loop.empty()) given.shown = nullptr;
    if (!step_.loop.empty() && given.failed) given.shown = given.text;
    line = fmt::format(R"({{"id":{},"{}":{}}})", call.number.dump(), given.key(),
                       given.failed ? json_text(given.text) : given.text);
  });
  const std::size_t bytes = line.size();
  channel_.send(bytes, [line = std::move(line)]() mutable { return std::move(line); });
  // The code goes on meanwhile.
  Json members = record(call);
  members["failed"] = given.failed;
  members["bytes"] = given.text.size();
  co_await loop::offload(effort, [&] { members["sha256"] = base::sha256_of(given.text); });
  host_.log.note("tool.result", call.id, std::move(members));
  if (step_.loop.empty()) co_return;
  Json event{{"id", call.id}, {"name", call.name}};
  event[given.key()] = std::move(given.shown);
  step_.emit(host_.requester, "tool.result", std::move(event));
}

loop::Task<void> ToolCalls::refuse(const Call& call, Error error) {
  channel_.send(0, [&] { return json_text({{"id", call.number}, {"error", error.what()}}); });
  // Past the bound only the first is told of, or code could fill the log.
  if (call.count - 1 > plan_.max_tool_calls) co_return;
  if (!step_.loop.empty())
    step_.emit(host_.requester, "tool.result",
               {{"id", call.id}, {"name", call.name}, {"error", error.what()}});
  Json asked = record(call);
  asked["method"] = "tool.call";
  co_await host_.refusals.record(call.id, host_.requester.caller(), error, std::move(asked));
}

}  // namespace pinfold::supervisor
