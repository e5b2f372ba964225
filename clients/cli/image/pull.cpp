#include "clients/cli/image/pull.hpp"

#include <sys/utsname.h>

#include <filesystem>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/sha256.hpp"
#include "clients/cli/image/registries.hpp"

namespace pinfold::image {
namespace {

using nlohmann::json;

constexpr std::size_t kSha256Letters = 64;

struct Reference {
  explicit Reference(const std::string& text) : repository(text.substr(0, text.find('@'))) {
    const std::size_t slash = repository.rfind('/');
    const std::size_t colon = repository.find(':', slash == std::string::npos ? 0 : slash);
    if (slash != std::string::npos) host = repository.substr(0, repository.find('/'));
    // Skopeo refuses a tag beside a digest. Docker ignores it.
    version = text.substr(repository.size() < text.size() ? repository.size() : std::min(colon, text.size()));
    repository.resize(std::min(colon, repository.size()));
  }

  std::string repository;
  /// The first part of the path, which may be a namespace on Docker Hub.
  std::string host;
  /// It is ":TAG", "@DIGEST" or empty.
  std::string version;
};

std::string digest_of(const std::string& bytes) { return "sha256:" + base::sha256_of(bytes); }

std::string blob_name(const std::string& bytes) { return "blobs/sha256/" + base::sha256_of(bytes); }

json parse_manifest(const std::string& text) {
  // An image's text is hostile, and the library copies and compares by recursion.
  json manifest = json::parse(text, [](int depth, json::parse_event_t, json&) { return depth < 16; }, false);
  if (!manifest.is_object())
    throw Error(ErrorCode::kCommandFailed, "the registry's manifest is not a JSON object");
  return manifest;
}

json descriptor_of(const std::string& text) {
  const json manifest = parse_manifest(text);
  const char* const usual = manifest.contains("manifests") ? "application/vnd.oci.image.index.v1+json"
                                                           : "application/vnd.oci.image.manifest.v1+json";
  return {{"mediaType", manifest.value("mediaType", json(usual))},
          {"digest", digest_of(text)},
          {"size", text.size()}};
}

std::string own_architecture() {
  utsname system{};
  ::uname(&system);
  const std::string machine = system.machine;
  if (machine == "x86_64") return "amd64";
  return machine == "aarch64" ? "arm64" : machine;
}

std::uint64_t bytes_in(const std::string& folder) {
  std::uint64_t total = 0;
  std::error_code error;
  for (const auto& file : std::filesystem::directory_iterator(folder, error)) {
    const std::uintmax_t size = file.file_size(error);  // Skopeo may have renamed it meanwhile.
    if (!error) total += size;
  }
  return total;
}

class Pull {
 public:
  Pull(const std::string& reference, bool insecure, Tools& tools)
      : text_(reference),
        reference_(reference),
        insecure_(insecure || is_loopback(reference_.host)),
        skopeo_(need_tool("skopeo", "pulling an image")),
        tools_(tools) {}

  /// Returns the manifest or the index, byte for byte.
  std::string inspect(const std::string& version) {
    return checked({Words{skopeo_, "inspect", "--raw"} + tls_option("--") + Words{location(version)}}).output;
  }

  std::string inspect() { return inspect(reference_.version); }

  /// Skopeo tells a pipe nothing of its progress, so the manifest's sizes are compared with the files'.
  std::optional<std::uint64_t> download_size(const json& top) try {
    json manifest = top;
    for (const json& entry : top.value("manifests", json::array())) {
      const json platform = entry.value("platform", json::object());
      if (platform.value("os", "") != "linux" || platform.value("architecture", "") != own_architecture())
        continue;
      manifest = parse_manifest(inspect("@" + entry.at("digest").get<std::string>()));
      break;
    }
    std::map<std::string, std::uint64_t> sizes;  // A layer that is listed twice is fetched once.
    for (const json& layer : manifest.at("layers")) sizes[layer.at("digest")] = layer.at("size");
    std::uint64_t total = manifest.at("config").at("size");
    for (const auto& [digest, size] : sizes) total += size;
    return total;
  } catch (const json::exception&) {
    return std::nullopt;
  }

