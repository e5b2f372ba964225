"""Fans a batch of jobs out over a Ray cluster. Ray chooses each job's node, and Pinfold confines it there.

Each node needs the `pinfold` package. With $RAY_ADDRESS this joins that cluster; without, it starts one on
this machine.
"""

import asyncio
import os

if "RAY_ADDRESS" not in os.environ:
    # Despite its name, this is what keeps Ray to loopback on Linux too. Ray reads it as it is imported.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

import ray

from pinfold.pool import AsyncPool

JOBS = [f"echo $(({number} * {number}))" for number in range(8)] + ["exit 3"]


async def main() -> None:
    async with AsyncPool() as pool:
        results = await asyncio.gather(*(pool.exec(job, timeout_seconds=60) for job in JOBS))
    for index, result in enumerate(results):
        print("job", index, result.status, result.exit_code, result.stdout.text.strip())


os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
if "RAY_ADDRESS" in os.environ:
    ray.init()
else:
    ray.init("local", include_dashboard=False)
asyncio.run(main())
ray.shutdown()
