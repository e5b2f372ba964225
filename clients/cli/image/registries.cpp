#include "clients/cli/image/registries.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/locations.hpp"

namespace pinfold::image {
namespace {

/// Returns the file that the tools would read, less its lines of comment.
std::string callers_settings() {
  const std::string own =
      base::environment_value("HOME").value_or("") + "/.config/containers/registries.conf";
  for (const std::string& path : {base::environment_value("CONTAINERS_REGISTRIES_CONF").value_or(""), own,
                                  std::string("/etc/containers/registries.conf")}) {
    if (path.empty() || !base::exists_at(AT_FDCWD, path)) continue;
    std::string settings;
    for (const std::string& line : base::split(base::read_file(AT_FDCWD, path), '\n')) {
      const std::size_t start = line.find_first_not_of(" \t");
      if (start != std::string::npos && line[start] != '#') settings.append(line).append("\n");
    }
    return settings;
  }
  return {};
}

/// A registry is matched by host and port, so there is no one entry for all of loopback.
std::set<std::string> loopback_hosts_in(std::string_view text) {
  constexpr std::string_view kHostLetters = "abcdefghijklmnopqrstuvwxyz0123456789.:";
  std::set<std::string> hosts;
  for (std::size_t start = 0; (start = text.find_first_of(kHostLetters, start)) != std::string_view::npos;) {
    const std::string_view word = text.substr(start, text.find_first_not_of(kHostLetters, start) - start);
    if (is_loopback(word)) hosts.emplace(word.substr(0, word.find_last_not_of(':') + 1));
    start += word.size();
  }
  return hosts;
}

}  // namespace

bool is_loopback(std::string_view host) {
  const std::size_t name_end = host.starts_with('[') ? host.find(']') + 1 : host.find(':');
  const std::string name(host.substr(0, name_end));
  if (host.find_first_not_of("0123456789", name.size() + 1) != std::string_view::npos) return false;
  in_addr address{};
  return name == "localhost" || name == "[::1]" ||
         (::inet_pton(AF_INET, name.c_str(), &address) == 1 && name.starts_with("127."));
}

std::string registry_settings(std::string_view text) {
  std::string settings = callers_settings();
  const auto says = [&settings](const std::string& words) {
    return settings.find(words) != std::string::npos;
  };
  if (says("[registries."))
    return settings;  // That is the older format, which cannot be mixed with this one.
  if (!says("unqualified-search-registries"))
    settings.insert(0, "unqualified-search-registries = [\"docker.io\"]\n");
  for (const std::string& host : loopback_hosts_in(text)) {
    if (!says(host + "\"") && !says(host + "'"))
      settings += fmt::format("[[registry]]\nlocation = \"{}\"\ninsecure = true\n", host);
  }
  return settings;
}

}  // namespace pinfold::image
