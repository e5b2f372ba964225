// generate-filters ARCHITECTURE CALLS OUTPUT: compiles the seccomp filters, and writes the C++ that defines
// the functions of isolation/filters.hpp. It runs during the build and is not installed.
//
// The output must not depend on the machine that builds it. So the architecture is an argument, libseccomp is
// kept from probing the kernel, and calls that are newer than the oldest libseccomp have their numbers here.
// Every constant in the rules has the same value on x86-64 and arm64, so either can build for the other.

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/fanotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <array>
#include <bit>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <sstream>
#include <system_error>
#include <vector>

#if !defined(__x86_64__) && !defined(__aarch64__)
#error \
    "Other architectures have other calls, constants and orders of arguments: review the filters and clone first"
#endif

namespace {

using Program = std::vector<sock_filter>;
using Names = std::vector<std::string>;
using Conditions = std::initializer_list<scmp_arg_cmp>;

/// This level has SECCOMP_RET_KILL_PROCESS, from Linux 4.14, and the filters use nothing newer.
constexpr unsigned kApiLevel = 3;

/// libseccomp 2.5.4 does not know these calls, whose numbers are the same on every architecture.
constexpr auto kRecentCalls = std::to_array<std::pair<std::string_view, int>>({
    {"cachestat", 451},
    {"fchmodat2", 452},
    {"map_shadow_stack", 453},
    {"futex_wake", 454},
    {"futex_wait", 455},
    {"futex_requeue", 456},
    {"mseal", 462},
});

/// The calls of x32 have the architecture of x86-64, and numbers from here on.
constexpr std::uint32_t kFirstX32Call = 0x4000'0000;
/// A tracer skips a call by making its number -1, which must not kill the process.
constexpr std::uint32_t kFirstNegativeCall = 0x8000'0000;

/// The type bytes of the ioctl requests that file systems define.
constexpr std::array<scmp_datum_t, 6> kFileSystemIoctlTypes{
    'f',   // Attributes, ext4, encryption and verity
    'v',   // Inode versions
    'X',   // XFS, and attributes that began there
    0x94,  // Btrfs, and cloning
    0xF5,  // F2FS
    'r',   // FAT
};
constexpr scmp_datum_t kIoctlTypeMask = 0xFF00;
constexpr int kIoctlTypeShift = 8;

void check(int result, const std::string& step) {
  if (result < 0) throw std::system_error(-result, std::generic_category(), step);
}

constexpr std::uint32_t fail_with(int os_error) {
  return SCMP_ACT_ERRNO(static_cast<std::uint32_t>(os_error));
}

scmp_arg_cmp equals(unsigned argument, scmp_datum_t value) { return {argument, SCMP_CMP_EQ, value, 0}; }

scmp_arg_cmp differs(unsigned argument, scmp_datum_t value) { return {argument, SCMP_CMP_NE, value, 0}; }

scmp_arg_cmp masked(unsigned argument, scmp_datum_t mask, scmp_datum_t value) {
  return {argument, SCMP_CMP_MASKED_EQ, mask, value};
}

scmp_arg_cmp has_bits(unsigned argument, scmp_datum_t bits) { return masked(argument, bits, bits); }

/// The kernel reads only the low half of an int argument, so the high half must not hide a value.
scmp_arg_cmp int_is(unsigned argument, scmp_datum_t value) { return masked(argument, UINT32_MAX, value); }

/// The target architecture, and the sections of calls.txt.
class Target {
 public:
  Target(const std::string& architecture, const std::string& calls_path)
      : architecture_(::seccomp_arch_resolve_name(architecture.c_str())) {
    if (architecture_ != SCMP_ARCH_X86_64 && architecture_ != SCMP_ARCH_AARCH64)
      throw std::runtime_error("the filters have not been reviewed for " + architecture);
    std::ifstream file(calls_path);
    if (!file) throw std::runtime_error("cannot read " + calls_path);
    std::string section;
    for (std::string line; std::getline(file, line);) {
      if (line.starts_with('[')) {
        section = line.substr(1, line.size() - 2);
      } else if (!line.empty() && !line.starts_with('#')) {
        sections_[section].push_back(line);
      }
    }
  }

  [[nodiscard]] std::uint32_t architecture() const { return architecture_; }
  [[nodiscard]] const Names& section(const std::string& name) const { return sections_.at(name); }

