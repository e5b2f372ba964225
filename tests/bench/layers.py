"""Snapshots, forks, and staged and tracked workspaces, on a small tree and a large one."""

from __future__ import annotations

import contextlib
import functools
import statistics
import subprocess
from pathlib import Path

import nono_py
import peers
from daemon import Daemon, serving
from measure import PAUSE, Job, Jobs, floor, medians, spawn, target, timed
from tasks import Workspaces, copies_of, for_each_task, in_turn
from timers import in_own_process

SIZES = (100, 100_000)
FORKS = 1000
# Files of 1 KiB, in folders of 100.
MAKE_TREE = """
import os, sys
for n in range(int(sys.argv[1])):
    folder = f"{n // 10000}/{n // 100}"
    os.makedirs(folder, exist_ok=True)
    with open(f"{folder}/{n}", "wb") as file:
        file.write(os.urandom(1024))
"""
EDIT = "echo more >>0/0/0"
WORK = {
    "pytest": "rm -rf __pycache__; python3 -m pytest -q test_*.py",
    "compile": "rm -f *.o; for f in *.c; do cc -O2 -c $f; done",
}


def nono_snapshots(tree: Path, store: Path) -> tuple[float, float]:
    """The time of the first, and the median of three later ones."""
    manager = nono_py.SnapshotManager(str(store), [str(tree)])
    first = timed(manager.create_baseline, 0)[0]
    return first, statistics.median(timed(manager.create_incremental, 0)[0] for _ in range(3))


def sandlock_on_copy(workspaces: Workspaces, command: str) -> contextlib.AbstractContextManager[Job]:
    """Its changes are merged into the folder when it ends. Nothing is kept to undo them with."""
    run = functools.partial(peers.run_in_sandlock, argv=["/bin/sh", "-c", command], copy_on_write=True)
    return in_own_process(for_each_task(lambda task: functools.partial(run, task), workspaces))


def host_tree(daemon: Daemon, name: str, files: int) -> Path:
    folder = daemon.folder(name)
    subprocess.run(["/usr/bin/python3", "-c", MAKE_TREE, str(files)], cwd=folder, check=True)
    subprocess.run(["sync", "-f", folder], check=True)
    return folder


def create(daemon: Daemon, **params: object) -> str:
    return str(daemon.call("sandbox.create", **params)["sandbox"])


def snapshot_and_fork(daemon: Daemon, box: str) -> tuple[float, float]:
    """Times both, and then drops what they made."""
    made: list[str] = []

    def fork() -> None:
        made.append(create(daemon, snapshot=made[0]))
        daemon.run_in(sandbox=made[1], argv=["/bin/cat", "0/0/0"])

    taking = timed(lambda: made.append(daemon.call("sandbox.snapshot", sandbox=box)["snapshot"]), PAUSE)[0]
    forking = timed(fork, PAUSE)[0]
    daemon.call("sandbox.close", sandbox=made[1])
    daemon.call("snapshot.delete", snapshot=made[0])
    return taking, forking


