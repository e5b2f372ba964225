"""Measures Pinfold beside its peers, interleaved in one run. Exits with 1 if a target is missed."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import fresh
import idle
import interpreters
import lasting
import layers
import rates
import reach
from chart import chart
from disk import disk
from egress import egress
from floods import floods
from footprint import footprint
from log import log_overhead, verification
from measure import with_pauses
from neighbours import bulk, neighbours
from recording import patterns, recording
from scaling import scaling
from tools import tool_calls
from transfers import transfers

from images import images

# These take a number of rounds.
PARTS: dict[str, Callable[[Path, int], list[bool]]] = {
    "fresh": fresh.plain,
    "peers": fresh.beside_peers,
    "engines": fresh.beside_engines,
    "allow-list": fresh.with_allow_list,
    "image": fresh.with_image,
    "staged": fresh.staged,
    "repository": fresh.large_repository,
    "cli": fresh.command_line,
    "guard": fresh.guard,
    "lasting": lasting.sandbox,
    "container": lasting.container,
    "exec-api": lasting.beside_exec_api,
    "python": interpreters.python,
    "numpy": interpreters.numpy,
    "node": interpreters.node,
    "burst": rates.burst,
    "transfers": transfers,
    "idle-memory": idle.memory,
    "idle-cpu": idle.cpu,
    "many": idle.many,
    "tools": tool_calls,
    "floods": floods,
    "neighbours": neighbours,
    "bulk": bulk,
    "egress": egress,
    "snapshots": layers.snapshots,
    "changes": layers.changes,
    "forks": layers.forks,
    "images": images,
    "disk": disk,
    "scaling": scaling,
    "footprint": footprint,
    "log": log_overhead,
    "verify": verification,
    "record": recording,
    "patterns": patterns,
    "gateway": reach.gateway,
    "pool": reach.pool,
}
# These take a number of seconds for each rate.
RATES: dict[str, Callable[[Path, float], list[bool]]] = {
    "sustained": rates.sustained,
    "costs": rates.costs,
    "peer-rates": rates.beside_peers,
    "python-rate": interpreters.python_rate,
    "numpy-rate": interpreters.numpy_rate,
}
# `--only headline` picks these.
HEADLINE = [
    *("fresh", "peers", "engines", "allow-list", "image", "staged", "repository", "lasting", "container"),
    *("python", "burst", "transfers", "idle-memory", "idle-cpu", *RATES),
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", required=True, type=Path, help="the build's bin folder")
    parser.add_argument("--rounds", type=int, default=150)
    parser.add_argument("--seconds", type=float, default=5, help="how long each rate is measured")
    parser.add_argument("--only", action="append", choices=[*PARTS, *RATES, "headline"])
    parser.add_argument("--chart", type=Path, help="also draw this SVG file")
    options = parser.parse_args()
    programs = options.programs.resolve()
    met = []
    for choice in options.only or [*RATES, *PARTS]:
        for name in HEADLINE if choice == "headline" else [choice]:
            print(f"\n== {name}", flush=True)
            met += (
                RATES[name](programs, options.seconds)
                if name in RATES
                else PARTS[name](programs, options.rounds)
            )
    if options.chart:
        options.chart.write_text(chart(with_pauses))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
