"""What sets one request apart from the next, as in real traffic: its workspace, limits and environment."""

from __future__ import annotations

import contextlib
import itertools
import random
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measure import Call, Prepared

MIB = 1 << 20
GIB = 1 << 30
Workspaces = Callable[[], contextlib.AbstractContextManager[Path]]


def own_env() -> dict[str, str]:
    return {"TASK_ID": f"{random.getrandbits(64):016x}"}


@dataclass(frozen=True)
class Task:
    workspace: Path
    env: dict[str, str]
    cpus: float
    memory_bytes: int
    pids: int
    disk_bytes: int
    timeout_seconds: int

    def params(self) -> dict[str, Any]:
        """Its fields in an `exec` request."""
        return {
            "workspace": str(self.workspace),
            "env": self.env,
            "timeout_seconds": self.timeout_seconds,
            "limits": {
                "cpus": self.cpus,
                "memory_bytes": self.memory_bytes,
                "pids": self.pids,
                "disk_bytes": self.disk_bytes,
            },
        }


@contextlib.contextmanager
def empty(parent: Path | None = None) -> Iterator[Path]:
    folder = tempfile.mkdtemp(prefix="pinfold-bench-", dir=parent)
    try:
        yield Path(folder)
    finally:
        # The guard of a sandbox that is ending may be removing its placeholders at the same time.
        shutil.rmtree(folder, ignore_errors=True)


def copies_of(original: Path) -> Workspaces:
    @contextlib.contextmanager
    def copy() -> Iterator[Path]:
        with empty() as folder:
            subprocess.run(["cp", "-aT", original, folder], check=True)
            yield folder

    return copy


def in_turn(folders: list[Path]) -> Workspaces:
    """For trees that are too large to copy for each request."""
    turns = itertools.cycle(folders)
    return lambda: contextlib.nullcontext(next(turns))


@contextlib.contextmanager
def new_task(workspaces: Workspaces = empty) -> Iterator[Task]:
    with workspaces() as workspace:
        yield Task(
            workspace,
            own_env(),
            # With less than a core the quota would be measured, and a bare spawn has none.
            cpus=1 if random.random() < 1 / 3 else random.randint(101, 200) / 100,
            memory_bytes=random.randint(256, 1024) * MIB,
            pids=random.randint(64, 512),
            disk_bytes=random.choice([2, 5, 10]) * GIB,
            timeout_seconds=random.randint(60, 120),
        )


def for_each_task(prepare: Callable[[Task], Call], workspaces: Workspaces = empty) -> Prepared:
    """Only the call that `prepare` returns is timed."""

    @contextlib.contextmanager
    def ready() -> Iterator[Call]:
        with new_task(workspaces) as task:
            yield prepare(task)

    return Prepared(ready)
