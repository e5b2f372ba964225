// pinfold-codeact: what `pinfold codeact` becomes. The model's key and the tools stay in this process.
#include <curl/curl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <list>
#include <thread>

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/locations.hpp"
#include "base/units.hpp"
#include "base/utf8.hpp"
#include "clients/cli/change_text.hpp"
#include "clients/cli/codeact/endpoint.hpp"
#include "clients/cli/codeact/host_tools.hpp"
#include "clients/cli/commands.hpp"
#include "clients/cli/listings.hpp"
#include "clients/cli/options.hpp"
#include "clients/cli/terminal.hpp"
#include "clients/cpp/wire.hpp"

namespace pinfold::cli {
namespace {

constexpr const char* kCodeActExamples = R"(Examples:
  export OPENAI_BASE_URL=http://localhost:8000/v1 OPENAI_MODEL=NAME OPENAI_API_KEY=KEY
  pinfold codeact 'Sum the second column of data.csv'
  pinfold codeact --react --tools examples/codeact/tools.json 'Which is warmest: Beijing, Oslo or Lima?'
The answer goes to stdout, and the steps to stderr. Exits with 1 if there is no answer, 124 at the deadline, and
125 for Pinfold's own refusal or failure.)";

/// Threads that may outlive `run` read these.
std::atomic<bool> abandoned = false;
std::atomic<int> own_signal = 0;

/// Every line is marked, so that none can pass for one of ours.
void show(std::string_view title, std::string_view text, int fd = STDERR_FILENO,
          std::string_view mark = "  | ") {
  std::string shown = title.empty() ? "" : base::printable(title) + "\n";
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    shown.append(mark).append(base::printable(line)).append("\n");
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  write_fully(fd, shown);
}

void show_event(const CodeActEvent& event) {
  const std::string_view start = base::first_chars(event.text, 200);
  if (event.type == "code") show(fmt::format("step {}: code", event.step), event.text);
  if (event.type == "step.end" && !event.text.empty())
    show(fmt::format("step {}: outcome", event.step), event.text);
  if (event.type.starts_with("tool."))
    show(fmt::format("  {} {} {}{}", event.tool, event.type == "tool.call" ? "<-" : "->", start,
                     start.size() < event.text.size() ? "..." : ""),
         "");
}

/// The first signal cancels, so that the tools' commands are ended too. A second just leaves.
void cancel_on(sigset_t signals, CodeAct loop) {
  int signal = 0;
  ::sigwait(&signals, &signal);
  own_signal = signal;
  abandoned = true;
  try {
    loop.cancel();
    const timespec timeout{.tv_sec = 4};
    ::sigtimedwait(&signals, nullptr, &timeout);
  } catch (const Error&) {
    return;  // The connection is gone, which the main thread reports.
  }
  ::_exit(128 + signal);
}

class CodeActLine {
 public:
  void define(Command root) {
    Command app = root.add(
        "codeact", "Have a model do a task by writing code that calls your tools", [this] { return run(); },
        kCodeActExamples);
    app.argument("task", "What to do", request_.task);
    app.value("--base-url", "URL", "Of an OpenAI-compatible endpoint [$OPENAI_BASE_URL]", endpoint_.base_url,
              as_is);
    app.value("--model", "NAME", "[$OPENAI_MODEL]", endpoint_.model, as_is);
    app.value("--key-variable", "NAME", "The variable that holds the key [OPENAI_API_KEY]", key_variable_,
              as_is);
    app.value("--model-timeout", "TIME", "For each request to the model [2m]", endpoint_.timeout_seconds,
              base::parse_seconds);
    app.value("--retries", "N", "After a timeout, a lost connection, 408, 409, 429 or 5xx [4]",
              endpoint_.retries, base::parse_count);
    app.option("--tools", "FILE", "Host commands that the code may call; repeatable",
               [this](const std::string& path) { tools_files_.push_back(path); });
    app.flag("--react", "Send each outcome back to the model, until it gives an answer", request_.react);
    app.value("--max-steps", "N", "Turns of the model [20]", request_.max_steps, base::parse_count);
    app.value("--timeout", "TIME", "For each piece of code [8s]", request_.command_timeout_seconds,
              base::parse_seconds);
    app.value("--deadline", "TIME", "For the whole task [none]", deadline_seconds_, base::parse_seconds);
    app.value("--instructions", "TEXT", "Added to the prompt", request_.instructions, as_is);
    app.option("--python", "PROGRAM", "The interpreter, such as a venv's",
               [this](const std::string& program) { request_.interpreters[Language::kPython] = program; });
    app.option("--node", "PROGRAM", "The same for JavaScript", [this](const std::string& program) {
      request_.interpreters[Language::kJavascript] = program;
    });
    add_process_options(app, request_.place);
    app.value("--sandbox", "ID", "Run in this lasting sandbox", request_.place.sandbox, as_is);
    app.value("--context", "NAME", "Keep variables from step to step", request_.place.context, as_is);
    add_sharing_flags(app, sharing_);
    add_yes_flag(app, yes_);
    app.flag("-q,--quiet", "Do not show the steps", quiet_);
    app.flag("--json", "Print each event and then the result, as a JSON object a line", json_);
    add_client_options(app, where_);
  }

