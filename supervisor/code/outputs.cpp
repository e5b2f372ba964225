#include "supervisor/code/outputs.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include <fmt/format.h>

#include "base/base64.hpp"
#include "base/utf8.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kMostOutputs = 64;
constexpr std::size_t kMostTextChars = 10'000;
/// For the texts, columns and rows of all together, as JSON.
constexpr std::size_t kMostDescribedBytes = 1 << 20;
constexpr std::size_t kMostContentBytes = 32 << 20;

constexpr auto kOutputTypes = std::to_array<std::string_view>({"text", "table", "image", "document"});
constexpr auto kOutputMediaTypes =
    std::to_array<std::string_view>({"text/plain", "text/csv", "image/png", "image/jpeg", "image/svg+xml",
                                     "text/html", "text/markdown", "text/latex", "application/json"});

template <std::size_t kCount>
bool is_one_of(const Json& value, const std::array<std::string_view, kCount>& names) {
  return value.is_string() && std::ranges::count(names, value.get_ref<const std::string&>()) > 0;
}

bool is_table_of(const Json& columns, const Json& rows) {
  const auto is_row = [&columns](const Json& row) {
    return row.is_array() && row.size() == columns.size() &&
           std::all_of(row.begin(), row.end(), std::mem_fn(&Json::is_primitive));
  };
  return columns.is_array() && std::all_of(columns.begin(), columns.end(), std::mem_fn(&Json::is_string)) &&
         rows.is_array() && std::all_of(rows.begin(), rows.end(), is_row);
}

/// Returns nothing unless it is well formed.
std::optional<CodeOutput> output_in(const Json& fields) {
  const auto member = [&fields](const char* name) { return fields.value(name, Json()); };
  if (!fields.is_object() || !is_one_of(member("type"), kOutputTypes) || !member("text").is_string())
    return std::nullopt;
  CodeOutput output{.type = member("type"),
                    .text = std::string(base::first_chars(member("text").get<std::string>(), kMostTextChars)),
                    .trailing = member("trailing") == true};
  if (is_one_of(member("media_type"), kOutputMediaTypes) && member("bytes").is_number_unsigned()) {
    output.media_type = member("media_type");
    output.data.emplace();
  } else if (output.type == "image" || output.type == "document") {
    return std::nullopt;
  }
  if (output.type != "table") return output;
  if (!is_table_of(member("columns"), member("rows")) || !member("total_rows").is_number_unsigned())
    return std::nullopt;
  output.columns = member("columns");
  output.rows = json_text(member("rows"));
  output.total_rows = member("total_rows");
  return output;
}

}  // namespace

void ShownOutputs::begin(const Json& fields) {
  drop_if_unfinished();
  std::optional<CodeOutput> output = kept_.size() < kMostOutputs ? output_in(fields) : std::nullopt;
  if (!output) return drop();
  const std::size_t described = json_text(fields).size();
  const std::size_t content = output->data ? fields.at("bytes").get<std::size_t>() : 0;
  if (described > kMostDescribedBytes - described_bytes_ || content > kMostContentBytes - content_bytes_)
    return drop();
  described_bytes_ += described;
  content_bytes_ += content;
  awaited_bytes_ = content;
  kept_.push_back(std::move(*output));
}

void ShownOutputs::append(const Json& piece) {
  if (awaited_bytes_ == 0) return;
  const auto bytes =
      piece.is_string() ? base::from_base64(piece.get_ref<const std::string&>()) : std::nullopt;
  if (!bytes || bytes->size() > awaited_bytes_) return drop_if_unfinished();
  kept_.back().data->append(*bytes);
  awaited_bytes_ -= bytes->size();
}

void ShownOutputs::drop() {
  drop_if_unfinished();
  ++dropped_;
}

void ShownOutputs::drop_if_unfinished() {
  if (std::exchange(awaited_bytes_, 0) == 0) return;
  kept_.pop_back();
  ++dropped_;
}

void ShownOutputs::move_to(ExecResult& result) {
  drop_if_unfinished();
  result.outputs = std::move(kept_);
  if (dropped_ == 0) return;
  result.notices.push_back(fmt::format(
      "Outputs that were left out: {}. A call may have {}, with {} MiB of text and {} MiB of content.",
      dropped_, kMostOutputs, kMostDescribedBytes >> 20, kMostContentBytes >> 20));
}

}  // namespace pinfold::supervisor
