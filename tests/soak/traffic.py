"""A seeded mix of commands, each of which can be told from the others and has one right result."""

import hashlib
import os
import random
import signal
import time
from collections import Counter
from pathlib import Path

from harness import Closed, Refused, text_of

# Commands that would run on sleep for this long, which names them, and bounds them if nothing else does.
LINGER = f"90.{os.getpid()}"
KINDS = {"echo": 60, "fail": 8, "spill": 2, "timeout": 8, "cancel": 8, "disconnect": 4, "stray": 8, "code": 2}
# These use layers, so they need the namespace back end.
LAYER_KINDS = {"scratch": 4, "staged": 1, "tracked": 1, "fork": 1}
FLOOD = hashlib.sha256(b"y\n" * 30_000).hexdigest()


def lingering():
    return [
        entry.name for entry in Path("/proc").iterdir() if text_of(entry / "cmdline") == f"sleep\0{LINGER}\0"
    ]


class Traffic:
    """One client. With `faulty`, that part may die under it, and it then returns."""

    def __init__(self, daemon, seed, places, faulty=None):
        self.daemon, self.seed, self.places, self.faulty = daemon, seed, places, faulty
        self.random = random.Random(seed)
        self.results = {}
        self.ran = []
        self.counts = Counter()
        self.client = None
        self.boxes = {}
        # The lines that are known to be in /tmp/tokens of the sandbox that it takes snapshots of.
        self.written = []

    def run(self, count):
        try:
            for number in range(count):
                self.client = self.client or self.daemon.connect()
                self.one(f"{self.seed}-{number}")
            for box in self.boxes.values():
                (self.client or self.daemon.connect()).call("sandbox.close", sandbox=box)
        except (Closed, Refused) as error:
            if not self.faulty or error.args[:1] not in (
                (),
                ("COMMAND_UNAVAILABLE",),
                ("COMMAND_ENVIRONMENT_INTERRUPTED",),
                ("COMMAND_OUTCOME_UNKNOWN",),  # It ran, and the log could not take its result.
            ):
                raise
        finally:
            if self.client:
                self.client.close()
        return self

    def place(self):
        backend, lasting = self.random.choice(self.places)
        fresh = {"backend": backend, "workspace": str(self.daemon.workspace)}
        if lasting and backend not in self.boxes:
            self.boxes[backend] = self.client.call("sandbox.create", **fresh)["sandbox"]
        return {"sandbox": self.boxes[backend]} if lasting else fresh

    def one(self, token):
        kinds = KINDS | (LAYER_KINDS if ("namespace", True) in self.places else {})
        kind = self.random.choices(list(kinds), list(kinds.values()))[0]
        if kind in LAYER_KINDS:
            self.counts[kind] += 1
            getattr(self, kind)(token)
            return
        place = self.place()
        if kind == "stray" and "sandbox" in place:
            kind = "echo"
        self.counts[kind] += 1
        start = f"echo {token} >>runs; "
        params, expected = {
            "echo": ({"command": f"{start}echo {token}"}, {"exit_code": 0, "text": f"{token}\n"}),
            "fail": ({"command": f"{start}cat; exit 3", "stdin": token}, {"exit_code": 3, "text": token}),
            "spill": ({"command": f"{start}yes | head -n 30000"}, {"exit_code": 0, "sha256": FLOOD}),
            "stray": ({"command": f"{start}setsid sleep {LINGER} &"}, {"exit_code": 0}),
            "timeout": (
                {"command": f"{start}sleep {LINGER}", "timeout_seconds": 0.02},
                {"status": "timed_out"},
            ),
            "code": (
                {
                    "code": f"print('{token}', file=open('runs', 'a')); return echo(a='{token}')",
                    "tools": [{"name": "echo"}],
                },
                {"exit_code": 0, "result": {"a": token}},
            ),
        }.get(kind, ({"command": f"{start}sleep {LINGER}"}, {"status": "cancelled"}))
        number = self.client.start("exec", **params, **place)
        if kind in ("cancel", "disconnect"):
            time.sleep(self.random.random() * 0.02)
        if kind == "disconnect":
            self.client = self.client.close()
            return
        if kind == "cancel":
            self.client.start("cancel", request=number)
        if self.judge(token, self.client.wait(number), expected):
            self.ran.append(token)

    def scratch(self, token):
        command = f"mkdir ~/new && echo {token} | tee ~/new/file >/tmp/file && cat ~/new/file /tmp/file"
        self.expect(token, f"{token}\n" * 2, command=command)

    def staged(self, token, mode="staged"):
        folder = self.daemon.home / "folders" / self.seed
        folder.mkdir(parents=True, exist_ok=True)
        command = f"echo {token} >{token}"
        result = self.expect(token, "", command=command, workspace=str(folder), workspace_mode=mode)
        # The helper that takes or applies the changes may have been killed.
        if not result or (self.faulty and not result["changes"]):
            return
        if result["changes"]["state"] == "staged":
            assert self.faulty or (mode == "staged" and not (folder / token).exists())
            self.client.call("changes.apply", changes=result["changes"]["id"])
        assert text_of(folder / token) == f"{token}\n"
        self.client.call("changes.undo", changes=result["changes"]["id"])
        assert not (folder / token).exists()

    def tracked(self, token):
        self.staged(token, "tracked")

    def fork(self, token):
        if "layers" not in self.boxes:
            self.boxes["layers"] = self.client.call("sandbox.create")["sandbox"]
        box = self.boxes["layers"]
        # With a service running, a snapshot is a copy.
        service = f"setsid sleep {LINGER} >/dev/null 2>&1 &" if self.random.random() < 0.3 else ""
        if not self.expect(token, "", command=f"echo {token} >>/tmp/tokens; {service}", sandbox=box):
            return
        self.written.append(token)
        snapshot = self.client.call("sandbox.snapshot", sandbox=box)["snapshot"]
        fork = self.client.call("sandbox.create", snapshot=snapshot)["sandbox"]
        self.client.call("snapshot.delete", snapshot=snapshot)
        self.expect(token, f"{token}\n", command="tail -n 1 /tmp/tokens; rm /tmp/tokens", sandbox=fork)
        self.client.call("sandbox.close", sandbox=fork)
        if service:
            self.client.call("sandbox.stop", sandbox=box)

    def expect(self, token, text, **params):
        """Returns the result, unless a kill spoilt it."""
        result = self.client.call("exec", **params)
        return result if self.judge(token, result, {"exit_code": 0, "text": text}) else None

    def judge(self, token, result, expected):
        """Returns whether the command ran to its end."""
        self.results[result["id"]] = result["status"]
        if self.faulty and result["status"] in ("environment_interrupted", "outcome_unknown"):
            return False
        # When a keeper dies, its whole sandbox is killed.
        if self.faulty == "pinfold-init" and result["signal"] == signal.SIGKILL:
            return False
        seen = result | result["stdout"]
        assert {key: seen[key] for key in expected} == expected, f"{token}: {result}"
        return result["status"] == "exited"
