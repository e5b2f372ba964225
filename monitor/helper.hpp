// Starting and stopping the daemon's other processes.
#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/channel.hpp"
#include "base/error.hpp"
#include "base/fd.hpp"

namespace pinfold::monitor {

/// One of the programs beside this one, with an empty environment and a channel to the monitor as its stdin.
/// A helper ends when that channel closes, and so cannot outlive the monitor.
class Helper {
 public:
  explicit Helper(const std::string& name);
  Helper(const Helper&) = delete;
  Helper& operator=(const Helper&) = delete;
  ~Helper();

  [[nodiscard]] pid_t pid() const;
  [[nodiscard]] int channel() const { return channel_.get(); }
  /// Readable once it has exited.
  [[nodiscard]] int pidfd() const { return pidfd_.get(); }

  /// Sends bytes that may be larger than a packet.
  void send_in_memory_file(std::string_view bytes) const;
  /// Tells it to stop, and returns at once.
  void hang_up() const;
  /// Closes the channel and waits, killing it if it takes too long. Returns whether it exited with 0.
  bool stop() noexcept;

 private:
  struct Process;

  std::string name_;
  base::Fd channel_;
  std::unique_ptr<Process> process_;
  base::Fd pidfd_;
};

/// A helper that starts when the supervisor first sends it a request. Until then the monitor holds the
/// helper's end of their channel, so a daemon pays nothing for a part that it does not use.
class OnDemandHelper {
 public:
  /// Makes the reply to a request for which the helper could not be started.
  using Refusal = std::function<std::string(std::string_view request, const base::Fault& fault)>;

  /// Without a `refusal`, each request has a channel of its own for the answer. It is then dropped with its
  /// descriptors, and a helper that dies is started again for the next one.
  explicit OnDemandHelper(std::string name, Refusal refusal = {})
      : name_(std::move(name)), refusal_(std::move(refusal)) {}

  /// Takes the helper's first message, and returns the supervisor's end of the channel.
  base::Fd prepare(std::string setup);
  /// The helper gets these at once if it runs, and otherwise when it starts.
  void set_grants(std::string grants);

  /// When this is readable, call `on_readable`.
  [[nodiscard]] int watched() const { return helper_ ? helper_->pidfd() : channel_.get(); }
  /// Returns false if the supervisor has ended, or a helper that is not started again.
  bool on_readable();
  bool stop() { return !helper_ || helper_->stop(); }

 private:
  void refuse_request(const base::Fault& fault) const;

  std::string name_;
  Refusal refusal_;
  std::string setup_;
  std::string grants_;
  base::Fd channel_;
  std::optional<Helper> helper_;
};

}  // namespace pinfold::monitor
