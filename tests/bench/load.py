"""Rates, floods, and many sandboxes at once."""

from __future__ import annotations

import functools
import multiprocessing
import os
import signal
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import peers
from daemon import serving
from measure import floor, medians, p99, spawn, target, timed

GIBIBYTE = "head -c 1073741824 /dev/zero"


def rate_of_two(make_job: Callable[[], Callable[[], object]], seconds: float) -> float:
    context = multiprocessing.get_context("fork")
    counts = context.Array("i", 2)

    def client(index: int) -> None:
        job, end = make_job(), time.monotonic() + seconds
        while time.monotonic() < end:
            job()
            counts[index] += 1

    clients = [context.Process(target=client, args=[index]) for index in range(2)]
    for process in clients:
        process.start()
    for process in clients:
        process.join()
        if process.exitcode != 0:
            raise RuntimeError("a client failed")
    return float(sum(counts[:])) / seconds


def sustained(programs: Path, _rounds: int) -> list[bool]:
    with serving(programs / "pinfold") as daemon:
        workspace = daemon.folder("workspace")
        makers: list[Callable[[], Callable[[], object]]] = [
            lambda: functools.partial(spawn, *peers.bubblewrap(workspace)),
            lambda: functools.partial(daemon.again().run, argv=["/bin/true"], workspace=str(workspace)),
        ]
        theirs, ours = (rate_of_two(maker, 20) for maker in makers)
    print(f"\nfresh sandboxes a second, 2 clients, 20 s: bubblewrap {theirs:.0f}, Pinfold {ours:.0f}")
    return [floor("Pinfold's rate / bubblewrap's", ours / theirs, 1.3)]


def floods(programs: Path, rounds: int) -> list[bool]:
    with serving(programs / "pinfold") as daemon:
        piped = functools.partial(spawn, "/bin/sh", "-c", f"{GIBIBYTE} | openssl dgst -sha256 >/dev/null")
        pairs = [(timed(piped, 0)[0], timed(lambda: daemon.run(command=GIBIBYTE), 0)[0]) for _ in range(5)]
        theirs, ours = (statistics.median(times) for times in zip(*pairs, strict=True))
        print(f"\n1 GiB: to openssl {theirs:.0f} ms, captured {ours:.0f} ms")
        met = [floor("the rate of capture / of openssl", theirs / ours, 0.7)]

        small = functools.partial(
            daemon.run, sandbox=daemon.call("sandbox.create")["sandbox"], argv=["/bin/true"]
        )
        samples: dict[str, list[float]] = {"outside": [], "inside": []}
        for _ in range(3):
            with subprocess.Popen(
                "cat /dev/zero | openssl dgst -sha256", shell=True, start_new_session=True
            ) as flood:
                try:
                    samples["outside"] += [timed(small, 0.002)[0] for _ in range(rounds)]
                finally:
                    os.killpg(flood.pid, signal.SIGKILL)
            flooder = daemon.again()
            flooder.send("exec", argv=["cat", "/dev/zero"])
            samples["inside"] += [timed(small, 0.002)[0] for _ in range(rounds)]
            flooder.close()
        outside, inside = map(p99, samples.values())
        print(f"p99 of a small command: beside a flood outside {outside:.2f} ms, inside {inside:.2f} ms")
    return [*met, target("p99 beside a flood inside / outside", inside / outside, 5)]


def available_mebibytes() -> float:
    time.sleep(3)  # For the kernel to free what has ended.
    lines = Path("/proc/meminfo").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("MemAvailable:")) / 1024


def many(programs: Path, rounds: int) -> list[bool]:
    with serving(programs / "pinfold") as few, serving(programs / "pinfold") as crowded:
        ten = [few.call("sandbox.create")["sandbox"] for _ in range(10)]
        before = available_mebibytes()
        thousand = [crowded.call("sandbox.create")["sandbox"] for _ in range(1000)]
        for sandbox in thousand:
            crowded.run(sandbox=sandbox, argv=["/bin/true"])
        each = (before - available_mebibytes()) / len(thousand)
        jobs: dict[str, Callable[[], object]] = {
            "with 10 sandboxes": functools.partial(few.run, sandbox=ten[0], argv=["/bin/true"]),
            "with 1,000": functools.partial(crowded.run, sandbox=thousand[0], argv=["/bin/true"]),
        }
        with_ten, with_thousand = medians(jobs, rounds, 0).values()
    return [
        target("MiB for each idle sandbox, the kernel's included", each, 2),
        target("latency with 1,000 / with 10", with_thousand / with_ten, 1.3),
    ]
