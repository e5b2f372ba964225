#include "supervisor/sandbox/activity.hpp"

#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/quoted_path.hpp"
#include "base/utf8.hpp"
#include "policy/rules.hpp"

namespace pinfold::supervisor {
namespace {

using Kind = recorder::Opened::Kind;

constexpr std::size_t kMostPrograms = 1000;
constexpr std::size_t kMostProgramBytes = 256 << 10;
constexpr std::size_t kMostReads = 4000;
constexpr std::size_t kMostReadBytes = 256 << 10;
constexpr std::size_t kLongestSummaryKey = 512;

/// Nearly every program has one, so it says nothing.
bool is_systems_loader(const std::string& path) {
  const std::string_view name = std::string_view(path).substr(path.rfind('/') + 1);
  return base::is_within_any(path, {"/lib", "/lib64", "/usr/lib", "/usr/lib64"}) && name.starts_with("ld-") &&
         name.find(".so") != std::string_view::npos;
}

/// The first two names of a relative path, or the first four of an absolute one, without the file's own.
std::string top_folder_of(const std::string& path) {
  std::size_t end = 0;
  for (int names = path.starts_with('/') ? 4 : 2; names > 0 && path.find('/', end + 1) != std::string::npos;
       --names)
    end = path.find('/', end + 1);
  return end == 0 ? "." : path.substr(0, end);
}

Json program_record(const Activity::Unwritten::Program& program, const policy::Redactor& redactor) {
  const recorder::Opened& opened = program.opened;
  std::vector<std::string> argv;
  for (const std::string& word : opened.argv) base::append_valid_utf8(argv.emplace_back(), word);
  argv = redactor.redact(std::move(argv));
  // The cut may have left half a secret, which no pattern matches.
  if (opened.argv_is_cut && !argv.empty()) argv.back().erase(argv.back().find_last_of(" \t\n") + 1);
  Json record{{"path", base::quote_path(opened.path)}, {"argv", argv}, {"count", program.count}};
  if (opened.argv_is_cut) record["argv_cut"] = true;
  if (opened.kind == Kind::kInterpreter) record["interpreter"] = true;
  return record;
}

}  // namespace

Json Activity::Unwritten::record(const policy::Redactor& redactor) const {
  Json record = Json::object();
  for (const Program& program : programs) record["programs"].push_back(program_record(program, redactor));
  for (const std::string& path : reads) record["reads"].push_back(base::quote_path(path));
  for (const std::string& path : hidden_reads) record["hidden_reads"].push_back(base::quote_path(path));
  if (more_programs > 0) record["left_out"]["programs"] = more_programs;
  if (more_reads > 0) record["left_out"]["reads"] = more_reads;
  for (const auto& [path, count] : by_program)
    record["left_out"]["by_program"][base::quote_path(path)] = count;
  for (const auto& [path, count] : by_folder) record["left_out"]["by_folder"][base::quote_path(path)] = count;
  return record;
}

void Activity::add(recorder::Opened opened) {
  if (opened.kind == Kind::kRead || opened.kind == Kind::kHiddenRead) return add_read(std::move(opened));
  if (opened.kind == Kind::kProgram || !is_systems_loader(opened.path)) add_program(std::move(opened));
}

void Activity::add_program(recorder::Opened opened) {
  if (!commands_input_) commands_input_ = opened.input;
  shell_read_stdin_ =
      shell_read_stdin_ || (opened.input == commands_input_ && policy::runs_its_stdin(opened.argv));
  const std::string key = base::encode(opened.path) + base::encode(opened.argv);
  if (!programs_.contains(key)) {
    if (programs_.size() == kMostPrograms || program_bytes_ + key.size() > kMostProgramBytes) {
      ++unwritten_.more_programs;
      return summarise(unwritten_.by_program, room_by_program_, opened.path);
    }
    program_bytes_ += key.size();
    has_news_ = true;
  }
  std::optional<std::size_t>& place = programs_[key];
  if (!place) {
    place = unwritten_.programs.size();
    unwritten_.programs.push_back({std::move(opened)});
  }
  ++unwritten_.programs[*place].count;
}

void Activity::add_read(recorder::Opened opened) {
  if (reads_.contains(opened.path)) return;
  // Masks are few, and no flood of other reads should push one out of sight.
  const bool is_hidden = opened.kind == Kind::kHiddenRead;
  const std::size_t scale = is_hidden ? 2 : 1;
  if (reads_.size() >= scale * kMostReads || read_bytes_ + opened.path.size() > scale * kMostReadBytes) {
    ++unwritten_.more_reads;
    return summarise(unwritten_.by_folder, room_by_folder_, top_folder_of(opened.path));
  }
  read_bytes_ += opened.path.size();
  has_news_ = true;
  reads_.insert(opened.path);
  (is_hidden ? unwritten_.hidden_reads : unwritten_.reads).push_back(std::move(opened.path));
}

void Activity::summarise(std::map<std::string, std::uint64_t>& counts, std::size_t& room,
                         const std::string& key) {
  if (!summarised_.contains(key)) {
    if (room == 0 || key.size() > kLongestSummaryKey) return;
    --room;
    summarised_.insert(key);
    has_news_ = true;
  }
  ++counts[key];
}

Activity::Unwritten Activity::take() {
  for (auto& [key, place] : programs_) place.reset();
  has_news_ = false;
  return std::exchange(unwritten_, {});
}

}  // namespace pinfold::supervisor
