"""What the log costs a command, and what verifying it takes."""

from __future__ import annotations

import functools
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from daemon import serving
from measure import medians, target


def log_overhead(programs: Path, rounds: int) -> list[bool]:
    with tempfile.TemporaryDirectory(prefix="pinfold-bench-") as name:
        logged, unlogged = (Path(shutil.copytree(programs, Path(name, kind))) for kind in ("log", "no-log"))
        shutil.copy(programs.parent / "bench/supervisor-without-log", unlogged / "pinfold-supervisor")
        with serving(logged / "pinfold") as first, serving(unlogged / "pinfold") as second:
            jobs: dict[str, Callable[[], object]] = {
                label: functools.partial(
                    daemon.run_in, sandbox=daemon.call("sandbox.create")["sandbox"], argv=["/bin/true"]
                )
                for label, daemon in (("with the log", first), ("without", second))
            }
            met = []
            for pause in (0, 0.03):
                times = medians(jobs, rounds * (1 if pause else 10), pause)
                met.append(
                    target(
                        "lasting command with the log / without",
                        times["with the log"] / times["without"],
                        1.1,
                    )
                )
    return met


def seconds_to_find_nothing(pinfold: str, state: str) -> float:
    start = time.perf_counter()
    subprocess.run(
        [pinfold, "audit", "list", "--since", "2999-01-01", "--json", "--state-dir", state], check=True
    )
    return time.perf_counter() - start


def verification(programs: Path, _rounds: int) -> list[bool]:
    pinfold = str(programs / "pinfold")
    with tempfile.TemporaryDirectory(prefix="pinfold-bench-", dir="/var/tmp") as state:
        subprocess.run(
            [pinfold, "run", "--state-dir", state, "--no-workspace", "-n", "--", "true"], check=True
        )
        subprocess.run([programs.parent / "bench/fill-log", state, "1000000"], check=True)
        size = sum(file.stat().st_size for file in Path(state, "audit").glob("*.jsonl"))
        print(f"\n{size >> 20} MiB of log", flush=True)
        # A child's peak starts at its parent's, so a small process stands between.
        peak = Path(state, "peak")
        start = time.perf_counter()
        subprocess.run(
            ["/usr/bin/time", "-f", "%M", "-o", peak, pinfold, "audit", "verify", "--state-dir", state],
            check=True,
        )
        seconds = time.perf_counter() - start
        peak_kib = int(peak.read_text())
        searches = [seconds_to_find_nothing(pinfold, state)]
        with subprocess.Popen(
            [pinfold, "serve", "--state-dir", state, "--socket", f"{state}/socket"]
        ) as daemon:
            while len(list(Path(state, "audit").glob("*.jsonl"))) > 2:
                time.sleep(0.1)
            daemon.terminate()
        print(
            f"{sum(file.stat().st_size for file in Path(state, 'audit').glob('*.jsonl*')) >> 20} MiB"
            " once compressed"
        )
        searches.append(seconds_to_find_nothing(pinfold, state))
    return [
        target("seconds for --since to find nothing in them, plain or compressed", max(searches), 0.5),
        target("seconds to verify a million records", seconds, 20),
        target("MiB to verify them, at most", peak_kib / 1024, 64),
    ]
