#include "docker/init_watch.hpp"

#include <poll.h>

#include <array>
#include <csignal>

namespace pinfold::docker {
namespace {

/// The engine gets this long to begin a stream, and to end one once init has.
constexpr std::chrono::seconds kStreamTimeout(5);
constexpr std::size_t kMostReceived = 64 << 10;
constexpr std::size_t kMostWords = 1000;
constexpr std::string_view kEndOfHeaders = "\r\n\r\n";

/// Each frame has four bytes that name its stream, four that give its length, and then its text.
std::string text_of_frames(std::string_view frames) {
  constexpr std::size_t kHeader = 8;
  std::string text;
  while (frames.size() > kHeader) {
    std::size_t length = 0;
    for (const char byte : frames.substr(4, 4)) length = (length << 8U) | static_cast<unsigned char>(byte);
    const std::string_view piece = frames.substr(kHeader, length);
    text.append(piece);
    frames.remove_prefix(kHeader + piece.size());
  }
  return text.substr(0, kMostWords);
}

/// The engine reports a signal as a shell does.
std::optional<std::int32_t> wait_status_in(std::string_view body) {
  constexpr int kSignalled = 128;
  constexpr int kLargest = 255;
  const Json code = member(Json::parse(body, nullptr, false), "/StatusCode");
  if (!code.is_number_unsigned() || code > kLargest) return std::nullopt;
  const int number = code.get<int>();
  return number > kSignalled && number - kSignalled < NSIG ? number - kSignalled : W_EXITCODE(number, 0);
}

}  // namespace

void InitWatch::Stream::read_some() {
  std::array<char, 4096> buffer{};
  const ssize_t count = ::read(socket.get(), buffer.data(), buffer.size());
  if (count > 0) received.append(buffer.data(), static_cast<std::size_t>(count));
  if (count <= 0 || received.size() > kMostReceived) socket.reset();
}

bool InitWatch::Stream::has_begun() const {
  return !socket || received.find(kEndOfHeaders) != std::string::npos;
}

std::string_view InitWatch::Stream::body() const {
  const std::size_t end = received.find(kEndOfHeaders);
  if (end == std::string::npos || received.find(" 200 ") != received.find(' ')) return {};
  return std::string_view(received).substr(end + kEndOfHeaders.size());
}

template <class Done>
bool InitWatch::read_until(const Done& done, Clock::time_point end, int listener) {
  while (!done() && Clock::now() < end) {
    std::array<pollfd, 3> watched{
        {{listener, POLLIN, 0}, {exit_.socket.get(), POLLIN, 0}, {output_.socket.get(), POLLIN, 0}}};
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(end - Clock::now()).count();
    ::poll(watched.data(), watched.size(), std::max(static_cast<int>(left), 0));
    if (watched[0].revents != 0) return true;
    if (watched[1].revents != 0) exit_.read_some();
    if (watched[2].revents != 0) output_.read_some();
  }
  return false;
}

InitWatch::InitWatch(const Engine& engine, const std::string& container)
    : exit_{engine.begin_post("/containers/" + container + "/wait?condition=next-exit"), ""},
      output_{engine.begin_post("/containers/" + container + "/attach?stream=1&stdout=1&stderr=1"), ""} {
  read_until([this] { return exit_.has_begun() && output_.has_begun(); }, Clock::now() + kStreamTimeout);
}

init::Death InitWatch::death() const {
  return {.wait_status = wait_status_in(exit_.body()), .last_words = text_of_frames(output_.body())};
}

init::Death InitWatch::await_death() {
  read_until([this] { return !exit_.socket && !output_.socket; }, Clock::now() + kStreamTimeout);
  return death();
}

void InitWatch::await_connection(int listener, std::chrono::milliseconds timeout) {
  const auto has_died = [this] { return wait_status_in(exit_.body()).has_value(); };
  if (read_until(has_died, Clock::now() + timeout, listener)) {
    output_ = {};  // From now on, init says what goes wrong on its channel.
    return;
  }
  if (has_died()) throw base::Failure(base::Cause::kHost, init::describe_at_start(await_death()));
  const std::string words = base::printable(death().last_words);
  throw base::Failure(
      base::Cause::kHost,
      "the container's init did not connect" + (words.empty() ? "" : ", and wrote \"" + words + "\"") +
          ". The engine must run on this host, with a runtime that passes Unix sockets through");
}

}  // namespace pinfold::docker
