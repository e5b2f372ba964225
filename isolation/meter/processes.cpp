#include "isolation/meter/processes.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <optional>

#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::meter {
namespace {

// These bound the time of one look. A process whose descriptors are not reached is taken to be closed.
constexpr std::size_t kDescriptorsPerSample = 16 << 10;
constexpr std::size_t kFilesPerWalk = 256 << 10;
constexpr std::size_t kMostMapBytes = 16 << 20;

/// No disk loses this much between two looks, and the sum of many does not overflow.
constexpr std::uint64_t kAnyAmount = std::uint64_t{1} << 40;
constexpr std::int64_t kNanoseconds = 1'000'000'000;

struct OpenFile {
  std::uint64_t mount = 0;
  std::uint64_t inode = 0;
  std::uint64_t bytes = 0;
  bool deleted = false;
  std::int64_t born_at = 0;
};

/// For a short file of /proc. It is empty if that cannot be read.
std::string read_short(const std::string& path) {
  std::array<char, 2048> text{};
  const base::Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const ssize_t size = file ? ::read(file.get(), text.data(), text.size()) : 0;
  return {text.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))};
}

std::uint64_t number_after(const std::string& text, std::string_view key) {
  const std::size_t at = text.find(key);
  return at == std::string::npos ? 0 : std::strtoull(&text[at + key.size()], nullptr, 10);
}

std::vector<std::string> list_pids() {
  std::vector<std::string> names = base::list_folder(base::open_at(AT_FDCWD, "/proc", O_PATH).get());
  std::erase_if(names, [](const std::string& name) { return name[0] < '0' || name[0] > '9'; });
  return names;
}

enum Field : std::uint8_t {
  kState,
  kParent,
  kFlags = 6,
  kFaults,
  kChildrensFaults,
  kUser = 11,
  kSystem,
  kStart = 19
};

/// The fields of a process's or a thread's stat. There are too few if it has gone.
std::vector<std::string> read_stat(const std::string& id) {
  const std::string stat = read_short("/proc/" + id + "/stat");
  // The process's name may hold anything, so count fields from the last bracket.
  return base::split(std::string_view(stat).substr(stat.rfind(')') + 1), ' ');
}

/// A thread has this flag from the start of its exit, and so as a zombie too.
bool is_ending(const std::vector<std::string>& fields) {
  constexpr std::uint64_t kExiting = 4;
  return fields.size() <= kStart || (std::stoull(fields[kFlags]) & kExiting) != 0;
}

/// The id of a thread that is not ending. It is empty if there is none.
std::string find_live_thread(const std::string& pid) try {
  const std::string tasks = pid + "/task/";
  for (const std::string& thread :
       base::list_folder(base::open_at(AT_FDCWD, "/proc/" + tasks, O_PATH).get())) {
    if (!is_ending(read_stat(tasks + thread))) return thread;
  }
  return "";
} catch (const base::Failure&) {
  return "";
}

/// The paths of a process's descriptors. There are none if it has gone or is closed.
std::vector<std::string> list_descriptors(const std::string& pid) try {
  const std::string folder = "/proc/" + pid + "/fd/";
  std::vector<std::string> paths = base::list_folder(base::open_at(AT_FDCWD, folder, O_PATH).get());
  for (std::string& path : paths) path.insert(0, folder);
  return paths;
} catch (const base::Failure&) {
  return {};
}

/// The regular file that a link in /proc leads to. It is not opened, and no server is asked about it.
std::optional<OpenFile> file_behind(const std::string& link) {
  constexpr std::uint64_t kBlockBytes = 512;
  struct statx file{};
  if (::statx(AT_FDCWD, link.c_str(), AT_STATX_DONT_SYNC, STATX_BASIC_STATS | STATX_BTIME | STATX_MNT_ID,
              &file) != 0 ||
      !S_ISREG(file.stx_mode))
    return std::nullopt;
  return OpenFile{file.stx_mnt_id, file.stx_ino, file.stx_blocks * kBlockBytes, file.stx_nlink == 0,
                  (file.stx_btime.tv_sec * kNanoseconds) + file.stx_btime.tv_nsec};
}

