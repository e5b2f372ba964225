// A command that fails after meeting its sandbox is told why, in one line, and any other is told nothing.
#include <arpa/inet.h>
#include <elf.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/socket.h>

#include <array>

#include <fmt/format.h>

#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

/// It says nothing, and no resolver knows that name.
constexpr const char* kSilentLookUp = "getent hosts host.invalid";

/// Of a command that must have failed. Each is in the body too.
std::vector<std::string> told(const Json& result) {
  EXPECT_TRUE(result.value("error_code", Json()).is_string()) << result;
  const auto notices = result.value("notices", std::vector<std::string>());
  for (const std::string& notice : notices)
    EXPECT_THAT(result["body"], HasSubstr("\nNotice: " + notice + "\n"));
  return notices;
}

auto one_line(const std::string& cause, const std::string& remedy = "") {
  return ElementsAre(AllOf(HasSubstr(cause), HasSubstr(remedy)));
}

/// Listens on an address of this machine's that is not its loopback's. `address` is empty if it has none.
struct OuterListener {
  OuterListener() {
    ifaddrs* all = nullptr;
    ::getifaddrs(&all);
    for (const ifaddrs* each = all; each != nullptr && address.empty(); each = each->ifa_next) {
      if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET ||
          (each->ifa_flags & IFF_LOOPBACK) != 0)
        continue;
      sockaddr_in own = *reinterpret_cast<const sockaddr_in*>(each->ifa_addr);
      socklen_t size = sizeof own;
      std::array<char, INET_ADDRSTRLEN> text{};
      if (::bind(socket.get(), each->ifa_addr, size) != 0 || ::listen(socket.get(), 4) != 0) continue;
      ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&own), &size);
      address = ::inet_ntop(AF_INET, &own.sin_addr, text.data(), text.size());
      port = ntohs(own.sin_port);
    }
    ::freeifaddrs(all);
  }

  base::Fd socket{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  std::string address;
  int port = 0;
};

/// An i386 program that exits with 0.
void write_32_bit_program(const fs::path& path) {
  constexpr Elf32_Addr kBase = 0x0804'8000;
  struct Image {
    Elf32_Ehdr header;
    Elf32_Phdr segment;
    std::array<std::uint8_t, 12> code;
  };
  const Image image{{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS32, ELFDATA2LSB, EV_CURRENT},
                     .e_type = ET_EXEC,
                     .e_machine = EM_386,
                     .e_version = EV_CURRENT,
                     .e_entry = kBase + offsetof(Image, code),
                     .e_phoff = offsetof(Image, segment),
                     .e_ehsize = sizeof(Elf32_Ehdr),
                     .e_phentsize = sizeof(Elf32_Phdr),
                     .e_phnum = 1},
                    {.p_type = PT_LOAD,
                     .p_vaddr = kBase,
                     .p_filesz = sizeof image,
                     .p_memsz = sizeof image,
                     .p_flags = PF_R | PF_X},
                    // mov eax, 1; xor ebx, ebx; int 0x80; hlt
                    {0xB8, 1, 0, 0, 0, 0x31, 0xDB, 0xCD, 0x80, 0xF4}};
  write_text(path, std::string(reinterpret_cast<const char*>(&image), sizeof image));
  fs::permissions(path, static_cast<fs::perms>(0755));
}

class Obstacles : public OnHosts {
 protected:
  Json in_context(const std::string& box, const std::string& code) {
    return exec_in(box, {{"code", code}, {"context", "main"}});
  }
};
ON_ISOLATING_BACKENDS(Obstacles);

TEST_P(Obstacles, ASilentCommandIsToldThatThereIsNoNetwork) {
  const auto no_network = one_line("network, and this sandbox has none", "--allow-host");
  EXPECT_THAT(told(exec(kSilentLookUp)), no_network);
  const std::string box = create();
  EXPECT_THAT(told(exec_in(box, kSilentLookUp)), no_network);
  EXPECT_THAT(told(exec_in(box, "false")), IsEmpty());
  EXPECT_THAT(exec_in(box, fmt::format("{} || true", kSilentLookUp)),
              has({{"exit_code", 0}, {"notices", Json::array()}}));
  EXPECT_THAT(told(exec_in(box, "false")), IsEmpty());
  EXPECT_THAT(told(exec_in(box, {{"code", "import socket; socket.create_connection(('localhost', 9))"}})),
              IsEmpty());
  EXPECT_THAT(exec({{"command", kSilentLookUp}, {"network", {{"allow", {"other.invalid"}}}}})["body"],
              ::testing::HasSubstr("Network refused host.invalid"));
}

