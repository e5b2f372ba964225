#include "supervisor/sandbox/layer_store.hpp"

#include <algorithm>
#include <set>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "isolation/layers_messages.hpp"
#include "supervisor/loop/errors.hpp"
#include "supervisor/sandbox/helper_link.hpp"
#include "supervisor/store/ids.hpp"

namespace pinfold::supervisor {
namespace {

/// One request to pinfold-layers, from when it is made until it is answered.
struct StoreJob {
  /// It is sent to this many helpers, one after another, if they die or do not start.
  static constexpr int kMostTries = 3;

  layers::Request request;
  /// A record's.
  std::string text{};
  /// The layer whose `bytes` the answer gives.
  std::shared_ptr<Layer> synced{};
  int tries = 0;
  std::optional<layers::Reply> reply{};
  base::Fd answer{};

  template <class... Bodies>
  [[nodiscard]] bool is() const {
    return (std::holds_alternative<Bodies>(request.body) || ...);
  }
  /// Nobody waits for these, so one that has had its tries is kept for whenever a helper next starts.
  [[nodiscard]] bool in_background() const {
    return is<layers::Remove, layers::EraseRecord, layers::Sweep>();
  }
  [[nodiscard]] bool is_due() const { return tries < kMostTries; }
};

using StoreJobs = std::vector<std::shared_ptr<StoreJob>>;

std::uint32_t owner_of_layer(const Layer& layer) {
  return static_cast<std::uint32_t>(std::strtoul(layer.name.c_str(), nullptr, 10));
}

}  // namespace

/// Starts pinfold-layers when there is work, sends it the jobs in order, and lets it go when it is idle.
struct LayerStore::State : std::enable_shared_from_this<State> {
  explicit State(Helpers& all) : helpers(all) {}

  std::shared_ptr<Layer> adopt(Layer layer) {
    layer.owner = owner_of_layer(layer);
    return {*living.insert(new Layer(std::move(layer))).first, [weak = weak_from_this()](Layer* last) {
              const std::unique_ptr<Layer> owned(last);
              const std::shared_ptr<State> self = weak.lock();
              if (self) self->living.erase(last);
              if (self) self->marked.erase(owned->name);
              if (self && !owned->gone) self->add(layers::Remove{owned->name});
            }};
  }

  /// The job is sent from the loop and never from here. So if an exception ends the supervisor, the layers
  /// that are let go of on its way out stay on the disk.
  std::shared_ptr<StoreJob> add(decltype(layers::Request::body) body) {
    auto job = std::make_shared<StoreJob>(StoreJob{{++last_ticket, std::move(body)}});
    jobs_.emplace(last_ticket, job);
    if (!std::exchange(posted_, true)) {
      loop::post([weak = weak_from_this()] {
        const std::shared_ptr<State> self = weak.lock();
        if (!self) return;
        self->posted_ = false;
        self->advance();
      });
    }
    return job;
  }

  /// Waits for them all, and throws the first failure.
  loop::Task<void> await(StoreJobs jobs) {
    for (const auto& job : jobs) co_await loop::until(changed, [&job] { return job->reply.has_value(); });
    for (const auto& job : jobs) {
      if (job->reply->fault) throw refusal(*job->reply->fault);
    }
  }

  loop::Task<void> await(std::shared_ptr<StoreJob> job) { return await(StoreJobs{std::move(job)}); }

  loop::Task<std::shared_ptr<Layer>> build(Stack stack, bool sealed) {
    const std::shared_ptr<Layer> made = helpers.layers.make(owner_of_layer(*stack.at(0)));
    made->damaged = std::ranges::any_of(stack, &Layer::damaged);
    layers::Build request{.layer = made->name, .sealed = sealed, .damaged = made->damaged};
    for (const auto& layer : stack) request.stack.push_back(layer->name);
    const std::shared_ptr<StoreJob> job = add(std::move(request));
    co_await await(job);
    co_return made;
  }

  /// They end without a size, and are not sent again to a later helper.
  void cancel_syncs(const Layer& layer) {
    std::vector<std::uint64_t> tickets;
    for (const auto& [ticket, job] : jobs_) {
      if (job->synced.get() == &layer) tickets.push_back(ticket);
    }
    for (const std::uint64_t ticket : tickets) finish({ticket}, {});
  }

  /// Whether a removal or a change to a record, of those up to `ticket`, is still under way.
  [[nodiscard]] bool owes(std::uint64_t ticket) const {
    return std::any_of(jobs_.begin(), jobs_.upper_bound(ticket), [](const auto& entry) {
      const StoreJob& job = *entry.second;
      return job.is_due() && job.is<layers::Remove, layers::PutRecord, layers::EraseRecord>();
    });
  }