  /// Returns nothing for a call that only other architectures have.
  [[nodiscard]] std::optional<int> number_of(const std::string& call) const {
    for (const auto& [name, number] : kRecentCalls) {
      if (name == call) return number;
    }
    const int number = ::seccomp_syscall_resolve_name_arch(architecture_, call.c_str());
    if (number == __NR_SCMP_ERROR) throw std::runtime_error("there is no system call '" + call + "'");
    return number >= 0 ? std::optional(number) : std::nullopt;
  }

 private:
  std::uint32_t architecture_;
  std::map<std::string, Names> sections_;
};

/// Rules for libseccomp to compile. A call in the convention of another architecture kills the process.
class Rules {
 public:
  Rules(const Target& target, std::uint32_t otherwise)
      : target_(target), context_(::seccomp_init(otherwise), ::seccomp_release) {
    if (!context_) throw std::runtime_error("libseccomp did not start");
    check(::seccomp_attr_set(context_.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS),
          "set an action");
    if (target.architecture() == ::seccomp_arch_native()) return;
    check(::seccomp_arch_add(context_.get(), target.architecture()), "add the target architecture");
    check(::seccomp_arch_remove(context_.get(), SCMP_ARCH_NATIVE), "remove this machine's architecture");
  }

  void add(std::uint32_t action, const std::string& call, Conditions conditions = {}) {
    if (!target_.number_of(call)) return;
    // libseccomp takes this machine's number for the call, and translates it to the target's.
    check(::seccomp_rule_add_exact_array(context_.get(), action, ::seccomp_syscall_resolve_name(call.c_str()),
                                         static_cast<unsigned>(conditions.size()), conditions.begin()),
          "add a rule for " + call);
  }

  void allow(const std::string& call, Conditions conditions = {}) { add(SCMP_ACT_ALLOW, call, conditions); }

  [[nodiscard]] Program compile() const {
    const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
    if (!file) check(-errno, "make a temporary file");
    check(::seccomp_export_bpf(context_.get(), ::fileno(file.get())), "compile a filter");
    if (std::fseek(file.get(), 0, SEEK_SET) != 0) check(-errno, "read a filter");
    Program program(BPF_MAXINSNS);
    program.resize(std::fread(program.data(), sizeof(sock_filter), program.size(), file.get()));
    if (std::feof(file.get()) == 0) throw std::runtime_error("a filter could not be read to its end");
    return program;
  }

 private:
  const Target& target_;
  std::unique_ptr<void, void (*)(void*)> context_;
};

/// An allow-list with refusals on top of it, for a filter that is loaded for each sandbox. libseccomp would
/// spend an instruction on each allowed call, which doubles the kernel's time to load the filter. So calls
/// are searched by spans of numbers, and libseccomp compiles only the refusals that look at arguments.
class AllowList {
 public:
  AllowList(const Target& target, const std::string& section)
      : target_(target), rules_(target, SCMP_ACT_ALLOW) {
    set_exits(section, Exit::kAllow);
  }

  void refuse_section(const std::string& section) { set_exits(section, Exit::kRefuse); }

  /// A call that is not allowed in the first place stays as it is.
  void refuse(const std::string& call, int os_error, Conditions conditions = {}) {
    const auto found = exits_.find(target_.number_of(call).value_or(-1));
    if (found == exits_.end() || found->second == Exit::kRefuse) return;
    found->second = Exit::kRules;
    rules_.add(fail_with(os_error), call, conditions);
  }

