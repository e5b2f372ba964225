"""Reads from the built programs which libraries they need, and how new those must be."""

from __future__ import annotations

import platform
import re
import subprocess
from pathlib import Path


def _read_elf(programs: Path, option: str) -> str:
    return subprocess.check_output(["readelf", "--wide", option, *sorted(programs.iterdir())], text=True)


def libraries(programs: Path) -> set[str]:
    """The file name of each library that a program in that folder loads."""
    return set(re.findall(r"\(NEEDED\).*\[(lib.*)\]", _read_elf(programs, "--dynamic")))


def floor(programs: Path, family: str) -> str | None:
    """The newest version of a family of symbols, such as GLIBC, that a program in that folder asks for."""
    versions: list[str] = re.findall(rf": {family}_([0-9.]+) ", _read_elf(programs, "--version-info"))
    return max(versions, key=lambda version: [int(part) for part in version.split(".")], default=None)


def platform_tag(programs: Path) -> str | None:
    """The tag for a wheel that holds them. There is none if they were not built against glibc."""
    glibc = floor(programs, "GLIBC")
    return None if glibc is None else f"manylinux_{'_'.join(glibc.split('.')[:2])}_{platform.machine()}"
