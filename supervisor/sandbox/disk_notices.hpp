// What a caller is told about `disk_bytes` and the free-space floor.
#pragma once

#include <cstdint>
#include <string>

#include "policy/plan.hpp"
#include "supervisor/sandbox/disk_budget.hpp"

namespace pinfold::supervisor {

/// A measured size is seldom a round one.
std::string rough_size(std::uint64_t bytes);

/// How to get more than the plan's `disk_bytes`.
std::string disk_remedy(const policy::Plan& plan);

std::string passed_limit_notice(const policy::Plan& plan);
/// For a lasting sandbox that holds `bytes`, which is over its limit.
std::string over_limit_notice(const policy::Plan& plan, std::uint64_t bytes, bool holds_growth);
/// For a transfer to one that holds `bytes`.
std::string does_not_fit_notice(const policy::Plan& plan, std::uint64_t bytes);
std::string floor_notice(const WatchedDisk& disk);
/// `total` is as `Totals::passed_disk` gives it.
std::string total_notice(const std::string& total, bool ended);
std::string unmeasured_notice(const std::string& reason);

}  // namespace pinfold::supervisor
