#pragma once

#include "pinfold/request.hpp"

namespace pinfold::policy {

/// Refuses a request that would make no sense under any policy.
void validate(const ExecRequest& request);
/// The same for all but what it runs.
void validate_place(const ExecRequest& request);
void validate_path(std::string_view name, const std::string& path);
void validate_user(const std::optional<std::string>& user);
void validate_seconds(std::string_view name, const std::optional<double>& seconds);

}  // namespace pinfold::policy
