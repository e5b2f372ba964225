#include <numeric>

#include "supervisor/code/dialogue.hpp"
#include "supervisor/code/schema.hpp"
#include "tests/support/code.hpp"

namespace pinfold::test {
namespace {

std::string acted_on(const std::string& reply) {
  const supervisor::Action action = supervisor::action_in(reply);
  if (action.kind == supervisor::Action::Kind::kBroken) return "broken";
  return (action.kind == supervisor::Action::Kind::kCode ? action.language : "answer") + ":" + action.text;
}

TEST(Reply, TheObjectIsFoundInProseFencesAndAfterStrayBraces) {
  const std::string object = R"({"code": "d = {'}': \"{\"}", "type": "code", "language": "Python"})";
  for (const std::string& reply :
       {object, "Sure:\n```json\n" + object + "\n```\nDone }", "A set {a, b and { " + object,
        R"(Like {"a": 1} or {"b: )" + object, R"({"action": )" + object + "}",
        std::string(100'000, '{') + object, R"(<think>{"type": "final", "output": "draft"}</think>)" + object,
        object + R"( {"type": "final", "output": "guess"})"}) {
    EXPECT_EQ(acted_on(reply), "python:d = {'}': \"{\"}") << reply.substr(0, 80);
  }
  EXPECT_EQ(acted_on("{\"type\": \"code\", \"code\": \"a\n\tb\"}"), "python:a\n\tb");
  EXPECT_EQ(acted_on(R"({"type": "code", "code": "r'\d,}'", })"), R"(python:r'\d,}')");
  EXPECT_EQ(acted_on(R"({"type": "final", "output": {"type": "code", "code": "1"}})"),
            R"(answer:{"code":"1","type":"code"})");
}

TEST(Reply, ADraftAmongItsThoughtsIsNeverRun) {
  const std::string draft = R"({"type": "code", "code": "draft"})";
  const std::string real = R"({"type": "code", "code": "'</think>'"})";
  for (const std::string& thoughts : {draft + "</think>", "Say " + draft + ".\n</think>\n\n",
                                      draft + " No. </think> ", "<thinking>" + draft + "</thinking>"}) {
    EXPECT_EQ(acted_on(thoughts + real), "python:'</think>'") << thoughts;
    EXPECT_EQ(acted_on(thoughts + "It is 5."), "answer:It is 5.") << thoughts;
    EXPECT_EQ(acted_on(thoughts), "broken") << thoughts;
  }
  EXPECT_EQ(acted_on("Sure.\n<think>" + draft), "broken");
  EXPECT_EQ(acted_on(real + " This drops the </think> tag."), "python:'</think>'");
}

TEST(Reply, OneThatBreaksOffOrIsEmptyGoesBack) {
  for (const char* reply :
       {"", " \n", "{", R"({"ty)", R"({"type": "code"})", R"({"type": "code", "code": "cut)",
        R"(So: {"type": "final", "out)", R"({"thought": "add", "type": "code", "code": "print(1)",
        R"({"type": "final", "output": ""})", "Here:\n```json\n", "Here:\n```json\n{",
        R"({"language": "python", "code": "1"})", "{'type': 'code', 'code': '1'}"})
    EXPECT_EQ(acted_on(reply), "broken") << reply;
}

TEST(Reply, AnythingElseIsAPlainAnswer) {
  std::string unclosed;
  while (unclosed.size() < 1'000'000) unclosed += R"({"type":\)";
  for (const std::string& reply : std::vector<std::string>{
           "42", R"({"type": "other"})", R"({"code": "E12", "count": 2})", "```python\nprint(1)\n```",
           "Strip all up to </think> from it, as `</think>` ends a <think> block.", unclosed})
    EXPECT_TRUE(acted_on(reply) == "answer:" + reply) << reply.substr(0, 80);
}

std::string fault(const Json& schema, const Json& value) {
  try {
    return supervisor::Schema(schema).fault_in(value).value_or("fits");
  } catch (const std::runtime_error& error) {
    return std::string("bad schema: ") + error.what();
  }
}

TEST(Schema, ChecksTheKeywordsOfEachDraft) {
  for (const Json& row : R"([
      [{"type": "string"}, "1", 1], [{"type": "integer"}, 1, "1"], [{"type": "boolean"}, true, 1], [{"type": "object"}, {}, []], [{"type": ["array", "null"]}, null, {}],
      [{"enum": [1, "a"]}, 1, "1"], [{"const": 0}, 0, false], [{"exclusiveMinimum": 0}, 0.5, 0], [{"maxLength": 1}, "é", "ab"], [{"pattern": "^\\d+$"}, "12", "1a"],
      [{"properties": {"pattern": {"type": "integer"}, "id": {"type": "string"}}}, {"pattern": 1}, {"id": 1}], [{"additionalProperties": false}, {}, {"a": 1}],
      [{"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}]}, "soon", 1], [{"uniqueItems": true}, [1, "1", [1], {"a": 1}, {"a": 2}], [{"a": 1}, {"a": 1.0}]],
      [{"maxLength": 2}, "ab", "\u0000ab"], [{"multipleOf": 0.01}, 19.99, 19.995], [{"pattern": "^[\\u4e00-\\u9fa5]$"}, "京", "a"],
      [{"prefixItems": [{"type": "string"}], "items": false}, ["a"], ["a", 1]], [{"dependentRequired": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}],
      [{"$ref": "#/$defs/n", "maximum": 5, "$defs": {"n": {"type": "integer"}}}, 5, 6], [{"not": {"pattern": "a"}}, "b", "a"],
      [{"propertyNames": {"$ref": "#/$defs/n"}, "$defs": {"n": {"enum": ["a"]}}}, {"a": 1}, {"b": 1}],
      [{"contains": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "string"}}}, [1, "a"], [1, 2]],
      [{"type": "object", "properties": {"next": {"$ref": "#"}}}, {"next": {"next": {}}}, {"next": {"next": 1}}]])"_j) {
    EXPECT_EQ(fault(row[0], row[1]), "fits") << row;
    EXPECT_THAT(fault(row[0], row[2]), Not(::testing::AnyOf("fits", "", HasSubstr("bad schema")))) << row;
  }
}

TEST(Schema, WhatWouldGoUncheckedIsRefused) {
  for (
      const Json& schema :
      R"j([{"unevaluatedProperties": false}, {"items": {"patternProperties": {}}}, {"pattern": "(?=a)"}, {"pattern": 1}, {"allOf": 1},
                                {"$ref": "other.json"}, {"$ref": "#/x", "x": {"pattern": "a"}}, {"required": "a"}])j"_j) {
    EXPECT_THAT(fault(schema, 1), HasSubstr("bad schema")) << schema;
  }
}

