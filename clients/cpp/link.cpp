#include "clients/cpp/link.hpp"

#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "base/json_text.hpp"
#include "base/utf8.hpp"

namespace pinfold::detail {
namespace {

constexpr std::size_t kMaxLineBytes = 16 << 20;
constexpr int kNoSuchMethod = -32601;
constexpr int kFailed = -32000;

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

/// As JSON text.
std::string outcome_of(const Servants& servants, const Json& method, const Json& params) {
  if (method == "model.complete") {
    std::vector<Message> messages;
    for (const Json& message : params.at("messages"))
      messages.push_back({message.at("role"), message.at("content")});
    return Json{{"text", valid_text(servants.model(messages))}}.dump();
  }
  const auto tool =
      std::ranges::find(servants.tools, params.at("name").get_ref<const std::string&>(), &Tool::name);
  if (tool == servants.tools.end() || !tool->call)
    throw std::runtime_error("the host has no function for this tool");
  const std::string value = tool->call(params.at("arguments").dump());
  if (!Json::accept(value)) throw std::runtime_error("the host's function did not return JSON");
  return base::on_one_line(value);
}

}  // namespace

Link::Link(Dialled dialled) : dialled_(std::move(dialled)), reader_([this] { read_all(); }) {}

void Link::close() noexcept {
  if (!reader_.joinable()) return;
  ::shutdown(dialled_.socket.get(), SHUT_RDWR);
  reader_.join();
  workers_.finish();
  if (answerer_.joinable()) answerer_.join();
  siginfo_t ended{};
  while (dialled_.monitor &&
         ::waitid(P_PIDFD, static_cast<id_t>(dialled_.monitor.get()), &ended, WEXITED) != 0 &&
         errno == EINTR) {
  }
}

std::shared_ptr<Call> Link::start(const char* method, Json params, ExecCallbacks callbacks,
                                  Servants servants) {
  auto call = std::make_shared<Call>();
  call->runs_command = std::string_view(method) == "exec" || std::string_view(method) == "codeact.run";
  call->servants = std::move(servants);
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

bool Link::wait_for(const Call& call, std::chrono::seconds patience) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, patience, [&] { return call.done; });
}

void Link::abandon_upload(Json upload) try {
  upload["abort"] = true;
  start("file.write", std::move(upload));
} catch (const Error&) {
  return;  // The connection is gone, and the chunks with it.
}

/// A failure is left for the reader to find, as the daemon may have said why before it closed.
void Link::send(const std::string& line) {
  const std::scoped_lock lock(sending_);
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t count = ::send(dialled_.socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return (void)::shutdown(dialled_.socket.get(), SHUT_RDWR);
    rest.remove_prefix(static_cast<std::size_t>(count));
  }
}

void Link::send_later(const Json& message) {
  const std::scoped_lock guard(mutex_);
  answers_ += line_of(message);
  changed_.notify_all();
  if (answerer_.joinable()) return;
  answerer_ = std::thread([this] {
    for (;;) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [this] { return broken_ || !answers_.empty(); });
      if (broken_) return;
      const std::string lines = std::exchange(answers_, {});
      lock.unlock();
      send(lines);
    }
  });
}

void Link::read_all() {
  std::string reason = "the connection to the daemon was closed";
  try {
    std::string input;
    std::string buffer(128 << 10, '\0');
    for (ssize_t count = 0; (count = ::read(dialled_.socket.get(), buffer.data(), buffer.size())) != 0;) {
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) break;
      std::size_t end = input.size();
      input.append(buffer, 0, static_cast<std::size_t>(count));
      std::size_t start = 0;
      for (; (end = input.find('\n', end)) != std::string::npos; start = ++end) {
        dispatch(Json::parse(std::string_view(input).substr(start, end - start)));
      }
      input.erase(0, start);
    }
  } catch (const std::exception& error) {
    reason = std::string("the daemon's message could not be read: ") + error.what();
    ::shutdown(dialled_.socket.get(), SHUT_RDWR);
  }
  fail_all(reason);
}

