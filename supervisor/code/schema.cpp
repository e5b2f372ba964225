// Valijson knows draft 7 and recurses freely. It matches with std::regex, which a long string overflows,
// compares values pair by pair, and ends a string at a NUL. So each schema is first rewritten: later drafts'
// keywords into their older forms, and into every part a meter and our own check of those few keywords.
// References are ours too, so that no value is checked twice against one part: alternatives that each descend
// would otherwise multiply at every level.
#include "supervisor/code/schema.hpp"

#include <re2/re2.h>

#include <cmath>
#include <deque>
#include <map>
#include <set>
#include <span>
#include <unordered_map>

#include <fmt/format.h>
#include <fmt/ranges.h>

#define VALIJSON_USE_EXCEPTIONS 1
#include <valijson/adapters/nlohmann_json_adapter.hpp>
#include <valijson/schema.hpp>
#include <valijson/schema_parser.hpp>
#include <valijson/validator.hpp>

#include "base/utf8.hpp"
#include "pinfold/names.hpp"

namespace pinfold::supervisor {
namespace {

using valijson::adapters::Adapter;
using valijson::adapters::NlohmannJsonAdapter;

constexpr const char* kOwnKeyword = "pinfold";
constexpr auto kUnsupported = detail::list("patternProperties", "unevaluatedItems", "unevaluatedProperties",
                                           "minContains", "maxContains", "$dynamicRef", "$recursiveRef");
/// They assert nothing, and Valijson would act on them.
constexpr auto kAnnotations = detail::list("id", "$id", "title", "description", "format", kOwnKeyword);
constexpr auto kHoldOneOrAList = detail::list("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "items",
                                              "additionalItems", "additionalProperties", "propertyNames");
constexpr auto kHoldByName = detail::list("properties", "$defs", "definitions", "dependencies");

template <class T>
T take(Json& part, const char* key, const T& otherwise) {
  T value = part.value(key, otherwise);
  part.erase(key);
  return value;
}

class Meter {
 public:
  /// For a schema, or a value, with that much text.
  static std::size_t steps_for(std::size_t bytes) { return 300'000 + (8 * bytes); }

  void start(std::size_t steps) {
    left_ = steps;
    stack_ = depth();
    place.clear();
  }
  void spend(std::size_t steps) {
    if (steps > left_ || stack_ - depth() > (1 << 20))
      throw std::runtime_error("checking it takes too many steps, or goes round in a circle");
    left_ -= steps;
  }
  [[nodiscard]] std::size_t left() const { return left_; }

  /// Where the value lies that is being checked against a reference. Valijson counts from there.
  std::string place;

 private:
  static std::intptr_t depth() { return reinterpret_cast<std::intptr_t>(__builtin_frame_address(0)); }

  std::size_t left_ = 0;
  std::intptr_t stack_ = 0;
};

/// The same text for values that are equal.
void append_canonical(std::string& text, const Adapter& value) {
  const auto append = [&text](const Adapter& part) { return append_canonical(text, part), true; };
  if (value.isString()) {
    fmt::format_to(std::back_inserter(text), "\"{}:{}", value.getString().size(), value.getString());
  } else if (value.isArray()) {
    text += '[';
    value.applyToArray(append);
  } else if (value.isObject()) {
    text += '{';
    value.applyToObject([&](const std::string& key, const Adapter& part) {
      return text.append(fmt::format("{}:{}", key.size(), key)), append(part);
    });
  } else if (value.isInteger()) {
    text += std::to_string(value.getInteger());
  } else {
    text += value.isNumber()  ? fmt::format("{}", value.getNumber())
            : value.isNull()  ? "null"
            : value.getBool() ? "true"
                              : "false";
  }
  text += ';';
}

/// A part that some `$ref` leads to.
class Target {
 public:
  bool validate(const Adapter& value, const std::vector<std::string>& context,
                valijson::ValidationResults* results, Meter& meter) {
    const auto* typed = dynamic_cast<const NlohmannJsonAdapter*>(&value);
    // A property's name has no place of its own.
    if (typed == nullptr)
      return valijson::Validator().validate(schema, NlohmannJsonAdapter(Json(value.asString())), nullptr);
    const std::size_t outer = meter.place.size();
    for (const std::string& step : std::span(context).subspan(1))
      meter.place.append(std::to_string(step.size())).append(step);
    meter.spend(1 + (meter.place.size() / 64));
    const bool fits = verdict_on(*typed, meter);
    if (!fits && results != nullptr && explained_.insert(meter.place).second)
      explain(*typed, context, *results);
    meter.place.resize(outer);
    return fits;
  }

  void forget_verdicts() {
    verdicts_ = {};
    explained_ = {};
  }

  valijson::Schema schema;

 private:
  /// A check of fewer steps is done again, to save the memory.
  static constexpr std::size_t kStepsWorthKeeping = 32;

