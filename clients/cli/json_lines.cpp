#include "clients/cli/json_lines.hpp"

#include <unistd.h>

#include <cstring>

#include "clients/cli/terminal.hpp"
#include "protocol/codec.hpp"

namespace pinfold::cli {
namespace {

/// The text may be anybody's, and ASCII is safe to print.
void print_line(const protocol::Json& object) {
  write_fully(STDOUT_FILENO, object.dump(-1, ' ', true, protocol::Json::error_handler_t::replace) + "\n");
}

}  // namespace

void print_json(std::initializer_list<std::pair<const char*, std::string_view>> members) {
  protocol::Json object = protocol::Json::object();
  for (const auto& [name, value] : members) object[name] = value;
  print_line(object);
}

void print_json(const SandboxInfo& info) { print_line(protocol::to_json(info)); }

void print_json(const SnapshotInfo& info) { print_line(protocol::to_json(info)); }

void print_json(const ImageInfo& info) { print_line(protocol::to_json(info)); }

void print_json(const RemovedImages& removed) { print_line(protocol::to_json(removed)); }

void print_json(const ChangeSetInfo& info) { print_line(protocol::to_json(info)); }

void print_json(const ChangedFile& file) { print_line(protocol::to_json(file)); }

void print_json(const Error& error) noexcept try {
  const char* const os_error = error.os_error() == 0 ? nullptr : ::strerrorname_np(error.os_error());
  print_line({{"error_code", name_of(error.code())},
              {"message", error.what()},
              {"os_error", os_error == nullptr ? protocol::Json() : protocol::Json(os_error)}});
} catch (const std::exception&) {
  return;  // The same message is on stderr.
}

}  // namespace pinfold::cli