TEST(Schema, NoSchemaOrValueOverflowsTheStackOrTakesLong) {
  EXPECT_EQ(fault(R"({"pattern": "^(a|b)*$"})"_j, std::string(1'000'000, 'a')), "fits");
  EXPECT_THAT(fault(R"({"$ref": "#"})"_j, 1), HasSubstr("circle"));
  std::vector<int> numbers(100'000);
  std::iota(numbers.begin(), numbers.end(), 0);
  EXPECT_EQ(fault(R"({"items": {"type": "integer"}})"_j, numbers), "fits");
  EXPECT_EQ(fault(R"({"uniqueItems": true})"_j, numbers), "fits");
  Json deep = 1;
  for (int depth = 0; depth < 60; ++depth) deep = Json::array({deep});
  EXPECT_THAT(fault(R"({"type": "array", "items": {"anyOf": [{"$ref": "#"}, {"$ref": "#"}]}})"_j, deep),
              Not(::testing::AnyOf("fits", HasSubstr("bad schema"))));
}

TEST(Schema, ManyRowsAndDeepFiltersFit) {
  Json table = R"({"items": {"oneOf": []}})"_j;
  for (int kind = 0; kind < 20; ++kind) {
    const std::string name = std::to_string(kind);
    table["items"]["oneOf"].push_back({{"$ref", "#/$defs/" + name}});
    table["$defs"][name]["properties"] = {{"kind", {{"const", kind}}}, {"n", {{"type", "integer"}}}};
  }
  Json rows;
  for (int row = 0; row < 20'000; ++row) rows.push_back({{"kind", row % 20}, {"n", row}});
  EXPECT_EQ(fault(table, rows), "fits");

  Json filter = R"({"anyOf": [{"$ref": "#/$defs/and"}, {"$ref": "#/$defs/or"}, {"$ref": "#/$defs/in"}]})"_j;
  for (const char* op : {"and", "or"})
    filter["$defs"][op] = {{"properties", {{"args", {{"items", {{"$ref", "#"}}}}}, {"op", {{"const", op}}}}},
                           {"required", {"op"}}};
  filter["$defs"]["in"] = R"({"properties": {"in": {"items": {"type": "object"}}}, "required": ["in"]})"_j;
  Json value{{"in", rows}};
  for (int depth = 0; depth < 10; ++depth) value = {{"op", "or"}, {"args", {value}}};
  EXPECT_EQ(fault(filter, value), "fits");
  value["args"].push_back({{"in", {1}}});
  EXPECT_THAT(fault(filter, value), HasSubstr("[args][1]"));
}

}  // namespace
}  // namespace pinfold::test
