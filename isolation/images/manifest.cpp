#include "isolation/images/manifest.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

#include <nlohmann/json.hpp>

#include "isolation/changes/hash.hpp"
#include "isolation/images/settings.hpp"
#include "isolation/images/tar.hpp"

namespace pinfold::images {
namespace {

using nlohmann::json;

/// Picks one of an archive's images. `names_of` lists what the archive calls each, and the member `identity`
/// tells one image from another.
const json& choose_by_name(const json& images, const std::string& name, const char* identity,
                           const auto& names_of) {
  if (!images.is_array() || images.empty()) refuse("the archive lists no image");
  const std::string wanted = base::with_tag(name);
  // The best way to match is first. A tool may have put its registry before the name, and a layout may give
  // only the tag.
  const std::array<std::function<bool(const std::string&)>, 3> ways{
      [&](const std::string& has) { return has == wanted; },
      [&](const std::string& has) { return has.ends_with("/" + wanted); },
      [&](const std::string& has) { return wanted.ends_with(":" + has); }};
  const auto only_one = [identity](const std::vector<const json*>& some) {
    return !some.empty() && std::ranges::all_of(some, [&](const json* one) {
      return one->at(identity) == some[0]->at(identity);
    });
  };
  std::vector<const json*> all;
  for (const json& image : images) all.push_back(&image);
  if (only_one(all)) return images.front();
  for (const auto& matches : ways) {
    std::vector<const json*> found;
    std::ranges::copy_if(all, std::back_inserter(found),
                         [&](const json* image) { return std::ranges::any_of(names_of(*image), matches); });
    if (only_one(found)) return *found[0];
    if (!found.empty()) break;
  }
  std::string known;
  for (const json& image : images) {
    for (const std::string& has : names_of(image)) {
      if (known.size() < 1000) known += (known.empty() ? ": use one of " : ", ") + shown(has);
    }
  }
  refuse("the archive has several images, and " + shown(wanted) + " does not pick one" + known);
}

class OciLayout {
 public:
  explicit OciLayout(const Members& members) : members_(members) {}

  Manifest find(const json& index, const std::string& name) {
    constexpr int kMostIndexes = 8;
    const json& listed = index.at("manifests");
    const bool has_names =
        std::ranges::any_of(listed, [](const json& one) { return !names_of(one).empty(); });
    json document =
        read_document(has_names || listed.size() < 2 ? choose_by_name(listed, name, "digest", names_of)
                                                     : for_this_machine(listed));
    for (int depth = 0; document.contains("manifests") && depth < kMostIndexes; ++depth)
      document = read_document(for_this_machine(document.at("manifests")));
    found_.config = read_blob(document.at("config"));
    for (const json& layer : document.at("layers"))
      found_.layers.push_back({find_blob(layer), layer.at("digest")});
    return found_;
  }

 private:
  /// Where there is the first, the second is only a tag, which other images may have too.
  static std::vector<std::string> names_of(const json& descriptor) {
    for (const char* key : {"io.containerd.image.name", "org.opencontainers.image.ref.name"}) {
      if (descriptor.contains("annotations") && descriptor.at("annotations").contains(key))
        return {descriptor.at("annotations").at(key).get<std::string>()};
    }
    return {};
  }

  static const json& for_this_machine(const json& descriptors) {
    for (const json& descriptor : descriptors) {
      if (!descriptor.contains("platform")) {
        if (descriptors.size() == 1) return descriptor;
      } else if (const json& platform = descriptor.at("platform");
                 platform.value("os", "") == "linux" && platform.value("architecture", "") == kArchitecture) {
        return descriptor;
      }
    }
    refuse(std::string("the archive's index has no image for linux/") + kArchitecture);
  }

  [[nodiscard]] Range find_blob(const json& descriptor) const {
    const std::string digest = descriptor.at("digest");
    if (!base::is_digest(digest))
      refuse("the archive names " + shown(digest) + ", which is no SHA-256 digest");
    const auto range = members_.find("blobs/sha256/" + digest.substr(base::kDigestPrefix.size()));
    if (!range) refuse("the archive lacks " + digest);
    if (descriptor.value("size", range->size) != range->size)
      refuse("the archive is damaged: the size of " + digest + " is not the one that goes with that digest");
    return *range;
  }

  [[nodiscard]] std::string read_blob(const json& descriptor) const {
    std::string text = members_.read(find_blob(descriptor));
    const std::string digest = descriptor.at("digest");
    if (digest_of(text) != digest) refuse("the archive is damaged: " + digest + " does not match its digest");
    return text;
  }

  json read_document(const json& descriptor) {
    json document = parse_document(read_blob(descriptor));
    found_.digests.push_back(descriptor.at("digest"));
    return document;
  }

  const Members& members_;
  Manifest found_;
};

/// `docker save` names a file by its digest, but for an older engine's layers. Empty if this is no such name.
std::string digest_in_file_name(const std::string& path) {
  const std::string stem = std::filesystem::path(path).stem();
  return base::is_hex_hash(stem) ? std::string(base::kDigestPrefix) + stem : "";
}

Manifest find_in_docker_archive(const Members& members, const json& images, const std::string& name) {
  const json& image = choose_by_name(images, name, "Config", [](const json& one) {
    return one.contains("RepoTags") && one.at("RepoTags").is_array()
               ? one.at("RepoTags").get<std::vector<std::string>>()
               : std::vector<std::string>();
  });
  const auto range_of = [&members](const std::string& path) {
    const std::optional<Range> range = members.find(path);
    if (!range) refuse("the archive lacks " + shown(path));
    return *range;
  };
  const std::string config = image.at("Config");
  Manifest manifest{members.read(range_of(config))};
  const std::string stated = digest_in_file_name(config);
  if (!stated.empty() && stated != digest_of(manifest.config))
    refuse("the archive is damaged: its configuration does not match its digest, " + stated);
  for (const json& layer : image.at("Layers")) manifest.layers.push_back({range_of(layer), ""});
  return manifest;
}

/// Null unless it is Docker's, as a root file system may have a manifest.json of its own.
json docker_manifest_in(const Members& members) {
  const std::optional<Range> range = members.find("manifest.json");
  if (!range) return nullptr;
  const std::string text = members.read(*range);
  const bool is_dockers =
      text.find("\"Config\"") != std::string::npos && text.find("\"Layers\"") != std::string::npos;
  return is_dockers ? parse_document(text) : nullptr;
}

}  // namespace

std::string digest_of_spool(const Spool& spool) {
  changes::Sha256 hash;
  const Source source = read_range(spool.file.get(), 0, spool.size);
  for (std::string_view piece; !(piece = source()).empty(); await_input(-1, 0)) hash.update(piece);
  return std::string(base::kDigestPrefix) + changes::hex_of(hash.finish());
}

Manifest find_manifest(const Spool& spool, const std::string& name) try {
  const Members members(spool);
  if (members.find("oci-layout")) {
    const std::optional<Range> index = members.find("index.json");
    if (!index) refuse("the archive is an OCI layout with no index.json");
    return OciLayout(members).find(parse_document(members.read(*index)), name);
  }
  if (const json images = docker_manifest_in(members); !images.is_null())
    return find_in_docker_archive(members, images, name);
  return {config_for({.diff_ids = {digest_of_spool(spool)}}), {{{0, spool.size}, ""}}};
} catch (const json::exception& error) {
  refuse("the archive's manifest is malformed: " + shown(error.what()));
}

}  // namespace pinfold::images
