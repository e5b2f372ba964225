// A tool's JSON Schema. Neither a schema nor a value can make the check take long. It checks one value at a
// time.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "supervisor/loop/json.hpp"

namespace pinfold::supervisor {

class Schema {
 public:
  /// Throws `std::runtime_error` for a bad schema, or one with a keyword that would go unchecked.
  explicit Schema(Json schema);

  /// What is wrong with `value`, if anything. Throws `std::runtime_error` if finding out would take too long.
  [[nodiscard]] std::optional<std::string> fault_in(const Json& value) const;

  /// True if `value` fits, and finding that out took few enough steps for the loop.
  [[nodiscard]] bool fits_quickly(const Json& value) const;

 private:
  struct Compiled;
  std::shared_ptr<Compiled> compiled_;
};

}  // namespace pinfold::supervisor