TEST_P(Obstacles, SoIsOneThatTriesAnAddress) {
  const OuterListener listener;
  NEEDS(!listener.address.empty(), "an IPv4 address besides the loopback's");
  const Json argv{"bash", "-c", fmt::format("exec 2>&-; : >/dev/tcp/{}/{}", listener.address, listener.port)};
  EXPECT_THAT(told(exec({{"argv", argv}})), one_line("network"));
  if (GetParam().backend == "docker") return;
  EXPECT_EQ(exec({{"argv", argv}, {"network", "host"}})["exit_code"], 0);
  EXPECT_THAT(told(exec({{"command", "false"}, {"network", "host"}})), IsEmpty());
}

TEST_P(Obstacles, SoIsCodeInAContextOrOutside) {
  const std::string look_up = "import socket; socket.getaddrinfo('host.invalid', 80)";
  EXPECT_THAT(told(exec({{"code", look_up}})), one_line("network"));
  const std::string box = create();
  EXPECT_THAT(told(in_context(box, fmt::format("import os; assert os.system('{}') == 0", kSilentLookUp))),
              one_line("network"));
  EXPECT_THAT(told(in_context(box, "1 / 0")), IsEmpty());
  const Json again = in_context(box, look_up);
  EXPECT_THAT(told(again), one_line("network"));
  EXPECT_THAT(again, has({{"context", {{"fresh", false}, {"lost", false}}}}));
  EXPECT_THAT(told(exec_in(box, kSilentLookUp)), one_line("another process"));
  EXPECT_THAT(told(in_context(box, "1 / 0")), IsEmpty());
}

TEST_P(Obstacles, FullScratchSpaceIsNamedOnlyToACommandThatItStopped) {
  const auto full = one_line("scratch space", "12 MiB");
  const std::string fill = "head -c 13M /dev/zero >/tmp/big";
  const Json small{{"limits", {{"scratch_bytes", 12 << 20}}}};
  Json fresh = small;
  fresh.update({{"command", "head -c 13M /dev/zero >big 2>&-"}, {"workspace", nullptr}});
  EXPECT_THAT(told(exec(fresh)), full);
  const std::string box = create(small);
  EXPECT_THAT(told(exec_in(box, "head -c 1 /dev/zero >/dev/full")), IsEmpty());
  EXPECT_THAT(told(exec_in(box, fill + "; rm /tmp/big; false")), full);
  EXPECT_THAT(told(exec_in(box, fill + " 2>&-")), full);
  EXPECT_THAT(told(exec_in(box, "false")), IsEmpty());
  EXPECT_THAT(told(exec_in(box, "echo more >/tmp/other")), full);
  EXPECT_THAT(exec_in(box, "rm /tmp/big; head -c 13M /dev/zero >big"),
              has({{"exit_code", 0}, {"notices", Json::array()}}));
  EXPECT_THAT(told(in_context(box, "open('/tmp/big', 'wb').write(bytes(13 << 20))")), full);
  EXPECT_THAT(told(in_context(box, "1 / 0")), IsEmpty());
}

TEST_P(Obstacles, AWriteToTheSystemsFoldersNamesTheRemedyAndOtherErrorsNothing) {
  const std::string box = create();
  for (const char* command : {"touch /usr/x", "mkdir /opt/x", "echo x >>/etc/passwd",
                              "bash -c 'echo x >/usr/x'", "python3 -c 'open(\"/usr/x\", \"w\")'"})
    EXPECT_THAT(told(exec_in(box, command)), one_line("can write the workspace", "--user root")) << command;
  write_text(workspace / "log", "OSError: [Errno 30] Read-only file system: '/tmp/x'\n");
  for (const char* command :
       {"ls /nowhere", "touch /nowhere/x", "/etc/passwd", "cat log; false",
        "echo Read-only file system; echo No space left on device; false",
        "mkdir -m 0 /tmp/shut; touch /tmp/shut/x", "git status", "GIT_DIR=/nowhere git status"})
    EXPECT_THAT(told(exec_in(box, command)), IsEmpty()) << command;
  EXPECT_THAT(exec_in(box, "touch /usr/x; true"), has({{"notices", Json::array()}}));
}

TEST_P(Obstacles, AWorktreeWhoseGitFolderStayedOutsideIsExplained) {
  write_text(workspace / ".git",
             "gitdir: " + (daemon->home().folder("main") / ".git/worktrees/side").native() + "\n");
  const bool has_image = with_image || GetParam().backend == "docker";
  EXPECT_THAT(told(exec("git status")), one_line("git folder lies outside the workspace",
                                                 has_image ? "an image" : "git worktree repair"));
}