def snapshots(programs: Path, rounds: int) -> list[bool]:
    with serving(programs / "pinfold") as daemon:
        bases = {}
        for files in SIZES:
            box = create(daemon)
            daemon.run_in(sandbox=box, argv=["python3", "-c", MAKE_TREE, str(files)])
            print(
                f"{files} files, just written: snapshot, fork in ms:",
                *(f"{ms:.1f}" for ms in snapshot_and_fork(daemon, box)),
            )
            bases[files] = daemon.call("sandbox.snapshot", sandbox=box)["snapshot"]
        trees = {files: host_tree(daemon, f"tree-{files}", files) for files in SIZES}
        samples: dict[int, list[tuple[float, float]]] = {files: [] for files in SIZES}
        for _ in range(rounds // 3):
            for files in SIZES:
                box = create(daemon, snapshot=bases[files])
                daemon.run_in(sandbox=box, command=EDIT)
                samples[files].append(snapshot_and_fork(daemon, box))
                daemon.call("sandbox.close", sandbox=box)
        copies = [
            timed(
                functools.partial(spawn, "/bin/cp", "-a", str(trees[SIZES[1]]), f"{daemon.home}/copy-{n}"), 0
            )[0]
            for n in range(3)
        ]
        for files, tree in trees.items():
            first, later = nono_snapshots(tree, daemon.folder(f"nono-{files}"))
            print(f"nono, {files} files: first {first:.0f} ms, later {later:.0f} ms")
    small, large = (
        [statistics.median(times) for times in zip(*samples[files], strict=True)] for files in SIZES
    )
    print(f"snapshot {small[0]:.2f} and {large[0]:.2f} ms; fork {small[1]:.2f} and {large[1]:.2f} ms")
    print(f"cp -a of the large tree: {statistics.median(copies):.0f} ms")
    return [
        target("a snapshot, large tree / small", large[0] / small[0], 1.5),
        target("a fork and its first result, large tree / small", large[1] / small[1], 1.5),
        floor("times that both are faster than cp -a", statistics.median(copies) / sum(large), 100),
    ]


def add_project(folder: Path) -> None:
    for n in range(20):
        (folder / f"test_{n}.py").write_text(
            "".join(f"def test_{k}():\n    assert {k} + 1\n" for k in range(25))
        )
        (folder / f"{n}.c").write_text(f'#include <stdio.h>\nint f{n}(int n) {{ return printf("%d", n); }}\n')


def project(daemon: Daemon, name: str, files: int) -> Path:
    tree = host_tree(daemon, name, files)
    add_project(tree)
    return tree


def changes(programs: Path, rounds: int) -> list[bool]:
    met = []
    with serving(programs / "pinfold") as daemon:
        for files in SIZES:
            print(f"\nA tree of {files} files")
            tree = project(daemon, f"tree-{files}", files)
            workspaces = (
                copies_of(tree) if files == SIZES[0] else in_turn([tree, project(daemon, "second", files)])
            )
            edits: Jobs = {}
            for mode in ("direct", "tracked"):
                box = create(daemon, workspace=str(tree), workspace_mode=mode)
                edits[f"fresh, {mode}"] = daemon.fresh(workspaces, command=EDIT, workspace_mode=mode)
                edits[f"lasting, {mode}"] = functools.partial(daemon.run_in, sandbox=box, command=EDIT)
            with sandlock_on_copy(workspaces, EDIT) as sandlock:
                times = medians(edits | {"sandlock": sandlock}, rounds, PAUSE)
            for kind in ("fresh", "lasting"):
                met.append(
                    target(
                        f"one file, {kind}: tracked / direct",
                        times[f"{kind}, tracked"] / times[f"{kind}, direct"],
                        5,
                    )
                )
            for name, command in WORK.items():
                jobs: Jobs = {
                    mode: daemon.fresh(workspaces, command=command, workspace_mode=mode)
                    for mode in ("direct", "staged")
                }
                with sandlock_on_copy(workspaces, command) as sandlock:
                    times = medians(jobs | {"sandlock": sandlock}, rounds // 15, PAUSE, warm_up_rounds=2)
                met.append(target(f"{name}: staged / direct", times["staged"] / times["direct"], 1.2))
    return met


def kibibytes_in(folder: Path) -> int:
    return int(subprocess.run(["du", "-sk", folder], capture_output=True, check=True).stdout.split()[0])


def forks(programs: Path, _rounds: int) -> list[bool]:
    with serving(programs / "pinfold") as daemon:
        box = create(daemon)
        daemon.run_in(sandbox=box, command="head -c 1G /dev/urandom >large")
        snapshot = daemon.call("sandbox.snapshot", sandbox=box)["snapshot"]
        before = kibibytes_in(daemon.home / "state/layers")
        for _ in range(FORKS):
            daemon.run_in(
                sandbox=create(daemon, snapshot=snapshot), command="test -s large && echo own >small"
            )
        grown = kibibytes_in(daemon.home / "state/layers") - before
    return [target(f"KiB on disk for each of {FORKS} forks that have written a file", grown / FORKS, 256)]
