#include "isolation/init/terminal.hpp"

#include <sys/ioctl.h>
#include <termios.h>

#include "base/files.hpp"

namespace pinfold::init {

Terminal::Terminal(Size size) : master_(base::open_at(AT_FDCWD, "/dev/ptmx", O_RDWR | O_NOCTTY)) {
  const int locked = 0;
  base::check(::ioctl(master(), TIOCSPTLCK, &locked), "unlock the terminal");
  slave_ = open_slave();
  termios modes{};
  base::check(::tcgetattr(slave_.get(), &modes), "read the terminal's modes");
  modes.c_iflag |= IUTF8;
  base::check(::tcsetattr(slave_.get(), TCSANOW, &modes), "set the terminal's modes");
  const winsize window{.ws_row = size.rows, .ws_col = size.columns};
  base::check(::ioctl(master(), TIOCSWINSZ, &window), "set the terminal's size");
}

base::Fd Terminal::open_slave() const {
  return base::Fd(
      base::check(::ioctl(master(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC), "open the terminal"));
}

}  // namespace pinfold::init
