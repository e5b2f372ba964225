#include "audit/record.hpp"

#include <array>
#include <charconv>
#include <chrono>
#include <cstdio>

#include "base/sha256.hpp"

namespace pinfold::audit {
namespace {

constexpr std::string_view kStart = R"({"version":1,"seq":)";
constexpr std::string_view kPrev = R"(,"prev":")";
constexpr std::string_view kHash = R"(,"hash":")";
constexpr std::size_t kHashLength = 64;

/// Takes `key`, then up to and including a quote. Its value has no need of escapes.
bool take_member(std::string_view& text, std::string_view key, std::string_view& value) {
  if (!text.starts_with(key)) return false;
  const std::size_t end = text.find_first_not_of("0123456789abcdefghijklmnopqrstuvwxyz-:._TZ", key.size());
  if (end == std::string_view::npos || text[end] != '"' || end - key.size() > kHashLength) return false;
  value = text.substr(key.size(), end - key.size());
  text.remove_prefix(end + 1);
  return true;
}

bool take_last_hash(std::string_view& text, std::string_view key, std::string_view& value) {
  const std::size_t size = key.size() + kHashLength + 1;
  if (text.size() < size) return false;
  std::string_view member = text.substr(text.size() - size);
  text.remove_suffix(size);
  return take_member(member, key, value) && member.empty();
}

}  // namespace

std::optional<Record> parse_record(std::string_view line) {
  if (!line.starts_with(kStart) || !line.ends_with('}')) return std::nullopt;
  Record record;
  line.remove_suffix(1);
  if (!take_last_hash(line, kHash, record.hash)) return std::nullopt;
  record.hashed = line;
  if (!take_last_hash(line, kPrev, record.prev) || !line.starts_with(kStart)) return std::nullopt;
  const auto [end, error] = std::from_chars(line.begin() + kStart.size(), line.end(), record.seq);
  line = {end, line.end()};
  if (error != std::errc{} || !take_member(line, R"(,"time":")", record.time) ||
      !take_member(line, R"(,"daemon":")", record.daemon) ||
      !take_member(line, R"(,"type":")", record.type)) {
    return std::nullopt;
  }
  take_member(line, R"(,"id":")", record.id);
  record.members = line.substr(line.empty() ? 0 : 1);
  return record;
}

bool is_of_later_version(std::string_view line) {
  return line.starts_with(R"({"version":)") && !line.starts_with(R"({"version":1,)");
}

std::string format_record(const Record& record) {
  std::string line;
  line.reserve(record.members.size() + 384);
  line.append(kStart).append(std::to_string(record.seq));
  line.append(R"(,"time":")").append(record.time).append(R"(","daemon":")").append(record.daemon);
  line.append(R"(","type":")").append(record.type).append("\"");
  if (!record.id.empty()) line.append(R"(,"id":")").append(record.id).append("\"");
  if (!record.members.empty()) line.append(",").append(record.members);
  line.append(kPrev).append(record.prev).append("\"");
  const std::string hash = base::sha256_of(line);
  line.append(kHash).append(hash).append("\"}\n");
  return line;
}

std::string signed_text(const Record& checkpoint) {
  std::string text = "pinfold-audit-1 ";
  return text.append(std::to_string(checkpoint.seq))
      .append(" ")
      .append(checkpoint.time)
      .append(" ")
      .append(checkpoint.prev);
}

// Not by gmtime, which would look for time zone files that the supervisor cannot see.
std::string format_time(double unix_seconds) {
  using namespace std::chrono;
  const sys_time<microseconds> time(round<microseconds>(duration<double>(unix_seconds)));
  const year_month_day date(floor<days>(time));
  const hh_mm_ss clock(time - floor<days>(time));
  std::array<char, 64> text{};
  (void)std::snprintf(text.data(), text.size(), "%04d-%02u-%02uT%02d:%02d:%02d.%06dZ",
                      static_cast<int>(date.year()), static_cast<unsigned>(date.month()),
                      static_cast<unsigned>(date.day()), static_cast<int>(clock.hours().count()),
                      static_cast<int>(clock.minutes().count()), static_cast<int>(clock.seconds().count()),
                      static_cast<int>(clock.subseconds().count()));
  return text.data();
}

std::string time_now() {
  return format_time(
      std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count());
}

}  // namespace pinfold::audit
