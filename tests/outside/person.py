"""Someone with a home folder, who uses the host's shell and the `pinfold` command."""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

USER = 61001
SETTINGS = "[user]\nname = Tester\nemail = tester@example.org\n[init]\ndefaultBranch = main\n"


def needs(condition, what):
    if not condition:
        assert os.environ.get("CI") != "true", f"CI must have {what}"
        pytest.skip(f"needs {what}")


class Person:
    """With no daemon named, each command gets a private one."""

    def __init__(self, folder, build, uid):
        needs(os.geteuid() == 0, "root")
        needs(not Path("/run/pinfold/socket").exists(), "a host with no system daemon")
        folder.chmod(0o755)
        self.folder, self.uid = folder, uid
        self.pinfold = str(shutil.copytree(build / "bin", folder / "bin") / "pinfold")
        self.home = folder / "home"
        self.home.mkdir()
        os.chown(self.home, uid, uid)
        self.env = {"HOME": str(self.home), "PATH": "/usr/local/bin:/usr/bin:/bin", "PINFOLD": self.pinfold}
        self.project = self.home
        self.shell(f"mkdir project; printf '{SETTINGS}' >.gitconfig")
        self.project = self.home / "project"

    def spawn(self, *argv, cwd=None, text=""):
        return subprocess.run(
            argv,
            cwd=cwd or self.project,
            env=self.env,
            input=text,
            capture_output=True,
            text=True,
            user=self.uid,
            group=self.uid,
            extra_groups=[],
            timeout=120,
        )

    def shell(self, script, cwd=None):
        """On the host. It must succeed."""
        done = self.spawn("sh", "-ec", script, cwd=cwd)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def run(self, script, *options, cwd=None):
        return self.spawn(self.pinfold, "run", *options, "-c", script, cwd=cwd)

    def keep_state_apart(self):
        """Root's private daemons would otherwise leave their change sets in the machine's state folder."""
        if self.uid == 0:
            self.env["PINFOLD_STATE_DIR"] = str(self.folder / "private-state")

    def put_first_on_path(self, folder):
        self.env["PATH"] = f"{folder}:{self.env['PATH']}"

    def add_program(self, path, says):
        self.shell(f"mkdir -p {path.parent}; printf '#!/bin/sh\\necho {says}\\n' >{path}; chmod +x {path}")

    def add_python(self, prefix):
        """The system's Python, installed once more under `prefix`."""
        self.shell(f"""real=$(realpath /usr/bin/python3); name=$(basename $real)
            mkdir -p {prefix}/bin {prefix}/lib/$name; cp $real {prefix}/bin; ln -s $name {prefix}/bin/python3
            ln -s /usr/lib/$name/* {prefix}/lib/$name/""")
        return prefix / "bin/python3"

    @contextmanager
    def mcp(self, cwd):
        """Gives a way to call a tool of `pinfold mcp`."""
        with subprocess.Popen(
            [self.pinfold, "mcp"],
            cwd=cwd,
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            user=self.uid,
            group=self.uid,
            extra_groups=[],
        ) as server:

            def ask(method, **params):
                print(
                    json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
                    file=server.stdin,
                    flush=True,
                )
                return next(reply for reply in map(json.loads, server.stdout) if "id" in reply)["result"]

            ask(
                "initialize",
                protocolVersion="2025-06-18",
                capabilities={},
                clientInfo={"name": "test", "version": "1"},
            )
            yield lambda name, **arguments: ask("tools/call", name=name, arguments=arguments)

    @contextmanager
    def served(self, profile='workspaces = ["/"]'):
        """Its commands go to a daemon that root started, with a profile of these keys."""
        policy, socket = self.folder / "policy.toml", self.folder / "socket"
        policy.write_text(
            f'version = 1\n[profiles.p]\ncallers = [{self.uid}]\nexecute = "allow"\n{profile}\n'
        )
        self.env["PINFOLD_SOCKET"] = str(socket)
        options = ["--socket", socket, "--state-dir", self.folder / "state", "--policy", policy]
        with subprocess.Popen([self.pinfold, "serve", *options]) as daemon:
            try:
                while self.spawn(self.pinfold, "status").returncode != 0:
                    assert daemon.poll() is None
                    time.sleep(0.01)
                yield
            finally:
                daemon.terminate()
                del self.env["PINFOLD_SOCKET"]
