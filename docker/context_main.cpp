// pinfold-context: says which engine the Docker context names, and exits.
//
// The monitor must know that before any sandbox is built, so that none can see the engine's socket. Docker
// keeps its contexts in JSON, which the monitor does not parse, as it is root. This program reads the files,
// confines itself, and only then parses them. It is not part of the broker, whose libraries load slowly.

#include <algorithm>
#include <filesystem>

#include <nlohmann/json.hpp>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/confinement.hpp"
#include "base/files.hpp"
#include "base/utf8.hpp"
#include "docker/setup.hpp"
#include "isolation/filters.hpp"

namespace pinfold::docker {
namespace {

using base::Cause;
using base::Failure;
using Json = nlohmann::json;

constexpr int kMonitor = STDIN_FILENO;
constexpr std::size_t kMostFileBytes = 1 << 20;
constexpr std::size_t kMostTextBytes = 4096;

struct ContextFiles {
  /// It is unset if the file is there, but cannot be read.
  std::optional<std::string> config;
  /// The description of each context.
  std::vector<std::string> contexts;
};

std::optional<std::string> read_if_there(const std::string& path) try {
  if (base::is_absent(path)) return "";
  return base::read_all(base::open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK).get(), path, kMostFileBytes);
} catch (const Failure&) {
  return std::nullopt;
}

ContextFiles read_files(const std::string& folder) {
  ContextFiles files{.config = read_if_there(folder + "/config.json")};
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder + "/contexts/meta", absent))
    files.contexts.push_back(read_if_there(entry.path() / "meta.json").value_or(""));
  return files;
}

std::string text_at(const Json& json, const char* pointer) {
  const Json::json_pointer path(pointer);
  if (!json.contains(path) || !json.at(path).is_string()) return "";
  return json.at(path).get<std::string>().substr(0, kMostTextBytes);
}

std::string current_context(const ContextQuestion& question, const ContextFiles& files) {
  if (question.name) return *question.name;
  const Json config =
      files.config ? Json::parse(files.config->empty() ? "{}" : *files.config, nullptr, false) : Json();
  // With no context to choose, a broken file cannot have meant another engine.
  if (!config.is_object() && !files.contexts.empty())
    throw Failure(Cause::kHost,
                  question.folder +
                      "/config.json, which chooses the Docker context, cannot be read as JSON: repair it");
  return text_at(config, "/currentContext");
}

ContextAnswer answer(const ContextQuestion& question, const ContextFiles& files) {
  const std::string name = current_context(question, files);
  if (name.empty() || name == "default") return {};
  const std::string subject = "the Docker context '" + base::printable(name) + "'";
  for (const std::string& text : files.contexts) {
    const Json context = Json::parse(text, nullptr, false);
    if (text_at(context, "/Name") != name) continue;
    const std::string host = text_at(context, "/Endpoints/docker/Host");
    if (host.starts_with("unix:///") && host.find('\0') == std::string::npos)
      return {.socket = host.substr(std::string_view("unix://").size())};
    // The rest of the address could hold a password, and any caller may get this message.
    throw Failure(Cause::kHost, subject + " is not a Unix socket on this host, but " +
                                    base::printable(host.substr(0, host.find(':'))) +
                                    "://: choose another with `docker context use`");
  }
  throw Failure(Cause::kHost,
                subject + " is not in " + question.folder + "/contexts: see `docker context ls`");
}

}  // namespace
}  // namespace pinfold::docker

int main() {
  using namespace pinfold;
  docker::ContextAnswer answer;
  try {
    try {
      const auto question =
          base::decode<docker::ContextQuestion>(base::receive_packet(docker::kMonitor).bytes);
      const docker::ContextFiles files = docker::read_files(question.folder);
      base::confine(filters::broker());
      answer = docker::answer(question, files);
    } catch (const std::exception& error) {
      answer.refusal = error.what();
    }
    base::send_packet(docker::kMonitor, base::encode(answer));
    ::_exit(0);
  } catch (const std::exception& error) {
    base::log_error(error.what());
    ::_exit(1);
  }
}