  /// The `dir:` transport is the one that converts nothing. Of an index, it gets this machine's image.
  void copy(const std::string& top, bool is_obsolete, const std::string& folder,
            std::function<void()> on_tick) {
    // Naming the digest means that a tag which moves meanwhile cannot mix two images.
    const Words source = is_obsolete ? Words{"--format=v2s2", location(reference_.version)}
                                     : Words{"--preserve-digests", location("@" + digest_of(top))};
    checked({.argv = Words{skopeo_, "copy", "--quiet", "--remove-signatures", "--retry-times=2"} +
                     tls_option("--src-") + source + Words{"dir:" + folder},
             .on_tick = std::move(on_tick)});
  }

 private:
  [[nodiscard]] std::string location(const std::string& version) const {
    return "docker://" + reference_.repository + version;
  }

  /// With no option, skopeo wants TLS unless the caller's registries.conf says otherwise.
  [[nodiscard]] Words tls_option(const std::string& prefix) const {
    return insecure_ ? Words{prefix + "tls-verify=false"} : Words{};
  }

  ToolOutcome checked(const ToolRun& run) {
    ToolOutcome outcome = tools_.run(run);
    if (outcome.ok) return outcome;
    const std::string what = "skopeo could not pull " + text_;
    if (outcome.mentions({"invalid reference format", "invalid checksum digest"}))
      throw outcome.error(ErrorCode::kInvalidRequest, what, "Write it as [HOST/]NAME[:TAG][@sha256:DIGEST].");
    if (outcome.mentions({"manifest unknown", "name unknown", "no image found in"}))
      throw outcome.error(ErrorCode::kNotFound, what);
    std::string_view remedy;
    if (outcome.mentions({"unauthorized", "access to the resource is denied"}))
      remedy = "Check the name. If the image is private, log in with `skopeo login` or `docker login`.";
    if (outcome.mentions({"HTTP response to HTTPS client", "x509:"}))
      remedy = "If you trust the network between you and this registry, pass --insecure.";
    throw outcome.error(ErrorCode::kCommandFailed, what, remedy);
  }

  std::string text_;
  Reference reference_;
  bool insecure_;
  std::string skopeo_;
  Tools& tools_;
};

/// `top` is the index or the manifest that the reference names, and `manifest` that of the blobs in `folder`.
Archive layout_of(const std::string& top, const std::string& manifest, const std::string& folder) {
  Archive archive;
  archive.add_text("oci-layout", R"({"imageLayoutVersion":"1.0.0"})");
  archive.add_text("index.json",
                   json{{"schemaVersion", 2}, {"manifests", json::array({descriptor_of(top)})}}.dump());
  archive.add_text(blob_name(top), top);
  if (manifest != top) archive.add_text(blob_name(manifest), manifest);
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    const std::string name = file.path().filename();
    if (name.size() == kSha256Letters) archive.add_file("blobs/sha256/" + name, file.path());
  }
  archive.end_members();
  return archive;
}

}  // namespace

std::string plain_reference(const std::string& reference) {
  constexpr std::string_view kTransport = "docker://";
  return reference.substr(reference.starts_with(kTransport) ? kTransport.size() : 0);
}

Archive pull(const std::string& reference, bool insecure, Tools& tools, Progress& progress) {
  tools.stand_in_for_runtime_folder();
  Pull pull(reference, insecure, tools);
  const std::string top = pull.inspect();
  const json described = parse_manifest(top);
  // Docker's first format has no configuration, so it must be converted, and its digest is lost.
  const bool is_obsolete = described.contains("fsLayers");
  const auto total = progress.is_shown() ? pull.download_size(described) : std::nullopt;
  const std::string folder = tools.scratch().path() + "/pulled";
  pull.copy(top, is_obsolete, folder, [&] {
    progress.advance("download", std::min(bytes_in(folder), total.value_or(UINT64_MAX)), total);
  });
  const std::string manifest = base::read_file(AT_FDCWD, folder + "/manifest.json");
  Archive archive = layout_of(is_obsolete ? manifest : top, manifest, folder);
  archive.source = "docker://" + reference;
  return archive;
}

}  // namespace pinfold::image