TEST_P(Obstacles, A32BitProgramIsNamedHoweverItWasStarted) {
  write_32_bit_program(workspace / "old");
  NEEDS(run({{"/bin/sh", "-c", "./old"}, {}, workspace}).code == 0, "a kernel that runs i386 programs");
  const std::string box = create();
  for (const Json& params : {Json{{"argv", {"./old"}}}, Json("./old 2>&-; exit $?"), Json("./old || exit 1"),
                             Json{{"code", "import subprocess; subprocess.run('./old', check=True)"}}})
    EXPECT_THAT(told(exec_in(box, params)), one_line("32-bit", "64-bit build")) << params;
}

using ObstaclesOnTheCommandLine = Served;

TEST_F(ObstaclesOnTheCommandLine, AreSaidOnStderr) {
  write_32_bit_program(workspace / "old");
  NEEDS(run({{"/bin/sh", "-c", "./old"}, {}, workspace}).code == 0, "a kernel that runs i386 programs");
  const fs::path shared = daemon->home().folder("shared", daemon->uid(), 0755);
  const auto errors_of = [&](const std::string& command) {
    return run({{program(), "run", "--socket", daemon->socket(), "--ro", shared, "--", "sh", "-c", command},
                {},
                workspace})
        .err;
  };
  EXPECT_THAT(errors_of("./old"), HasSubstr("32-bit"));
  EXPECT_THAT(errors_of(kSilentLookUp), HasSubstr("--allow-host"));
  EXPECT_THAT(errors_of(fmt::format("touch {}/x", shared.native())),
              HasSubstr(shared.native() + " is shared read-only"));
  EXPECT_THAT(errors_of("cd /usr; touch x"), HasSubstr("read-only in the sandbox"));
  EXPECT_THAT(errors_of("false"), Not(HasSubstr("sandbox")));
}

TEST_F(ObstaclesOnTheCommandLine, AHomesCredentialsNameTheirPermit) {
  fs::create_directory(workspace / ".aws");
  write_text(workspace / ".aws/config", "");
  Json params{{"command", "cat .aws/config"}, {"home", workspace}};
  EXPECT_THAT(told(exec(params)), one_line(".aws shows as empty", "--permit credentials"));
  params["permit"] = {"credentials"};
  EXPECT_EQ(exec(params)["exit_code"], 0);
}

class PolicyObstacles : public Obstacles {
 protected:
  void SetUp() override {
    policy = "[profiles.p]\ncallers = \"$self\"\nbackends = \"" + GetParam().backend +
             "\"\nworkspaces = \"%home%\"\nexecute = \"allow\"\n";
    OnHosts::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    ASSERT_EQ(exec("mkdir -p .github/jobs keys; echo a >.env; echo b >keys/k; echo c >Makefile")["exit_code"],
              0);
  }
};
ON_ISOLATING_BACKENDS(PolicyObstacles);

TEST_P(PolicyObstacles, NameTheKeyThatProtectsOrHidesAPath) {
  daemon->reload(policy +
                 "protected_paths = [\".github/jobs\", \"Makefile\"]\nhidden_paths = [\".env\", \"keys\"]");
  const std::string box = create();
  for (const char* command : {"touch .github/jobs/x", "mkdir /workspace/.github/jobs/x", "echo x >Makefile",
                              "rm Makefile", "mv Makefile other", "sed -i s/c/d/ Makefile"})
    EXPECT_THAT(told(exec_in(box, command)), one_line("protected_paths", "ask the operator")) << command;
  EXPECT_THAT(told(in_context(box, "open('Makefile', 'w')")), one_line("Makefile is read-only"));
  for (const char* command : {"cat keys/k", "grep -q a .env", "echo x >.env"})
    EXPECT_THAT(told(exec_in(box, command)), one_line("shows as empty", "hidden_paths")) << command;
  EXPECT_THAT(told(exec_in(box, "cat Makefile absent")), IsEmpty());
  EXPECT_THAT(told(exec_in(box, kSilentLookUp)), one_line("network", "The policy allows none"));
}

TEST_P(PolicyObstacles, SayThatWritesAreDenied) {
  const Json handle = wire->call("sandbox.borrow", {{"sandbox", create()}, {"writes", "deny"}});
  EXPECT_THAT(told(exec_in(handle.at("sandbox"), "touch new")), one_line("writes are denied", "/tmp"));
  daemon->reload(policy + "writes = \"deny\"");
  const std::string box = create();
  EXPECT_THAT(told(exec_in(box, "touch new")), one_line("The workspace is read-only", "/tmp"));
  EXPECT_THAT(told(exec_in(box, "touch /tmp/new; false")), IsEmpty());
}

}  // namespace
}  // namespace pinfold::test
