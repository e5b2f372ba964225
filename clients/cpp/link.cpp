#include "clients/cpp/link.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "base/json_text.hpp"
#include "base/utf8.hpp"
#include "clients/cpp/lines.hpp"

namespace pinfold::detail {
namespace {

constexpr std::size_t kMaxLineBytes = 16 << 20;
constexpr std::size_t kMaxErrorBytes = 64 << 10;
constexpr std::size_t kReadBytes = 128 << 10;
/// The daemon allows a user 128 streams over all connections, and by default runs 64 calls for each.
constexpr std::size_t kMaxTransfers = 32;
constexpr int kNoSuchMethod = -32601;
constexpr int kFailed = -32000;

thread_local std::size_t transfers_on_this_thread = 0;

std::string line_of(Json message) {
  message["jsonrpc"] = "2.0";
  try {
    return message.dump() + "\n";
  } catch (const Json::type_error& error) {
    throw Error(ErrorCode::kInvalidRequest,
                std::string("arguments, paths and the environment must be valid UTF-8: ") + error.what());
  }
}

std::string valid_text(std::string_view bytes) {
  std::string text;
  base::append_valid_utf8(text, bytes);
  return text;
}

Json error_reply(const Json& request, int code, std::string_view cause) {
  return {{"id", request.value("id", Json())},
          {"error", {{"code", code}, {"message", valid_text(cause.substr(0, kMaxErrorBytes))}}}};
}

/// Returns false if the other end has gone.
bool send_all(int socket, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(static_cast<std::size_t>(count));
  }
  return true;
}

/// The value is JSON text, because parsing it would round a large integer.
std::string call_handler(const Handlers& handlers, const Json& method, const Json& params) {
  if (method == "model.complete") {
    std::vector<Message> messages;
    for (const Json& message : params.at("messages"))
      messages.push_back({message.at("role"), message.at("content")});
    return Json{{"text", valid_text(handlers.model(messages))}}.dump();
  }
  const auto tool =
      std::ranges::find(handlers.tools, params.at("name").get_ref<const std::string&>(), &Tool::name);
  if (tool == handlers.tools.end() || !tool->call)
    throw std::runtime_error("the host has no function for this tool");
  const std::string value = tool->call(params.at("arguments").dump());
  if (!Json::accept(value)) throw std::runtime_error("the host's function did not return JSON");
  return base::on_one_line(value);
}

}  // namespace

Link::Link(Dialled dialled) : dialled_(std::move(dialled)), reader_(start_thread([this] { read_all(); })) {}

void Link::close() noexcept {
  if (!reader_.joinable()) return;
  ::shutdown(dialled_.socket.get(), SHUT_RDWR);
  reader_.join();
  workers_.finish();
  if (sender_.joinable()) sender_.join();
  siginfo_t ended{};
  while (dialled_.monitor &&
         ::waitid(P_PIDFD, static_cast<id_t>(dialled_.monitor.get()), &ended, WEXITED) != 0 &&
         errno == EINTR) {
  }
}

std::shared_ptr<Call> Link::start(const char* method, Json params, ExecCallbacks callbacks,
                                  Handlers handlers) {
  auto call = std::make_shared<Call>();
  call->runs_command = std::string_view(method) == "exec" || std::string_view(method) == "codeact.run";
  call->handlers = std::move(handlers);
  call->callbacks = std::move(callbacks);
  std::unique_lock lock(mutex_);
  call->id = ++last_id_;
  lock.unlock();
  Json message{{"id", call->id}, {"method", method}};
  message["params"] = std::move(params);
  const std::string line = line_of(std::move(message));
  if (line.size() > kMaxLineBytes)
    throw Error(ErrorCode::kTooLarge, "the request is larger than a line's 16 MiB");
  lock.lock();
  if (broken_) std::rethrow_exception(broken_);
  calls_[call->id] = call;
  lock.unlock();
  send(line);
  return call;
}

const Json& Link::wait(const Call& call) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return call.done; });
  if (call.error) std::rethrow_exception(call.error);
  return call.result;
}

bool Link::wait_for(const Call& call, std::chrono::seconds timeout) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, timeout, [&] { return call.done; });
}

void Link::cancel(std::uint64_t call) { send_later({{"method", "cancel"}, {"params", {{"request", call}}}}); }

/// A failure is left for the reader to find, as the daemon may have said why before it closed.
void Link::send(std::string_view line) {
  const std::scoped_lock lock(sending_);
  if (!send_all(dialled_.socket.get(), line)) ::shutdown(dialled_.socket.get(), SHUT_RDWR);
}

void Link::send_later(const Json& message) {
  const std::scoped_lock guard(mutex_);
  if (broken_) return;
  unsent_ += line_of(message);
  changed_.notify_all();
  if (sender_.joinable()) return;
  sender_ = start_thread([this] {
    for (;;) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [this] { return broken_ || !unsent_.empty(); });
      if (broken_) return;
      const std::string lines = std::exchange(unsent_, {});
      lock.unlock();
      send(lines);
    }
  });
}

