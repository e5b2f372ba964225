#include "isolation/guard/ledger.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "base/files.hpp"

namespace pinfold::guard {
namespace {

constexpr std::size_t kMaxContentBytes = 1 << 20;
constexpr int kMaxLinks = 40;
constexpr int kMaxLookUps = 4096;
constexpr int kMaxLookUpsIfOverworked = 32;
// A report must fit a packet. What is past these bounds is still checked and moved.
constexpr std::size_t kMaxCovers = 1024;
constexpr std::size_t kMaxCoverBytes = 40 << 10;
constexpr std::size_t kMaxReported = 16;
constexpr std::size_t kMaxReportedPathBytes = 400;

std::string tail_of(const std::string& path) {
  return path.substr(path.size() - std::min(path.size(), kMaxReportedPathBytes));
}

}  // namespace

void Ledger::begin(const Inspect& request) {
  request_ = request;
  staged_ = staged_ || request.look_only;
  report_ = {};
  report_bytes_ = 0;
  if (request.wants_covers) to_cover_.clear();
  if (request.trusted) known_.clear();
  if (request.in_use) presence_.enter();
  others_since_ = presence_.others_since();
}

/// What another sandbox may have written is for its guard to judge. It may stay as it is, but once that guard
/// has moved it aside, a command here must not bring it back as the host's.
Report Ledger::finish() {
  others_since_ = std::min(others_since_, presence_.others_since());
  for (auto& [path, entry] : known_) {
    if (!entry.vetted && entry.changed_before > others_since_) entry.content.reset();
    entry.vetted = entry.content.has_value();
  }
  if (!request_.in_use) presence_.leave();
  return std::move(report_);
}

void Ledger::confirm_covers() {
  if (!trusted()) return;
  for (auto& [path, identity] : std::exchange(to_cover_, {})) covered_[path] = std::move(identity);
}

std::optional<std::string> Ledger::follow(const std::string& base, const std::string& path,
                                          std::optional<Care> care) {
  std::string real = path.starts_with('/') ? "" : base;
  std::vector<std::string> rest = base::split(path, '/');
  std::ranges::reverse(rest);
  int look_ups = 0;
  for (int links = 0; !rest.empty();) {
    const std::string name = std::move(rest.back());
    rest.pop_back();
    if (name == "..") real = parent_of(real);
    if (name == "." || name == "..") continue;
    const std::string folder = real;
    real.append("/").append(name);
    // There, links lead somewhere else for each process.
    if (real == "/proc" || ++look_ups > (overworked() ? kMaxLookUpsIfOverworked : kMaxLookUps))
      return std::nullopt;
    // A root's own path has no link, and the guard's user may not be allowed to walk it.
    const auto status = files_.leads_to_root(real) ? std::nullopt : files_.status(real);
    if (!status || !S_ISLNK(status->mode)) continue;
    const auto target = care ? file(real, *care) : files_.content(real, *status, kMaxContentBytes);
    // By these names, /proc shows wherever else it is mounted.
    if (!target || ++links > kMaxLinks || name == "self" || name == "thread-self") return std::nullopt;
    real = target->starts_with('/') ? "" : folder;
    const std::vector<std::string> more = base::split(*target, '/');
    rest.insert(rest.end(), more.rbegin(), more.rend());
  }
  return real;
}

Ledger::Entry Ledger::read(const std::string& path, const Status& status) const {
  return {status.mode, files_.content(path, status, kMaxContentBytes), status.version, status.changed_before,
          status.linked};
}

bool Ledger::is_covered(const std::string& path) const {
  for (std::string part = path; !part.empty() && !files_.is_root(part); part = parent_of(part)) {
    const auto found = covered_.find(files_.name_for(part));
    const auto status = found != covered_.end() ? files_.status(part) : std::nullopt;
    if (status && status->identity == found->second) return true;
  }
  return false;
}

bool Ledger::is_hosts(const std::string& path, Entry& entry) const {
  if (trusted() || !files_.holds(path)) return true;
  const auto found = known_.find(files_.name_for(path));
  if (found != known_.end()) {
    const Entry& old = found->second;
    // To make a hook executable is to add it.
    const bool same_kind = ((old.mode ^ entry.mode) & (S_IFMT | S_IXUSR | S_IXGRP | S_IXOTH)) == 0;
    entry.vetted = same_kind && old.content && old.content == entry.content;
    if (entry.vetted || (same_kind && !old.version.empty() && old.version == entry.version)) return true;
    if (old.linked) return false;
  }
  return !entry.linked && is_protected(path);
}

void Ledger::accept(const std::string& path, Entry entry, Care care) {
  if (!files_.holds(path)) return;
  Entry& known = known_[files_.name_for(path)];
  // A command has given it a second name, and that is left with a file of its own.
  if (!trusted() && entry.linked && !known.linked && entry.content)
    files_.make(path, entry.mode, *entry.content, true);
  known = std::move(entry);
  if (care == Care::kCover) cover(path);
}

std::optional<std::string> Ledger::restore(const std::string& path, Care care) {
  move_aside(path);
  const auto old = known_.find(files_.name_for(path));
  if (old == known_.end() || !old->second.content) return std::nullopt;
  files_.make(path, old->second.mode, *old->second.content);
  if (care == Care::kCover) cover(path);
  return old->second.content;
}

std::optional<std::string> Ledger::file(const std::string& path, Care care,
                                        const std::function<bool(const std::string&)>& may_be) {
  const auto status = files_.status(path);
  if (!status) return std::nullopt;
  Entry entry = read(path, *status);
  if (!is_hosts(path, entry) && !(may_be && entry.content && may_be(*entry.content))) {
    const auto old = restore(path, care);
    // What was a file must not pass for a link's target.
    return old && ((known_.at(files_.name_for(path)).mode ^ entry.mode) & S_IFMT) == 0 ? old : std::nullopt;
  }
  accept(path, entry, care);
  return entry.content;
}

std::vector<Setting> Ledger::settings(const std::string& path, Care care,
                                      const std::function<bool(const Setting&)>& may_add) {
  const auto status = files_.status(path);
  if (!status) return {};
  Entry entry = read(path, *status);
  Settings now = parse_settings(entry.content.value_or(""));
  if (!is_hosts(path, entry)) {
    if (!entry.content) return parse_settings(restore(path, care).value_or("")).list;
    const auto old = known_.find(files_.name_for(path));
    std::set<std::string> before;
    for (const Setting& setting :
         parse_settings(old != known_.end() ? old->second.content.value_or("") : "").list)
      before.insert(format_settings({setting}));
    const std::size_t removed = std::erase_if(now.list, [&](const Setting& setting) {
      return setting.can_run_a_program() && !before.contains(format_settings({setting})) &&
             (overworked() || !may_add(setting));
    });
    entry.vetted = true;
    if (removed > 0 || !now.whole) {
      move_aside(path);
      entry.content = format_settings(now.list);
      files_.make(path, entry.mode, *entry.content);
    }
  }
  accept(path, entry, care);
  return now.list;
}

void Ledger::start_up_file(const std::string& path) {
  const auto status = files_.holds(path) ? files_.status(path) : std::nullopt;
  if (!status) return;
  if (!trusted() && !known_.contains(files_.name_for(path)) && !is_protected(path)) return move_aside(path);
  accept(path, {.mode = status->mode}, Care::kCover);
}

void Ledger::cover_or_make(const std::string& path, mode_t mode, const std::string& content) {
  if (!request_.wants_covers || !files_.holds(path)) return;
  if (request_.look_only && !files_.status(path)) return bar(path);
  // Not for a spare, which may be built while its caller is removing the folder.
  if (request_.in_use && !files_.status(path)) files_.make(path, mode, content);
  cover(path);
}

void Ledger::take_back(const std::string& path, const std::string& content) {
  if (request_.in_use || (trusted() && !request_.called_off) || presence_.others_since() != Presence::kNever)
    return;
  const auto status = files_.status(path);
  if (status && files_.content(path, *status, content.size()) == content) files_.remove(path);
}

void Ledger::cover(const std::string& path) {
  if (!request_.wants_covers || files_.is_root(path)) return;
  if (is_covered(path)) return bar(path);
  const std::string name = files_.name_for(path);
  for (std::string part = name; !part.empty();
       part.resize(part.find('/') == std::string::npos ? 0 : part.rfind('/'))) {
    if (to_cover_.contains(part)) return;
  }
  const auto status = files_.status(path);
  if (!status || to_cover_.size() == kMaxCovers || report_bytes_ + name.size() > kMaxCoverBytes) return;
  report_bytes_ += name.size();
  to_cover_[name] = status->identity;
  report_.covers.push_back(name);
}

void Ledger::bar(const std::string& path) {
  if (!request_.look_only) return;
  const std::string name = files_.name_for(path);
  const auto holds_it = [&name](const std::string& other) {
    return name == other || name.starts_with(other + "/");
  };
  if (std::ranges::any_of(report_.barred, holds_it) || report_.barred.size() == kMaxCovers ||
      report_bytes_ + name.size() > kMaxCoverBytes)
    return;
  report_bytes_ += name.size();
  report_.barred.push_back(name);
}

void Ledger::move_aside(const std::string& path) {
  const auto to = files_.move_aside(path);
  if (++report_.moved_count <= kMaxReported)
    report_.moved.push_back({tail_of(files_.name_for(path)), to ? tail_of(files_.name_for(*to)) : ""});
}

}  // namespace pinfold::guard
