// The lasting sandboxes and the handles on them. Each belongs to one uid, and to any other is as if it did
// not exist.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "supervisor/sandboxes/lasting.hpp"

namespace pinfold::supervisor {

struct Handle {
  std::uint32_t owner = 0;
  std::shared_ptr<Lasting> sandbox;
  policy::Rights rights;
  /// The handle that it was borrowed from.
  std::string lender;
};

class Registry {
 public:
  /// Throws BUSY if there are too many.
  void check_room(std::uint32_t owner, bool for_borrowing) const;
  /// Throws BUSY if `owner` has as many as the profile allows.
  void check_share(std::uint32_t owner, const policy::Profile& profile) const;
  void add(const std::string& id, Handle handle);
  /// Throws NOT_FOUND.
  [[nodiscard]] Handle find(std::uint32_t owner, const std::string& id) const;
  [[nodiscard]] std::vector<SandboxInfo> list(std::uint32_t owner) const;

  /// Forgets the handle and those borrowed from it; for a sandbox's own, also starts closing it. Returns the
  /// sandbox if it is still closing. A repeat is no error.
  std::shared_ptr<Lasting> close(std::uint32_t owner, const std::string& id);

 private:
  struct Closed {
    std::string id;
    std::uint32_t owner = 0;
    std::weak_ptr<Lasting> sandbox;
  };

  void forget(const std::string& id);

  std::map<std::string, Handle> handles_;
  std::size_t sandboxes_ = 0;
  std::deque<Closed> closed_;
};

}  // namespace pinfold::supervisor