/// The link's own mode shows how its file was opened.
bool is_open_for_writing(const std::string& link) {
  struct stat status{};
  return ::fstatat(AT_FDCWD, link.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
         (status.st_mode & S_IWUSR) != 0;
}

/// Only the host's root can follow a mapping to its file. Otherwise a file is taken to be as large as its
/// mapping, as far as the process has `written` that much.
void count_mapped(const std::string& pid, std::uint64_t written, const Disks& disks, LayerWalk& walk,
                  std::size_t& files_left) try {
  constexpr int kHex = 16;
  const base::Fd maps = base::open_at(AT_FDCWD, "/proc/" + pid + "/maps", O_RDONLY);
  for (const std::string& line : base::split(base::read_all(maps.get(), "maps", kMostMapBytes), '\n')) {
    if (!line.ends_with(" (deleted)") || files_left == 0) continue;
    --files_left;
    // start-end permissions offset device inode path
    const std::vector<std::string> fields = base::split(line, ' ');
    const std::size_t path = line.find('/');
    if (path == std::string::npos || !disks.is_in_layer(std::string_view(line).substr(path))) continue;
    const std::uint64_t start = std::stoull(fields.at(0), nullptr, kHex);
    const std::uint64_t end = std::stoull(fields[0].substr(fields[0].find('-') + 1), nullptr, kHex);
    std::array<char, 128> link{};
    if (std::snprintf(link.data(), link.size(), "/proc/%s/map_files/%lx-%lx", pid.c_str(), start, end) < 0)
      continue;
    if (const auto file = file_behind(link.data())) {
      if (file->deleted && disks.is_layer(file->mount)) walk.count(file->inode, file->bytes);
    } else if (fields.at(1).ends_with('s') && !line.ends_with("/dev/zero (deleted)")) {
      const std::uint64_t bytes = std::min(end - start, written);
      if (walk.count(std::stoull(fields.at(4)), bytes)) written -= bytes;
    }
  }
} catch (const base::Failure&) {
  return;  // It has gone.
}

}  // namespace

std::map<std::string, Processes::Process> Processes::read_all() const {
  std::map<std::string, Process> found;
  for (const std::string& pid : list_pids()) {
    // This comes first, so that a process whose end has closed it is then seen to be ending.
    std::string io = read_short("/proc/" + pid + "/io");
    const std::vector<std::string> fields = read_stat(pid);
    if (fields.size() <= kStart) continue;
    const std::string thread = is_ending(fields) ? find_live_thread(pid) : pid;
    // /proc does not list a thread's id, but has the whole process under it.
    if (!thread.empty() && thread != pid) io = read_short("/proc/" + thread + "/io");
    Process process{.parent = fields[kParent],
                    .thread = thread,
                    .progress = fields[kFaults] + " " + fields[kChildrensFaults] + " " + fields[kUser] + " " +
                                fields[kSystem] + " " + io + read_short("/proc/" + pid + "/schedstat"),
                    .system_ticks = std::stoull(fields[kSystem]),
                    .childrens_faults = std::stoull(fields[kChildrensFaults]),
                    .closed = io.empty(),
                    .passed = number_after(io, "wchar:"),
                    .dirtied = number_after(io, "\nwrite_bytes:")};
    // One that is ending closes too, and its parent is about to get what it had counted.
    if (const auto known = processes_.find(pid); process.closed && known != processes_.end()) {
      process.passed = known->second.passed;
      process.dirtied = known->second.dirtied;
    }
    found.emplace(pid, std::move(process));
  }
  return found;
}

