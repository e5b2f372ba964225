// JSON from a stranger, and JSON-RPC's envelopes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "pinfold/error.hpp"

namespace pinfold::supervisor {

using Json = nlohmann::json;

// JSON-RPC's own error numbers.
inline constexpr int kParseError = -32700;
inline constexpr int kBadEnvelope = -32600;
inline constexpr int kNoSuchMethod = -32601;
inline constexpr int kBadParams = -32602;
inline constexpr int kRefused = -32000;

/// A member that is added to a reply whose result has a huge integer: that result's text, as a binary value,
/// which no client can send.
inline constexpr const char* kExactResult = "exact_result";

/// A question to the client must fit in a line, with its envelope.
inline constexpr std::size_t kMaxQuestionBytes = 15 << 20;

struct ParsedLine {
  /// After an error, as much as was read before it.
  Json value;
  std::optional<Error> error;
  /// The line is not JSON at all, so nothing in `value` should be believed.
  bool malformed = false;
  /// It has an integer that 64 bits with a sign cannot hold.
  bool huge_integer = false;

  /// The id to answer under: null if there is no usable one.
  [[nodiscard]] Json id() const;
};

/// Bounds depth and the number of values, and refuses a key that is given twice.
ParsedLine parse_line(std::string_view line);

/// `value` on one line. Bytes that are not UTF-8, which a message can quote, are replaced.
std::string json_text(const Json& value);
/// About the size of `value`, found in little time however large it is.
std::size_t rough_bytes(const Json& value);

/// Why a reply has no result, if it has none. A null reply is one that can never come.
std::optional<std::string> failure_in(const Json& reply);

// Each of these lines ends with a newline.
std::string result_line(const Json& id, Json result);
std::string error_line(const Json& id, const Error& error, std::optional<int> number = {});
/// With a null `id`, a notification.
std::string call_line(const Json& id, std::string_view method, Json params);

}  // namespace pinfold::supervisor
