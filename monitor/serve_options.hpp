// The one definition of the options of `pinfold serve`. The command shows them in its help and passes their
// values on to the monitor, which applies them.
#pragma once

#include <span>
#include <string_view>

namespace pinfold::monitor {

struct Options;

struct ServeOption {
  /// The command's flag is "--NAME VALUE", and the monitor's argument is "NAME=VALUE".
  const char* name;
  /// What the help calls the value. It is null for a flag that takes none.
  const char* value_name;
  const char* help;
  /// Refuses a value by throwing `base::Failure`.
  void (*apply)(Options& options, std::string_view value);
};

std::span<const ServeOption> serve_options();

}  // namespace pinfold::monitor
