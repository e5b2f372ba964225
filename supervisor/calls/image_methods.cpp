#include "supervisor/calls/image_methods.hpp"

#include <algorithm>
#include <tuple>

#include <fmt/format.h>

#include "base/bounds.hpp"
#include "base/utf8.hpp"
#include "policy/image.hpp"
#include "supervisor/loop/errors.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kLongestSource = 1024;

void check_image_name(const std::string& name, bool is_new) {
  // With a tag added, it must still fit in a file's name.
  constexpr std::size_t kLongest = 240;
  const bool has_digest = !base::digest_in(name).empty() || name.ends_with('@');
  if (!base::is_image_name(name) || name.size() > kLongest || name.ends_with(':') ||
      (is_new && has_digest && !base::is_digest(base::digest_in(name))) ||
      (is_new && base::with_tag(name).starts_with(base::kDigestPrefix)))
    invalid(fmt::format("'{:.100}' is not an image's name, such as tools:1.0", name));
}

ImageInfo describe_image(const images::Listing::Image& listed, std::optional<std::string> name, bool shared) {
  const base::StoredImage& image = listed.image;
  ImageInfo info{std::move(name),       image.digest,     shared,       image.bytes,
                 image.diff_ids.size(), image.added_unix, listed.in_use};
  for (const std::string& variable : image.env)
    info.env[variable.substr(0, variable.find('='))] = variable.substr(variable.find('=') + 1);
  if (!image.workdir.empty()) info.workdir = image.workdir;
  if (!image.user.empty()) info.user = image.user;
  info.entrypoint = image.entrypoint;
  info.cmd = image.cmd;
  return info;
}

/// Whether the profile lets a request have the image by that name, or by a digest if it has none.
bool may_run(const policy::Profile& profile, const images::Listing::Image& listed,
             const std::optional<std::string>& name) {
  const auto leads_to_it = [&](const std::string& asked) {
    const std::optional<std::string> allowed = policy::allowed_image(profile, asked);
    return allowed && (base::digest_in(*allowed).empty() ||
                       std::ranges::count(listed.digests, base::digest_in(*allowed)) > 0);
  };
  constexpr std::string_view kUsualTag = ":latest";
  if (name && (leads_to_it(*name) ||
               (name->ends_with(kUsualTag) && leads_to_it(name->substr(0, name->size() - kUsualTag.size())))))
    return true;
  return std::ranges::any_of(listed.digests, leads_to_it);
}

void check_can_be_saved(const policy::Plan& plan, bool maps_ids) {
  if (!plan.image)
    invalid("only a sandbox that has an image can be saved as one: take a snapshot of this one");
  if (!maps_ids && plan.stored_image && !plan.stored_image->one_owner && plan.other_users &&
      !plan.images_user_is_caller) {
    throw Error(
        ErrorCode::kCommandUnavailable,
        "its files would be saved with the wrong owners, as a user's daemon gave its `user` the place of "
        "the image's: create it with no workspace, or with no `user`");
  }
  if (plan.traits().is_container || !plan.scratch_on_disk()) {
    throw Error(
        ErrorCode::kCommandUnavailable,
        "a sandbox can be saved only from layers on disk: use the namespace back end, with no scratch_bytes");
  }
}

}  // namespace

const policy::Profile& ImageMethods::profile_of(const Call& call,
                                                const std::optional<std::string>& name) const {
  if (!unavailable_.empty())
    throw Error(ErrorCode::kCommandUnavailable, "images cannot be stored: " + unavailable_);
  return policy_->profile_for(call.caller(), name);
}

loop::Task<std::shared_ptr<ImagesLink>> ImageMethods::open(Job& job, const launcher::OpenImages& store) {
  // Each helper takes a turn, so that a caller cannot have any number of them.
  if (!job.slot.running()) job.slot.ask_for_turn(std::nullopt);
  co_await job.cancel.wait(job.slot.changed, [&job] { return job.slot.running(); });
  job.cancel.throw_if_requested();
  co_return co_await ImagesLink::open(helpers_, job.caller().uid, job.requester.connection(), store);
}

