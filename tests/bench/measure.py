"""Timing, and the comparison with a target."""

from __future__ import annotations

import contextlib
import os
import random
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

WARM_UP_ROUNDS = 10
PAUSE = 0.03
Call = Callable[[], object]


@dataclass(frozen=True)
class Prepared:
    """A job whose every call needs a set-up and a clean-up, which are not timed."""

    ready: Callable[[], contextlib.AbstractContextManager[Call]]


@dataclass(frozen=True)
class TimedElsewhere:
    """A job that another process pauses for and times."""

    milliseconds_after: Callable[[float], float]


Runnable = Call | Prepared
Job = Runnable | TimedElsewhere
Jobs = dict[str, Job]

# Every median with pauses, for the chart.
with_pauses: dict[str, float] = {}


def start(*argv: str, env: Mapping[str, str] | None = None) -> int:
    no_input = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
    return os.posix_spawn(argv[0], argv, env or {}, file_actions=no_input)


def spawn(*argv: str, env: Mapping[str, str] | None = None) -> None:
    if os.waitpid(start(*argv, env=env), 0)[1] != 0:
        raise RuntimeError(f"{argv[0]} failed")


def p99(times: list[float]) -> float:
    return statistics.quantiles(times, n=100, method="inclusive")[98]


def ready(job: Runnable) -> contextlib.AbstractContextManager[Call]:
    return job.ready() if isinstance(job, Prepared) else contextlib.nullcontext(job)


def timed(job: Job, pause: float) -> tuple[float, object]:
    if isinstance(job, TimedElsewhere):
        return job.milliseconds_after(pause), None
    with ready(job) as call:
        time.sleep(pause)
        began = time.perf_counter()
        result = call()
        return (time.perf_counter() - began) * 1000, result


def missed_the_stock(result: object) -> bool:
    """Only a lasting sandbox has a generation, and its commands have no use for the stock."""
    return isinstance(result, dict) and not result.get("generation") and not result.get("stock")


def medians(
    jobs: Mapping[str, Job], rounds: int, pause: float, warm_up_rounds: int = WARM_UP_ROUNDS
) -> dict[str, float]:
    """Times each job once a round. The order is shuffled, as each pays for the clean-up of the one before."""
    rounds = max(rounds, 2)
    samples: dict[str, list[float]] = {name: [] for name in jobs}
    misses = dict.fromkeys(jobs, 0)
    order = random.Random(1)
    for number in range(-warm_up_rounds, rounds):
        for name in order.sample(list(jobs), len(jobs)):
            milliseconds, result = timed(jobs[name], pause)
            if number >= 0:
                samples[name].append(milliseconds)
                misses[name] += missed_the_stock(result)
    print(f"\n{rounds} rounds, {f'{pause * 1000:.0f} ms pauses' if pause else 'back to back'}: median, p99")
    found = {name: statistics.median(times) for name, times in samples.items()}
    for name, times in samples.items():
        note = f"  {misses[name]} not from stock" if misses[name] else ""
        print(f"  {name:<40} {found[name]:7.2f} ms {p99(times):7.2f} ms{note}")
    if pause == PAUSE:
        with_pauses.update(found | with_pauses)
    return found


def report(what: str, value: float, met: bool, must: str, aim: float | None) -> bool:
    hope = "" if aim is None else f"; the aim is {aim:g}"
    print(f"{'met   ' if met else 'MISSED'} {what}: {value:.3g} ({must}{hope})")
    return met


def target(what: str, value: float, most: float, aim: float | None = None) -> bool:
    return report(what, value, value <= most, f"at most {most:g}", aim)


def floor(what: str, value: float, least: float, aim: float | None = None) -> bool:
    return report(what, value, value >= least, f"at least {least:g}", aim)


def mebibytes(pid: int, field: str) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) / 1024
