#include "policy/network_reader.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/hosts.hpp"

namespace pinfold::policy {
namespace {

using PathOf = std::function<std::string(const Node&)>;

struct Reach {
  Network network = Network::kNone;
  Texts hosts;

  [[nodiscard]] bool covers(const Reach& other) const {
    if (other.network == Network::kNone || network == Network::kHost) return true;
    return network == other.network && std::ranges::all_of(other.hosts, [this](const std::string& entry) {
             return base::allows(hosts, base::parse_allowed(entry));
           });
  }
};

Reach reach_of(TableReader& outer, std::string_view key, const Node& node) {
  if (!node.is_table())
    return {static_cast<Network>(choice_of(node, detail::list("none", "host", "bridge")))};
  Reach reach{Network::kAllow};
  outer.within(node, key, [&reach](TableReader& table) {
    if (!table.list("allow", [&reach](const Node& entry) {
          reach.hosts.push_back(base::parse_allowed(text_of(entry)).text());
        }))
      refuse_value(R"(a table here needs a list, as { allow = ["example.org"] })");
  });
  if (reach.hosts.size() > base::kMaxAllowed)
    refuse_value(fmt::format("may allow {} hosts", base::kMaxAllowed));
  return reach;
}

void read_reach(TableReader& outer, const Node& node, Profile& profile) {
  std::optional<Reach> usual;
  std::optional<Reach> most;
  if (!node.is_table() || node.as_table()->contains("allow")) {
    usual = most = reach_of(outer, "network", node);
  } else {
    outer.within(node, "network", [&](TableReader& table) {
      table.value("default", [&](const Node& value) { usual = reach_of(table, "default", value); });
      table.value("max", [&](const Node& value) { most = reach_of(table, "max", value); });
    });
  }
  if (!most) refuse_value("needs allow; or a max, with any default");
  if (!most->covers(usual.value_or(Reach{}))) refuse_value("its default is above its max");
  profile.network = {usual.value_or(Reach{}).network, most->network, true};
  profile.default_hosts = usual.value_or(Reach{}).hosts;
  profile.allowed_hosts = most->hosts;
}

std::string word_of(const std::string& text, std::string_view others) {
  const auto plain = [others](unsigned char letter) {
    return std::isalnum(letter) != 0 || others.find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (text.empty() || text.size() > 255 || !std::ranges::all_of(text, plain))
    refuse_value(fmt::format("'{:.100}' must be letters, digits and any of {}", text, others));
  return text;
}

void read_upstream(std::string url, Route& route) {
  constexpr std::string_view kScheme = "https://";
  if (!url.starts_with(kScheme)) refuse_value("must start with https://");
  url.erase(0, kScheme.size()).erase(url.find_last_not_of('/') + 1);
  const std::size_t slash = std::min(url.find('/'), url.size());
  const base::Authority server = base::parse_authority(url.substr(0, slash));
  route.host = server.host;
  route.port = server.port.value_or(route.port);
  if (slash < url.size()) route.path = word_of(url.substr(slash), "/-._~%:@");
}

Route route_of(const std::string& name, TableReader& table, const PathOf& path_of) {
  Route route{.name = word_of(name, "-_"), .variable = "PINFOLD_ROUTE_"};
  for (const char letter : name)
    route.variable += letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
  const bool has_upstream =
      table.value("upstream", [&](const Node& node) { read_upstream(text_of(node), route); });
  const bool has_value =
      table.value("value_file", [&](const Node& node) { route.value_file = path_of(node); });
  table.value("header", [&](const Node& node) { route.header = word_of(text_of(node), "-_"); });
  table.value("prefix", [&](const Node& node) { route.prefix = word_of(text_of(node), " -_=:"); });
  table.value("ca_file", [&](const Node& node) { route.ca_file = path_of(node); });
  table.value("variable", [&](const Node& node) { route.variable = word_of(text_of(node), "_"); });
  if (!has_upstream || !has_value) refuse_value("a route needs an upstream and a value_file");
  return route;
}

}  // namespace

void read_network(TableReader& table, Profile& profile, const PathOf& path_of) {
  table.value("network", [&](const Node& node) { read_reach(table, node, profile); });
  table.value("routes", [&](const Node& routes) {
    table.within(routes, "routes", [&](TableReader& named) {
      named.each([&](const std::string& name, const Node& node) {
        named.within(node, name,
                     [&](TableReader& route) { profile.routes.push_back(route_of(name, route, path_of)); });
      });
    });
    if (profile.network.ceiling != Network::kAllow && profile.network.ceiling != Network::kHost)
      refuse_value("need an allow-list, even an empty one: add network = { allow = [] }");
  });
}

}  // namespace pinfold::policy
