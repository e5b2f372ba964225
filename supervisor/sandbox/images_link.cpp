#include "supervisor/sandbox/images_link.hpp"

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/utf8.hpp"
#include "isolation/image_json.hpp"
#include "isolation/image_layout.hpp"
#include "supervisor/loop/errors.hpp"
#include "supervisor/loop/workers.hpp"

namespace pinfold::supervisor {
namespace {

struct LaunchersAnswer {
  launcher::Reply reply;
  /// Empty unless one came.
  base::Fd attached;
};

loop::Task<LaunchersAnswer> ask_launcher(Helpers& helpers, int connection, const launcher::Request& request) {
  constexpr double kAnswerSeconds = 30;
  if (connection < 0) throw Error(ErrorCode::kCommandCancelled, "the caller has gone");
  std::optional<LaunchersAnswer> answer;
  loop::Signal answered;
  const loop::Subscription asking =
      helpers.launcher.ask(request, connection, [&](const launcher::Reply& reply, std::vector<base::Fd> fds) {
        answer = {reply, fds.empty() ? base::Fd() : std::move(fds[0])};
        answered.notify();
      });
  co_await loop::until(answered, [&answer] { return answer.has_value(); }, loop::after(kAnswerSeconds));
  if (!answer) throw Error(ErrorCode::kCommandUnavailable, "the launcher does not answer");
  co_return std::move(*answer);
}

/// What a request's own fields may not hold, an image's may not either.
bool is_well_formed(const base::StoredImage& image) {
  const auto is_variable = [](const std::string& text) {
    return text.find('=') != std::string::npos && !text.starts_with('=') &&
           text.find('\0') == std::string::npos;
  };
  return base::is_digest(image.digest) && std::ranges::all_of(image.env, is_variable);
}

Error shown_safely(base::Fault fault) {
  constexpr std::size_t kLongestMessage = 4096;
  fault.message = base::printable(fault.message.substr(0, kLongestMessage));
  return refusal(fault);
}

}  // namespace

loop::Task<LockedImage> find_stored_image(Helpers& helpers, int connection, launcher::FindImage wanted) {
  const launcher::Request request{++helpers.last_ticket, wanted};
  LaunchersAnswer answer = co_await ask_launcher(helpers, connection, request);
  const auto* const found = std::get_if<launcher::FoundImage>(&answer.reply.body);
  // Out of descriptors, it must not go on to a folder of the same name.
  if (found == nullptr || found->exists != static_cast<bool>(answer.attached))
    throw refusal(fault_in(answer.reply));
  LockedImage locked;
  if (!found->exists) co_return locked;
  try {
    const std::string text = base::read_all(answer.attached.get(), "a record", layout::kMaxImageRecordBytes);
    locked.image =
        std::make_shared<policy::FoundImage>(policy::FoundImage{base::image_in_record(text), found->shared});
    base::codec::require(is_well_formed(*locked.image));
  } catch (const std::exception&) {
    throw Error(ErrorCode::kCommandUnavailable, "the record of the image " + wanted.name + " is damaged");
  }
  locked.lock = std::make_shared<base::Fd>(std::move(answer.attached));
  co_return locked;
}

loop::Task<std::shared_ptr<ImagesLink>> ImagesLink::open(Helpers& helpers, std::uint32_t owner,
                                                         int connection, launcher::OpenImages request) {
  const launcher::Request message{++helpers.last_ticket, std::move(request)};
  LaunchersAnswer answer = co_await ask_launcher(helpers, connection, message);
  if (!answer.attached) throw refusal(fault_in(answer.reply));
  co_return std::make_shared<ImagesLink>(std::move(answer.attached), owner);
}

loop::Task<images::Reply> ImagesLink::exchange(images::Request request, loop::Cancellation& cancel,
                                               int attached) {
  constexpr std::size_t kLongestReply = 64 << 20;
  const base::Fd sent = base::memory_file(base::encode(request));
  std::vector<int> fds{sent.get(), attached};
  std::erase(fds, -1);
  // If the helper has gone, its channel holds the reason.
  base::send_packet(channel_.fd(), "+", fds);
  while (true) {
    co_await cancel.wait_for(channel_, loop::Event::kReadable);
    cancel.throw_if_requested();
    const base::Packet packet = base::receive_packet(channel_.fd());
    if (packet.transfer == base::Transfer::kWouldBlock) continue;
    if (packet.fds.empty()) {
      if (packet.bytes.size() < 2) lose();
      const auto event = base::decode<init::Event>(packet.bytes);
      if (const auto* fault = std::get_if<base::Fault>(&event)) throw shown_safely(*fault);
      lose();
    }
    // Any file but one in memory could block when it is read.
    const struct stat status = base::status_of(packet.fds[0].get());
    if (!S_ISREG(status.st_mode) || status.st_nlink != 0) lose();
    images::Reply reply;
    const loop::Effort effort{owner_, static_cast<std::size_t>(status.st_size)};
    co_await loop::offload(effort, [&] {
      reply = base::decode<images::Reply>(base::read_all(packet.fds[0].get(), "a reply", kLongestReply));
    });
    if (const auto* fault = std::get_if<base::Fault>(&reply)) throw shown_safely(*fault);
    const auto* const progress = std::get_if<images::Progress>(&reply);
    if (progress == nullptr) co_return reply;
    if (on_progress) on_progress(*progress);
  }
}

void ImagesLink::lose() {
  throw Error(ErrorCode::kCommandUnavailable, "pinfold-images ended before it had finished");
}

}  // namespace pinfold::supervisor