  bool verdict_on(const NlohmannJsonAdapter& value, Meter& meter) {
    if (const auto known = verdicts_.find(meter.place); known != verdicts_.end()) return known->second;
    const std::size_t before = meter.left();
    const bool fits = valijson::Validator().validate(schema, value, nullptr);
    if (before - meter.left() >= kStepsWorthKeeping) verdicts_.emplace(meter.place, fits);
    return fits;
  }

  void explain(const NlohmannJsonAdapter& value, const std::vector<std::string>& context,
               valijson::ValidationResults& results) const {
    valijson::ValidationResults inner;
    valijson::Validator().validate(schema, value, &inner);
    for (const auto& error : inner) {
      std::vector<std::string> place = context;
      place.insert(place.end(), error.context.begin() + 1, error.context.end());
      results.pushError(place, error.description);
    }
  }

  // By the value's place.
  std::unordered_map<std::string, bool> verdicts_;
  std::set<std::string> explained_;
};

/// By their references.
using Targets = std::map<std::string, Target>;

/// One part's keywords that Valijson is not given.
class OwnKeywords {
 public:
  OwnKeywords(Json& part, Meter& meter, Targets& targets)
      : meter_(meter),
        target_(part.contains("$ref") ? &targets[take(part, "$ref", std::string())] : nullptr),
        unique_(take(part, "uniqueItems", false)),
        least_(take(part, "minLength", 0.0)),
        most_(take(part, "maxLength", HUGE_VAL)),
        step_(take(part, "multipleOf", 0.0)) {
    if (part.contains("const")) add_choice(Json::array({take(part, "const", Json())}));
    if (part.contains("enum")) add_choice(take(part, "enum", Json::array_t()));
    if (!part.contains("pattern")) return;
    std::string pattern = take(part, "pattern", std::string());
    re2::RE2::GlobalReplace(&pattern, R"(\\u([0-9a-fA-F]{4}))", R"(\\x{\1})");
    if (!pattern_.emplace(pattern, re2::RE2::Quiet).ok())
      throw std::runtime_error("a pattern must be in RE2's syntax: " + pattern_->error());
    meter.spend(static_cast<std::size_t>(pattern_->ProgramSize()));
  }

  /// Empty if it fits.
  [[nodiscard]] std::string fault_in(const Adapter& value) const {
    meter_.spend(1 + ((value.isArray()    ? value.getArraySize()
                       : value.isObject() ? value.getObjectSize()
                                          : 0) /
                      16));
    for (const auto& [allowed, shown] : choices_) {
      if (!allowed.contains(canonical(value))) return "It must be one of " + shown;
    }
    if (value.isString()) return fault_in_text(value.getString());
    // With a tolerance, as 19.99 is no multiple of 0.01 in binary.
    if (step_ > 0 && value.isNumber() && std::abs(std::remainder(value.getNumber(), step_)) > step_ * 1e-6)
      return fmt::format("It must be a multiple of {}.", step_);
    std::set<std::string> seen;
    const bool distinct = !unique_ || !value.isArray() || value.applyToArray([&](const Adapter& item) {
      return seen.insert(canonical(item)).second;
    });
    return distinct ? "" : "Its items must all differ.";
  }
  bool fits_target(const Adapter& value, const std::vector<std::string>& context,
                   valijson::ValidationResults* results) const {
    return target_ == nullptr || target_->validate(value, context, results, meter_);
  }

  void note_use() const { meter_.spend(1); }

 private:
  [[nodiscard]] std::string canonical(const Adapter& value) const {
    std::string text;
    append_canonical(text, value);
    meter_.spend(1 + (text.size() / 8));
    return text;
  }

  void add_choice(const Json& values) {
    auto& allowed =
        choices_.emplace_back(std::set<std::string>(), values.dump(-1, ' ', true).substr(0, 250)).first;
    for (const Json& value : values) allowed.insert(canonical(NlohmannJsonAdapter(value)));
  }

  [[nodiscard]] std::string fault_in_text(const std::string& text) const {
    meter_.spend(text.size() * static_cast<std::size_t>(pattern_ ? pattern_->ProgramSize() : 1) / 1024);
    const auto chars = static_cast<double>(base::count_chars(text));
    if (chars < least_ || chars > most_)
      return fmt::format("It must have from {} to {} characters.", least_, most_);
    return !pattern_ || re2::RE2::PartialMatch(text, *pattern_)
               ? ""
               : "It must match the pattern " + pattern_->pattern();
  }

  Meter& meter_;
  Target* target_;
  bool unique_;
  double least_;
  double most_;
  double step_;
  /// Canonical forms, and how to tell of them.
  std::vector<std::pair<std::set<std::string>, std::string>> choices_;
  std::optional<re2::RE2> pattern_;
};

class OwnConstraint final : public valijson::constraints::PolyConstraint {
 public:
  explicit OwnConstraint(const OwnKeywords& keywords) : keywords_(&keywords) { keywords.note_use(); }

