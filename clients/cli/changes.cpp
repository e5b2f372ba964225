// `pinfold changes`: reviews, applies, undoes and discards what staged and tracked commands did.

#include <unistd.h>

#include <fmt/format.h>

#include "base/locations.hpp"
#include "base/utf8.hpp"
#include "clients/cli/change_text.hpp"
#include "clients/cli/changes_choice.hpp"
#include "clients/cli/commands.hpp"
#include "clients/cli/json_lines.hpp"
#include "clients/cli/listings.hpp"
#include "clients/cli/options.hpp"
#include "clients/cli/terminal.hpp"

namespace pinfold::cli {
namespace {

constexpr const char* kChangesExamples = R"(Examples:
  pinfold run --staged -c 'make format'
  pinfold changes diff
  pinfold changes apply src/ README.md
  pinfold changes undo

With no id, each takes the newest change set of this folder that it can act on, so repeating undo walks back.
If a file on the host has changed since, apply and undo name it, write nothing and exit with 125.)";

constexpr const char* kIdAndPaths =
    "An id or 4 or more of its first letters; then files or folders [the newest here; all]";

/// Returns nothing for "auto".
std::optional<bool> parse_colour(const std::string& text) {
  if (text == "auto") return std::nullopt;
  if (text == "always" || text == "never") return text == "always";
  throw base::Failure(base::Cause::kInvalid, "'" + text + "' is not one of auto, always, never");
}

bool terminal_takes_colour() {
  return base::environment_value("NO_COLOR").value_or("").empty() &&
         base::environment_value("TERM") != "dumb";
}

std::string file_line(const ChangeSetInfo& set, const ChangedFile& file) {
  std::string line = fmt::format("{:<8}  {:<9}  {}", file.change, file.state, path_from_here(set, file));
  if (file.type == "folder") return line + "/\n";
  return file.type == "file" ? line + "\n" : fmt::format("{} ({})\n", line, file.type);
}

/// Defines the subcommands, and holds what their options are parsed into.
class ChangesCommands {
 public:
  void define(Command root) {
    const Command parent = root.add(
        "changes", "Review, apply or undo what a staged or tracked command changed", {}, kChangesExamples);
    add(parent, "sets", "List this folder's change sets, newest first", "One JSON object a line", [this] {
      return list_sets();
    }).flag("-a,--all", "Those of every folder", all_);
    add(parent, "list", "List a change set's files", "One JSON object a line", [this] {
      return list_files();
    }).optional_arguments("id-and-paths", kIdAndPaths, words_);
    Command diff = add(parent, "diff", "Show a change set as a diff, which `git apply` takes from a pipe",
                       "Print its id and the diff's text as JSON", [this] { return show_diff(); });
    diff.optional_arguments("id-and-paths", kIdAndPaths, words_);
    diff.value("--color", "WHEN", "auto, always or never [auto: on a terminal, unless $NO_COLOR is set]",
               coloured_, parse_colour);
    add_writer(parent, "apply", "Write a change set to the host: all that is named, or nothing",
               ChangesVerb::kApply);
    add_writer(parent, "undo", "Put back what a change set replaced: all that is named, or nothing",
               ChangesVerb::kUndo);
    add(parent, "discard", "Drop what is still staged of a change set", "Print the set as JSON", [this] {
      return discard();
    }).optional_arguments("id", "Or 4 or more of its first letters [the newest here]", words_);
  }

 private:
  Command add(Command parent, const std::string& name, const std::string& help, const std::string& json_help,
              Action action) {
    Command app = parent.add(name, help, std::move(action));
    add_client_options(app, where_);
    app.flag("--json", json_help, json_);
    return app;
  }

  void add_writer(Command parent, const std::string& name, const std::string& help, ChangesVerb verb) {
    Command app = add(parent, name, help, "Print the set as JSON", [this, verb] { return write(verb); });
    app.optional_arguments("id-and-paths", kIdAndPaths, words_);
    add_yes_flag(app, yes_);
  }

