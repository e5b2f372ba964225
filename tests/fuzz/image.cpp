// What a caller sends as an image: the archive, its manifests, its configuration and its layers' entries.
#include <unistd.h>

#include "base/files.hpp"
#include "isolation/images/manifest.hpp"
#include "isolation/images/settings.hpp"
#include "tests/fuzz/target.hpp"

namespace pinfold::fuzz {
namespace {

void read_image(std::string_view archive) {
  const images::Spool spool{base::memory_file(archive), archive.size()};
  const images::Manifest manifest = images::find_manifest(spool, "a");
  std::vector<std::string> notices;
  must(base::is_digest(images::read_config(manifest.config, notices).digest));
  for (const images::Manifest::Layer& layer : manifest.layers) {
    images::Reader tar(images::Reader::Kind::kTar,
                       images::read_range(spool.file.get(), layer.range.offset, layer.range.size), "a layer");
    while (const auto entry = tar.next()) {
      for (std::string_view piece; !(piece = tar.read()).empty();) must(piece.size() <= archive.size());
    }
  }
}

std::string tar_of(const std::vector<std::pair<std::string, std::string>>& files) {
  std::string archive;
  images::Writer writer([&archive](std::string_view bytes) { archive += bytes; });
  for (const auto& [name, content] : files)
    writer.add({name, {.mode = S_IFREG | 0644}, content.size()}, base::memory_file(content).get());
  writer.finish();
  return archive;
}

void run_image(std::string_view input) {
  // The helper's stdin is its channel, and it gives up if that is closed.
  base::check(::dup2(base::open_at(AT_FDCWD, "/dev/null", O_RDONLY).get(), STDIN_FILENO), "dup2");
  const std::string text(input);
  // A tar header has a checksum, which few changes get past. So the input also stands for each document.
  for (const std::string& archive :
       {text, tar_of({{"manifest.json", text}, {"c", "{}"}}),
        tar_of({{"oci-layout", ""}, {"index.json", text}}),
        tar_of({{"manifest.json", R"([{"Config":"c","Layers":[]}])"}, {"c", text}})}) {
    try {
      read_image(archive);
    } catch (const base::Failure& failure) {
      must(failure.cause() == base::Cause::kInvalid);
    }
  }
  try {
    base::StoredImage image{.user = text.substr(0, text.find('\n'))};
    images::find_ids(image, text, text);
  } catch (const base::Failure& failure) {
    must(failure.cause() == base::Cause::kInvalid);
  }
}

std::vector<std::string> image_seeds() {
  const std::string digest = "sha256:" + std::string(64, 'a');
  return {tar_of({{"etc/.wh.gone", ""}, {std::string(120, 'n'), "content"}}),
          R"([{"Config":"c","RepoTags":["a:latest"],"Layers":["c"]},{"Config":"d","Layers":[]}])",
          R"({"manifests":[{"mediaType":"application/vnd.oci.image.manifest.v1+json","size":2,"digest":")" +
              digest + R"(","platform":{"os":"linux","architecture":"amd64"}}]})",
          images::config_for(
              {.env = {"A=b"}, .workdir = "/w", .user = "u:g", .diff_ids = {digest}, .cmd = {"sh"}}),
          "ann:staff\nann:x:1000:100::/home/ann:/bin/sh\nstaff:x:50:ann\n"};
}

}  // namespace

const Target kImage{"image", run_image, image_seeds};

}  // namespace pinfold::fuzz
