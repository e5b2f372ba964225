"""Timing, and the comparison with a target."""

from __future__ import annotations

import os
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path

WARM_UP_ROUNDS = 10


def spawn(*argv: str) -> None:
    if os.waitpid(os.posix_spawn(argv[0], argv, {}), 0)[1] != 0:
        raise RuntimeError(f"{argv[0]} failed")


def medians(jobs: dict[str, Callable[[], object]], rounds: int, pause: float) -> dict[str, float]:
    """Times each job once a round. The order is shuffled, as each pays for the clean-up of the one before."""
    samples: dict[str, list[float]] = {name: [] for name in jobs}
    order = random.Random(1)
    for _ in range(WARM_UP_ROUNDS + rounds):
        for name in order.sample(list(jobs), len(jobs)):
            time.sleep(pause)
            start = time.perf_counter()
            jobs[name]()
            samples[name].append((time.perf_counter() - start) * 1000)
    print(f"\n{rounds} rounds, {f'{pause * 1000:.0f} ms pauses' if pause else 'back to back'}: median, p99")
    kept = {name: times[WARM_UP_ROUNDS:] for name, times in samples.items()}
    for name, times in kept.items():
        p99 = statistics.quantiles(times, n=100, method="inclusive")[98]
        print(f"  {name:<36} {statistics.median(times):7.2f} ms {p99:7.2f} ms")
    return {name: statistics.median(times) for name, times in kept.items()}


def target(what: str, value: float, most: float) -> bool:
    print(f"{'met   ' if value <= most else 'MISSED'} {what}: {value:.3g} (at most {most:g})")
    return value <= most


def mebibytes(pid: int, field: str) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) / 1024
