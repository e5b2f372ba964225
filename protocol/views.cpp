#include "protocol/views.hpp"

#include "protocol/field.hpp"

namespace pinfold::protocol {
namespace {

std::string_view record_key(const Field& field) { return field.log_as.empty() ? field.name : field.log_as; }

Json value_of(const Field& field, const void* object) {
  return field.type->write(field.in(object), field, Take::kCopy);
}

/// The keys of an unchecked object, or the names of an unchecked list's items.
Json names_in(const Json& json) {
  Json names;
  if (json.is_object()) {
    // What follows a "=" is a value that was put in the wrong place.
    for (const auto& entry : json.get_ref<const Json::object_t&>())
      names.push_back(entry.first.substr(0, entry.first.find('=')));
  } else if (json.is_array()) {
    for (const Json& item : json) {
      const auto name = item.find("name");
      if (name != item.end() && name->is_string()) names.push_back(*name);
    }
  }
  return names;
}

bool is_allow_list(const Json& json) {
  const auto hosts = json.find("allow");
  return json.size() == 1 && hosts != json.end() && Codec<std::vector<std::string>>::fits(*hosts);
}

/// The generator has checked that both structs have every field of the sandbox's scope, with the same type.
void copy_by_name(Fields from_fields, const void* from, Fields to_fields, void* to) {
  for (const Field& source : from_fields) {
    if (source.scope != Scope::kSandbox) continue;
    const Field& target = *std::ranges::find(to_fields, source.name, &Field::name);
    source.type->copy(source.in(from), target.locate(to));
  }
}

}  // namespace

Json log_struct(Fields fields, const void* object) {
  Json record;
  for (const Field& field : fields) {
    if (field.log == Log::kNever || field.logged_apart) continue;
    if ((field.omit || field.type->container) && !field.type->given(field.in(object))) continue;
    Json value = field.type->log(field.in(object), field);
    if (!field.log_unless.empty() && value == field.log_unless) continue;
    record[record_key(field)] = std::move(field.log_member.empty() ? value : value.at(field.log_member));
  }
  return record;
}

bool fits_struct(Fields fields, const Json& json) {
  return json.is_object() &&
         std::ranges::all_of(json.get_ref<const Json::object_t&>(), [fields](const auto& entry) {
           const auto field = std::ranges::find(fields, entry.first, &Field::name);
           return field != fields.end() && (entry.second.is_null() || field->type->fits(entry.second));
         });
}

Json for_log(const ExecRequest& request) {
  Json record = log_struct(fields_of<ExecRequest>(), &request);
  if (record.is_null()) record = Json::object();
  return record;
}

Json for_log(const ExecResult& result) { return log_struct(fields_of<ExecResult>(), &result); }

Json for_refusal(const Json& params) {
  Json record = Json::object();
  if (!params.is_object()) return record;
  const auto fields = logged_params();
  for (const auto& [key, value] : params.get_ref<const Json::object_t&>()) {
    const auto found = std::ranges::find(fields, key, &Field::name);
    if (found == fields.end()) continue;
    const Field& field = **found;
    if (field.log == Log::kNames) {
      if (Json names = names_in(value); !names.is_null()) record[record_key(field)] = std::move(names);
    } else if (field.type->fits(value) || (field.form == Form::kNetwork && is_allow_list(value))) {
      record[record_key(field)] = value;
    }
  }
  return record;
}

Json for_approver(const ExecRequest& request) {
  Json shown = Json::object();
  for (const Field& field : fields_of<ExecRequest>()) {
    if (!field.approver) continue;
    Json& value = shown[field.name];
    // A list that may not be empty is null when it is unset.
    if (!field.if_empty.empty() && !field.type->given(field.in(&request))) continue;
    const bool tools = field.type == &kType<std::vector<Tool>>;
    value = tools ? field.type->log(field.in(&request), field) : value_of(field, &request);
  }
  return shown;
}

ExecRequest read_shown(const Json& shown) {
  ExecRequest request;
  for (const Field& field : fields_of<ExecRequest>()) {
    const auto value = shown.find(field.name);
    if (!field.approver || value == shown.end() || value->is_null()) continue;
    if (field.type == &kType<std::vector<Tool>>) {
      for (const Json& name : *value) request.tools.push_back({name});
    } else {
      field.type->read(*value, field.locate(&request), field);
    }
  }
  return request;
}

Json settings(const ExecRequest& request, Scope scope) {
  Json json = Json::object();
  for (const Field& field : fields_of<ExecRequest>()) {
    if (field.scope == scope) json[field.name] = value_of(field, &request);
  }
  return json;
}

void copy_scope(const ExecRequest& from, ExecRequest& to, Scope scope) {
  for (const Field& field : fields_of<ExecRequest>()) {
    if (field.scope == scope) field.type->copy(field.in(&from), field.locate(&to));
  }
}

void copy_sandbox_fields(const SandboxRequest& from, ExecRequest& to) {
  copy_by_name(fields_of<SandboxRequest>(), &from, fields_of<ExecRequest>(), &to);
}

void copy_sandbox_fields(const ExecRequest& from, SandboxRequest& to) {
  copy_by_name(fields_of<ExecRequest>(), &from, fields_of<SandboxRequest>(), &to);
}

std::optional<std::string_view> first_given(const ExecRequest& request, Scope scope) {
  for (const Field& field : fields_of<ExecRequest>()) {
    if (field.scope != scope || field.repeatable || !field.type->given(field.in(&request))) continue;
    return field.form == Form::kHosts ? "network" : field.name;
  }
  return std::nullopt;
}

}  // namespace pinfold::protocol
