// The names that a sandbox looks up. They are answered here with addresses that only stand for them, so no
// look-up leaves the host until a connection has been allowed and recorded. Pure.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace pinfold::proxy {

struct Query {
  /// In lower case. It may be any bytes.
  std::string name;
  bool wants_ipv4 = false;
  /// The message up to the end of its question.
  std::string_view head;
};

/// Nothing if it is not a DNS query with one question.
std::optional<Query> read_query(std::string_view datagram);
/// With no address, the name does not exist.
std::string answer_to(const Query& query, const std::optional<std::string>& address);

/// Each name's address is in 198.18.0.0/15, and comes from its hash. So a program that has kept one from
/// before the proxy restarted does not reach another name with it.
class StandIns {
 public:
  static constexpr std::size_t kMost = 8192;

  [[nodiscard]] std::optional<std::string> address_of(const std::string& name) const;
  [[nodiscard]] std::optional<std::string> name_at(const std::string& address) const;
  /// For a name that has none.
  const std::string& add(const std::string& name);
  /// The oldest is first.
  [[nodiscard]] const std::deque<std::string>& names() const { return in_order_; }
  void forget_oldest();

 private:
  std::map<std::string, std::string> addresses_;
  std::map<std::string, std::string> names_;
  std::deque<std::string> in_order_;
};

}  // namespace pinfold::proxy