  [[nodiscard]] Program compile() const {
    std::vector<Span> spans;
    for (int number = 0; number <= exits_.rbegin()->first + 1; ++number) {
      const Exit exit = exits_.contains(number) ? exits_.at(number) : Exit::kUnknown;
      if (spans.empty() || spans.back().exit != exit)
        spans.push_back({static_cast<std::uint32_t>(number), exit});
    }
    if (target_.architecture() == SCMP_ARCH_X86_64) {
      spans.push_back({kFirstX32Call, Exit::kOtherAbi});
      spans.push_back({kFirstNegativeCall, Exit::kUnknown});
    }
    // A 32-bit program could not even exit if its calls failed. It is killed by SIGSYS, which tells the
    // supervisor what happened.
    Program program{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, arch)),
                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, target_.architecture(), 1, 0),
                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
    append_search(program, spans, program.size() + spans.size() - 1);
    program.push_back(BPF_STMT(BPF_RET | BPF_K, fail_with(ENOSYS)));
    program.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
    program.push_back(BPF_STMT(BPF_RET | BPF_K, fail_with(EPERM)));
    program.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS));
    for (const sock_filter& instruction : rules_.compile()) program.push_back(instruction);
    return program;
  }

 private:
  /// Where the search sends a call. These are in the order of the instructions that follow the search.
  enum class Exit : std::uint8_t { kUnknown, kAllow, kRefuse, kOtherAbi, kRules };

  /// The numbers from `first` up to the next span's.
  struct Span {
    std::uint32_t first;
    Exit exit;
  };

  void set_exits(const std::string& section, Exit exit) {
    for (const std::string& call : target_.section(section)) {
      if (const auto number = target_.number_of(call)) exits_[*number] = exit;
    }
  }

  /// Appends a binary search of two or more spans, with one instruction for each boundary between them.
  static void append_search(Program& program, std::span<const Span> spans, std::size_t first_exit) {
    const auto below = spans.first(spans.size() / 2);
    const auto above = spans.subspan(below.size());
    const std::size_t next = program.size() + 1;
    const auto jump = [&](std::span<const Span> side, std::size_t to_its_search) {
      const std::size_t skip =
          side.size() > 1 ? to_its_search : first_exit + static_cast<std::size_t>(side[0].exit) - next;
      if (skip > UINT8_MAX) throw std::runtime_error("a filter has too many spans for a jump to cross");
      return static_cast<std::uint8_t>(skip);
    };
    program.push_back(
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, above[0].first, jump(above, below.size() - 1), jump(below, 0)));
    if (below.size() > 1) append_search(program, below, first_exit);
    if (above.size() > 1) append_search(program, above, first_exit);
  }

  const Target& target_;
  Rules rules_;
  std::map<int, Exit> exits_;
};

AllowList sandbox_calls(const Target& target) {
  AllowList calls(target, "sandbox");
  calls.refuse_section("sandbox.refused");
  // Without a new user namespace, no other kind can be made.
  calls.refuse("clone", EPERM, {has_bits(0, CLONE_NEWUSER)});
  calls.refuse("unshare", EPERM, {has_bits(0, CLONE_NEWUSER)});
  // These would let a command type on a terminal.
  calls.refuse("ioctl", EPERM, {int_is(1, TIOCSTI)});
  calls.refuse("ioctl", EPERM, {int_is(1, TIOCLINUX)});
  // A limit set on init could make it fail, and so turn a command's own status into "interrupted".
  constexpr scmp_datum_t kInitPid = 1;
  calls.refuse("prlimit64", EPERM, {int_is(0, kInitPid), differs(2, 0)});
  // This succeeds and does nothing. Passed over a channel, a lingering socket would block whoever closed it
  // last.
  calls.refuse("setsockopt", 0, {int_is(1, SOL_SOCKET), int_is(2, SO_LINGER)});
  // Only Unix, IPv4, IPv6 and routing sockets are allowed. Of the rest, vsock ignores network namespaces.
  for (const char* call : {"socket", "socketpair"}) {
    calls.refuse(call, EAFNOSUPPORT, {{0, SCMP_CMP_GT, AF_NETLINK, 0}});
    for (scmp_datum_t family = AF_INET + 1; family < AF_NETLINK; ++family) {
      if (family != AF_INET6) calls.refuse(call, EAFNOSUPPORT, {equals(0, family)});
    }
  }
  calls.refuse("socket", EPROTONOSUPPORT, {equals(0, AF_NETLINK), differs(2, NETLINK_ROUTE)});
  return calls;
}

