#include "supervisor/calls/metrics.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace pinfold::supervisor {
namespace {

class Exposition {
 public:
  void family(std::string_view name, std::string_view type, std::string_view help) {
    name_ = name;
    text += fmt::format("# HELP pinfold_{0} {1}\n# TYPE pinfold_{0} {2}\n", name, help, type);
  }
  /// `rest` is what follows the family's name: a suffix, labels or nothing.
  void sample(std::string_view rest, auto value) {
    text += fmt::format("pinfold_{}{} {}\n", name_, rest, value);
  }
  void single(std::string_view name, std::string_view help, auto value) {
    family(name, name.ends_with("_total") ? "counter" : "gauge", help);
    sample("", value);
  }

  std::string text;

 private:
  std::string_view name_;
};

void add_commands(Exposition& page, const Tally& tally) {
  std::uint64_t count = 0;
  page.family("commands_total", "counter", "Commands that have ended.");
  for (const auto& [kind, commands] : tally.commands) {
    page.sample(fmt::format(R"({{backend="{}",status="{}"}})", name_of(kind.first), name_of(kind.second)),
                commands);
    count += commands;
  }
  page.family("command_duration_seconds", "histogram", "From a command's spawn to its end.");
  for (std::size_t index = 0; index < tally.within.size(); ++index)
    page.sample(fmt::format(R"(_bucket{{le="{}"}})", Tally::kBucketSeconds[index]), tally.within[index]);
  page.sample(R"(_bucket{le="+Inf"})", count);
  page.sample("_sum", tally.seconds);
  page.sample("_count", count);
  page.single("command_cpu_seconds_total", "CPU time of those whose use is known.", tally.cpu_seconds);
  page.single("command_output_bytes_total", "Written to stdout and stderr.", tally.output_bytes);
  page.single("commands_from_stock_total", "Commands whose sandbox was built ahead.", tally.from_stock);
  page.family("limits_hit_total", "counter", "Commands that hit a limit.");
  for (const auto& [limit, commands] : tally.limits_hit)
    page.sample(fmt::format(R"({{limit="{}"}})", limit), commands);
}

/// Each figure is one family for the host, and one for the callers.
void add_totals(Exposition& page, const std::vector<TotalStatus>& totals) {
  const auto add = [&](const std::string& name, std::string_view help, const auto& figure) {
    if (const auto value = figure(totals.at(0))) page.single(name, help, *value);
    const std::string callers = "caller_" + name;
    page.family(callers, name.ends_with("_total") ? "counter" : "gauge", help);
    for (const TotalStatus& total : totals) {
      if (total.caller_uid && figure(total))
        page.sample(fmt::format(R"({{caller="{}"}})", *total.caller_uid), *figure(total));
    }
  };
  add("sandbox_cpu_seconds_total", "Processor time of sandboxes, services included.",
      [](const TotalStatus& total) { return total.usage.cpu_seconds; });
  add("memory_bytes", "What sandboxes use, without the cache of files.",
      [](const TotalStatus& total) { return total.usage.memory_bytes; });
  add("disk_bytes", "In the layers of sandboxes and snapshots, as last measured.",
      [](const TotalStatus& total) { return total.usage.disk_bytes; });
  add("cpus_max", "The policy's total.", [](const TotalStatus& total) { return total.max_cpus; });
  add("memory_bytes_max", "The policy's total.",
      [](const TotalStatus& total) { return total.max_memory_bytes; });
  add("disk_bytes_max", "The policy's total.", [](const TotalStatus& total) { return total.max_disk_bytes; });
}

/// A profile's name holds nothing that needs an escape.
void add_callers_commands(Exposition& page, const Tally& tally, const std::vector<TotalStatus>& visible) {
  page.family("caller_commands_total", "counter", "Commands that have ended.");
  for (const auto& [kind, count] : tally.by_caller) {
    const auto& [caller, profile, status] = kind;
    if (std::ranges::count(visible, caller, &TotalStatus::caller_uid) > 0)
      page.sample(
          fmt::format(R"({{caller="{}",profile="{}",status="{}"}})", caller, profile, name_of(status)),
          count);
  }
}

}  // namespace

void Tally::add(const ExecResult& result, std::uint32_t caller, const std::string& profile) {
  ++by_caller[{caller, profile, result.status}];
  ++commands[{result.backend, result.status}];
  for (const std::string& limit : result.limits_hit) ++limits_hit[limit];
  for (std::size_t index = 0; index < within.size(); ++index)
    within[index] += result.duration_seconds <= kBucketSeconds[index] ? 1U : 0U;
  seconds += result.duration_seconds;
  cpu_seconds += result.usage.cpu_seconds.value_or(0);
  output_bytes += result.stdout_stream.bytes + result.stderr_stream.bytes;
  from_stock += result.stock ? 1U : 0U;
}

std::string metrics_text(const ServerInfo& info, const Tally& tally,
                         const std::map<ErrorCode, std::uint64_t>& refusals, const Gauges& gauges,
                         const Readings& readings) {
  Exposition page;
  page.family("info", "gauge", "The release, and the SHA-256 of the policy in force.");
  page.sample(fmt::format(R"({{version="{}",policy="{}"}})", info.version, info.policy), 1);
  page.single("start_time_seconds", "When the daemon started.", tally.start_unix);
  add_commands(page, tally);
  page.family("refusals_total", "counter", "Calls and connections that were refused.");
  for (const auto& [code, count] : refusals)
    page.sample(fmt::format(R"({{error_code="{}"}})", name_of(code)), count);
  page.single("calls_running", "Commands and transfers that have a turn.", gauges.running);
  page.single("calls_running_max", "As --max-running.", gauges.bounds.max_running);
  page.single("calls_queued", "Calls that wait for a turn.", gauges.queued);
  page.single("calls_queued_max", "As --max-queued.", gauges.bounds.max_queued);
  page.single("sandboxes", "Lasting sandboxes.", gauges.sandboxes);
  page.single("stock_sandboxes", "Sandboxes that are built ahead.", gauges.stock);
  page.single("artifact_bytes", "In the artifact store.", gauges.artifact_bytes);
  page.single("artifact_bytes_max", "As --artifact-quota.", gauges.bounds.artifact_quota_bytes);
  page.single("approvals_waiting", "Questions that wait for an answer.", gauges.waiting_approvals);
  add_totals(page, readings.totals);
  add_callers_commands(page, tally, readings.totals);
  if (const auto& monitor = readings.monitor) {
    page.single("log_bytes", "The log's files, and the policies kept beside them.", monitor->log_bytes);
    page.single("policy_reload_failures_total", "Reloads that left the old policy in force.",
                monitor->failed_reloads);
    page.single("policy_last_reload_failed", "1 if the policy file is not the one in force for that reason.",
                monitor->last_reload_failed ? 1 : 0);
  }
  return std::move(page.text);
}

}  // namespace pinfold::supervisor
