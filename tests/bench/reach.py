"""The gateway and the pool. Each is measured by a program that runs on the Python which has E2B and Ray."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from daemon import serving

ROOT = Path(__file__).resolve().parents[2]
PYTHON = ROOT / "build/python-env/bin/python"


def _run(script: str, programs: Path, rounds: int, *wrapper: Path) -> list[bool]:
    with serving(programs / "pinfold") as daemon:
        env = {"PINFOLD_SOCKET": str(daemon.home / "socket"), "PYTHONPATH": str(ROOT / "clients/python")}
        argv = [*wrapper, PYTHON, Path(__file__).with_name(script), str(rounds), daemon.home]
        return [
            subprocess.run([str(word) for word in argv], env={**os.environ, **env}, check=False).returncode
            == 0
        ]


def gateway(programs: Path, rounds: int) -> list[bool]:
    return _run("reach_gateway.py", programs, rounds)


def pool(programs: Path, rounds: int) -> list[bool]:
    return _run("reach_pool.py", programs, rounds, PYTHON, ROOT / "clients/python/tests/offline.py")
