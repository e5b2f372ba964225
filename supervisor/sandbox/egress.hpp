// A sandbox's way to the proxy, and the records of what goes through it.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "isolation/proxy/messages.hpp"
#include "policy/plan.hpp"
#include "supervisor/loop/task.hpp"
#include "supervisor/store/log.hpp"

namespace pinfold::supervisor {

class Sandbox;

/// Only its sandbox may keep a pointer to it.
class Egress : public std::enable_shared_from_this<Egress> {
 public:
  /// `connection` shows the proxy whose sandbox it is, now and whenever the proxy has restarted.
  Egress(Sandbox& sandbox, const policy::Plan& plan, int connection);
  Egress(const Egress&) = delete;
  Egress& operator=(const Egress&) = delete;
  ~Egress();

  /// Has the sandbox's connections led to the proxy, and the proxy serve them.
  loop::Task<void> start();
  /// Returns once nothing can pass that the plan does not allow.
  loop::Task<void> change(const policy::Plan& plan);
  /// Waits up to a second for every refusal so far to be recorded. With `end_all`, the sandbox's processes
  /// have gone.
  loop::Task<void> flush(bool end_all);
  /// For a sandbox that will run nothing more. It waits up to a second for every connection to be recorded.
  loop::Task<void> finish();

  /// A mark for `refusals_since`.
  std::uint64_t refused();
  std::vector<NetworkRefusal> refusals_since(std::uint64_t mark);
  /// Empty unless only programs that use the proxy's variables can get out.
  [[nodiscard]] const std::string& why_not_redirected() const { return why_not_redirected_; }

 private:
  /// What an approver has been asked about one host and port.
  struct Asked {
    std::vector<std::uint64_t> waiting;
    /// Empty if it was approved.
    std::optional<std::string> refusal;
    loop::Cancellation cancel;
  };

  loop::Task<void> make_sockets();
  void ask_proxy_to_serve();
  void on_proxy_lost();
  void send(const proxy::Order& order, base::Fd attached = {});
  void send_waiting();
  /// Takes at most that many reports.
  void receive(std::size_t most);
  void receive_all();
  void notify_soon();
  void watch();
  void on_traffic(const proxy::Traffic& traffic);
  [[nodiscard]] Json members_of(const proxy::Traffic& traffic) const;
  void on_question(const proxy::Traffic& traffic);
  void forget_answers();
  static loop::Task<void> record_opening(std::shared_ptr<Egress> self, std::uint64_t number, std::string id,
                                         Json members);
  static loop::Task<void> ask_approver(std::shared_ptr<Egress> self, std::shared_ptr<Asked> asked,
                                       Json members);

  Sandbox& sandbox_;
  Log& log_;
  proxy::Serve allowed_;
  base::Fd connection_;
  /// They outlast the proxy, so that connections wait for the next one.
  std::vector<base::Fd> sockets_;
  std::string why_not_redirected_;

  loop::Signal changed_;
  loop::Timer notify_timer_;
  loop::Watch channel_;
  std::deque<std::pair<std::string, base::Fd>> unsent_;
  /// The orders on this channel that are owed a `Done`, and that have had one.
  std::uint64_t ordered_ = 0;
  std::uint64_t done_ = 0;
  /// How many channels have closed.
  std::uint64_t losses_ = 0;
  bool restarts_ = false;
  double restart_seconds_ = 0;
  loop::Timer restart_timer_;
  std::optional<base::Fault> declined_;

  /// The id in the log and the first report of each open connection.
  std::map<std::uint64_t, std::pair<std::string, proxy::Traffic>> open_;
  std::map<std::string, std::shared_ptr<Asked>> asked_;
  std::uint64_t refused_ = 0;
  /// The latest, each with the count at its last time.
  std::deque<std::pair<std::uint64_t, NetworkRefusal>> refusals_;
};

}  // namespace pinfold::supervisor
