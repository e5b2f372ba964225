#pragma once

#include <csignal>
#include <string>
#include <string_view>

namespace pinfold::cli {

/// Writes all of it, even to a descriptor that someone has made non-blocking. Throws `base::Failure`.
void write_fully(int fd, std::string_view bytes);

/// Up to 256 KiB of stdin, as soon as there is any. Empty at its end. Throws `base::Failure`.
std::string read_stdin();

/// "pinfold: message" on stderr. The message may quote anybody's text, so it is made printable.
void say(std::string_view message) noexcept;

/// Blocks, in this thread and all that it starts, the signals that should cancel. Returns those.
sigset_t take_over_signals();

}  // namespace pinfold::cli
