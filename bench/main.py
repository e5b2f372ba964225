"""Measures Pinfold beside its peers, interleaved in one run. Exits with 1 if a target is missed."""

from __future__ import annotations

import argparse
import base64
import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

from daemon import Daemon, serving
from engine import Engine
from log import log_overhead, verification
from measure import mebibytes, medians, spawn, target
from tools import tool_calls

BACKENDS = ("namespace", "docker")


def bubblewrap(workspace: Path) -> list[str]:
    """The same view of the host as a Pinfold sandbox, less the cgroups and seccomp that it cannot set up."""
    argv = [shutil.which("bwrap") or "bwrap", "--unshare-all"]
    for folder in map(Path, ["/usr", "/etc", "/bin", "/lib", "/lib64"]):
        if folder.is_symlink():
            argv += ["--symlink", str(folder.readlink()), str(folder)]
        elif folder.exists():
            argv += ["--ro-bind", str(folder), str(folder)]
    argv += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    return [*argv, "--bind", str(workspace), "/workspace", "--chdir", "/workspace"]


def fresh_sandbox(daemon: Daemon, rounds: int) -> list[bool]:
    workspace = daemon.home / "workspace"
    workspace.mkdir()
    bwrap = bubblewrap(workspace)
    jobs: dict[str, Callable[[], object]] = {
        "bare spawn": lambda: spawn("/bin/true"),
        "bubblewrap": lambda: spawn(*bwrap, "/bin/true"),
        "fresh sandbox": lambda: daemon.run(argv=["/bin/true"], workspace=str(workspace)),
    }
    met = []
    for pause in (0, 0.03):
        times = medians(jobs, rounds, pause)
        met.append(target("fresh sandbox / bubblewrap", times["fresh sandbox"] / times["bubblewrap"], 1))
    return met


def lasting_sandboxes(daemon: Daemon, rounds: int) -> list[bool]:
    plain, container = (daemon.call("sandbox.create", backend=name)["sandbox"] for name in BACKENDS)
    engine = Engine()
    name = engine.only_container_of(str(daemon.home / "state"))
    jobs: dict[str, Callable[[], object]] = {
        "bare spawn": lambda: spawn("/bin/true"),
        "lasting namespace sandbox": lambda: daemon.run(sandbox=plain, argv=["/bin/true"]),
        "lasting Docker sandbox": lambda: daemon.run(sandbox=container, argv=["/bin/true"]),
        "the Engine's exec API": lambda: engine.run(name, ["/bin/true"]),
    }
    met = []
    for pause in (0, 0.03):
        times = medians(jobs, rounds, pause)
        ratio = times["lasting Docker sandbox"] / times["the Engine's exec API"]
        met.append(target("lasting Docker sandbox / the Engine's exec API", ratio, 1 / 20))
    for sandbox in (plain, container):
        daemon.call("sandbox.close", sandbox=sandbox)
    return met


def stop_and_close(daemon: Daemon, backend: str) -> list[bool]:
    """With a service running. The slowest of ten."""
    slowest = {"sandbox.stop": 0.0, "sandbox.close": 0.0}
    for _ in range(10):
        sandbox = daemon.call("sandbox.create", backend=backend)["sandbox"]
        for method in slowest:
            daemon.run(sandbox=sandbox, command="sleep 100 &")
            start = time.perf_counter()
            daemon.call(method, sandbox=sandbox)
            slowest[method] = max(slowest[method], time.perf_counter() - start)
    return [target(f"seconds for {method}, {backend}", seconds, 1) for method, seconds in slowest.items()]


def large_file(daemon: Daemon) -> list[bool]:
    supervisor = daemon.processes()["pinfold-supervisor"]
    before = mebibytes(supervisor, "VmRSS")
    where = {"sandbox": daemon.call("sandbox.create")["sandbox"], "path": "large"}
    chunk = base64.b64encode(os.urandom(512 << 10)).decode()
    for _ in range(200):
        daemon.call("file.write", base64=chunk, append=True, **where)
    for index in range(200):
        if daemon.call("file.read", offset=index * (512 << 10), **where)["base64"] != chunk:
            raise RuntimeError("the file came back changed")
    daemon.call("artifact.publish", **where)
    daemon.call("sandbox.close", sandbox=where["sandbox"])
    growth = mebibytes(supervisor, "VmHWM") - before
    return [target("MiB of peak supervisor growth over a 100 MiB file, in, out and published", growth, 16)]


def size(daemon: Daemon) -> list[bool]:
    daemon.run(argv=["/bin/true"])
    time.sleep(1)
    processes = daemon.processes()
    idle = {name: mebibytes(pid, "VmRSS") for name, pid in processes.items()}
    print("idle, resident: " + ", ".join(f"{name} {rss:.1f} MiB" for name, rss in idle.items()))
    flood = daemon.run(command="yes | head -c 1073741824")
    print(f"captured {flood['stdout']['bytes']} bytes in {flood['duration_seconds']:.2f} s")
    growth = mebibytes(processes["pinfold-supervisor"], "VmHWM") - idle["pinfold-supervisor"]
    return [
        target("MiB of all daemon processes, idle", sum(idle.values()), 25),
        target("MiB of peak supervisor growth over 1 GiB of output", growth, 16),
    ]


def sandboxes(programs: Path, rounds: int) -> list[bool]:
    with serving(programs / "pinfold") as daemon:
        met = size(daemon) + large_file(daemon) + fresh_sandbox(daemon, rounds)
        met += lasting_sandboxes(daemon, rounds)
        print()
        for backend in BACKENDS:
            met += stop_and_close(daemon, backend)
    return met


def main() -> int:
    parts: dict[str, Callable[[Path, int], list[bool]]] = {
        "sandboxes": sandboxes,
        "log": log_overhead,
        "verify": verification,
        "tools": tool_calls,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", required=True, type=Path, help="the build's bin folder")
    parser.add_argument("--rounds", type=int, default=300)
    parser.add_argument("--only", action="append", choices=parts)
    options = parser.parse_args()
    met = [ok for name in options.only or parts for ok in parts[name](options.programs, options.rounds)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
