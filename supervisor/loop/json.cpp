#include "supervisor/loop/json.hpp"

#include <cstring>
#include <vector>

#include <fmt/format.h>

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kMaxDepth = 64;
/// A value takes some 50 times the memory of its shortest text.
constexpr std::size_t kMaxValues = 250'000;
constexpr std::size_t kMaxIdBytes = 256;
constexpr std::size_t kMaxMessageBytes = 8192;

/// Builds the document as the library's own handler would, but can stop early and keep what it has.
class BoundedBuilder final : public nlohmann::json_sax<Json> {
 public:
  explicit BoundedBuilder(ParsedLine& out) : out_(out) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override {
    out_.huge_integer = out_.huge_integer || value > INT64_MAX;
    return add(value);
  }
  bool number_float(number_float_t value, const string_t& text) override {
    out_.huge_integer = out_.huge_integer || text.find_first_of(".eE") == std::string::npos;
    return add(value);
  }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open(Json::object()); }
  bool start_array(std::size_t /*size*/) override { return open(Json::array()); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& name) override {
    if (open_.back()->contains(name)) {
      return fail(ErrorCode::kInvalidRequest, fmt::format("the key '{:.100}' is given twice", name));
    }
    key_ = std::move(name);
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    std::string_view what = error.what();
    what = what.substr(what.find("] ") + 2);
    what = what.substr(0, what.find("; last read"));
    // A JSON library will write these, so its program is owed an answer under its own id.
    constexpr int kNumberOverflow = 406;
    out_.malformed = what.find("surrogate") == std::string_view::npos &&
                     what.find("UTF-8") == std::string_view::npos && error.id != kNumberOverflow;
    return fail(ErrorCode::kInvalidRequest, fmt::format("malformed JSON: {:.300}", what));
  }

 private:
  bool fail(ErrorCode code, const std::string& message) {
    out_.error.emplace(code, message);
    return false;
  }

  bool add(Json value) {
    if (++values_ > kMaxValues) {
      return fail(ErrorCode::kTooLarge, fmt::format("a message may hold {} JSON values", kMaxValues));
    }
    last_ = &out_.value;
    if (!open_.empty())
      last_ = open_.back()->is_array() ? &open_.back()->emplace_back() : &(*open_.back())[key_];
    *last_ = std::move(value);
    return true;
  }

  bool open(Json container) {
    if (open_.size() == kMaxDepth) {
      return fail(ErrorCode::kInvalidRequest,
                  fmt::format("the JSON is nested too deep: the nesting depth may be {}", kMaxDepth));
    }
    if (!add(std::move(container))) return false;
    open_.push_back(last_);
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  ParsedLine& out_;
  std::vector<Json*> open_;
  Json* last_ = nullptr;
  std::string key_;
  std::size_t values_ = 0;
};

std::string line_of(Json message) {
  message["jsonrpc"] = "2.0";
  return json_text(message) + "\n";
}

/// Stops adding once `values_left` is used up.
std::size_t add_sizes(const Json& value, std::size_t& values_left) {
  constexpr std::size_t kBytesForAValue = 32;
  std::size_t bytes = kBytesForAValue + (value.is_string() ? value.get_ref<const std::string&>().size() : 0);
  if (!value.is_structured()) return bytes;
  for (auto part = value.begin(); part != value.end() && values_left > 0; ++part)
    bytes += (value.is_object() ? part.key().size() : 0) + add_sizes(*part, --values_left);
  return bytes;
}

}  // namespace

Json ParsedLine::id() const {
  const auto found = value.find("id");
  if (found == value.end()) return nullptr;
  const bool short_string = found->is_string() && found->get_ref<const std::string&>().size() <= kMaxIdBytes;
  return found->is_number() || short_string ? *found : nullptr;
}

ParsedLine parse_line(std::string_view line) {
  ParsedLine parsed;
  BoundedBuilder builder(parsed);
  Json::sax_parse(line, &builder);
  // The library takes a NUL byte for the end of its input, and would ignore whatever follows.
  if (line.find('\0') != std::string_view::npos) {
    parsed.error.emplace(ErrorCode::kInvalidRequest, "malformed JSON: the line holds a NUL byte");
    parsed.malformed = true;
  }
  return parsed;
}

std::string json_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::size_t rough_bytes(const Json& value) {
  std::size_t values_left = 8192;
  return add_sizes(value, values_left);
}

std::optional<std::string> failure_in(const Json& reply) {
  if (reply.is_null()) return "the client has closed its side of the connection, so it cannot answer";
  const auto error = reply.find("error");
  if (error == reply.end() || (error->is_null() && reply.contains("result"))) return std::nullopt;
  const Json& message = error->contains("message") ? error->at("message") : *error;
  return message.is_string() ? message.get<std::string>() : message.dump();
}

std::string result_line(const Json& id, Json result) {
  Json message{{"id", id}};
  message["result"] = std::move(result);
  return line_of(std::move(message));
}

std::string error_line(const Json& id, const Error& error, std::optional<int> number) {
  Json data{{"error_code", name_of(error.code())}};
  if (const char* name = error.os_error() > 0 ? ::strerrorname_np(error.os_error()) : nullptr) {
    data.update({{"os_error", name}, {"errno", error.os_error()}});
  }
  return line_of(
      {{"id", id},
       {"error",
        {{"code", number.value_or(error.code() == ErrorCode::kInvalidRequest ? kBadParams : kRefused)},
         {"message", std::string_view(error.what()).substr(0, kMaxMessageBytes)},
         {"data", data}}}});
}

std::string call_line(const Json& id, std::string_view method, Json params) {
  Json message{{"method", method}};
  message["params"] = std::move(params);
  if (!id.is_null()) message["id"] = id;
  return line_of(std::move(message));
}

}  // namespace pinfold::supervisor