AllowList sandbox_calls_without_writes(const Target& target) {
  AllowList calls = sandbox_calls(target);
  calls.refuse_section("without_writes.refused");
  // Before its third version, Landlock does not take these opens for writes, although they truncate.
  for (const auto& [call, flags] : {std::pair("open", 1U), std::pair("openat", 2U)}) {
    calls.refuse(call, EPERM, {masked(flags, O_ACCMODE | O_TRUNC, O_TRUNC)});
    calls.refuse(call, EPERM, {has_bits(flags, O_ACCMODE | O_TRUNC)});
    // Init would make a set-id file for the command, and without its Landlock rules.
    for (const int makes_file : {O_CREAT, O_TMPFILE & ~O_DIRECTORY}) {
      for (const int bit : {S_ISUID, S_ISGID})
        calls.refuse(call, EPERM,
                     {has_bits(flags, static_cast<scmp_datum_t>(makes_file)),
                      has_bits(flags + 1, static_cast<scmp_datum_t>(bit))});
    }
  }
  calls.refuse("openat2", ENOSYS);
  // These requests, such as chattr's, change a file through a descriptor that was opened for reading.
  for (const scmp_datum_t type : kFileSystemIoctlTypes)
    calls.refuse("ioctl", EPERM, {masked(1, kIoctlTypeMask, type << kIoctlTypeShift)});
  return calls;
}

AllowList changes_calls(const Target& target) {
  AllowList calls(target, "changes");
  // With these, a descriptor could be made to signal another process.
  for (const scmp_datum_t command : {scmp_datum_t{F_SETOWN}, scmp_datum_t{F_SETOWN_EX}})
    calls.refuse("fcntl", EPERM, {int_is(1, command)});
  return calls;
}

/// One of the daemon's own processes can start threads, but no process.
Rules daemon_calls(const Target& target, const std::string& section) {
  Rules calls(target, fail_with(EPERM));
  for (const std::string& call : target.section("daemon")) calls.allow(call);
  for (const std::string& call : target.section(section)) calls.allow(call);
  calls.allow("clone", {has_bits(0, CLONE_THREAD)});
  // A filter cannot read the flags of clone3, and glibc falls back on clone if it seems to be absent.
  calls.add(fail_with(ENOSYS), "clone3");
  return calls;
}

void allow_memory_without_code(Rules& calls) {
  calls.allow("mmap", {masked(2, PROT_EXEC, 0)});
  calls.allow("mprotect", {masked(2, PROT_EXEC, 0)});
}

void allow_opening_to_read(Rules& calls) {
  calls.allow("openat", {masked(2, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY)});
}

Rules supervisor_calls(const Target& target) {
  Rules calls = daemon_calls(target, "supervisor");
  allow_memory_without_code(calls);
  // The sockets of a pair of these types cannot be aimed at any address.
  calls.allow("socketpair", {equals(0, AF_UNIX), equals(1, SOCK_SEQPACKET | SOCK_CLOEXEC)});
  calls.allow("socketpair", {equals(0, AF_UNIX), equals(1, SOCK_STREAM | SOCK_CLOEXEC)});
  for (const unsigned request : {FIONREAD, FIONBIO, TIOCSWINSZ}) calls.allow("ioctl", {equals(1, request)});
  // F_SETFL is left out, because with it the supervisor could take O_APPEND off the log and write over
  // records.
  for (const unsigned command : {F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETPIPE_SZ, F_ADD_SEALS})
    calls.allow("fcntl", {equals(1, command)});
  // It can send only on a socket that is connected, as the address must be null.
  calls.allow("sendto", {equals(4, 0)});
  // On Linux these arguments name the calling thread alone, so a worker can lower its own priority.
  calls.allow("setpriority", {int_is(0, PRIO_PROCESS), int_is(1, 0)});
  return calls;
}

Rules proxy_calls(const Target& target) {
  Rules calls = daemon_calls(target, "proxy");
  allow_opening_to_read(calls);
  calls.allow("ioctl", {equals(1, FIONREAD)});
  for (const unsigned command : {F_GETFL, F_SETFL, F_SETPIPE_SZ}) calls.allow("fcntl", {equals(1, command)});
  // It gets no Unix socket, by which a user's proxy could reach the Docker engine or the daemon.
  calls.allow("socket", {equals(0, AF_INET)});
  calls.allow("socket", {equals(0, AF_INET6)});
  calls.allow("socket", {equals(0, AF_NETLINK), equals(2, NETLINK_ROUTE)});
  return calls;
}

