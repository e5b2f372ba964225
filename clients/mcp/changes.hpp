// The tools with which a model sees and takes back its own changes. None applies anything, and none reaches a
// change set that another session or command made.
#pragma once

#include <string>
#include <vector>

#include "clients/mcp/session.hpp"

namespace pinfold::mcp {

/// Serves one call. Each tool takes its checked arguments, and returns the text for the model.
class OwnChanges {
 public:
  OwnChanges(Session& session, Cancellation& cancellation)
      : session_(session), cancellation_(cancellation), sets_(session.change_sets(cancellation)) {}

  std::string list(const Json& arguments);
  std::string diff(const Json& arguments);
  std::string undo(const Json& arguments);
  std::string discard();

 private:
  /// Returns the set that `arguments` name, or null if they name none. Throws NOT_FOUND for another's set.
  [[nodiscard]] const Changes* named_in(const Json& arguments) const;
  [[nodiscard]] const Changes* newest_in(std::string_view state) const;
  [[nodiscard]] const Changes* to_show(const Json& arguments) const;
  [[nodiscard]] std::string other_sets(const Changes& shown) const;
  /// Calls a method on the set, with `params` added.
  Json call(const char* method, const Changes& changes, Json params = Json::object());

  Session& session_;
  Cancellation& cancellation_;
  std::vector<ChangeSetInfo> sets_;
};

/// What the model is told of the set that its write made. A command's is in its body.
std::string describe_write(const Changes& changes);

}  // namespace pinfold::mcp
