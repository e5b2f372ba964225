#include "isolation/launcher/stored_images.hpp"

#include <algorithm>

#include "base/bounds.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "isolation/image_layout.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/paths.hpp"

namespace pinfold::launcher {
namespace {

using base::Cause;
using base::Failure;

/// Empty if nothing has been added to it.
base::Fd open_store(const std::string& path) {
  base::Fd store(::open(path.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!store && errno != ENOENT) throw Failure(errno, "open the store of images");
  return store;
}

/// The digest that a link in "names" gives. Empty if there is none.
std::string digest_at(int store, const std::string& path) {
  const base::Fd link = name_of(path).size() <= NAME_MAX ? find_under(store, path) : base::Fd();
  if (!link) return "";
  const std::string digest = std::string(base::kDigestPrefix) + base::read_link(link.get(), "");
  base::codec::require(base::is_digest(digest));
  return digest;
}

/// A pattern such as "team/*" also matches "team/any@DIGEST", which must not give every image.
bool may_name_by_digest(int store, const Grant& grant, const std::string& name, const std::string& digest) {
  const std::size_t at = name.find('@');
  return at == std::string::npos || std::ranges::count(grant.images, name) > 0 ||
         base::matches_any(name.substr(at + 1), grant.images) ||
         digest_at(store, layout::name_path(name)) == digest ||
         digest_at(store, layout::lookup_path(name.substr(0, at))) == digest;
}

/// Empty if there is none. It never waits, whatever is there.
base::Fd open_record(int store, const std::string& digest) {
  const base::Fd folder = find_under(store, layout::image_folder(digest));
  if (!folder) return {};
  base::Fd record(::openat(folder.get(), name_of(layout::record_path(digest)).c_str(),
                           O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC));
  if (!record && errno != ENOENT) throw Failure(errno, "open the record of", digest);
  base::codec::require(!record || S_ISREG(base::status_of(record.get()).st_mode));
  return record;
}

base::Fd open_layers_dir(const Launch& launch) {
  return base::open_at(AT_FDCWD, launch.shared.setup.layers_dir, O_PATH | O_DIRECTORY | O_NOFOLLOW);
}

/// Whether an earlier build of the sandbox, or of the one that it was forked from, had that image.
bool had_image(const Launch& launch, int record) {
  if (launch.request.own_layers.empty()) return false;
  const base::Fd pin =
      find_under(open_layers_dir(launch).get(), launch.request.own_layers[0] + "/" + layout::kImagePin);
  return pin && same_file(pin.get(), record);
}

}  // namespace

std::string store_path(const Shared& shared, const base::Caller& caller, bool is_shared) {
  return shared.setup.stores_dir + "/" + (is_shared ? layout::kSharedStore : std::to_string(caller.uid));
}

const Grant& find_grant_for_images(const Grants& grants, const base::Caller& caller,
                                   const std::string& profile) {
  const auto found = std::ranges::find_if(grants, [&](const Grant& grant) {
    return grant.profile == profile && grant.kind == Kind::kNamespace && grant.callers.includes(caller);
  });
  if ((::geteuid() != 0 && caller.uid != ::geteuid()) || found == grants.end())
    throw Failure(Cause::kDenied, "images are for the namespace back end, which the profile does not allow");
  return *found;
}

base::Fd lock_image(const std::string& store, const Grant& grant, const std::string& name) {
  base::codec::require(base::is_image_name(name) && base::matches_any(name, grant.images));
  const base::Fd folder = open_store(store);
  const std::string digest = folder ? digest_at(folder.get(), layout::lookup_path(name)) : "";
  if (digest.empty() || !may_name_by_digest(folder.get(), grant, name, digest)) return {};
  base::Fd record = open_record(folder.get(), digest);
  struct flock lock{.l_type = F_RDLCK};
  // Either means that it is being removed.
  if (!record || ::fcntl(record.get(), F_OFD_SETLK, &lock) != 0 ||
      base::status_of(record.get()).st_nlink == 0)
    return {};
  return record;
}

std::vector<std::string> layers_of_image(const Launch& launch) {
  const std::string& name = launch.request.image.value();
  const auto& [digest, is_shared] = launch.request.stored_image.value();
  const base::Fd store = open_store(store_path(launch.shared, launch.caller, is_shared));
  const base::Fd record = store ? open_record(store.get(), digest) : base::Fd();
  if (!record) throw Failure(Cause::kHost, "the image " + name + " is no longer in the store");
  const bool is_named = digest_at(store.get(), layout::lookup_path(name)) == digest;
  // A name may move on while a sandbox lasts, and a caller can give any name to an image of their own.
  const bool name_is_settled = had_image(launch, record.get()) || (!is_shared && !launch.request.rescue);
  if (!(is_named && may_name_by_digest(store.get(), launch.grant, name, digest)) &&
      !(name_is_settled && (is_named || base::digest_in(name).empty())))
    throw Failure(Cause::kBusy, "the image " + name + " has been replaced: try again");

  const std::string text = base::read_all(record.get(), "an image's record", layout::kMaxImageRecordBytes);
  std::vector<std::string> layers = base::split(text.substr(0, text.find('\n')), ' ');
  base::codec::require(!layers.empty() && layers.size() <= layout::kMaxImageLayers &&
                       std::ranges::all_of(layers, base::is_hex_hash));
  return layers;
}

void pin_image(const Launch& launch) {
  if (launch.request.own_layers.empty()) return;
  const auto& [digest, is_shared] = launch.request.stored_image.value();
  const base::Fd store = open_store(store_path(launch.shared, launch.caller, is_shared));
  const std::string path = layout::record_path(digest);
  if (::linkat(open_under(store.get(), parent_of(path)).get(), name_of(path).c_str(),
               open_under(open_layers_dir(launch).get(), launch.request.own_layers.back()).get(),
               layout::kImagePin, 0) != 0 &&
      errno != EEXIST)
    throw Failure(errno, "keep the image in use");
}

}  // namespace pinfold::launcher
