#include "supervisor/sandbox/safeguards.hpp"

#include <fmt/format.h>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/utf8.hpp"
#include "supervisor/loop/errors.hpp"
#include "supervisor/store/ids.hpp"
#include "supervisor/store/log.hpp"

namespace pinfold::supervisor {
namespace {

constexpr double kTickSeconds = 0.5;
/// How often what services wrote is checked, while no task runs.
constexpr double kWatchSeconds = 2;
constexpr double kBeforeWriteSeconds = 30;
constexpr std::size_t kMaxUntold = 16;

std::vector<std::string> notices_of(const guard::Report& report) {
  std::vector<std::string> notices;
  notices.reserve(report.moved.size() + 1);
  for (const auto& [path, to] : report.moved) {
    notices.push_back(fmt::format(
        "{} could make the host run a program, {}.", base::printable(path),
        to.empty()
            ? "and COULD NOT BE MOVED ASIDE: look at it before you use git there"
            : fmt::format(
                  "so it was moved aside, to {}; only its harmless settings or the host's own version stay. "
                  "To keep such a change, use the permit 'git', or for a home's files 'credentials'",
                  base::printable(to))));
  }
  if (report.moved_count > report.moved.size())
    notices.push_back(fmt::format("So were {} more files, each to NAME.pinfold-aside-N.",
                                  report.moved_count - report.moved.size()));
  return notices;
}

}  // namespace

Safeguards::Safeguards(Helpers& helpers, Log& log, const policy::Plan& plan, Backing& backing, int connection)
    : helpers_(helpers),
      log_(log),
      backing_(&backing),
      workspace_(plan.request.workspace.value_or("")),
      staged_(plan.staged()),
      git_(!plan.permits(Permit::kGit)),
      guarded_(plan.traits().isolates &&
               (backing.request().shares_folders() || backing.request().awaits_workspace) &&
               plan.effective_writes() == Writes::kAllow) {
  if (!guarded_) return;
  if (backing.request().ahead) {
    ask_for_guard({backing.ticket(), launcher::OpenGuard{}}, -1);
  } else {
    start_guard(backing.request(), connection);
  }
}

Safeguards::Safeguards(Helpers& helpers, Log& log, const policy::Plan& plan, int connection)
    : helpers_(helpers),
      log_(log),
      workspace_(plan.request.workspace.value_or("")),
      staged_(true),
      git_(!plan.permits(Permit::kGit)),
      guarded_(true) {
  start_guard(create_message(plan), connection);
}

void Safeguards::start_guard(launcher::Create request, int connection) {
  request.guard = true;
  ask_for_guard({++helpers_.last_ticket, std::move(request)}, connection);
}

void Safeguards::ask_for_guard(const launcher::Request& request, int connection) {
  starting_guard_ = helpers_.launcher.ask(request, connection,
                                          [this](const launcher::Reply& reply, std::vector<base::Fd> fds) {
                                            on_guard_started(reply, std::move(fds));
                                          });
}

/// If the claim came to nothing, the guard must not take the host's next changes for a command's.
Safeguards::~Safeguards() {
  if (!first_round_ || !guard_ || quiet_) return;
  try {
    base::send_packet(
        guard_.fd(),
        base::encode(guard::Request(guard::Inspect{.trusted = true, .git = git_, .called_off = true})));
  } catch (const std::exception& error) {
    base::log_error(error.what());
  }
}

void Safeguards::on_claim(const policy::Plan& plan) {
  workspace_ = plan.request.workspace.value_or("");
  staged_ = plan.staged();
  git_ = !plan.permits(Permit::kGit);
  if (!guarded_) return;
  awaiting_claim_ = backing_->changed.subscribe([this] {
    if (guard_ && !backing_->building() && !backing_->spoilt() && std::exchange(report_waits_, false))
      receive();
  });
  first_round_ = enqueue({.inspects = true, .covers = true, .look_only = staged_, .precedes_use = !staged_});
}

void Safeguards::close() {
  backing_->take_mounts();
  lose_guard({ErrorCode::kCommandUnavailable, "the sandbox has been closed"});
}

void Safeguards::on_guard_started(const launcher::Reply& reply, std::vector<base::Fd> fds) {
  if (guard_error_) return;
  if (fds.size() != 1) return lose_guard(refusal(fault_in(reply)));
  guard_ = loop::Watch(std::move(fds[0]));
  guard_.when(loop::Event::kReadable, [this] { receive(); });
  if (step_ == Step::kAwaitingGuard) step_ = Step::kIdle;
  advance();
}

std::shared_ptr<Safeguards::Round> Safeguards::prepare(bool inspect) {
  if (std::shared_ptr<Round> first = std::exchange(first_round_, nullptr)) {
    if (report_waits_ && guard_) receive();
    return first;
  }
  return enqueue({.inspects = inspect && guarded_, .covers = backing_->can_cover(), .look_only = staged_});
}

std::shared_ptr<Safeguards::Round> Safeguards::check() { return enqueue({.inspects = needs_check()}); }

loop::Task<void> Safeguards::check_into(std::vector<std::string>& notices) {
  const auto round = check();
  co_await loop::until(changed, [&] { return is_over(*round, kCheckSeconds); });
  notices.insert(notices.end(), round->notices.begin(), round->notices.end());
  if (!round->done || round->error)
    notices.push_back(fmt::format("The workspace could not be checked for git hooks and settings ({}).",
                                  round->done ? round->error->what() : "it does not answer"));
}

loop::Task<void> Safeguards::inspect_before_write() {
  const auto round = enqueue({.inspects = true});
  co_await loop::until(changed, [&] { return is_over(*round, kBeforeWriteSeconds); });
  if (!round->done)
    throw Error(ErrorCode::kCommandUnavailable, "the workspace does not answer; is its file system hanging?");
  if (round->error) throw Error(*round->error);
}

std::shared_ptr<Safeguards::Round> Safeguards::enqueue(Round round) {
  round.done = !round.inspects && !round.covers;
  auto queued = std::make_shared<Round>(std::move(round));
  if (!queued->done) rounds_.push_back(queued);
  advance();
  return queued;
}

void Safeguards::advance() {
  if (step_ != Step::kIdle || rounds_.empty()) return;
  ticks_ = 0;
  ticker_.at(loop::after(kTickSeconds), [this] { tick(); });
  const Round& round = *rounds_.front();
  if (!round.inspects) return cover({});
  if (guard_error_) return finish(guard_error_);
  step_ = guard_ ? Step::kInspecting : Step::kAwaitingGuard;
  if (!guard_) return;
  const bool in_use = users_ > 0 || services_ || round.precedes_use;
  const bool trusted = std::exchange(trusts_next_, false) || quiet_ || round.look_only;
  const guard::Inspect request{trusted, in_use, round.covers, git_, round.look_only};
  // If the guard has gone, its channel holds the reason.
  try {
    base::send_packet(guard_.fd(), base::encode(guard::Request(request)));
  } catch (const base::Failure&) {
    return finish(current_refusal());
  }
  quiet_ = !in_use;
}

void Safeguards::tick() {
  ++ticks_;
  ticker_.at(loop::after(kTickSeconds), [this] { tick(); });
  changed.notify();
}

void Safeguards::watch_services() {
  if (!needs_check() || guard_error_ || users_ > 0 || first_round_) return;
  watcher_.at(loop::after(kWatchSeconds), [this] {
    if (needs_check() && !guard_error_ && users_ == 0 && rounds_.empty())
      enqueue({.inspects = true, .by_timer = true});
  });
}

bool Safeguards::is_over(const Round& round, double seconds) const {
  return round.done || ticks_ * kTickSeconds >= seconds;
}

/// The guard reads what commands wrote, so it is believed no further than init is.
void Safeguards::receive() {
  report_waits_ = first_round_ && (backing_->building() || backing_->spoilt());
  if (report_waits_) return;
  guard::Event event;
  try {
    const base::Packet packet = base::receive_packet(guard_.fd());
    guard_.when(loop::Event::kReadable, [this] { receive(); });
    if (packet.transfer == base::Transfer::kWouldBlock) return;
    event = base::decode<guard::Event>(packet.bytes);
  } catch (const base::Failure&) {
    event = base::Fault{.message = "the workspace's guard has ended: close the sandbox, and create another"};
  }
  if (const auto* failed = std::get_if<base::Fault>(&event)) return lose_guard(refusal(*failed));
  if (step_ != Step::kInspecting) return;
  const auto& report = std::get<guard::Report>(event);
  // The sandbox and its guard each looked for the git folder, and another sandbox may have come between them.
  const std::string shared = backing_ != nullptr ? backing_->git_folder() : "";
  if (!shared.empty() && shared != report.git_folder)
    return lose_guard(
        {ErrorCode::kCommandUnavailable, "the workspace's .git changed while the sandbox was being built"});
  on_report(report);
}

void Safeguards::on_report(const guard::Report& report) {
  Round& round = *rounds_.front();
  repository_above_ = report.repository_above;
  rooms_ = report.rooms;
  round.notices = notices_of(report);
  if (untold_.size() < kMaxUntold || !round.by_timer)
    untold_.insert(untold_.end(), round.notices.begin(), round.notices.end());
  if (!round.by_timer) round.notices = std::exchange(untold_, {});
  if (report.moved_count > 0) {
    Json record = about ? about() : Json::object();
    record.update({{"workspace", workspace_}, {"count", report.moved_count}});
    for (const auto& [path, to] : report.moved)
      record["moved"].push_back({{"path", path}, {"to", to.empty() ? Json() : Json(to)}});
    log_.note("workspace.moved_aside", random_id(), std::move(record));
  }
  if (!round.covers) return finish();
  barred_ = report.barred;
  if (staged_) barred_.insert(barred_.end(), report.covers.begin(), report.covers.end());
  cover(report.covers);
}

void Safeguards::lose_guard(const Error& error) {
  guard_.close();
  if (!guard_error_) guard_error_ = error;
  if (step_ == Step::kAwaitingGuard || step_ == Step::kInspecting) finish(guard_error_);
}

void Safeguards::cover(const std::vector<std::string>& paths) {
  const base::Fd mounts = backing_->take_mounts();
  if (paths.empty() && !backing_->request().lasting && !mounts) return finish();
  step_ = Step::kCovering;
  covering_ =
      helpers_.launcher.ask({backing_->ticket(), launcher::Cover{paths, backing_->git_folder()}},
                            mounts.get(), [this](const launcher::Reply& reply, std::vector<base::Fd> fds) {
                              on_cover_reply(reply, std::move(fds));
                            });
}

void Safeguards::on_cover_reply(const launcher::Reply& reply, std::vector<base::Fd> fds) {
  if (std::holds_alternative<launcher::UpToDate>(reply.body)) return finish();
  if (fds.size() != 1) return finish(refusal(fault_in(reply)));
  renewal_ = std::make_unique<InitLink>(std::move(fds[0]), false);
  covering_ = renewal_->changed.subscribe([this] { on_renewal(); });
}

void Safeguards::on_renewal() {
  if (!renewal_ || !(renewal_->state().ready || renewal_->state().settled())) return;
  const InitState state = std::exchange(renewal_, nullptr)->state();
  if (state.failed) return finish(refusal(*state.failed));
  if (!state.ready)
    return finish(Error(ErrorCode::kCommandUnavailable, "the sandbox's paths could not be covered"));
  try {
    if (rounds_.front()->inspects && guard_)
      base::send_packet(guard_.fd(), base::encode(guard::Request(guard::Covered{})));
  } catch (const base::Failure&) {
    return finish(current_refusal());
  }
  finish();
}

void Safeguards::finish(std::optional<Error> error) {
  const std::shared_ptr<Round> round = std::move(rounds_.front());
  rounds_.pop_front();
  step_ = Step::kIdle;
  ticker_ = {};
  round->error = std::move(error);
  round->done = true;
  changed.notify();
  watch_services();
  advance();
}

}  // namespace pinfold::supervisor
