#include "monitor/log_service.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/utsname.h>

#include <nlohmann/json.hpp>

#include "audit/members.hpp"
#include "base/channel.hpp"
#include "monitor/supervisor_messages.hpp"
#include "pinfold/version.hpp"

namespace pinfold::monitor {
namespace {

using Clock = std::chrono::steady_clock;
using supervisor::members_of;

constexpr std::chrono::seconds kCheckpointDelay(1);

/// A full disk passes, and meanwhile the supervisor runs nothing, as it cannot write either.
bool passes(const base::Failure& failure) { return failure.os_error() != EIO; }

}  // namespace

LogService::LogService(int state_folder, bool is_private) : owner_(state_folder) {
  owner_.recover();
  utsname system{};
  ::uname(&system);
  owner_.record("daemon.start", members_of({{"release", kVersion},
                                            {"host", system.nodename},
                                            {"uid", ::geteuid()},
                                            {"pid", ::getpid()},
                                            {"private", is_private}}));
}

LogService::~LogService() {
  try {
    for (pollfd last{channel(), POLLIN, 0}; channel_ && ::poll(&last, 1, 0) > 0;) answer();
    owner_.finish(rotate_bytes_, calls_may_be_open_);
  } catch (const std::exception& error) {
    base::log_error(error.what());
  }
}

base::Fd LogService::make_channel() {
  auto [ours, theirs] = base::make_channel();
  channel_ = std::move(ours);
  base::check(::fcntl(channel(), F_SETFL, O_NONBLOCK),
              "fcntl");  // The supervisor must not be able to hold us up.
  calls_may_be_open_ = true;
  return std::move(theirs);
}

void LogService::policy_loaded(const policy::Policy& policy, const std::string& path) {
  nlohmann::json members{{"policy", policy.hash}, {"profiles", nlohmann::json::array()}};
  for (const policy::Profile& profile : policy.profiles) members["profiles"].push_back(profile.name);
  if (!policy.audit.redact_common) members["redact_common"] = false;
  if (!path.empty()) members["path"] = path;
  owner_.record("policy.load", members_of(members));
  rotate_bytes_ = policy.audit.rotate_bytes;
  if (!path.empty()) owner_.sync(rotate_bytes_);
  checkpoint_soon();
}

void LogService::policy_refused(const std::string& path, const std::string& why) {
  owner_.record("policy.refusal", members_of({{"path", path}, {"message", why}}));
  owner_.sync(rotate_bytes_);
  checkpoint_soon();
}

void LogService::answer() {
  const base::Packet packet = base::receive_packet(channel());
  if (packet.transfer == base::Transfer::kClosed) channel_.reset();
  if (packet.transfer != base::Transfer::kDone) return;
  const auto request = base::decode<supervisor::LogRequest>(packet.bytes);
  const auto* written = std::get_if<supervisor::Written>(&request);
  try {
    if (written == nullptr) {
      const audit::OpenFile file = owner_.open_newest();
      base::send_packet(channel(), base::encode(std::string()), {file.append.get(), file.read.get()});
    } else if (written->all_closed_for_good) {
      calls_may_be_open_ = false;
    } else {
      checkpoint_soon();
      owner_.sync(rotate_bytes_, written->oldest_open);
    }
  } catch (const base::Failure& failure) {
    if (written == nullptr) base::send_packet(channel(), base::encode(std::string(failure.what())));
    if (!passes(failure)) throw;
  }
}

void LogService::checkpoint_soon() {
  if (!checkpoint_due_) checkpoint_due_ = Clock::now() + kCheckpointDelay;
}

int LogService::patience_ms() const {
  if (!checkpoint_due_) return -1;
  return std::max(0,
                  static_cast<int>(
                      std::chrono::ceil<std::chrono::milliseconds>(*checkpoint_due_ - Clock::now()).count()));
}

void LogService::tick() {
  if (patience_ms() != 0) return;
  checkpoint_due_.reset();
  try {
    owner_.checkpoint();
  } catch (const base::Failure& failure) {
    if (!passes(failure)) throw;
    checkpoint_soon();
  }
}

}  // namespace pinfold::monitor
