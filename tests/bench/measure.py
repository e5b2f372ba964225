"""Timing, and the comparison with a target."""

from __future__ import annotations

import os
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path

WARM_UP_ROUNDS = 10
PAUSE = 0.03
Jobs = dict[str, Callable[[], object]]

# Every median with pauses, for the chart.
with_pauses: dict[str, float] = {}


def spawn(*argv: str) -> None:
    no_input = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
    if os.waitpid(os.posix_spawn(argv[0], argv, {}, file_actions=no_input), 0)[1] != 0:
        raise RuntimeError(f"{argv[0]} failed")


def p99(times: list[float]) -> float:
    return statistics.quantiles(times, n=100, method="inclusive")[98]


def timed(job: Callable[[], object], pause: float) -> tuple[float, object]:
    time.sleep(pause)
    start = time.perf_counter()
    result = job()
    return (time.perf_counter() - start) * 1000, result


def medians(jobs: Jobs, rounds: int, pause: float) -> dict[str, float]:
    """Times each job once a round. The order is shuffled, as each pays for the clean-up of the one before."""
    samples: dict[str, list[float]] = {name: [] for name in jobs}
    stocked = dict.fromkeys(jobs, 0)
    order = random.Random(1)
    for number in range(-WARM_UP_ROUNDS, rounds):
        for name in order.sample(list(jobs), len(jobs)):
            milliseconds, result = timed(jobs[name], pause)
            if number >= 0:
                samples[name].append(milliseconds)
                stocked[name] += isinstance(result, dict) and result.get("stock") is not None
    print(f"\n{rounds} rounds, {f'{pause * 1000:.0f} ms pauses' if pause else 'back to back'}: median, p99")
    found = {name: statistics.median(times) for name, times in samples.items()}
    for name, times in samples.items():
        misses = f"  {rounds - stocked[name]} not from stock" if stocked[name] else ""
        print(f"  {name:<40} {found[name]:7.2f} ms {p99(times):7.2f} ms{misses}")
    if pause:
        with_pauses.update(found | with_pauses)
    return found


def busy_seconds() -> float:
    user, nice, system, _idle, _waiting, *interrupts = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + sum(interrupts)) / os.sysconf("SC_CLK_TCK")


def show_cpu(jobs: Jobs) -> None:
    """Of the whole machine, so that the client, the stock and the kernel's own clean-up all count."""
    print("\nCPU time for each request, back to back")
    for name, job in jobs.items():
        time.sleep(0.5)
        before, end, count = busy_seconds(), time.monotonic() + 2, 0
        while time.monotonic() < end:
            job()
            count += 1
        time.sleep(0.5)
        print(f"  {name:<40} {(busy_seconds() - before) * 1000 / count:7.2f} ms")


def target(what: str, value: float, most: float) -> bool:
    print(f"{'met   ' if value <= most else 'MISSED'} {what}: {value:.3g} (at most {most:g})")
    return value <= most


def floor(what: str, value: float, least: float) -> bool:
    print(f"{'met   ' if value >= least else 'MISSED'} {what}: {value:.3g} (at least {least:g})")
    return value >= least


def mebibytes(pid: int, field: str) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) / 1024
