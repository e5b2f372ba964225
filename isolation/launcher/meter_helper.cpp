#include "isolation/launcher/meter_helper.hpp"

#include <sched.h>
#include <sys/capability.h>

#include <functional>
#include <memory>

#include "base/codec.hpp"
#include "base/files.hpp"
#include "isolation/filters.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/renewal.hpp"
#include "isolation/launcher/users.hpp"

namespace pinfold::launcher {
namespace {

using base::check;

/// The meter must read folders of any mode, and see which files the sandbox's processes have open or mapped.
/// Its filter refuses every other use of these. Under a user's daemon they count only in the sandbox's user
/// namespace. A daemon in a container may lack some, and the meter then sees less.
void keep_only_reading(bool privileged) {
  const std::unique_ptr<void, int (*)(void*)> owner(::cap_get_proc(), ::cap_free);
  auto* const capabilities = static_cast<cap_t>(owner.get());
  const auto is_held = [capabilities](cap_value_t capability) {
    cap_flag_value_t held = CAP_CLEAR;
    return ::cap_get_flag(capabilities, capability, CAP_PERMITTED, &held) == 0 && held == CAP_SET;
  };
  std::vector<cap_value_t> kept{is_held(CAP_DAC_READ_SEARCH) ? CAP_DAC_READ_SEARCH : CAP_DAC_OVERRIDE,
                                CAP_SYS_PTRACE, CAP_CHECKPOINT_RESTORE};
  std::erase_if(kept, std::not_fn(is_held));
  keep_capabilities(kept, privileged ? std::optional(kMeterId) : std::nullopt);
}

void become_meter(const Launch& launch, int sandbox) {
  if (!launch.shared.privileged) {
    // A user can copy a mount only in a mount namespace of that user's own.
    check(::setns(sandbox, CLONE_NEWUSER), "enter the sandbox's user namespace");
    check(::unshare(CLONE_NEWNS), "copy the host's mounts");
  }
  std::vector<base::Fd> passed;
  passed.push_back(base::memory_file(base::encode(filters::meter())));
  for (const auto* stack : {&launch.request.own_layers, &launch.request.staged_layers}) {
    if (stack->empty()) continue;
    // Each is the root of a mount, so that ".." does not lead to other layers.
    passed.push_back(clone_tree(AT_FDCWD, launch.shared.setup.layers_dir + "/" + stack->back(),
                                kReadOnly | kNoSuid | kNoDev | kNoExec));
  }
  if (launch.request.kind == Kind::kDocker) {
    enter_container(launch, base::open_at(AT_FDCWD, "/proc", O_PATH).get(), sandbox);
  } else {
    check(::setns(sandbox, CLONE_NEWNS), "enter the sandbox's mounts");
  }
  keep_only_reading(launch.shared.privileged);
  std::vector<int> kept;
  std::vector<std::string> arguments;
  arguments.reserve(passed.size());
  for (const base::Fd& file : passed) arguments.push_back(std::to_string(kept.emplace_back(file.get())));
  exec_helper(launch.shared, kMeter, launch.channel, std::move(arguments), kept);
}

}  // namespace

pid_t start_meter(const Launch& launch, int sandbox) {
  const pid_t pid = check(::fork(), "fork");
  if (pid != 0) return pid;
  in_child(launch.channel, [&] { become_meter(launch, sandbox); });
}

}  // namespace pinfold::launcher
