#include "isolation/layers/records.hpp"

#include <cstdio>

#include "base/error.hpp"
#include "base/files.hpp"
#include "isolation/layers/tree.hpp"

namespace pinfold::layers {
namespace {

using base::check;

constexpr const char* kFolder = "records";
constexpr const char* kDraft = ".draft";
constexpr std::string_view kNew = ".new.";
constexpr std::string_view kSyncing = ".syncing.";

std::string with_prefix(std::string_view prefix, const std::string& name) {
  return std::string(prefix) + name;
}

void check_name(const std::string& name) {
  constexpr std::size_t kLongest = 200;
  if (name.empty() || name.size() > kLongest || name.starts_with('.') || name.find('/') != std::string::npos)
    throw base::Failure(base::Cause::kInternal, "a record cannot be named '" + name + "'");
}

}  // namespace

Records::Records(int store, bool durable, bool same_boot)
    : store_(store), durable_(durable), folder_(find_folder(store, kFolder)) {
  if (!folder_) return;
  // An earlier helper may have died before it had synced these.
  for (const std::string& name : base::list_folder(folder_.get())) {
    for (const std::string_view prefix : {kNew, kSyncing}) {
      if (!name.starts_with(prefix)) continue;
      unsynced_.insert(name.substr(prefix.size()));
      if (!same_boot) check(::unlinkat(folder_.get(), name.c_str(), 0), "remove the record", name);
    }
  }
}

int Records::folder() {
  if (!folder_) {
    check(::mkdirat(store_, kFolder, 0700), "make the folder for records");
    if (durable_) check(::fsync(store_), "sync the folder of layers");
    folder_ = open_folder(store_, kFolder);
  }
  return folder_.get();
}

void Records::rename(const std::string& from, const std::string& to) const {
  if (::renameat(folder_.get(), from.c_str(), folder_.get(), to.c_str()) != 0 && errno != ENOENT)
    throw base::Failure(errno, "rename the record", from);
}

void Records::put(const std::string& name, const std::string& text) {
  check_name(name);
  ::unlinkat(folder(), kDraft, 0);
  base::write_all(base::open_at(folder(), kDraft, O_WRONLY | O_CREAT | O_EXCL, 0600).get(), text,
                  "the record " + name);
  const std::scoped_lock lock(naming_);
  rename(kDraft, with_prefix(kNew, name));
  unsynced_.insert(name);
}

void Records::erase(const std::string& name) {
  check_name(name);
  if (!folder_) return;
  const std::scoped_lock lock(naming_);
  // The oldest goes first, so that a crash on the way cannot bring an older text back.
  for (const std::string& file : {name, with_prefix(kSyncing, name), with_prefix(kNew, name)}) {
    if (::unlinkat(folder_.get(), file.c_str(), 0) != 0 && errno != ENOENT)
      throw base::Failure(errno, "remove the record", name);
  }
  unsynced_.insert(name);
}

void Records::sync_one(const std::string& name) {
  const std::string syncing = with_prefix(kSyncing, name);
  std::unique_lock lock(naming_);
  rename(with_prefix(kNew, name), syncing);
  if (!base::exists_at(folder_.get(), syncing)) return;
  const base::Fd file = base::open_at(folder_.get(), syncing, O_RDONLY | O_NOFOLLOW);
  lock.unlock();
  if (durable_) check(::fsync(file.get()), "sync the record", name);
  lock.lock();
  rename(syncing, name);
}

void Records::sync() {
  const std::scoped_lock whole(syncing_);
  std::set<std::string> names;
  {
    const std::scoped_lock lock(naming_);
    names.swap(unsynced_);
  }
  try {
    for (const std::string& name : names) sync_one(name);
    if (durable_ && !names.empty()) check(::fsync(folder_.get()), "sync the records");
  } catch (const base::Failure&) {
    const std::scoped_lock lock(naming_);
    unsynced_.merge(names);
    throw;
  }
}

std::map<std::string, std::string> Records::load() {
  std::map<std::string, std::string> texts;
  if (!folder_) return texts;
  const std::scoped_lock lock(syncing_, naming_);
  const std::vector<std::string> files = base::list_folder(folder_.get());
  for (const std::string& file : files) {
    if (!file.starts_with('.')) texts[file] = base::read_file(folder_.get(), file);
  }
  for (const std::string_view prefix : {kSyncing, kNew}) {
    for (const std::string& file : files) {
      if (file.starts_with(prefix)) texts[file.substr(prefix.size())] = base::read_file(folder_.get(), file);
    }
  }
  return texts;
}

}  // namespace pinfold::layers
