"""Finds Pinfold's programs. The `pinfold` command imports this, so it imports nothing that is not loaded."""

import os

MONITOR = "pinfold-monitor"


def find_program(name: str, program_dir: "str | os.PathLike[str] | None" = None) -> str:
    """A folder that was named is the only one tried: another might hold a different version."""
    named = program_dir or os.environ.get("PINFOLD_PROGRAM_DIR")
    for folder in [os.path.abspath(named)] if named else _usual_folders():
        # The monitor tells the real folder from one that holds only a link or a console script.
        if all(os.path.isfile(os.path.join(folder, each)) for each in (name, MONITOR)):
            return os.path.join(folder, name)
    if named:
        raise FileNotFoundError(f"Pinfold's programs are not in {os.fspath(named)}: it has no {MONITOR}")
    raise FileNotFoundError(
        f"cannot find {MONITOR} in this package or beside a `pinfold` on PATH: "
        "install the wheel or the .deb, or set PINFOLD_PROGRAM_DIR"
    )


def _usual_folders() -> list[str]:
    entries = [entry for entry in os.environ.get("PATH", os.defpath).split(":") if os.path.isabs(entry)]
    commands = [os.path.join(entry, "pinfold") for entry in entries]
    return [
        os.path.join(os.path.dirname(os.path.abspath(__file__)), "bin"),
        *(os.path.dirname(os.path.realpath(command)) for command in commands if os.path.isfile(command)),
    ]
