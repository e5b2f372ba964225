#include "supervisor/sandbox/registry.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/shares.hpp"

namespace pinfold::supervisor {
namespace {

/// Leaves some of the launcher's sandboxes for fresh commands.
constexpr std::size_t kMaxSandboxes = 1500;
constexpr std::size_t kMaxHandles = 8192;

}  // namespace

void Registry::check_room(std::uint32_t owner, bool for_borrowing) const {
  const std::size_t own = owned_.contains(owner) ? owned_.at(owner) : 0;
  if (!base::has_share(own, handles_.size(), kMaxHandles) ||
      (!for_borrowing && !base::has_share(own, sandboxes_, kMaxSandboxes))) {
    throw Error(ErrorCode::kBusy,
                fmt::format("the daemon has {} lasting sandboxes and {} handles: close some", sandboxes_,
                            handles_.size()));
  }
}

void Registry::check_share(std::uint32_t owner, const policy::Profile& profile) const {
  const auto is_own = [owner](const Handle* handle) { return handle->owner == owner; };
  if (!profile.sandboxes || std::cmp_less(std::ranges::count_if(all(), is_own), *profile.sandboxes)) return;
  throw Error(
      *profile.sandboxes == 0 ? ErrorCode::kPolicyDenied : ErrorCode::kBusy,
      fmt::format("{} allows a caller {} lasting sandboxes", profile.cite("sandboxes"), *profile.sandboxes));
}

void Registry::add(const std::string& id, Handle handle) {
  if (!handle.rights.borrowed) ++sandboxes_;
  if (handle.rights.borrowed) loans_.emplace(handle.lender, id);
  ++owned_[handle.owner];
  handles_.emplace(id, std::move(handle));
}

Handle Registry::find(std::uint32_t owner, const std::string& id) const {
  const auto found = handles_.find(id);
  if (found == handles_.end() || found->second.owner != owner) {
    throw Error(
        ErrorCode::kNotFound,
        fmt::format("you have no sandbox '{:.64}'; {}", id,
                    id.size() < kIdLength ? "give its whole id" : "it may have been closed or have expired"));
  }
  return found->second;
}

std::vector<const Handle*> Registry::all() const {
  std::vector<const Handle*> own;
  for (const auto& [id, handle] : handles_) {
    if (!handle.rights.borrowed) own.push_back(&handle);
  }
  return own;
}

std::vector<std::shared_ptr<Sandbox>> Registry::closing() const {
  std::vector<std::shared_ptr<Sandbox>> found;
  for (const auto& [id, weak] : leaving_) {
    if (auto sandbox = weak.lock(); sandbox && sandbox->stopping()) found.push_back(std::move(sandbox));
  }
  return found;
}

std::shared_ptr<Sandbox> Registry::close(std::uint32_t owner, const std::string& id) {
  std::erase_if(leaving_, [](const auto& entry) { return entry.second.expired(); });
  const auto is_that = [&](const Closed& closed) {
    return closed.owner == owner && id == std::string_view(closed.id.data(), closed.id.size());
  };
  if (std::ranges::any_of(closed_, is_that)) return leaving_.contains(id) ? leaving_.at(id).lock() : nullptr;
  const Handle handle = find(owner, id);
  forget(id);
  if (handle.rights.borrowed) return nullptr;
  --sandboxes_;
  leaving_.emplace(handle.sandbox->id(), handle.sandbox);
  handle.sandbox->begin_close();
  return handle.sandbox;
}

void Registry::forget(const std::string& id) {
  for (std::vector<std::string> doomed{id}; !doomed.empty();) {
    const auto entry = handles_.extract(doomed.back());
    doomed.pop_back();
    const Handle& handle = entry.mapped();
    if (handle.rights.borrowed && handle.sandbox->residents)
      handle.sandbox->residents->forget_all_of(entry.key());
    closed_.push_back({{entry.key().data(), std::min(entry.key().size(), kIdLength)}, handle.owner});
    --owned_[handle.owner];
    loans_.erase({handle.lender, entry.key()});
    for (auto loan = loans_.lower_bound({entry.key(), ""});
         loan != loans_.end() && loan->first == entry.key(); ++loan)
      doomed.push_back(loan->second);
  }
}

}  // namespace pinfold::supervisor
