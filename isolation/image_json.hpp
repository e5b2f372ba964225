// A `base::StoredImage` as it is stored: in an image's record, and in those of sandboxes and snapshots.
#pragma once

#include <nlohmann/json.hpp>

#include "base/stored_image.hpp"

namespace pinfold::base {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StoredImage, digest, env, workdir, user, uid, gid, one_owner,
                                   has_workspace_files, covered_links, diff_ids, bytes, added_unix,
                                   entrypoint, cmd)

/// The image in the text of its record.
inline StoredImage image_in_record(std::string_view record) {
  return nlohmann::json::parse(record.substr(record.find('\n') + 1)).get<StoredImage>();
}

}  // namespace pinfold::base
