#include "supervisor/store/artifacts.hpp"

#include <sys/file.h>

#include <algorithm>
#include <cstdio>

#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/shares.hpp"
#include "base/units.hpp"
#include "pinfold/error.hpp"
#include "supervisor/loop/workers.hpp"
#include "supervisor/store/ids.hpp"

namespace pinfold::supervisor {
namespace {

using base::check;
using nlohmann::json;

constexpr int kFormatVersion = 1;
/// The owner of work that is no caller's.
constexpr std::uint32_t kHousekeeping = UINT32_MAX;
/// Bounds the time that a sweep takes.
constexpr std::size_t kMaxArtifacts = 20'000;

bool is_id(std::string_view text) {
  return text.size() == kIdLength && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace

ArtifactStore::Writer::Writer(ArtifactStore& store, std::uint32_t owner, std::string name,
                              std::string media_type, bool automatic)
    : store_(store),
      owner_(owner),
      automatic_(automatic),
      artifact_{.name = std::move(name), .media_type = std::move(media_type)} {
  const std::lock_guard lock(store_.mutex_);
  store_.require_room(owner_, 0, automatic_);
  // The lock tells a sweep that the writer lives. Another daemon's sweep may get in before it is taken.
  do {
    artifact_.id = random_id();
    file_ = base::open_at(store_.folder_.get(), artifact_.id + ".data", O_WRONLY | O_CREAT | O_EXCL, 0600);
    check(::flock(file_.get(), LOCK_EX), "lock the artifact");
  } while (base::status_of(file_.get()).st_nlink == 0);
}

ArtifactStore::Writer::~Writer() {
  if (committed_) return;
  const std::lock_guard lock(store_.mutex_);
  store_.drop_pending(owner_, artifact_.bytes);
  store_.erase(artifact_.id);
}

void ArtifactStore::Writer::append(std::string_view bytes) {
  std::unique_lock lock(store_.mutex_);
  store_.require_room(owner_, bytes.size(), automatic_);
  store_.add_pending(owner_, bytes.size());
  lock.unlock();
  while (!bytes.empty()) {
    const ssize_t count = ::write(file_.get(), bytes.data(), bytes.size());
    if (count < 0) {
      const int cause = errno;
      lock.lock();
      store_.drop_pending(owner_, bytes.size());
      throw base::Failure(cause, "write the artifact");
    }
    const std::string_view written = bytes.substr(0, static_cast<std::size_t>(count));
    hash_.update(written);
    artifact_.bytes += written.size();
    bytes.remove_prefix(written.size());
  }
}

Artifact ArtifactStore::Writer::commit() {
  const double now = loop::unix_now();
  artifact_.sha256 = hash_.hex();
  artifact_.expires_unix = now + store_.expiry_seconds_;
  const json record{{"version", kFormatVersion},  {"owner_uid", owner_},
                    {"name", artifact_.name},     {"bytes", artifact_.bytes},
                    {"sha256", artifact_.sha256}, {"media_type", artifact_.media_type},
                    {"created_unix", now},        {"expires_unix", artifact_.expires_unix},
                    {"automatic", automatic_}};
  const int folder = store_.folder_.get();
  const std::string draft = artifact_.id + ".draft";
  base::write_all(base::open_at(folder, draft, O_WRONLY | O_CREAT | O_EXCL, 0600).get(), record.dump() + "\n",
                  "the artifact's record");
  const std::lock_guard lock(store_.mutex_);
  check(::renameat(folder, draft.c_str(), folder, (artifact_.id + ".json").c_str()), "commit the artifact");
  committed_ = true;
  store_.drop_pending(owner_, artifact_.bytes);
  store_.count({artifact_, owner_, automatic_});
  return artifact_;
}

ArtifactStore::ArtifactStore(base::Fd folder, const Bounds& bounds)
    : folder_(std::move(folder)),
      quota_(bounds.artifact_quota_bytes),
      expiry_seconds_(static_cast<double>(bounds.artifact_expiry_ms) / 1000) {
  // The first sweep waits, as a private daemon that stores nothing should not pay for it.
  sweep_at(loop::after(0.5));
}

std::optional<ArtifactStore::Record> ArtifactStore::load(const std::string& id) const {
  if (!is_id(id) || !base::exists_at(folder_.get(), id + ".json")) return std::nullopt;
  try {
    const json record = json::parse(base::read_file(folder_.get(), id + ".json"));
    if (record.at("version") != kFormatVersion) return std::nullopt;
    return Record{{.id = id,
                   .bytes = record.at("bytes"),
                   .sha256 = record.at("sha256"),
                   .name = record.at("name"),
                   .media_type = record.at("media_type"),
                   .expires_unix = record.at("expires_unix")},
                  record.at("owner_uid"),
                  record.value("automatic", false)};
  } catch (const json::exception&) {
    return std::nullopt;
  }
}

ArtifactStore::Record ArtifactStore::find(std::uint32_t owner, const std::string& id) const {
  const auto record = load(id);
  if (!record || record->owner != owner || record->artifact.expires_unix <= loop::unix_now()) {
    throw Error(ErrorCode::kNotFound, fmt::format("you have no artifact '{:.64}'; it may have expired", id));
  }
  return *record;
}

ArtifactStore::Chunk ArtifactStore::read(std::uint32_t owner, const std::string& id, std::uint64_t offset,
                                         std::size_t max_bytes) const {
  const std::uint64_t size = find(owner, id).artifact.bytes;
  if (offset > size) {
    throw Error(ErrorCode::kInvalidRequest,
                fmt::format("offset {} is past the artifact's {} bytes", offset, size));
  }
  const base::Fd file = base::open_at(folder_.get(), id + ".data", O_RDONLY);
  // Nothing is synced, so a power cut can leave a record whose bytes never reached the disk.
  if (static_cast<std::uint64_t>(base::status_of(file.get()).st_size) != size) {
    throw Error(ErrorCode::kNotFound,
                fmt::format("artifact {} is damaged: it is not {} bytes long", id, size));
  }
  Chunk chunk{std::string(std::min<std::uint64_t>(max_bytes, size - offset), '\0')};
  chunk.bytes.resize(static_cast<std::size_t>(check(
      ::pread(file.get(), chunk.bytes.data(), chunk.bytes.size(), static_cast<off_t>(offset)), "read", id)));
  chunk.eof = offset + chunk.bytes.size() == size;
  return chunk;
}

void ArtifactStore::remove(std::uint32_t owner, const std::string& id) {
  const std::lock_guard lock(mutex_);
  erase(find(owner, id).artifact.id);
}

std::vector<Artifact> ArtifactStore::list(std::uint32_t owner) {
  const std::lock_guard lock(mutex_);
  sweep();
  std::vector<Artifact> artifacts;
  for (const auto& [id, record] : records_) {
    if (record.owner == owner) artifacts.push_back(record.artifact);
  }
  std::ranges::sort(artifacts, {}, &Artifact::expires_unix);
  return artifacts;
}

void ArtifactStore::count(const Record& record) {
  records_[record.artifact.id] = record;
  shares_[record.owner].stored_bytes += record.artifact.bytes;
  ++shares_[record.owner].artifacts;
  used_bytes_ += record.artifact.bytes;
  if (!record.automatic) return;
  shares_[record.owner].automatic_bytes += record.artifact.bytes;
  shares_[record.owner].automatic.emplace(record.artifact.expires_unix, record.artifact.id);
}

void ArtifactStore::add_pending(std::uint32_t owner, std::uint64_t bytes) {
  shares_[owner].pending_bytes += bytes;
  used_bytes_ += bytes;
}

void ArtifactStore::drop_pending(std::uint32_t owner, std::uint64_t bytes) {
  shares_[owner].pending_bytes -= bytes;
  used_bytes_ -= bytes;
}

bool ArtifactStore::has_room(std::uint32_t owner, std::uint64_t bytes, bool automatic,
                             bool without_own_automatic) {
  const Share& own = shares_[owner];
  const std::uint64_t freed = without_own_automatic ? own.automatic_bytes : 0;
  const std::size_t gone = without_own_automatic ? own.automatic.size() : 0;
  std::uint64_t all_bytes = 0;
  std::size_t all = 0;
  for (const auto& [user, share] : shares_) {
    all_bytes += share.automatic_bytes;
    all += share.automatic.size();
  }
  // Automatic ones get half, so that nobody's can stand in the way of another's published file.
  const bool within_half =
      base::has_share(own.automatic_bytes - freed, all_bytes - freed, quota_ / 2, bytes) &&
      base::has_share(own.automatic.size() - gone, all - gone, kMaxArtifacts / 2);
  return (!automatic || within_half) &&
         base::has_share(own.stored_bytes + own.pending_bytes - freed, used_bytes() - freed, quota_, bytes) &&
         base::has_share(own.artifacts - gone, records_.size() - gone, kMaxArtifacts);
}

/// An artifact that was asked for stays until it expires. The owner's automatic ones go, oldest first, if
/// that makes the room.
void ArtifactStore::require_room(std::uint32_t owner, std::uint64_t bytes, bool automatic) {
  if (!last_sweep_ || (!has_room(owner, bytes, automatic, true) && *last_sweep_ < loop::after(-1))) sweep();
  if (has_room(owner, bytes, automatic, true)) {
    while (!has_room(owner, bytes, automatic)) erase(std::string(shares_[owner].automatic.begin()->second));
    return;
  }
  throw base::Failure(
      base::Cause::kHost,
      fmt::format(
          "the artifact store has no more for you of its quota of {} or {} artifacts; delete some, or raise "
          "--artifact-quota",
          base::format_size(quota_), kMaxArtifacts));
}

void ArtifactStore::erase(const std::string& id) {
  // The record first, so that there is never one without its bytes.
  for (const char* suffix : {".json", ".draft", ".data"}) ::unlinkat(folder_.get(), (id + suffix).c_str(), 0);
  if (const auto known = records_.extract(id)) {
    Share& share = shares_[known.mapped().owner];
    share.stored_bytes -= known.mapped().artifact.bytes;
    used_bytes_ -= known.mapped().artifact.bytes;
    --share.artifacts;
    if (share.automatic.erase({known.mapped().artifact.expires_unix, id}) > 0)
      share.automatic_bytes -= known.mapped().artifact.bytes;
  }
}

void ArtifactStore::sweep() {
  last_sweep_ = loop::Clock::now();
  const std::vector<std::string> names = base::list_folder(folder_.get());
  std::map<std::string, Record> known = std::exchange(records_, {});
  for (auto& [owner, share] : shares_) {
    used_bytes_ -= share.stored_bytes;
    share = {.pending_bytes = share.pending_bytes};
  }
  for (const std::string& name : names) {
    const std::string id = name.substr(0, kIdLength);
    if (!is_id(id) || name != id + ".data") continue;
    const auto entry = known.extract(id);  // So that the index is never in memory twice.
    const auto record = entry ? std::move(entry.mapped()) : load(id);
    if (record && record->artifact.expires_unix > loop::unix_now()) {
      count(*record);
      continue;
    }
    // A record that we cannot read may be a later release's, and is left alone.
    const base::Fd data(::openat(folder_.get(), name.c_str(), O_RDONLY | O_CLOEXEC));
    const bool abandoned =
        data && ::flock(data.get(), LOCK_EX | LOCK_NB) == 0 && !base::exists_at(folder_.get(), id + ".json");
    if (record || abandoned) erase(id);
  }
}

void ArtifactStore::sweep_at(loop::Clock::time_point time) {
  sweeper_.at(time, [this] {
    loop::workers().submit(kHousekeeping, [this] {
      try {
        const std::lock_guard lock(mutex_);
        sweep();
      } catch (const base::Failure& failure) {
        base::log_error(failure.what());
      }
    });
    sweep_at(loop::after(std::clamp(expiry_seconds_ / 2, 0.5, 600.0)));
  });
}

}  // namespace pinfold::supervisor
