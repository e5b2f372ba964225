// `pinfold serve` becomes the monitor, so that the command need not carry what the daemon links.

#include <unistd.h>

#include <map>
#include <memory>

#include "base/error.hpp"
#include "base/locations.hpp"
#include "clients/cli/commands.hpp"
#include "monitor/serve_options.hpp"

namespace pinfold::cli {
namespace {

constexpr const char* kServeExamples = R"(Examples:
  sudo pinfold serve --policy /etc/pinfold/policy.toml
  pinfold serve --socket /tmp/pinfold.sock --state-dir ~/pinfold --artifact-quota 5G --artifact-expiry 7d)";

struct MonitorArguments {
  std::vector<std::string> words;
  std::map<std::string, bool> flags;
};

int become_monitor(MonitorArguments arguments) {
  std::vector<std::string>& words = arguments.words;
  words.insert(words.begin(), {base::own_program_dir() + "/pinfold-monitor", "serve"});
  for (const auto& [name, given] : arguments.flags) {
    if (given) words.push_back(name);
  }
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  return base::check(::execv(argv[0], argv.data()), "start", words[0]);
}

void add_monitor_option(Command serve, const monitor::ServeOption& option, MonitorArguments& arguments) {
  const std::string name = option.name;
  if (option.value_name == nullptr) return serve.flag("--" + name, option.help, arguments.flags[name]);
  serve.option("--" + name, option.value_name, option.help, [name, &arguments](const std::string& value) {
    arguments.words.push_back(name + "=" + value);
  });
}

}  // namespace

void add_serve_command(Command root) {
  const auto arguments = std::make_shared<MonitorArguments>();
  const Command serve = root.add(
      "serve", "Run the daemon in the foreground", [arguments] { return become_monitor(*arguments); },
      kServeExamples);
  for (const monitor::ServeOption& option : monitor::serve_options())
    add_monitor_option(serve, option, *arguments);
}

}  // namespace pinfold::cli
