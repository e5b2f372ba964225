#pragma once

#include <fmt/format.h>

#include "tests/support/log.hpp"

namespace pinfold::test {

/// A web server on 127.0.0.2, which NO_PROXY does not cover. Its folder starts with a file "hello".
class Origin {
 public:
  /// With `certified_as`, such as "IP:127.0.0.2", it speaks TLS.
  explicit Origin(const std::string& certified_as = "") {
    write_text(folder() / "hello", "hello\n");
    std::vector<std::string> argv{"/usr/bin/python3", PINFOLD_SOURCE_DIR "/tests/support/origin.py",
                                  folder()};
    if (!certified_as.empty()) {
      run({.argv = {"/bin/sh", "-c",
                    "openssl req -x509 -newkey ed25519 -nodes -subj /CN=origin -addext subjectAltName=$0 "
                    "-keyout key -out ca.pem; cat key ca.pem >both",
                    certified_as},
           .cwd = folder()});
      argv.push_back(folder() / "both");
    }
    server_.emplace(Launch{argv});
    EXPECT_TRUE(eventually([this] { return server_->out().ends_with('\n'); })) << server_->err();
    port = std::stoi(server_->out());
  }

  [[nodiscard]] const fs::path& folder() const { return folder_.path(); }
  [[nodiscard]] std::string address() const { return fmt::format("127.0.0.2:{}", port); }
  /// {method, path, headers}, for each.
  [[nodiscard]] std::vector<Json> requests() const {
    const std::string lines = server_->out();
    return json_lines(lines.substr(lines.find('\n') + 1));
  }

  int port = 0;

 private:
  TempDir folder_;
  std::optional<Process> server_;
};

inline Json allowing(const std::vector<std::string>& hosts) { return {{"allow", hosts}}; }

}  // namespace pinfold::test