loop::Task<Json> ImageMethods::add(Call& call, Job& job, const Change& change, const std::string& name,
                                   images::Request request, int stream) {
  const std::shared_ptr<ImagesLink> link = co_await open(job, change.store);
  link->on_progress = [&call](const images::Progress& progress) {
    if (call.behind()) return;
    call.notify("image.progress",
                {{"done_bytes", progress.done_bytes}, {"total_bytes", progress.total_bytes}});
  };
  images::Prepared prepared = co_await link->ask<images::Prepared>(std::move(request), job.cancel, stream);
  // That may have taken minutes.
  policy::check_may_add(profile_of(call, change.store.profile), change.store.shared);
  co_await job.require(log_, change.method, [&] {
    Json record = call_record(call.caller(), *policy_, change.details);
    record.update({{"profile", change.store.profile},
                   {"shared", change.store.shared},
                   {"image_digest", prepared.digest}});
    return record;
  });
  loop::Cancellation never;
  const images::Request commit = images::Commit{};
  const images::Listing listing = co_await link->ask<images::Listing>(commit, never);
  ImageInfo info = describe_image(listing.images.at(0), base::with_tag(name), change.store.shared);
  info.notices = std::move(prepared.notices);
  co_return protocol::to_json(std::move(info));
}

loop::Task<Json> ImageMethods::import(Call& call, protocol::ImageImportParams params) {
  if (!params.stream) invalid("an image travels only as a stream: set stream to true");
  check_image_name(params.name, true);
  const policy::Profile& profile = profile_of(call, params.profile);
  policy::check_may_add(profile, params.shared);
  Change change{"image.import", {profile.name, params.shared}, {{"name", params.name}}};
  if (params.source) change.details["source"] = base::first_chars(*params.source, kLongestSource);
  Job& job = call.begin(queue_);
  co_await streams_.await_room(job.effort.owner, job.cancel);
  const Streams::Open from_client(streams_, call, Streams::Direction::kFromClient, job.cancel);
  const images::Request request = images::Import{params.name};
  co_return co_await add(call, job, change, params.name, request, from_client.socket());
}

loop::Task<Json> ImageMethods::save(Call& call, protocol::ImageSaveParams params) {
  check_image_name(params.name, true);
  const Handle handle = registry_.find(call.caller().uid, params.sandbox);
  if (handle.rights.borrowed)
    throw Error(ErrorCode::kPolicyDenied, "a borrowed handle cannot save the sandbox");
  handle.sandbox->check_usable();
  const policy::Plan plan = policy::decide_use(policy_, call.caller(), *handle.sandbox->plan());
  policy::check_may_add(*plan.profile, params.shared);
  check_can_be_saved(plan, helpers_.privileged);
  Job& job = call.begin(queue_);
  job.lease = std::make_unique<Lease>(handle.sandbox, job.cancel);
  // It keeps the layers, whatever becomes of the sandbox.
  const Disk sealed = co_await handle.sandbox->seal(*job.lease, job.cancel);
  job.lease.reset();

  launcher::Create saved = create_message(plan);
  // The host's folders are no part of it.
  saved.workspace.reset();
  for (const auto& layer : sealed.own) saved.own_layers.push_back(layer->name);
  images::Save save{params.name};
  if (plan.stored_image) save.base = static_cast<const base::StoredImage&>(*plan.stored_image);
  if (plan.stored_image && plan.stored_image->shared != params.shared) save.base.digest.clear();
  const Change change{"image.save",
                      {plan.profile->name, params.shared, std::move(saved)},
                      {{"name", params.name}, {"sandbox", params.sandbox}}};
  const images::Request request = std::move(save);
  co_return co_await add(call, job, change, params.name, request, -1);
}

