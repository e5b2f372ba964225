// The walks that read and write a struct by its table, and the messages for bad parameters.
#include <cmath>

#include "base/base64.hpp"
#include "base/utf8.hpp"
#include "pinfold/error.hpp"
#include "protocol/field.hpp"

namespace pinfold::protocol {
namespace {

using Names = std::span<const std::string_view>;

constexpr std::size_t kMaxKeyChars = 100;
constexpr std::size_t kMaxNameChars = 40;
constexpr std::size_t kMaxQuotedBytes = 60;

template <class... Text>
[[noreturn]] void invalid(const Text&... parts) {
  std::string message;
  (message.append(parts), ...);
  throw Error(ErrorCode::kInvalidRequest, message);
}

std::string joined(Names names) {
  std::string text;
  for (const std::string_view name : names) text.append(text.empty() ? "" : ", ").append(name);
  return text;
}

/// Such as "tools[0].name". A key ends before any "=", as what follows may be a variable's value.
std::string spelt(const Path& path) {
  std::string text = path.parent == nullptr ? "" : spelt(*path.parent);
  if (!path.key) return text.append("[").append(std::to_string(path.index)).append("]");
  const std::string_view key = path.key->substr(0, path.key->find('='));
  return text.append(text.empty() ? "" : ".").append(base::first_chars(key, kMaxKeyChars));
}

std::vector<std::string_view> keys_of(Fields fields) {
  std::vector<std::string_view> keys;
  for (const Field& field : fields) {
    if (!field.text_name.empty()) keys.push_back(field.text_name);
    if (field.form != Form::kHosts && std::ranges::count(keys, field.name) == 0) keys.push_back(field.name);
  }
  return keys;
}

[[noreturn]] void unknown(std::string_view key, Names known, const Path* path) {
  invalid("unknown parameter '", path == nullptr ? "" : spelt(*path) + ".",
          base::first_chars(key, kMaxKeyChars), "'; ", known.empty() ? "there are none" : "known are ",
          joined(known));
}

/// Null if the member is missing or null.
template <class Object>
auto* member(Object& object, std::string_view key) {
  const auto found = object.find(key);
  return found == object.end() || found->second.is_null() ? nullptr : &found->second;
}

const Field& hosts_field(Fields fields) { return *std::ranges::find(fields, Form::kHosts, &Field::form); }

/// The network of a struct that has a `Form::kHosts` field.
Json network_of(Fields fields, void* object) {
  const Field& network = *std::ranges::find(fields, "network", &Field::name);
  return network.type->write(network.locate(object), network, Take::kCopy);
}

void parse_network(const Field& field, const Field& hosts, Json& json, void* object, const Path& path) {
  if (json == hosts.name) invalid(R"(network needs the hosts: {"allow": ["example.org"]})");
  if (!json.is_object()) return field.type->parse(json, field.locate(object), path);
  check_keys(json, {&hosts.name, 1}, path);
  const Path inner{&path, hosts, hosts.name};
  Json* list = member(json.get_ref<Json::object_t&>(), hosts.name);
  if (list == nullptr) invalid(spelt(inner), " is missing");
  hosts.type->parse(*list, hosts.locate(object), inner);
  field.type->read(name_of(Network::kAllow), field.locate(object), field);
}

void parse_field(Fields fields, const Field& field, Json::object_t& members, void* object,
                 const Path* parent) {
  Path path{parent, field, field.name};
  Json* json = member(members, field.name);
  if (Json* text = field.text_name.empty() ? nullptr : member(members, field.text_name)) {
    if (json != nullptr) invalid("give only one of ", field.text_name, " and ", field.name);
    json = text;
    path.key = field.text_name;
  }
  if (json == nullptr) {
    if (field.required && field.least > 0) parse_count(0U, path);  // That message gives the range.
    if (field.required) invalid(spelt(path), " is missing");
  } else if (field.form == Form::kNetwork) {
    parse_network(field, hosts_field(fields), *json, object, path);
  } else {
    field.type->parse(*json, field.locate(object), path);
  }
}

/// In a request the hosts replace the network's name. In a result they stand beside it.
void write_hosts(Fields fields, const Field& hosts, void* object, Take take, Json::object_t& members) {
  const Json network = network_of(fields, object);
  const bool allows = network == name_of(Network::kAllow);
  if (!allows && !hosts.type->given(hosts.locate(object))) return;
  Json list = hosts.type->write(hosts.locate(object), hosts, take);
  if (std::ranges::count(fields, Form::kNetwork, &Field::form) == 0) {
    if (allows) members.emplace(hosts.name, std::move(list));
    return;
  }
  if (!allows && !network.is_null()) invalid("give only one of a network and hosts to allow");
  (members["network"] = Json::object())[hosts.name] = std::move(list);
}

}  // namespace

void wrong(const Path& path, std::string_view expected, const Json& found) {
  // The message goes into the log, which must hold no variable's value, and no piece of a secret that is cut
  // too short to be redacted.
  const bool quoted = !found.is_structured() && path.field.log != Log::kNames &&
                      (!found.is_string() || found.dump().size() <= kMaxQuotedBytes);
  if (quoted) invalid(spelt(path), " must be ", expected, ", not ", found.dump());
  invalid(spelt(path), " must be ", expected, found.is_structured() ? ", not an " : ", not a ",
          found.type_name());
}

void check_keys(const Json& json, Names names, const Path& path) {
  if (!json.is_object()) wrong(path, "an object", json);
  for (const auto& entry : json.get_ref<const Json::object_t&>()) {
    if (std::ranges::count(names, entry.first) == 0) unknown(entry.first, names, &path);
  }
}

void check_list(const Json& json, Fields of_items, const Path& path) {
  if (!json.is_array() && of_items.empty()) wrong(path, "an array of strings", json);
  if (!json.is_array()) invalid(spelt(path), " must be an array of {", joined(keys_of(of_items)), "}");
  if (json.empty() && !path.field.if_empty.empty()) invalid(spelt(path), " is empty: ", path.field.if_empty);
}

std::string parse_text(Json& json, const Path& path) {
  if (path.field.form == Form::kJsonText) {
    if (!json.is_object()) invalid(spelt(path), " must be an object");
    return json.dump();
  }
  if (!json.is_string()) wrong(path, "a string", json);
  auto& text = json.get_ref<std::string&>();
  if (path.field.form != Form::kBase64 || path.key == path.field.text_name) return std::move(text);
  auto bytes = base::from_base64(text);
  if (!bytes) invalid(spelt(path), " must be padded standard base64, with no white space");
  return std::move(*bytes);
}

std::string read_text(const Json& json, const Field& field) {
  if (field.form == Form::kJsonText) return json.dump();
  const auto& text = json.get_ref<const std::string&>();
  if (field.form != Form::kBase64) return text;
  auto bytes = base::from_base64(text);
  if (!bytes) throw Error(ErrorCode::kCommandUnavailable, "the daemon sent malformed base64");
  return std::move(*bytes);
}

Json write_text(std::string& text, const Field& field, Take take) {
  if (field.form == Form::kBase64) return base::to_base64(text);
  if (field.form != Form::kJsonText) return take == Take::kMove ? Json(std::move(text)) : Json(text);
  Json json = Json::parse(text, nullptr, false);
  if (json.is_discarded()) invalid(field.name, " is not JSON");
  return json;
}

Json write_number(double number, const Field& field) {
  // JSON would turn it into null, which means "the default".
  if (!std::isfinite(number)) invalid(field.name, " is not finite");
  return number;
}

std::uint64_t parse_count(const Json& json, const Path& path) {
  if (!json.is_number_unsigned()) {
    // Some languages write every number as 1e9 or 512.0.
    const double number = json.is_number() ? json.get<double>() : -1;
    if (number < 0 || number > 0x1p53 || number != std::floor(number))
      wrong(path, "a whole number from 0 up", json);
  }
  const auto count = json.get<std::uint64_t>();
  const Field& field = path.field;
  if (count < field.least || count > field.most)
    invalid(field.name, " must be from ", std::to_string(field.least), " to ", std::to_string(field.most));
  return count;
}

std::size_t parse_name(const Json& json, Names names, const Path& path) {
  if (!json.is_string()) wrong(path, "a string", json);
  const auto& name = json.get_ref<const std::string&>();
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return static_cast<std::size_t>(found - names.begin());
  if (path.key) wrong(path, "one of " + joined(names), json);
  invalid(spelt(*path.parent), " must list some of ", joined(names), ", not '",
          base::first_chars(name, kMaxNameChars), "'");
}

Language parse_language(const Json& json, const Path& path) {
  if (!json.is_string()) wrong(path, "a string", json);
  const auto& name = json.get_ref<const std::string&>();
  if (const auto language = language_named(name)) return *language;
  invalid(spelt(path), " must be python or javascript, not '", base::first_chars(name, kMaxNameChars), "'");
}

void parse_struct(Fields fields, Json& json, void* object, const Path* path) {
  if (path == nullptr && json.is_null()) json = Json::object();
  if (!json.is_object()) {
    if (path == nullptr) invalid("params must be an object, not ", json.type_name());
    if (!path->key) invalid(spelt(*path), " must be an object");
    wrong(*path, "an object", json);
  }
  auto& members = json.get_ref<Json::object_t&>();
  for (const auto& entry : members) {
    const auto has_key = [&key = entry.first](const Field& field) {
      return field.form != Form::kHosts && !key.empty() && (field.name == key || field.text_name == key);
    };
    if (std::ranges::none_of(fields, has_key)) unknown(entry.first, keys_of(fields), path);
  }
  for (const Field& field : fields) {
    if (field.form != Form::kHosts) parse_field(fields, field, members, object, path);
  }
}

void read_struct(Fields fields, const Json& json, void* object) {
  if (!json.is_object()) return;
  const auto& members = json.get_ref<const Json::object_t&>();
  for (const Field& field : fields) {
    if (const Json* value = member(members, field.name))
      field.type->read(*value, field.locate(object), field);
  }
}

Json write_struct(Fields fields, void* object, Take take) {
  Json::object_t members;
  for (const Field& field : fields) {
    void* value = field.locate(object);
    if (field.form == Form::kHosts) {
      write_hosts(fields, field, object, take, members);
    } else if (!field.omit || field.type->given(value)) {
      members.insert_or_assign(std::string(field.name), field.type->write(value, field, take));
    }
  }
  return members;
}

bool struct_is_given(Fields fields, const void* object) {
  return std::ranges::any_of(fields,
                             [object](const Field& field) { return field.type->given(field.in(object)); });
}

}  // namespace pinfold::protocol
