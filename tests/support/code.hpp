#pragma once

#include "tests/support/daemon.hpp"

namespace pinfold::test {

/// Runs code in one lasting sandbox, which saves a container for each call, with a tool that returns its
/// arguments.
class WithCode : public OnHosts {
 protected:
  void SetUp() override {
    OnHosts::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    box = create();
    wire->serve = [](const Json& call) { return Json{{"result", call["arguments"]}}; };
  }
  int start_code(const std::string& language, const std::string& code, const Json& more = Json::object()) {
    Json params{{"code", code}, {"language", language}, {"tools", tools}};
    params.update(more);
    return start_in(box, params);
  }
  Json py(const std::string& code, const Json& more = Json::object()) {
    return wire->wait(start_code("python", code, more));
  }
  Json js(const std::string& code, const Json& more = Json::object()) {
    return wire->wait(start_code("js", code, more));
  }
  /// Of code that must succeed.
  static Json value_of(const Json& result) {
    EXPECT_EQ(result.value("exit_code", Json()), 0) << result.value("body", result.dump());
    return result.value("result", Json());
  }
  [[nodiscard]] std::vector<Json> tool_calls() const {
    std::vector<Json> calls = wire->questions;
    std::erase_if(calls, [](const Json& question) { return !question.contains("name"); });
    return calls;
  }

  std::string box;
  Json tools = Json::array({{{"name", "echo"}}});
};

inline Json operator""_j(const char* text, std::size_t size) { return Json::parse(text, text + size); }

}  // namespace pinfold::test