  bool validate(const Adapter& target, const std::vector<std::string>& context,
                valijson::ValidationResults* results) const override {
    const std::string fault = keywords_->fault_in(target);
    if (!fault.empty() && results != nullptr) results->pushError(context, fault);
    return fault.empty() && keywords_->fits_target(target, context, results);
  }

 private:
  Constraint* cloneInto(void* place) const override { return new (place) OwnConstraint(*this); }
  [[nodiscard]] std::size_t sizeOf() const override { return sizeof(OwnConstraint); }

  const OwnKeywords* keywords_;
};

class OwnBuilder final : public valijson::ConstraintBuilder {
 public:
  explicit OwnBuilder(const std::deque<OwnKeywords>& parts) : parts_(parts) {}
  [[nodiscard]] valijson::constraints::Constraint* make(const Adapter& index) const override {
    return new OwnConstraint(parts_.at(static_cast<std::size_t>(index.getInteger())));
  }

 private:
  const std::deque<OwnKeywords>& parts_;
};

class Rewriter {
 public:
  Rewriter(Meter& meter, std::deque<OwnKeywords>& own, Targets& targets)
      : meter_(meter), own_(own), targets_(targets) {}

  void rewrite_whole(Json& schema) {
    rewrite(schema, Json::json_pointer());
    for (const auto& [reference, target] : targets_) {
      if (!parts_.contains(reference))
        throw std::runtime_error(
            fmt::format("the $ref '{:.200}' must lead to a part of the same schema, as \"#/$defs/name\" does",
                        reference));
    }
  }

 private:
  static void use_older_forms(Json& part) {
    if (part.contains("prefixItems")) {
      if (part.contains("items")) part["additionalItems"] = take(part, "items", Json());
      part["items"] = take(part, "prefixItems", Json());
    }
    // Under "contains", Valijson would not say which item it is at.
    if (part.contains("contains")) {
      const Json none{{"type", "array"}, {"items", {{"not", take(part, "contains", Json())}}}};
      part["allOf"].push_back({{"not", none}});
    }
    for (const char* key : {"dependentRequired", "dependentSchemas"}) {
      if (part.contains(key)) part["dependencies"].update(take(part, key, Json()));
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
    part["allOf"].push_back({{kOwnKeyword, own_.size()}});
    own_.emplace_back(part, meter_, targets_);
  }

  Meter& meter_;
  std::deque<OwnKeywords>& own_;
  Targets& targets_;
  std::set<std::string> parts_;
};

}  // namespace

struct Schema::Compiled {
  /// Throws `std::runtime_error` after that many steps.
  bool check(const Json& value, std::size_t steps, valijson::ValidationResults* results) {
    meter.start(steps);
    return valijson::Validator().validate(schema, NlohmannJsonAdapter(value), results);
  }

  /// Verdicts are kept for one value, until the token is dropped.
  [[nodiscard]] std::shared_ptr<void> keep_verdicts() {
    return {nullptr, [this](void*) {
              for (auto& [reference, target] : targets) target.forget_verdicts();
            }};
  }

  Meter meter;
  std::deque<OwnKeywords> own;
  Targets targets;
  valijson::Schema schema;
};

Schema::Schema(Json schema) : compiled_(std::make_shared<Compiled>()) {
  compiled_->meter.start(Meter::steps_for(0));
  try {
    Rewriter(compiled_->meter, compiled_->own, compiled_->targets).rewrite_whole(schema);
  } catch (const Json::exception& error) {
    throw std::runtime_error(fmt::format("a keyword has a value of the wrong type: {}", error.what()));
  }
  valijson::SchemaParser parser;
  parser.addConstraintBuilder(kOwnKeyword, new OwnBuilder(compiled_->own));  // The parser deletes it.
  parser.populateSchema(NlohmannJsonAdapter(schema), compiled_->schema);
  for (auto& [reference, target] : compiled_->targets)
    parser.populateSchema(NlohmannJsonAdapter(schema.at(Json::json_pointer(reference.substr(1)))),
                          target.schema);
}

bool Schema::fits_quickly(const Json& value) const {
  constexpr std::size_t kFewSteps = 500;
  const auto verdicts = compiled_->keep_verdicts();
  try {
    return compiled_->check(value, kFewSteps, nullptr);
  } catch (const std::runtime_error&) {
    return false;
  }
}

std::optional<std::string> Schema::fault_in(const Json& value) const {
  const std::size_t steps = Meter::steps_for(value.dump().size());
  const auto verdicts = compiled_->keep_verdicts();
  valijson::ValidationResults results;
  if (compiled_->check(value, steps, nullptr)) return std::nullopt;
  try {
    compiled_->check(value, steps, &results);
  } catch (const std::runtime_error&) {
    results.pushError({""}, "There is more, which takes too long to list.");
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
  // Valijson says nothing of "propertyNames".
  return faults.empty() ? "A property's name is not allowed." : fmt::format("{}", fmt::join(faults, " "));
}

}  // namespace pinfold::supervisor
