// Options and subcommands, for every program that is part of the `pinfold` command. CLI11 is slow to compile,
// so it stays behind this header.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "pinfold/names.hpp"

namespace CLI {
class App;
}

namespace pinfold::cli {

/// This exit code means a refusal or failure of Pinfold's own, as opposed to a command's.
inline constexpr int kOwnFailure = 125;

/// Returns the exit code, or throws.
using Action = std::function<int()>;

/// A handle on one command or subcommand.
class Command {
 public:
  using Actions = std::vector<std::pair<const CLI::App*, Action>>;

  Command(CLI::App& app, Actions& actions) : app_(&app), actions_(&actions) {}

  /// With no `action`, the subcommand is a group of further ones.
  Command add(const std::string& name, const std::string& help, Action action = {},
              const std::string& footer = "");

  /// `take` gets one value each time that the option is given, and refuses one by throwing `base::Failure`.
  void option(const std::string& name, const std::string& type, const std::string& help,
              const std::function<void(const std::string&)>& take);
  /// If the option is given several times, the last value counts.
  template <class T, class Parse>
  void value(const std::string& name, const std::string& type, const std::string& help, T& target,
             Parse parse) {
    option(name, type, help, [&target, parse](const std::string& text) { target = parse(text); });
  }
  void flag(const std::string& name, const std::string& help, bool& target);
  /// `take` refuses the flag by throwing `base::Failure`.
  void flag(const std::string& name, const std::string& help, const std::function<void()>& take);
  /// An argument is given by position, and is required.
  void argument(const std::string& name, const std::string& help, std::string& target);
  void argument(const std::string& name, const std::string& help, std::vector<std::string>& target);
  void optional_argument(const std::string& name, const std::string& help, std::string& target);
  void optional_arguments(const std::string& name, const std::string& help, std::vector<std::string>& target);

 private:
  CLI::App* app_;
  Actions* actions_;
};

/// This is the whole of a `main`. `define` adds the subcommands, and may return a list that gets the words
/// after "--", unparsed. If the subcommand was given `--json`, a refusal is also printed as JSON.
int run_program(std::vector<std::string> words,
                const std::function<std::vector<std::string>*(Command)>& define);

std::string as_is(std::string_view text);
/// Paths are sent as absolute ones, because the daemon has its own current folder.
std::string absolute(std::string_view path);

template <class Enum>
Enum named(std::string_view text) {
  if (const auto value = from_name<Enum>(text)) return *value;
  std::string names;
  for (const std::string_view name : kNames<Enum>) names.append(names.empty() ? "" : ", ").append(name);
  throw base::Failure(base::Cause::kInvalid, "'" + std::string(text) + "' is not one of " + names);
}

}  // namespace pinfold::cli
