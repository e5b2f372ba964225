"""The time from a request to its result."""

from __future__ import annotations

import functools
import shutil
import subprocess
from pathlib import Path

import peers
from daemon import serving
from engine import Engine
from measure import PAUSE, Jobs, floor, medians, show_cpu, spawn, target

PYTHON = "/usr/bin/python3"
PRELOADING = """
[profiles.bench]
callers = "$self"
workspaces = "/"
execute = "allow"
preload.python = ["numpy"]
"""


def fresh(programs: Path, rounds: int) -> list[bool]:
    pinfold = programs / "pinfold"
    with serving(pinfold) as daemon, serving(pinfold, "--stock", "0") as cold:
        workspace = daemon.folder("workspace")
        request = {"argv": ["/bin/true"], "workspace": str(workspace)}
        where = ["--socket", str(daemon.home / "socket"), "--workspace", str(workspace)]
        jobs: Jobs = {
            "bare spawn": functools.partial(spawn, "/bin/true"),
            "Pinfold, fresh sandbox": functools.partial(daemon.run, **request),
            "Pinfold, fresh sandbox, stock empty": functools.partial(cold.run, **request),
            "pinfold run, the whole process": functools.partial(
                spawn, str(pinfold), "run", *where, "--", "true"
            ),
            "bubblewrap": functools.partial(spawn, *peers.bubblewrap(workspace)),
        }
        heavy: Jobs = {
            "Pinfold, fresh sandbox": jobs["Pinfold, fresh sandbox"],
            "runc": functools.partial(spawn, *peers.runc(daemon.home / "bundle")),
            "docker run": functools.partial(spawn, *peers.docker_run()),
        }
        met = []
        for pause in (0, PAUSE):
            bare, ours, _, command, bubblewrap = medians(jobs, rounds, pause).values()
            if pause:
                met.append(target("fresh sandbox / bare spawn", ours / bare, 2))
                met.append(floor("bubblewrap / fresh sandbox", bubblewrap / ours, 3))
            met.append(floor("bubblewrap / pinfold run", bubblewrap / command, 1))
            medians(heavy, max(rounds // 10, 2), pause)
        show_cpu(jobs | heavy)
    return met


def lasting(programs: Path, rounds: int) -> list[bool]:
    with serving(programs / "pinfold") as daemon:
        # A program and its libraries that the engine's storage driver has no part in reading.
        workspace = daemon.folder("workspace")
        shutil.copy(programs.parent / "bench/static-true", workspace)
        plain, container = (
            daemon.call("sandbox.create", backend=name, workspace=str(workspace))["sandbox"]
            for name in ("namespace", "docker")
        )
        engine = Engine()
        jobs: Jobs = {
            "bare spawn": functools.partial(spawn, "/bin/true"),
            "Pinfold, lasting sandbox": functools.partial(daemon.run, sandbox=plain, argv=["/bin/true"]),
            "Pinfold, lasting container": functools.partial(
                daemon.run, sandbox=container, argv=["/bin/true"]
            ),
            "the Engine's exec API": functools.partial(
                engine.run, engine.only_container_of(str(daemon.home / "state")), ["/bin/true"]
            ),
            "static program, bare": functools.partial(spawn, str(workspace / "static-true")),
            "static program, lasting container": functools.partial(
                daemon.run, sandbox=container, argv=["./static-true"]
            ),
        }
        met = []
        for pause in (0, PAUSE):
            bare, ours, contained, theirs, _, _ = medians(jobs, rounds, pause).values()
            met.append(target("lasting sandbox / bare spawn", ours / bare, 2))
            met.append(target("lasting container / bare spawn", contained / bare, 2))
            met.append(floor("the Engine's exec API / lasting container", theirs / contained, 20))
        show_cpu(jobs)
    return met


def guard(programs: Path, rounds: int) -> list[bool]:
    """What looking after git's files costs, in a repository with this project's folders."""
    with serving(programs / "pinfold") as daemon:
        workspace = str(daemon.folder("workspace"))
        subprocess.run(["git", "clone", "-q", Path(__file__).parents[2], workspace], check=True)
        jobs: Jobs = {}
        for title, permit in (("guarded", []), ("unguarded", ["git", "credentials"])):
            box = daemon.call("sandbox.create", workspace=workspace, permit=permit)["sandbox"]
            run = functools.partial(daemon.run, argv=["/bin/true"])
            jobs[f"git workspace, fresh, {title}"] = functools.partial(
                run, workspace=workspace, permit=permit
            )
            jobs[f"git workspace, lasting, {title}"] = functools.partial(run, sandbox=box)
        medians(jobs, rounds, PAUSE)
    return []


def code(programs: Path, rounds: int) -> list[bool]:
    pinfold = programs / "pinfold"
    with serving(pinfold, policy=PRELOADING) as daemon, serving(pinfold, "--stock", "0") as cold:
        workspace = str(daemon.folder("workspace"))

        def both(title: str, source: str, language: str = "python") -> Jobs:
            request = {"code": source, "language": language, "workspace": workspace}
            return {
                title: functools.partial(daemon.run, **request),
                f"{title}, stock empty": functools.partial(cold.run, **request),
            }

        light: Jobs = {
            "bare python3 -c pass": functools.partial(spawn, PYTHON, "-c", "pass"),
            **both("code: pass", "pass"),
        }
        numpy: Jobs = {
            "bare python3, numpy": functools.partial(spawn, PYTHON, "-c", "import numpy"),
            **both("code: numpy", "import numpy"),
        }
        node: Jobs = {
            "bare node -e 0": functools.partial(spawn, shutil.which("node") or "node", "-e", "0"),
            **both("JavaScript: 0", "0", "js"),
        }
        met = []
        for pause in (0, PAUSE):
            bare, ours, _ = medians(light, rounds, pause).values()
            _, preloaded, imported = medians(numpy, max(rounds // 3, 2), pause).values()
            medians(node, max(rounds // 3, 2), pause)
            if pause:
                met += [
                    floor("bare Python / code", bare / ours, 3),
                    floor("numpy, cold / preloaded", imported / preloaded, 5),
                ]
        show_cpu(light | numpy | node)
    return met
