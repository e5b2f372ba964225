"""Ten times the input, and the refusal of too much."""

from __future__ import annotations

import contextlib
import functools
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from daemon import Daemon, serving
from measure import target
from tasks import own_env

POLICY = """[profiles.p]
callers = "$self"
execute = "allow"
rules = [{ prefix = "git push", action = "confirm" }]
[audit]
redact = ["sk-[a-z]+"]
"""
# From a size to a request; and the larger size, which is near its bound where there is one.
REQUESTS: dict[str, tuple[Callable[[int], dict[str, Any]], int]] = {
    "lines of shell text": (lambda size: {"command": ": a b\n" * size}, 150_000),
    "arguments": (lambda size: {"argv": ["true", *["a"] * size]}, 100_000),
    "variables": (lambda size: {"argv": ["true"], "env": {f"V{n}": "" for n in range(size)}}, 50_000),
    "bytes of stdin": (lambda size: {"argv": ["wc"], "stdin": "a" * size}, 15_000_000),
    "bytes of output": (lambda size: {"command": f"head -c {size} /dev/zero"}, 500_000_000),
    "redraws of a line": (
        lambda size: {"command": f"yes 'a\033[K' | head -n {size} | tr '\\n' '\\r'"},
        100_000,
    ),
    "tools": (lambda size: {"code": "", "tools": [{"name": f"t{n}"} for n in range(size)]}, 500),
}
TOO_MUCH: dict[str, dict[str, Any]] = {
    "a line": {"argv": ["wc"], "stdin": "a" * 17_000_000},
    "values": {"argv": ["true", *["a"] * 300_000]},
    "depth": {"argv": json.loads("[" * 100 + "]" * 100)},
    "tools": {"code": "", "tools": [{"name": f"t{n}"} for n in range(513)]},
}


def best(job: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def at_once(daemon: Daemon, sandbox: str, count: int) -> None:
    commands = [{"sandbox": sandbox, "argv": ["true"], "env": own_env()} for _ in range(count)]
    calls = [{"jsonrpc": "2.0", "id": n, "method": "exec", "params": each} for n, each in enumerate(commands)]
    daemon.socket.sendall("".join(json.dumps(call) + "\n" for call in calls).encode())
    if any("error" in json.loads(daemon.lines.readline()) for _ in range(count)):
        raise RuntimeError("a queued command was refused")


def lend_on(daemon: Daemon, count: int) -> None:
    handle = first = daemon.call("sandbox.create")["sandbox"]
    for _ in range(count):
        handle = daemon.call("sandbox.borrow", sandbox=handle)["sandbox"]
    daemon.call("sandbox.close", sandbox=first)


def refused(daemon: Daemon, params: dict[str, Any]) -> None:
    with contextlib.suppress(RuntimeError):
        daemon.call("exec", **params)
        raise AssertionError("it was not refused")


def scaling(programs: Path, _rounds: int) -> list[bool]:
    print("\nten times the input")
    with serving(programs / "pinfold", policy=POLICY) as daemon:
        sandbox = daemon.call("sandbox.create")["sandbox"]
        pairs = {
            f"{size:,} {name}": [
                functools.partial(daemon.run_in, sandbox=sandbox, **make(n)) for n in (size // 10, size)
            ]
            for name, (make, size) in REQUESTS.items()
        }
        pairs["1,000 queued commands"] = [functools.partial(at_once, daemon, sandbox, n) for n in (100, 1000)]
        pairs["7,000 handles"] = [functools.partial(lend_on, daemon, n) for n in (700, 7000)]
        met = [
            target(f"{name} / a tenth", best(large) / best(small), 15)
            for name, (small, large) in pairs.items()
        ]
        largest = best(pairs["15,000,000 bytes of stdin"][1])
        for name, params in TOO_MUCH.items():
            met.append(
                target(
                    f"refusing too much ({name}) / the largest request",
                    best(functools.partial(refused, daemon, params)) / largest,
                    1.5,
                )
            )
    return met
