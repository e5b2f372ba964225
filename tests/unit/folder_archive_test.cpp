#include "base/error.hpp"
#include "base/files.hpp"
#include "base/folder_draft.hpp"
#include "base/folder_packer.hpp"
#include "tests/support/process.hpp"
#include "tests/support/tree.hpp"

namespace pinfold::test {
namespace {

class FolderArchive : public ::testing::Test {
 protected:
  using enum base::TarEntry::Kind;

  /// Returns why it failed, or nothing. The pieces are small, so that each kind of block is split.
  std::string unpack(std::string_view archive, base::FolderBounds bounds = {}) const try {
    constexpr std::size_t kPiece = 333;
    base::FolderDraft draft(to, bounds);
    for (std::size_t start = 0; start < archive.size(); start += kPiece)
      draft.add(archive.substr(start, kPiece));
    draft.commit();
    return "";
  } catch (const base::Failure& failure) {
    return failure.what();
  }

  /// The archive has `entries` after two that are in order. Nothing may have changed afterwards.
  void expect_refused(const std::string& entries, const std::string& words,
                      base::FolderBounds bounds = {}) const {
    write_text(to / "old", "old");
    const auto before = tree_of(home.path(), false);
    const std::string good = tar_file("old", "new") + tar_file("made/deep/f", "new");
    EXPECT_THAT(unpack(good + entries + base::tar_end(), bounds), HasSubstr(words));
    EXPECT_EQ(tree_of(home.path(), false), before) << words;
  }

  TempDir home;
  fs::path from = home.folder("from");
  fs::path to = home.folder("to");
  fs::path outside = home.folder("outside");
  std::string file = home.path() / "archive.tar";
};

TEST_F(FolderArchive, GnuTarUnpacksWhatIsPacked) {
  make_awkward_tree(from);
  base::FolderPacker packer(base::open_at(AT_FDCWD, from, O_RDONLY), from);
  std::string archive;
  while (!packer.ended()) archive += packer.next(1000);
  write_text(file, archive);
  run({{"/bin/tar", "-xpf", file, "-C", to}});
  EXPECT_EQ(tree_of(to), tree_of(from));
}

TEST_F(FolderArchive, WhatGnuTarPacksIsUnpacked) {
  make_awkward_tree(from);
  for (const std::string format : {"posix", "gnu"}) {
    run({{"/bin/tar", "--format=" + format, "-cf", file, "-C", from, "."}});
    to = home.path() / format / "new";
    EXPECT_EQ(unpack(read_text(file)), "");
    EXPECT_EQ(tree_of(to, format == "posix"), tree_of(from, format == "posix"));
  }
}

TEST_F(FolderArchive, AHeaderHoldsAnySize) {
  constexpr std::uint64_t kSize = (std::uint64_t{1} << 40) + 1;
  std::uint64_t size = 0;
  base::TarReader().add(
      base::tar_header({.name = "f", .size = kSize}),
      [&size](const base::TarEntry& entry) { size = entry.size; }, nullptr);
  EXPECT_EQ(size, kSize);
}

TEST_F(FolderArchive, NoNameOrLinkLeadsOut) {
  write_text(outside / "secret", "secret");
  fs::create_symlink(outside, to / "planted");
  for (const std::string& name : std::vector<std::string>{"../outside/f", "a/../../outside/f", outside / "f"})
    expect_refused(tar_file(name, "x"), "leads out");
  expect_refused(tar_file("planted/f", "x"), "Not a directory");
  expect_refused(tar_other(kFolder, "planted", "", 0777), "Not a directory");
  expect_refused(tar_other(kSymlink, "link", outside) + tar_file("link/f", "x"), "Not a directory");
  expect_refused(tar_other(kSymlink, "link", outside) + tar_other(kFolder, "link", "", 0777),
                 "Not a directory");
  expect_refused(tar_other(kSymlink, "link", outside / "secret") + tar_file("link", "x"), "File exists");
  expect_refused(tar_other(kHardLink, "hard", "../outside/secret"), "leads out");
  expect_refused(tar_other(kHardLink, "hard", "planted/secret"), "Not a directory");
  write_text(to / "private", "private");
  expect_refused(tar_other(kHardLink, "hard", "private"), "No such file");

  fs::create_symlink(outside / "secret", to / "replaced");
  EXPECT_EQ(unpack(tar_file("replaced", "new") + base::tar_end()), "");
  EXPECT_EQ(read_text(to / "replaced"), "new");
  EXPECT_EQ(read_text(outside / "secret"), "secret");
}

TEST_F(FolderArchive, MakesNoDeviceAndNoSetIdFileAndOpensNoFolderUp) {
  run({{"/bin/tar", "-cf", file, "-C", "/dev", "null"}});
  expect_refused(read_text(file), "not a file, a folder or a link");
  EXPECT_EQ(unpack(tar_other(kFolder, ".", "", 0777) + tar_file("f", "x", 06755) +
                   tar_other(kFolder, "d", "", 06755) + base::tar_end()),
            "");
  for (const char* name : {"f", "d"}) EXPECT_EQ(fs::status(to / name).permissions(), fs::perms(0755));
  EXPECT_EQ(fs::status(to).permissions(), fs::perms(0700));
}

TEST_F(FolderArchive, IsBounded) {
  expect_refused(tar_file("f", "12345"), "max_bytes", {.total_bytes = 10});
  expect_refused(tar_file("f", "12345"), "File too large", {.file_bytes = 4});
  expect_refused(tar_file("f", ""), "max_entries", {.entries = 2});
  expect_refused(tar_file("a/b/c/f", ""), "File too large", {.entries = 3});
  expect_refused(tar_file(std::string(5000, 'n'), ""), "4095 bytes");
  expect_refused(tar_file(std::string(1 << 20, 'n'), ""), "headers are too long");
  expect_refused(std::string(1 << 20, '\0'), "well-formed");
  EXPECT_EQ(unpack(tar_file("f", "12345") + base::tar_end(), {5, 5, 1}), "");
}

TEST_F(FolderArchive, AFailureAtAnyPointLosesNothing) {
  fs::create_directories(to / "folder/inner");
  expect_refused(tar_file("folder", "x"), "Is a directory");
  expect_refused(tar_file("late/f", "x") + tar_file("late", "x"), "Is a directory");
  expect_refused(std::string(512, 'x'), "well-formed");
  const std::string whole = tar_file("old", "new") + tar_file("folder/" + std::string(120, 'n'), noise(600));
  const auto before = tree_of(to, false);
  for (std::size_t size = 0; size <= whole.size(); size += 128) {
    EXPECT_THAT(unpack(whole.substr(0, size)), HasSubstr("cut short"));
    EXPECT_EQ(tree_of(to, false), before);
  }
}

}  // namespace
}  // namespace pinfold::test
