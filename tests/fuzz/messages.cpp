// What the monitor, the supervisor, the launcher, the broker and init hear from each other; and the archive
// that the broker gets from the engine. The first byte says which.
#include "isolation/proxy/messages.hpp"

#include <array>

#include "docker/setup.hpp"
#include "docker/tar.hpp"
#include "isolation/grants.hpp"
#include "monitor/supervisor_messages.hpp"
#include "policy/policy.hpp"
#include "supervisor/sandbox/init_link.hpp"
#include "tests/fuzz/target.hpp"

namespace pinfold::fuzz {
namespace {

/// There is one way to write each message.
template <class Message>
void round_trip(std::string_view bytes) {
  must(base::encode(base::decode<Message>(bytes)) == bytes);
}

/// As the launcher and the broker judge it.
void hear_supervisor(std::string_view bytes) {
  round_trip<launcher::Request>(bytes);
  const auto request = base::decode<launcher::Request>(bytes);
  const auto* create = std::get_if<launcher::Create>(&request.body);
  if (create == nullptr) return;
  const launcher::Grants grants{{.profile = "p",
                                 .callers = {.everyone = true},
                                 .ceilings = {.memory_bytes = 1 << 30},
                                 .images = {"base*"},
                                 .workspaces = {"/srv"},
                                 .protected_paths = {".git"}}};
  const launcher::Grant& grant = launcher::find_grant(grants, {.uid = ::geteuid()}, *create);
  must(create->kind == launcher::Kind::kNamespace && !create->network && !create->other_users);
  must(create->limits.memory_bytes && *create->limits.memory_bytes <= 1 << 30);
  must(create->image.value_or("").find("/..") == std::string::npos);
  launcher::protected_around(grant, create->workspace.value_or("/"));
}

/// A packet after each byte of 0xFE.
void hear_init(std::string_view bytes) {
  auto [ours, theirs] = base::make_channel();
  for (const std::string& packet : base::split(bytes.substr(0, 200), '\xFE'))
    base::send_packet(theirs.get(), packet);
  theirs.reset();
  const supervisor::InitLink link(std::move(ours), false);
  const supervisor::InitState& state = link.state();
  while (!state.settled()) turn_loop();
  must(!state.ended || (state.ready && state.started));
  must(!state.started || !(state.failed || state.start_failed || state.transferred));
}

void hear_engine(std::string_view bytes) {
  must(docker::first_entry_in(bytes).content.size() <= bytes.size());
}

constexpr std::array kListeners{hear_supervisor,
                                hear_init,
                                hear_engine,
                                round_trip<launcher::Reply>,
                                round_trip<init::Request>,
                                round_trip<init::Event>,
                                round_trip<init::Program>,
                                round_trip<supervisor::LogRequest>,
                                round_trip<launcher::Grants>,
                                round_trip<docker::Setup>,
                                round_trip<policy::Policy>,
                                round_trip<proxy::Serve>,
                                round_trip<proxy::Report>};

void run_messages(std::string_view input) {
  try {
    if (!input.empty())
      kListeners.at(static_cast<unsigned char>(input[0]) % kListeners.size())(input.substr(1));
  } catch (const base::Failure&) {
    return;  // Refused.
  }
}

std::vector<std::string> message_seeds() {
  using base::encode;
  const launcher::Create create{.workspace = "/srv/a/b",
                                .read_only_paths = {"/srv/c"},
                                .limits = {1000, 1 << 29, 9},
                                .scratch_bytes = 4096,
                                .image = "base:1",
                                .profile = "p"};
  std::vector<std::string> seeds{
      encode(launcher::Request{1, create}),
      encode(init::Event(init::Ready{true, {init::Counter::kCpuStat}})) + '\xFE' +
          encode(init::Event(init::Started{})) + '\xFE' + encode(init::Event(init::Ended{})),
      docker::make_archive({{"etc/passwd", "root:x:0:0::/:\n"}}),
      encode(launcher::Reply{2, base::Caller{.groups = {1, 2}, .program = "p"}}),
      encode(init::Request(init::WriteFile{.location = {"u", "c"}, .path = "p", .offset = 1, .mode = 0644})),
      encode(init::Event(base::Fault{base::Cause::kBusy, "m", 2})),
      encode(init::Program{{"a", "b"}, {"A=1"}, {1, 2}, 4096}),
      encode(supervisor::LogRequest(supervisor::Written{3, true})),
      encode(launcher::Grants(1)),
      encode(docker::Setup{}),
      encode(policy::built_in_policy(0)),
      encode(proxy::Serve{"p", {.allow = {"a"}}}),
      encode(proxy::Report(proxy::Traffic{.host = "a"}))};
  char listener = 0;
  for (std::string& seed : seeds) seed.insert(0, 1, listener++);
  return seeds;
}

}  // namespace

const Target kMessages{"messages", run_messages, message_seeds};

}  // namespace pinfold::fuzz
