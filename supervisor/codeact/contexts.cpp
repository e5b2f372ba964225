#include "supervisor/codeact/contexts.hpp"

#include <fmt/format.h>

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kMaxContexts = 32;

Json settings_of(const policy::Plan& plan) {
  const ExecRequest& request = plan.request;
  return {{"interpreter", request.interpreter.value()},
          {"user", request.user.value_or("")},
          {"cwd", request.cwd.value_or("")},
          {"env", request.env},
          {"merge_streams", request.merge_streams}};
}

}  // namespace

Context::Use::Use(std::shared_ptr<Context> context, loop::Callback on_change)
    : context_(std::move(context)), on_change_(std::move(on_change)) {
  context_->users_.push_back(this);
}

Context::Use::~Use() {
  context_->users_.remove(this);
  if (context_->in_use()) context_->users_.front()->on_change_();
}

void Context::check_fits(const policy::Plan& plan) const {
  const Json wanted = settings_of(plan);
  for (const auto& item : wanted.items()) {
    if (item.value() == settings_.at(item.key())) continue;
    throw Error(ErrorCode::kInvalidRequest,
                fmt::format("the context was started with another {}: give the same, or pass reset_context",
                            item.key()));
  }
}

void Context::begin(base::Fd reapers_channel, const policy::Plan& plan, std::uint64_t life) {
  forget();
  settings_ = settings_of(plan);
  generation = life;
  channel.emplace();
  reaper.emplace(std::move(reapers_channel), true, [this] {
    if (in_use()) users_.front()->on_change_();
  });
}

void Context::forget() {
  reaper.reset();
  channel.reset();
  outputs = {};
}

std::shared_ptr<Context> Contexts::find_or_add(const std::string& handle, Language language,
                                               const std::string& name) {
  std::erase_if(contexts_,
                [](const auto& entry) { return !entry.second->alive() && !entry.second->in_use(); });
  if (contexts_.size() >= kMaxContexts && !contexts_.contains({handle, language, name}))
    throw Error(ErrorCode::kBusy,
                fmt::format("the sandbox has {} contexts: have one exit, or stop the sandbox", kMaxContexts));
  std::shared_ptr<Context>& context = contexts_[{handle, language, name}];
  if (!context) context = std::make_shared<Context>();
  return context;
}

std::size_t Contexts::count_alive() const {
  return static_cast<std::size_t>(
      std::ranges::count_if(contexts_, [](const auto& entry) { return entry.second->alive(); }));
}

void Contexts::forget_all_of(const std::string& handle) {
  std::erase_if(contexts_, [&](const auto& entry) { return std::get<0>(entry.first) == handle; });
}

}  // namespace pinfold::supervisor
