#include "isolation/images/add.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <span>

#include "base/bounds.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "isolation/changes/hash.hpp"
#include "isolation/image_layout.hpp"
#include "isolation/images/manifest.hpp"
#include "isolation/images/settings.hpp"
#include "isolation/images/store.hpp"
#include "isolation/images/unpack.hpp"

namespace pinfold::images {
namespace {

/// Reads one layer of the spool, and verifies it both as it is and uncompressed.
class LayerInput {
 public:
  LayerInput(const Spool& spool, const Manifest::Layer& layer, const std::string& diff_id,
             const Bounds& bounds, ProgressReport& progress)
      : layer_(layer),
        diff_id_(diff_id),
        progress_(progress),
        expansion_(bounds.allowance(0)),
        source_(read_range(spool.file.get(), layer.range.offset, layer.range.size)) {}

  /// If there is no `unpacker`, it is only verified.
  void read(Unpacker* unpacker) {
    const std::string name = "the layer " + diff_id_;
    try {
      Reader compressed(Reader::Kind::kCompressed, [this] { return read_stored(); }, name);
      const bool has_bytes = compressed.next().has_value();
      const Source plain = [&] {
        const std::string_view piece = has_bytes ? compressed.read() : "";
        expanded_ += piece.size();
        expansion_.check_quota(expanded_);
        if (compressed.is_compressed()) plain_hash_.update(piece);
        return piece;
      };
      if (unpacker != nullptr) unpack(plain, name, *unpacker);
      while (!plain().empty()) progress_.advance(0);
      const std::string stored = check_stored();
      if ((compressed.is_compressed() ? finish(plain_hash_) : stored) != diff_id_)
        refuse_as_damaged(diff_id_);
    } catch (const base::Failure& failure) {
      // Damage is the likelier cause, and the more useful to hear of.
      if (failure.cause() == base::Cause::kInvalid && !is_checked_) check_stored();
      throw;
    }
  }

 private:
  /// Some tools end a layer straight after its last file's bytes, and libarchive wants the rest of that
  /// block.
  void unpack(const Source& plain, const std::string& name, Unpacker& unpacker) const {
    static constexpr std::array<char, kTarBlockBytes> kZeros{};
    bool is_padded = false;
    const Source padded = [&] {
      const std::string_view piece = plain();
      if (!piece.empty() || std::exchange(is_padded, true)) return piece;
      return std::string_view(kZeros.data(),
                              (kTarBlockBytes - (expanded_ % kTarBlockBytes)) % kTarBlockBytes);
    };
    Reader tar(Reader::Kind::kTar, padded, name);
    while (std::optional<Entry> entry = tar.next()) {
      const std::uint64_t end = tar.position() + entry->stored_bytes();
      unpacker.add(std::move(*entry), tar);
      if (is_padded && end > expanded_) refuse(name + " is cut short");
    }
  }

  static std::string finish(changes::Sha256& hash) {
    return std::string(base::kDigestPrefix) + changes::hex_of(hash.finish());
  }

  [[noreturn]] static void refuse_as_damaged(const std::string& digest) {
    refuse("the archive is damaged: the layer " + digest + " does not match its digest");
  }

  std::string_view read_stored() {
    const std::string_view piece = source_();
    stored_hash_.update(piece);
    progress_.advance(piece.size());
    return piece;
  }

  /// Returns the digest of the bytes as they are stored.
  std::string check_stored() {
    is_checked_ = true;
    while (!read_stored().empty()) {
    }
    std::string digest = finish(stored_hash_);
    if (!layer_.digest.empty() && digest != layer_.digest) refuse_as_damaged(layer_.digest);
    return digest;
  }

  const Manifest::Layer& layer_;
  const std::string& diff_id_;
  ProgressReport& progress_;
  Allowance expansion_;
  std::uint64_t expanded_ = 0;
  Source source_;
  changes::Sha256 stored_hash_;
  changes::Sha256 plain_hash_;
  bool is_checked_ = false;
};

/// The layers of a new image. Those that the store lacks are drafted.
class Stack {
 public:
  Stack(LockedStore& store, const Bounds& bounds, const Owners& owners)
      : store_(store), bounds_(bounds), owners_(owners), allowance_(bounds.allowance(store.used_bytes())) {}

