#include "clients/cli/image/progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"
#include "base/units.hpp"
#include "base/utf8.hpp"
#include "clients/cli/terminal.hpp"

namespace pinfold::image {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kEraseLine = "\r\x1B[K";
constexpr std::size_t kBarCells = 30;

/// A stderr that nobody reads is no reason to give up a pull.
void show(std::string_view text) noexcept try {
  cli::write_fully(STDERR_FILENO, text);
} catch (const std::exception&) {
  return;
}

void show_event(const nlohmann::json& event) {
  show(event.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace) + "\n");
}

nlohmann::json size_or_null(std::optional<std::uint64_t> size) {
  return size ? nlohmann::json(*size) : nlohmann::json();
}

std::string amounts(std::uint64_t done, std::optional<std::uint64_t> total) {
  return base::format_size(done) + (total ? " of " + base::format_size(*total) : "");
}

std::string bar_line(std::string_view stage, std::uint64_t done, std::optional<std::uint64_t> total) {
  std::string line = fmt::format("{:<8} ", stage);
  if (total > 0U) {
    const double share = std::min(1.0, static_cast<double>(done) / static_cast<double>(*total));
    const std::string filled(static_cast<std::size_t>(share * kBarCells), '#');
    line += fmt::format("[{:<{}}] {:3.0f}%  ", filled, kBarCells, 100 * share);
  }
  line += amounts(done, total);
  // A line that wraps could not be erased.
  winsize window{};
  if (::ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 && line.size() >= window.ws_col)
    line.resize(window.ws_col - 1U);
  return line;
}

/// Build tools colour their output even in a pipe, and the codes would be clutter once they are escaped.
std::string without_colours(std::string_view line) {
  std::string plain;
  for (std::size_t start = 0; (start = line.find("\x1B[")) != std::string_view::npos;) {
    const std::size_t end = line.find_first_not_of("0123456789;", start + 2);
    const bool is_colour = end != std::string_view::npos && line[end] == 'm';
    plain.append(line.substr(0, is_colour ? start : start + 2));
    line.remove_prefix(is_colour ? end + 1 : start + 2);
  }
  return plain.append(line);
}

}  // namespace

std::string readable(std::string_view line) {
  std::string plain = without_colours(line);
  std::ranges::replace(plain, '\t', ' ');
  return base::printable(plain);
}

Progress::Style Progress::style_named(std::string_view name) {
  if (name == "none") return Style::kNone;
  if (name == "plain") return Style::kPlain;
  if (name == "json") return Style::kJson;
  if (name != "auto")
    throw base::Failure(base::Cause::kInvalid,
                        fmt::format("'{}' is not one of auto, plain, json, none", name));
  if (::isatty(STDERR_FILENO) != 1) return Style::kNone;
  return base::environment_value("TERM") == "dumb" ? Style::kPlain : Style::kBars;
}

void Progress::advance(std::string_view stage, std::uint64_t done, std::optional<std::uint64_t> total) {
  const std::scoped_lock lock(mutex_);
  const auto now = std::chrono::steady_clock::now();
  if (stage == stage_ && (done == done_ || (now < next_update_ && done != total))) return;
  stage_ = stage;
  done_ = done;
  next_update_ = now + (style_ == Style::kPlain ? 5000ms : 100ms);
  if (style_ == Style::kJson)
    show_event({{"stage", stage}, {"done_bytes", done}, {"total_bytes", size_or_null(total)}});
  if (style_ == Style::kPlain) cli::say(fmt::format("{}: {}", stage, amounts(done, total)));
  if (style_ != Style::kBars) return;
  show(std::string(kEraseLine) + bar_line(stage, done, total));
  has_bar_ = true;
}

void Progress::build_output(std::string_view line) {
  const std::scoped_lock lock(mutex_);
  erase_bar();
  if (style_ == Style::kJson) {
    show_event({{"stage", "build"}, {"line", readable(line)}});
  } else if (is_shown()) {
    show(readable(line) + "\n");
  }
}

void Progress::warn(std::string_view message) {
  const std::scoped_lock lock(mutex_);
  erase_bar();
  if (style_ == Style::kJson) return show_event({{"warning", message}});
  cli::say(fmt::format("warning: {}", message));
}

void Progress::fail(const Error& error) {
  const std::scoped_lock lock(mutex_);
  erase_bar();
  if (style_ == Style::kJson)
    return show_event({{"error_code", name_of(error.code())}, {"message", error.what()}});
  for (const std::string& line : base::split(error.what(), '\n')) cli::say(line);
}

void Progress::announce(const Archive& archive, const std::string& name) {
  const std::scoped_lock lock(mutex_);
  if (style_ != Style::kJson) return;
  show_event({{"archive",
               {{"name", name},
                {"source", archive.source},
                {"bytes", size_or_null(archive.size())},
                {"notices", archive.notices}}}});
}

void Progress::erase_bar() noexcept {
  if (std::exchange(has_bar_, false)) show(kEraseLine);
}

}  // namespace pinfold::image
