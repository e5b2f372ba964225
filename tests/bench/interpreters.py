"""`code` in a fresh sandbox, beside the same interpreter started with no sandbox."""

from __future__ import annotations

import shutil
from pathlib import Path

import peers
from daemon import serving
from measure import PAUSE, Runnable, floor, medians, target
from rates import client_of, per_second
from throughput import show_cpu

PYTHON = "/usr/bin/python3"
PRELOADING = """
[profiles.bench]
callers = "$self"
workspaces = "/"
execute = "allow"
preload.python = ["numpy"]
"""


def latencies(programs: Path, rounds: int, language: str, *argv: str) -> list[float]:
    """With pauses: bare, from stock, and with none. The last of `argv` is the code."""
    pinfold, code = programs / "pinfold", argv[-1]
    with serving(pinfold, policy=PRELOADING) as daemon, serving(pinfold, "--stock", "0") as cold:
        jobs: dict[str, Runnable] = {
            f"bare {language}: {code}": peers.bare(*argv),
            f"code: {code}": daemon.fresh(code=code, language=language),
            f"code: {code}, stock empty": cold.fresh(code=code, language=language),
        }
        medians(jobs, rounds // 2, 0, warm_up_rounds=5)
        times = medians(jobs, rounds, PAUSE, warm_up_rounds=2)
        show_cpu(jobs)
    return list(times.values())


def python(programs: Path, rounds: int) -> list[bool]:
    bare, ours, _ = latencies(programs, rounds // 2, "python", PYTHON, "-c", "pass")
    return [target("Python `pass` / bare Python's", ours / bare, 0.25, aim=0.12)]


def numpy(programs: Path, rounds: int) -> list[bool]:
    _, preloaded, imported = latencies(programs, rounds // 6, "python", PYTHON, "-c", "import numpy")
    return [floor("numpy, cold / preloaded", imported / preloaded, 5, aim=20)]


def node(programs: Path, rounds: int) -> list[bool]:
    latencies(programs, rounds // 3, "js", shutil.which("node") or "node", "-e", "0")
    return []


def rate_over_bare(programs: Path, seconds: float, code: str) -> float:
    with serving(programs / "pinfold", policy=PRELOADING) as daemon:
        makers = {
            f"code: {code}": client_of(daemon, code=code, language="python"),
            f"bare python: {code}": lambda: peers.bare(PYTHON, "-c", code),
        }
        ours, bare = per_second(makers, seconds).values()
    return ours / bare


def python_rate(programs: Path, seconds: float) -> list[bool]:
    return [
        floor("Python jobs a second / bare Python's", rate_over_bare(programs, seconds, "pass"), 1, aim=2)
    ]


def numpy_rate(programs: Path, seconds: float) -> list[bool]:
    ratio = rate_over_bare(programs, seconds, "import numpy")
    return [floor("jobs that import numpy, a second / bare Python's", ratio, 5, aim=12)]
