#include "supervisor/run/output_pump.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <exception>
#include <utility>

#include <fmt/format.h>

#include "base/error.hpp"

namespace pinfold::supervisor {
namespace {

constexpr int kFloodPipeBytes = 256 << 10;
/// While this much waits for the disk, the command is not read.
constexpr std::size_t kMaxUnsavedBytes = 1 << 20;
constexpr std::size_t kEndingBytes = 8 << 10;

std::string_view last_bytes(std::string_view bytes) {
  return bytes.substr(bytes.size() - std::min(bytes.size(), kEndingBytes));
}

}  // namespace

OutputPump::OutputPump(Stream stream, const policy::Plan& plan, Requester& requester, ArtifactStore& store)
    : stream_(stream),
      plan_(plan),
      requester_(requester),
      store_(store),
      capture_(plan.head_bytes, plan.tail_bytes) {
  if (requester.wants_live_output())
    subscriptions_[0] = requester.caught_up().subscribe([this] { resume(); });
  if (plan.save_bytes == 0) return;
  saving_ = std::make_shared<Saving>();
  subscriptions_[1] = saving_->changed.subscribe([this] {
    save_waiting();
    resume();
  });
}

void OutputPump::attach(base::Fd pipe) {
  pipe_ = loop::Watch(std::move(pipe));
  resume();
}

void OutputPump::resize(TtySize size) const {
  const winsize window{.ws_row = size.rows, .ws_col = size.columns};
  if (pipe_) ::ioctl(pipe_.fd(), TIOCSWINSZ, &window);
}

/// One read in each turn of the loop, so that a flood does not starve other calls.
void OutputPump::resume() {
  pipe_.when(loop::Event::kReadable, [this] {
    if (requester_.wants_live_output() && requester_.behind()) return;
    if (saving_ && saving_->waiting.size() >= kMaxUnsavedBytes) return;
    read_once();
    resume();
  });
}

std::size_t OutputPump::read_once() {
  static std::array<char, 64 << 10> buffer;
  const ssize_t count = ::read(pipe_.fd(), buffer.data(), buffer.size());
  if (count == 0 || (count < 0 && errno != EAGAIN)) pipe_.close();
  if (count <= 0) return 0;
  const std::string_view bytes(buffer.data(), static_cast<std::size_t>(count));
  // A wider pipe means fewer turns for the writer. It starts narrow, as pipes' pages count against a quota.
  if (bytes.size() == buffer.size() && !std::exchange(widened_, true))
    ::fcntl(pipe_.fd(), F_SETPIPE_SZ, kFloodPipeBytes);
  take(bytes);
  return bytes.size();
}

void OutputPump::take(std::string_view bytes) {
  if (bytes.empty()) return;
  capture_.append(bytes);
  signs_.look_at(bytes);
  if (ending_.size() > 2 * kEndingBytes) ending_.erase(0, ending_.size() - kEndingBytes);
  ending_.append(last_bytes(bytes));
  if (bytes_ < plan_.save_bytes) {
    saving_->waiting.append(bytes.substr(0, plan_.save_bytes - bytes_));
    save_waiting();
  }
  bytes_ += bytes.size();
  requester_.output(stream_, bytes);
}

std::string_view OutputPump::ending() const { return last_bytes(ending_); }

void OutputPump::save_waiting() {
  if (saving_->busy) return;
  std::string bytes = std::exchange(saving_->waiting, {});
  if (bytes.empty() || saving_->error) return;
  saving_->busy = true;
  const std::uint32_t owner = requester_.caller().uid;
  loop::workers().submit(
      owner,
      [saving = saving_, bytes = std::move(bytes), &store = store_, owner, stream = stream_] {
        try {
          if (!saving->writer)
            saving->writer = loop::destroyed_by_worker(
                owner, std::make_unique<ArtifactStore::Writer>(store, owner, std::string(name_of(stream)),
                                                               "application/octet-stream"));
          saving->writer->append(bytes);
        } catch (const std::exception&) {
          saving->error = base::current_fault().message;
        }
      },
      [saving = saving_](const std::exception_ptr&) {
        saving->busy = false;
        saving->changed.notify();
      });
}

base::Fd OutputPump::detach() {
  int left = 0;
  if (pipe_) ::ioctl(pipe_.fd(), FIONREAD, &left);
  // A terminal counts only some of what it holds.
  if (pipe_ && plan_.request.tty) left = kFloodPipeBytes;
  while (left > 0) {
    const std::size_t count = read_once();
    left = count == 0 ? 0 : left - static_cast<int>(count);
  }
  requester_.output(stream_, {});
  pollfd state{pipe_.fd(), 0, 0};
  base::Fd still_open = pipe_ && ::poll(&state, 1, 0) == 0 ? pipe_.release() : base::Fd();
  pipe_.close();
  return still_open;
}

loop::Task<Output> OutputPump::finish() {
  Output output{std::move(capture_)};
  if (!saving_ || bytes_ == 0) co_return output;
  Saving& saving = *saving_;
  co_await loop::until(saving.changed, [&saving] { return !saving.busy; });
  co_await loop::offload(loop::Effort::blocking(requester_.caller().uid), [&] {
    try {
      if (saving.writer && saving.writer->bytes() > 0) output.artifact = saving.writer->commit();
    } catch (const base::Failure& failure) {
      saving.error = failure.what();
    }
  });
  output.artifact_error = saving.error;
  if (!saving.error && bytes_ > plan_.save_bytes)
    output.artifact_error = fmt::format("the stream is longer than capture.save_bytes, {}", plan_.save_bytes);
  co_return output;
}

}  // namespace pinfold::supervisor
