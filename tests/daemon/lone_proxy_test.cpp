// The proxy with no daemon round it: the test plays the monitor and the supervisor.
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <fmt/format.h>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "isolation/proxy/messages.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class LoneProxy : public ::testing::Test {
 protected:
  void SetUp() override {
    auto [monitors_end, monitors_peer] = base::make_channel();
    auto [supervisors_end, supervisors_peer] = base::make_channel();
    monitor = std::move(monitors_end);
    supervisor = std::move(supervisors_end);
    process.emplace(Launch{.argv = {program("pinfold-proxy")}, .input_fd = monitors_peer.get()});
    base::send_packet(monitor.get(), base::encode(proxy::Setup{}), {supervisors_peer.get()});
    const proxy::Grants grants{
        {.profile = "own", .callers = {.uids = {::geteuid()}}, .allow = {"example.org"}, .idle_ms = 30'000},
        {.profile = "wide", .callers = {.uids = {::geteuid()}}, .any_list = true},
        {.profile = "anothers", .callers = {.uids = {kBob}}, .any_list = true}};
    base::send_packet(monitor.get(), "+", {base::memory_file(base::encode(grants)).get()});

    socklen_t size = sizeof address;
    ASSERT_EQ(::bind(listener.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
    ASSERT_EQ(::listen(listener.get(), 4), 0);
    ASSERT_EQ(::getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size), 0);
    std::array<int, 2> pair{};
    ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair.data()), 0);
    client = {base::Fd(pair[0]), base::Fd(pair[1])};
  }

  /// Asks for a sandbox that asks to reach the listener's own address. It lasts while its channel is in
  /// `sandboxes`.
  bool is_served(const std::string& profile, int given_listener, int connection) {
    auto [ours, theirs] = base::make_channel();
    const base::Fd terms = base::memory_file(base::encode(
        proxy::Serve{profile, {.allow = {fmt::format("127.0.0.1:{}", ntohs(address.sin_port))}}}));
    base::send_packet(ours.get(), "+", {given_listener});
    base::send_packet(supervisor.get(), "+", {theirs.get(), terms.get(), connection});
    const auto report = base::decode<proxy::Report>(base::receive_packet(ours.get()).bytes);
    if (const auto* declined = std::get_if<base::Fault>(&report)) {
      refusal = declined->message;
      return false;
    }
    sandboxes.push_back(std::move(ours));
    return true;
  }

  base::Fd monitor;
  base::Fd supervisor;
  std::optional<Process> process;
  base::Fd listener{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  std::array<base::Fd, 2> client;
  std::vector<base::Fd> sandboxes;
  std::string refusal;
};

TEST_F(LoneProxy, HoldsAFaultySupervisorToTheMonitorsGrants) {
  // A refusal that cannot be delivered must not hold up what follows it.
  const auto [unread, full] = base::make_channel();
  while (::send(full.get(), "+", 1, MSG_DONTWAIT) == 1) {
  }
  base::send_packet(supervisor.get(), "+", {full.get()});
  EXPECT_FALSE(is_served("anothers", listener.get(), client[0].get()));
  EXPECT_FALSE(is_served("own", client[1].get(), client[0].get()));
  EXPECT_FALSE(is_served("own", listener.get(), listener.get()));
  ASSERT_TRUE(is_served("own", listener.get(), client[0].get()));
  // The listener is not on the proxy's own port, so each connection counts as one that was led to it.
  const auto first_report = [&] {
    const base::Fd caller(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    EXPECT_EQ(::connect(caller.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
    return std::get<proxy::Traffic>(
               base::decode<proxy::Report>(base::receive_packet(sandboxes.back().get()).bytes))
        .kind;
  };
  EXPECT_EQ(first_report(), proxy::Traffic::Kind::kRefused);
  sandboxes.back() = {};
  const fs::path threads = fmt::format("/proc/{}/task", process->pid());
  ASSERT_TRUE(eventually([&] { return std::distance(fs::directory_iterator(threads), {}) == 1; }));
  ASSERT_TRUE(is_served("wide", listener.get(), client[0].get()));
  EXPECT_EQ(first_report(), proxy::Traffic::Kind::kOpened);
}

TEST_F(LoneProxy, RefusesASandboxPastItsBoundUntilOneEnds) {
  constexpr std::size_t kBound = 8192;
  rlimit files{};
  NEEDS(::getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_max > (2 * kBound) + 100,
        "two descriptors for each of 8,192 sandboxes");
  files.rlim_cur = files.rlim_max;
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &files), 0);
  const auto one_more = [&] { return is_served("own", listener.get(), client[0].get()); };
  while (sandboxes.size() <= kBound && one_more()) {
  }
  EXPECT_EQ(sandboxes.size(), kBound);
  EXPECT_THAT(refusal, HasSubstr("as many sandboxes as it can"));
  sandboxes.pop_back();
  EXPECT_TRUE(eventually(one_more));
}

}  // namespace
}  // namespace pinfold::test
