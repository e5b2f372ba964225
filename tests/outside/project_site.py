"""A project folder with a daemon that serves it, used over the wire."""

import hashlib
import json
import os
import signal
import socket
import stat
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from person import Person

IMAGE = "pinfold-base:local"
EDIT = "echo new >a; rm b; echo added >c; touch -c same"
BEFORE = {"a": "old\n", "b": "notes\n", "same": "same\n"}
AFTER = {"a": "new\n", "c": "added\n", "same": "same\n"}
AWAIT_GO = "until [ -e /tmp/go ]; do sleep .01; done"


class RefusedError(Exception):
    pass


def refused(error_code, words=""):
    return pytest.raises(RefusedError, match=f"^{error_code}: .*{words}")


def wait_for(condition):
    give_up = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < give_up
        time.sleep(0.01)
    return found


def descendants(pid, name):
    """A thread or a process may end while the others are read."""
    children = []
    for file in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            children += map(int, file.read_text().split())
    for child in children:
        with suppress(OSError):
            if name.encode() in Path(f"/proc/{child}/cmdline").read_bytes().split(b"\0")[0]:
                yield child
            yield from descendants(child, name)


def has_docker():
    return subprocess.run(["docker", "image", "inspect", IMAGE], capture_output=True).returncode == 0


def rule(action, what):
    return f'[[profiles.p.change_rules]]\n{what}\naction = "{action}"\nreason = "house rules"\n'


