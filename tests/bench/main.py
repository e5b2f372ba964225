"""Measures Pinfold beside its peers, interleaved in one run. Exits with 1 if a target is missed."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import latency
import layers
import load
from chart import chart
from disk import disk
from egress import egress
from footprint import footprint
from log import log_overhead, verification
from measure import with_pauses
from neighbours import bulk, neighbours
from scaling import scaling
from tools import tool_calls

PARTS: dict[str, Callable[[Path, int], list[bool]]] = {
    "fresh": latency.fresh,
    "lasting": latency.lasting,
    "guard": latency.guard,
    "code": latency.code,
    "tools": tool_calls,
    "sustained": load.sustained,
    "floods": load.floods,
    "neighbours": neighbours,
    "bulk": bulk,
    "many": load.many,
    "egress": egress,
    "snapshots": layers.snapshots,
    "changes": layers.changes,
    "forks": layers.forks,
    "disk": disk,
    "scaling": scaling,
    "footprint": footprint,
    "log": log_overhead,
    "verify": verification,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", required=True, type=Path, help="the build's bin folder")
    parser.add_argument("--rounds", type=int, default=150)
    parser.add_argument("--only", action="append", choices=PARTS)
    parser.add_argument("--chart", type=Path, help="also draw this SVG file")
    options = parser.parse_args()
    programs = options.programs.resolve()
    met = [ok for name in options.only or PARTS for ok in PARTS[name](programs, options.rounds)]
    if options.chart:
        options.chart.write_text(chart(with_pauses))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
