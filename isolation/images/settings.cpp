#include "isolation/images/settings.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <optional>

#include <climits>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "isolation/images/work.hpp"

namespace pinfold::images {
namespace {

constexpr std::size_t kMaxEnvBytes = 128 << 10;
constexpr std::size_t kLongestUser = 200;

/// Docker writes a null for much that is unset.
template <class T>
T member_or_empty(const nlohmann::json& object, const char* key) {
  return object.contains(key) && !object.at(key).is_null() ? object.at(key).get<T>() : T();
}

void check_settings(const base::StoredImage& image) {
  std::string env;
  for (const auto* words : {&image.env, &image.entrypoint, &image.cmd}) {
    for (const std::string& word : *words) env += word + " ";
  }
  if (env.size() > kMaxEnvBytes) refuse("the image's ENV, ENTRYPOINT and CMD are over 128 KiB");
  if (image.workdir.size() >= PATH_MAX || image.user.size() > kLongestUser)
    refuse("the image's WORKDIR or USER is too long");
  if ((env + image.workdir + image.user).find('\0') != std::string::npos)
    refuse("the image's configuration has a NUL byte");
  if (!std::ranges::all_of(image.diff_ids, base::is_digest))
    refuse("the image's configuration names a layer by something other than a SHA-256 digest");
}

std::optional<std::uint32_t> id_in(std::string_view text) {
  std::uint32_t id = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), id);
  return error == std::errc{} && end == text.end() ? std::optional(id) : std::nullopt;
}

/// The fields after the password in the line for that name or id: its id, and for a user the group's.
std::vector<std::string> find_account(const std::string& file, const std::string& wanted) {
  for (const std::string& line : base::split(file, '\n')) {
    const std::size_t name_end = line.find(':');
    std::vector<std::string> rest = base::split(line.substr(line.find(':', name_end + 1) + 1), ':');
    if (!rest.empty() && (line.substr(0, name_end) == wanted || rest[0] == wanted)) return rest;
  }
  return {};
}

}  // namespace

nlohmann::json parse_document(std::string_view text) {
  constexpr int kDeepest = 64;
  // With a callback, the parser's time grows with the square of their number.
  constexpr int kMostObjects = 5000;
  int objects = 0;
  return nlohmann::json::parse(text, [&objects](int depth, auto event, auto& /*value*/) {
    if (event == nlohmann::json::parse_event_t::object_start) ++objects;
    if (depth > kDeepest || objects > kMostObjects)
      refuse("a manifest or a configuration in the archive is nested too deeply, or has too many parts");
    return true;
  });
}

base::StoredImage read_config(const std::string& text, std::vector<std::string>& notices) try {
  using Texts = std::vector<std::string>;
  const nlohmann::json config = parse_document(text);
  const auto system = member_or_empty<std::string>(config, "os");
  if (!system.empty() && system != "linux")
    refuse("the image is for " + shown(system) + ", and not for Linux");
  const auto architecture = member_or_empty<std::string>(config, "architecture");
  if (!architecture.empty() && architecture != kArchitecture) {
    notices.push_back("The image is for " + shown(architecture) + " and this machine is " + kArchitecture +
                      ", so its programs may not start.");
  }
  const auto settings = member_or_empty<nlohmann::json>(config, "config");
  base::StoredImage image{.digest = digest_of(text),
                          .env = member_or_empty<Texts>(settings, "Env"),
                          .workdir = member_or_empty<std::string>(settings, "WorkingDir"),
                          .user = member_or_empty<std::string>(settings, "User"),
                          .diff_ids = member_or_empty<Texts>(config.at("rootfs"), "diff_ids"),
                          .entrypoint = member_or_empty<Texts>(settings, "Entrypoint"),
                          .cmd = member_or_empty<Texts>(settings, "Cmd")};
  // Docker writes a name alone for a variable that is unset.
  std::erase_if(image.env, [](const std::string& variable) {
    return variable.find('=') == std::string::npos || variable.starts_with('=');
  });
  check_settings(image);
  if (!image.workdir.empty()) image.workdir = ("/" / std::filesystem::path(image.workdir)).lexically_normal();
  return image;
} catch (const nlohmann::json::exception& error) {
  refuse("the image's configuration is malformed: " + shown(error.what()));
}

std::string config_for(const base::StoredImage& image) {
  return nlohmann::json{{"architecture", kArchitecture},
                        {"os", "linux"},
                        {"config",
                         {{"Env", image.env},
                          {"WorkingDir", image.workdir},
                          {"User", image.user},
                          {"Entrypoint", image.entrypoint},
                          {"Cmd", image.cmd}}},
                        {"rootfs", {{"type", "layers"}, {"diff_ids", image.diff_ids}}}}
      .dump();
}

void find_ids(base::StoredImage& image, const std::string& passwd, const std::string& group) {
  const std::size_t colon = image.user.find(':');
  const std::string user = image.user.substr(0, colon);
  const std::vector<std::string> account = find_account(passwd, user.empty() ? "0" : user);
  // A name that the image lacks is refused when a command is to run as it.
  image.uid = id_in(account.empty() ? user : account[0]).value_or(0);
  image.gid = account.size() > 1 ? id_in(account[1]).value_or(0) : 0;
  if (colon == std::string::npos) return;
  const std::string name = image.user.substr(colon + 1);
  const std::vector<std::string> named = find_account(group, name);
  image.gid = id_in(named.empty() ? name : named[0]).value_or(image.gid);
}

}  // namespace pinfold::images
