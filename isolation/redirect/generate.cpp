// generate-rules OUTPUT: compiles the rules that isolation/redirect.hpp describes into netlink messages, so
// that no installed program needs libnftnl. It runs on the build machine, whose byte order the target must
// share.

#include <libnftnl/chain.h>
#include <libnftnl/common.h>
#include <libnftnl/expr.h>
#include <libnftnl/rule.h>
#include <libnftnl/set.h>
#include <libnftnl/table.h>
#include <netinet/in.h>
// The header above must come before those of the kernel, which would define its names again.
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netlink.h>

#include <array>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>

#include "base/hosts.hpp"
#include "isolation/redirect.hpp"

namespace {

using Bytes = std::vector<std::uint8_t>;
using pinfold::redirect::kDnsPort;
using pinfold::redirect::Knock;

constexpr const char* kTable = "pinfold";
constexpr const char* kOpenSet = "open";
constexpr std::uint32_t kPortBytes = 2;
constexpr std::uint32_t kRegisterBytes = 4;

/// A place in a packet.
struct Field {
  std::uint32_t header;
  std::uint32_t offset;
  std::uint32_t size;
};

constexpr Field kSourcePort{NFT_PAYLOAD_TRANSPORT_HEADER, 0, kPortBytes};
constexpr Field kTargetPort{NFT_PAYLOAD_TRANSPORT_HEADER, 2, kPortBytes};
constexpr Field kFirstUdpByte{NFT_PAYLOAD_TRANSPORT_HEADER, 8, 1};
constexpr Field kTcpFlags{NFT_PAYLOAD_TRANSPORT_HEADER, 13, 1};
constexpr std::uint8_t kSyn = 0x02;
constexpr std::uint8_t kSynAckAndReset = 0x16;

struct Family {
  std::uint16_t number;
  Field target;
  Field hops;
  Bytes loopback_prefix;
  /// The proxy listens on the first.
  std::vector<Bytes> own_addresses;
};

Family ipv4() {
  return {NFPROTO_IPV4,
          {NFT_PAYLOAD_NETWORK_HEADER, 16, 4},
          {NFT_PAYLOAD_NETWORK_HEADER, 8, 1},
          {127},
          {{127, 0, 0, 1}, {127, 0, 1, 1}}};
}

Family ipv6() {
  const Bytes loopback(std::begin(in6addr_loopback.s6_addr), std::end(in6addr_loopback.s6_addr));
  return {NFPROTO_IPV6,
          {NFT_PAYLOAD_NETWORK_HEADER, 24, 16},
          {NFT_PAYLOAD_NETWORK_HEADER, 7, 1},
          loopback,
          {loopback}};
}

Bytes port(std::uint16_t number) {
  return {static_cast<std::uint8_t>(number >> 8U), static_cast<std::uint8_t>(number)};
}

/// One rule, built a step at a time. It goes on to the next step only if a test holds.
class Rule {
 public:
  Rule(const Family& family, const char* chain) : family_(family), rule_(::nftnl_rule_alloc()) {
    ::nftnl_rule_set_str(rule_, NFTNL_RULE_TABLE, kTable);
    ::nftnl_rule_set_str(rule_, NFTNL_RULE_CHAIN, chain);
  }
  Rule(const Rule&) = delete;
  Rule& operator=(const Rule&) = delete;
  ~Rule() { ::nftnl_rule_free(rule_); }

  Rule& protocol(std::uint8_t number) {
    step("meta", {{NFTNL_EXPR_META_KEY, NFT_META_L4PROTO}, {NFTNL_EXPR_META_DREG, NFT_REG32_00}});
    return compare(NFT_CMP_EQ, {number});
  }

  Rule& starts_with(Field field, const Bytes& start, std::uint32_t relation = NFT_CMP_EQ) {
    field.size = static_cast<std::uint32_t>(start.size());
    return load(field).compare(relation, start);
  }