Processes::Sample Processes::sample(bool attribute) {
  timespec time{};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &time);
  std::map<std::string, Process> now = read_all();
  const auto is_same = [](const auto& one, const auto& other) {
    return one.first == other.first && one.second.progress == other.second.progress;
  };
  Sample sample{!std::ranges::equal(now, processes_, is_same), std::vector<std::uint64_t>(disks_.all.size())};
  for (const auto& [pid, ended] : processes_) {
    const auto parent = processes_.find(ended.parent);
    if (now.contains(pid) || parent == processes_.end()) continue;
    parent->second.passed += ended.passed;
    parent->second.dirtied += ended.dirtied;
  }

  std::map<FileKey, std::uint64_t> files;
  descriptors_left_ = kDescriptorsPerSample;
  for (const auto& [pid, process] : now) {
    const Process& before = processes_[pid];
    if (attribute && sampled_at_ != 0 && before.progress != process.progress)
      add_writes(pid, before, process, files, sample);
  }
  files_ = std::move(files);
  processes_ = std::move(now);
  sampled_at_ = (time.tv_sec * kNanoseconds) + time.tv_nsec;
  return sample;
}

/// For each disk that has some of these open files, how much they have grown. This shows what fallocate
/// takes.
std::map<std::size_t, std::uint64_t> Processes::growth_of(const std::vector<std::string>& links,
                                                          std::map<FileKey, std::uint64_t>& files) {
  std::map<std::size_t, std::uint64_t> grown;
  for (const std::string& link : links) {
    const auto file = is_open_for_writing(link) ? file_behind(link) : std::nullopt;
    const auto disk = file ? disks_.behind(file->mount) : std::nullopt;
    if (!file || !disk) continue;
    const FileKey key{*disk, file->inode};
    const auto known = files_.find(key);
    const std::uint64_t unknown = file->born_at >= sampled_at_ ? 0 : file->bytes;
    const bool is_first = files.emplace(key, file->bytes).second;
    grown[*disk] += is_first ? rise(known != files_.end() ? known->second : unknown, file->bytes) : 0;
  }
  return grown;
}

/// The kernel does not say where a process wrote. So its counts are laid to the disks that it has files open
/// on, and to every disk that they fit if it has none, or if they came from children that have ended.
void Processes::add_writes(const std::string& pid, const Process& before, const Process& now,
                           std::map<FileKey, std::uint64_t>& files, Sample& sample) {
  const std::vector<std::string> links =
      descriptors_left_ > 0 && !now.thread.empty() ? list_descriptors(now.thread) : decltype(links)();
  const bool closed = now.closed || links.size() >= descriptors_left_;
  descriptors_left_ -= std::min(links.size(), descriptors_left_);
  // Writing takes time in the kernel. Init's own goes on starting commands and dropping services' output.
  // One that is ending spends it on giving back its memory.
  if (closed && pid != "1" && !now.thread.empty() && now.system_ticks > before.system_ticks) {
    for (std::uint64_t& written : sample.written) written += kAnyAmount;
  }
  if (closed) return;

  const std::map<std::size_t, std::uint64_t> grown = growth_of(links, files);
  const bool has_reaped = now.childrens_faults != before.childrens_faults;
  for (std::size_t disk = 0; disk < disks_.all.size(); ++disk) {
    const bool counts_pages = disks_.all[disk].counts_pages;
    const std::uint64_t counted =
        counts_pages ? rise(before.dirtied, now.dirtied) : rise(before.passed, now.passed);
    if (grown.contains(disk)) {
      sample.written[disk] += std::max(counted, grown.at(disk));
    } else if (has_reaped || (counts_pages && grown.empty())) {
      sample.written[disk] += counted;
    }
  }
}

void Processes::count_deleted(LayerWalk& walk) const {
  std::size_t files_left = kFilesPerWalk;
  for (const auto& [pid, process] : processes_) {
    if (files_left == 0) return;
    if (process.thread.empty()) continue;
    for (const std::string& link : list_descriptors(process.thread)) {
      if (files_left == 0) return;
      --files_left;
      const auto file = file_behind(link);
      if (file && file->deleted && disks_.is_layer(file->mount)) walk.count(file->inode, file->bytes);
    }
  }
  for (const auto& [pid, process] : processes_) {
    if (!process.thread.empty())
      count_mapped(process.thread, std::max(process.passed, process.dirtied), disks_, walk, files_left);
  }
}

}  // namespace pinfold::meter
