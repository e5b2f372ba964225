"""Builds the wheel with scikit-build-core, and then tags it with the oldest glibc that its programs run on.

With the tag `linux_x86_64`, pip would install it on any Linux, and the programs would fail to load later.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import library_floor
from scikit_build_core import build  # type: ignore[import-not-found]


def __getattr__(name: str) -> Any:
    """Every other hook is scikit-build-core's own."""
    return getattr(build, name)


def build_wheel(
    wheel_directory: str, config_settings: dict[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    # The metadata that was prepared earlier is left out, as its tag is not known before the build.
    name: str = build.build_wheel(wheel_directory, config_settings)
    wheel = Path(wheel_directory, name)
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
        tag = library_floor.platform_tag(Path(folder, "pinfold/bin"))
    if tag is None:
        return name
    retag = [sys.executable, "-m", "wheel", "tags", "--remove", "--platform-tag", tag, str(wheel)]
    return subprocess.check_output(retag, text=True).strip()
