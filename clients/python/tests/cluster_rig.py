"""A Ray cluster whose nodes each have a network namespace, a daemon and a state folder of their own."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import ray
from support import IMAGES, PROGRAMS, TIMEOUT, wait_until

HEAD = "10.77.0.1"
ADDRESS = f"{HEAD}:6379"
RAY = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats"]
SMALL = ["--object-store-memory", str(80 << 20)]
SETTINGS = {
    # The defaults take a minute to call a node dead.
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    # By default Ray's workers give way to every other test that is running.
    "RAY_worker_niceness": "0",
}


def run(*argv):
    subprocess.run([str(word) for word in argv], check=True)


def family_of(pid):
    children = []
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                children += map(int, (task / "children").read_text().split())
    return [pid, *(each for child in children for each in family_of(child))]


def kill_family(process):
    for pid in family_of(process.pid) if process.poll() is None else []:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    process.wait()


def start(argv, **env):
    return subprocess.Popen(
        argv, env={**os.environ, **SETTINGS, **env}, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    )


class Node:
    def __init__(self, number, folder):
        self.address, self.folder = f"10.77.0.{10 + number}", folder / f"node-{number}"
        self._holder = start(["unshare", "--net", "sleep", "infinity"])
        network = Path(f"/proc/{self._holder.pid}/ns/net")
        wait_until(lambda: network.readlink() != Path("/proc/self/ns/net").readlink())
        inside = ["nsenter", f"--net={network}"]
        run(
            "ip",
            "link",
            "add",
            f"to-{number}",
            "up",
            "master",
            "hub",
            "type",
            "veth",
            "peer",
            "eth0",
            "netns",
            self._holder.pid,
        )
        run(
            *inside,
            "sh",
            "-c",
            f"ip link set lo up && ip addr add {self.address}/24 dev eth0 && ip link set eth0 up",
        )
        self.folder.mkdir()
        self.socket = self.folder / "socket"
        serve = [PROGRAMS / "pinfold", "serve", "--socket", self.socket, "--state-dir", self.folder / "state"]
        self._serve = [*inside, *serve, "--image-dir", IMAGES]
        self.start_daemon()
        join = [
            "--address",
            ADDRESS,
            "--node-ip-address",
            self.address,
            "--num-cpus",
            "2",
            "--memory",
            str(4 << 30),
        ]
        self.ray = start([*inside, *RAY, *SMALL, *join], PINFOLD_SOCKET=str(self.socket))

    def start_daemon(self):
        self.daemon = start(self._serve)
        wait_until(self.socket.exists)

    def stop_daemon(self):
        self.daemon.terminate()
        self.daemon.wait(TIMEOUT)
        self.socket.unlink(missing_ok=True)

    def log(self):
        return "".join(file.read_text() for file in (self.folder / "state/audit").glob("*.jsonl"))

    def kill(self):
        kill_family(self.ray)
        self.daemon.kill()

    def close(self):
        kill_family(self.ray)
        self.stop_daemon()
        kill_family(self._holder)


def start_cluster(stack, folder):
    """This process must be in a network of its own. Returns the three nodes."""
    assert "PINFOLD_TEST_OFFLINE" in os.environ
    run("sh", "-c", f"ip link add hub up type bridge && ip addr add {HEAD}/24 dev hub")
    os.environ["RAY_TMPDIR"] = str(folder)
    head = ["--head", "--node-ip-address", HEAD, "--num-cpus", "0", "--include-dashboard", "false"]
    stack.callback(kill_family, start([*RAY, *SMALL, *head]))
    wait_until(lambda: (folder / "ray/ray_current_cluster").exists())
    ray.init(ADDRESS, _node_ip_address=HEAD)
    stack.callback(ray.shutdown)
    nodes = []
    # One at a time, as they share a folder, in which each takes the next free names for its sockets.
    for number in range(3):
        nodes.append(Node(number, folder))
        stack.callback(nodes[-1].close)
        wait_until(lambda: ray.cluster_resources().get("CPU") == 2 * len(nodes))
    return nodes