  Rule& is_not_for_own_address() {
    for (const Bytes& own : family_.own_addresses) starts_with(family_.target, own, NFT_CMP_NEQ);
    return *this;
  }

  Rule& opens_no_connection() {
    load(kTcpFlags);
    nftnl_expr* const mask = step("bitwise", {{NFTNL_EXPR_BITWISE_SREG, NFT_REG32_00},
                                              {NFTNL_EXPR_BITWISE_DREG, NFT_REG32_00},
                                              {NFTNL_EXPR_BITWISE_LEN, 1}});
    set_bytes(mask, NFTNL_EXPR_BITWISE_MASK, {kSynAckAndReset});
    set_bytes(mask, NFTNL_EXPR_BITWISE_XOR, {0});
    return compare(NFT_CMP_NEQ, {kSyn});
  }

  /// Reading any property of the packet's socket fails if it has none.
  Rule& has_a_socket() {
    step("socket", {{NFTNL_EXPR_SOCKET_KEY, NFT_SOCKET_TRANSPARENT}, {NFTNL_EXPR_SOCKET_DREG, NFT_REG32_00}});
    return *this;
  }

  /// Loads what the next step looks for in the set: the packet's target, or with `all` a key of zeros.
  Rule& key(bool all) {
    const std::uint32_t port_register = NFT_REG32_00 + (family_.target.size / kRegisterBytes);
    if (all) return constant(Bytes(family_.target.size)).constant(Bytes(kRegisterBytes), port_register);
    return load(family_.target).load(kTargetPort, port_register);
  }

  Rule& is_open() {
    ::nftnl_expr_set_str(step("lookup", {{NFTNL_EXPR_LOOKUP_SREG, NFT_REG32_00}}), NFTNL_EXPR_LOOKUP_SET,
                         kOpenSet);
    return *this;
  }

  Rule& set_open(bool open) {
    ::nftnl_expr_set_str(
        step("dynset", {{NFTNL_EXPR_DYNSET_SREG_KEY, NFT_REG32_00},
                        {NFTNL_EXPR_DYNSET_OP, open ? NFT_DYNSET_OP_ADD : NFT_DYNSET_OP_DELETE}}),
        NFTNL_EXPR_DYNSET_SET_NAME, kOpenSet);
    return *this;
  }

  Rule& give_to_proxy() {
    constant(family_.own_addresses[0], NFT_REG_1).constant(port(pinfold::base::kProxyPort), NFT_REG_2);
    step("tproxy", {{NFTNL_EXPR_TPROXY_FAMILY, family_.number},
                    {NFTNL_EXPR_TPROXY_REG_ADDR, NFT_REG_1},
                    {NFTNL_EXPR_TPROXY_REG_PORT, NFT_REG_2}});
    return *this;
  }

  nftnl_rule* then_reset() {
    step("reject", {{NFTNL_EXPR_REJECT_TYPE, NFT_REJECT_TCP_RST}});
    return rule_;
  }

  nftnl_rule* then(std::uint32_t verdict) {
    step("immediate", {{NFTNL_EXPR_IMM_DREG, NFT_REG_VERDICT}, {NFTNL_EXPR_IMM_VERDICT, verdict}});
    return rule_;
  }

 private:
  static void set_bytes(nftnl_expr* expression, std::uint16_t name, const Bytes& bytes) {
    ::nftnl_expr_set(expression, name, bytes.data(), static_cast<std::uint32_t>(bytes.size()));
  }

  nftnl_expr* step(const char* name, const std::vector<std::pair<std::uint16_t, std::uint32_t>>& numbers) {
    nftnl_expr* const expression = ::nftnl_expr_alloc(name);
    if (expression == nullptr) throw std::runtime_error(std::string("libnftnl has no expression ") + name);
    for (const auto& [attribute, value] : numbers) ::nftnl_expr_set_u32(expression, attribute, value);
    ::nftnl_rule_add_expr(rule_, expression);
    return expression;
  }

