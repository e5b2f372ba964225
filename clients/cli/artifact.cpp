#include <unistd.h>

#include <ctime>

#include <fmt/chrono.h>
#include <fmt/format.h>

#include "base/utf8.hpp"
#include "clients/cli/commands.hpp"
#include "clients/cli/terminal.hpp"

namespace pinfold::cli {

int artifact_list(const ClientOptions& where) {
  constexpr std::string_view kRow = "{:<32}  {:>12}  {:<20}  {}\n";
  std::string table = fmt::format(kRow, "ID", "BYTES", "EXPIRES", "NAME");
  for (const Artifact& artifact : Client(where).list_artifacts()) {
    const std::string expires =
        fmt::format("{:%FT%TZ}", fmt::gmtime(static_cast<std::time_t>(artifact.expires_unix)));
    table += fmt::format(kRow, artifact.id, artifact.bytes, expires, base::printable(artifact.name));
  }
  write_fully(STDOUT_FILENO, table);
  return 0;
}

int artifact_read(const ClientOptions& where, const std::string& id) {
  Client(where).read_artifact(id, [](std::string_view chunk) { write_fully(STDOUT_FILENO, chunk); });
  return 0;
}

int artifact_publish(const ClientOptions& where, const std::string& sandbox, const std::string& path,
                     const PublishOptions& options) {
  write_fully(STDOUT_FILENO, Client(where).publish_artifact(sandbox, path, options).id + "\n");
  return 0;
}

int artifact_delete(const ClientOptions& where, const std::vector<std::string>& ids) {
  Client client(where);
  for (const std::string& id : ids) client.delete_artifact(id);
  return 0;
}

}  // namespace pinfold::cli
