// An image's configuration: its ENV, WORKDIR and USER, and the digests of its layers.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "base/stored_image.hpp"

namespace pinfold::images {

/// This machine's, by the name that images use.
#ifdef __aarch64__
inline constexpr const char* kArchitecture = "arm64";
#else
inline constexpr const char* kArchitecture = "amd64";
#endif

/// JSON from an archive. Deep nesting is refused, as copying or comparing it would recurse.
nlohmann::json parse_document(std::string_view text);

/// Fills in all that the configuration says, and adds to `notices`.
base::StoredImage read_config(const std::string& text, std::vector<std::string>& notices);
/// A configuration for an image that came with none.
std::string config_for(const base::StoredImage& image);

/// Sets the image's `uid` and `gid` from its `user`, given the text of its account files.
void find_ids(base::StoredImage& image, const std::string& passwd, const std::string& group);

}  // namespace pinfold::images