class Wire:
    """One connection. With no `decision`, a question waits for `answer`."""

    def __init__(self, path, uid):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(90)
        os.setegid(uid)
        os.seteuid(uid)
        try:
            self.socket.connect(str(path))
        finally:
            os.seteuid(0)
            os.setegid(0)
        self.rest, self.last_id, self.decision = b"", 0, "approve"
        self.replies, self.questions, self.notifications, self.streams = {}, [], [], []
        self.model = []

    def send(self, **message):
        self.socket.sendall(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def start(self, method, **params):
        self.last_id += 1
        self.send(id=self.last_id, method=method, params=params)
        return self.last_id

    def receive_until(self, condition):
        while not condition():
            while b"\n" not in self.rest:
                data, passed, _, _ = socket.recv_fds(self.socket, 1 << 20, 1)
                assert data
                self.rest += data
                self.streams += passed
            line, self.rest = self.rest.split(b"\n", 1)
            message = json.loads(line)
            if "method" not in message:
                self.replies[message["id"]] = message
            elif "id" not in message:
                self.notifications.append(message)
            else:
                self.last_question = message["id"]
                self.questions.append(message["params"])
                if message["method"] == "model.complete":
                    self.send(id=message["id"], result={"text": self.model.pop(0)})
                elif self.decision:
                    self.answer(self.decision)

    def answer(self, decision):
        self.send(id=self.last_question, result={"decision": decision})

    def wait(self, request):
        self.receive_until(lambda: request in self.replies)
        reply = self.replies.pop(request)
        if "error" in reply:
            raise RefusedError(f"{reply['error']['data']['error_code']}: {reply['error']['message']}")
        return reply["result"]

    def call(self, method, **params):
        return self.wait(self.start(method, **params))


class Site:
    """A person's project with three files, and a daemon that `server` starts for them."""

    def __init__(self, person, server, stack):
        self.person, self.server, self.stack = person, server, stack
        self.project, self.shell = person.project, person.shell
        self.own = person.folder / "daemon"
        self.own.mkdir()
        os.chown(self.own, server, server)
        self.daemon, self.policy, self.groups = None, self.own / "policy.toml", []
        stack.callback(self.stop)
        self.shell("echo old >a; echo notes >b; echo same >same")

    def write_policy(self, more, name="p"):
        self.policy.write_text(
            f'version = 1\n[profiles.{name}]\ncallers = [{self.person.uid}]\nworkspaces = ["/"]\n'
            f'execute = "allow"\npermits = ["git"]\n{more}\n'
        )

    def serve(self, more="", *options):
        self.stop()
        self.write_policy(more)
        where = ["--socket", self.own / "socket", "--state-dir", self.own / "state", "--policy", self.policy]
        self.daemon = subprocess.Popen(
            [self.person.pinfold, "serve", *where, *options],
            user=self.server,
            group=self.server,
            extra_groups=self.groups,
            env=self.person.env,
        )
        self.wire = wait_for(self.try_to_connect)
        self.call = self.wire.call

    def admin(self, *words):
        """`pinfold audit` or `pinfold policy` on this daemon's log."""
        argv = [self.person.pinfold, *words, "--state-dir", self.own / "state"]
        return subprocess.run(argv, capture_output=True, text=True, cwd=self.project)

    def entries(self, *filters):
        return [
            json.loads(line) for line in self.admin("audit", "list", "--json", *filters).stdout.splitlines()
        ]

    def cli(self, *words):
        return self.person.spawn(self.person.pinfold, *words[:2], "--socket", self.own / "socket", *words[2:])

    def try_to_connect(self):
        assert self.daemon.poll() is None
        try:
            return self.connect()
        except (FileNotFoundError, ConnectionRefusedError):
            return None

    def connect(self, uid=None):
        wire = Wire(self.own / "socket", self.person.uid if uid is None else uid)
        self.stack.callback(wire.socket.close)
        return wire

    def reload(self, more, name="p"):
        self.write_policy(more, name)
        self.daemon.send_signal(signal.SIGHUP)
        digest = hashlib.sha256(self.policy.read_bytes()).hexdigest()
        wait_for(lambda: self.call("server.info")["policy"] == digest)

    def stop(self):
        if self.daemon:
            self.daemon.terminate()
            assert self.daemon.wait() == 0
            self.daemon = None

    def records(self, kind):
        texts = (file.read_text() for file in sorted((self.own / "state/audit").glob("*.jsonl")))
        records = (json.loads(line) for text in texts for line in text.split("\n")[:-1])
        return [record for record in records if record["type"] == kind]

    def place(self, mode, **more):
        return {"workspace": str(self.project), "workspace_mode": mode, "home": str(self.person.home), **more}

    def run(self, command, mode="staged", **more):
        return self.call("exec", command=command, **self.place(mode, **more))

    def stage(self, command):
        result = self.run(command)
        assert result["exit_code"] == 0, result["body"]
        return result["changes"]["id"]

    def create(self, mode, **more):
        return self.call("sandbox.create", **self.place(mode, **more))["sandbox"]

    def run_in(self, box, command, **more):
        return self.call("exec", sandbox=box, command=command, **more)

    def output_in(self, box, command):
        return self.run_in(box, command)["stdout"]["text"]

    def start_in(self, box, command, wire=None, **more):
        """Returns once the command has printed something."""
        wire = wire or self.wire
        request = wire.start("exec", sandbox=box, command=command, live_output=True, **more)
        wire.receive_until(lambda: any(note["params"]["request"] == request for note in wire.notifications))
        return request

    def listed(self, changes):
        return {file["path"]: file["change"] for file in self.call("changes.list", changes=changes)["files"]}

    def sets(self, **which):
        return self.call("changes.sets", **which)["sets"]

    def files(self):
        return {file.name: file.read_text() for file in self.project.iterdir() if file.is_file()}

    def tree(self, top=None):
        """Each path's mode, and its content or target."""
        top = top or self.project
        found = {}
        for path in top.rglob("*"):
            mode = path.lstat().st_mode
            content = path.readlink() if stat.S_ISLNK(mode) else stat.S_ISREG(mode) and path.read_bytes()
            found[str(path.relative_to(top))] = (mode, content)
        return found


@contextmanager
def site_of(home, build, caller, server):
    with ExitStack() as stack:
        made = Site(Person(home, build, caller), server, stack)
        made.serve()
        yield made
