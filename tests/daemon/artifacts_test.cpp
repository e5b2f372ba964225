#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

constexpr const char* kId = "00112233445566778899aabbccddeeff";

class Artifacts : public Served {
 protected:
  [[nodiscard]] fs::path stored(const std::string& name) const {
    return daemon->state() / "artifacts" / name;
  }

  /// Writes an artifact by hand, as format version 1 has it.
  void plant(uid_t owner, int version = 1) {
    write_text(stored(kId + std::string(".data")), "hello");
    write_text(
        stored(kId + std::string(".json")),
        R"({"bytes":5,"created_unix":1.5,"expires_unix":9e9,"media_type":"text/plain","name":"body","sha256":"2cf24dba","owner_uid":)" +
            std::to_string(owner) + R"(,"version":)" + std::to_string(version) + "}\n");
  }

  Json read(const Json& id) { return wire->call("artifact.read", {{"artifact", id}}); }
  Json list() { return wire->call("artifact.list", Json::object())["artifacts"]; }
};

TEST_F(Artifacts, OutliveTheDaemonUntilDeleted) {
  const Json artifact = exec("seq 20000")["artifact"];
  EXPECT_EQ(fs::status(stored(artifact["id"].get<std::string>() + ".data")).permissions(), fs::perms(0600));
  daemon->stop();
  daemon->start();
  wire.emplace(daemon->connect());
  EXPECT_EQ(list(), Json::array({artifact}));
  EXPECT_EQ(run({.argv = {"/usr/bin/sha256sum"}, .input = wire->read_artifact(artifact)}).out.substr(0, 64),
            artifact["sha256"].get<std::string>());
  wire->call("artifact.delete", {{"artifact", artifact["id"]}});
  EXPECT_THAT(read(artifact["id"]), refused("NOT_FOUND"));
  EXPECT_TRUE(fs::is_empty(stored("")));
}

TEST_F(Artifacts, OfFormatOneAreReadFromAnyOffset) {
  plant(daemon->uid());
  EXPECT_EQ(wire->call("artifact.read", {{"artifact", kId}, {"offset", 1}, {"max_bytes", 3}}),
            Json({{"base64", "ZWxs"}, {"eof", false}}));
  EXPECT_EQ(wire->call("artifact.read", {{"artifact", kId}, {"offset", 5}}),
            Json({{"base64", ""}, {"eof", true}}));
  EXPECT_THAT(wire->call("artifact.read", {{"artifact", kId}, {"offset", 6}}),
              refused("INVALID_REQUEST", "offset"));
  EXPECT_THAT(read(std::string("./") + kId), refused("NOT_FOUND"));
  write_text(stored(kId + std::string(".data")), "he");
  EXPECT_THAT(read(kId), refused("NOT_FOUND", "damaged"));
}

TEST_F(Artifacts, OfAnotherUserOrALaterFormatAreUnseenAndLeftAlone) {
  for (const auto& [owner, version] : {std::pair(daemon->uid(), 2), std::pair(kBob, 1)}) {
    plant(owner, version);
    EXPECT_THAT(read(kId), refused("NOT_FOUND"));
    EXPECT_THAT(wire->call("artifact.delete", {{"artifact", kId}}), refused("NOT_FOUND"));
    EXPECT_TRUE(list().empty());
    EXPECT_TRUE(fs::exists(stored(kId + std::string(".data"))));
  }
}

TEST_F(Artifacts, Expire) {
  serve({.flags = {"--artifact-expiry", "300ms"}});
  const Json artifact = exec("seq 20000")["artifact"];
  EXPECT_TRUE(eventually([this] { return fs::is_empty(stored("")); }));
  EXPECT_THAT(read(artifact.at("id")), refused("NOT_FOUND", "expired"));
}

TEST_F(Artifacts, LeftHalfWrittenAreSweptButOnesInTheMakingAreNot) {
  write_text(stored(kId + std::string(".data")), "half");
  const int id = start({{"command", "echo kept; cat"},
                        {"stdin_open", true},
                        {"live_output", true},
                        {"capture", {{"save_bytes", 99}}}});
  while (wire->notifications.empty()) ASSERT_TRUE(wire->receive());
  EXPECT_TRUE(list().empty());
  EXPECT_FALSE(fs::exists(stored(kId + std::string(".data"))));
  wire->call("cancel", {{"request", id}});
  EXPECT_EQ(wire->read_artifact(wire->wait(id)["stdout"]["artifact"]), "kept\n");
}

TEST_F(Artifacts, LongBodiesGiveWayToEachOtherAndToWhatIsPublished) {
  serve({.flags = {"--artifact-quota", "500K"}});
  const std::string box = create();
  const auto publish = [&](const char* size) {
    exec_in(box, std::string("head -c ") + size + " /dev/zero >file");
    return wire->call("artifact.publish", {{"sandbox", box}, {"path", "file"}});
  };
  const Json first = exec("seq 20000")["artifact"];
  for (int round = 0; round < 6; ++round) EXPECT_TRUE(exec("seq 20000")["artifact"].is_object());
  EXPECT_THAT(read(first["id"]), refused("NOT_FOUND"));
  const Json published = publish("420K");
  ASSERT_TRUE(published.contains("id")) << published;

  // Nothing that was asked for gives way, and the result still arrives.
  const Json crowded = exec("seq 20000");
  EXPECT_THAT(crowded, has({{"exit_code", 0}, {"artifact", nullptr}}));
  EXPECT_THAT(crowded["artifact_error"].get<std::string>(), HasSubstr("quota"));
  EXPECT_THAT(crowded["body"].get<std::string>(),
              ::testing::AllOf(HasSubstr("could not be saved"), HasSubstr("\n20000\n")));
  EXPECT_TRUE(publish("200K").contains("refused"));
  EXPECT_EQ(list(), Json::array({published}));
  wire->call("artifact.delete", {{"artifact", published["id"]}});
  EXPECT_TRUE(exec("seq 20000")["artifact"].is_object());
}

TEST_F(Artifacts, ThatCannotBeWrittenDoNotCostTheResult) {
  fs::permissions(stored(""), fs::perms(0500));
  const Json result = exec({{"command", "seq 20000"}, {"capture", {{"save_bytes", 1 << 20}}}});
  EXPECT_THAT(result, has({{"exit_code", 0}, {"artifact", nullptr}, {"stdout", {{"artifact", nullptr}}}}));
  EXPECT_TRUE(result["artifact_error"].is_string() && result["stdout"]["artifact_error"].is_string());
}

}  // namespace
}  // namespace pinfold::test
