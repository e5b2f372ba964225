"""Loads a real daemon, and kills its parts, from a seed. Exits with an assertion if a promise breaks."""

import argparse
import contextlib
import json
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import Daemon, children_of, text_of, until
from traffic import Traffic, lingering

PLACES = [("namespace", False), ("namespace", True), ("native", False), ("native", True)]
PARTS = ["pinfold-monitor", "pinfold-supervisor", "pinfold-launcher", "pinfold-init"]


def check_books(daemon, clients):
    """Nothing ran twice, and every result that a client got is in a log that verifies."""
    runs = Counter(text_of(daemon.workspace / "runs").split())
    assert runs and max(runs.values()) == 1, runs.most_common(3)
    assert all(token in runs for client in clients for token in client.ran)
    assert "UNSIGNED" not in daemon.audit("verify")
    logged = {
        entry["id"]: entry["status"] for entry in map(json.loads, daemon.audit("list", "--json").splitlines())
    }
    assert not {"running", "waiting"} & set(logged.values())
    for client in clients:
        assert all(logged.get(key) == status for key, status in client.results.items())
    print("in the log:", dict(Counter(logged.values())))


def check_nothing_left(daemon, docker):
    until(lingering, "commands are left")
    until(daemon.cgroups, "cgroups are left")
    until(daemon.mounts, "mounts are left")
    until(lambda: docker and daemon.containers(), "containers are left")
    assert not daemon.half_written_artifacts()
    assert not daemon.layers()


def check_and_close_survivors(daemon, clients):
    """Lasting sandboxes and snapshots outlive the daemon, with all that a finished command wrote."""
    with contextlib.closing(daemon.connect()) as client:
        for traffic in clients:
            if traffic.written:
                result = client.call("exec", sandbox=traffic.boxes["layers"], command="cat /tmp/tokens")
                assert set(traffic.written) <= set(result["stdout"]["text"].split()), result
        for box in client.call("sandbox.list")["sandboxes"]:
            assert box["state"] != "damaged", box
            client.call("sandbox.close", sandbox=box["sandbox"])
        for snapshot in client.call("snapshot.list")["snapshots"]:
            assert not snapshot["damaged"], snapshot
            client.call("snapshot.delete", snapshot=snapshot["snapshot"])


def at_rest(daemon):
    """Once the stock has expired, and with no artifacts, as the daemon keeps an index of those."""
    until(lambda: children_of(daemon.parts["pinfold-launcher"]), "sandboxes are left")
    assert not daemon.layers()
    assert not daemon.half_written_artifacts()  # Before the listing, which sweeps them away.
    with contextlib.closing(daemon.connect()) as client:
        for artifact in client.call("artifact.list")["artifacts"]:
            client.call("artifact.delete", artifact=artifact["id"])
    time.sleep(1.5)
    pids = daemon.parts.values()
    return {
        "descriptors": sum(len(list(Path(f"/proc/{pid}/fd").iterdir())) for pid in pids),
        "cgroups": len(daemon.cgroups()),
        "mounts": len(daemon.mounts()),
        "KiB": {
            name: int(text_of(f"/proc/{pid}/status").split("RssAnon:")[1].split()[0])
            for name, pid in daemon.parts.items()
        },
    }


def load(daemon, options):
    clients, rests = [], []
    for batch in range(options.batches):
        each = -(-options.commands // (options.batches * options.clients))
        with ThreadPoolExecutor(options.clients) as pool:
            batch_clients = [
                Traffic(daemon, f"{options.seed}.{batch}.{index}", PLACES) for index in range(options.clients)
            ]
            clients += pool.map(Traffic.run, batch_clients, [each] * options.clients)
        rests.append(at_rest(daemon))
        print(f"{sum(client.counts.total() for client in clients)} commands:", rests[-1], flush=True)
    first, last = rests[0], rests[-1]
    grown = sum(last.pop("KiB").values()) - sum(first.pop("KiB").values())
    # AddressSanitizer holds freed memory back.
    assert grown < 1024 or b"__asan_init" in Path(options.pinfold).read_bytes()
    assert last == first
    assert daemon.stop() == 0
    assert text_of(daemon.home / "stderr") == ""
    check_books(daemon, clients)
    check_nothing_left(daemon, False)


def kill_inits_then_drain(daemon, chance):
    for _ in range(3):
        daemon.kill_an_init(chance)
        time.sleep(chance.random() * 0.05)
    assert daemon.trouble() is None
    daemon.process.terminate()


def kills(daemon, options):
    chance = random.Random(options.seed)
    clients = []
    for number in range(options.kills):
        # A container takes most of a second, so only some rounds wait for one.
        docker = options.docker and number % 4 == 3
        places = [[("docker", index % 2 == 0)] if docker and index < 2 else PLACES for index in range(6)]
        victim = PARTS[number % len(PARTS)]
        with ThreadPoolExecutor(len(places)) as pool:
            running = [
                pool.submit(Traffic(daemon, f"{options.seed}.{number}.{index}", own, victim).run, 10_000)
                for index, own in enumerate(places)
            ]
            time.sleep(chance.random() * (2.5 if docker else 0.4))
            if victim == "pinfold-init":
                kill_inits_then_drain(daemon, chance)
            else:
                daemon.kill(victim)
            clients += [future.result() for future in running]
        daemon.wait()
        until(lingering, f"commands outlived {victim} in round {number}")
        daemon.start()
        check_and_close_survivors(daemon, clients[-len(places) :])
    until(lambda: options.docker and daemon.containers(), "containers are left")
    assert daemon.stop() == 0
    check_books(daemon, clients)
    check_nothing_left(daemon, options.docker)
    print(f"{options.kills} kills; {sum(len(client.results) for client in clients)} results")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pinfold", required=True)
    parser.add_argument("--only", choices=["load", "kills"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--commands", type=int, default=100_000)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--batches", type=int, default=5)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--no-docker", dest="docker", action="store_false")
    options = parser.parse_args()
    if options.batches < 2:
        parser.error("--batches must be at least 2, as the last is compared with the first")
    for part in (load, kills):
        if options.only in (None, part.__name__):
            with tempfile.TemporaryDirectory(prefix="pinfold-soak-", dir="/var/tmp") as home:
                daemon = Daemon(options.pinfold, Path(home))
                try:
                    part(daemon, options)
                finally:
                    daemon.stop()


if __name__ == "__main__":
    main()