  Rule& load(Field field, std::uint32_t into = NFT_REG32_00) {
    step("payload", {{NFTNL_EXPR_PAYLOAD_DREG, into},
                     {NFTNL_EXPR_PAYLOAD_BASE, field.header},
                     {NFTNL_EXPR_PAYLOAD_OFFSET, field.offset},
                     {NFTNL_EXPR_PAYLOAD_LEN, field.size}});
    return *this;
  }

  Rule& constant(const Bytes& bytes, std::uint32_t into = NFT_REG32_00) {
    set_bytes(step("immediate", {{NFTNL_EXPR_IMM_DREG, into}}), NFTNL_EXPR_IMM_DATA, bytes);
    return *this;
  }

  Rule& compare(std::uint32_t relation, const Bytes& bytes) {
    set_bytes(step("cmp", {{NFTNL_EXPR_CMP_SREG, NFT_REG32_00}, {NFTNL_EXPR_CMP_OP, relation}}),
              NFTNL_EXPR_CMP_DATA, bytes);
    return *this;
  }

  const Family& family_;
  nftnl_rule* rule_;
};

/// The messages for one family. The kernel takes all of them or none.
class Batch {
 public:
  explicit Batch(Family family) : family_(std::move(family)) {
    ::nftnl_batch_begin(room_.data(), ++count_);
    keep();
    add_table_and_set();
    add_rules_for_arrivals();
    add_rules_for_departures();
    ::nftnl_batch_end(room_.data(), ++count_);
    keep();
  }

  [[nodiscard]] std::string definition(const std::string& name) const {
    std::string text = "\nstd::string_view pinfold::redirect::" + name +
                       "() {\n  static constexpr unsigned char kBytes[] = {";
    for (const char byte : bytes_) text += std::to_string(static_cast<unsigned char>(byte)) + ",";
    return text + "};\n  return {reinterpret_cast<const char*>(kBytes), sizeof kBytes};\n}\n";
  }

 private:
  nlmsghdr* begin(std::uint16_t type) {
    return ::nftnl_nlmsg_build_hdr(room_.data(), type, family_.number, NLM_F_CREATE | NLM_F_APPEND, ++count_);
  }

  void keep() {
    bytes_.append(room_.data(), reinterpret_cast<const nlmsghdr*>(room_.data())->nlmsg_len);
    room_.fill(0);
  }

  void add(nftnl_rule* rule) {
    ::nftnl_rule_nlmsg_build_payload(begin(NFT_MSG_NEWRULE), rule);
    keep();
  }

  void add_table_and_set() {
    nftnl_table* const table = ::nftnl_table_alloc();
    ::nftnl_table_set_str(table, NFTNL_TABLE_NAME, kTable);
    ::nftnl_table_nlmsg_build_payload(begin(NFT_MSG_NEWTABLE), table);
    ::nftnl_table_free(table);
    keep();
    nftnl_set* const set = ::nftnl_set_alloc();
    ::nftnl_set_set_str(set, NFTNL_SET_TABLE, kTable);
    ::nftnl_set_set_str(set, NFTNL_SET_NAME, kOpenSet);
    ::nftnl_set_set_u32(set, NFTNL_SET_ID, 1);
    ::nftnl_set_set_u32(set, NFTNL_SET_FLAGS, NFT_SET_EVAL);
    ::nftnl_set_set_u32(set, NFTNL_SET_KEY_LEN, family_.target.size + kRegisterBytes);
    // A size that is named here is allocated at once. Without one, the kernel bounds it at 65,535.
    ::nftnl_set_nlmsg_build_payload(begin(NFT_MSG_NEWSET), set);
    ::nftnl_set_free(set);
    keep();
  }