  [[nodiscard]] bool has_helper() const { return ready_; }

  Helpers& helpers;
  /// The id of each layer that this daemon names starts with this.
  const std::string own_prefix = random_id().substr(0, kIdLength / 2);
  std::uint64_t last_ticket = 0;
  /// The layers that may be marked as synced on the disk.
  std::set<std::string> marked;
  std::set<Layer*> living;
  loop::Signal changed;

 private:
  static constexpr double kIdleSeconds = 3;
  static constexpr double kRetrySeconds = 0.05;

  void advance() {
    if (ready_) return send_jobs();
    if (starting_ || std::ranges::none_of(jobs_, [](const auto& entry) { return entry.second->is_due(); }))
      return;
    starting_ = helpers.launcher.ask({++helpers.last_ticket, launcher::OpenLayers{}}, -1,
                                     [this](const launcher::Reply& reply, std::vector<base::Fd> fds) {
                                       if (fds.size() != 1) return lose(fault_in(reply));
                                       channel_ = loop::Watch(std::move(fds[0]));
                                       receive();
                                     });
  }

  void send_jobs() try {
    for (auto next = jobs_.upper_bound(last_sent_); next != jobs_.end(); last_sent_ = next++->first) {
      const StoreJob& job = *next->second;
      const base::Fd text = job.is<layers::PutRecord>() ? base::memory_file(job.text) : base::Fd();
      const auto fds = text ? std::vector{text.get()} : std::vector<int>{};
      if (base::send_packet(channel_.fd(), base::encode(job.request), fds) == base::Transfer::kWouldBlock)
        return channel_.when(loop::Event::kWritable, [this] { send_jobs(); });
    }
    timer_.at(loop::after(kIdleSeconds), [this] {
      if (jobs_.empty()) hang_up();
    });
  } catch (const base::Failure&) {
    // The daemon is short of memory or of descriptors. Both pass.
    timer_.at(loop::after(kRetrySeconds), [this] { advance(); });
  }

  void receive() {
    base::Packet packet = base::receive_packet(channel_.fd());
    if (packet.transfer == base::Transfer::kClosed)
      return lose({.message = "pinfold-layers ended before it had finished"});
    channel_.when(loop::Event::kReadable, [this] { receive(); });
    if (packet.transfer == base::Transfer::kWouldBlock) return;
    std::optional<layers::Reply> reply;
    try {
      if (!ready_) return on_greeting(base::decode<init::Event>(packet.bytes));
      reply = base::decode<layers::Reply>(packet.bytes);
    } catch (const base::Failure&) {
      return lose(base::current_fault());
    }
    finish(*reply, packet.fds.empty() ? base::Fd() : std::move(packet.fds[0]));
    if (ready_) send_jobs();
  }

  void on_greeting(const init::Event& event) {
    if (const auto* fault = std::get_if<base::Fault>(&event)) return lose(*fault);
    ready_ = true;
    add(layers::Sweep{});
  }

  void finish(const layers::Reply& reply, base::Fd answer) {
    const auto found = jobs_.find(reply.ticket);
    if (found == jobs_.end()) return;
    const std::shared_ptr<StoreJob> job = std::move(jobs_.extract(found).mapped());
    if (job->synced && reply.bytes) job->synced->bytes = reply.bytes;
    if (reply.fault && job->in_background())
      base::log_error("tidying the folder of layers: " + reply.fault->message);
    job->reply = reply;
    job->answer = std::move(answer);
    changed.notify();
  }

  void hang_up() {
    channel_.close();
    starting_.reset();
    ready_ = false;
    last_sent_ = 0;
  }

  /// The helper has died, or did not start.
  void lose(const base::Fault& fault) {
    hang_up();
    std::erase_if(jobs_, [](const auto& entry) { return entry.second->template is<layers::Sweep>(); });
    std::vector<std::uint64_t> failed;
    bool put_off = false;
    for (const auto& [ticket, job] : jobs_) {
      if (!job->is_due() || ++job->tries < StoreJob::kMostTries) continue;
      put_off = put_off || job->in_background();
      if (!job->in_background()) failed.push_back(ticket);
    }
    if (put_off) base::log_error("layers cannot be removed for now: " + fault.message);
    timer_.at(loop::after(kRetrySeconds), [this] { advance(); });
    for (const std::uint64_t ticket : failed) finish({ticket, fault}, {});
    changed.notify();
  }

