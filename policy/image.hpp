// Which images a profile allows, and how a stored image's ENV, WORKDIR and USER apply within it.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "policy/plan.hpp"

namespace pinfold::policy {

/// The name to look for: `name`, or the profile's entry that pins it to a digest. Nothing if it is not
/// allowed.
std::optional<std::string> allowed_image(const Profile& profile, const std::string& name);

/// Throws unless the profile's callers may change that store.
void check_may_add(const Profile& profile, bool shared);
void check_may_use(const Profile& profile, const FoundImage& image);

/// Finishes the plan of a new sandbox, fresh or lasting, whose image has turned out to be in a store. It does
/// nothing if `image` is null. Only a root daemon `maps_ids`.
void use_stored_image(Plan& plan, std::shared_ptr<const FoundImage> image, bool maps_ids);
/// A borrowed handle has the image's USER if the sandbox has, unless that is root.
std::optional<std::string> user_to_lend(const Plan& sandbox);
/// Gives a call the image's WORKDIR and variables, where nothing else has set them.
void add_image_defaults(Plan& plan);

}  // namespace pinfold::policy
