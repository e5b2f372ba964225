// Overlay's marks on folders, wherever they are kept.
#pragma once

#include <mutex>
#include <string_view>

#include "base/fd.hpp"
#include "isolation/layers_messages.hpp"

namespace pinfold::layers {

/// Any thread may use it.
class Marks {
 public:
  /// Under root they are trusted.overlay.*, which the helper cannot even see, so it asks on `channel`. With
  /// no channel they are user.overlay.*.
  explicit Marks(base::Fd channel) : channel_(std::move(channel)) {}

  FolderMarks read(int folder);
  void write(int folder, const FolderMarks& marks);
  /// Whether an extended attribute that the helper can see is overlay's, and not the file's own.
  [[nodiscard]] bool is_overlays(std::string_view attribute) const;
  /// Ends the process at the other end of the channel, and waits for that.
  void hang_up() const;

 private:
  FolderMarks ask(int folder, const MarksRequest& request);

  base::Fd channel_;
  std::mutex asking_;
};

}  // namespace pinfold::layers
