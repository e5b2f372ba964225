// How change sets are put to a person: a line on what one holds, and a diff that is safe for a terminal.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "clients/cpp/lines.hpp"
#include "pinfold/client.hpp"

namespace pinfold::cli {

/// Such as "2 added, 1 deleted".
std::string counts_of(const Changes& changes);

/// Enough of a set's id to type.
std::string short_id(const Changes& changes);

/// Returns "pinfold changes `words`", with the options that make it reach the daemon of `where`.
std::string changes_command(std::string_view words, const ClientOptions& where);

/// Says on stderr what a command changed, and what to type next. `mode` is the one that was asked for, if
/// any, and `notices` are those of the same result.
void say_changes(const std::optional<Changes>& changes, std::optional<WorkspaceMode> mode,
                 const ClientOptions& where, const std::vector<std::string>& notices = {});

/// Whether a result's notices say that its tracked set was not applied.
bool was_held(const std::optional<Changes>& changes, const std::vector<std::string>& notices);

/// Makes a unified diff fit for a terminal. Whatever a file holds or is named, the only controls in the
/// result are newlines, tabs and our own colours.
class DiffPainter {
 public:
  explicit DiffPainter(bool coloured) : coloured_(coloured) {}

  /// Takes the next piece of the diff, and returns the lines that it completes.
  std::string paint(std::string_view piece);
  /// Returns a last line that had no newline.
  std::string finish();

 private:
  std::string paint_line(std::string_view line);
  [[nodiscard]] std::string_view colour_of(std::string_view line) const;

  bool coloured_;
  bool in_hunk_ = false;
  detail::LineSplitter lines_;
};

}  // namespace pinfold::cli
