"""Floods of output: the rate of capture, and what they do to a small command."""

from __future__ import annotations

import functools
import os
import signal
import statistics
import subprocess
from pathlib import Path

from daemon import serving
from measure import floor, p99, spawn, target, timed
from tasks import new_task

GIBIBYTE = "head -c 1073741824 /dev/zero"


def floods(programs: Path, rounds: int) -> list[bool]:
    with serving(programs / "pinfold") as daemon:
        piped = functools.partial(spawn, "/bin/sh", "-c", f"{GIBIBYTE} | openssl dgst -sha256 >/dev/null")
        pairs = [(timed(piped, 0)[0], timed(daemon.fresh(command=GIBIBYTE), 0)[0]) for _ in range(5)]
        theirs, ours = (statistics.median(times) for times in zip(*pairs, strict=True))
        print(f"\n1 GiB: to openssl {theirs:.0f} ms, captured {ours:.0f} ms")
        met = [floor("the rate of capture / of openssl", theirs / ours, 0.7)]

        small = functools.partial(
            daemon.run_in, sandbox=daemon.call("sandbox.create")["sandbox"], argv=["/bin/true"]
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
            with new_task() as task:
                flooder.send("exec", argv=["cat", "/dev/zero"], **task.params())
                samples["inside"] += [timed(small, 0.002)[0] for _ in range(rounds)]
                flooder.close()
        outside, inside = map(p99, samples.values())
        print(f"p99 of a small command: beside a flood outside {outside:.2f} ms, inside {inside:.2f} ms")
    return [*met, target("p99 beside a flood inside / outside", inside / outside, 5)]
