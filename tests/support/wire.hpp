// A bare JSON-RPC client, which shares nothing with the library under test.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "base/fd.hpp"

namespace nlohmann {

/// GoogleTest would take a value for a container.
inline void PrintTo(const json& value, std::ostream* out) { *out << value.dump().substr(0, 1000); }

}  // namespace nlohmann

namespace pinfold::test {

using Json = nlohmann::json;

/// As the kernel will report it, the caller is `uid` in `groups`.
base::Fd connect_as(const std::string& path, std::optional<uid_t> uid = {},
                    const std::vector<gid_t>& groups = {});
/// Waits for a daemon that is starting. Its socket's file is there a moment before it listens.
bool comes_to_listen(const std::string& socket);

class Wire {
 public:
  explicit Wire(base::Fd socket) : socket_(std::move(socket)) {}

  int start(const std::string& method, const Json& params);
  /// The result; or, for an error, {refused: its error_code, message, code, os_error}.
  Json wait(const Json& id);
  Json call(const std::string& method, const Json& params) { return wait(start(method, params)); }
  std::string read_artifact(const Json& artifact);

  void send(std::string_view bytes);
  /// Handles one message. False at end of file.
  bool receive();
  /// Whether `receive` has something to start on.
  [[nodiscard]] bool has_input() const;
  [[nodiscard]] bool answered(const Json& id) const { return replies_.contains(id); }
  [[nodiscard]] int fd() const { return socket_.get(); }
  void close() { socket_.reset(); }

  /// The whole reply to `approval.request`, less its id. Null: none is given.
  Json approval = {{"result", {{"decision", "approve"}}}};
  /// The same for `tool.call` and `model.complete`, from their parameters.
  std::function<Json(const Json&)> serve;
  /// Answers a question that got none.
  void answer(const Json& id, Json reply);
  std::vector<Json> questions;
  /// The JSON-RPC id of the newest.
  Json last_question;
  std::vector<Json> notifications;
  /// The descriptors that have come with `stream.open`.
  std::vector<base::Fd> streams;

 private:
  base::Fd socket_;
  std::string input_;
  std::map<Json, Json> calls_;
  std::map<Json, Json> replies_;
  int last_id_ = 0;
};

/// A result's stdout or stderr. Throws the message, if the call was refused.
std::string out(const Json& result);
std::string err(const Json& result);

/// Matches a refusal with this error code, whose message holds `words`.
::testing::Matcher<const Json&> refused(const std::string& error_code, const std::string& words = "");
/// Matches a JSON value that has all these members, at any depth.
::testing::Matcher<const Json&> has(const Json& members);

}  // namespace pinfold::test
