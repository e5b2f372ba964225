"""Asks the `pinfold` command for this process's toolchains, so that every client finds the same ones."""

from __future__ import annotations

import json
import subprocess
from typing import Any

from ._errors import CommandUnavailableError
from ._programs import find_program


def find_caller_tools(workspace: str | None, program_dir: str | None) -> Any:
    place = ["--workspace", workspace] if workspace else ["--no-workspace"]
    try:
        argv = [find_program("pinfold", program_dir), "tools", "--json", *place]
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except (OSError, ValueError) as error:
        raise CommandUnavailableError(f"cannot look for the caller's tools: {error}") from None
    if done.returncode != 0:
        raise CommandUnavailableError(
            f"cannot look for the caller's tools: {done.stderr.decode(errors='replace')}"
        )
    return json.loads(done.stdout)
