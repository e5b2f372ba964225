// The supervisor's parts, run in the test's own process: its loop, and stand-ins for the log, the client and
// the helpers.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gmock/gmock.h>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "supervisor/calls/job.hpp"
#include "tests/support/policy.hpp"

namespace pinfold::test {

namespace loop = supervisor::loop;

/// Runs the loop until `done`. Throws if that has not happened in half a minute.
inline void run_until(const std::function<bool()>& done) {
  const loop::Clock::time_point limit = loop::after(30);
  while (!done()) {
    if (loop::Clock::now() > limit) throw std::runtime_error("what the test waits for never happened");
    loop::post([] { loop::post(loop::stop); });
    loop::run();
  }
}

/// Lets everything that can go on without a timer do so.
inline void settle() {
  int turns = 0;
  run_until([&turns] { return ++turns > 50; });
}

/// A task that has been started, and how it has ended so far.
class Started {
 public:
  explicit Started(loop::Task<void> task) {
    loop::spawn(watch(std::move(task), state_));
    settle();
  }

  [[nodiscard]] bool done() const { return state_->done; }
  /// Waits for its end. Returns the name of its error's code, or "" if it threw none.
  std::string error() {
    run_until([this] { return done(); });
    return state_->error;
  }

 private:
  struct State {
    bool done = false;
    std::string error;
  };

  static loop::Task<void> watch(loop::Task<void> task, std::shared_ptr<State> state) {
    try {
      co_await std::move(task);
    } catch (const Error& error) {
      state->error = name_of(error.code());
    }
    state->done = true;
  }

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

template <class T>
loop::Task<void> store_in(T& result, loop::Task<T> task) {
  result = co_await std::move(task);
}

template <class T>
T result_of(loop::Task<T> task) {
  T result{};
  EXPECT_EQ(Started(store_in(result, std::move(task))).error(), "");
  return result;
}

class MemoryLog final : public supervisor::Log {
 public:
  std::vector<std::string> types;

 private:
  void add(std::shared_ptr<Entry> entry) override {
    types.push_back(entry->type);
    entry->tried = true;
  }
};

/// A client that answers only when the test says so.
class QuietClient final : public supervisor::Requester {
 public:
  void answer(const std::string& decision) {
    question_->reply = supervisor::Json{{"result", {{"decision", decision}}}};
    question_->changed.notify();
    settle();
  }

  [[nodiscard]] const policy::Caller& caller() const override { return caller_; }
  [[nodiscard]] int connection() const override { return STDERR_FILENO; }
  std::shared_ptr<supervisor::Question> ask(std::string_view /*method*/, supervisor::Json params) override {
    asked.push_back(std::move(params));
    return question_ = std::make_shared<supervisor::Question>();
  }
  void notify(std::string_view /*method*/, supervisor::Json /*params*/) override {}
  void output(Stream /*stream*/, std::string_view /*bytes*/) override {}
  [[nodiscard]] bool wants_live_output() const override { return false; }
  [[nodiscard]] bool behind() const override { return false; }
  [[nodiscard]] const loop::Signal& caught_up() const override { return never_; }

  std::vector<supervisor::Json> asked;

 private:
  policy::Caller caller_{.uid = 1000};
  std::shared_ptr<supervisor::Question> question_;
  loop::Signal never_;
};

/// A policy with one profile, for everybody, that has these keys.
inline policy::Shared policy_with(const std::string& keys) {
  return std::make_shared<const policy::Policy>(
      parse_on_paper("[profiles.p]\ncallers = \"*\"\n" + keys).policy.value());
}

/// Answers as the launcher and the inits of its sandboxes would, and starts no process.
class PaperLauncher {
 public:
  PaperLauncher() : PaperLauncher(base::make_channel(), base::make_channel()) {}

  /// Sends the `Halted` that `holds_halts` kept back.
  void confirm_halt(std::uint64_t ticket, bool clean = true) {
    base::send_packet(inits.at(ticket).fd(), base::encode(init::Event(init::Halted{.clean = clean})));
    settle();
  }

  supervisor::Helpers helpers;
  /// Those that have not been released, by ticket.
  std::map<std::uint64_t, loop::Watch> inits;
  std::vector<launcher::Create> created;
  std::vector<launcher::Create> claimed;
  init::Event mounters_answer = init::Ready{};
  bool refuses_claims = false;
  bool holds_halts = false;

 private:
  using Channel = std::pair<base::Fd, base::Fd>;

  PaperLauncher(Channel launcher, Channel broker)
      : helpers{supervisor::HelperLink(std::move(launcher.first)),
                supervisor::HelperLink(std::move(broker.first))},
        channel_(std::move(launcher.second)),
        broker_(std::move(broker.second)) {
    serve();
  }

  void serve() {
    channel_.when(loop::Event::kReadable, [this] {
      const base::Packet packet = base::receive_packet(channel_.fd());
      if (packet.transfer == base::Transfer::kDone) handle(base::decode<launcher::Request>(packet.bytes));
      serve();
    });
  }

  void handle(const launcher::Request& request) {
    launcher::Reply reply{request.ticket, launcher::UpToDate{}};
    base::Fd theirs;
    if (const auto* create = std::get_if<launcher::Create>(&request.body)) {
      created.push_back(*create);
      Channel ends = base::make_channel();
      base::send_packet(ends.first.get(), base::encode(init::Event(init::Ready{})));
      inits[request.ticket] = loop::Watch(std::move(ends.first));
      serve_init(inits[request.ticket]);
      theirs = std::move(ends.second);
      reply.body = launcher::Created{};
    }
    if (std::holds_alternative<launcher::Release>(request.body)) inits.erase(request.ticket);
    if (const auto* claim = std::get_if<launcher::Claim>(&request.body)) {
      claimed.push_back(claim->request);
      reply.body = base::Fault{.message = "it is out of date"};
      if (!refuses_claims) {
        Channel ends = base::make_channel();
        base::send_packet(ends.first.get(), base::encode(mounters_answer));
        theirs = std::move(ends.second);
        reply.body = launcher::Created{};
      }
    }
    base::send_packet(channel_.fd(), base::encode(reply),
                      theirs ? std::vector{theirs.get()} : std::vector<int>{});
  }

  void serve_init(loop::Watch& channel) {
    channel.when(loop::Event::kReadable, [this, &channel] {
      const base::Packet packet = base::receive_packet(channel.fd());
      if (packet.transfer == base::Transfer::kClosed) return;
      serve_init(channel);
      if (packet.transfer != base::Transfer::kDone) return;
      const auto request = base::decode<init::Request>(packet.bytes);
      if (std::holds_alternative<init::MakeLasting>(request) ||
          (std::holds_alternative<init::Halt>(request) && !holds_halts))
        base::send_packet(channel.fd(), base::encode(init::Event(init::Halted{.clean = true})));
    });
  }

  loop::Watch channel_;
  base::Fd broker_;
};

}  // namespace pinfold::test
