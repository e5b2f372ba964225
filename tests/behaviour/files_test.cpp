#include <fmt/format.h>

#include "base/sha256.hpp"
#include "pinfold/client.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class Files : public OnHosts {
 protected:
  void SetUp() override {
    OnHosts::SetUp();
    if (wire) box = create();
  }

  Json on(const std::string& method, const std::string& path, Json params = Json::object()) {
    params.update({{"sandbox", box}, {"path", path}});
    return wire->call(method, params);
  }
  Json write(const std::string& path, const std::string& text) {
    return on("file.write", path, {{"text", text}});
  }

  std::string box;
};
ON_EVERY_BACKEND(Files);

using LargeFiles = Files;
ON_HOSTS(LargeFiles, Host{"namespace"}, Host{"docker"}, Host{"native"});

TEST_P(Files, AFailedWriteLeavesTheOldContent) {
  write("f", "old");
  fs::create_hard_link(workspace / "f", workspace / "linked");
  write("g", "old");
  box = create({{"limits", {{"file_bytes", 4096}}}});
  for (const char* name : {"f", "g"}) {
    EXPECT_THAT(write(name, std::string(5000, 'x')), has({{"os_error", "EFBIG"}}));
    EXPECT_THAT(on("file.write", name, {{"text", std::string(5000, 'x')}, {"append", true}}),
                has({{"os_error", "EFBIG"}}));
    on("file.write", name, {{"text", std::string(3000, 'x')}, {"more", true}});
    EXPECT_THAT(on("file.write", name, {{"text", std::string(3000, 'x')}, {"offset", 3000}}),
                has({{"os_error", "EFBIG"}}));
    EXPECT_EQ(read_text(workspace / name), "old");
  }
  write("f", "new");
  EXPECT_EQ(read_text(workspace / "linked"), "new");
  EXPECT_EQ(out(exec_in(box, "ls -A")), "f\ng\nlinked\n");
}

TEST_P(Files, ChunksReplaceAFileAllAtOnceOrNotAtAll) {
  on("file.write", "f", {{"text", "old"}, {"mode", 0750}});
  on("file.write", "f", {{"text", "1"}, {"more", true}});
  EXPECT_THAT(on("file.write", "f", {{"txet", "2"}, {"more", true}}), refused("INVALID_REQUEST"));
  EXPECT_THAT(on("file.write", "f", {{"text", "3"}, {"append", true}}),
              refused("INVALID_REQUEST", "earlier chunk"));
  daemon->connect().call("file.write", {{"sandbox", box}, {"path", "f"}, {"text", "left"}, {"more", true}});
  on("file.write", "f", {{"text", "1"}, {"more", true}});
  on("file.write", "f", {{"text", "2"}, {"offset", 1}, {"more", true}});
  EXPECT_EQ(read_text(workspace / "f"), "old");
  EXPECT_THAT(on("file.write", "f", {{"text", "3"}, {"offset", 2}}), has({{"file_bytes", 3}}));
  EXPECT_EQ(read_text(workspace / "f"), "123");
  EXPECT_EQ(fs::status(workspace / "f").permissions(), fs::perms(0750));
}

TEST_P(Files, AreWrittenWithTheirParentsAsTheSandboxesUser) {
  EXPECT_THAT(on("file.write", "a/b c/run", {{"text", "#!/bin/sh\necho ran"}, {"mode", 0755}}),
              has({{"file_bytes", 18}}));
  EXPECT_EQ(out(exec_in(box, "'a/b c/run'")), "ran\n");
  EXPECT_EQ(owner_of(workspace / "a/b c/run"), daemon->uid());
  write("f", "a long first text");
  write("f", "short");
  on("file.write", "f", {{"base64", "AP8="}, {"offset", 4}});
  on("file.write", "f", {{"text", "!"}, {"append", true}});
  EXPECT_EQ(read_text(workspace / "f"), std::string("shor\0\xFF!", 7));
  EXPECT_THAT(on("file.read", "f", {{"offset", 4}, {"max_bytes", 2}}),
              has({{"base64", "AP8="}, {"eof", false}}));
  EXPECT_THAT(on("file.read", "f", {{"offset", 4}, {"max_bytes", 3}}), has({{"eof", true}}));
  EXPECT_THAT(on("file.write", "f"), refused("INVALID_REQUEST", "text"));
}