  /// By ticket, which is the order that they are sent in.
  std::map<std::uint64_t, std::shared_ptr<StoreJob>> jobs_;
  /// The present helper has had every job up to this one.
  std::uint64_t last_sent_ = 0;
  /// It is held from when the launcher is asked for a helper until that has gone.
  loop::Subscription starting_;
  loop::Watch channel_;
  bool ready_ = false;
  bool posted_ = false;
  loop::Timer timer_;
};

LayerStore::LayerStore(Helpers& helpers) : state_(std::make_shared<State>(helpers)) {}

std::shared_ptr<Layer> LayerStore::make(std::uint32_t owner) {
  const std::string& prefix = state_->own_prefix;
  return state_->adopt({std::to_string(owner) + "-" + prefix + random_id().substr(prefix.size())});
}

loop::Task<LayerStore::Contents> LayerStore::load() {
  const std::shared_ptr<StoreJob> job = state_->add(layers::Load{state_->own_prefix});
  co_await state_->await(job);
  Contents contents;
  try {
    const std::string bytes = base::read_all(job->answer.get(), "the list of layers");
    std::string_view rest = bytes;
    const auto listing = base::codec::take<layers::Listing>(rest);
    for (const auto& [name, size] : listing.records)
      contents.records[name] = base::codec::take_bytes(rest, size);
    // Nothing may fail from here on, because a layer that is dropped is removed.
    for (const auto& [name, damaged, size] : listing.layers) {
      contents.layers[name] = state_->adopt({.name = name, .damaged = damaged, .bytes = size});
      if (size) state_->marked.insert(name);
    }
  } catch (const base::Failure&) {
    throw current_refusal();
  }
  co_return contents;
}

// These are no coroutines, so that each job takes its place in the order at the call.

loop::Task<void> LayerStore::put_record(std::string name, std::string text) {
  std::shared_ptr<StoreJob> job = state_->add(layers::PutRecord{std::move(name)});
  job->text = std::move(text);
  return state_->await(std::move(job));
}

void LayerStore::erase_record(const std::string& name) { state_->add(layers::EraseRecord{name}); }

loop::Task<void> LayerStore::sync(Stack layers) {
  StoreJobs jobs;
  for (std::shared_ptr<Layer>& layer : layers) {
    state_->marked.insert(layer->name);
    jobs.push_back(state_->add(layers::Sync{layer->name}));
    jobs.back()->synced = std::move(layer);
  }
  return state_->await(std::move(jobs));
}

loop::Task<void> LayerStore::sync_quietly(Stack layers) {
  std::erase_if(layers, [](const auto& layer) { return layer->bytes || layer->damaged; });
  if (layers.empty()) co_return;
  try {
    co_await sync(std::move(layers));
  } catch (const Error& error) {
    base::log_error(error.what());
  }
}

loop::Task<void> LayerStore::mark_unsynced(Stack layers) {
  StoreJobs jobs;
  for (const std::shared_ptr<Layer>& layer : layers) {
    layer->counted = layer->known_bytes();
    layer->bytes.reset();
    if (state_->marked.erase(layer->name) == 0) continue;
    jobs.push_back(state_->add(layers::MarkUnsynced{layer->name}));
    state_->cancel_syncs(*layer);
  }
  try {
    co_await state_->await(std::move(jobs));
  } catch (const Error&) {
    for (const std::shared_ptr<Layer>& layer : layers) state_->marked.insert(layer->name);
    throw;
  }
}

loop::Task<std::shared_ptr<Layer>> LayerStore::copy(std::shared_ptr<Layer> layer) {
  return state_->build({std::move(layer)}, false);
}

loop::Task<std::shared_ptr<Layer>> LayerStore::merge(Stack layers) {
  const std::shared_ptr<Layer> merged = co_await state_->build(std::move(layers), true);
  Stack alone{merged};
  co_await sync(std::move(alone));
  co_return merged;
}

DiskUse LayerStore::use_of(std::optional<std::uint32_t> owner) const {
  DiskUse use;
  for (const Layer* layer : state_->living) {
    if (layer->gone || (owner && layer->owner != *owner)) continue;
    use.known += layer->known_bytes();
    if (layer->bytes) continue;
    use.doubt.seen += layer->doubt.seen;
    use.doubt.hidden += layer->doubt.hidden;
  }
  return use;
}

loop::Task<void> LayerStore::flush() {
  const std::uint64_t last = state_->last_ticket;
  co_await loop::until(state_->changed, [this, last] { return !state_->owes(last); });
  // A helper syncs the records before it exits.
  if (!state_->has_helper()) co_return;
  const std::shared_ptr<StoreJob> job = state_->add(layers::SyncRecords{});
  co_await state_->await(job);
}

}  // namespace pinfold::supervisor