loop::Task<Json> ImageMethods::send(Call& call, protocol::ImageExportParams params) {
  if (!params.stream) invalid("an image travels only as a stream: set stream to true");
  check_image_name(params.name, false);
  const policy::Profile& profile = profile_of(call, params.profile);
  policy::check_may_add(profile, params.shared);
  const launcher::OpenImages store{profile.name, params.shared};
  Job& job = call.begin(queue_);
  co_await job.require(log_, "image.export", [&] {
    return call_record(call.caller(), *policy_,
                       {{"name", params.name}, {"profile", store.profile}, {"shared", store.shared}});
  });
  co_await streams_.await_room(job.effort.owner, job.cancel);
  const Streams::Open to_client(streams_, call, Streams::Direction::kToClient, job.cancel);
  const std::shared_ptr<ImagesLink> link = co_await open(job, store);
  const images::Request request = images::Export{params.name};
  const images::Exported sent = co_await link->ask<images::Exported>(request, job.cancel, to_client.socket());
  co_return protocol::to_json(protocol::ImageExportResult{sent.bytes});
}

loop::Task<Json> ImageMethods::list(Call& call, protocol::ImageListParams params) {
  const policy::Shared in_force = policy_;
  const policy::Profile& profile = profile_of(call, params.profile);
  Job& job = call.begin(queue_);
  // A sandbox that has just been closed keeps its image in use until its layers have gone.
  co_await helpers_.layers.flush();
  protocol::ImageListResult result;
  std::size_t bytes = 0;
  for (int store = 0; store < 2; ++store) {
    const launcher::OpenImages opening{profile.name, store == 1};
    const std::shared_ptr<ImagesLink> link = co_await open(job, opening);
    const images::Request request = images::List{};
    const images::Listing listing = co_await link->ask<images::Listing>(request, job.cancel);
    for (const images::Listing::Image& listed : listing.images) {
      std::vector<std::optional<std::string>> names(listed.names.begin(), listed.names.end());
      if (names.empty()) names.emplace_back();
      for (const std::optional<std::string>& name : names) {
        if (opening.shared && profile.add_images != base::AddImages::kShared &&
            !may_run(profile, listed, name))
          continue;
        result.images.push_back(describe_image(listed, name, opening.shared));
        bytes += kBytesForAListing;
      }
    }
  }
  std::ranges::sort(result.images, {},
                    [](const ImageInfo& info) { return std::tie(info.shared, info.name); });
  co_await job.await_client(bytes);
  const loop::Effort effort{call.caller().uid, bytes};
  co_return co_await result_json(effort, std::move(result));
}

/// Like a close, it goes ahead even if the log is full.
loop::Task<Json> ImageMethods::remove_some(Call& call, Change change, images::Request request) {
  Job& job = call.begin(queue_);
  co_await helpers_.layers.flush();
  const std::shared_ptr<ImagesLink> link = co_await open(job, change.store);
  // If it were cancelled, images could go with no record.
  loop::Cancellation never;
  images::Removed removed = co_await link->ask<images::Removed>(std::move(request), never);
  change.details.update({{"shared", change.store.shared}, {"removed", removed.digests}});
  co_await log_.record(change.method, job.id,
                       [&] { return call_record(call.caller(), *policy_, change.details); });
  co_return protocol::to_json(RemovedImages{std::move(removed.digests), removed.freed_bytes});
}

loop::Task<Json> ImageMethods::remove(Call& call, protocol::ImageRemoveParams params) {
  check_image_name(params.name, false);
  const policy::Profile& profile = profile_of(call, params.profile);
  if (params.shared) policy::check_may_add(profile, true);
  return remove_some(call, {"image.remove", {profile.name, params.shared}, {{"name", params.name}}},
                     images::Remove{params.name});
}

loop::Task<Json> ImageMethods::prune(Call& call, protocol::ImagePruneParams params) {
  const policy::Profile& profile = profile_of(call, params.profile);
  if (params.shared) policy::check_may_add(profile, true);
  const images::Prune request{params.all};
  return remove_some(call, {"image.prune", {profile.name, params.shared}, {{"all", params.all}}}, request);
}

}  // namespace pinfold::supervisor
