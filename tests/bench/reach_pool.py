"""reach_pool.py ROUNDS FOLDER: what a pool adds to a client's call, on a Ray cluster of one node."""

from __future__ import annotations

import os
import sys
from typing import Any

import ray
from measure import Jobs, medians, target

import pinfold
from pinfold.pool import Pool


class Bare:
    def call(self) -> None:
        return


class Echo:
    """It is what a pool of one's own would have at the least: an actor that can hold many calls."""

    def __init__(self, result: object) -> None:
        self._result = result

    async def call(self, _request: object) -> object:
        return self._result


def main() -> int:
    os.environ.update(RAY_TMPDIR=sys.argv[2], RAY_USAGE_STATS_ENABLED="0")
    ray.init("local", include_dashboard=False, log_to_driver=False)
    plain: Any = ray.remote(Bare).options(num_cpus=0).remote()
    concurrent: Any = ray.remote(Echo).options(num_cpus=0).remote(pinfold.run(["true"]).raw)
    with (
        pinfold.Client() as client,
        Pool() as pool,
        pinfold.Sandbox(client=client) as near,
        pinfold.Sandbox(client=pool) as far,
    ):
        jobs: Jobs = {
            "a bare actor call": lambda: ray.get(plain.call.remote()),
            "one with a request and a result": lambda: bool(
                ray.get(concurrent.call.remote({"argv": ["true"]}))
            ),
            "client: fresh": lambda: client.exec(["true"]).check(),
            "pool: fresh": lambda: pool.exec(["true"]).check(),
            "client: lasting": lambda: near.exec(["true"]).check(),
            "pool: lasting": lambda: far.exec(["true"]).check(),
        }
        found = medians(jobs, int(sys.argv[1]), 0.01)
    ray.shutdown()
    added = {kind: found[f"pool: {kind}"] - found[f"client: {kind}"] for kind in ("fresh", "lasting")}
    met = [
        target(f"added to a {kind} command / a bare actor call", time / found["a bare actor call"], 1.5)
        for kind, time in added.items()
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
