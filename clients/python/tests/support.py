"""Daemons and programs of the tests' own."""

import os
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import pinfold

ROOT = Path(__file__).resolve().parents[3]
PROGRAMS = Path(os.environ.get("PINFOLD_PROGRAM_DIR") or ROOT / "build/bin").resolve()
IMAGES = ROOT / "build/images"
IMAGE = "pinfold-base:local"
# Only a hang takes this long.
TIMEOUT = 120

WITH_A_RULE = """
[profiles.guided]
callers = ["$self"]
execute = "allow"

[[profiles.guided.rules]]
prefix = "git push"
action = "deny"
reason = "open a pull request instead"
"""

WITH_OTHER_USERS = """
[profiles.evals]
callers = ["$self"]
backends = ["namespace", "docker"]
other_users = ["namespace", "docker"]
execute = "allow"
"""


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


@contextmanager
def short_folder():
    """A socket's path may have only 107 bytes."""
    folder = Path(tempfile.mkdtemp(prefix="pf-"))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class Daemon:
    def __init__(self, folder, policy=None, programs=PROGRAMS, user=None):
        self._user = user
        self.socket = folder / "socket"
        self._argv = [programs / "pinfold", "serve", "--socket", self.socket, "--state-dir", folder / "state"]
        self._argv += ["--image-dir", IMAGES]
        if policy:
            (folder / "policy.toml").write_text(policy)
            self._argv += ["--policy", folder / "policy.toml"]

    def __enter__(self):
        self.process = subprocess.Popen(self._argv, stdin=subprocess.DEVNULL, user=self._user)
        wait_until(self._accepts)
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(TIMEOUT)

    def _accepts(self):
        assert self.process.poll() is None, "the daemon did not start"
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0


class _Greeter(socketserver.StreamRequestHandler):
    def handle(self):
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\nConnection: close\r\n\r\nhello")


@contextmanager
def web_server():
    with socketserver.TCPServer(("127.0.0.2", 0), _Greeter) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield "{}:{}".format(*server.server_address)
        finally:
            server.shutdown()


class Awaited:
    """A blocking object that is used as its asyncio twin is, so that one test serves both."""

    def __init__(self, blocking):
        self._blocking = blocking

    def __getattr__(self, name):
        member = getattr(self._blocking, name)

        async def call(*arguments, **keywords):
            value = member(*arguments, **keywords)
            has_twin = isinstance(value, (pinfold.Execution, pinfold.Detached, pinfold.Sandbox))
            return Awaited(value) if has_twin else value

        async def iterate(**keywords):
            for each in member(**keywords):
                yield each

        return iterate if name == "follow" else call if callable(member) else member


class Twins:
    """Makes clients and sandboxes of one kind, blocking or asyncio, and closes them."""

    def __init__(self, kind, stack):
        self._blocking = kind == "blocking"
        self._stack = stack

    async def client(self, **options):
        if self._blocking:
            return Awaited(self._stack.enter_context(pinfold.Client(**options)))
        return await self._stack.enter_async_context(pinfold.AsyncClient(**options))

    async def sandbox(self, client=None, **options):
        """With a client, it is left open."""
        if self._blocking:
            box = Awaited(pinfold.Sandbox(client=client and client._blocking, **options))
        else:
            box = await pinfold.AsyncSandbox(client=client, **options)
        if client is None:
            self._stack.push_async_callback(box.close)
        return box


def python_argv(source):
    return [sys.executable, "-c", textwrap.dedent(source)]


def output_of(argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=3 * TIMEOUT, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def is_sleeping(box):
    return box.exec(["pgrep", "-x", "sleep"]).ok


def need_image(backend="namespace"):
    if backend == "docker":
        probe = ["docker", "image", "inspect", IMAGE]
        if not shutil.which("docker") or subprocess.run(probe, capture_output=True, check=False).returncode:
            pytest.skip(f"no Docker engine with {IMAGE}: run ./dev image")
    elif not (IMAGES / IMAGE).is_dir():
        pytest.skip(f"{IMAGE} is not unpacked: run ./dev image")


def need_root():
    if os.geteuid() != 0:
        pytest.skip("needs root")
