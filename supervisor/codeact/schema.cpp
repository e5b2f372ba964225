// Valijson knows draft 7, recurses freely, and matches with std::regex, which a long string overflows. So
// each schema is first rewritten: later drafts' keywords into their older forms, patterns for RE2, and a
// meter into every part.
#include "supervisor/codeact/schema.hpp"

#include <re2/re2.h>

#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#define VALIJSON_USE_EXCEPTIONS 1
#include <valijson/adapters/nlohmann_json_adapter.hpp>
#include <valijson/schema.hpp>
#include <valijson/schema_parser.hpp>
#include <valijson/validator.hpp>

#include "pinfold/names.hpp"

namespace pinfold::supervisor {
namespace {

using valijson::adapters::Adapter;

constexpr const char* kOwnKeyword = "pinfold";
constexpr auto kUnsupported = detail::list("patternProperties", "unevaluatedItems", "unevaluatedProperties",
                                           "minContains", "maxContains", "$dynamicRef", "$recursiveRef");
/// They assert nothing, and Valijson would act on them.
constexpr auto kAnnotations = detail::list("id", "$id", "title", "description", "format", kOwnKeyword);
constexpr auto kHoldOneOrAList =
    detail::list("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "items", "additionalItems",
                 "contains", "additionalProperties", "propertyNames");
constexpr auto kHoldByName = detail::list("properties", "$defs", "definitions", "dependencies");

class Meter {
 public:
  void start() {
    left_ = 300'000;
    stack_ = depth();
  }
  void spend(std::size_t steps) {
    if (steps > left_ || stack_ - depth() > (1 << 20))
      throw std::runtime_error("checking it takes too many steps, or goes round in a circle");
    left_ -= steps;
  }

 private:
  static std::intptr_t depth() { return reinterpret_cast<std::intptr_t>(__builtin_frame_address(0)); }

  std::size_t left_ = 0;
  std::intptr_t stack_ = 0;
};

/// Made from a pattern; or from whether the part compares each item with every other.
class OwnConstraint final : public valijson::constraints::PolyConstraint {
 public:
  OwnConstraint(Meter& meter, const Adapter& setting)
      : meter_(&meter), quadratic_(setting.isBool() && setting.getBool()) {
    meter.spend(1);
    if (!setting.isString()) return;
    pattern_ = std::make_shared<re2::RE2>(setting.getString(), re2::RE2::Quiet);
    if (!pattern_->ok()) throw std::runtime_error("a pattern must be in RE2's syntax: " + pattern_->error());
    meter.spend(static_cast<std::size_t>(pattern_->ProgramSize()));
  }

  bool validate(const Adapter& target, const std::vector<std::string>& context,
                valijson::ValidationResults* results) const override {
    const std::size_t items = target.isArray() ? target.getArraySize() : 0;
    meter_->spend(1 + (quadratic_ ? items * items / 16 : items / 16));
    if (!pattern_ || !target.isString()) return true;
    const std::string text = target.getString();
    meter_->spend(text.size() * static_cast<std::size_t>(pattern_->ProgramSize()) / 1024);
    if (re2::RE2::PartialMatch(text, *pattern_)) return true;
    if (results != nullptr) results->pushError(context, "It must match the pattern " + pattern_->pattern());
    return false;
  }

 private:
  Constraint* cloneInto(void* place) const override { return new (place) OwnConstraint(*this); }
  [[nodiscard]] std::size_t sizeOf() const override { return sizeof(OwnConstraint); }

  Meter* meter_;
  bool quadratic_;
  std::shared_ptr<const re2::RE2> pattern_;
};

class OwnBuilder final : public valijson::ConstraintBuilder {
 public:
  explicit OwnBuilder(Meter& meter) : meter_(meter) {}
  [[nodiscard]] valijson::constraints::Constraint* make(const Adapter& setting) const override {
    return new OwnConstraint(meter_, setting);
  }

