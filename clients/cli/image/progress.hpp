// What is shown on stderr while an image is fetched, built and added.
#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "clients/cli/image/archive.hpp"
#include "pinfold/error.hpp"

namespace pinfold::image {

/// Returns a line of a tool's output without its colours, and safe for a terminal.
std::string readable(std::string_view line);

/// Any thread may use it. All text may be an image's, and is made safe for a terminal.
class Progress {
 public:
  /// `kJson` is one object a line, and is what the Python client reads.
  enum class Style : std::uint8_t { kNone, kPlain, kBars, kJson };

  /// For "auto", it chooses by whether stderr is a terminal.
  static Style style_named(std::string_view name);

  explicit Progress(Style style) : style_(style) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { erase_bar(); }

  [[nodiscard]] bool is_shown() const { return style_ != Style::kNone; }

  /// `stage` is "download", "export", "send" or "unpack".
  void advance(std::string_view stage, std::uint64_t done, std::optional<std::uint64_t> total);
  void build_output(std::string_view line);
  /// These two are shown in every style. An error's message may have several lines.
  void warn(std::string_view message);
  void fail(const Error& error);
  /// Tells a program that reads stdout what is about to come there.
  void announce(const Archive& archive, const std::string& name);

 private:
  void erase_bar() noexcept;

  Style style_;
  std::mutex mutex_;
  std::string stage_;
  std::uint64_t done_ = 0;
  std::chrono::steady_clock::time_point next_update_;
  bool has_bar_ = false;
};

}  // namespace pinfold::image
