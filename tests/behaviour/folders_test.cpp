#include <sys/socket.h>

#include "base/files.hpp"
#include "pinfold/client.hpp"
#include "tests/support/daemon.hpp"
#include "tests/support/tree.hpp"

namespace pinfold::test {
namespace {

class Folders : public OnHosts {
 protected:
  void SetUp() override {
    OnHosts::SetUp();
    if (!wire) return;
    box = create();
    // The daemon's user is the caller, and the local files stay the test's own.
    const uid_t own = ::geteuid();
    ASSERT_EQ(::seteuid(daemon->uid()), 0);
    client.emplace(ClientOptions{.socket = daemon->socket()});
    ASSERT_EQ(::seteuid(own), 0);
  }

  /// The error's code and message, or nothing.
  static std::string failure_of(const std::function<void()>& transfer) try {
    transfer();
    return "";
  } catch (const Error& error) {
    return fmt::format("{} {}", name_of(error.code()), error.what());
  }
  std::string send(const std::string& path) {
    return failure_of([&] { client->write_folder(box, path, from); });
  }
  std::string fetch(const std::string& path, const ReadFolderOptions& options = {}) {
    return failure_of([&] { client->read_folder(box, path, to, options); });
  }

  /// Starts a `folder.write` and sends these bytes. The stream stays open.
  int start_sending(const std::string& archive) {
    wire->streams.clear();
    const int id = wire->start("folder.write", {{"sandbox", box}, {"path", "."}, {"stream", true}});
    while (wire->streams.empty() && wire->receive()) {
    }
    ::send(wire->streams.at(0).get(), archive.data(), archive.size(), MSG_NOSIGNAL);
    return id;
  }
  Json send_archive(const std::string& archive) {
    const int id = start_sending(archive);
    ::shutdown(wire->streams.at(0).get(), SHUT_WR);
    return wire->wait(id);
  }

