// The lasting sandboxes and the handles on them. Each belongs to one uid, and to any other is as if it did
// not exist.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include <boost/circular_buffer.hpp>
#include <boost/static_string.hpp>

#include "supervisor/sandbox/sandbox.hpp"
#include "supervisor/store/ids.hpp"

namespace pinfold::supervisor {

struct Handle {
  std::uint32_t owner = 0;
  std::shared_ptr<Sandbox> sandbox;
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
  /// Each sandbox's own handle, whoever owns it.
  [[nodiscard]] std::vector<const Handle*> all() const;
  /// Those that have been closed, and are not yet gone.
  [[nodiscard]] std::vector<std::shared_ptr<Sandbox>> closing() const;
  [[nodiscard]] std::size_t count() const { return sandboxes_; }
  [[nodiscard]] bool holds(const std::string& id) const { return handles_.contains(id); }

  /// Forgets the handle and those borrowed from it; for a sandbox's own, also starts closing it. Returns the
  /// sandbox if it is still closing. A repeat is no error.
  std::shared_ptr<Sandbox> close(std::uint32_t owner, const std::string& id);
  std::shared_ptr<Sandbox> close_if_open(const std::string& id) {
    return holds(id) ? close(handles_.at(id).owner, id) : nullptr;
  }

 private:
  static constexpr std::size_t kClosedRemembered = 4096;

  /// It has nothing on the heap, where each small survivor of a burst would keep a page from being returned.
  struct Closed {
    boost::static_string<kIdLength> id;
    std::uint32_t owner = 0;
  };

  void forget(const std::string& id);

  std::map<std::string, Handle> handles_;
  /// How many handles each uid has; and each lender with each of its borrowers.
  std::map<std::uint32_t, std::size_t> owned_;
  std::set<std::pair<std::string, std::string>> loans_;
  std::size_t sandboxes_ = 0;
  boost::circular_buffer<Closed> closed_{kClosedRemembered};
  /// Closed sandboxes that may still exist, by their ids.
  std::map<std::string, std::weak_ptr<Sandbox>> leaving_;
};

}  // namespace pinfold::supervisor
