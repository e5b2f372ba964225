// What is private to the host in a folder that it shares, whatever the policy says. None of this walks the
// folder.
#pragma once

#include <string>
#include <vector>

#include "isolation/launcher_messages.hpp"

namespace pinfold::launcher {

/// Whether `path` is one of that home's well-known stores of keys and tokens, or lies in one.
bool is_credential_store(const std::string& home, const std::string& path);

// Each gives host paths below `folder`, which may not exist; and none if the request has the permit.

/// The well-known stores of keys and tokens of each home, and those that the request names.
std::vector<std::string> credentials_in(const Grant& grant, const Create& request, const std::string& folder);
/// What a login, a shell or a desktop runs from each home.
std::vector<std::string> start_up_files_in(const Grant& grant, const Create& request,
                                           const std::string& folder);
/// Where the sockets of this network namespace were bound, if that was by an absolute path in one of
/// `folders`.
std::vector<std::string> sockets_in(const Create& request, const std::vector<std::string>& folders);

}  // namespace pinfold::launcher