  TempDir local;
  fs::path from = local.folder("from");
  fs::path to = local.path() / "new" / "to";
  std::string box;
  std::optional<Client> client;
};
ON_EVERY_BACKEND(Folders);

using GuardedFolders = Folders;
ON_HOSTS(GuardedFolders, Host{"namespace"}, Host{"namespace", true}, Host{"docker"});

using FolderRules = Folders;
ON_HOSTS(FolderRules, Host{"namespace"});

TEST_P(Folders, GoInAndComeOutAsTheyWere) {
  make_awkward_tree(from);
  const FolderResult sent = client->write_folder(box, "a/b", from);
  EXPECT_EQ(tree_of(workspace / "a/b"), tree_of(from));
  EXPECT_EQ(owner_of(workspace / "a/b/closed/f"), daemon->uid());
  EXPECT_EQ(sent.entries, tree_of(from).size() + 1);
  exec_in(box, "mkfifo a/b/fifo");
  const FolderResult fetched = client->read_folder(box, "a/b", to);
  EXPECT_EQ(tree_of(to), tree_of(from));
  EXPECT_EQ(fetched.file_bytes, sent.file_bytes);
  EXPECT_THAT(fetched.notices, ::testing::ElementsAre(HasSubstr("FIFO")));
}

TEST_P(Folders, AreMergedIntoWhatIsThereOrChangeNothing) {
  exec_in(box, "mkdir d clash; echo old >d/f; echo kept >d/other");
  const auto before = tree_of(workspace, false);
  fs::create_directory(from / "d");
  write_text(from / "d/f", "new\n");
  write_text(from / "large", noise(3 << 20));
  write_text(from / "clash", "");
  EXPECT_THAT(send("."), HasSubstr("clash: Is a directory"));
  EXPECT_EQ(tree_of(workspace, false), before);
  // This one fails only once the first file is in place.
  EXPECT_THAT(
      send_archive(tar_file("d/f", "new") + tar_file("x/y", "") + tar_file("x", "") + base::tar_end()),
      has({{"os_error", "EISDIR"}}));
  EXPECT_THAT(send_archive(tar_file("d/f", noise(2 << 20))), refused("INVALID_REQUEST", "cut short"));
  EXPECT_EQ(tree_of(workspace, false), before);
  const int abandoned = start_sending(tar_file("d/f", noise(2 << 20)) + base::tar_end());
  wire->streams.clear();
  EXPECT_THAT(wire->wait(abandoned), refused("COMMAND_CANCELLED"));
  EXPECT_EQ(tree_of(workspace, false), before);

  fs::remove(from / "clash");
  EXPECT_EQ(send("."), "");
  EXPECT_EQ(out(exec_in(box, "cat d/*; ls -A")), "new\nkept\nclash\nd\nlarge\n");
}

TEST_P(Folders, NoLinkLeadsToTheHostsFiles) {
  const fs::path outside = daemon->home().folder("outside", daemon->uid(), 0777);
  write_text(outside / "secret", "secret");
  write_text(from / "f", "x");
  exec_in(box, fmt::format("mkdir d; ln -s {} d/link; ln -s d inner; touch file", outside.native()));
  EXPECT_NE(fetch("d/link"), "");
  EXPECT_NE(send("d/link"), "");
  EXPECT_THAT(send_archive(tar_file("d/link/f", "x") + base::tar_end()), has({{"os_error", "ENOTDIR"}}));
  EXPECT_THAT(send_archive(tar_file("../outside/f", "x") + base::tar_end()),
              refused("INVALID_REQUEST", "leads out"));
  EXPECT_EQ(tree_of(outside).size(), 1U);
  EXPECT_THAT(fetch("missing"), HasSubstr("NOT_FOUND"));
  EXPECT_THAT(fetch("file"), HasSubstr("Not a directory"));
  EXPECT_FALSE(fs::exists(to.parent_path()));
  EXPECT_EQ(fetch("inner"), "");
  EXPECT_EQ(fs::read_symlink(to / "link"), outside);
}

TEST_P(GuardedFolders, GitsSettingsAndHooksAreAsSafeAsFromASingleFile) {
  ASSERT_EQ(exec("git init -q")["exit_code"], 0);
  box = create();
  const std::string config = read_text(workspace / ".git/config");
  for (const char* name : {".git/config", ".git/hooks/pre-commit"}) {
    EXPECT_THAT(send_archive(tar_file("f", "") + tar_file(name, "#", 0755) + base::tar_end()),
                has({{"refused", "POLICY_DENIED"}, {"os_error", "EROFS"}}));
  }
  EXPECT_EQ(read_text(workspace / ".git/config"), config);
  EXPECT_FALSE(fs::exists(workspace / "f"));
  EXPECT_THAT(send_archive(tar_file(".git/description", "new") + tar_file("f", "", 06755) + base::tar_end()),
              has({{"entries", 2}}));
  EXPECT_EQ(fs::status(workspace / "f").permissions(), fs::perms(0755));

  fs::copy(workspace / ".git", from / ".git", fs::copy_options::recursive);
  fs::remove(from / ".git/commondir");
  write_text(from / ".git/config", config + "[core]\nfsmonitor = planted\n");
  write_text(from / "large", noise(3 << 20));
  EXPECT_THAT(client->write_folder(box, "clone", from).notices,
              ::testing::Contains(HasSubstr("moved aside")));
  EXPECT_THAT(read_text(workspace / "clone/.git/config"), Not(HasSubstr("planted")));
}

TEST_P(GuardedFolders, AFullDiskLosesNothing) {
  box = create({{"limits", {{"scratch_bytes", 2 << 20}}}});
  write_text(from / "f", "old");
  EXPECT_EQ(send("/tmp/d"), "");
  write_text(from / "f", noise(3 << 20));
  EXPECT_THAT(send("/tmp/d"), HasSubstr("No space"));
  EXPECT_EQ(out(exec_in(box, "ls -A /tmp/d; cat /tmp/d/f")), "f\nold");
}

TEST_P(FolderRules, ALargeOneTakesLittleMemoryAndIsBoundedOnItsWayOut) {
  constexpr std::uint64_t kSize = 160 << 20;
  box = create({{"limits", {{"memory_bytes", 32 << 20}}}});
  write_text(from / "large", "start");
  fs::resize_file(from / "large", kSize);
  EXPECT_EQ(send("/tmp/d"), "");
  EXPECT_THAT(fetch("/tmp/d", {.max_bytes = kSize - 1}), HasSubstr("TOO_LARGE"));
  EXPECT_THAT(fetch("/tmp/d", {.max_entries = 1}), HasSubstr("TOO_LARGE"));
  EXPECT_FALSE(fs::exists(to));
  EXPECT_EQ(fetch("/tmp/d", {.max_bytes = kSize, .max_entries = 2}), "");
  EXPECT_EQ(fs::file_size(to / "large"), kSize);
#ifndef __SANITIZE_ADDRESS__
  EXPECT_LT(std::stoul(status_field(daemon->helper("pinfold-supervisor"), "VmHWM")), kSize / 2 / 1024);
#endif
}

TEST_P(FolderRules, ThePolicyAndTheLogApply) {
  write_text(from / "f", std::string(5000, 'x'));
  const std::string own = box;
  box = client->borrow_sandbox(own, {.writes = Writes::kDeny});
  EXPECT_THAT(send("d"), HasSubstr("POLICY_DENIED"));
  EXPECT_EQ(fetch("."), "");
  box = create({{"limits", {{"file_bytes", 4999}}}});
  EXPECT_THAT(send("d"), HasSubstr("d/f: File too large"));
  EXPECT_TRUE(fs::is_empty(workspace));
  box = create({{"limits", {{"file_bytes", 5000}}}});
  EXPECT_EQ(send("d"), "");
  EXPECT_EQ(fetch("d"), "");
  for (const char* type : {"folder.write", "folder.read"})
    EXPECT_THAT(daemon->records(type).back(), has({{"sandbox", box}, {"path", "d"}, {"names", {".", "f"}}}));
  EXPECT_THAT(wire->call("folder.read", {{"sandbox", box}, {"path", "d"}}),
              refused("INVALID_REQUEST", "stream"));
  EXPECT_EQ(daemon->audit({"verify"}).code, 0);
}

TEST_P(FolderRules, AnApproverSeesEachPieceAndOneNoChangesNothing) {
  serve({.policy = "[profiles.p]\ncallers = ['$self']\nworkspaces = ['%home%']\nwrites = 'confirm'\n"});
  client.emplace(ClientOptions{.socket = daemon->socket()});
  box = create();
  write_text(from / "f", noise(700 << 10));
  std::vector<ApprovalRequest> asked;
  const WriteFolderOptions options{.on_approval = [&asked](const ApprovalRequest& question) {
    asked.push_back(question);
    return asked.size() != 2;
  }};
  EXPECT_THAT(failure_of([&] { client->write_folder(box, "d", from, options); }), HasSubstr("USER_REJECTED"));
  EXPECT_TRUE(fs::is_empty(workspace));
  const FolderResult sent = client->write_folder(box, "d", from, options);
  ASSERT_EQ(asked.size(), 4U);
  EXPECT_EQ(asked[2].method, "folder.write");
  EXPECT_THAT(asked[2].names, ::testing::ElementsAre(".", "f"));
  EXPECT_THAT(asked[3].names, ::testing::ElementsAre("f"));
  EXPECT_EQ(asked[2].content.size() + asked[3].content.size(), sent.bytes);
}

TEST_P(Folders, AStopFailsAWriteAndLeavesNothingOfIt) {
  write_text(workspace / "f", "old");
  const int id = start_sending(tar_file("f", noise(2 << 20)) + base::tar_end());
  ASSERT_TRUE(eventually([this] { return std::distance(fs::directory_iterator(workspace), {}) > 1; }));
  client->stop_sandbox(box);
  EXPECT_EQ(tree_of(workspace).size(), 1U);
  ::shutdown(wire->streams.at(0).get(), SHUT_WR);
  EXPECT_THAT(wire->wait(id), refused("COMMAND_ENVIRONMENT_INTERRUPTED"));
  EXPECT_EQ(read_text(workspace / "f"), "old");
  EXPECT_EQ(send("again"), "");
}

}  // namespace
}  // namespace pinfold::test
