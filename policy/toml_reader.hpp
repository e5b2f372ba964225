// Reads TOML tables by key, and gathers every mistake with its line. A value is refused by throwing.
#pragma once

// The library asserts what bad input can make false, as in "[=", and has a proper error for it just after.
#define TOML_ASSERT(condition) static_assert(true)
#include <toml++/toml.h>

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "policy/file.hpp"

namespace pinfold::policy {

using Node = toml::node;
using Take = std::function<void(const Node&)>;

[[noreturn]] void refuse_value(const std::string& cause);
/// The one that takes the fewest edits to reach.
std::string nearest(std::string_view word, std::span<const std::string_view> known);

std::string text_of(const Node& node);
/// A string, or a number as text.
std::string quantity_of(const Node& node);
bool flag_of(const Node& node);
/// The index of its name, in any letter case.
std::size_t choice_of(const Node& node, std::span<const std::string_view> names);

class TableReader {
 public:
  /// `prefix` goes before each key in messages. `lines`, if given, gets the line of each key.
  TableReader(const Node& table, std::string prefix, std::vector<Problem>& problems,
              std::vector<Named<std::uint32_t>>* lines = nullptr);

  /// Returns whether the key is there.
  bool value(std::string_view key, const Take& take);
  /// Calls `take` for each element. One value alone stands for a list of it.
  bool list(std::string_view key, const Take& take);
  /// For a table whose keys are the user's own, in the file's order.
  void each(const std::function<void(const std::string&, const Node&)>& take);
  /// Reads a table within this one, and finishes it.
  void within(const Node& table, std::string_view key, const std::function<void(TableReader&)>& read);
  void warn(const Node& node, const std::string& message);
  /// Reports each key that was not asked for.
  void finish();

 private:
  void attempt(std::string_view key, const Node& node, const Take& take);

  const toml::table* table_;
  std::string prefix_;
  std::vector<Problem>& problems_;
  std::vector<Named<std::uint32_t>>* lines_;
  std::vector<std::string_view> known_;
};

}  // namespace pinfold::policy
