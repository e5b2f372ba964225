// The supervisor's records, which are files in the folder "records".
//
// A change must not wait for the disk, and yet a power cut must leave the old text or the new one. So the new
// text waits beside the old as ".new.NAME", is called ".syncing.NAME" while it is synced, and only then
// replaces NAME. After a crash of the daemon alone such files are whole, and count. After one of the machine
// they are dropped.
#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>

#include "base/fd.hpp"

namespace pinfold::layers {

/// `sync` may be called from any thread, and the rest from one.
class Records {
 public:
  /// Unless they are to be `durable`, nothing is synced.
  Records(int store, bool durable, bool same_boot);

  void put(const std::string& name, const std::string& text);
  void erase(const std::string& name);
  /// Returns when every change that was made before the call would outlast a power cut.
  void sync();
  std::map<std::string, std::string> load();

 private:
  int folder();
  /// It is no failure if there is no such file.
  void rename(const std::string& from, const std::string& to) const;
  void sync_one(const std::string& name);

  int store_;
  bool durable_;
  /// It is made when it is first needed, so that a full disk cannot keep the helper from removing layers.
  base::Fd folder_;
  /// This is held for the whole of a sync, and the next only while names change.
  std::mutex syncing_;
  std::mutex naming_;
  std::set<std::string> unsynced_;
};

}  // namespace pinfold::layers