  void add_stored(const std::string& layer) {
    names_.push_back(layer);
    tree_.add_layer(store_.find_layer_files(layer));
  }

  /// A layer that the store has is verified all the same.
  void add_archives(const Spool& spool, std::span<const Manifest::Layer> layers,
                    std::span<const std::string> diff_ids) {
    std::uint64_t total = 0;
    for (const Manifest::Layer& layer : layers) total += layer.range.size;
    ProgressReport progress(total);
    for (std::size_t index = 0; index < layers.size(); ++index) {
      LayerInput input(spool, layers[index], diff_ids[index], bounds_, progress);
      const bool is_new = add(diff_ids[index], [&input](Unpacker& unpacker) { input.read(&unpacker); });
      if (!is_new) input.read(nullptr);
    }
  }

  /// Fills in what only the files can say. A WORKDIR that they lack is made, as an engine makes it.
  Record finish(base::StoredImage image, std::vector<std::string>& notices) {
    if (names_.empty() || tree_.find(tree_.resolve(image.workdir)) == nullptr)
      add("WORKDIR " + image.workdir, [&image](Unpacker& unpacker) { unpacker.add_folder(image.workdir); });
    const Node* const workspace = tree_.find(tree_.resolve("/workspace"));
    image.has_workspace_files = workspace != nullptr && !workspace->children.empty();
    image.covered_links = find_covered_links();
    image.one_owner = owners_.only_one;
    image.bytes = 0;
    for (const std::string& layer : names_) image.bytes += LockedStore::layer_bytes(layer);
    image.added_unix =
        std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
    if (devices_ > 0)
      notices.push_back("Devices and sockets were left out: " + std::to_string(devices_) + ".");
    if (owners_.only_one) {
      notices.emplace_back(
          "All its files have one owner, as the daemon's user has no subordinate ids: install uidmap, add a "
          "range to /etc/subuid and /etc/subgid, and then remove the image and add it again.");
    }
    return {names_, std::move(image)};
  }

  Allowance& allowance() { return allowance_; }
  [[nodiscard]] const Tree& tree() const { return tree_; }

 private:
  /// A sandbox has a folder at each of these paths, whatever the image has.
  [[nodiscard]] std::vector<std::string> find_covered_links() const {
    std::vector<std::string> paths;
    for (const std::string path : {"/etc", "/home", "/tmp", "/var", "/var/tmp", "/workspace"}) {
      const Node* const node = tree_.find(base::split(path, '/'));
      const Node* const target = node != nullptr && node->file ? tree_.find(tree_.resolve(path)) : nullptr;
      if (target != nullptr && !target->children.empty()) paths.push_back(path);
    }
    return paths;
  }

  /// `key` stands for what `fill` would do. Returns false if the store has the result already.
  bool add(const std::string& key, const std::function<void(Unpacker&)>& fill) {
    if (names_.size() == layout::kMaxImageLayers)
      refuse("an image may have " + std::to_string(layout::kMaxImageLayers) + " layers");
    const std::string below = names_.empty() ? owners_.text() : names_.back();
    const std::string name = changes::hex_of(changes::sha256_of(below + " " + key));
    if (store_.find_layer_files(name)) {
      add_stored(name);
      return false;
    }
    const std::uint64_t before = allowance_.used();
    const base::Fd draft = store_.begin_layer(name);
    Unpacker unpacker(tree_, draft.get(), owners_, allowance_);
    try {
      fill(unpacker);
      unpacker.finish();
    } catch (const base::Failure& failure) {
      // These mean a link, a size or an attribute that no file can have.
      constexpr std::array kCausedByInput{ENOENT, ENAMETOOLONG, ERANGE, E2BIG, EINVAL, EFBIG, EMLINK};
      if (std::ranges::count(kCausedByInput, failure.os_error()) == 0) throw;
      refuse(std::string("the image has a file that cannot be made: ") + failure.what());
    }
    store_.end_layer(name, allowance_.used() - before);
    devices_ += unpacker.devices_left_out;
    names_.push_back(name);
    return true;
  }

