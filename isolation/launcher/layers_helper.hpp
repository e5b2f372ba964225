// Starting pinfold-layers, which looks after the store of layers, and what the launcher itself does there.
#pragma once

#include <string>

#include "isolation/launcher/child.hpp"

namespace pinfold::launcher {

/// For a user's daemon: the process becomes root of a user namespace that has all the ids of that user's
/// sandboxes.
void become_root_of_own_ids(const Shared& shared);
/// Makes that folder the only mount that the process has, with these `attributes` among others. Unless
/// `users` is -1, its ids become those of that user namespace.
void enter_store(const std::string& path, std::uint64_t attributes = 0, int users = -1);

/// Why the store cannot hold layers, with the remedy. Empty if it can.
std::string probe_layers(const Shared& shared);

/// Returns at once with the child's pid.
pid_t start_layers_helper(const Shared& shared, int channel);

/// Call this when no sandbox is left. It removes a private daemon's layers.
void remove_temporary_layers(const Shared& shared);

}  // namespace pinfold::launcher
