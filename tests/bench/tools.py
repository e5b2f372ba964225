"""A tool call's round trip, beside the least that two Python processes need for one."""

from __future__ import annotations

import json
import statistics
import subprocess
from pathlib import Path

from daemon import serving
from measure import target

TIMING = """
import time
times = []
for _ in range(1000):
    start = time.perf_counter()
    assert echo({"location": "Beijing"}) == {"location": "Beijing"}
    times.append(time.perf_counter() - start)
"""
BARE = """
import json, os, socket
ours, theirs = socket.socketpair()
if os.fork() == 0:
    ours.close()
    for line in theirs.makefile("rb"):
        theirs.sendall(json.dumps(json.loads(line)).encode() + b"\\n")
    os._exit(0)
lines = ours.makefile("rb")
def echo(arguments):
    ours.sendall(json.dumps(arguments).encode() + b"\\n")
    return json.loads(lines.readline())
"""


def tool_calls(programs: Path, rounds: int) -> list[bool]:
    with serving(programs / "pinfold") as daemon:
        commands = {
            "bare round trip": ["/usr/bin/python3", "-c", f"{BARE}{TIMING}print(times)"],
            "tool call": [
                str(programs.parent / "bench/tool-calls"),
                str(daemon.home / "socket"),
                f"{TIMING}return times",
            ],
        }
        samples: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(max(rounds // 10, 1)):
            for name, command in commands.items():
                samples[name] += json.loads(subprocess.check_output(command))
    print(f"\n{len(samples['tool call'])} calls each: median, p99")
    for name, times in samples.items():
        p99 = statistics.quantiles(times, n=100)[98]
        print(f"  {name:<36} {statistics.median(times) * 1e6:7.1f} us {p99 * 1e6:7.1f} us")
    bare, ours = map(statistics.median, samples.values())
    return [target("tool call / bare round trip", ours / bare, 5)]
