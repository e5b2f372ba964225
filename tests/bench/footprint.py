"""Resident memory, and the time to end a lasting sandbox."""

from __future__ import annotations

import base64
import os
import time
from pathlib import Path

from daemon import Daemon, serving
from measure import mebibytes, target, timed
from tasks import new_task


def stop_and_close(daemon: Daemon, backend: str) -> list[bool]:
    """With a service running. The slowest of ten."""
    slowest = {"sandbox.stop": 0.0, "sandbox.close": 0.0}
    for _ in range(10):
        sandbox = daemon.call("sandbox.create", backend=backend)["sandbox"]
        for method in slowest:
            daemon.run_in(sandbox=sandbox, command="sleep 100 &")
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
    timed(daemon.fresh(argv=["/bin/true"]), 0)
    time.sleep(1)
    processes = daemon.processes()
    idle = {name: mebibytes(pid, "VmRSS") for name, pid in processes.items()}
    print("idle, resident: " + ", ".join(f"{name} {rss:.1f} MiB" for name, rss in idle.items()))
    with new_task() as task:
        flood = daemon.run(command="yes | head -c 1073741824", **task.params())
    print(f"captured {flood['stdout']['bytes']} bytes in {flood['duration_seconds']:.2f} s")
    growth = mebibytes(processes["pinfold-supervisor"], "VmHWM") - idle["pinfold-supervisor"]
    return [
        target("MiB of all daemon processes, idle", sum(idle.values()), 25),
        target("MiB of peak supervisor growth over 1 GiB of output", growth, 16),
    ]


def footprint(programs: Path, _rounds: int) -> list[bool]:
    print()
    with serving(programs / "pinfold") as daemon:
        met = size(daemon) + large_file(daemon)
        return met + stop_and_close(daemon, "namespace") + stop_and_close(daemon, "docker")