 private:
  void check_options() {
    if (!endpoint_.base_url.starts_with("http://") && !endpoint_.base_url.starts_with("https://"))
      throw Error(ErrorCode::kInvalidRequest,
                  "give the endpoint's http:// or https:// address by --base-url or OPENAI_BASE_URL");
    if (endpoint_.model.empty())
      throw Error(ErrorCode::kInvalidRequest, "name the model by --model or OPENAI_MODEL");
    const auto key = base::environment_value(key_variable_.value_or("OPENAI_API_KEY").c_str());
    if (key_variable_ && !key) throw Error(ErrorCode::kInvalidRequest, *key_variable_ + " is not set");
    if (key) endpoint_.key = key->substr(0, key->find_last_not_of(" \r\n") + 1);
    if (base::printable(endpoint_.key) != endpoint_.key)
      throw Error(ErrorCode::kInvalidRequest, "the key holds a control character");
    if (!request_.place.sandbox) choose_shared(request_.place, sharing_);
    where_.private_daemon = !request_.place.sandbox;
    if (auto& sandbox = request_.place.sandbox) sandbox = whole_id(where_, Listed::kSandbox, *sandbox);
    const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
    if (deadline_seconds_) request_.deadline_unix = now.count() + *deadline_seconds_;
  }

  /// Returns the workspace and the other writable folders of the sandbox that the code will run in.
  std::pair<std::optional<std::string>, std::vector<std::string>> find_folders(Client& client) const {
    const ExecRequest& place = request_.place;
    if (!place.sandbox) {
      std::vector<std::string> writable = client.server_info().writable_paths;
      std::ranges::copy(place.writable_paths, std::back_inserter(writable));
      return {place.workspace, writable};
    }
    for (const SandboxInfo& info : client.list_sandboxes()) {
      if (info.id == place.sandbox) return {info.workspace, info.writable_paths};
    }
    throw Error(ErrorCode::kNotFound,
                "with --tools, --sandbox must be the id of one of your sandboxes, and no borrowed handle");
  }

  /// Returns their folders, which must outlast the loop.
  std::list<ToolFolder> read_tools(Client& client) {
    if (tools_files_.empty()) return {};
    const auto permits = [this](Permit permit) {
      return std::ranges::count(request_.place.permit, permit) > 0;
    };
    auto [workspace, writable] = find_folders(client);
    if (workspace) writable.push_back(*workspace);
    writable = permits(Permit::kToolsInPlace) ? std::vector<std::string>() : with_git_folders(writable);
    std::vector<std::string> environment;
    // The model's key is withheld under any name that holds it.
    const auto key = base::environment_value(key_variable_.value_or("OPENAI_API_KEY").c_str());
    for (char* const* entry = environ; *entry != nullptr; ++entry) {
      const std::string_view variable = *entry;
      const bool is_key = variable.substr(variable.find('=') + 1) == key;
      if ((!is_key || permits(Permit::kModelKey)) && !variable.starts_with("PINFOLD_WORKSPACE="))
        environment.emplace_back(variable);
    }
    if (workspace) environment.push_back("PINFOLD_WORKSPACE=" + *workspace);
    std::list<ToolFolder> folders;
    for (const std::string& path : tools_files_) {
      base::check(::access(path.c_str(), R_OK), "read", path);
      const ToolFolder& folder =
          folders.emplace_back(std::filesystem::absolute(path).parent_path(), writable);
      for (Tool& tool : read_tools_file(path, folder, environment, abandoned))
        request_.tools.push_back(std::move(tool));
    }
    return folders;
  }

