// The workspace's files that make the host run something: what each held when it was last known to be the
// host's own, and which are read-only in the sandbox. A change that may be a command's is moved aside, and
// never deleted.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "isolation/guard/git_settings.hpp"
#include "isolation/guard/host_files.hpp"
#include "isolation/guard/presence.hpp"
#include "isolation/guard_messages.hpp"

namespace pinfold::guard {

/// What is done for a file besides checking it.
enum class Care : std::uint8_t {
  kCheck,
  /// It is to be read-only in the sandbox.
  kCover,
};

class Ledger {
 public:
  Ledger(const HostFiles& files, Presence presence) : files_(files), presence_(std::move(presence)) {}

  // One inspection is `begin`, the calls for each file, and `finish`.
  void begin(const Inspect& request);
  Report finish();
  /// The covers of the last report are in place.
  void confirm_covers();
  [[nodiscard]] bool trusted() const { return request_.trusted; }
  /// What a command has added takes too long to check.
  [[nodiscard]] bool overworked() const { return !trusted() && files_.overworked(); }

  /// The real path of `path`, which counts from `base` if it is relative; it need not exist. Each link in the
  /// workspace on the way is checked, if `care` is given. Nothing if one had to go, or if
  /// the path could lead elsewhere for the host's git.
  std::optional<std::string> follow(const std::string& base, const std::string& path,
                                    std::optional<Care> care);

  // These take real paths.

  /// The settings that stand. `may_add` says which new ones are harmless although they could run a program.
  std::vector<Setting> settings(const std::string& path, Care care,
                                const std::function<bool(const Setting&)>& may_add);
  /// The content that stands, of a file that may be new only if `may_be` says so. Nothing if there is no such
  /// file.
  std::optional<std::string> file(const std::string& path, Care care,
                                  const std::function<bool(const std::string&)>& may_be = {});
  /// A file or folder that the host may change, and a command may not make.
  void start_up_file(const std::string& path);

  /// Has `path` covered. If it is missing it is first made, with that mode and content, or if the guard only
  /// looks it is barred.
  void cover_or_make(const std::string& path, mode_t mode, const std::string& content = "");
  /// Removes a file that `cover_or_make` made with this content, if no sandbox is using the workspace.
  void take_back(const std::string& path, const std::string& content);
  void move_aside(const std::string& path);

 private:
  struct Entry {
    mode_t mode = 0;
    /// Unset if it is too long to keep, is neither a file nor a link, or may be another sandbox's work. Then
    /// `version` stands for it.
    std::optional<std::string> content;
    std::string version;
    std::int64_t changed_before = 0;
    bool linked = false;
    /// It holds nothing that could run but what the host was known to have there.
    bool vetted = false;
  };

  [[nodiscard]] Entry read(const std::string& path, const Status& status) const;
  [[nodiscard]] bool is_covered(const std::string& path) const;
  /// Whether a cover kept the host's own file from being changed.
  [[nodiscard]] bool is_protected(const std::string& path) const { return !staged_ && is_covered(path); }
  /// Sets `vetted` if it is so by its content.
  [[nodiscard]] bool is_hosts(const std::string& path, Entry& entry) const;
  void accept(const std::string& path, Entry entry, Care care);
  /// Moves it aside, and puts back what the host had there. Returns that.
  std::optional<std::string> restore(const std::string& path, Care care);
  void cover(const std::string& path);
  void bar(const std::string& path);

  const HostFiles& files_;
  Presence presence_;
  std::int64_t others_since_ = Presence::kNever;
  Inspect request_;
  /// The covers are in a staged view, and an apply goes past them.
  bool staged_ = false;
  Report report_;
  std::size_t report_bytes_ = 0;
  // The keys are those of `HostFiles::name_for`.
  std::map<std::string, Entry> known_;
  /// The identity of each file that was covered while nothing ran, so that nothing holds it open. If the host
  /// has replaced one, its cover has come off.
  std::map<std::string, std::string> covered_;
  std::map<std::string, std::string> to_cover_;
};

}  // namespace pinfold::guard
