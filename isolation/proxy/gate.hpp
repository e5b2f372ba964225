// One sandbox as the proxy knows it: what it may reach now, and its connections. Any thread may use it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <set>

#include "isolation/proxy/messages.hpp"
#include "isolation/proxy/names.hpp"
#include "isolation/proxy/redirected.hpp"
#include "isolation/proxy/stream.hpp"

namespace pinfold::proxy {

/// One connection's place in its gate.
struct Passage {
  std::uint64_t number = 0;
  /// The profile as it was when the connection came.
  std::shared_ptr<const Grant> grant;
  Stream client;
  /// It is made readable to end the connection.
  base::Fd ended;
  std::atomic<Clock::time_point> moved = Clock::now();
  // The gate's mutex guards the rest.
  std::optional<base::Authority> target{};
  std::vector<base::Authority> private_addresses{};
  bool is_route = false;
  bool is_asked_about = false;
  std::optional<std::string> verdict{};
  std::string why_ended{};
};

/// Its channel closes with its last connection, which tells the supervisor that all is reported.
class Gate {
 public:
  explicit Gate(base::Fd channel) : channel_(std::move(channel)) {}

  [[nodiscard]] int channel() const { return channel_.get(); }
  /// Throws if the supervisor has gone, as nothing goes on unreported.
  void report(const Report& message) const;

  // The gate's own thread calls these.

  /// Takes the sandbox's sockets. Call it first.
  void open(std::vector<base::Fd> sockets);
  [[nodiscard]] const std::vector<base::Fd>& sockets() const { return sockets_; }
  /// Ends the connections that `access` does not allow.
  void change(Access access, const Grant& grant);
  /// Each takes one packet from its socket, and returns false if there was none.
  bool answer_query(int socket, const Grant& grant);
  bool report_refusal(int socket);
  void on_verdict(Verdict verdict);
  std::shared_ptr<Passage> add(base::Fd client, std::shared_ptr<const Grant> grant);
  void end_all();
  /// Ends the connection that has been quiet for longest among those whose client has closed its end. Such a
  /// client may be waiting for an answer, but more likely has given up.
  void end_an_abandoned_one();
  [[nodiscard]] std::size_t connections() const;
  /// How many refusals and new names there have been.
  [[nodiscard]] std::uint64_t events() const { return events_; }

  // A connection's thread calls these.

  void remove(const std::shared_ptr<Passage>& passage);
  /// With a name in place of an address that stands for one.
  [[nodiscard]] base::Authority named(base::Authority target) const;
  /// Both must allow a host: the profile, and the sandbox's own list.
  [[nodiscard]] bool lists(const base::Authority& target, const Grant& grant) const;
  /// The same for a private address that its name leads to. The connection then needs that entry too.
  bool lets_use(Passage& passage, const base::Authority& address);
  /// Returns once the connection is allowed and recorded, and whether that took an approver. Otherwise it
  /// throws.
  bool admit(Passage& passage, Traffic traffic);
  /// Empty unless the gate has ended it.
  [[nodiscard]] std::string why_ended(const Passage& passage) const;

 private:
  using Lock = std::unique_lock<std::mutex>;
  /// An address and a port that the sandbox's kernel leads to the proxy.
  using Opening = std::pair<std::string, std::uint16_t>;

  [[nodiscard]] bool allows(const Passage& passage) const;
  [[nodiscard]] std::set<std::uint16_t> ports_of(const std::string& host) const;
  [[nodiscard]] std::set<Opening> openings() const;
  void knock_at(const Opening& opening, redirect::Knock what) const;
  void knock_for(const std::string& name, redirect::Knock what) const;
  std::string stand_in_for(const std::string& name);
  void await_verdict(Passage& passage, const Traffic& traffic);
  void end(Passage& passage, const std::string& why);

  base::Fd channel_;
  std::vector<base::Fd> sockets_;
  std::uint64_t accepted_ = 0;
  std::uint64_t events_ = 0;
  /// A program asks for each family's addresses, and should make one record.
  std::pair<std::string, bool> last_refused_query_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  // Only the gate's own thread changes these three, so it reads them with no lock.
  Access access_;
  std::vector<base::Authority> entries_;
  StandIns stand_ins_;
  std::list<std::shared_ptr<Passage>> passages_;
};

}  // namespace pinfold::proxy