  void add_chain(const char* name, std::uint32_t hook) {
    nftnl_chain* const chain = ::nftnl_chain_alloc();
    ::nftnl_chain_set_str(chain, NFTNL_CHAIN_TABLE, kTable);
    ::nftnl_chain_set_str(chain, NFTNL_CHAIN_NAME, name);
    ::nftnl_chain_set_str(chain, NFTNL_CHAIN_TYPE, "filter");
    ::nftnl_chain_set_u32(chain, NFTNL_CHAIN_HOOKNUM, hook);
    ::nftnl_chain_set_s32(chain, NFTNL_CHAIN_PRIO, 0);
    ::nftnl_chain_nlmsg_build_payload(begin(NFT_MSG_NEWCHAIN), chain);
    ::nftnl_chain_free(chain);
    keep();
  }

  void add_rules_for_arrivals() {
    constexpr const char* kChain = "arrivals";
    const auto rule = [this] { return Rule(family_, kChain); };
    const Bytes proxys = port(pinfold::base::kProxyPort);
    add_chain(kChain, NF_INET_PRE_ROUTING);
    add(rule().protocol(IPPROTO_TCP).opens_no_connection().then(NF_ACCEPT));
    add(rule().starts_with(family_.hops, {pinfold::redirect::kInwardHops}).then(NF_ACCEPT));
    for (const Knock knock : {Knock::kClose, Knock::kOpen, Knock::kCloseAll, Knock::kOpenAll}) {
      add(rule()
              .protocol(IPPROTO_UDP)
              .starts_with(kSourcePort, proxys)
              .starts_with(kFirstUdpByte, {static_cast<std::uint8_t>(knock)})
              .key(knock >= Knock::kCloseAll)
              .set_open(knock == Knock::kOpen || knock == Knock::kOpenAll)
              .then(NF_DROP));
    }
    add(rule().starts_with(family_.target, family_.loopback_prefix).has_a_socket().then(NF_ACCEPT));
    add(rule().protocol(IPPROTO_TCP).key(false).is_open().give_to_proxy().then(NF_ACCEPT));
    add(rule()
            .protocol(IPPROTO_TCP)
            .is_not_for_own_address()
            .key(true)
            .is_open()
            .give_to_proxy()
            .then(NF_ACCEPT));
    // A server of the sandbox's that listens on every address must not answer for the whole world.
    add(rule().protocol(IPPROTO_TCP).is_not_for_own_address().then_reset());
    if (family_.number == NFPROTO_IPV4)
      add(rule()
              .protocol(IPPROTO_UDP)
              .starts_with(kTargetPort, port(kDnsPort))
              .give_to_proxy()
              .then(NF_ACCEPT));
  }

  /// Without these, the sandbox itself would answer a ping or a datagram to any address.
  void add_rules_for_departures() {
    constexpr const char* kChain = "departures";
    const auto rule = [this] { return Rule(family_, kChain); };
    add_chain(kChain, NF_INET_LOCAL_OUT);
    add(rule().protocol(IPPROTO_TCP).then(NF_ACCEPT));
    add(rule().starts_with(family_.target, family_.loopback_prefix).then(NF_ACCEPT));
    add(rule()
            .protocol(IPPROTO_UDP)
            .starts_with(kSourcePort, port(pinfold::base::kProxyPort))
            .then(NF_ACCEPT));
    if (family_.number == NFPROTO_IPV4)
      add(rule().protocol(IPPROTO_UDP).starts_with(kTargetPort, port(kDnsPort)).then(NF_ACCEPT));
    add(rule().then(NF_DROP));
  }

  Family family_;
  alignas(nlmsghdr) std::array<char, 8192> room_{};
  std::uint32_t count_ = 0;
  std::string bytes_;
};

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::runtime_error("usage: generate-rules OUTPUT");
    if (!(std::ofstream(argv[1])
          << "// Generated by isolation/redirect/generate.cpp.\n#include \"isolation/redirect.hpp\"\n"
          << Batch(ipv4()).definition("rules_v4") << Batch(ipv6()).definition("rules_v6") << std::flush))
      throw std::runtime_error(std::string("cannot write ") + argv[1]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "generate-rules: " << error.what() << '\n';
    return 1;
  }
}
