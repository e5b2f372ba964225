"""A throw-away daemon and the thinnest client, so that the figures are Pinfold's own."""

from __future__ import annotations

import contextlib
import functools
import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from measure import Prepared
from tasks import Workspaces, empty, for_each_task, own_env


class Daemon:
    def __init__(self, process: subprocess.Popen[bytes], home: Path) -> None:
        self.process = process
        self.pid = process.pid
        self.home = home
        self.socket = socket.socket(socket.AF_UNIX)
        while self.socket.connect_ex(str(home / "socket")) != 0:
            if process.poll() is not None:
                raise RuntimeError("pinfold serve did not start")
            time.sleep(0.01)
        self.lines = self.socket.makefile("rb")

    def again(self) -> Daemon:
        """Another connection."""
        return Daemon(self.process, self.home)

    def folder(self, name: str) -> Path:
        (self.home / name).mkdir()
        return self.home / name

    def send(self, method: str, **params: object) -> None:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        self.socket.sendall(json.dumps(request).encode() + b"\n")

    def close(self) -> None:
        self.lines.close()
        self.socket.close()

    def call(self, method: str, **params: object) -> Any:
        self.send(method, **params)
        return self.receive()

    def receive(self) -> Any:
        reply = json.loads(self.lines.readline())
        if "error" in reply:
            raise RuntimeError(reply["error"]["message"])
        if "result" not in reply:
            raise RuntimeError(f"an unexpected {reply['method']}")
        return reply["result"]

    def success(self) -> Any:
        result = self.receive()
        if result["exit_code"] != 0:
            raise RuntimeError(result["body"])
        return result

    def run(self, **params: object) -> Any:
        self.send("exec", **params)
        return self.success()

    def run_in(self, sandbox: str, **params: object) -> Any:
        """A command in a lasting sandbox, with an environment of its own."""
        return self.run(sandbox=sandbox, **{"env": own_env(), **params})

    def fresh(self, workspaces: Workspaces = empty, /, **params: object) -> Prepared:
        """A request for a fresh sandbox, each time with its own workspace, limits and environment."""
        return for_each_task(lambda task: functools.partial(self.run, **task.params(), **params), workspaces)

    def processes(self) -> dict[str, int]:
        """The pid of each of the daemon's programs."""
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()
        return {Path(f"/proc/{pid}/exe").readlink().name: int(pid) for pid in [str(self.pid), *children]}


@contextlib.contextmanager
def serving(program: Path, *flags: str, policy: str = "") -> Iterator[Daemon]:
    with tempfile.TemporaryDirectory(prefix="pinfold-bench-") as name:
        home = Path(name)
        command = [
            str(program),
            "serve",
            "--socket",
            str(home / "socket"),
            "--state-dir",
            str(home / "state"),
        ]
        if policy:
            (home / "policy.toml").write_text(policy)
            command += ["--policy", str(home / "policy.toml")]
        with subprocess.Popen(
            [*command, *flags], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            try:
                yield Daemon(process, home)
            finally:
                process.terminate()
