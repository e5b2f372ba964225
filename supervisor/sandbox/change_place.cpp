#include "supervisor/sandbox/change_place.hpp"

#include "base/utf8.hpp"
#include "protocol/codec.hpp"
#include "supervisor/loop/json.hpp"

namespace pinfold::supervisor {
namespace {

constexpr int kPlaceVersion = 1;

struct StoredPlace {
  SandboxRequest request;
  bool other_users = false;
};

StoredPlace read_place(const changes::Summary& set) {
  const ParsedLine parsed = parse_line(set.origin.place);
  const Json& json = parsed.value;
  if (parsed.error || !json.is_object() || json.value("version", Json()) != kPlaceVersion) {
    throw Error(ErrorCode::kCommandUnavailable,
                "the change set was made by a later version of Pinfold, or is damaged");
  }
  return {protocol::read_params<SandboxRequest>(json.value("sandbox", Json())),
          json.value("other_users", Json()) == true};
}

}  // namespace

std::string place_of(const policy::Plan& plan) {
  const ExecRequest& asked = plan.request;
  SandboxRequest request{.backend = plan.backend, .image = plan.image, .workspace = asked.workspace};
  request.permit = asked.permit;
  request.home = asked.home;
  request.writable_paths = asked.writable_paths;
  return json_text({{"version", kPlaceVersion},
                    {"sandbox", protocol::to_json(std::move(request))},
                    {"other_users", plan.other_users}});
}

std::shared_ptr<const policy::Plan> plan_for_set(const policy::Shared& policy, const policy::Caller& caller,
                                                 const changes::Summary& set) {
  StoredPlace place = read_place(set);
  place.request.profile = set.origin.profile;
  // No profile's floor is above this.
  place.request.workspace_mode = WorkspaceMode::kStaged;
  // A link on the way to the workspace may lead elsewhere by now.
  if (std::string real; place.request.workspace && !base::append_valid_utf8(real, set.workspace))
    place.request.workspace = real;
  // Nothing runs under this plan, so it does not matter which limits this host can enforce.
  auto plan = std::make_shared<policy::Plan>(policy::decide_sandbox(policy, {}, caller, place.request));
  plan->other_users = plan->other_users && place.other_users;
  return plan;
}

std::vector<std::string> workspace_names(const changes::Summary& set) {
  const std::optional<std::string> given = read_place(set).request.workspace;
  if (!given) return {};
  return {set.workspace, *given, "/workspace"};
}

}  // namespace pinfold::supervisor