Rules broker_calls(const Target& target) {
  Rules calls = daemon_calls(target, "broker");
  allow_memory_without_code(calls);
  allow_opening_to_read(calls);
  for (const unsigned command : {F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETFL})
    calls.allow("fcntl", {equals(1, command)});
  // The engine and the containers are on this host, so the broker needs no network.
  calls.allow("socket", {equals(0, AF_UNIX)});
  calls.allow("socketpair", {equals(0, AF_UNIX)});
  return calls;
}

Rules layers_calls(const Target& target) {
  Rules calls = daemon_calls(target, "layers");
  allow_memory_without_code(calls);
  for (const unsigned command : {F_GETFD, F_SETFD, F_GETFL}) calls.allow("fcntl", {equals(1, command)});
  calls.allow("prctl", {int_is(0, PR_SET_DUMPABLE), equals(1, 0)});
  // It can change its own limits, and no other process's.
  calls.allow("prlimit64", {int_is(0, 0)});
  return calls;
}

Rules images_calls(const Target& target) {
  Rules calls(target, fail_with(EPERM));
  for (const char* section : {"daemon", "images"}) {
    for (const std::string& call : target.section(section)) calls.allow(call);
  }
  allow_memory_without_code(calls);
  for (const unsigned command : {F_GETFD, F_SETFD, F_GETFL, F_OFD_GETLK, F_OFD_SETLK})
    calls.allow("fcntl", {equals(1, command)});
  calls.allow("prctl", {int_is(0, PR_SET_DUMPABLE), equals(1, 0)});
  calls.allow("prlimit64", {int_is(0, 0)});
  return calls;
}

/// The meter loads this itself, so it cannot even start a program.
Rules meter_calls(const Target& target) {
  Rules calls(target, fail_with(EPERM));
  for (const std::string& call : target.section("meter")) calls.allow(call);
  allow_memory_without_code(calls);
  allow_opening_to_read(calls);
  for (const unsigned command : {F_GETFL, F_SETFD}) calls.allow("fcntl", {equals(1, command)});
  return calls;
}

Rules recorder_calls(const Target& target) {
  Rules calls(target, fail_with(EPERM));
  for (const std::string& call : target.section("recorder")) calls.allow(call);
  allow_memory_without_code(calls);
  allow_opening_to_read(calls);
  // It can watch the mounts that it sees, which are one sandbox's. It cannot watch a whole file system.
  calls.allow("fanotify_mark", {int_is(1, FAN_MARK_ADD | FAN_MARK_MOUNT | FAN_MARK_DONT_FOLLOW)});
  calls.allow("fanotify_mark",
              {int_is(1, FAN_MARK_ADD | FAN_MARK_IGNORED_MASK | FAN_MARK_IGNORED_SURV_MODIFY)});
  return calls;
}

std::string definition(const std::string& name, const Program& program) {
  std::ostringstream text;
  text << "\npinfold::base::Filter pinfold::filters::" << name << "() {\n  return {\n" << std::hex;
  for (const sock_filter& instruction : program)
    text << "      0x" << std::bit_cast<std::uint64_t>(instruction) << "U,\n";
  text << "  };\n}\n";
  return text.str();
}

void generate(const Target& target, const std::string& output_path) {
  const std::string text =
      "// Generated by isolation/filters/generate.cpp.\n#include \"isolation/filters.hpp\"\n" +
      definition("sandbox", sandbox_calls(target).compile()) +
      definition("without_writes", sandbox_calls_without_writes(target).compile()) +
      definition("guard", AllowList(target, "guard").compile()) +
      definition("changes", changes_calls(target).compile()) +
      definition("images", images_calls(target).compile()) +
      definition("layers", layers_calls(target).compile()) +
      definition("marks", AllowList(target, "marks").compile()) +
      definition("meter", meter_calls(target).compile()) +
      definition("recorder", recorder_calls(target).compile()) +
      definition("supervisor", supervisor_calls(target).compile()) +
      definition("proxy", proxy_calls(target).compile()) +
      definition("broker", broker_calls(target).compile());
  if (!(std::ofstream(output_path) << text << std::flush))
    throw std::runtime_error("cannot write " + output_path);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 4) throw std::runtime_error("usage: generate-filters ARCHITECTURE CALLS OUTPUT");
    check(::seccomp_api_set(kApiLevel), "set libseccomp's API level");
    generate(Target(argv[1], argv[2]), argv[3]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "generate-filters: " << error.what() << '\n';
    return 1;
  }
}
