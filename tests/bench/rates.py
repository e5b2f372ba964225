"""Fresh sandboxes under load: clients that never pause, and many requests at once."""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import peers
from daemon import Daemon, serving
from measure import Call, Prepared, Runnable, floor, medians, start, target
from tasks import Task, for_each_task, new_task
from throughput import throughput

CLIENTS = 2
BURST = 50
# Long enough for the last burst's sandboxes to be gone.
BURST_PAUSE = 1


def per_second(makers: Mapping[str, Callable[[], Runnable]], seconds: float) -> dict[str, float]:
    print(f"\n{CLIENTS} clients for {seconds:g} s: requests a second, CPU time for each")
    rates = {}
    for name, make_job in makers.items():
        rates[name], cpu_milliseconds = throughput(make_job, CLIENTS, seconds)
        print(f"  {name:<40} {rates[name]:7.1f}    {cpu_milliseconds:7.2f} ms")
    return rates


def client_of(daemon: Daemon, **params: object) -> Callable[[], Runnable]:
    return lambda: daemon.again().fresh(**params)


def sustained(programs: Path, seconds: float) -> list[bool]:
    with serving(programs / "pinfold") as daemon:
        makers = {"Pinfold": client_of(daemon, argv=["/bin/true"]), "bubblewrap": peers.bubblewrap}
        ours, theirs = per_second(makers, seconds).values()
    return [floor("Pinfold's rate / bubblewrap's", ours / theirs, 1.4, aim=2)]


def costs(programs: Path, seconds: float) -> list[bool]:
    """What each part of a fresh sandbox costs, by doing without one more in each row."""

    def without(daemon: Daemon, limits: dict[str, int], **params: object) -> Callable[[], Runnable]:
        def make_job() -> Runnable:
            own = daemon.again()

            def prepare(task: Task) -> Call:
                asked = task.params()
                asked["limits"] |= limits
                return functools.partial(own.run, **asked | params, argv=["/bin/true"])

            return for_each_task(prepare)

        return make_job

    in_memory = {"scratch_bytes": 64 << 20}
    with serving(programs / "pinfold") as daemon:
        makers = {
            "all defaults": without(daemon, {}),
            "scratch folders in memory": without(daemon, in_memory),
            "and no workspace, so no guard": without(daemon, in_memory, workspace=None),
            "and the host's network": without(daemon, in_memory, workspace=None, network="host"),
            "bubblewrap": peers.bubblewrap,
            "bare spawn": lambda: peers.bare("/bin/true"),
        }
        per_second(makers, seconds)
    return []


def beside_peers(programs: Path, seconds: float) -> list[bool]:
    with serving(programs / "pinfold") as daemon:
        makers = {"Pinfold": client_of(daemon, argv=["/bin/true"])}
        crun = peers.crun(daemon.folder("crun"))
        makers |= {"nono": peers.under_nono, "sandlock": peers.under_sandlock, "crun": lambda: crun}
        rates = per_second(makers, seconds)
    ours = rates.pop("Pinfold")
    for name, theirs in rates.items():
        aim = " (the aim is over 1)" if name == "nono" else ""
        print(f"       Pinfold's rate / {name}'s: {ours / theirs:.3g}{aim}")
    return []


def all_at_once(prepare: Callable[[list[Task]], Call]) -> Prepared:
    @contextlib.contextmanager
    def ready() -> Iterator[Call]:
        with contextlib.ExitStack() as stack:
            yield prepare([stack.enter_context(new_task()) for _ in range(BURST)])

    return Prepared(ready)


def pinfold_burst(daemon: Daemon, tasks: list[Task]) -> Call:
    requests = [{"argv": ["/bin/true"], **task.params()} for task in tasks]

    def run() -> None:
        for number, params in enumerate(requests):
            call = {"jsonrpc": "2.0", "id": number, "method": "exec", "params": params}
            daemon.socket.sendall(json.dumps(call).encode() + b"\n")
        for _ in requests:
            daemon.success()

    return run


def bubblewrap_burst(tasks: list[Task]) -> Call:
    starts = [functools.partial(start, *peers.bubblewrap_argv(task), env=task.env) for task in tasks]

    def run() -> None:
        pids = [one() for one in starts]
        if {os.waitpid(pid, 0)[1] for pid in pids} != {0}:
            raise RuntimeError("bubblewrap failed")

    return run


def burst(programs: Path, rounds: int) -> list[bool]:
    with serving(programs / "pinfold") as daemon:
        jobs = {
            f"Pinfold, {BURST} at once": all_at_once(functools.partial(pinfold_burst, daemon)),
            f"bubblewrap, {BURST} at once": all_at_once(bubblewrap_burst),
        }
        ours, theirs = medians(jobs, rounds // 20, BURST_PAUSE, warm_up_rounds=2).values()
    return [target(f"a burst of {BURST} / bubblewrap's time", ours / theirs, 0.5, aim=0.3)]
