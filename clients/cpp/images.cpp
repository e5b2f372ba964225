// The client's calls on the daemon's store of images.

#include "base/files.hpp"
#include "clients/cpp/link.hpp"
#include "pinfold/client.hpp"
#include "protocol/codec.hpp"

namespace pinfold {
namespace {

constexpr std::size_t kArchiveChunkBytes = 256 << 10;

template <class Result>
Result read_image_result(const detail::Json& reply) {
  return detail::decode(reply, [](const detail::Json& json) { return protocol::read_message<Result>(json); });
}

}  // namespace

ImageInfo Client::import_image(const std::function<std::string()>& next_chunk, const std::string& name,
                               const ImportOptions& options) {
  const protocol::ImageImportParams params{
      .name = name, .shared = options.shared, .profile = options.profile, .source = options.source};
  detail::Transfer transfer(*link_, "image.import", protocol::to_json(params), {},
                            {.on_progress = options.on_progress});
  std::string chunk;
  return read_image_result<ImageInfo>(transfer.write([&] { return std::string_view(chunk = next_chunk()); }));
}

ImageInfo Client::import_image(const std::string& file, const std::string& name,
                               const ImportOptions& options) try {
  const base::Fd archive = base::open_at(AT_FDCWD, file, O_RDONLY);
  const auto next_chunk = [&] {
    std::string chunk(kArchiveChunkBytes, '\0');
    const ssize_t count = TEMP_FAILURE_RETRY(::read(archive.get(), chunk.data(), chunk.size()));
    chunk.resize(static_cast<std::size_t>(base::check(count, "read", file)));
    return chunk;
  };
  return import_image(next_chunk, name, options);
} catch (const base::Failure& failure) {
  throw detail::error_for(failure);
}

ImageInfo Client::save_image(const std::string& sandbox, const std::string& name, bool shared) {
  const protocol::ImageSaveParams params{.sandbox = sandbox, .name = name, .shared = shared};
  return read_image_result<ImageInfo>(link_->call("image.save", protocol::to_json(params)));
}

void Client::export_image(const std::string& name, const std::function<void(std::string_view)>& on_chunk,
                          const ImageOptions& options) {
  const protocol::ImageExportParams params{
      .name = name, .shared = options.shared, .profile = options.profile};
  detail::Transfer(*link_, "image.export", protocol::to_json(params)).read(on_chunk);
}

std::vector<ImageInfo> Client::list_images(const std::optional<std::string>& profile) {
  const protocol::ImageListParams params{.profile = profile};
  return read_image_result<protocol::ImageListResult>(link_->call("image.list", protocol::to_json(params)))
      .images;
}

RemovedImages Client::remove_image(const std::string& name, const ImageOptions& options) {
  const protocol::ImageRemoveParams params{
      .name = name, .shared = options.shared, .profile = options.profile};
  return read_image_result<RemovedImages>(link_->call("image.remove", protocol::to_json(params)));
}

RemovedImages Client::prune_images(const PruneOptions& options) {
  const protocol::ImagePruneParams params{
      .all = options.all, .shared = options.shared, .profile = options.profile};
  return read_image_result<RemovedImages>(link_->call("image.prune", protocol::to_json(params)));
}

}  // namespace pinfold
