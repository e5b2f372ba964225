#include "supervisor/rpc/detached_methods.hpp"

#include "base/base64.hpp"
#include "base/utf8.hpp"
#include "supervisor/exec/execution.hpp"
#include "supervisor/output/plain_text.hpp"
#include "supervisor/rpc/params.hpp"
#include "supervisor/rpc/pending.hpp"

namespace pinfold::supervisor {
namespace {

struct Excerpt {
  Stream stream = Stream::kStdout;
  std::uint64_t offset = 0;
  std::size_t most = 0;
  bool exact_bytes = false;
  bool plain_text = false;

  /// Text ends between characters, while the rest of one may still come.
  [[nodiscard]] OutputChunk of(const Detached& command) const {
    OutputChunk chunk = command.read(stream, offset, most);
    const std::size_t held = exact_bytes || chunk.eof ? 0 : base::unfinished_suffix(chunk.bytes);
    chunk.bytes.resize(chunk.bytes.size() - held);
    chunk.next_offset -= held;
    return chunk;
  }

  [[nodiscard]] Json json_of(const OutputChunk& chunk) const {
    std::string text;
    if (!exact_bytes && !plain_text) base::append_valid_utf8(text, chunk.bytes);
    if (plain_text) text = supervisor::plain_text(chunk.bytes);
    return {{exact_bytes ? "base64" : "text", exact_bytes ? base::to_base64(chunk.bytes) : text},
            {"offset", chunk.offset},
            {"next_offset", chunk.next_offset},
            {"eof", chunk.eof}};
  }
};

/// A call that waits for a detached command to get somewhere.
class Watching : public Job {
 public:
  Watching(Services& services, Requester& requester, std::shared_ptr<Detached> command)
      : Job(services, requester),
        command_(std::move(command)),
        watcher_(command_->watchers.insert(command_->watchers.end(), [this] { wakeup_.notify(); })) {}
  Watching(const Watching&) = delete;
  Watching& operator=(const Watching&) = delete;
  ~Watching() override { command_->watchers.erase(watcher_); }

  loop::Task<Json> read(Excerpt excerpt, double seconds) {
    const std::function<bool()> has_more = [&] {
      return command_->execution() == nullptr || !excerpt.of(*command_).bytes.empty();
    };
    co_await await(has_more, seconds);
    co_return excerpt.json_of(excerpt.of(*command_));
  }

  loop::Task<Json> wait(double seconds) {
    co_await await([this] { return command_->execution() == nullptr; }, seconds);
    if (command_->error && !command_->result.is_null() && services_.log.catch_up()) command_->error.reset();
    if (command_->error) throw Error(*command_->error);
    Json reply;
    reply["result"] = command_->result;
    co_return reply;
  }

 protected:
  std::shared_ptr<Detached> command_;

 private:
  loop::Task<void> await(std::function<bool()> done, double seconds) {
    co_await wait_for(std::move(done), seconds);
    co_await await_client();
    mark_concluded();  // To give up waiting is no refusal.
    throw_if_stopped();
  }

  std::list<loop::Callback>::iterator watcher_;
};

/// Until the command has started, ending this call ends it.
class Starting final : public Watching {
 public:
  Starting(Services& services, Requester& requester, ExecRequest request)
      : Watching(services, requester, std::make_shared<Detached>(services, requester, std::move(request))) {}

  void stop(Status status) override {
    Job::stop(status);
    if (Execution* execution = command_->execution()) execution->stop(status);
  }

  static loop::Task<Json> run(Starting& self) {
    self.mark_concluded();
    self.services_.detached.start(self.command_);
    co_await self.wakeup_.until([&self] { return self.command_->begun(); }, loop::after(loop::kForever));
    if (self.command_->error) throw Error(*self.command_->error);
    self.throw_if_stopped();
    Json reply;
    reply["id"] = self.command_->id();
    co_return reply;
  }
};

std::shared_ptr<Detached> command_in(Session& session, Params& params) {
  auto command = session.services().detached.find(session.caller().uid, params.required_text("execution"));
  command->check_use(session.caller());
  return command;
}

double seconds_in(Params& params, double otherwise) {
  const double seconds = params.number("wait_seconds").value_or(otherwise);
  if (seconds < 0) invalid("wait_seconds must be from 0 up");
  return seconds;
}

}  // namespace

void start_detached(Session& session, const Call& call, ExecRequest request) {
  Pending::start<Starting>(session, call, Live::kNo, Starting::run, std::move(request));
}

void exec_read(Session& session, Call call) {
  Params params(std::move(call.params),
                "execution stream offset max_bytes wait_seconds exact_bytes plain_text");
  const auto command = command_in(session, params);
  const Excerpt excerpt{params.choice<Stream>("stream").value_or(Stream::kStdout),
                        params.count("offset").value_or(0),
                        std::min(params.count("max_bytes").value_or(kChunkBytes), kChunkBytes),
                        params.flag("exact_bytes"), params.flag("plain_text")};
  if (excerpt.exact_bytes && excerpt.plain_text) invalid("give only one of exact_bytes and plain_text");
  if (excerpt.most < 4) invalid("max_bytes must be at least 4, which holds any character");
  const double seconds = seconds_in(params, 0);
  Pending::start<Watching>(
      session, call, Live::kNo, [&](Watching& job) { return job.read(excerpt, seconds); }, command);
}

void exec_wait(Session& session, Call call) {
  Params params(std::move(call.params), "execution wait_seconds");
  const auto command = command_in(session, params);
  const double seconds = seconds_in(params, loop::kForever);
  Pending::start<Watching>(
      session, call, Live::kNo, [&](Watching& job) { return job.wait(seconds); }, command);
}

}  // namespace pinfold::supervisor
