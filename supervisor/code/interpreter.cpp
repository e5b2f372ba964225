#include "supervisor/code/interpreter.hpp"

#include <algorithm>
#include <cstdint>
#include <string_view>

#include <fmt/format.h>

#include "base/files.hpp"
#include "protocol/views.hpp"

namespace pinfold::supervisor {
namespace {

using protocol::Scope;

constexpr std::string_view kPythonLoader =
#include "loader.py.inc"
    ;
constexpr std::string_view kJavascriptLoader =
#include "loader.js.inc"
    ;

/// What starts the loader, which the interpreter finds on descriptor 3. `preload` is set if it is started
/// ahead.
SpawnFiles interpreter_files(const policy::Plan& plan, const base::Filter& deny_writes,
                             const std::optional<policy::Texts>& preload) {
  const std::string& interpreter = plan.request.interpreter.value();
  const policy::Texts modules = preload.value_or(policy::Texts{});
  if (plan.request.language == Language::kJavascript) {
    const std::string start = fmt::format(
        "require('vm').runInThisContext(require('fs').readFileSync('/dev/fd/3', 'utf8'), '<pinfold>')({})",
        Json(modules).dump());
    return program_files(plan, deny_writes, {.argv = {interpreter, "-e", start}}, kJavascriptLoader);
  }
  // The loader gets a namespace of its own, so that __main__ is left to the code.
  static const std::string kScript =
      fmt::format("exec(compile({}, '<pinfold>', 'exec'), {{}})\n", Json(kPythonLoader).dump());
  // It is not started by -c, with which Python 3.13 imports a module from the workspace before the first
  // line.
  init::Program program{.argv = {interpreter, "-u", "-X", "utf8", "/dev/fd/3"}};
  if (preload) program.argv.emplace_back("ahead");
  program.argv.insert(program.argv.end(), modules.begin(), modules.end());
  return program_files(plan, deny_writes, std::move(program), kScript);
}

/// An interpreter that starts ahead must run nothing from the workspace, which would be both unrecorded and
/// out of date.
bool may_start_ahead(const policy::Plan& plan) {
  static const policy::Texts kSteering{"PATH",     "HOME",       "PYTHON*", "NODE*",  "LD_*",
                                       "OPENSSL*", "GCONV_PATH", "LOCPATH", "BASH_*", "PYENV*"};
  const ExecRequest& request = plan.request;
  // An image's files may be changed while it waits.
  if (!plan.traits().has_stock || plan.image || request.cwd || request.tty || plan.network == Network::kAllow)
    return false;
  const std::string& interpreter = *request.interpreter;
  policy::Texts writable = request.writable_paths;
  writable.emplace_back("/workspace");
  if (request.workspace) writable.push_back(*request.workspace);
  // By its text the workspace may be a link to any place that the profile allows.
  for (const std::string& folder : plan.profile->workspaces) {
    if (request.workspace && folder != "/") writable.push_back(folder.substr(0, folder.rfind("/*")));
  }
  const auto outside = [&writable](const std::string& path) {
    const auto names_it = [&path](const std::string& folder) {
      return path.find(folder) != std::string::npos;
    };
    return path.starts_with('/') && std::ranges::none_of(writable, names_it);
  };
  const auto harmless = [&](const auto& variable) {
    const auto& [name, value] = variable;
    if (!base::matches_any(name, kSteering)) return true;
    const bool operators =
        std::ranges::count(plan.profile->env.set, name, &policy::Named<std::string>::name) > 0;
    // An empty element of a list of folders means the current one.
    if (fmt::format(":{}:", value).find("::") != std::string::npos) return false;
    return operators &&
           (value == "0" || value == "1" || std::ranges::all_of(base::split(value, ':'), outside));
  };
  return interpreter == plan.profile->interpreters.at(static_cast<std::size_t>(*request.language)) &&
         (outside(interpreter) || interpreter.find('/') == std::string::npos) &&
         std::ranges::all_of(request.env, harmless);
}

/// The profile's modules that the code names, unless it looks as if it prepares for its imports.
policy::Texts preload_for(const policy::Plan& plan) {
  static const policy::Texts kPreparing{"environ",     "putenv", "process.env", "sys.path",
                                        "sys.modules", "chdir",  ".py'",        ".py\""};
  const auto mentions = [&plan](const std::string& text) {
    return plan.request.code->find(text) != std::string::npos;
  };
  policy::Texts modules = plan.profile->preload.at(static_cast<std::size_t>(*plan.request.language));
  std::erase_if(modules, [&](const std::string& name) { return !mentions(name.substr(0, name.find('.'))); });
  if (!modules.empty() && std::ranges::any_of(kPreparing, mentions)) modules.clear();
  return modules;
}

/// The interpreter in a sandbox from stock.
struct StartedAhead final : Residents {
  std::shared_ptr<CodeChannel> channel;
  /// It is unset if the interpreter could not be started. The request then starts one itself.
  std::optional<Pipes> pipes;
};

Warmup warmup_for(const policy::Plan& plan, std::uint32_t owner) {
  auto pattern = std::make_shared<policy::Plan>();
  static_cast<policy::Choices&>(*pattern) = plan;
  protocol::copy_scope(plan.request, pattern->request, Scope::kSandbox);
  protocol::copy_scope(plan.request, pattern->request, Scope::kProcess);
  pattern->request.stdin_open = plan.request.stdin_data || plan.request.stdin_open;
  const policy::Texts preload = preload_for(plan);
  const auto start = [pattern, preload, owner](Sandbox& sandbox) {
    auto ahead = std::make_unique<StartedAhead>();
    try {
      ahead->channel = std::make_shared<CodeChannel>(owner);
      ahead->pipes = spawn_on(sandbox.backing().init(), *pattern, interpreter_files(*pattern, {}, preload),
                              {}, ahead->channel->take_other_end());
    } catch (const base::Failure&) {
      ahead->pipes.reset();  // The daemon is out of descriptors.
    }
    sandbox.residents = std::move(ahead);
  };
  return {
      json_text({protocol::settings(plan.request, Scope::kProcess), pattern->request.stdin_open, preload}),
      start};
}

}  // namespace

loop::Task<std::optional<Warmup>> CodeProgram::warmup() {
  std::optional<Warmup> warmup;
  co_await loop::offload(effort_, [&] {
    if (may_start_ahead(plan_)) warmup = warmup_for(plan_, effort_.owner);
  });
  co_return warmup;
}

loop::Task<InitLink*> CodeProgram::prepare(Lease& lease) {
  if (auto* const ahead = dynamic_cast<StartedAhead*>(lease.sandbox().residents.get())) {
    running_ = std::move(ahead->pipes);
    channel_ = std::move(ahead->channel);
  }
  if (!running_) channel_ = std::make_shared<CodeChannel>(effort_.owner);
  co_await prepare_code();
  co_return co_await lease.open_task();
}

loop::Task<void> CodeProgram::prepare_code() {
  co_await loop::offload(effort_, [this] {
    Json names = Json::array();
    for (const auto& [name, schema] : *step_.tools) names.push_back(name);
    first_message_ = json_text({{"id", 0},
                                {"code", plan_.request.code.value()},
                                {"tools", names},
                                {"context", plan_.request.context.has_value()},
                                {"trailing", !step_.loop.empty()}});
    if (!running_) files_ = interpreter_files(plan_, deny_writes_, std::nullopt);
  });
}

std::optional<Pipes> CodeProgram::start(InitLink& init, const SpawnOptions& options,
                                        std::array<OutputPump, 2>& /*pumps*/) {
  if (running_) {
    // This goes before the code, which starts as soon as it is sent.
    init::Deadline deadline = options.deadline;
    deadline.restart = true;
    init.send(deadline);
  }
  const std::size_t bytes = first_message_.size();
  channel_->send(bytes, [text = std::move(first_message_)]() mutable { return std::move(text); });
  tools_.emplace(host_, plan_, exec_, step_, *channel_, cancel_, changed);
  listening_ = true;
  loop::spawn(listen());
  if (running_) return std::exchange(running_, Pipes{});
  return spawn_on(init, plan_, std::move(files_), options, channel_->take_other_end());
}

loop::Task<void> CodeProgram::listen() {
  loop::LineSocket& socket = channel_->socket();
  const loop::Condition ready = [this] { return tools_->ready() && !channel_->congested(); };
  while (true) {
    co_await stop_listening_.wait(changed | socket.changed | host_.requester.caught_up(), ready);
    std::optional<loop::Line> line = co_await socket.read_line(stop_listening_);
    // Only init can say that the interpreter has ended, so the end of the channel means nothing.
    if (!line) break;
    co_await take(std::move(*line));
  }
  listening_ = false;
  changed.notify();
}

loop::Task<void> CodeProgram::take(loop::Line line) {
  std::optional<ParsedLine> tool_call;
  CodeReport report = report_;
  const loop::Effort effort{effort_.owner, line.text.size()};
  co_await loop::offload(effort, [&] {
    ParsedLine message = parse_message(line);
    if (!message.value.contains("id")) return report.take(message, line.text);
    tool_call = std::move(message);
  });
  if (tool_call) co_return tools_->take(std::move(*tool_call), effort.bytes);
  report_ = std::move(report);
  changed.notify();
}

loop::Task<void> CodeProgram::finish(Observed& observed, bool /*kept*/) {
  observed.shared_process = running_.has_value();
  if (!tools_) co_return;
  tools_->close();
  stop_listening_.request(Status::kCancelled);
  co_await loop::until(changed, [this] { return !listening_; });
  // Its last words may not have been read yet.
  loop::LineSocket& socket = channel_->socket();
  socket.read_waiting();
  loop::Clock::time_point turn_ends = loop::after(0.001);
  while (std::optional<loop::Line> line = socket.buffered_line()) {
    co_await take(std::move(*line));
    if (loop::Clock::now() < turn_ends) continue;
    co_await loop::yield();
    turn_ends = loop::after(0.001);
  }
  co_await tools_->await_none();
}

void CodeProgram::add_to(ExecResult& result) {
  // What was stopped has no value, and an interrupt is not the code's own exception.
  if (result.status != Status::kExited) return;
  result.result = std::move(report_.result);
  result.result_error = std::move(report_.result_error);
  result.exception = std::move(report_.exception);
}

}  // namespace pinfold::supervisor