std::shared_ptr<Call> Link::find(const Json& id) {
  const std::scoped_lock lock(mutex_);
  const auto found = calls_.find(id.is_number_unsigned() ? id.get<std::uint64_t>() : 0);
  return found == calls_.end() ? nullptr : found->second;
}

void Link::dispatch(Json message) {
  if (const auto method = message.find("method"); method != message.end()) {
    const bool slow = *method == "tool.call" || *method == "model.complete";
    const std::shared_ptr<Call> asker = slow ? find(message["params"]["request"]) : nullptr;
    return asker ? workers_.run([this, asker, message = std::move(message)] { serve(*asker, message); })
                 : answer(message);
  }
  const std::shared_ptr<Call> call = find(message["id"]);
  const auto error =
      message.contains("error") ? std::make_exception_ptr(read_error(message["error"])) : nullptr;
  const std::scoped_lock lock(mutex_);
  if (!call) {
    if (!broken_) broken_ = error;  // With no id, it is about the whole connection.
    return;
  }
  call->result = std::move(message["result"]);
  if (!call->error) call->error = error;
  call->done = true;
  calls_.erase(call->id);
  changed_.notify_all();
}

void Link::serve(const Call& call, const Json& message) {
  constexpr std::size_t kMaxErrorBytes = 64 << 10;
  if (!find(call.id)) return;  // It ended while this waited for a thread.
  Json reply{{"id", message.value("id", Json())}};
  const auto fail = [&reply](std::string_view cause) {
    reply["error"] = {{"code", kFailed}, {"message", valid_text(cause.substr(0, kMaxErrorBytes))}};
  };
  try {
    const std::string value = outcome_of(call.servants, message.at("method"), message.at("params"));
    return send(R"({"jsonrpc":"2.0","id":)" + reply["id"].dump() + R"(,"result":)" + value + "}\n");
  } catch (const std::exception& error) {
    fail(error.what());
  } catch (...) {
    fail("the host's function threw");
  }
  send(line_of(std::move(reply)));
}

void Link::answer(const Json& message) {
  const Json& params = message.at("params");
  const std::shared_ptr<Call> call = find(params.value("request", Json()));
  const Json& method = message.at("method");
  bool approved = false;
  try {
    if (call && method == "exec.output" && call->callbacks.on_output) {
      call->callbacks.on_output(params.at("stream") == "stderr" ? Stream::kStderr : Stream::kStdout,
                                read_bytes(params.at("base64")));
    } else if (call && method == "approval.request" && call->callbacks.on_approval) {
      approved = call->callbacks.on_approval(read_approval(params));
    } else if (call && method == "approval.pending" && call->callbacks.on_approval_pending) {
      call->callbacks.on_approval_pending(read_approval(params));
    } else if (call && method == "codeact.event" && call->servants.on_event) {
      call->servants.on_event(read_event(params));
    }
  } catch (...) {
    call->callbacks = {};
    call->servants.on_event = nullptr;
    send_later({{"method", "cancel"}, {"params", {{"request", call->id}}}});
    const std::scoped_lock lock(mutex_);
    call->error = std::current_exception();
  }
  if (!message.contains("id")) return;
  if (method == "approval.request") {
    send_later({{"id", message["id"]}, {"result", {{"decision", approved ? "approve" : "reject"}}}});
  } else {
    send_later({{"id", message["id"]}, {"error", {{"code", kNoSuchMethod}, {"message", "unknown method"}}}});
  }
}

void Link::fail_all(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  const auto unknown = std::make_exception_ptr(
      Error(ErrorCode::kCommandOutcomeUnknown, reason + "; the command may or may not have run"));
  const bool refused = broken_ != nullptr;
  if (!refused) broken_ = std::make_exception_ptr(Error(ErrorCode::kCommandUnavailable, reason));
  for (const auto& [id, call] : std::exchange(calls_, {})) {
    if (!call->error) call->error = call->runs_command && !refused ? unknown : broken_;
    call->done = true;
  }
  changed_.notify_all();
}

}  // namespace pinfold::detail
