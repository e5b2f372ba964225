// The parts of `Sandbox` that say in the log what happened in it outside any call's own records.
#include "supervisor/sandbox/lease.hpp"
#include "supervisor/store/ids.hpp"

namespace pinfold::supervisor {

void Sandbox::record_event(std::string_view type, std::string_view reason) {
  log_.note(type, random_id(), {{"sandbox", id_}, {"generation", generation_}, {"reason", reason}});
}

Json Sandbox::about_itself() const {
  Json about = origin_.is_object() ? origin_ : Json::object();
  about.update({{"profile", plan_->profile->name}, {"backend", name_of(plan_->backend)}});
  if (!plan_->request.labels.empty()) about["labels"] = plan_->request.labels;
  return about;
}

Json Sandbox::about() const {
  std::vector<const Lease*> commands;
  for (const Lease* lease : leases_) {
    if (lease->command) commands.push_back(lease);
  }
  Json about = commands.size() == 1 ? commands[0]->about() : about_itself();
  for (std::size_t index = 0; commands.size() > 1 && index < commands.size(); ++index)
    about["running"].push_back(commands[index]->command->id);
  if (commands.size() == 1 && has_services_) about["shared"] = true;
  return about;
}

void Sandbox::record_blocked(const init::Attempts& attempts, Json about,
                             const std::vector<std::string>& paths) {
  if (asleep()) return;
  Json blocked = Json::object();
  const auto add = [&](const char* name, std::uint64_t init::Attempts::* count) {
    std::uint64_t& before = build_->attempts.*count;
    if (attempts.*count > before) blocked[name] = attempts.*count - std::exchange(before, attempts.*count);
  };
  add("no_route", &init::Attempts::no_route);
  add("unheard_datagrams", &init::Attempts::unheard_datagrams);
  add("closed_ports", &init::Attempts::closed_ports);
  if (!paths.empty()) blocked["protected_paths"] = paths;
  if (blocked.empty()) return;
  about.update(blocked);
  log_.note("exec.blocked", random_id(), std::move(about));
}

loop::Task<void> Sandbox::record_services_attempts() {
  constexpr double kAnswerSeconds = 1;
  if (init_ == nullptr || plan_->network == plan_->traits().open_network ||
      !init_->send(init::AskForEvidence{}))
    co_return;
  // A snapshot under way may put it to sleep meanwhile.
  const loop::Condition answered = [this] {
    return init_ == nullptr || init_->state().evidence_owed == 0 || init_->state().settled();
  };
  co_await loop::until(changed, answered, loop::after(kAnswerSeconds));
  if (init_ != nullptr) record_blocked(init_->state().evidence.attempts, about());
}

}  // namespace pinfold::supervisor
