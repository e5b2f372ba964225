"""The time from a command for a lasting sandbox to its result."""

from __future__ import annotations

import functools
import shutil
from pathlib import Path

import peers
from daemon import Daemon, serving
from engine import Engine
from fresh import TRUE, over_bare_spawn
from measure import PAUSE, Call, floor, medians, target
from throughput import show_cpu
from timers import spawn_inside


def create(daemon: Daemon, backend: str) -> str:
    workspace = daemon.folder("workspace")
    return str(daemon.call("sandbox.create", backend=backend, workspace=str(workspace))["sandbox"])


def sandbox(programs: Path, rounds: int) -> list[bool]:
    with serving(programs / "pinfold") as daemon:
        job = functools.partial(daemon.run_in, create(daemon, "namespace"), argv=TRUE)
        ratio = over_bare_spawn("Pinfold, lasting sandbox", job, rounds)
    return [target("lasting sandbox / bare spawn", ratio, 1.5, aim=1.2)]


def container(programs: Path, rounds: int) -> list[bool]:
    with serving(programs / "pinfold") as daemon:
        box = create(daemon, "docker")
        name = Engine().only_container_of(str(daemon.home / "state"))
        jobs = {"Pinfold, lasting container": functools.partial(daemon.run_in, box, argv=TRUE)}
        with spawn_inside(name) as inside:
            for pause in (0, PAUSE):
                ours, spawned = medians({**jobs, "a spawn inside it": inside}, rounds, pause).values()
        show_cpu(jobs)
    return [target("lasting container / a spawn inside it", ours / spawned, 1.7, aim=1.2)]


def beside_exec_api(programs: Path, rounds: int) -> list[bool]:
    with serving(programs / "pinfold") as daemon:
        box = create(daemon, "docker")
        # A program and its libraries that the engine's storage driver has no part in reading.
        static = shutil.copy(programs.parent / "bench/static-true", daemon.home / "workspace")
        engine = Engine()
        jobs: dict[str, Call] = {
            "Pinfold, lasting container": functools.partial(daemon.run_in, box, argv=TRUE),
            "the Engine's exec API": functools.partial(
                engine.run, engine.only_container_of(str(daemon.home / "state")), TRUE
            ),
            "static program, bare": peers.bare(str(static)),
            "static program, lasting container": functools.partial(
                daemon.run_in, box, argv=["./static-true"]
            ),
        }
        met = []
        for pause in (0, PAUSE):
            ours, theirs, _, _ = medians(jobs, rounds // 3, pause).values()
            met.append(floor("the Engine's exec API / lasting container", theirs / ours, 20))
        show_cpu(jobs)
    return met
