// Gets some files to disk with as little waiting as it can.
#pragma once

#include <fcntl.h>

#include <map>
#include <vector>

#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::changes {

class Durable {
 public:
  /// The writing starts at once, so that one commit of the file system's journal can serve all the files.
  void add(base::Fd file) {
    if (files_.size() >= kMostSingleFiles) {
      file_systems_.try_emplace(base::status_of(file.get()).st_dev, std::move(file));
      return;
    }
    ::sync_file_range(file.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
    files_.push_back(std::move(file));
  }

  void wait() const {
    for (const auto& member : file_systems_) base::check(::syncfs(member.second.get()), "write to disk");
    for (const base::Fd& file : files_) {
      if (::sync_file_range(file.get(), 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE) != 0 && errno != EINVAL)
        throw base::Failure(errno, "write to disk");
    }
    for (const base::Fd& file : files_) {
      // Some file systems cannot sync a folder.
      if (::fdatasync(file.get()) != 0 && errno != EINVAL) throw base::Failure(errno, "write to disk");
    }
  }

 private:
  /// Beyond this it is quicker to sync each file system, although that waits for other programs' writes too.
  static constexpr std::size_t kMostSingleFiles = 256;

  std::vector<base::Fd> files_;
  std::map<dev_t, base::Fd> file_systems_;
};

}  // namespace pinfold::changes
