#include "supervisor/store/log.hpp"

#include <vector>

#include "audit/members.hpp"
#include "protocol/views.hpp"

namespace pinfold::supervisor {
namespace {

std::string redacted_text(Json members, const policy::Redactor& redactor) {
  // A tool's arguments become text, so that a pattern can match a name and its value together.
  if (const auto found = members.find("arguments"); found != members.end()) *found = found->dump();
  if (redactor.empty()) return audit::members_of(members);
  for (const auto& [key, value] : members.items()) {
    if (key == "argv" && value.is_array()) value = redactor.redact(value.get<std::vector<std::string>>());
    if (key == "labels" && value.is_object()) {
      for (const auto& label : value.items())
        label.value() = redactor.redact(label.key(), label.value().get_ref<const std::string&>());
    }
    if (value.is_string() && protocol::is_redacted(key))
      value = redactor.redact(value.get_ref<const std::string&>());
  }
  return audit::members_of(members);
}

}  // namespace

void Log::use(const policy::Audit& settings) {
  redactor_ = std::make_shared<policy::Redactor>(settings.redact, settings.redact_common);
  sync_each_ = settings.sync_each;
}

loop::Task<void> Log::require(std::string_view type, std::string id, Members members, loop::Effort effort) {
  auto entry = std::make_shared<Entry>(std::string(type), std::move(id));
  entry->required = entry->decisive = true;
  const auto cause = co_await write(std::move(entry), std::move(members), effort);
  if (cause)
    throw Error(ErrorCode::kCommandUnavailable, "nothing runs while the log cannot be written: " + *cause);
}

loop::Task<std::optional<std::string>> Log::conclude(std::string_view type, std::string id, Members members,
                                                     loop::Effort effort) {
  auto entry = std::make_shared<Entry>(std::string(type), std::move(id));
  entry->decisive = true;
  return write(std::move(entry), std::move(members), effort);
}

loop::Task<void> Log::record(std::string_view type, std::string id, Members members, loop::Effort effort) {
  auto entry = std::make_shared<Entry>(std::string(type), std::move(id));
  co_await write(std::move(entry), std::move(members), effort);
}

void Log::note(std::string_view type, std::string id, Json members) {
  if (keeps_records_)
    add(std::make_shared<Entry>(std::string(type), std::move(id),
                                redacted_text(std::move(members), *redactor_)));
}

loop::Task<std::optional<std::string>> Log::write(std::shared_ptr<Entry> entry, Members members,
                                                  loop::Effort effort) {
  if (!keeps_records_) co_return std::nullopt;
  const auto redactor = redactor_;
  co_await loop::offload(effort, [&] { entry->members = redacted_text(members(), *redactor); });
  add(entry);
  co_await loop::until(entry->changed, [&entry] { return entry->tried; });
  co_return entry->failure;
}

}  // namespace pinfold::supervisor