TEST_P(Files, ChunksSentAtOnceLandInOrder) {
  std::string whole;
  int last = 0;
  for (int index = 0; index < 40; ++index) {
    last = wire->start(
        "file.write",
        {{"sandbox", box}, {"path", "f"}, {"text", std::to_string(index)}, {"append", index > 0}});
    whole += std::to_string(index);
  }
  wire->wait(last);
  EXPECT_EQ(read_text(workspace / "f"), whole);
}

TEST_P(Files, FailuresHaveTheirErrnoAndNothingHangs) {
  exec_in(box, "mkdir d; touch f; mkfifo fifo; ln -s loop loop; ln -s /dev/zero device");
  EXPECT_THAT(on("file.read", "missing"), has({{"refused", "NOT_FOUND"}, {"os_error", "ENOENT"}}));
  for (const auto& [path, cause] : std::map<std::string, std::string>{
           {"d", "EISDIR"}, {"f/x", "ENOTDIR"}, {"fifo", "EINVAL"}, {"loop", "ELOOP"}}) {
    EXPECT_THAT(on("file.read", path), has({{"os_error", cause}})) << path;
    EXPECT_THAT(write(path, "x"), has({{"os_error", cause}})) << path;
    EXPECT_THAT(on("artifact.publish", path), has({{"os_error", cause}})) << path;
  }
  EXPECT_TRUE(on("file.read", "device").contains("refused"));
  if (GetParam().backend != "native" || daemon->uid() != 0) {
    exec_in(box, "chmod 0 f");
    EXPECT_THAT(on("file.read", "f"), has({{"refused", "POLICY_DENIED"}, {"os_error", "EACCES"}}));
  }
}

TEST_P(Files, ALinkNeverLeadsToTheHostsFiles) {
  const fs::path outside = daemon->home().folder("outside", daemon->uid(), 0777);
  write_text(outside / "secret", "secret");
  exec_in(box,
          fmt::format(
              "ln -s {0}/secret file; ln -s {0} folder; ln -s {0}/new dangling; echo in >f; ln -s f inner",
              outside.native()));
  for (const std::string path : {"file", "folder/secret", "../outside/secret"}) {
    EXPECT_TRUE(on("file.read", path).contains("refused")) << path;
    EXPECT_TRUE(on("artifact.publish", path).contains("refused")) << path;
  }
  for (const std::string path : {"file", "folder/made/f", "dangling", "new/../../outside/f"})
    write(path, "x");
  EXPECT_EQ(read_text(outside / "secret"), "secret");
  EXPECT_EQ(std::distance(fs::directory_iterator(outside), {}), 1);
  EXPECT_THAT(on("file.read", "inner"), has({{"base64", "aW4K"}}));
}

TEST_P(Files, APublishedArtifactIsACopyOfAWorkspaceFile) {
  write("out/Table.CSV", "a,b\n");
  const Json artifact = on("artifact.publish", "out/Table.CSV");
  EXPECT_THAT(
      artifact,
      has({{"name", "Table.CSV"},
           {"media_type", "text/csv"},
           {"bytes", 4},
           {"sha256", out(exec_in(box, "sha256sum out/*; echo changed >out/Table.CSV")).substr(0, 64)}}));
  EXPECT_EQ(wire->read_artifact(artifact), "a,b\n");
  EXPECT_THAT(on("artifact.publish", "out/Table.CSV", {{"name", "n"}, {"media_type", "a/b"}}),
              has({{"name", "n"}, {"media_type", "a/b"}}));
  EXPECT_THAT(on("artifact.publish", "out/Table.CSV", {{"media_type", "a/b\r\nX: y"}}),
              refused("INVALID_REQUEST"));
  EXPECT_THAT(on("artifact.publish", "/etc/passwd"), refused("PATH_OUTSIDE_WORKSPACE"));
  EXPECT_EQ(wire->call("artifact.list", Json::object())["artifacts"].size(), 2U);
}

TEST_P(LargeFiles, AHundredMebibytesGoInAndOutThroughTheLibrary) {
  Client client({.socket = daemon->socket()});
  const std::string chunk = noise((1 << 20) + 1);
  base::Sha256 sent;
  base::Sha256 received;
  int left = 100;
  client.write_file(box, "big", [&] {
    std::string next = left-- > 0 ? chunk : "";
    sent.update(next);
    return next;
  });
  client.read_file(box, "big", [&](std::string_view bytes) { received.update(bytes); });
  EXPECT_EQ(fs::file_size(workspace / "big"), 100 * chunk.size());
  EXPECT_EQ(received.hex(), sent.hex());
  EXPECT_EQ(client.publish_artifact(box, "big").sha256, sent.hex());
}

}  // namespace
}  // namespace pinfold::test
