"""Fans a batch of jobs out over a Ray cluster, with one Pinfold daemon on each node.

Ray chooses the node, and Pinfold confines the job. Each node needs the `pinfold` package. With $RAY_ADDRESS
this joins that cluster; without, it starts one on this machine.
"""

import os
from collections import deque
from typing import Any

if "RAY_ADDRESS" not in os.environ:
    # Despite its name, this is what keeps Ray to loopback on Linux too. Ray reads it as it is imported.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import pinfold

JOBS = [f"echo $(({number} * {number}))" for number in range(8)] + ["exit 3"]


class Node:
    """Its client uses the node's daemon, or starts one that its jobs share and that ends with the actor."""

    def __init__(self) -> None:
        self.client = pinfold.AsyncClient()

    async def run(self, command: str) -> pinfold.ExecResult:
        return await self.client.exec(command, timeout_seconds=60, labels={"agent": "ray"})


def run_all(jobs: list[str]) -> dict[int, tuple[str, pinfold.ExecResult]]:
    """Keeps as many jobs on each node as it has CPUs, so that a faster node gets more of them."""
    free: list[tuple[str, Any]] = []
    for node in ray.nodes():  # type: ignore[no-untyped-call]
        if node["Alive"] and (cpus := int(node["Resources"].get("CPU", 0))):
            here = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            actor = ray.remote(Node).options(num_cpus=0, scheduling_strategy=here).remote()
            free += [(node["NodeID"], actor)] * cpus
    if not free:
        raise SystemExit("no node has a CPU")
    waiting = deque(enumerate(jobs))
    running: dict[Any, tuple[int, str, Any]] = {}
    results = {}
    while waiting or running:
        while waiting and free:
            (index, command), (node_id, actor) = waiting.popleft(), free.pop()
            running[actor.run.remote(command)] = (index, node_id, actor)
        [done], _ = ray.wait(list(running))
        index, node_id, actor = running.pop(done)
        results[index] = (node_id, ray.get(done))
        free.append((node_id, actor))
    return results


def main() -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if "RAY_ADDRESS" in os.environ:
        ray.init()
    else:
        ray.init("local", include_dashboard=False)
    try:
        for index, (node_id, result) in sorted(run_all(JOBS).items()):
            print(node_id[:8], index, result.status, result.exit_code, result.stdout.text.strip())
    finally:
        ray.shutdown()


if __name__ == "__main__":
    main()
