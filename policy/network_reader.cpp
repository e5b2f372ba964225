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

void read_proxy_url(const Node& node, Route& server) {
  constexpr std::string_view kScheme = "http://";
  std::string url = text_of(node);
  if (url.find('@') != std::string::npos)
    refuse_value("may hold no password: put USER:PASSWORD in a file, and name that as credentials_file");
  if (!url.starts_with(kScheme))
    refuse_value(R"(must start with http://, as "http://proxy.example.org:3128")");
  url.erase(0, kScheme.size()).erase(url.find_last_not_of('/') + 1);
  const base::Authority parsed = base::parse_authority(url);
  server.host = parsed.host;
  server.port = parsed.port.value_or(80);
}

UpstreamProxy upstream_proxy_of(TableReader& outer, const Node& node, const PathOf& path_of) {
  UpstreamProxy proxy;
  if (!node.is_table()) {
    read_proxy_url(node, proxy.server);
    return proxy;
  }
  outer.within(node, "upstream_proxy", [&](TableReader& table) {
    const bool has_url = table.value("url", [&](const Node& url) { read_proxy_url(url, proxy.server); });
    table.value("credentials_file", [&](const Node& file) { proxy.server.value_file = path_of(file); });
    table.list("direct", [&](const Node& entry) {
      proxy.direct.push_back(base::parse_allowed(text_of(entry)).text());
    });
    if (!has_url) refuse_value("needs a url");
  });
  return proxy;
}

void require_list(const Profile& profile) {
  if (profile.network.ceiling != Network::kAllow && profile.network.ceiling != Network::kHost)
    refuse_value("there must be an allow-list for this, even an empty one: add network = { allow = [] }");
}

}  // namespace

void read_network(TableReader& table, Profile& profile, const PathOf& path_of) {
  table.value("network", [&](const Node& node) { read_reach(table, node, profile); });
  table.value("routes", [&](const Node& routes) {
    table.within(routes, "routes", [&](TableReader& named) {
      named.each([&](const std::string& name, const Node& node) {
        std::erase_if(profile.routes, [&name](const Route& inherited) { return inherited.name == name; });
        named.within(node, name,
                     [&](TableReader& route) { profile.routes.push_back(route_of(name, route, path_of)); });
      });
    });
    require_list(profile);
  });
  table.value("upstream_proxy",
              [&](const Node& node) { profile.upstream_proxy = upstream_proxy_of(table, node, path_of); });
  table.value("unlisted_hosts", [&](const Node& node) {
    profile.confirm_unlisted = choice_of(node, detail::list("deny", "confirm")) == 1;
    if (profile.confirm_unlisted) require_list(profile);
  });
  table.value("ports",
              [&](const Node& node) { profile.ports = choice_of(node, detail::list("allow", "deny")) == 0; });
}

}  // namespace pinfold::policy