  [[nodiscard]] int list_sets() const {
    Client client(where_);
    const std::vector<ChangeSetInfo> sets = all_ ? client.list_change_sets() : sets_of_this_folder(client);
    if (json_) {
      for (const ChangeSetInfo& set : sets) print_json(set);
      return 0;
    }
    constexpr std::string_view kRow = "{:<32}  {:<9}  {:>5}  {:>8}  {:>7}  {:<20}  {}\n";
    std::string table =
        fmt::format(kRow, "ID", "STATE", "ADDED", "MODIFIED", "DELETED", "CREATED", "WORKSPACE");
    for (const ChangeSetInfo& set : sets) {
      const auto& [id, state, added, modified, deleted] = set.changes;
      table += fmt::format(kRow, id, state, added, modified, deleted, format_time(set.created_unix),
                           base::printable(set.workspace));
    }
    write_fully(STDOUT_FILENO, table);
    return 0;
  }

  /// Says which set is shown. With no id, `apply` takes another if this one is applied, so that must be
  /// plain.
  void introduce(const ChosenChanges& chosen) const {
    if (json_) return;
    const ChangeSetInfo& set = chosen.set;
    if (!chosen.named)
      say(fmt::format("change set {} of {} is {}: {}", short_id(set.changes), set.workspace,
                      set.changes.state, counts_of(set.changes)));
    for (const std::string& notice : set.notices) say(notice);
  }

  [[nodiscard]] int list_files() const {
    Client client(where_);
    const ChosenChanges chosen = choose_changes(client, ChangesVerb::kShow, words_);
    introduce(chosen);
    for (const ChangedFile& file : client.list_changes(chosen.set.changes.id)) {
      if (!chosen.includes(file)) continue;
      if (json_) {
        print_json(file);
      } else {
        write_fully(STDOUT_FILENO, file_line(chosen.set, file));
      }
    }
    return 0;
  }

  [[nodiscard]] int show_diff() const {
    Client client(where_);
    const ChosenChanges chosen = choose_changes(client, ChangesVerb::kShow, words_);
    const std::string& id = chosen.set.changes.id;
    introduce(chosen);
    if (json_) {
      print_json({{"id", id}, {"text", client.diff_changes(id, chosen.quoted_paths())}});
      return 0;
    }
    const bool on_terminal = ::isatty(STDOUT_FILENO) == 1;
    const bool coloured = coloured_.value_or(on_terminal && terminal_takes_colour());
    DiffPainter painter(coloured);
    client.diff_changes(id, chosen.quoted_paths(), [&](std::string_view piece) {
      // Colour in a pipe is for a pager, which passes controls on to the terminal.
      write_fully(STDOUT_FILENO, on_terminal || coloured ? painter.paint(piece) : std::string(piece));
    });
    write_fully(STDOUT_FILENO, painter.finish());
    return 0;
  }

  [[nodiscard]] int write(ChangesVerb verb) const {
    Client client(where_);
    const ChosenChanges chosen = choose_changes(client, verb, words_);
    const ExecCallbacks callbacks = approval_callbacks(yes_);
    ChangesOptions options{.on_approval = callbacks.on_approval,
                           .on_approval_pending = callbacks.on_approval_pending};
    if (!chosen.paths.empty()) options.paths = chosen.quoted_paths();
    const std::string& id = chosen.set.changes.id;
    if (verb == ChangesVerb::kApply) return conclude("applied", chosen, client.apply_changes(id, options));
    return conclude("undid", chosen, client.undo_changes(id, options));
  }

  [[nodiscard]] int discard() const {
    Client client(where_);
    const ChosenChanges chosen = choose_changes(client, ChangesVerb::kDiscard, words_);
    return conclude("discarded what was staged of", chosen, client.discard_changes(chosen.set.changes.id));
  }

  [[nodiscard]] int conclude(std::string_view done, const ChosenChanges& chosen,
                             const ChangeSetInfo& set) const {
    if (json_) {
      print_json(set);
      return 0;
    }
    const std::string which = fmt::format("{} in {}", short_id(set.changes), set.workspace);
    say(chosen.paths.empty() ? fmt::format("{} {}, a set with {}", done, which, counts_of(set.changes))
                             : fmt::format("{} {} of {}", done, base::shell_words(chosen.paths), which));
    for (const std::string& notice : set.notices) say(notice);
    return 0;
  }

  ClientOptions where_;
  std::vector<std::string> words_;
  std::optional<bool> coloured_;
  bool all_ = false;
  bool json_ = false;
  bool yes_ = false;
};

}  // namespace

void add_changes_command(Command root) {
  static ChangesCommands commands;  // The parser keeps pointers into it until the program ends.
  commands.define(root);
}

}  // namespace pinfold::cli
