// The supervisor's ways to the stores of images. The launcher finds an image, and a pinfold-images does the
// rest. That helper reads hostile archives, so it is believed no further than init is.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "isolation/images_messages.hpp"
#include "pinfold/error.hpp"
#include "supervisor/loop/task.hpp"
#include "supervisor/sandbox/helper_link.hpp"

namespace pinfold::supervisor {

/// Both are null if there is no such image.
struct LockedImage {
  std::shared_ptr<const policy::FoundImage> image;
  std::shared_ptr<base::Fd> lock;
};

/// For whoever is at the other end of `connection`.
loop::Task<LockedImage> find_stored_image(Helpers& helpers, int connection, launcher::FindImage wanted);

/// The helper gives up when this is destroyed.
class ImagesLink {
 public:
  ImagesLink(base::Fd channel, std::uint32_t owner) : channel_(std::move(channel)), owner_(owner) {}

  static loop::Task<std::shared_ptr<ImagesLink>> open(Helpers& helpers, std::uint32_t owner, int connection,
                                                      launcher::OpenImages request);

  /// Throws what the helper reports, or if the call is cancelled. `attached` goes along, unless it is -1.
  template <class Answer>
  loop::Task<Answer> ask(images::Request request, loop::Cancellation& cancel, int attached = -1) {
    images::Reply reply = co_await exchange(std::move(request), cancel, attached);
    if (!std::holds_alternative<Answer>(reply)) lose();
    co_return std::get<Answer>(std::move(reply));
  }

  std::function<void(const images::Progress&)> on_progress;

 private:
  loop::Task<images::Reply> exchange(images::Request request, loop::Cancellation& cancel, int attached);
  [[noreturn]] static void lose();

  loop::Watch channel_;
  std::uint32_t owner_;
};

}  // namespace pinfold::supervisor
