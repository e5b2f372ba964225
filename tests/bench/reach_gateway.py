"""reach_gateway.py ROUNDS FOLDER: the unmodified E2B client, through a gateway on loopback."""

from __future__ import annotations

import contextlib
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from e2b import Sandbox
from measure import PAUSE, Call, Prepared, floor, mebibytes, medians, target

IDLE_SANDBOXES = 1000
DOCKER_RUN = ["docker", "run", "--rm", "--network", "none", "pinfold-base:local", "true"]


@contextlib.contextmanager
def create_and_run() -> Iterator[Call]:
    made = []

    def call() -> None:
        made.append(Sandbox.create())
        made[0].commands.run("true")

    yield call
    made[0].kill()


def available_mebibytes() -> float:
    lines = Path("/proc/meminfo").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("MemAvailable:")) / 1024


def measure(rounds: int, gateway: int) -> list[bool]:
    with Sandbox.create() as lasting:
        found = medians(
            {
                "E2B: create and a first command": Prepared(create_and_run),
                "E2B: a further command": lambda: lasting.commands.run("true"),
                "docker run": lambda: subprocess.run(DOCKER_RUN, check=True),
            },
            min(rounds, 40),
            PAUSE,
            warm_up_rounds=3,
        )
    met = [
        target(
            "create and a first command / docker run",
            found["E2B: create and a first command"] / found["docker run"],
            0.1,
        )
    ]
    before, began = available_mebibytes(), time.monotonic()
    idle = [Sandbox.create(timeout=3600) for _ in range(IDLE_SANDBOXES)]
    seconds, each = time.monotonic() - began, (before - available_mebibytes()) / IDLE_SANDBOXES
    print(f"made in {seconds:.0f} s; {each:.1f} MiB of the machine's memory each, the client's included")
    print(f"the gateway holds {mebibytes(gateway, 'VmRSS'):.0f} MiB")
    time.sleep(10)
    answering = sum(sandbox.commands.run("echo hi").stdout == "hi\n" for sandbox in idle)
    for sandbox in idle:
        sandbox.kill()
    return [
        *met,
        floor(
            f"percent of {IDLE_SANDBOXES} idle sandboxes that answer", 100 * answering / IDLE_SANDBOXES, 100
        ),
    ]


def main() -> int:
    key = f"e2b_{secrets.token_hex(20)}"
    argv = [
        sys.executable,
        "-m",
        "pinfold.gateway",
        "--listen",
        "127.0.0.1:0",
        "--state",
        f"{sys.argv[2]}/gateway",
    ]
    with subprocess.Popen(
        argv, env={**os.environ, "PINFOLD_GATEWAY_KEY": key}, stderr=subprocess.PIPE, text=True
    ) as gateway:
        try:
            assert gateway.stderr
            url = gateway.stderr.readline().split()[-1]
            os.environ.update(E2B_API_KEY=key, E2B_API_URL=url, E2B_SANDBOX_URL=url)
            return 0 if all(measure(int(sys.argv[1]), gateway.pid)) else 1
        finally:
            gateway.terminate()


if __name__ == "__main__":
    sys.exit(main())
