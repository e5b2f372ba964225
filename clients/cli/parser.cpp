#include "clients/cli/parser.hpp"

#include <fcntl.h>

#include <filesystem>
#include <iostream>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "clients/cli/json_lines.hpp"
#include "clients/cli/nearest.hpp"
#include "clients/cli/terminal.hpp"
#include "pinfold/error.hpp"
#include "pinfold/version.hpp"

namespace pinfold::cli {
namespace {

constexpr const char* kExamples = R"(Examples:
  pinfold run -- python3 -c 'print(6*7)'
  pinfold run --memory 512M --timeout 90s -c 'make && make test'
  pinfold run --staged -c 'make format' && pinfold changes diff
  pinfold serve --socket /tmp/pinfold.sock
  pinfold doctor)";

/// Returns the subcommand that was given to `app`, or null.
const CLI::App* subcommand_of(const CLI::App& app) {
  const std::vector<CLI::App*> given = app.get_subcommands();
  return given.empty() ? nullptr : given.front();
}

/// This holds after a failed parse too, as CLI11 sorts all the words before it judges any.
bool wants_json(const CLI::App& root) {
  for (const CLI::App* app = &root; app != nullptr; app = subcommand_of(*app)) {
    const CLI::Option* flag = app->get_option_no_throw("--json");
    if (flag != nullptr && flag->count() > 0) return true;
    const CLI::Option* format = app->get_option_no_throw("--format");
    if (format != nullptr && format->count() > 0 && format->results().back() == "json") return true;
  }
  return false;
}

/// Names the first word that `app` could not place, if that was meant as an option or a subcommand.
std::optional<std::string> unknown_name_in(const CLI::App& app) {
  std::vector<std::string> words = app.remaining();
  std::erase(words, "--");
  if (words.empty()) return std::nullopt;
  std::vector<std::string> names;
  if (words.front().starts_with('-')) {
    for (const CLI::Option* option : app.get_options()) {
      for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
    }
    const std::string typed = words.front().substr(0, words.front().find('='));
    return "unknown option " + typed + suggest_nearest(typed, names);
  }
  for (const CLI::App* subcommand : app.get_subcommands(nullptr)) names.push_back(subcommand->get_name());
  if (names.empty() || subcommand_of(app) != nullptr) return std::nullopt;
  return "unknown command " + words.front() + suggest_nearest(words.front(), names);
}

/// A mistyped name comes first, because it causes other errors, such as its value being taken for an
/// argument.
std::string usage_mistake(const CLI::App& root, const CLI::ParseError& error, bool takes_program) {
  for (const CLI::App* app = &root; app != nullptr; app = subcommand_of(*app)) {
    if (const auto unknown = unknown_name_in(*app))
      return *unknown + (unknown->ends_with('?') ? " See --help" : ". See --help");
  }
  const bool stray = takes_program && dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr;
  return error.what() + std::string(stray ? "; the program goes after --. " : ". ") + "See --help";
}

/// Says why on stderr, and with `--json` on stdout too. Returns the exit code.
int fail(const Error& error, bool json, bool show_code = false) {
  say(error.what() + (show_code ? " (" + std::string(name_of(error.code())) + ")" : ""));
  if (json) print_json(error);
  return kOwnFailure;
}

ErrorCode code_for(base::Cause cause) {
  switch (cause) {
    case base::Cause::kInvalid:
      return ErrorCode::kInvalidRequest;
    case base::Cause::kDenied:
      return ErrorCode::kPolicyDenied;
    case base::Cause::kNotFound:
      return ErrorCode::kNotFound;
    default:
      return ErrorCode::kCommandUnavailable;
  }
}

/// Sets `json` as soon as it knows whether that was asked for.
int dispatch(std::vector<std::string> words, const std::function<std::vector<std::string>*(Command)>& define,
             bool& json) {
  CLI::App app{"Runs commands in sandboxes, under limits and deadlines.", "pinfold"};
  app.set_version_flag("--version", std::string("pinfold ") + kVersion);
  app.footer(kExamples)->require_subcommand(0, 1);
  app.get_formatter()->column_width(32);
  Command::Actions actions;
  std::vector<std::string>* const program = define({app, actions});
  // CLI11 would read "[a,b]" and the like in the program's arguments as its own syntax, so it never sees
  // them.
  if (const auto mark = std::ranges::find(words, "--"); mark != words.end() && program != nullptr) {
    program->assign(mark + 1, words.end());
    words.erase(mark, words.end());
  }
  std::ranges::reverse(words);
  try {
    app.parse(words);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    return fail({ErrorCode::kInvalidRequest, usage_mistake(app, error, program != nullptr)}, wants_json(app));
  } catch (...) {
    json = wants_json(app);
    throw;
  }
  json = wants_json(app);
  for (const auto& [subcommand, action] : actions) {
    if (subcommand->parsed()) return action();
  }
  std::cerr << app.help();
  return kOwnFailure;
}

}  // namespace