 private:
  Meter& meter_;
};

class Rewriter {
 public:
  void rewrite_whole(Json& schema) {
    rewrite(schema, Json::json_pointer());
    for (const std::string& reference : references_) {
      if (!parts_.contains(reference))
        throw std::runtime_error(
            fmt::format("the $ref '{:.200}' must lead to a part of the same schema, as \"#/$defs/name\" does",
                        reference));
    }
  }

 private:
  static Json take(Json& part, const char* key) {
    Json value = part.value(key, Json());
    part.erase(key);
    return value;
  }

  static void use_older_forms(Json& part) {
    if (part.contains("prefixItems")) {
      if (part.contains("items")) part["additionalItems"] = take(part, "items");
      part["items"] = take(part, "prefixItems");
    }
    for (const char* key : {"dependentRequired", "dependentSchemas"}) {
      if (part.contains(key)) part["dependencies"].update(take(part, key));
    }
  }

  void rewrite_children(Json& part, const Json::json_pointer& path) {
    for (auto& [key, value] : part.get_ref<Json::object_t&>()) {
      const bool plain = std::ranges::count(kHoldOneOrAList, key) > 0;
      if (plain && !value.is_array()) {
        rewrite(value, path / key);
      } else if (plain || (value.is_object() && std::ranges::count(kHoldByName, key) > 0)) {
        for (const auto& item : value.items()) rewrite(item.value(), path / key / item.key());
      }
    }
  }

  void rewrite(Json& part, const Json::json_pointer& path) {
    if (part.is_object() || part.is_boolean()) parts_.insert(path.to_string().insert(0, 1, '#'));
    if (!part.is_object()) return;
    for (const std::string_view key : kUnsupported) {
      if (part.contains(key)) throw std::runtime_error(fmt::format("{} is not supported", key));
    }
    for (const std::string_view key : kAnnotations) part.erase(std::string(key));
    use_older_forms(part);
    rewrite_children(part, path);
    // In this order, and before any other keyword: the meter must be read before a reference is followed.
    Json& all = part["allOf"];
    all.push_back({{kOwnKeyword, part.value("uniqueItems", Json()) == true}});
    if (part.contains("pattern")) all.push_back({{kOwnKeyword, take(part, "pattern").get<std::string>()}});
    if (part.contains("$ref"))
      all.push_back({{"$ref", references_.emplace_back(take(part, "$ref").get<std::string>())}});
  }

  std::set<std::string> parts_;
  std::vector<std::string> references_;
};

}  // namespace

struct Schema::Compiled {
  Meter meter;
  valijson::Schema schema;
};

Schema::Schema(Json schema) : compiled_(std::make_shared<Compiled>()) {
  try {
    Rewriter().rewrite_whole(schema);
  } catch (const Json::exception& error) {
    throw std::runtime_error(fmt::format("a keyword has a value of the wrong type: {}", error.what()));
  }
  valijson::SchemaParser parser;
  parser.addConstraintBuilder(kOwnKeyword, new OwnBuilder(compiled_->meter));  // The parser deletes it.
  compiled_->meter.start();
  parser.populateSchema(valijson::adapters::NlohmannJsonAdapter(schema), compiled_->schema);
}

std::optional<std::string> Schema::fault_in(const Json& value) const {
  const auto check = [&](valijson::ValidationResults* results) {
    compiled_->meter.start();
    return valijson::Validator().validate(compiled_->schema, valijson::adapters::NlohmannJsonAdapter(value),
                                          results);
  };
  valijson::ValidationResults results;
  try {
    if (check(nullptr)) return std::nullopt;
    check(&results);
  } catch (const std::exception& error) {
    return error.what();
  }
  std::vector<std::string> faults;
  for (const auto& error : results) {
    // Those others only say that a part, already named, has failed.
    if (error.description.starts_with("Failed to validate") && !faults.empty()) continue;
    const std::string place =
        fmt::format("{}", fmt::join(error.context.begin() + 1, error.context.end(), ""));
    if (faults.size() < 5)
      faults.push_back(fmt::format("{:.200}{}{:.300}", place, place.empty() ? "" : ": ", error.description));
  }
  return fmt::format("{}", fmt::join(faults, " "));
}

}  // namespace pinfold::supervisor
