// Drains one of a command's output pipes: into the capture, and if asked to the client and to an artifact.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "supervisor/loop/workers.hpp"
#include "supervisor/run/capture.hpp"
#include "supervisor/run/requester.hpp"
#include "supervisor/run/signs.hpp"
#include "supervisor/store/artifacts.hpp"

namespace pinfold::supervisor {

/// One stream of a command that has ended.
struct Output {
  Capture capture{0, 0};
  std::optional<Artifact> artifact{};
  std::optional<std::string> artifact_error{};
};

class OutputPump {
 public:
  OutputPump(Stream stream, const policy::Plan& plan, Requester& requester, ArtifactStore& store);

  void attach(base::Fd pipe);
  /// Takes bytes that were read from the pipe before it was attached.
  void take(std::string_view bytes);
  /// Resizes a terminal. That is done here and not by init, so that input which follows cannot overtake it.
  void resize(TtySize size) const;

  /// Takes what the pipe holds now, without waiting for an end of file that a stray process could put off.
  /// Returns the pipe if some process still holds its other end.
  base::Fd detach();
  /// Then waits for the stream to be saved.
  loop::Task<Output> finish();
  [[nodiscard]] const Signs& signs() const { return signs_; }
  /// The last few kilobytes, whatever the capture keeps.
  [[nodiscard]] std::string_view ending() const;

 private:
  /// The raw stream on its way to an artifact. A worker has `writer` and `error` while `busy` is set.
  struct Saving {
    std::shared_ptr<ArtifactStore::Writer> writer;
    std::optional<std::string> error;
    std::string waiting;
    bool busy = false;
    loop::Signal changed;
  };

  void resume();
  /// Returns how many bytes it took.
  std::size_t read_once();
  void save_waiting();

  Stream stream_;
  const policy::Plan& plan_;
  Requester& requester_;
  ArtifactStore& store_;
  loop::Watch pipe_;
  bool widened_ = false;
  Capture capture_;
  Signs signs_;
  std::string ending_;
  std::uint64_t bytes_ = 0;
  std::shared_ptr<Saving> saving_;
  std::array<loop::Subscription, 2> subscriptions_;
};

}  // namespace pinfold::supervisor
