// Asking init to start a plan's program.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "policy/plan.hpp"
#include "supervisor/sandbox/init_link.hpp"

namespace pinfold::supervisor {

/// Our ends of its pipes. `errors` is empty if the streams are merged, and `input` if it has no stdin. With a
/// terminal all are, as init makes that.
struct Pipes {
  base::Fd input;
  base::Fd output;
  base::Fd errors;
};

/// The files that tell init what to start. Making them copies the command, which may be long.
struct SpawnFiles {
  base::Fd program;
  /// It becomes the program's descriptor 3.
  base::Fd script;
  /// An interpreter's template becomes its descriptor 5.
  std::shared_ptr<const base::Fd> template_image;
};

/// For a `command` or an `argv`. `deny_writes` is the filter for a plan whose writes are denied.
SpawnFiles command_files(const policy::Plan& plan, const base::Filter& deny_writes);
/// For a program that is not the request's own, such as an interpreter with its loader. Any variables in
/// `program` come before the plan's.
SpawnFiles program_files(const policy::Plan& plan, const base::Filter& deny_writes, init::Program program,
                         std::string_view script);

/// Who does a plan's command or transfer, and where.
init::TaskLocation location_of(const policy::Plan& plan);

struct SpawnOptions {
  TtySize tty_size{};
  init::Deadline deadline{};
  // As in `init::Spawn`.
  std::optional<std::uint64_t> most_allocated{};
  bool no_growth = false;
  bool no_allocation = false;
};

/// `channel`, unless it is empty, becomes the program's descriptor 4. Returns nothing if init certainly did
/// not get the request.
std::optional<Pipes> spawn_on(InitLink& init, const policy::Plan& plan, SpawnFiles files,
                              const SpawnOptions& options, base::Fd channel = {});

/// Returns the read end and the write end. The mode lets a command, whose uid is not ours, reopen its end as
/// /dev/stdout.
std::pair<base::Fd, base::Fd> make_pipe();

}  // namespace pinfold::supervisor
