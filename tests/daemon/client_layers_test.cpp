// Change sets, snapshots and images through the C++ library.

#include "base/tar.hpp"
#include "pinfold/client.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

using ::testing::HasSubstr;

class LibraryLayers : public ::testing::Test {
 protected:
  static auto fails_with(ErrorCode code) {
    return ::testing::Throws<Error>(::testing::Property(&Error::code, code));
  }

  Daemon daemon{{.policy = R"([profiles.p]
callers = "$self"
workspaces = "%home%"
execute = "allow"
[[profiles.p.change_rules]]
paths = "guarded"
action = "confirm")"}};
  Client client{{.socket = daemon.socket()}};
  fs::path project = daemon.home().folder("project", daemon.uid());
};

TEST_F(LibraryLayers, AStagedSetIsReviewedAppliedAndUndone) {
  const ExecResult result = client.exec({.command = "seq 1100 | xargs touch; echo new >guarded",
                                         .workspace = project,
                                         .workspace_mode = WorkspaceMode::kStaged});
  const std::string id = result.changes.value_or(pinfold::Changes{}).id;
  EXPECT_EQ(client.list_change_sets({.workspace = project}).at(0).changes.id, id);
  EXPECT_EQ(client.list_changes(id).size(), 1101U);
  EXPECT_THAT(client.diff_changes(id, {"guarded"}), HasSubstr("+new\n"));
  EXPECT_THAT([&] { client.apply_changes(id, {.paths = std::vector<std::string>()}); },
              fails_with(ErrorCode::kInvalidRequest));
  EXPECT_THAT([&] { client.apply_changes(id); }, fails_with(ErrorCode::kUserRejected));
  EXPECT_TRUE(fs::is_empty(project));

  const ChangesOptions one{
      .paths = std::vector<std::string>{"guarded"}, .on_approval = [](const ApprovalRequest& approval) {
        return changes_in(approval).value_or(ChangesToApprove{}).files.at(0).path == "guarded";
      }};
  client.apply_changes(id, one);
  write_text(project / "guarded", "mine\n");
  EXPECT_THAT([&] { client.undo_changes(id, one); }, fails_with(ErrorCode::kConflict));
  write_text(project / "guarded", "new\n");
  client.undo_changes(id, one);
  client.discard_changes(id);
  EXPECT_TRUE(fs::is_empty(project));
}

TEST_F(LibraryLayers, ASandboxIsForkedAndRestoredFromASnapshot) {
  const std::string box =
      client.create_sandbox({.workspace = project, .workspace_mode = WorkspaceMode::kStaged}).id;
  EXPECT_EQ(client.write_file(box, "f", "base").value_or(pinfold::Changes{}).added, 1U);
  const std::string snapshot = client.snapshot_sandbox(box).id;
  client.write_file(box, "f", "later");
  EXPECT_EQ(client.read_file(client.create_sandbox({.snapshot = snapshot}).id, "f"), "base");
  client.restore_sandbox(box, snapshot);
  EXPECT_EQ(client.read_file(box, "f"), "base");
  EXPECT_EQ(client.list_snapshots().at(0).id, snapshot);
  client.delete_snapshot(snapshot);
  EXPECT_TRUE(client.list_snapshots().empty());
}

TEST(LibraryImages, AnImageIsImportedSavedListedAndRemoved) {
  const Daemon daemon;
  Client client({.socket = daemon.socket()});
  const fs::path archive = daemon.home().path() / "root.tar";
  write_text(archive, base::tar_header({.name = "note", .mode = 0644, .size = 2}) + "hi" +
                          base::tar_padding(2) + base::tar_end());
  std::uint64_t unpacked = 0;
  const ImageInfo plain = client.import_image(
      archive, "plain", {.on_progress = [&unpacked](std::uint64_t done, std::uint64_t) { unpacked = done; }});
  EXPECT_EQ(plain.name, "plain:latest");
  EXPECT_GT(unpacked, 0U);
  EXPECT_THAT([&] { client.import_image(daemon.home().path() / "absent", "absent"); },
              ::testing::Throws<Error>(::testing::Property(&Error::code, ErrorCode::kNotFound)));

  const std::string box = client.create_sandbox({.image = "plain"}).id;
  EXPECT_EQ(client.read_file(box, "/note"), "hi");
  client.write_file(box, "/tmp/more", "kept");
  const ImageInfo saved = client.save_image(box, "saved");
  EXPECT_EQ(client.list_images().size(), 2U);
  EXPECT_THAT(client.remove_image("saved").digests, ::testing::ElementsAre(saved.digest));
  client.close_sandbox(box);
  EXPECT_THAT(client.prune_images().digests, ::testing::IsEmpty());
  EXPECT_THAT(client.prune_images({.all = true}).digests, ::testing::ElementsAre(plain.digest));
}

}  // namespace
}  // namespace pinfold::test
