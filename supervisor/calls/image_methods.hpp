// The methods on the stores of images.
#pragma once

#include <string>
#include <vector>

#include "supervisor/calls/admission.hpp"
#include "supervisor/calls/streams.hpp"
#include "supervisor/sandbox/images_link.hpp"

namespace pinfold::supervisor {

class ImageMethods {
 public:
  /// `unavailable` says why the state folder cannot hold layers, if it cannot.
  ImageMethods(Helpers& helpers, Registry& registry, Streams& streams, Queue& queue, Log& log,
               const policy::Shared& policy, std::string unavailable)
      : helpers_(helpers),
        registry_(registry),
        streams_(streams),
        queue_(queue),
        log_(log),
        policy_(policy),
        unavailable_(std::move(unavailable)) {}

  loop::Task<Json> import(Call& call, protocol::ImageImportParams params);
  loop::Task<Json> save(Call& call, protocol::ImageSaveParams params);
  loop::Task<Json> send(Call& call, protocol::ImageExportParams params);
  loop::Task<Json> list(Call& call, protocol::ImageListParams params);
  loop::Task<Json> remove(Call& call, protocol::ImageRemoveParams params);
  loop::Task<Json> prune(Call& call, protocol::ImagePruneParams params);

 private:
  /// What a call changes, and what its record says beside that.
  struct Change {
    const char* method;
    launcher::OpenImages store;
    Json details;
  };

  [[nodiscard]] const policy::Profile& profile_of(const Call& call,
                                                  const std::optional<std::string>& name) const;
  loop::Task<std::shared_ptr<ImagesLink>> open(Job& job, const launcher::OpenImages& store);
  /// Has a helper prepare the image, records it, and only then has it put in the store.
  loop::Task<Json> add(Call& call, Job& job, const Change& change, const std::string& name,
                       images::Request request, int stream);
  loop::Task<Json> remove_some(Call& call, Change change, images::Request request);

  Helpers& helpers_;
  Registry& registry_;
  Streams& streams_;
  Queue& queue_;
  Log& log_;
  const policy::Shared& policy_;
  std::string unavailable_;
};

}  // namespace pinfold::supervisor