void Link::read_all() {
  try {
    LineSplitter lines;
    std::string buffer(kReadBytes, '\0');
    for (std::string_view bytes; !(bytes = receive(buffer)).empty();)
      lines.feed(bytes, [this](std::string_view line) { on_message(Json::parse(line)); });
    fail_all({ErrorCode::kCommandUnavailable, "the connection to the daemon was closed"});
  } catch (const Error& error) {
    fail_all(error);
  } catch (const std::exception& error) {
    fail_all(
        {ErrorCode::kInternalError, std::string("the daemon's message could not be read: ") + error.what()});
  }
  ::shutdown(dialled_.socket.get(), SHUT_RDWR);
}

std::string_view Link::receive(std::string& buffer) {
  // The daemon sends one descriptor at a time, and the kernel ends a read at the bytes that carry one.
  alignas(cmsghdr) std::array<char, CMSG_LEN(sizeof(int))> control{};
  iovec room{buffer.data(), buffer.size()};
  msghdr message{
      .msg_iov = &room, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  ssize_t count = 0;
  while ((count = ::recvmsg(dialled_.socket.get(), &message, MSG_CMSG_CLOEXEC)) < 0) {
    if (errno != EINTR) return {};
  }
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(header), sizeof fd);
    received_.emplace_back(fd);
  } else if ((message.msg_flags & MSG_CTRUNC) != 0) {
    received_.emplace_back();  // The kernel dropped it. An empty one keeps the later ones with their calls.
  }
  return {buffer.data(), static_cast<std::size_t>(count)};
}

std::shared_ptr<Call> Link::find(const Json& id) {
  const std::scoped_lock lock(mutex_);
  const auto found = calls_.find(id.is_number_unsigned() ? id.get<std::uint64_t>() : 0);
  return found == calls_.end() ? nullptr : found->second;
}

void Link::on_message(Json message) {
  if (!message.contains("method")) return on_reply(std::move(message));
  const std::string method = message["method"];
  const std::shared_ptr<Call> call = find(message["params"]["request"]);
  if (method == "stream.open") return on_stream(call);
  if (!call || (method != "tool.call" && method != "model.complete")) return run_callback(call, message);
  const auto request = std::make_shared<const Json>(std::move(message));
  try {
    workers_.run([this, call, request] { run_handler(*call, *request); });
  } catch (const Error& error) {
    send_later(error_reply(*request, kFailed, error.what()));
  }
}

void Link::on_reply(Json message) {
  const std::shared_ptr<Call> call = find(message["id"]);
  const auto error =
      message.contains("error") ? std::make_exception_ptr(read_error(message["error"])) : nullptr;
  const std::scoped_lock lock(mutex_);
  if (!call) {
    if (!broken_) broken_ = error;  // An error with no id is about the whole connection.
    return;
  }
  call->result = std::move(message["result"]);
  if (!call->error) call->error = error;
  call->done = true;
  calls_.erase(call->id);
  changed_.notify_all();
}

void Link::on_stream(const std::shared_ptr<Call>& call) {
  if (received_.empty()) throw std::runtime_error("stream.open came with no descriptor");
  base::Fd stream = std::move(received_.front());
  received_.pop_front();
  if (!call) return;
  if (!stream) {
    return fail(
        *call, std::make_exception_ptr(
                   Error(ErrorCode::kCommandUnavailable,
                         "this process has no descriptor left for the transfer: raise `ulimit -n`", EMFILE)));
  }
  ::fcntl(stream.get(), F_SETFL, 0);  // A transfer has a thread to itself, so it blocks.
  const std::scoped_lock lock(mutex_);
  call->stream = std::move(stream);
  changed_.notify_all();
}

void Link::run_handler(const Call& call, const Json& message) {
  if (!find(call.id)) return;  // The call ended while this waited for a thread.
  try {
    const std::string value = call_handler(call.handlers, message.at("method"), message.at("params"));
    send(R"({"jsonrpc":"2.0","id":)" + message.at("id").dump() + R"(,"result":)" + value + "}\n");
  } catch (const std::exception& error) {
    send(line_of(error_reply(message, kFailed, error.what())));
  } catch (...) {
    send(line_of(error_reply(message, kFailed, "the host's function threw")));
  }
}

void Link::run_callback(const std::shared_ptr<Call>& call, const Json& message) {
  const Json& params = message.at("params");
  const Json& method = message.at("method");
  bool approved = false;
  try {
    if (call && method == "exec.output" && call->callbacks.on_output) {
      call->callbacks.on_output(
          params.value("stream", Json()) == "stderr" ? Stream::kStderr : Stream::kStdout,
          decode(params, [](const Json& json) { return read_bytes(json.at("base64")); }));
    } else if (call && method == "approval.request" && call->callbacks.on_approval) {
      approved = call->callbacks.on_approval(decode(params, read_approval));
    } else if (call && method == "approval.pending" && call->callbacks.on_approval_pending) {
      call->callbacks.on_approval_pending(decode(params, read_approval));
    } else if (call && method == "codeact.event" && call->handlers.on_event) {
      call->handlers.on_event(decode(params, read_event));
    } else if (call && method == "image.progress" && call->handlers.on_progress) {
      const auto [done, total] = decode(params, [](const Json& json) {
        return std::pair<std::uint64_t, std::uint64_t>(json.at("done_bytes"), json.at("total_bytes"));
      });
      call->handlers.on_progress(done, total);
    }
  } catch (...) {
    fail(*call, std::current_exception());
  }
  if (!message.contains("id")) return;
  if (method == "approval.request") {
    send_later({{"id", message["id"]}, {"result", {{"decision", approved ? "approve" : "reject"}}}});
  } else {
    send_later(error_reply(message, kNoSuchMethod, "unknown method"));
  }
}

