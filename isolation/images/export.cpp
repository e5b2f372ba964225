#include "isolation/images/export.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

#include <nlohmann/json.hpp>

#include "isolation/images/manifest.hpp"
#include "isolation/images/settings.hpp"
#include "isolation/images/store.hpp"

namespace pinfold::images {
namespace {

struct PackedImage {
  /// Its `diff_ids` are those of `layers`.
  base::StoredImage image;
  std::vector<Spool> layers;
};

/// The store is locked only for this, and not while a slow client reads.
PackedImage pack_image(const Setup& setup, const std::string& name, Allowance& allowance) {
  const LockedStore store;
  const std::vector<Listing::Image> images = list_images().images;
  const auto found = std::ranges::find_if(images, [&name](const Listing::Image& listed) {
    const std::string_view digest = base::digest_in(name);
    return digest.empty() ? std::ranges::count(listed.names, base::with_tag(name)) > 0
                          : std::ranges::count(listed.digests, digest) > 0;
  });
  const std::optional<Record> record =
      found != images.end() ? LockedStore::find(found->image.digest) : std::nullopt;
  if (!record) throw base::Failure(base::Cause::kNotFound, "there is no image " + shown(name) + " to export");
  PackedImage packed{record->image};
  packed.image.diff_ids.clear();
  for (const std::string& layer : record->layers) {
    packed.layers.push_back(
        pack_layer(store.find_layer_files(layer).get(), owners_for(setup, record->image), allowance));
    packed.image.diff_ids.push_back(digest_of_spool(packed.layers.back()));
  }
  return packed;
}

void send_to_client(int socket, std::string_view bytes) {
  constexpr int kLookForHangUpMs = 200;
  while (!bytes.empty()) {
    await_input(-1, 0);
    iovec piece{const_cast<char*>(bytes.data()), bytes.size()};  // NOLINT(*-const-cast): it is only read.
    const msghdr message{.msg_iov = &piece, .msg_iovlen = 1};
    const ssize_t sent = ::sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(sent));
      continue;
    }
    if (errno != EAGAIN && errno != EINTR) throw base::Failure(errno, "send the archive");
    pollfd room{socket, POLLOUT, 0};
    ::poll(&room, 1, kLookForHangUpMs);
  }
}

}  // namespace

Exported export_image(const Setup& setup, const Export& request, int socket) {
  // It gives away every file, even those that a sandbox's user could not read.
  if (!setup.bounds.quota)
    throw base::Failure(base::Cause::kDenied, "only whoever may add images to a store can export them");
  Allowance allowance = setup.bounds.allowance(0);
  PackedImage packed = pack_image(setup, request.name, allowance);

  Exported exported;
  Writer writer([&](std::string_view bytes) {
    send_to_client(socket, bytes);
    exported.bytes += bytes.size();
  });
  const auto add_spool = [&writer](const std::string& name, const Spool& spool) {
    writer.add({name, {.mode = S_IFREG | 0644}, spool.size}, spool.file.get());
  };
  const auto add_text = [&](const std::string& name, const std::string& text) {
    Spool spool;
    spool.append(text, allowance);
    add_spool(name, spool);
  };
  std::vector<std::string> layer_names;
  for (Spool& layer : packed.layers) {
    add_spool(layer_names.emplace_back("layer-" + std::to_string(layer_names.size()) + ".tar"), layer);
    layer.file.reset();
  }
  const std::string config = config_for(packed.image);
  const std::string config_name = digest_of(config).substr(base::kDigestPrefix.size()) + ".json";
  add_text(config_name, config);
  nlohmann::json manifest{
      {"Config", config_name}, {"Layers", layer_names}, {"RepoTags", nlohmann::json::array()}};
  if (base::digest_in(request.name).empty()) manifest["RepoTags"].push_back(base::with_tag(request.name));
  add_text("manifest.json", nlohmann::json::array({manifest}).dump());
  writer.finish();
  return exported;
}

}  // namespace pinfold::images
