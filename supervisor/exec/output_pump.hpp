// Drains one of a command's output pipes: into the capture, and if asked to the client and to an artifact.
#pragma once

#include <optional>
#include <string>

#include "supervisor/artifacts/store.hpp"
#include "supervisor/exec/requester.hpp"
#include "supervisor/loop/loop.hpp"
#include "supervisor/output/capture.hpp"
#include "supervisor/output/signs.hpp"

namespace pinfold::supervisor {

class OutputPump {
 public:
  struct Output {
    Captured captured;
    std::optional<Artifact> artifact;
    std::optional<std::string> artifact_error;
    /// The pipe, if some process still holds its other end.
    base::Fd still_open;
    Signs signs;
  };

  OutputPump(Stream stream, const policy::Plan& plan, Requester& requester, ArtifactStore& store);

  void attach(base::Fd pipe);
  /// Of a terminal. Done here and not by init, so that input which follows cannot overtake it.
  void resize(TtySize size) const;
  /// Goes on after the client has caught up.
  void resume();
  /// Takes what the pipe holds now, without waiting for an end of file that a stray process could put off.
  Output finish();

 private:
  /// How many bytes it took.
  std::size_t read_once();
  void save(std::string_view bytes);
  void commit(Output& output);

  Stream stream_;
  const policy::Plan& plan_;
  Requester& requester_;
  ArtifactStore& store_;
  loop::Watch pipe_;
  bool widened_ = false;
  Capture capture_{0, 0};
  Signs signs_;
  std::optional<ArtifactStore::Writer> saved_;
  std::optional<std::string> save_error_;
};

}  // namespace pinfold::supervisor