/// Cancels the call, and has its waiter get `error` in place of whatever the daemon replies.
void Link::fail(Call& call, std::exception_ptr error) {
  call.callbacks = {};
  call.handlers.on_event = nullptr;
  call.handlers.on_progress = nullptr;
  cancel(call.id);
  const std::scoped_lock lock(mutex_);
  call.error = std::move(error);
}

void Link::fail_all(const Error& cause) {
  const std::scoped_lock lock(mutex_);
  const auto unknown =
      std::make_exception_ptr(Error(ErrorCode::kCommandOutcomeUnknown,
                                    std::string(cause.what()) + "; the command may or may not have run"));
  const bool refused = broken_ != nullptr;
  if (!refused) broken_ = std::make_exception_ptr(cause);
  for (const auto& [id, call] : std::exchange(calls_, {})) {
    if (!call->error) call->error = call->runs_command && !refused ? unknown : broken_;
    if (call->stream) ::shutdown(call->stream.get(), SHUT_RDWR);  // This wakes the thread that uses it.
    call->done = true;
  }
  changed_.notify_all();
}

Transfer::Slot::Slot(Link& link) : link_(link) {
  std::unique_lock lock(link_.mutex_);
  // A transfer that feeds another, as in a copy, would deadlock if the inner one waited for the outer's slot.
  link_.changed_.wait(lock, [this] {
    return link_.transfers_ < kMaxTransfers || transfers_on_this_thread > 0 || link_.broken_;
  });
  ++link_.transfers_;
  ++transfers_on_this_thread;
}

Transfer::Slot::~Slot() {
  const std::scoped_lock lock(link_.mutex_);
  --link_.transfers_;
  --transfers_on_this_thread;
  link_.changed_.notify_all();
}

Transfer::Transfer(Link& link, const char* method, Json params, ExecCallbacks callbacks, Handlers handlers)
    : link_(link), slot_(link) {
  params["stream"] = true;
  call_ = link_.start(method, std::move(params), std::move(callbacks), std::move(handlers));
}

/// It waits for the reply, so that no callback runs after the caller has gone on.
Transfer::~Transfer() {
  std::unique_lock lock(link_.mutex_);
  if (call_->done) return;
  call_->stream.reset();
  lock.unlock();
  try {
    link_.wait(*link_.start("cancel", {{"request", call_->id}}));
    link_.wait(*call_);
  } catch (...) {
    return;  // The exception that made the caller give up is the one to report.
  }
}

int Transfer::wait_for_stream() {
  std::unique_lock lock(link_.mutex_);
  link_.changed_.wait(lock, [this] { return call_->done || call_->stream; });
  if (call_->error) std::rethrow_exception(call_->error);
  if (!call_->stream) throw Error(ErrorCode::kInternalError, "the daemon opened no stream for the transfer");
  return call_->stream.get();
}

Json Transfer::read(const std::function<void(std::string_view)>& on_chunk) {
  const int stream = wait_for_stream();
  std::string buffer(kReadBytes, '\0');
  std::uint64_t total = 0;
  for (ssize_t count = 0; (count = ::read(stream, buffer.data(), buffer.size())) != 0;) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) break;  // The reply has the cause.
    total += static_cast<std::uint64_t>(count);
    on_chunk({buffer.data(), static_cast<std::size_t>(count)});
  }
  const Json& result = link_.wait(*call_);
  if (!result.contains("bytes") || result["bytes"] != total)
    throw Error(ErrorCode::kInternalError, "the stream did not carry the bytes that the daemon counted");
  return result;
}

Json Transfer::write(const std::function<std::string_view()>& next_chunk) {
  const int stream = wait_for_stream();
  // With this much room, the write goes on while the daemon puts a batch of pieces into the sandbox.
  constexpr int kSendBufferBytes = 512 << 10;
  (void)::setsockopt(stream, SOL_SOCKET, SO_SNDBUF, &kSendBufferBytes, sizeof kSendBufferBytes);
  for (std::string_view chunk; !(chunk = next_chunk()).empty();) {
    if (send_all(stream, chunk)) continue;
    // Shutting both directions abandons the write, so a part of the bytes can never pass for the whole.
    ::shutdown(stream, SHUT_RDWR);
    link_.wait(*call_);
    throw Error(ErrorCode::kInternalError, "the daemon closed the stream before it had all the bytes");
  }
  ::shutdown(stream, SHUT_WR);
  return link_.wait(*call_);
}

}  // namespace pinfold::detail