Command Command::add(const std::string& name, const std::string& help, Action action,
                     const std::string& footer) {
  CLI::App* subcommand =
      app_->add_subcommand(name, help)->footer(footer)->require_subcommand(action ? 0 : 1, 1);
  if (action) actions_->emplace_back(subcommand, std::move(action));
  return {*subcommand, *actions_};
}

void Command::option(const std::string& name, const std::string& type, const std::string& help,
                     const std::function<void(const std::string&)>& take) {
  const auto take_all = [name, take](const CLI::results_t& values) {
    try {
      for (const std::string& value : values) take(value);
    } catch (const base::Failure& failure) {
      throw CLI::ValidationError(name, failure.what());
    }
    return true;
  };
  app_->add_option(name, take_all, help)
      ->type_name(type)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

void Command::flag(const std::string& name, const std::string& help, bool& target) {
  app_->add_flag(name, target, help);
}

void Command::flag(const std::string& name, const std::string& help, const std::function<void()>& take) {
  const auto take_or_refuse = [name, take] {
    try {
      take();
    } catch (const base::Failure& failure) {
      throw CLI::ValidationError(name, failure.what());
    }
  };
  app_->add_flag_callback(name, take_or_refuse, help);
}

void Command::argument(const std::string& name, const std::string& help, std::string& target) {
  app_->add_option(name, target, help)->required();
}

void Command::argument(const std::string& name, const std::string& help, std::vector<std::string>& target) {
  app_->add_option(name, target, help)->required();
}

void Command::optional_argument(const std::string& name, const std::string& help, std::string& target) {
  app_->add_option(name, target, help);
}

void Command::optional_arguments(const std::string& name, const std::string& help,
                                 std::vector<std::string>& target) {
  app_->add_option(name, target, help);
}

int run_program(std::vector<std::string> words,
                const std::function<std::vector<std::string>*(Command)>& define) {
  // If one of these is closed, the daemon's socket would take its number and be sent the command's output.
  for (int fd = 0; fd < 3; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0 && ::open("/dev/null", O_RDWR) < 0) return kOwnFailure;
  }
  bool json = false;
  try {
    return dispatch(std::move(words), define, json);
  } catch (const Error& error) {
    return fail(error, json, true);
  } catch (const base::Failure& failure) {
    return fail({code_for(failure.cause()), failure.what(), failure.os_error()}, json);
  } catch (const std::runtime_error& error) {
    return fail({ErrorCode::kCommandUnavailable, error.what()}, json);
  } catch (const std::bad_alloc&) {
    say("out of memory");
    return kOwnFailure;
  } catch (const std::exception& error) {
    return fail({ErrorCode::kInternalError, std::string("a bug in Pinfold: ") + error.what()}, json, true);
  }
}

std::string as_is(std::string_view text) { return std::string(text); }

std::string absolute(std::string_view path) {
  if (path.empty()) throw base::Failure(base::Cause::kInvalid, "the path is empty");
  return path == "." ? std::filesystem::current_path() : std::filesystem::absolute(path);
}

}  // namespace pinfold::cli
