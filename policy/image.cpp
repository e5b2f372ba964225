#include "policy/image.hpp"

#include <algorithm>
#include <ranges>

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/utf8.hpp"
#include "policy/place.hpp"

namespace pinfold::policy {
namespace {

/// The operator chose a shared image, and so only what is barred is kept from it. One of the caller's own is
/// held to all that a request is.
bool applies(const Profile& profile, const FoundImage& image, const std::string& variable) {
  return !base::matches_any(variable, profile.env.barred) &&
         (image.shared || base::matches_any(variable, profile.env.passed));
}

/// As a request would name it. An engine runs an image with no USER as root, and a bare uid in group 0.
std::string user_of(const FoundImage& image) {
  if (image.user.empty()) return "root";
  const bool is_number = image.user.find_first_not_of("0123456789") == std::string::npos;
  return is_number ? fmt::format("{}:{}", image.uid, image.gid) : image.user;
}

bool is_images_user(const FoundImage& image, const std::optional<std::string>& user) {
  const bool has_group = image.user.find(':') != std::string::npos;
  return user == user_of(image) || user == image.user || user == fmt::format("{}:{}", image.uid, image.gid) ||
         (!has_group && user == std::to_string(image.uid));
}

void choose_images_user(Plan& plan, bool maps_ids) {
  constexpr std::uint32_t kIdsInASandbox = 65536;
  const FoundImage& image = *plan.stored_image;
  std::optional<std::string>& user = plan.request.user;
  if (std::ranges::count(plan.profile->other_users, plan.backend) == 0) {
    plan.warnings.push_back(
        fmt::format("commands run as sandbox and not as the image's user, {}, which {} does not allow",
                    base::printable(user_of(image)), plan.profile->cite("other_users")));
    return;
  }
  if (!user) user = user_of(image);
  plan.other_users = true;
  // A user's daemon stored the image with that user's id for its USER, so only then are its owners right. But
  // whoever is to write in the host's folders must have that id.
  const bool for_owners = !maps_ids && !image.one_owner && !plan.request.workspace;
  plan.images_user_is_caller =
      (is_images_user(image, user) || for_owners) && image.uid < kIdsInASandbox && image.gid < kIdsInASandbox;
}

void warn_of_what_is_left_out(Plan& plan) {
  const FoundImage& image = *plan.stored_image;
  Texts dropped;
  for (const std::string& variable : image.env) {
    const std::string name = variable.substr(0, variable.find('='));
    if (!applies(*plan.profile, image, name)) dropped.push_back(base::printable(name));
  }
  if (!dropped.empty()) {
    plan.warnings.push_back(
        fmt::format("the image's variables {:.500} are not set, as profile '{}' does not pass them",
                    fmt::format("{}", fmt::join(dropped, ", ")), plan.profile->name));
  }
  for (const std::string& path : image.covered_links) {
    plan.warnings.push_back(
        fmt::format("the image's {:.20} is a link, and the sandbox has a folder there instead: its files are "
                    "only where the link led",
                    base::printable(path)));
  }
  if (image.has_workspace_files && plan.request.workspace) {
    plan.warnings.emplace_back(
        "the image has files of its own in /workspace, and your workspace covers them: to use them, name no "
        "workspace (--no-workspace)");
  }
}

}  // namespace

std::optional<std::string> allowed_image(const Profile& profile, const std::string& name) {
  if (std::ranges::count(profile.images, name) > 0) return name;
  for (const std::string& entry : profile.images) {
    const std::string_view pin = base::digest_in(entry);
    if (base::is_digest(pin) && (pin == base::digest_in(name) ||
                                 base::with_tag(entry.substr(0, entry.find('@'))) == base::with_tag(name)))
      return entry;
  }
  return base::matches_any(name, profile.images) ? std::optional(name) : std::nullopt;
}

void check_may_add(const Profile& profile, bool shared) {
  if (profile.add_images < (shared ? base::AddImages::kShared : base::AddImages::kOwn))
    deny(profile, "add_images",
         shared ? "does not allow changing the shared images" : "does not allow adding images");
}

void check_may_use(const Profile& profile, const FoundImage& image) {
  if (!image.shared && profile.add_images == base::AddImages::kNone)
    deny(profile, "add_images", "does not allow a caller's own images");
}

void use_stored_image(Plan& plan, std::shared_ptr<const FoundImage> image, bool maps_ids) {
  if (!image) return;
  check_may_use(*plan.profile, *image);
  plan.stored_image = std::move(image);
  choose_images_user(plan, maps_ids);
  warn_of_what_is_left_out(plan);
  if (!plan.lasting) add_image_defaults(plan);
}

std::optional<std::string> user_to_lend(const Plan& sandbox) {
  const auto& image = sandbox.stored_image;
  const bool lends = image && image->uid != 0 && is_images_user(*image, sandbox.request.user);
  return lends ? std::optional(user_of(*image)) : std::nullopt;
}

void add_image_defaults(Plan& plan) {
  if (!plan.stored_image) return;
  const FoundImage& image = *plan.stored_image;
  // The host's folder may have no such place, and there is a warning that it covers the image's.
  const bool is_covered = plan.request.workspace && base::is_within(image.workdir, "/workspace");
  if (!plan.request.cwd && !image.workdir.empty() && !is_covered) plan.request.cwd = image.workdir;
  // Of two with one name, the later counts.
  for (const std::string& variable : std::views::reverse(image.env)) {
    const std::string name = variable.substr(0, variable.find('='));
    if (applies(*plan.profile, image, name)) plan.request.env.emplace(name, variable.substr(name.size() + 1));
  }
}

}  // namespace pinfold::policy
