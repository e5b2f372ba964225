#include "clients/cli/parser.hpp"

#include <fcntl.h>

#include <filesystem>
#include <iostream>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "clients/cli/terminal.hpp"
#include "pinfold/error.hpp"
#include "pinfold/version.hpp"

namespace pinfold::cli {
namespace {

constexpr const char* kExamples = R"(Examples:
  pinfold run -- python3 -c 'print(6*7)'
  pinfold run --memory 512M --timeout 90s -c 'make && make test'
  pinfold serve --socket /tmp/pinfold.sock
  pinfold doctor)";

int dispatch(std::vector<std::string> words,
             const std::function<std::vector<std::string>*(Command)>& define) {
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
    const bool stray = program != nullptr && dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr;
    say(error.what() + std::string(stray ? "; the program goes after --. " : ". ") + "See --help");
    return kOwnFailure;
  }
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

void Command::argument(const std::string& name, const std::string& help, std::string& target) {
  app_->add_option(name, target, help)->required();
}

void Command::argument(const std::string& name, const std::string& help, std::vector<std::string>& target) {
  app_->add_option(name, target, help)->required();
}

int run_program(std::vector<std::string> words,
                const std::function<std::vector<std::string>*(Command)>& define) {
  // If one of these is closed, the daemon's socket would take its number and be sent the command's output.
  for (int fd = 0; fd < 3; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0 && ::open("/dev/null", O_RDWR) < 0) return kOwnFailure;
  }
  try {
    return dispatch(std::move(words), define);
  } catch (const Error& error) {
    say(std::string(error.what()) + " (" + std::string(name_of(error.code())) + ")");
  } catch (const std::runtime_error& error) {
    say(error.what());
  } catch (const std::bad_alloc&) {
    say("out of memory");
  } catch (const std::exception& error) {
    say(std::string("a bug in Pinfold: ") + error.what() + " (INTERNAL_ERROR)");
  }
  return kOwnFailure;
}

std::string as_is(std::string_view text) { return std::string(text); }

std::string absolute(std::string_view path) {
  if (path.empty()) throw base::Failure(base::Cause::kInvalid, "the path is empty");
  return path == "." ? std::filesystem::current_path() : std::filesystem::absolute(path);
}

}  // namespace pinfold::cli
