#include "supervisor/calls/uploads.hpp"

#include <fmt/format.h>

#include "pinfold/error.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kMaxUploads = 256;

}  // namespace

base::Fd Chunk::take_reaper() const {
  if (number == 0) return {};
  base::Fd reaper = std::move(upload->reaper);
  if (upload->chunks_written != number || !reaper)
    throw Error(ErrorCode::kInvalidRequest,
                "an earlier chunk of this write failed, so the file is unchanged: start again at offset 0");
  if (offset && offset != upload->bytes)
    throw Error(
        ErrorCode::kInvalidRequest,
        fmt::format("the next chunk's offset is {}, not {}; the file is unchanged", upload->bytes, *offset));
  return reaper;
}

std::shared_ptr<loop::Turnstile> Uploads::line_for(const std::string& sandbox) {
  std::erase_if(lines_, [](const auto& entry) { return entry.second.use_count() == 1; });
  std::shared_ptr<loop::Turnstile>& line = lines_[sandbox];
  if (!line) line = std::make_shared<loop::Turnstile>();
  return line;
}

Chunk Uploads::admit(const Key& key, std::optional<std::uint64_t> offset, bool more) {
  if (offset == 0U) open_.erase(key);
  if (!open_.contains(key)) {
    if (offset > 0U && (more || !std::get<2>(key).empty()))
      throw Error(ErrorCode::kInvalidRequest,
                  "this connection has no such write under way: start at offset 0");
    if (!more) return {};
    if (open_.size() == kMaxUploads)
      throw Error(ErrorCode::kBusy,
                  fmt::format("this connection has {} writes under way: finish or abort some", kMaxUploads));
    open_[key] = std::make_shared<Upload>();
  }
  const std::shared_ptr<Upload> upload = open_.at(key);
  if (!more) open_.erase(key);
  return {upload, upload->chunks_arrived++, offset};
}

}  // namespace pinfold::supervisor
