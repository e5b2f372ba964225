#include "supervisor/sandbox/recording.hpp"

#include <algorithm>

#include "base/codec.hpp"
#include "base/utf8.hpp"
#include "supervisor/sandbox/sandbox.hpp"
#include "supervisor/store/ids.hpp"

namespace pinfold::supervisor {
namespace {

constexpr double kRecorderAnswerSeconds = 30;
/// A crash of the daemon can lose this much of what a long command did.
constexpr double kNewsSeconds = 2;
/// Services run for good, so their bounds start anew this often.
constexpr double kServicesBoundSeconds = 600;
constexpr std::size_t kMostUnclaimed = 1024;
constexpr std::int32_t kInitsPid = 1;

loop::Task<void> write_activity(Log& log, Json members, Activity::Unwritten seen, loop::Effort effort) {
  const auto redactor = log.redactor();
  co_await log.record(
      "exec.activity", random_id(),
      [&] {
        members.update(seen.record(*redactor));
        if (const auto input = members.find("shell_input"); input != members.end()) {
          const std::string text = redactor->redact(input->get_ref<const std::string&>());
          *input = base::first_chars(text, Recording::kShellInputBytes);
        }
        return std::move(members);
      },
      effort);
}

}  // namespace

loop::Task<std::shared_ptr<Recording::Command>> Recording::begin(Json about, policy::Recorded wanted) {
  if (!starting_) start();
  watched_ = {wanted.programs, wanted.reads};
  const recorder::Request watch = watched_;
  const bool watching = co_await ask(watch);
  if (!watching) {
    throw Error(ErrorCode::kCommandUnavailable,
                "the policy has this command recorded, and that cannot be done: " + why_lost_);
  }
  auto* const command = new Command{std::move(about)};
  commands_->push_back(command);
  co_return std::shared_ptr<Command>(command, [commands = commands_](Command* ended) {
    commands->remove(ended);
    delete ended;
  });
}

loop::Task<void> Recording::finish(std::shared_ptr<Command> command, std::string input,
                                   std::uint64_t input_bytes) {
  const recorder::Request flush = recorder::Flush{};
  if (starting_) co_await ask(flush);
  lay_to_commands();
  commands_->remove(command.get());
  Json more = Json::object();
  if (command->activity.shell_read_stdin() && input_bytes > 0) {
    std::string text;
    base::append_valid_utf8(text, input);
    more = {{"shell_input", std::move(text)}, {"shell_input_bytes", input_bytes}};
  }
  if (!command->incomplete.empty()) more["incomplete"] = command->incomplete;
  co_await write(*command, std::move(more));
}

loop::Task<void> Recording::watch_new_mounts() {
  const recorder::Request watch = watched_;
  if (starting_ && (!commands_->empty() || sandbox_.has_services())) co_await ask(watch);
}

loop::Task<void> Recording::finish_services() {
  const recorder::Request flush = recorder::Flush{};
  if (starting_) co_await ask(flush);
  co_await write(services_);
}

void Recording::start() {
  starting_ =
      sandbox_.helpers().launcher.ask({sandbox_.backing().ticket(), launcher::OpenRecorder{}}, -1,
                                      [this](const launcher::Reply& reply, std::vector<base::Fd> fds) {
                                        if (fds.size() != 1) return lose(fault_in(reply).message);
                                        channel_ = loop::Watch(std::move(fds[0]));
                                        channel_.when(loop::Event::kReadable, [this] { receive(); });
                                        send_requests();
                                      });
}

loop::Task<bool> Recording::ask(recorder::Request request) {
  const std::uint64_t number = ++asked_;
  const std::uint64_t losses = losses_;
  unsent_.push_back(request);
  send_requests();
  const bool in_time = co_await loop::until(
      changed_, [&] { return answered_ >= number || losses_ != losses; },
      loop::after(kRecorderAnswerSeconds));
  if (!in_time) lose("its recorder does not answer");
  co_return losses_ == losses;
}

void Recording::send_requests() try {
  for (; channel_ && !unsent_.empty(); unsent_.pop_front()) {
    if (base::send_packet(channel_.fd(), base::encode(unsent_.front())) == base::Transfer::kWouldBlock)
      return channel_.when(loop::Event::kWritable, [this] { send_requests(); });
  }
} catch (const base::Failure& failure) {
  lose(failure.what());
}

void Recording::receive() {
  recorder::Event event;
  try {
    const base::Packet packet = base::receive_packet(channel_.fd());
    channel_.when(loop::Event::kReadable, [this] { receive(); });
    if (packet.transfer == base::Transfer::kWouldBlock) return;
    event = base::decode<recorder::Event>(packet.bytes);
  } catch (const base::Failure&) {
    event = base::Fault{.message = "its recorder has ended"};
  }
  if (const auto* fault = std::get_if<base::Fault>(&event)) return lose(base::printable(fault->message));
  auto& report = std::get<recorder::Report>(event);
  std::ranges::move(report.opened, std::back_inserter(unclaimed_));
  if (!report.workspace.empty()) workspace_ = std::move(report.workspace);
  lay_to_commands();
  if (!report.opened.empty() && !std::exchange(news_due_, true))
    news_timer_.at(loop::after(kNewsSeconds), [this] { write_news(); });
  if (!report.is_answer) return;
  ++answered_;
  changed_.notify();
}

void Recording::lay_to_commands() {
  const std::list<Command*>& commands = *commands_;
  const bool may_be_claimed = unclaimed_.size() < kMostUnclaimed &&
                              std::ranges::any_of(
                                  commands,
                                  [](const Command* command) {
                                    return command->init != nullptr && !command->init->state().started &&
                                           !command->init->state().settled();
                                  });
  for (recorder::Opened& opened : std::exchange(unclaimed_, {})) {
    // Init itself does some opens for a command.
    const bool has_one_source = !sandbox_.lasting() || (opened.ancestor == kInitsPid &&
                                                        commands.size() == 1 && !sandbox_.has_services());
    const auto owner = std::ranges::find_if(commands, [&](const Command* command) {
      return has_one_source || (command->init != nullptr && command->init->state().reaper == opened.ancestor);
    });
    if (owner != commands.end()) {
      (*owner)->activity.add(std::move(opened));
    } else if (may_be_claimed) {
      unclaimed_.push_back(std::move(opened));
    } else {
      services_.activity.add(std::move(opened));
    }
  }
}

/// With no recorder the kernel lets every open through, so nothing may go on running.
void Recording::lose(const std::string& reason) {
  const bool was_watching = answered_ > 0 && channel_;
  channel_.close();
  starting_.reset();
  unsent_.clear();
  answered_ = asked_;
  ++losses_;
  why_lost_ = reason;
  for (Command* command : *commands_) command->incomplete = reason;
  if (was_watching && (!commands_->empty() || sandbox_.has_services()))
    sandbox_.end_work("The sandbox's processes were ended, as they could no longer be recorded: " + reason +
                      ".");
  changed_.notify();
}

void Recording::write_news() {
  news_due_ = false;
  lay_to_commands();
  for (Command* command : *commands_) {
    if (command->activity.has_news()) loop::spawn(write(*command));
  }
  const bool starts_anew = loop::seconds_of(loop::Clock::now() - services_since_) > kServicesBoundSeconds;
  if (services_.activity.has_news() || starts_anew) loop::spawn(write(services_));
  if (!starts_anew) return;
  services_.activity = {};
  services_since_ = loop::Clock::now();
}

/// It is no coroutine, and its task uses nothing of this object's.
loop::Task<void> Recording::write(Command& command, Json more) {
  const loop::Effort effort{sandbox_.disk().owner, command.activity.bytes() + rough_bytes(more)};
  Activity::Unwritten seen = command.activity.take();
  if (seen.empty() && more.empty()) return loop::yield();
  more.update(&command == &services_ ? sandbox_.about_itself() : command.about);
  if (const auto& asked = sandbox_.plan()->request.workspace)
    more["workspace"] = workspace_.empty() ? *asked : workspace_;
  return write_activity(sandbox_.log(), std::move(more), std::move(seen), effort);
}

}  // namespace pinfold::supervisor
