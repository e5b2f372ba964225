// The log as a reviewer thinks of it: one entry for each call, with its records merged.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "audit/reader.hpp"

namespace pinfold::admin {

using Json = nlohmann::json;

/// Null if the line is no record.
Json parse_line(std::string_view line);

// A log may have been forged, so no member's type is taken for granted.

/// Null if there is no such member.
const Json& member(const Json& object, const char* key);
/// A string as it is, null as nothing, and anything else as JSON.
std::string text_of(const Json& value);
std::string text_in(const Json& object, const char* key);
/// Its `argv`, as a shell would need it.
std::string words_in(const Json& object);
/// What ran, or else what the entry is about, in a line.
std::string subject_of(const Json& entry);
/// Its `to_host`, with the port unless only the name was looked up.
std::string server_in(const Json& entry);
/// "ann(1000)" for a caller or an approver.
std::string person_in(const Json& object, const char* key);
/// Who approved it, if anyone did.
std::string approver_of(const Json& entry);
/// A command, an apply, an undo or a refusal, as opposed to an event.
bool is_call(const Json& entry);

/// The part of the log that a search needs. The rest is not parsed, and if it can be helped not read.
struct Range {
  /// The times at which the entries began, in the form that the log writes.
  std::optional<std::string> since{};
  std::optional<std::string> until{};
  /// If there are any, an entry's first record must hold one of them.
  std::set<std::string> words{};
};

/// An entry's `did` has its facts. A command's also has those of the entries that came while it ran and name
/// it as their `exec`, and these get `in_call`.
class Entries {
 public:
  using Sink = std::function<void(const Json&)>;

  explicit Entries(int folder, Range range = {});

  /// Gives each entry that has ended since the last call, in the order of their ends.
  void read(const Sink& sink);
  /// Gives `sink` the entries that have not ended.
  void unfinished(const Sink& sink) const;

  /// A sentence for each way in which the range was not read whole. With `partial`, the oldest files may be
  /// gone.
  [[nodiscard]] std::vector<std::string> problems(bool partial) const;
  /// Set if the range starts among the retired records.
  [[nodiscard]] const std::optional<std::string>& retirement_note() const { return retirement_note_; }
  /// Whether the last record that was read closes a file. A daemon opens the next one at once.
  [[nodiscard]] bool awaits_next_file() const { return awaits_next_file_; }

 private:
  std::uint64_t choose_files();
  void check_sequence(const audit::Record& record);
  [[nodiscard]] bool is_past_range() const;
  bool passes_over(const audit::Record& record, std::string_view line);
  void add(Json record, const Sink& sink);
  void conclude(Json entry, const Sink& sink);
  /// Gives `sink` the applies and undos that a crashed daemon had begun.
  void end_writes_of(const Json& daemon, const Sink& sink);

  int folder_;
  Range range_;
  /// Every record in this file and the later ones is past the range.
  std::string first_file_past_;
  bool needs_first_record_ = true;
  audit::Reader reader_;
  std::map<std::string, Json, std::less<>> open_;
  /// The calls that began outside the range, and have not ended.
  std::set<std::string, std::less<>> passed_over_;
  /// The latest line that names the host, until it is needed.
  std::string host_line_;
  std::string host_;
  std::uint64_t last_seq_ = 0;
  bool awaits_next_file_ = false;
  std::uint64_t unreadable_ = 0;
  std::uint64_t missing_before_ = 0;
  std::vector<std::string> gaps_;
  std::optional<std::string> retirement_note_;
};

}  // namespace pinfold::admin