  LockedStore& store_;
  const Bounds& bounds_;
  Owners owners_;
  Allowance allowance_;
  Tree tree_;
  std::vector<std::string> names_;
  std::uint64_t devices_ = 0;
};

void check_request(const Setup& setup, const std::string& name) {
  if (!setup.bounds.quota)
    throw base::Failure(base::Cause::kDenied, "the policy does not let you add images");
  base::codec::require(base::is_image_name(name) && !name.starts_with(base::kDigestPrefix));
}

bool has_one_owner(const Setup& setup) { return setup.unmapped && ::fchown(Spool().file.get(), 1, 1) != 0; }

Listing commit(const LockedStore& store, Allowance& allowance, const Record& record, const std::string& name,
               std::vector<std::string> digests, std::vector<std::string> notices) {
  const std::string& digest = record.image.digest;
  digests.push_back(digest);
  if (const std::string pinned(base::digest_in(name));
      !pinned.empty() && std::ranges::count(digests, pinned) == 0)
    refuse("the name has a digest that is not this image's, which is " + digest);
  digests.push_back(base::with_tag(name));
  store.prepare(record, digests, allowance);
  send_reply(Prepared{digest, std::move(notices)});
  base::codec::require(std::holds_alternative<Commit>(receive_request()));
  store.commit(record, digests);
  Listing listing = list_images();
  std::erase_if(listing.images, [&](const Listing::Image& listed) { return listed.image.digest != digest; });
  return listing;
}

}  // namespace

Owners owners_for(const Setup& setup, const base::StoredImage& image) {
  if (!setup.unmapped || image.one_owner || image.uid >= Owners::kIds || image.gid >= Owners::kIds)
    return {.only_one = image.one_owner};
  return {image.uid, image.gid};
}

Listing import_image(const Setup& setup, const Import& request, int socket) {
  check_request(setup, request.name);
  Spool spool = receive_archive(socket, setup.bounds.allowance(0));
  const Manifest manifest = find_manifest(spool, request.name);
  std::vector<std::string> notices;
  base::StoredImage image = read_config(manifest.config, notices);
  if (image.diff_ids.size() != manifest.layers.size())
    refuse("the image's manifest and its configuration list different numbers of layers");
  image.one_owner = has_one_owner(setup);

  LockedStore store;
  if (const std::optional<Record> known = LockedStore::find(image.digest)) image = known->image;
  std::optional<Stack> stack;
  // A USER's ids are known only from the files, and under a user's daemon the files' owners depend on them.
  for (std::optional<Owners> used; used != owners_for(setup, image);) {
    used = owners_for(setup, image);
    store.discard_drafts();
    stack.emplace(store, setup.bounds, *used).add_archives(spool, manifest.layers, image.diff_ids);
    find_ids(image, stack->tree().read("/etc/passwd"), stack->tree().read("/etc/group"));
  }
  // This comes before the sync, so that the archive never reaches the disk.
  spool.file.reset();
  const Record record = stack.value().finish(std::move(image), notices);
  return commit(store, stack->allowance(), record, request.name, manifest.digests, std::move(notices));
}

Listing save_image(const Setup& setup, const Save& request) {
  check_request(setup, request.name);
  LockedStore store;
  base::StoredImage image = request.base;
  const std::optional<Record> below =
      base::is_digest(image.digest) ? LockedStore::find(image.digest) : std::nullopt;
  if (!below) {
    image.diff_ids.clear();
    image.one_owner = has_one_owner(setup);
  }
  const Owners owners = owners_for(setup, image);
  Stack stack(store, setup.bounds, owners);
  if (below) {
    image = below->image;
    for (const std::string& layer : below->layers) stack.add_stored(layer);
  }
  Spool spool = pack_changes(setup.views, stack.tree(), owners, setup.bounds.allowance(0));
  image.diff_ids.push_back(digest_of_spool(spool));
  const Manifest::Layer layer{{0, spool.size}, ""};
  stack.add_archives(spool, {&layer, 1}, {&image.diff_ids.back(), 1});
  spool.file.reset();
  image.digest = digest_of(config_for(image));
  std::vector<std::string> notices;
  const Record record = stack.finish(std::move(image), notices);
  return commit(store, stack.allowance(), record, request.name, {}, std::move(notices));
}

}  // namespace pinfold::images