  int run() {
    check_options();
    if (::curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
      throw std::runtime_error("libcurl did not start");
    const sigset_t signals = take_over_signals();
    const ExecCallbacks approvals = approval_callbacks(yes_);
    const CodeActCallbacks callbacks{[this](const CodeActEvent& event) { on_event(event); },
                                     approvals.on_approval, approvals.on_approval_pending};
    Client client(where_);
    const std::list<ToolFolder> folders = read_tools(client);
    // The tools and the model must give up before the client waits for their threads.
    const std::shared_ptr<void> at_the_end(nullptr, [](void*) { abandoned = true; });
    CodeAct loop = client.start_codeact(
        request_,
        [this](const std::vector<Message>& messages) { return complete(endpoint_, messages, abandoned); },
        callbacks);
    std::thread(cancel_on, signals, loop).detach();
    return report(loop.wait());
  }

  void on_event(const CodeActEvent& event) {
    if (json_) return write_fully(STDOUT_FILENO, event.json + "\n");
    if (!quiet_) show_event(event);
    if (event.type != "step.end") return;
    const detail::Json execution = detail::Json::parse(event.json)["execution"];
    if (auto changes = detail::read_changes_of(execution)) {
      change_sets_.push_back(std::move(*changes));
      std::ranges::move(execution.value("notices", std::vector<std::string>()), std::back_inserter(notices_));
    }
  }

  void report_changes() const {
    const std::optional<WorkspaceMode> mode = request_.place.workspace_mode;
    if (change_sets_.empty()) return say_changes(std::nullopt, mode, where_);
    for (const Changes& changes : change_sets_) {
      // A staged set takes in those of the steps before it.
      if (mode != WorkspaceMode::kStaged || &changes == &change_sets_.back())
        say_changes(changes, mode, where_, notices_);
    }
  }

  [[nodiscard]] int report(const CodeActResult& result) const {
    for (const std::string& warning : result.warnings) say("warning: " + warning);
    if (json_) {
      write_fully(STDOUT_FILENO, result.json + "\n");
    } else if (result.output && ::isatty(STDOUT_FILENO) == 1) {
      show("", *result.output, STDOUT_FILENO, "");
    } else if (result.output) {
      write_fully(STDOUT_FILENO, *result.output + (result.output->ends_with('\n') ? "" : "\n"));
    }
    if (!json_) report_changes();
    if (result.status == CodeActStatus::kCompleted) return 0;
    say(fmt::format("{}: {}", name_of(result.status), result.error.value_or("")));
    if (own_signal != 0) return 128 + own_signal;
    return result.status == CodeActStatus::kTimedOut ? 124 : 1;
  }

  CodeActRequest request_;
  ClientOptions where_;
  Endpoint endpoint_{base::environment_value("OPENAI_BASE_URL").value_or(""),
                     base::environment_value("OPENAI_MODEL").value_or("")};
  std::vector<std::string> tools_files_;
  std::optional<std::string> key_variable_;
  std::optional<double> deadline_seconds_;
  std::vector<Changes> change_sets_;
  std::vector<std::string> notices_;
  Sharing sharing_;
  bool yes_ = false;
  bool quiet_ = false;
  bool json_ = false;
};

}  // namespace
}  // namespace pinfold::cli

int main(int argc, char** argv) {
  pinfold::cli::CodeActLine line;
  return pinfold::cli::run_program({argv + 1, argv + argc}, [&line](pinfold::cli::Command root) {
    line.define(root);
    return nullptr;
  });
}
