#include "supervisor/sandbox/changes_link.hpp"

#include <fmt/format.h>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/quoted_path.hpp"
#include "base/utf8.hpp"
#include "supervisor/loop/errors.hpp"
#include "supervisor/loop/workers.hpp"
#include "supervisor/sandbox/change_text.hpp"

namespace pinfold::supervisor {
namespace {

constexpr double kHelperStartSeconds = 30;
/// One request may copy a whole quota's worth of files.
constexpr double kHelperReplySeconds = 900;
/// This holds a list of about a million files.
constexpr std::size_t kMaxHelperReplyBytes = 256 << 20;
constexpr std::size_t kMaxFaultBytes = 4096;
constexpr std::size_t kConflictsNamed = 20;

Error error_in(base::Fault fault) {
  fault.message = base::printable(fault.message.substr(0, kMaxFaultBytes));
  return refusal(fault);
}

Error error_in(const changes::Conflict& conflict) {
  std::vector<std::string> names;
  for (const std::string& path : conflict.paths) {
    if (names.size() < kConflictsNamed) names.push_back(shortened(base::quote_path(path)));
  }
  const bool more = conflict.count > names.size();
  return {
      ErrorCode::kConflict,
      fmt::format("nothing was written, as the host has changed since: {}{}. Leave those out with `paths`, "
                  "or put them back as they were",
                  fmt::join(names, ", "),
                  more ? fmt::format(" and {} more", conflict.count - names.size()) : "")};
}

}  // namespace

loop::Task<std::shared_ptr<ChangesLink>> ChangesLink::open(Helpers& helpers, std::uint32_t owner,
                                                           int connection,
                                                           std::optional<launcher::Create> place) {
  if (connection < 0) throw Error(ErrorCode::kCommandCancelled, "the caller has gone");
  base::Fd channel;
  std::optional<base::Fault> fault;
  loop::Signal answered;
  const launcher::Request request{++helpers.last_ticket, launcher::OpenChanges{std::move(place)}};
  const loop::Subscription asking =
      helpers.launcher.ask(request, connection, [&](const launcher::Reply& reply, std::vector<base::Fd> fds) {
        if (fds.size() == 1) {
          channel = std::move(fds[0]);
        } else {
          fault = fault_in(reply);
        }
        answered.notify();
      });
  co_await loop::until(answered, [&] { return channel || fault; }, loop::after(kHelperStartSeconds));
  if (!channel) throw refusal(fault.value_or(base::Fault{.message = "the launcher does not answer"}));
  co_return std::make_shared<ChangesLink>(std::move(channel), owner);
}

loop::Task<changes::Reply> ChangesLink::exchange(changes::Request request) {
  may_have_acted_ = false;
  if (lost_) throw Error(*lost_);
  const base::Fd sent = base::memory_file(base::encode(request));
  // If the helper has gone, its channel holds the reason.
  const base::Transfer transfer = base::send_packet(channel_.fd(), "+", {sent.get()});
  if (transfer == base::Transfer::kWouldBlock) lose("takes no requests");
  may_have_acted_ = transfer == base::Transfer::kDone;
  const base::Fd file = co_await receive();

  // Any file but one in memory could block when it is read.
  const struct stat status = base::status_of(file.get());
  if (!S_ISREG(status.st_mode) || status.st_nlink != 0) lose("gave the wrong kind of answer");
  const auto bytes = static_cast<std::size_t>(status.st_size);
  if (bytes > kMaxHelperReplyBytes)
    throw Error(ErrorCode::kTooLarge, "the change set has too many files to take at once: name some `paths`");
  changes::Reply reply;
  const loop::Effort effort{owner_, bytes};
  co_await loop::offload(
      effort, [&] { reply = base::decode<changes::Reply>(base::read_all(file.get(), "a reply", bytes)); });
  if (const auto* fault = std::get_if<base::Fault>(&reply)) {
    may_have_acted_ = fault->cause == base::Cause::kInternal;
    throw error_in(*fault);
  }
  if (const auto* conflict = std::get_if<changes::Conflict>(&reply)) {
    may_have_acted_ = false;
    throw error_in(*conflict);
  }
  co_return reply;
}

loop::Task<base::Fd> ChangesLink::receive() {
  const loop::Clock::time_point limit = loop::after(kHelperReplySeconds);
  loop::Cancellation never;
  base::Packet packet{.transfer = base::Transfer::kWouldBlock};
  while (packet.transfer == base::Transfer::kWouldBlock) {
    const bool in_time = co_await never.wait_for(channel_, loop::Event::kReadable,
                                                 loop::seconds_of(limit - loop::Clock::now()));
    if (!in_time) lose("does not answer, as when a file system hangs");
    packet = base::receive_packet(channel_.fd());
  }
  if (packet.bytes == "+" && packet.fds.size() == 1) co_return std::move(packet.fds[0]);
  if (packet.bytes == "+") throw Error(ErrorCode::kBusy, "the daemon is out of descriptors");
  try {
    const auto event = base::decode<init::Event>(packet.bytes);
    if (const auto* fault = std::get_if<base::Fault>(&event)) lose(error_in(*fault));
  } catch (const base::Failure&) {
    lose("has ended");
  }
  lose("has ended");
}

void ChangesLink::lose(const char* what_it_did) {
  lose(Error(ErrorCode::kCommandUnavailable,
             fmt::format("the helper for change sets {}. A lasting sandbox gets a new one after sandbox.stop "
                         "and sandbox.snapshot",
                         what_it_did)));
}

void ChangesLink::lose(const Error& error) {
  channel_.close();
  lost_ = error;
  throw Error(error);
}

}  // namespace pinfold::supervisor
