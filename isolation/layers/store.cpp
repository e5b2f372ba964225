#include "isolation/layers/store.hpp"

#include <sys/random.h>

#include <charconv>
#include <cstdio>
#include <ranges>

#include "base/files.hpp"
#include "isolation/layer_layout.hpp"
#include "isolation/layers/stack_builder.hpp"
#include "isolation/layers/tree.hpp"

namespace pinfold::layers {
namespace {

using base::check;
using base::Failure;

constexpr const char* kBoot = "boot";
constexpr const char* kSynced = "synced";
constexpr const char* kDamaged = "damaged";

std::optional<std::string> value_of(int folder, const std::string& path) try {
  return base::read_link(folder, path);
} catch (const Failure& failure) {
  if (failure.os_error() != ENOENT) throw;
  return std::nullopt;
}

void erase_value(int folder, const std::string& path) {
  if (::unlinkat(folder, path.c_str(), 0) != 0 && errno != ENOENT) throw Failure(errno, "remove", path);
}

/// For a moment there is no value, which is the safe reading of "boot" and of "synced".
void set_value(int folder, const std::string& path, const std::string& value) {
  erase_value(folder, path);
  check(::symlinkat(value.c_str(), folder, path.c_str()), "make", path);
}

std::optional<std::uint64_t> synced_bytes(int folder, const std::string& layer) {
  const std::string text = value_of(folder, layer + "/" + kSynced).value_or("");
  std::uint64_t bytes = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), bytes).ec != std::errc{}) return std::nullopt;
  return bytes;
}

std::string new_trash_name() {
  std::uint64_t bits = 0;
  check(::getrandom(&bits, sizeof bits, 0), "getrandom");
  return kTrashPrefix + std::to_string(bits);
}

}  // namespace

Store::Store(int folder, bool durable, std::string boot, std::optional<std::uint64_t> min_free_bytes,
             Marks& marks)
    : folder_(folder),
      durable_(durable),
      boot_(std::move(boot)),
      marks_(marks),
      copier_(folder, min_free_bytes, marks),
      old_trash_(base::list_folder(folder)) {
  std::erase_if(old_trash_, [](const std::string& name) { return !name.starts_with(kTrashPrefix); });
}

bool Store::same_boot() const { return value_of(folder_, kBoot) == boot_; }

std::vector<Listing::Layer> Store::load(const std::string& own_prefix) {
  const bool rebooted = !same_boot();
  std::vector<Listing::Layer> layers;
  for (const std::string& name : base::list_folder(folder_)) {
    if (!layout::is_layer_name(name) || name.substr(name.find('-') + 1).starts_with(own_prefix)) continue;
    Listing::Layer layer{name, value_of(folder_, name + "/" + kDamaged).has_value(),
                         synced_bytes(folder_, name)};
    if (rebooted && !layer.bytes && !std::exchange(layer.damaged, true)) {
      set_value(folder_, name + "/" + kDamaged, boot_);
      sync_marks(name);
    }
    layers.push_back(std::move(layer));
  }
  // This need not be synced: if the machine stops again, the boot is another one whatever is here.
  if (rebooted) set_value(folder_, kBoot, boot_);
  return layers;
}

void Store::sweep() const {
  std::optional<Failure> first;
  for (const std::string& name : old_trash_) {
    try {
      remove_tree(folder_, name);
    } catch (const Failure& failure) {
      if (!first) first = failure;
    }
  }
  if (first) throw Failure(*first);
}

void Store::remove(const std::string& layer) {
  const std::string trash = new_trash_name();
  // On a full disk even a new name may find no room.
  const bool renamed = ::renameat(folder_, layer.c_str(), folder_, trash.c_str()) == 0;
  if (!renamed) erase_value(folder_, layer + "/" + kSynced);
  remove_tree(folder_, renamed ? trash : layer);
}

void Store::build(const Build& request) {
  if (base::exists_at(folder_, request.layer)) return;  // The last helper died before it could say so.
  std::vector<base::Fd> newest_first;
  for (const std::string& name : std::views::reverse(request.stack)) {
    // A layer that was never mounted is not on the disk, and is as good as an empty one.
    if (base::Fd layer = find_folder(folder_, name)) newest_first.push_back(std::move(layer));
  }
  const std::string draft = new_trash_name();
  try {
    check(::mkdirat(folder_, draft.c_str(), 0700), "make a layer");
    build_layer(newest_first, open_folder(folder_, draft).get(), request.sealed, copier_, marks_);
    if (request.damaged) set_value(folder_, draft + "/" + kDamaged, boot_);
    const std::scoped_lock lock(naming_);
    check(::renameat(folder_, draft.c_str(), folder_, request.layer.c_str()), "name a layer");
  } catch (const std::exception&) {
    remove_tree(folder_, draft);
    throw;
  }
}

std::uint64_t Store::begin_sync(const std::string& layer) {
  const std::scoped_lock lock(naming_);
  return wanted_.emplace(layer, ++last_begun_).first->second;
}

void Store::sync_disk(std::uint64_t number) {
  if (!durable_ || last_synced_ >= number) return;
  const std::scoped_lock lock(syncing_);
  if (last_synced_ >= number) return;
  const std::uint64_t covered = last_begun_;
  check(::syncfs(folder_), "sync the state folder's disk");
  last_synced_ = covered;
}

/// They are moved out first, because once the sync is no longer wanted the layer may be mounted again.
void Store::remove_work_folders(const std::string& layer, std::uint64_t number) {
  const base::Fd folder = open_folder(folder_, layer);
  for (const std::string& name : base::list_folder(folder.get())) {
    if (!name.starts_with("work-")) continue;
    const std::string trash = new_trash_name();
    {
      const std::scoped_lock lock(naming_);
      if (!wanted_.contains({layer, number})) return;
      if (::renameat(folder.get(), name.c_str(), folder_, trash.c_str()) != 0) continue;
    }
    remove_tree(folder_, trash);
  }
}

std::optional<std::uint64_t> Store::mark_synced(const std::string& layer, std::uint64_t number) {
  std::optional<std::uint64_t> bytes;
  try {
    sync_disk(number);
    if (base::exists_at(folder_, layer)) {
      remove_work_folders(layer, number);
      bytes = measure_tree(folder_, layer);
    }
  } catch (const std::exception&) {
    const std::scoped_lock lock(naming_);
    if (wanted_.erase({layer, number}) > 0) throw;
  }
  const std::scoped_lock lock(naming_);
  if (wanted_.erase({layer, number}) == 0) return std::nullopt;
  if (bytes && synced_bytes(folder_, layer) != bytes)
    set_value(folder_, layer + "/" + kSynced, std::to_string(*bytes));
  return bytes.value_or(0);
}

void Store::mark_unsynced(const std::string& layer) {
  const std::scoped_lock lock(naming_);
  std::erase_if(wanted_, [&layer](const auto& sync) { return sync.first == layer; });
  erase_value(folder_, layer + "/" + kSynced);
}

void Store::sync_marks(const std::string& layer) const {
  const base::Fd folder = find_folder(folder_, layer);
  if (durable_ && folder) check(::fsync(folder.get()), "sync the layer", layer);
}

}  // namespace pinfold::layers
