#include "tests/support/loop.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <semaphore>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "base/files.hpp"
#include "supervisor/loop/errors.hpp"
#include "supervisor/loop/line_socket.hpp"

namespace pinfold::test {
namespace {

TEST(Subscriptions, EitherSideMayGoFirst) {
  auto signal = std::make_unique<loop::Signal>();
  int calls = 0;
  loop::Subscription dropped;
  const loop::Subscription first = signal->subscribe([&] {
    dropped.reset();
    signal.reset();
  });
  dropped = signal->subscribe([&calls] { calls += 10; });
  const loop::Subscription last = signal->subscribe([&calls] { ++calls; });
  signal->notify();
  EXPECT_EQ(calls, 1);
}

TEST(Watches, ANewOneDoesNotGetTheHangUpOfOneThatWasJustClosed) {
  auto first = base::make_channel();
  auto second = base::make_channel();
  auto healthy = base::make_channel();
  std::array watches{loop::Watch(std::move(first.first)), loop::Watch(std::move(second.first))};
  loop::Watch replacement;
  bool hung_up = false;
  // Both hang up in one turn. Whichever is heard first replaces the other, whose event is still to come.
  for (std::size_t index = 0; index < watches.size(); ++index) {
    watches.at(index).when(loop::Event::kHungUp, [&, index] {
      watches.at(1 - index).close();
      replacement = loop::Watch(std::move(healthy.first));
      replacement.when(loop::Event::kHungUp, [&hung_up] { hung_up = true; });
    });
  }
  first.second.reset();
  second.second.reset();
  settle();
  ASSERT_TRUE(replacement);
  EXPECT_FALSE(hung_up);
  healthy.second.reset();
  run_until([&hung_up] { return hung_up; });
}

TEST(Cancelling, GoesFromTheWholeToItsPartsAndTheFirstWishCounts) {
  loop::Cancellation whole;
  loop::Cancellation timed_out(&whole);
  const loop::Cancellation other(&whole);
  timed_out.request(Status::kTimedOut);
  EXPECT_FALSE(whole.requested() || other.requested());
  whole.request(Status::kCancelled);
  EXPECT_EQ(timed_out.status(), Status::kTimedOut);
  EXPECT_EQ(other.status(), Status::kCancelled);
  EXPECT_EQ(loop::Cancellation(&whole).status(), Status::kCancelled);
}

TEST(Failures, ABugIsAnInternalErrorAndNotTheHostsFault) {
  const auto code_for = [](const auto& exception) {
    try {
      throw exception;
    } catch (const std::exception&) {
      return supervisor::current_refusal().code();
    }
  };
  EXPECT_EQ(code_for(std::out_of_range("map::at")), ErrorCode::kInternalError);
  EXPECT_EQ(code_for(base::Failure(EIO, "read")), ErrorCode::kCommandUnavailable);
}

TEST(Workers, OneOwnerCannotTakeEveryThread) {
  std::counting_semaphore<> gate(0);
  int own_done = 0;
  bool other_done = false;
  loop::Workers workers(3);
  for (int count = 0; count < 6; ++count)
    workers.submit(1, [&gate] { gate.acquire(); }, [&own_done](const auto&) { ++own_done; });
  workers.submit(2, [] {}, [&other_done](const auto&) { other_done = true; });
  EXPECT_NO_THROW(run_until([&other_done] { return other_done; }));
  EXPECT_EQ(own_done, 0);
  gate.release(6);
  run_until([&own_done] { return own_done == 6; });
}

TEST(Workers, OnlyHeavyWorkLeavesTheLoopAndWhatItThrowsComesBack) {
  for (const bool heavy : {false, true}) {
    std::thread::id thread;
    const loop::Callback work = [&thread] {
      thread = std::this_thread::get_id();
      throw Error(ErrorCode::kBusy, "");
    };
    EXPECT_EQ(Started(loop::offload({0, heavy ? loop::Effort::kHeavyBytes : 1}, work)).error(), "BUSY");
    EXPECT_EQ(thread != std::this_thread::get_id(), heavy);
  }
}

/// A socket whose lines are read as they come.
class Talker {
 public:
  Talker(loop::LineBudget& budget, std::uint32_t owner) : socket(make_pair()) {
    socket.limit(1 << 20, owner, &budget);
    loop::spawn(listen());
  }
  Talker(const Talker&) = delete;
  Talker& operator=(const Talker&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): the test should end if the loop fails.
  ~Talker() {
    cancel_.request(Status::kCancelled);
    settle();
  }

  void say(std::string_view bytes) {
    for (; !bytes.empty(); settle())
      bytes.remove_prefix(static_cast<std::size_t>(
          base::check(::send(theirs.get(), bytes.data(), bytes.size(), MSG_DONTWAIT), "send")));
  }

  base::Fd theirs;
  loop::LineSocket socket;
  /// The size of each whole line, and 0 for one that was dropped.
  std::vector<std::size_t> heard;
  std::function<void()> on_line = [] {};

 private:
  base::Fd make_pair() {
    std::array<int, 2> ends{};
    base::check(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), "socketpair");
    theirs = base::Fd(ends[1]);
    return base::Fd(ends[0]);
  }

  loop::Task<void> listen() {
    while (true) {
      const std::optional<loop::Line> line = co_await socket.read_line(cancel_);
      if (!line) break;
      heard.push_back(line->kind == loop::Line::Kind::kWhole ? line->text.size() : 0);
      on_line();
    }
  }

  loop::Cancellation cancel_;
};

TEST(Lines, TheBudgetDropsTheStalestLineOfTheOwnerWhoHoldsMost) {
  using ::testing::ElementsAre;
  const std::string part(300'000, 'x');
  loop::LineBudget budget(1'000'000);
  Talker modest(budget, 1);
  Talker stale(budget, 2);
  Talker recent(budget, 2);
  for (Talker* talker : {&modest, &stale, &recent, &recent}) talker->say(part);
  for (Talker* talker : {&modest, &stale, &recent}) talker->say("\nnext\n");
  EXPECT_THAT(modest.heard, ElementsAre(300'000, 4));
  EXPECT_THAT(stale.heard, ElementsAre(0, 4));
  EXPECT_THAT(recent.heard, ElementsAre(600'000, 4));
}

TEST(Lines, ConnectionsTakeTurns) {
  loop::LineBudget budget(0);
  Talker flood(budget, 1);
  Talker other(budget, 2);
  std::size_t heard_before = 0;
  flood.on_line = [] { std::this_thread::sleep_for(std::chrono::milliseconds(1)); };
  other.on_line = [&] { heard_before = flood.heard.size(); };
  base::write_all(flood.theirs.get(), std::string(200, '\n'), "the flood");
  run_until([&flood] { return !flood.heard.empty(); });
  other.say("hello\n");
  run_until([&] { return flood.heard.size() == 200 && !other.heard.empty(); });
  EXPECT_LT(heard_before, 20U);
}

TEST(Lines, LeaveInOrderThoughAWorkerMakesOne) {
  loop::LineBudget budget(0);
  Talker talker(budget, 1);
  std::binary_semaphore gate(0);
  talker.socket.send(1 << 20, [&gate] { return gate.acquire(), "slow\n"; });
  talker.socket.send(0, [] { return "quick\n"; });
  settle();
  gate.release();
  run_until([&talker] { return talker.socket.backlog() == 0; });
  std::string received(11, ' ');
  EXPECT_EQ(::read(talker.theirs.get(), received.data(), received.size()), 11);
  EXPECT_EQ(received, "slow\nquick\n");
}

}  // namespace

}  // namespace pinfold::test
