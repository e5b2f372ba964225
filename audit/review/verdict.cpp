#include "audit/review/verdict.hpp"

#include <chrono>
#include <fstream>

#include <fmt/format.h>

#include "audit/reader.hpp"
#include "audit/verify.hpp"
#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::admin {
namespace {

/// Removes what mail programs and editors put around a line.
std::string trimmed(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  return std::string(text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size())));
}

/// A stream, as it may be a pipe.
std::vector<std::string> lines_in(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw base::Failure(errno, "open", path);
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) {
    if (!trimmed(line).empty()) lines.push_back(trimmed(line));
  }
  if (lines.empty()) throw base::Failure(base::Cause::kInvalid, path + " is empty");
  return lines;
}

class ProgressBar {
 public:
  explicit ProgressBar(int folder) {
    for (const std::string& name : audit::log_files(folder))
      total_ += static_cast<std::uint64_t>(base::status_of(audit::LogFile(folder, name).fd()).st_size);
  }
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (shown_) (void)std::fputs("\r\x1b[K", stderr);
  }

  void show(std::uint64_t bytes) {
    const std::uint64_t percent = std::min<std::uint64_t>(bytes * 100 / total_, 100);
    if (::isatty(STDERR_FILENO) != 1 || shown_ == percent) return;
    shown_ = percent;
    fmt::print(stderr, "\rverifying [{:<40}] {:>3}%", std::string(percent * 40 / 100, '#'), percent);
  }

 private:
  std::uint64_t total_ = 1;
  std::optional<std::uint64_t> shown_;
};

}  // namespace

std::string stored_public_key(int folder) { return trimmed(base::read_file(folder, audit::kPublicKeyFile)); }

Finding examine(int folder, const VerifyOptions& options) {
  std::string key = options.key ? *options.key : stored_public_key(folder);
  if (options.key && (key.size() != 64 || key.find_first_not_of("0123456789abcdef") != std::string::npos))
    key = lines_in(key)[0];
  audit::Evidence evidence{.key = audit::Key::from_public(key), .partial = options.partial};
  for (const std::string& path : options.checkpoint_files) {
    for (std::string& line : lines_in(path)) evidence.checkpoints.push_back(std::move(line));
  }
  ProgressBar bar(folder);
  const audit::Verdict verdict =
      audit::verify(folder, evidence, [&bar](std::uint64_t bytes) { bar.show(bytes); });
  if (const auto& damage = verdict.damage) {
    return {false,
            fmt::format("DAMAGED at record {} ({}): {}", damage->seq, damage->location, damage->cause),
            {"Do not rely on that record or on any after it."}};
  }
  Finding finding{true, fmt::format("Intact: records {} to {}, with {} checkpoints signed by {}",
                                    verdict.first_seq, verdict.signed_seq, verdict.checkpoints, key)};
  if (verdict.signed_seq < verdict.last_seq) {
    finding.headline += fmt::format("; UNSIGNED: records {} to {}", verdict.signed_seq + 1, verdict.last_seq);
    finding.notes.emplace_back(
        "A running daemon signs within a second, and a crashed one's records are signed by the next. Until "
        "then, "
        "anyone who can write the files could have changed them.");
  }
  if (const auto& retired = verdict.retirement) {
    finding.notes.push_back(
        fmt::format("Records {} to {} were retired by the policy, the last of them at {}.", retired->from,
                    retired->first_kept - 1, retired->time));
  }
  if (verdict.retired_witnesses > 0) {
    finding.notes.push_back(
        fmt::format("{} of the checkpoints given are among those, and prove nothing of the rest.",
                    verdict.retired_witnesses));
  }
  if (!options.key)
    finding.notes.emplace_back(
        "The key is the one stored beside the log. To rule out a rewrite under another, pass --key.");
  finding.notes.push_back(
      verdict.witnessed_seq > 0
          ? fmt::format("The checkpoint given shows that nothing up to record {} was cut or rewritten.",
                        verdict.witnessed_seq)
          : "To rule out a cut tail, or a rewrite by the key's holder, pass a --checkpoint that was kept "
            "elsewhere.");
  return finding;
}

}  // namespace pinfold::admin
