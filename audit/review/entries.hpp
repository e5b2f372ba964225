// The log as a reviewer thinks of it: one entry for each call, with its records merged.
#pragma once

#include <functional>
#include <map>
#include <string>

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
std::string text_in(const Json& object, const char* key);
/// What ran, or else what the entry is about, in a line.
std::string subject_of(const Json& entry);
/// "ann(1000)" for a caller or an approver.
std::string person_in(const Json& object, const char* key);
/// Who approved it, if anyone did.
std::string approver_of(const Json& entry);
/// A command, an apply, an undo or a refusal, as opposed to an event.
bool is_call(const Json& entry);

class Entries {
 public:
  using Sink = std::function<void(const Json&)>;

  explicit Entries(int folder) : reader_(folder) {}

  /// Gives each entry that has ended since the last call, in the order of their ends.
  void read(const Sink& sink);
  /// Gives `sink` the entries that have not ended.
  void unfinished(const Sink& sink) const;
  [[nodiscard]] std::uint64_t unreadable_lines() const { return unreadable_; }

 private:
  void add(Json record, const Sink& sink);
  /// Gives `sink` the applies and undos that a crashed daemon had begun.
  void end_writes_of(const Json& daemon, const Sink& sink);

  audit::Reader reader_;
  std::map<std::string, Json> open_;
  std::string host_;
  std::uint64_t unreadable_ = 0;
};

}  // namespace pinfold::admin
