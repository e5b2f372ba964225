#include "isolation/launcher/images_helper.hpp"

#include <grp.h>
#include <linux/capability.h>
#include <sched.h>

#include <ranges>

#include "base/files.hpp"
#include "isolation/filters.hpp"
#include "isolation/images_messages.hpp"
#include "isolation/launcher/image.hpp"
#include "isolation/launcher/layers_helper.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/stored_images.hpp"
#include "isolation/launcher/users.hpp"

namespace pinfold::launcher {
namespace {

using images::Arguments;

/// The sandbox's root and the folder of its scratch folders, with the ids of the store. Each is a
/// mount of its own, from which ".." leads nowhere.
std::pair<base::Fd, base::Fd> mount_views(const Launch& launch, int users) {
  copy_mounts();
  const base::Fd proc = base::open_at(AT_FDCWD, "/proc", O_PATH);
  MountShelf shelf(proc.get());
  const LayerStack layers = own_layers(launch, shelf, users);
  const base::Fd root = Image(launch, shelf, users).mount_to_read(layers);
  const std::vector<base::Fd> parts = layers.find(layout::kScratchPart);
  std::vector<int> lower;
  for (const base::Fd& part : std::views::reverse(parts)) lower.push_back(part.get());
  if (lower.empty()) throw base::Failure(base::Cause::kInvalid, "the sandbox has never been built");
  constexpr std::uint64_t kInert = kReadOnly | kNoSuid | kNoDev | kNoExec;
  return {clone_tree(root.get(), "", kInert),
          clone_tree(shelf.mount_view(lower, launch.shared.privileged).get(), "", kInert)};
}

void become_images_helper(const Launch& launch, bool is_shared) {
  const Shared& shared = launch.shared;
  const bool may_add =
      launch.grant.add_images >= (is_shared ? base::AddImages::kShared : base::AddImages::kOwn);
  const std::string store = store_path(shared, launch.caller, is_shared);
  for (const std::string& path : {shared.setup.stores_dir, store}) {
    if (::mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) throw base::Failure(errno, "mkdir", path);
  }
  std::vector<std::string> words;
  const auto add_word = [&words](std::string_view start, auto number) {
    words.push_back(std::string(start) + std::to_string(number));
  };
  if (may_add) add_word(Arguments::kQuota, shared.setup.image_quota_bytes);
  if (shared.setup.min_free_bytes) add_word(Arguments::kMinFree, *shared.setup.min_free_bytes);
  base::Fd users;
  if (shared.privileged) {
    users = images_user_namespace(base::open_at(AT_FDCWD, "/proc", O_PATH).get());
  } else {
    words.emplace_back(Arguments::kUnmapped);
    become_root_of_own_ids(shared);
  }
  std::pair<base::Fd, base::Fd> views;
  std::vector<int> kept;
  if (launch.request.image && may_add) {
    views = mount_views(launch, users.get());
    add_word(Arguments::kRoot, kept.emplace_back(views.first.get()));
    add_word(Arguments::kScratch, kept.emplace_back(views.second.get()));
  }
  // A caller may always remove images of their own.
  enter_store(store, may_add || !is_shared ? 0 : kReadOnly, users.get());
  if (users) {
    base::check(::setns(users.get(), CLONE_NEWUSER), "enter the user namespace");
    base::check(::setgroups(0, nullptr), "setgroups");
    base::check(::setresgid(0, 0, 0), "setresgid");
    base::check(::setresuid(0, 0, 0), "setresuid");
  }
  // It must read and remove any user's files, and give a file its owner and its set-id bits.
  keep_capabilities({CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_CHOWN, CAP_FSETID});
  exec_helper(shared, kImages, launch.channel, std::move(words), kept, {}, filters::images());
}

}  // namespace

pid_t start_images_helper(const Launch& launch, bool is_shared) {
  const pid_t pid = base::check(::fork(), "fork");
  if (pid == 0) in_child(launch.channel, [&] { become_images_helper(launch, is_shared); });
  return pid;
}

}  // namespace pinfold::launcher
