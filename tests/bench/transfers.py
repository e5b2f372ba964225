"""`write_file` and `read_file` of a large file from the Python client, beside `cp` on the same disk."""

from __future__ import annotations

import asyncio
import hashlib
import os
import random
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from daemon import serving
from measure import PAUSE, floor, spawn, timed

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "clients/python"))

import pinfold

FILE_BYTES = 100 << 20
MOST_ROUNDS = 15
LEAST_SHARE = 0.3
HASH = "SHA-256 on one core"


def median_times(
    jobs: dict[str, Callable[[], object]], rounds: int, tidy: Callable[[], object]
) -> dict[str, float]:
    """The first round only warms up. `tidy` removes the copies, so that each job makes a new file."""
    samples: dict[str, list[float]] = {name: [] for name in jobs}
    order = random.Random(1)
    for _ in range(1 + rounds):
        for name in order.sample(list(jobs), len(jobs)):
            samples[name].append(timed(jobs[name], PAUSE)[0])
            tidy()
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


def measure(socket: Path, source: Path, workspace: Path | None, rounds: int) -> dict[str, float]:
    data = source.read_bytes()
    copy = source.with_name("copy")
    with (
        asyncio.Runner() as loop,
        pinfold.Client(socket=socket) as client,
        pinfold.Sandbox(client=client, workspace=workspace) as box,
    ):
        async_client = pinfold.AsyncClient(socket=socket)
        twin = loop.run(pinfold.AsyncSandbox.attach(box.id, client=async_client))
        box.write_file("source", data)
        if box.read_file("source") != data:
            raise RuntimeError("the file did not come back as it was written")
        os.sync()

        # A task's result would be formatted by the runner, at a cost that grows with its size.
        async def read_with_asyncio() -> None:
            await twin.read_file("source")

        def tidy() -> None:
            copy.unlink(missing_ok=True)
            box.exec(["rm", "-f", "copy"]).check()

        jobs: dict[str, Callable[[], object]] = {
            "cp": lambda: spawn("/bin/cp", "--reflink=never", str(source), str(copy)),
            HASH: lambda: hashlib.sha256(data),
            "write_file": lambda: box.write_file("copy", data),
            "read_file": lambda: box.read_file("source"),
            "write_file, asyncio": lambda: loop.run(twin.write_file("copy", data)),
            "read_file, asyncio": lambda: loop.run(read_with_asyncio()),
        }
        try:
            return median_times(jobs, rounds, tidy)
        finally:
            loop.run(async_client.close())


def transfers(programs: Path, rounds: int) -> list[bool]:
    rounds = min(rounds, MOST_ROUNDS)
    met = []
    with serving(programs / "pinfold") as daemon:
        source = daemon.home / "source"
        source.write_bytes(os.urandom(FILE_BYTES))
        for where, workspace in {
            "a scratch workspace": None,
            "a host's folder": daemon.folder("work"),
        }.items():
            times = measure(daemon.home / "socket", source, workspace, rounds)
            print(f"\n{FILE_BYTES >> 20} MiB in {where}, {rounds} rounds: median")
            for name, milliseconds in times.items():
                print(f"  {name:<40} {milliseconds:7.1f} ms {FILE_BYTES / milliseconds / 1000:7.0f} MB/s")
            met += [
                floor(f"{name} in {where} / the rate of cp", times["cp"] / milliseconds, LEAST_SHARE)
                for name, milliseconds in times.items()
                if name not in ("cp", HASH)
            ]
    return met
