#include "supervisor/code/interpreter.hpp"

#include <cstdint>
#include <utility>

#include "supervisor/code/loaders.hpp"

namespace pinfold::supervisor {
namespace {

/// The interpreter in a sandbox from stock.
struct StartedAhead final : Residents {
  std::shared_ptr<CodeChannel> channel;
  /// It is unset if the interpreter could not be started. The request then starts one itself.
  std::optional<Pipes> pipes;
  Templates::Image image;
};

void start_ahead(Sandbox& sandbox, const Recipe& recipe, Templates::Image image, std::uint32_t owner) {
  auto ahead = std::make_unique<StartedAhead>();
  try {
    ahead->channel = std::make_shared<CodeChannel>(owner);
    ahead->pipes =
        spawn_on(sandbox.backing().init(), recipe.plan, ahead_files(recipe.plan, {}, recipe.preload, image),
                 {}, ahead->channel->take_other_end());
    ahead->image = std::move(image);
  } catch (const base::Failure&) {
    ahead->pipes.reset();  // The daemon is out of descriptors.
  }
  sandbox.residents = std::move(ahead);
}

/// Init applies these only as it starts a process.
bool has_disk_brakes(const SpawnOptions& options) {
  return options.most_allocated || options.no_growth || options.no_allocation;
}

}  // namespace

loop::Task<std::optional<Warmup>> CodeProgram::warmup(const Pool::Order& order) {
  co_await loop::offload(effort_, [&] { recipe_ = recipe_for(plan_, order.caller); });
  if (!recipe_) co_return std::nullopt;
  templates_.note_demand(recipe_, order);
  // The folder may not be there until the workspace is.
  if (plan_.request.cwd) co_return std::nullopt;
  co_return Warmup{recipe_->warmup_key,
                   [&templates = templates_, recipe = recipe_, owner = effort_.owner](Sandbox& sandbox) {
                     start_ahead(sandbox, *recipe, templates.find(*recipe), owner);
                   }};
}

loop::Task<InitLink*> CodeProgram::prepare(Lease& lease) {
  if (auto* const ahead = dynamic_cast<StartedAhead*>(lease.sandbox().residents.get())) {
    running_ = std::move(ahead->pipes);
    channel_ = std::move(ahead->channel);
    image_ = std::move(ahead->image);
    if (running_) start_folder_ = lease.sandbox().backing().start_folder();
  }
  if (!running_) start_anew();
  co_await prepare_code();
  co_return co_await lease.open_task();
}

void CodeProgram::start_anew() {
  running_.reset();
  channel_ = std::make_shared<CodeChannel>(effort_.owner);
  image_ = recipe_ ? templates_.find(*recipe_) : nullptr;
  start_folder_ = image_ ? std::optional(".") : std::nullopt;
}

SpawnFiles CodeProgram::files_to_start() const {
  return image_ ? ahead_files(recipe_->plan, deny_writes_, recipe_->preload, image_)
                : cold_files(plan_, deny_writes_);
}

loop::Task<void> CodeProgram::prepare_code() {
  // The loop gives the model a trailing expression as the result.
  if (plan_.request.outputs.value_or(plan_.request.context && step_.loop.empty()))
    outputs_ = std::make_shared<ShownOutputs>();
  co_await loop::offload(effort_, [this] {
    const ExecRequest& request = plan_.request;
    Json names = Json::array();
    for (const auto& [name, schema] : *step_.tools) names.push_back(name);
    first_message_ =
        code_message(request.code.value(), names, request.context.has_value(), !step_.loop.empty(),
                     outputs_ ? std::optional(notebook_source(*request.language)) : std::nullopt);
    if (!running_) files_ = files_to_start();
  });
}

std::optional<Pipes> CodeProgram::start(InitLink& init, const SpawnOptions& options,
                                        std::array<OutputPump, 2>& /*pumps*/) {
  if (running_ && !is_resident() && has_disk_brakes(options)) {
    replaced_ = std::make_pair(channel_, std::move(*running_));
    start_anew();
    files_ = files_to_start();
  }
  if (running_) {
    // This goes before the code, which starts as soon as it is sent.
    init::Deadline deadline = options.deadline;
    deadline.restart = true;
    init.send(deadline);
  }
  if (start_folder_) channel_->send_settings(*start_folder_, plan_.request.env);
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
  report.outputs = outputs_;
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
  if (report_.stale_template && image_) templates_.drop(*recipe_, image_);
  co_await tools_->await_none();
}

void CodeProgram::add_to(ExecResult& result) {
  if (outputs_) outputs_->move_to(result);
  // What was stopped has no value, and an interrupt is not the code's own exception.
  if (result.status != Status::kExited) return;
  result.result = std::move(report_.result);
  result.result_error = std::move(report_.result_error);
  result.exception = std::move(report_.exception);
}

}  // namespace pinfold::supervisor
