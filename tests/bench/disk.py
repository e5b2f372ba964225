"""How far a fast writer gets past `disk_bytes` and the free-space floor, and what watching costs."""

from __future__ import annotations

import functools
import os
import statistics
import subprocess
import time
from pathlib import Path

from daemon import Daemon, serving
from measure import target
from tasks import empty, new_task, own_env

MIB = 1 << 20
ROUNDS = 5
QUIET_SECONDS = 10
# Each is bounded by itself.
WRITERS = {
    "one file": "dd if=/dev/zero of=new/f bs=1M count=3000",
    "files of 64 KiB": "head -c 3000M /dev/zero | split -a 5 -b 64K - new/f",
    "fallocate, 64 MiB at a time": "for n in $(seq 48); do fallocate -l 64M new/$n; done",
}
MANY_FILES = "for d in $(seq 100); do mkdir $d; (cd $d; seq 1000 | xargs touch); done"
MANY_FILES_MIB = 100_000 * 4096 / MIB


def create(daemon: Daemon, mebibytes: int, prepare: str) -> str:
    box = str(daemon.call("sandbox.create", limits={"disk_bytes": mebibytes * MIB})["sandbox"])
    daemon.run_in(sandbox=box, command=prepare, timeout_seconds=600)
    return box


def show(what: str, values: list[float]) -> None:
    print(f"  {what:<60} {statistics.median(values):6.0f} {max(values):6.0f}")


def overshoot(daemon: Daemon, what: str, box: str, room: float, writer: str) -> None:
    """`room` is what the sandbox has left. The pause lets the meter slow down, which is the worst case."""
    beyond = []
    for _ in range(ROUNDS):
        result = daemon.call(
            "exec", sandbox=box, env=own_env(), command=f"mkdir new; sleep 1; {WRITERS[writer]}"
        )
        if result["limits_hit"] != ["disk"]:
            raise RuntimeError(result["body"])
        size = daemon.run_in(sandbox=box, command="du -sm new | cut -f1; rm -r new")["stdout"]["text"]
        beyond.append(int(size) - room)
    show(f"{what}: {writer}", beyond)


def daemons_cpu_seconds(daemon: Daemon) -> float:
    """With the launcher's children that have ended, as each meter has once the sandbox is idle."""
    time.sleep(1)
    stats = [Path(f"/proc/{pid}/stat").read_text() for pid in daemon.processes().values()]
    ticks = sum(int(field) for stat in stats for field in stat.rpartition(")")[2].split()[11:15])
    return ticks / os.sysconf("SC_CLK_TCK")


def quiet_share(daemon: Daemon, box: str) -> float:
    before = daemons_cpu_seconds(daemon)
    daemon.run_in(sandbox=box, command=f"sleep {QUIET_SECONDS}")
    return (daemons_cpu_seconds(daemon) - before) / QUIET_SECONDS


def past_the_floor(daemon: Daemon, mebibytes: int) -> None:
    folder = daemon.folder(f"disk-{mebibytes}")
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={mebibytes}m", "none", folder], check=True)
    try:
        below = []
        for _ in range(ROUNDS):
            with new_task(functools.partial(empty, folder)) as task:
                # A tmpfs counts as the writer's memory, and a lower limit on that would stop it first.
                asked: dict[str, object] = task.params() | {"limits": {}}
                daemon.call("exec", command=f"mkdir new; {WRITERS['one file']}", **asked)
                room = os.statvfs(folder)
            below.append(mebibytes / 20 - room.f_bavail * room.f_frsize / MIB)
        show(f"the floor of {mebibytes / 20:.0f} MiB on a tmpfs of {mebibytes} MiB: one file", below)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def disk(programs: Path, _rounds: int) -> list[bool]:
    print(f"\nMiB past the limit, of {ROUNDS} rounds: median, most")
    with serving(programs / "pinfold") as daemon:
        small = create(daemon, 64, "true")
        for writer in WRITERS:
            overshoot(daemon, "64 MiB", small, 64, writer)
        overshoot(daemon, "10 GiB", create(daemon, 10240, "fallocate -l 9728M full"), 512, "one file")
        crowded = create(daemon, 1024, MANY_FILES)
        overshoot(daemon, "1 GiB, with 100,000 files", crowded, 1024 - MANY_FILES_MIB, "one file")
        if os.geteuid() == 0:
            for mebibytes in (256, 1024):
                past_the_floor(daemon, mebibytes)
        shares = {
            "100,000 files under 10 GiB": quiet_share(daemon, create(daemon, 10240, MANY_FILES)),
            "100,000 files under 1 GiB": quiet_share(daemon, crowded),
            "no files under 64 MiB": quiet_share(daemon, small),
        }
    return [
        target(f"share of a core for a quiet command, {name}", share, 0.05) for name, share in shares.items()
    ]
