#include "isolation/layers/marks.hpp"

#include <sys/socket.h>
#include <sys/wait.h>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "isolation/overlay_marks.hpp"

namespace pinfold::layers {
namespace {

constexpr const char* kUsersPrefix = "user.overlay.";
/// Overlayfs stores a command's own "user.overlay.NAME" under this.
constexpr const char* kEscapedPrefix = "user.overlay.overlay.";

}  // namespace

FolderMarks Marks::read(int folder) { return channel_ ? ask(folder, {}) : read_marks(folder, kUsersPrefix); }

void Marks::write(int folder, const FolderMarks& marks) {
  if (!marks.opaque && marks.redirect.empty() && !marks.has_whiteouts) return;
  if (!channel_) return write_marks(folder, kUsersPrefix, marks);
  ask(folder, {marks});
}

bool Marks::is_overlays(std::string_view attribute) const {
  return !channel_ && attribute.starts_with(kUsersPrefix) && !attribute.starts_with(kEscapedPrefix);
}

void Marks::hang_up() const {
  if (channel_ && ::shutdown(channel_.get(), SHUT_WR) == 0) ::wait(nullptr);
}

FolderMarks Marks::ask(int folder, const MarksRequest& request) {
  const std::scoped_lock lock(asking_);
  base::send_packet(channel_.get(), base::encode(request), {folder});
  const base::Packet packet = base::receive_packet(channel_.get());
  // Only the launcher can start another, and it does so with the next helper, which is given the same work.
  if (packet.transfer != base::Transfer::kDone) ::_exit(1);
  const auto reply = base::decode<MarksReply>(packet.bytes);
  if (const auto* fault = std::get_if<base::Fault>(&reply)) throw base::Failure(fault->cause, fault->message);
  return std::get<FolderMarks>(reply);
}

}  // namespace pinfold::layers
