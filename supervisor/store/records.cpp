#include "supervisor/store/records.hpp"

#include "audit/record.hpp"
#include "base/sha256.hpp"
#include "protocol/codec.hpp"
#include "protocol/views.hpp"

namespace pinfold::supervisor {

namespace {

/// Takes out each member that is null, false or empty.
void drop_unset(Json& object) {
  for (auto member = object.begin(); member != object.end();) {
    // An empty allow-list says something.
    if (member->is_object() && member.key() != "network") drop_unset(*member);
    member = member->empty() || *member == false ? object.erase(member) : std::next(member);
  }
}

Json asked_record(ExecRequest asked) {
  Json names;
  for (const auto& [name, value] : std::exchange(asked.env, {})) names.push_back(name);
  Json record = protocol::to_json(std::move(asked));
  drop_unset(record);
  if (!names.is_null()) record["env_names"] = std::move(names);
  return record;
}

}  // namespace

Json caller_json(const policy::Caller& caller) {
  Json json;
  json["uid"] = caller.uid;
  json["gid"] = caller.gid;
  json["pid"] = caller.pid;
  json["program"] = caller.program.empty() ? Json() : Json(caller.program);
  return json;
}

Json call_record(const policy::Caller& caller, const policy::Policy& policy, Json members) {
  members["caller"] = caller_json(caller);
  members["policy"] = policy.hash;
  return members;
}

Json plan_record(const policy::Caller& caller, const policy::Plan& plan) {
  Json record = call_record(caller, *plan.policy, protocol::for_log(plan.request));
  record["enforced"] = protocol::to_json(plan.enforced());
  if (plan.stored_image) record["image_digest"] = plan.stored_image->digest;
  record["writes"] = name_of(plan.effective_writes());
  record["asked"] = asked_record(plan.asked);
  if (!plan.warned.empty()) record["warned"] = plan.warned;
  if (plan.profile->record.programs) record["record"].push_back("programs");
  if (plan.profile->record.reads) record["record"].push_back("reads");
  return record;
}

Json sandbox_record(const std::string& sandbox, const std::string& handle) {
  Json record;
  record["sandbox"] = sandbox;
  if (handle != sandbox) record["handle"] = handle;
  return record;
}

Json result_record(const ExecResult& result) {
  Json record = protocol::for_log(result);
  if (result.result)
    record["result"] = {{"bytes", result.result->size()}, {"sha256", base::sha256_of(*result.result)}};
  return record;
}

loop::Task<void> Refusals::record(std::string id, const policy::Caller& caller, Error error, Json asked) {
  count(error.code());
  asked = call_record(caller, *policy_, std::move(asked));
  asked["error_code"] = name_of(error.code());
  asked["message"] = error.what();
  const loop::Effort effort{caller.uid, rough_bytes(asked)};
  co_await log_.record(audit::kRefusal, std::move(id), [&asked] { return std::move(asked); }, effort);
}

}  // namespace pinfold::supervisor
