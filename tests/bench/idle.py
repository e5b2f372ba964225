"""What sandboxes and the daemon cost while nothing runs."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections.abc import Callable
from pathlib import Path

from daemon import Daemon, serving
from interpreters import PRELOADING
from measure import PAUSE, medians, target, timed
from tasks import new_task

SANDBOXES = 1000
# These take longer to make.
SANDBOXES_WITH_WORKSPACES = 500
SETTLE_SECONDS = 3
QUIET_SECONDS = 10


def available_mebibytes() -> float:
    time.sleep(SETTLE_SECONDS)  # For the kernel to free what has ended.
    lines = Path("/proc/meminfo").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("MemAvailable:")) / 1024


def used_sandbox(daemon: Daemon, **params: object) -> str:
    sandbox = str(daemon.call("sandbox.create", **params)["sandbox"])
    daemon.run_in(sandbox, argv=["/bin/true"])
    return sandbox


def with_own_workspace(daemon: Daemon, stack: contextlib.ExitStack) -> str:
    params = stack.enter_context(new_task()).params()
    return used_sandbox(daemon, workspace=params["workspace"], limits=params["limits"])


def fill(count: int, create: Callable[[], str]) -> tuple[list[str], float]:
    """The sandboxes, and the MiB that each takes, the kernel's included."""
    before = available_mebibytes()
    sandboxes = [create() for _ in range(count)]
    taken = before - available_mebibytes()
    if taken <= 0:
        print("Something else freed more memory than the sandboxes took, so there is no figure")
        return sandboxes, math.nan
    return sandboxes, taken / count


def memory(programs: Path, _rounds: int) -> list[bool]:
    with contextlib.ExitStack() as workspaces, serving(programs / "pinfold") as daemon:
        _, each = fill(SANDBOXES_WITH_WORKSPACES, functools.partial(with_own_workspace, daemon, workspaces))
    return [target("MiB for each idle sandbox with its own workspace", each, 1)]


def many(programs: Path, rounds: int) -> list[bool]:
    with serving(programs / "pinfold") as few, serving(programs / "pinfold") as crowded:
        ten = [used_sandbox(few) for _ in range(10)]
        thousand, each = fill(SANDBOXES, functools.partial(used_sandbox, crowded))
        jobs = {
            "with 10 sandboxes": functools.partial(few.run_in, ten[0], argv=["/bin/true"]),
            "with 1,000": functools.partial(crowded.run_in, thousand[0], argv=["/bin/true"]),
        }
        with_ten, with_thousand = medians(jobs, rounds, 0).values()
    return [
        target("MiB for each idle sandbox with a scratch workspace", each, 1),
        target("latency with 1,000 / with 10", with_thousand / with_ten, 1.3),
    ]


def nanoseconds_run(pid: int) -> dict[str, int]:
    """For each thread of the process and of its descendants."""
    found = {}
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            name = (thread / "comm").read_text().strip()
            found[f"{name} ({thread.name})"] = int((thread / "schedstat").read_text().split()[0])
            for child in (thread / "children").read_text().split():
                found |= nanoseconds_run(int(child))
    return found


def cpu(programs: Path, _rounds: int) -> list[bool]:
    """After traffic, so that it has a stock, interpreters and a lasting sandbox."""
    with contextlib.ExitStack() as workspaces, serving(programs / "pinfold", policy=PRELOADING) as daemon:
        with_own_workspace(daemon, workspaces)
        for job in (daemon.fresh(argv=["/bin/true"]), daemon.fresh(code="import numpy")):
            for _ in range(10):
                timed(job, PAUSE)
        time.sleep(SETTLE_SECONDS)
        before = nanoseconds_run(daemon.pid)
        time.sleep(QUIET_SECONDS)
        after = nanoseconds_run(daemon.pid)
    used = {thread: (total - before.get(thread, 0)) / 1e6 for thread, total in after.items()}
    print(f"\n{len(used)} threads, watched for {QUIET_SECONDS} s")
    for thread, milliseconds in used.items():
        if milliseconds:
            print(f"  {thread:<40} {milliseconds:7.3f} ms")
    return [target("ms of CPU time that an idle daemon uses", sum(used.values()), 0)]
