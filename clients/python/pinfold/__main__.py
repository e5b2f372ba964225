"""The wheel's `pinfold` command, which becomes the real one."""

import _signal  # type: ignore[import-not-found]  # `signal` would bring in enum, and cost milliseconds.
import os
import sys

from ._programs import find_program


def main() -> None:
    # Python ignores these two, and exec would pass that on.
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    try:
        program = find_program("pinfold")
        os.execv(program, [program, *sys.argv[1:]])
    except OSError as error:
        print(f"pinfold: {error}", file=sys.stderr)
        sys.exit(125)


if __name__ == "__main__":
    main()
