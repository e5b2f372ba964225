#include "supervisor/exec/output_pump.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <array>

#include <fmt/format.h>

#include "base/error.hpp"

namespace pinfold::supervisor {
constexpr int kFloodPipeBytes = 256 << 10;

OutputPump::OutputPump(Stream stream, const policy::Plan& plan, Requester& requester, ArtifactStore& store)
    : stream_(stream), plan_(plan), requester_(requester), store_(store) {}

void OutputPump::attach(base::Fd pipe) {
  capture_ = Capture(plan_.head_bytes, plan_.tail_bytes);  // Only now is the plan final.
  pipe_ = loop::Watch(std::move(pipe));
  resume();
}

void OutputPump::resize(TtySize size) const {
  const winsize window{.ws_row = size.rows, .ws_col = size.columns};
  if (pipe_) ::ioctl(pipe_.fd(), TIOCSWINSZ, &window);
}

void OutputPump::resume() {
  pipe_.when(loop::Event::kReadable, [this] {
    // A few reads at a time, so that a flood does not starve other calls.
    for (int turn = 0; turn < 4; ++turn) {
      if (requester_.wants_live_output() && requester_.behind()) return;
      if (read_once() == 0) break;
    }
    resume();
  });
}

std::size_t OutputPump::read_once() {
  static std::array<char, 64 << 10> buffer;
  const ssize_t count = ::read(pipe_.fd(), buffer.data(), buffer.size());
  if (count == 0 || (count < 0 && errno != EAGAIN)) pipe_.close();
  if (count <= 0) return 0;
  const std::string_view bytes(buffer.data(), static_cast<std::size_t>(count));
  capture_.append(bytes);
  signs_.look_at(bytes);
  // Fewer turns for the writer and for us. Not at once, as pipes' pages count against a quota.
  if (bytes.size() == buffer.size() && !std::exchange(widened_, true))
    ::fcntl(pipe_.fd(), F_SETPIPE_SZ, kFloodPipeBytes);
  save(bytes);
  requester_.output(stream_, bytes);
  return bytes.size();
}

void OutputPump::save(std::string_view bytes) {
  const std::uint64_t limit = plan_.save_bytes;
  if (limit == 0 || save_error_) return;
  try {
    if (!saved_)
      saved_.emplace(store_, requester_.caller().uid, std::string(name_of(stream_)),
                     "application/octet-stream");
    const std::uint64_t room = limit - saved_->bytes();
    saved_->append(bytes.substr(0, room));
    if (bytes.size() > room)
      save_error_ = fmt::format("the stream is longer than capture.save_bytes, {}", limit);
  } catch (const base::Failure& failure) {
    save_error_ = failure.what();
  }
}

void OutputPump::commit(Output& output) {
  try {
    if (saved_ && saved_->bytes() > 0) output.artifact = saved_->commit();
  } catch (const base::Failure& failure) {
    save_error_ = failure.what();
  }
  saved_.reset();
  output.artifact_error = save_error_;
}

OutputPump::Output OutputPump::finish() {
  int left = 0;
  if (pipe_) ::ioctl(pipe_.fd(), FIONREAD, &left);
  // A terminal counts only some of what it holds.
  if (pipe_ && plan_.request.tty) left = kFloodPipeBytes;
  while (left > 0) {
    const std::size_t count = read_once();
    left = count == 0 ? 0 : left - static_cast<int>(count);
  }
  requester_.output(stream_, {});
  Output output{.captured = std::move(capture_).finish(), .signs = signs_};
  pollfd state{pipe_.fd(), 0, 0};
  if (pipe_ && ::poll(&state, 1, 0) == 0) output.still_open = pipe_.release();
  pipe_.close();
  commit(output);
  return output;
}

}  // namespace pinfold::supervisor
