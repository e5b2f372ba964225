// The methods that move files into and out of a lasting sandbox, and those on artifacts.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "supervisor/calls/folder_methods.hpp"
#include "supervisor/calls/streams.hpp"
#include "supervisor/calls/transfer.hpp"

namespace pinfold::supervisor {

/// `file.write`'s parameters. A chunk is counted even if they are wrong, so that the chunks after it find it
/// missing.
struct FileWrite {
  static FileWrite read(Json params);

  // These four are taken from the parameters before any is checked.
  Uploads::Key upload;
  std::optional<std::uint64_t> offset;
  bool more = false;
  bool abort = false;

  protocol::FileWriteParams params{};
  std::optional<Error> error{};
};

class FileMethods {
 public:
  FileMethods(Admission& admission, ChangeMethods& changes, ArtifactStore& artifacts, Queue& queue, Log& log,
              const policy::Shared& policy)
      : transfers_(admission, changes, streams_, log),
        folders_(transfers_, streams_, queue),
        artifacts_(artifacts),
        queue_(queue),
        log_(log),
        policy_(policy) {}

  // Folders and images count against the same bound on streams.
  Streams& streams() { return streams_; }
  FolderMethods& folders() { return folders_; }

  loop::Task<Json> read(Call& call, protocol::FileReadParams params);
  loop::Task<Json> write(Call& call, FileWrite write);

  loop::Task<Json> publish(Call& call, protocol::ArtifactPublishParams params);
  loop::Task<Json> read_artifact(Call& call, protocol::ArtifactReadParams params);
  loop::Task<Json> list_artifacts(Call& call, protocol::Empty params);
  loop::Task<Json> delete_artifact(Call& call, protocol::ArtifactDeleteParams params);

 private:
  struct ArtifactPiece {
    std::string bytes;
    bool eof = false;
  };

  loop::Task<ArtifactPiece> read_artifact_piece(Job& job, const std::string& id, std::uint64_t offset,
                                                std::uint64_t size);
  loop::Task<Json> stream_artifact(Call& call, Job& job, const protocol::ArtifactReadParams& params);

  Streams streams_;
  Transfers transfers_;
  FolderMethods folders_;
  ArtifactStore& artifacts_;
  Queue& queue_;
  Log& log_;
  const policy::Shared& policy_;
};

}  // namespace pinfold::supervisor
