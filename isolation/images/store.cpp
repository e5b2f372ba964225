#include "isolation/images/store.hpp"

#include <sys/file.h>

#include <algorithm>
#include <cstdio>
#include <set>

#include "base/files.hpp"
#include "isolation/disk_room.hpp"
#include "isolation/image_json.hpp"
#include "isolation/image_layout.hpp"
#include "isolation/images/work.hpp"
#include "isolation/layers/tree.hpp"

namespace pinfold::images {
namespace {

using base::check;
using base::Failure;

constexpr const char* kDrafts = "drafts";
/// It is left if a helper does not end in good order.
constexpr const char* kBusyMark = "busy";
constexpr const char* kDraftImage = "drafts/image";

std::string layer_path(const std::string& layer) { return std::string(layout::kImageLayers) + "/" + layer; }
std::string draft_path(const std::string& name) { return std::string(kDrafts) + "/" + name; }
std::string digest_from(const std::string& hex) { return std::string(base::kDigestPrefix) + hex; }

std::vector<std::string> names_in(const char* folder) {
  const base::Fd opened = layers::find_folder(AT_FDCWD, folder);
  return opened ? base::list_folder(opened.get()) : std::vector<std::string>();
}

void rename_in_store(const std::string& from, const std::string& to) {
  check(::renameat(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str()), "in the store of images, rename", from);
}

/// Empty if it has gone.
std::string target_of(const std::string& link) try {
  return base::read_link(AT_FDCWD, link);
} catch (const Failure& failure) {
  if (failure.os_error() != ENOENT) throw;
  return "";
}

base::Fd open_record(const std::string& digest, int access) {
  base::Fd file(::open(layout::record_path(digest).c_str(), access | O_CLOEXEC));
  if (!file && errno != ENOENT) throw Failure(errno, "open the record of", digest);
  return file;
}

Record read_record(int file) {
  const std::string text = base::read_all(file, "an image's record", layout::kMaxImageRecordBytes);
  return {base::split(text.substr(0, text.find('\n')), ' '), base::image_in_record(text)};
}

/// With its folder.
std::uint64_t record_bytes(std::uint64_t text) { return text + (2 * meter::kLeastFileBytes); }

bool is_in_use(int record) {
  struct flock lock{.l_type = F_WRLCK};
  check(::fcntl(record, F_OFD_GETLK, &lock), "look for a lock");
  return lock.l_type != F_UNLCK || base::status_of(record).st_nlink > 1;
}

/// A digest, or enough of its start, stands for the image with all its names.
bool is_named(const Listing::Image& listed, const std::string& name) {
  constexpr std::size_t kShortestStart = 12;
  const std::string digest(base::digest_in(name));
  const std::string start = digest.empty() ? digest_from(name) : digest;
  return start.size() >= base::kDigestPrefix.size() + kShortestStart &&
         std::ranges::any_of(listed.digests, [&](const std::string& has) { return has.starts_with(start); });
}

}  // namespace

Listing list_images() {
  std::map<std::string, Listing::Image> by_hex;
  for (const std::string& hex : names_in(layout::kImageRecords)) {
    if (const base::Fd record = open_record(digest_from(hex), O_RDONLY))
      by_hex[hex] = {.image = read_record(record.get()).image, .in_use = is_in_use(record.get())};
  }
  for (std::string name : names_in(layout::kImageNames)) {
    const auto found = by_hex.find(target_of(layout::name_path(name)));
    if (found == by_hex.end()) continue;
    std::ranges::replace(name, '+', '/');
    (base::is_digest(name) ? found->second.digests : found->second.names).push_back(name);
  }
  Listing listing;
  for (auto& [hex, image] : by_hex) listing.images.push_back(std::move(image));
  return listing;
}

LockedStore::LockedStore() : root_(layers::open_folder(AT_FDCWD, ".")) {
  constexpr int kRetryMs = 20;
  while (::flock(root_.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) throw Failure(errno, "lock the store of images");
    await_input(-1, kRetryMs);
  }
  for (const char* name : {layout::kImageLayers, layout::kImageRecords, layout::kImageNames, kDrafts}) {
    if (::mkdirat(root_.get(), name, 0755) != 0 && errno != EEXIST)
      throw Failure(errno, "make the store of images");
  }
  if (base::exists_at(AT_FDCWD, kBusyMark)) collect();
  discard_drafts();
  // On a full disk there may be no room even for this, and images must still be removable.
  if (!base::Fd(::open(kBusyMark, O_WRONLY | O_CREAT | O_CLOEXEC, 0600)) && errno != ENOSPC &&
      errno != EDQUOT)
    throw Failure(errno, "write in the store of images");
}

LockedStore::~LockedStore() {
  try {
    discard_drafts();
    // A commit that failed may have left layers that belong to no image.
    if (std::uncaught_exceptions() > 0) collect();
    ::unlinkat(root_.get(), kBusyMark, 0);
  } catch (const std::exception& error) {
    base::log_error(error.what());
  }
}

void LockedStore::discard_drafts() {
  const base::Fd drafts = layers::open_folder(root_.get(), kDrafts);
  for (const std::string& name : base::list_folder(drafts.get())) layers::remove_tree(drafts.get(), name);
}

std::optional<Record> LockedStore::find(const std::string& digest) {
  const base::Fd record = open_record(digest, O_RDONLY);
  return record ? std::optional(read_record(record.get())) : std::nullopt;
}

std::uint64_t LockedStore::used_bytes() const {
  std::uint64_t bytes = 0;
  for (const std::string& layer :
       base::list_folder(layers::open_folder(root_.get(), layout::kImageLayers).get()))
    bytes += layer_bytes(layer);
  for (const std::string& hex : names_in(layout::kImageRecords)) {
    const base::Fd record = open_record(digest_from(hex), O_RDONLY);
    bytes += record_bytes(static_cast<std::uint64_t>(base::status_of(record.get()).st_size));
  }
  return bytes + (names_in(layout::kImageNames).size() * meter::kLeastFileBytes);
}

base::Fd LockedStore::find_layer_files(const std::string& layer) const {
  base::Fd files = layers::find_folder(root_.get(), layer_path(layer) + "/files");
  return files ? std::move(files) : layers::find_folder(root_.get(), draft_path(layer) + "/files");
}

std::uint64_t LockedStore::layer_bytes(const std::string& layer) {
  return std::stoull("0" + target_of(layer_path(layer) + "/bytes") + target_of(draft_path(layer) + "/bytes"));
}

base::Fd LockedStore::begin_layer(const std::string& layer) {
  // The launcher passes through it with ids to which its owner means nothing.
  check(::mkdirat(root_.get(), draft_path(layer).c_str(), 0755), "make a layer");
  return layers::open_folder(root_.get(), draft_path(layer));
}

void LockedStore::end_layer(const std::string& layer, std::uint64_t bytes) {
  check(::symlinkat(std::to_string(bytes).c_str(), root_.get(), (draft_path(layer) + "/bytes").c_str()),
        "note a layer's size");
}

void LockedStore::prepare(const Record& record, const std::vector<std::string>& names,
                          Allowance& allowance) const {
  for (const std::string& name : names) {
    if (target_of(layout::name_path(name)).empty()) allowance.take(meter::kLeastFileBytes);
  }
  if (find(record.image.digest)) return;
  std::string text;
  for (const std::string& layer : record.layers) text += layer + " ";
  text += "\n" + nlohmann::json(record.image).dump() + "\n";
  allowance.take(record_bytes(text.size()));
  check(::mkdirat(root_.get(), kDraftImage, 0755), "make an image's record");
  base::write_all(
      base::open_at(AT_FDCWD, std::string(kDraftImage) + "/record", O_WRONLY | O_CREAT, 0644).get(), text,
      "an image's record");
  check(::syncfs(root_.get()), "sync the state folder's disk");
}

void LockedStore::sync_folder(const char* name) const {
  check(::fsync(layers::open_folder(root_.get(), name).get()), "sync the store of images");
}

/// Each step is on the disk before the next can name it.
void LockedStore::commit(const Record& record, const std::vector<std::string>& names) const {
  const std::string& digest = record.image.digest;
  if (base::exists_at(AT_FDCWD, kDraftImage)) {
    for (const std::string& layer : record.layers) {
      if (!base::exists_at(AT_FDCWD, layer_path(layer)))
        rename_in_store(draft_path(layer), layer_path(layer));
    }
    sync_folder(layout::kImageLayers);
    rename_in_store(kDraftImage, layout::image_folder(digest));
    sync_folder(layout::kImageRecords);
  }
  for (const std::string& name : names) {
    const std::string link = draft_path("name");
    check(::symlinkat(digest.substr(base::kDigestPrefix.size()).c_str(), root_.get(), link.c_str()),
          "make the name", name);
    rename_in_store(link, layout::name_path(name));
  }
  sync_folder(layout::kImageNames);
}

bool LockedStore::remove_image(const std::string& digest) const {
  const base::Fd record = open_record(digest, O_RDWR);
  struct flock lock{.l_type = F_WRLCK};
  // It is looked at first, as a call that meets this lock takes the image to be gone.
  if (is_in_use(record.get()) || ::fcntl(record.get(), F_OFD_SETLK, &lock) != 0 || is_in_use(record.get()))
    return false;
  rename_in_store(layout::image_folder(digest), kDraftImage);
  layers::remove_tree(root_.get(), kDraftImage);
  return true;
}

std::uint64_t LockedStore::collect() {
  discard_drafts();
  sync_folder(layout::kImageRecords);
  std::set<std::string> needed;
  for (const std::string& hex : names_in(layout::kImageRecords)) {
    const Record record = find(digest_from(hex)).value();
    needed.insert(record.layers.begin(), record.layers.end());
  }
  for (const std::string& name : names_in(layout::kImageNames)) {
    const std::string link = layout::name_path(name);
    if (!base::exists_at(root_.get(), layout::image_folder(target_of(link))))
      check(::unlinkat(root_.get(), link.c_str(), 0), "remove", name);
  }
  std::uint64_t freed = 0;
  for (const std::string& layer : names_in(layout::kImageLayers)) {
    if (needed.contains(layer)) continue;
    freed += layer_bytes(layer);
    rename_in_store(layer_path(layer), draft_path(layer));
    // Otherwise a power cut could bring back a layer that has lost files.
    sync_folder(layout::kImageLayers);
    discard_drafts();
  }
  return freed;
}

Removed LockedStore::remove(const std::string& name) {
  const std::string tagged = base::with_tag(name);
  std::vector<Listing::Image> images = list_images().images;
  const auto has_tag = [&](const Listing::Image& listed) {
    return base::digest_in(name).empty() && std::ranges::count(listed.names, tagged) > 0;
  };
  const bool by_tag = std::ranges::any_of(images, has_tag);
  std::erase_if(images,
                [&](const auto& listed) { return !(by_tag ? has_tag(listed) : is_named(listed, name)); });
  if (images.empty())
    throw Failure(base::Cause::kNotFound, "there is no image " + shown(name) + " to remove");
  if (images.size() > 1) refuse("several images' digests start with " + shown(name));
  if (by_tag && images[0].names.size() > 1) {
    check(::unlinkat(root_.get(), layout::name_path(tagged).c_str(), 0), "remove", name);
    return {};
  }
  if (!remove_image(images[0].image.digest)) {
    throw Failure(base::Cause::kBusy, "the image " + shown(name) +
                                          " is in use: close its sandboxes and delete their snapshots first");
  }
  return {{images[0].image.digest}, collect()};
}

Removed LockedStore::prune(bool all) {
  Removed removed;
  for (const Listing::Image& listed : list_images().images) {
    if ((all || listed.names.empty()) && remove_image(listed.image.digest))
      removed.digests.push_back(listed.image.digest);
  }
  removed.freed_bytes = collect();
  return removed;
}

}  // namespace pinfold::images
