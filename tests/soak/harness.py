"""A daemon to load and to kill, a client that keeps count, and a look for what is left behind."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import time
from pathlib import Path

POLICY = """
[profiles.soak]
callers = "$self"
backends = ["namespace", "native", "docker"]
workspaces = "{home}"
execute = "allow"
native_root = true
[audit]
rotate = "1M"
"""


class Refused(Exception):
    pass


class Closed(Exception):
    pass


def until(condition, what, seconds=60):
    """`condition` returns what is still wrong."""
    end = time.monotonic() + seconds
    while wrong := condition():
        assert time.monotonic() < end, f"{what}: {wrong}"
        time.sleep(0.02)


def text_of(path):
    try:
        return Path(path).read_bytes().decode(errors="replace")
    except OSError:
        return ""


def children_of(pid):
    return [int(child) for child in text_of(f"/proc/{pid}/task/{pid}/children").split()]


def name_of(pid):
    return Path(text_of(f"/proc/{pid}/cmdline").split("\0")[0]).name


class Client:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(120)
        self.lines = self.socket.makefile("rb")
        self.last_id = 0
        if self.socket.connect_ex(str(path)) != 0:
            self.close()
            raise Closed

    def close(self):
        self.lines.close()
        self.socket.close()

    def write(self, **message):
        try:
            self.socket.sendall(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        except ConnectionError as error:
            raise Closed from error

    def start(self, method, **params):
        self.last_id += 1
        self.write(id=self.last_id, method=method, params=params)
        return self.last_id

    def wait(self, number):
        while True:
            try:
                line = self.lines.readline()
            except ConnectionError as error:
                raise Closed from error
            if not line.endswith(b"\n"):
                raise Closed
            message = json.loads(line)
            if message.get("method") == "tool.call":
                self.write(id=message["id"], result=message["params"]["arguments"])
            elif message.get("id") in (number, None) and "error" in message:
                raise Refused(message["error"]["data"]["error_code"], message["error"]["message"])
            elif message.get("id") == number:
                return message["result"]

    def call(self, method, **params):
        return self.wait(self.start(method, **params))


class Daemon:
    def __init__(self, pinfold, home):
        self.pinfold, self.home, self.state = pinfold, home, home / "state"
        self.workspace = home / "workspace"
        self.workspace.mkdir()
        (home / "policy.toml").write_text(POLICY.format(home=home))
        self.launchers = []
        self.start()

    def start(self):
        flags = [
            "--socket",
            self.home / "socket",
            "--state-dir",
            self.state,
            "--policy",
            self.home / "policy.toml",
        ]
        with (self.home / "stderr").open("a") as errors:
            self.process = subprocess.Popen(
                [self.pinfold, "serve", *flags, "--stock-expiry", "1s", "--drain", "100ms"], stderr=errors
            )
        try:
            until(self.trouble, "the daemon does not answer")
        except BaseException:
            self.process.kill()
            raise
        self.parts = {name_of(pid): pid for pid in [self.process.pid, *children_of(self.process.pid)]}
        # A broker that removes leftovers at the start may be running, or may just have exited.
        self.parts = {name: pid for name, pid in self.parts.items() if name not in ("pinfold-docker", "")}
        self.pidfds = {pid: os.pidfd_open(pid) for pid in self.parts.values()}
        self.launchers.append(self.parts["pinfold-launcher"])

    def trouble(self):
        assert self.process.poll() is None, text_of(self.home / "stderr")
        try:
            client = self.connect()
        except Closed:
            return "no connection"
        client.call("server.info")
        return client.close()

    def connect(self):
        return Client(self.home / "socket")

    def kill(self, part):
        signal.pidfd_send_signal(self.pidfds[self.parts[part]], signal.SIGKILL)

    def kill_an_init(self, chance):
        """Or a keeper. Each is pinned first, and then shown to be still this daemon's."""

        def inits():
            first = children_of(self.parts["pinfold-launcher"])
            return first + [
                child for pid in first for child in children_of(pid) if name_of(child) == "pinfold-init"
            ]

        with contextlib.suppress(IndexError, ProcessLookupError):
            pid = chance.choice(inits())
            with os.fdopen(os.pidfd_open(pid), "rb") as pinned:
                if pid in inits():
                    signal.pidfd_send_signal(pinned.fileno(), signal.SIGKILL)

    def wait(self):
        code = self.process.wait(60)
        for pid, pidfd in self.pidfds.items():
            assert select.select([pidfd], [], [], 60)[0], f"{name_of(pid)} outlived the daemon"
            os.close(pidfd)
        self.pidfds = {}
        return code

    def stop(self):
        self.process.terminate()
        return self.wait()

    def audit(self, *words):
        done = subprocess.run(
            [self.pinfold, "audit", *words, "--state-dir", self.state], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def containers(self):
        label = f"label=pinfold.daemon={self.state}"
        return subprocess.check_output(["docker", "ps", "-aq", "--filter", label], text=True).split()

    def cgroups(self):
        """The parent groups of every launcher that it has had, and the groups in them."""
        found = []
        for line in text_of("/proc/self/cgroup").splitlines():
            _, controllers, path = line.split(":", 2)
            for parent in Path("/sys/fs/cgroup", controllers, path[1:]).glob("pinfold-*-*"):
                if parent.name.split("-")[1] in map(str, self.launchers):
                    found += [Path(folder) for folder, _, _ in os.walk(parent)]
        return found

    def mounts(self):
        """An attached workspace has the workspace's path as its root."""
        return [line for line in text_of("/proc/self/mountinfo").splitlines() if self.home.name in line]

    def layers(self):
        """With their records, and whatever is half made or half removed."""
        kept = self.state / "layers/kept"
        return [path for path in kept.iterdir() if path.name not in ("boot", "records")] + list(
            kept.glob("records/*")
        )

    def half_written_artifacts(self):
        files = list((self.state / "artifacts").iterdir())
        whole = {file.stem for file in files if file.suffix == ".json"}
        return [file for file in files if file.stem not in whole or file.suffix == ".draft"]
