"""Clients that repeat a job without pauses: their rate, and the CPU time that each request takes."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from measure import Runnable, ready, timed

# Of the time that is measured. It lets the stock grow, and templates be made.
WARM_UP_SHARE = 0.3
CPU_SECONDS = 1
# Long enough for the stock to refill, and for the kernel to free what has ended.
SETTLE_SECONDS = 0.3


class Throughput(NamedTuple):
    per_second: float
    cpu_milliseconds: float


def busy_seconds() -> float:
    """Of the whole machine, so that the client, the stock and the kernel's own clean-up all count."""
    user, nice, system, _idle, _waiting, *interrupts = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + sum(interrupts)) / os.sysconf("SC_CLK_TCK")


def expected_requests(job: Runnable, seconds: float) -> int:
    """Warms the job up. Its fastest request is the guide, as the first ones may start cold."""
    end = time.monotonic() + WARM_UP_SHARE * seconds
    times = [timed(job, 0)[0] for _ in range(3)]
    while time.monotonic() < end:
        times.append(timed(job, 0)[0])
    return int(seconds * 1000 / min(times)) + 1


def throughput(make_job: Callable[[], Runnable], clients: int, seconds: float) -> Throughput:
    """Each client is a process with a job of its own. All workspaces are made first, and removed last."""
    context = multiprocessing.get_context("fork")
    step = context.Barrier(clients + 1)
    counts, spans = context.Array("i", clients), context.Array("d", clients)
    ran_out = context.RawValue("b", 0)

    def client(index: int) -> None:
        try:
            with contextlib.ExitStack() as stack:
                job = make_job()
                calls = [stack.enter_context(ready(job)) for _ in range(expected_requests(job, seconds) + 1)]
                step.wait()
                step.wait()
                start, count = time.monotonic(), 0
                while time.monotonic() < start + seconds and not ran_out.value:
                    calls[count]()
                    count += 1
                    if count == len(calls):
                        ran_out.value = 1
                counts[index], spans[index] = count, time.monotonic() - start
                step.wait()
                step.wait()
        except BaseException:
            step.abort()
            raise

    processes = [context.Process(target=client, args=[index]) for index in range(clients)]
    for process in processes:
        process.start()
    try:
        step.wait()  # The clients are prepared.
        time.sleep(SETTLE_SECONDS)
        before = busy_seconds()
        step.wait()  # They start.
        step.wait()  # They have finished.
        time.sleep(SETTLE_SECONDS)
        busy = busy_seconds() - before
        step.wait()  # They may clean up.
    finally:
        for process in processes:
            process.join()
    rate = sum(count / span for count, span in zip(counts[:], spans[:], strict=True))
    return Throughput(rate, busy * 1000 / sum(counts[:]))


def cpu_milliseconds(job: Runnable) -> float:
    """The one client borrows the job's connection, which this process leaves alone meanwhile."""
    return throughput(lambda: job, 1, CPU_SECONDS).cpu_milliseconds


def show_cpu(jobs: Mapping[str, Runnable]) -> None:
    print("\nCPU time for each request, back to back")
    for name, job in jobs.items():
        print(f"  {name:<40} {cpu_milliseconds(job):7.2f} ms")
