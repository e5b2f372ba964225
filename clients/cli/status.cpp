#include "clients/cli/status.hpp"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <thread>

#include <fmt/format.h>

#include "base/utf8.hpp"
#include "clients/cli/terminal.hpp"

namespace pinfold::cli {
namespace {

using StatusClock = std::chrono::steady_clock;
using Row = std::vector<std::string>;

/// A rate takes two readings. The first also has the daemon measure the disk.
constexpr std::chrono::milliseconds kFirstPause(250);
constexpr std::chrono::seconds kWatchPause(1);

std::string user_name(std::uint32_t uid) {
  static std::map<std::uint32_t, std::string> names;
  if (!names.contains(uid)) {
    const passwd* const account = ::getpwuid(uid);
    names[uid] = account != nullptr ? base::printable(account->pw_name) : std::to_string(uid);
  }
  return names[uid];
}

std::string age_text(double seconds) {
  const auto whole = static_cast<std::uint64_t>(seconds);
  if (whole < 60) return fmt::format("{:.1f}s", seconds);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  if (whole < 86400) return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
  return fmt::format("{}d{:02}h", whole / 86400, whole / 3600 % 24);
}

std::string size_text(std::optional<std::uint64_t> bytes) {
  if (!bytes) return "-";
  const double mebibytes = static_cast<double>(*bytes) / (1 << 20);
  return mebibytes < 1024 ? fmt::format("{:.1f}M", mebibytes) : fmt::format("{:.1f}G", mebibytes / 1024);
}

std::string labels_text(const std::map<std::string, std::string>& labels) {
  constexpr std::size_t kLongest = 48;
  std::string text;
  for (const auto& [name, value] : labels)
    text += fmt::format("{}{}={}", text.empty() ? "" : ",", name, value);
  const std::string_view start = base::first_chars(text, kLongest);
  return text.empty() ? "-" : base::printable(start) + (start.size() < text.size() ? "..." : "");
}

/// It is empty if there is only the heading.
std::string table_text(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (std::size_t column = 0; column + 1 < row.size(); ++column)
      widths[column] = std::max(widths[column], base::count_chars(row[column]) + 2);
  }
  std::string text = "\n";
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column)
      text += fmt::format("{:<{}}", row[column], widths[column]);
    text += "\n";
  }
  return rows.size() > 1 ? text : "";
}

/// Turns each status into text, with the use of processors since the one before.
class StatusPage {
 public:
  std::string text_of(const ServerStatus& status) {
    before_ = std::exchange(cpu_seconds_, {});
    const StatusClock::time_point last = std::exchange(read_at_, StatusClock::now());
    seconds_ = std::chrono::duration<double>(read_at_ - last).count();
    return fmt::format("{} of {} running, {} of {} queued, {} of {} in stock\n", status.running,
                       status.max_running, status.queued, status.max_queued, status.stock, status.max_stock) +
           totals_of(status) + commands_of(status) + sandboxes_of(status);
  }

 private:
  std::string cpus_text(const std::string& key, const LiveUsage& usage) {
    if (!usage.cpu_seconds) return "-";
    cpu_seconds_[key] = *usage.cpu_seconds;
    if (!before_.contains(key)) return "-";
    return fmt::format("{:.2f}", std::max(0.0, *usage.cpu_seconds - before_[key]) / seconds_);
  }

  std::string totals_of(const ServerStatus& status) {
    std::vector<Row> rows{{"TOTAL", "CPUS", "MEMORY", "DISK"}};
    const auto of = [](std::optional<std::uint64_t> most) { return most ? " of " + size_text(most) : ""; };
    for (const TotalStatus& total : status.totals) {
      const std::string name = total.caller_uid ? user_name(*total.caller_uid) : "(host)";
      rows.push_back(
          {name,
           cpus_text(name, total.usage) + (total.max_cpus ? fmt::format(" of {:g}", *total.max_cpus) : ""),
           size_text(total.usage.memory_bytes) + of(total.max_memory_bytes),
           size_text(total.usage.disk_bytes) + of(total.max_disk_bytes)});
    }
    return table_text(rows);
  }

  std::string commands_of(const ServerStatus& status) {
    std::vector<Row> rows{
        {"COMMAND", "USER", "BACKEND", "STATE", "AGE", "CPUS", "MEMORY", "DISK", "LABELS", "WHAT"}};
    for (const CommandStatus& command : status.commands) {
      rows.push_back({command.id, user_name(command.caller_uid), std::string(name_of(command.backend)),
                      command.state, age_text(command.age_seconds), cpus_text(command.id, command.usage),
                      size_text(command.usage.memory_bytes), size_text(command.usage.disk_bytes),
                      labels_text(command.labels), base::printable(command.summary)});
    }
    return table_text(rows);
  }

  std::string sandboxes_of(const ServerStatus& status) {
    std::vector<Row> rows{{"SANDBOX", "USER", "BACKEND", "STATE", "AGE", "CPUS", "MEMORY", "DISK", "SERVICES",
                           "LABELS", "MODE", "WORKSPACE"}};
    for (const SandboxStatus& sandbox : status.sandboxes) {
      const SandboxInfo& info = sandbox.info;
      rows.push_back({info.id, user_name(sandbox.caller_uid), std::string(name_of(info.backend)), info.state,
                      age_text(sandbox.age_seconds), cpus_text(info.id, sandbox.usage),
                      size_text(sandbox.usage.memory_bytes), size_text(sandbox.usage.disk_bytes),
                      sandbox.services ? "yes" : "no", labels_text(info.labels),
                      std::string(name_of(info.workspace_mode)),
                      base::printable(info.workspace.value_or("-"))});
    }
    return table_text(rows);
  }

  std::map<std::string, double> before_;
  std::map<std::string, double> cpu_seconds_;
  StatusClock::time_point read_at_;
  double seconds_ = 0;
};

}  // namespace

int show_status(const ClientOptions& where, StatusOptions options) {
  Client client(where);
  StatusPage page;
  ServerStatus status = client.status();
  if (!options.json && (!status.commands.empty() || !status.sandboxes.empty())) {
    page.text_of(status);
    std::this_thread::sleep_for(kFirstPause);
    status = client.status();
  }
  const bool redraws = options.watch && !options.json && ::isatty(STDOUT_FILENO) == 1;
  for (;; status = client.status()) {
    constexpr const char* kClearScreen = "\x1b[H\x1b[2J";
    write_fully(STDOUT_FILENO,
                (redraws ? kClearScreen : "") + (options.json ? status.json + "\n" : page.text_of(status)));
    if (!options.watch) return 0;
    if (!options.json && !redraws) write_fully(STDOUT_FILENO, "\n");
    std::this_thread::sleep_for(kWatchPause);
  }
}

}  // namespace pinfold::cli
