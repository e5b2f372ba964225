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
        kind = self.random.choices(list(KINDS), list(KINDS.values()))[0]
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
        self.judge(token, self.client.wait(number), expected)

    def judge(self, token, result, expected):
        self.results[result["id"]] = result["status"]
        if self.faulty and result["status"] in ("environment_interrupted", "outcome_unknown"):
            return
        # When a keeper dies, its whole sandbox is killed.
        if self.faulty == "pinfold-init" and result["signal"] == signal.SIGKILL:
            return
        seen = result | result["stdout"]
        assert {key: seen[key] for key in expected} == expected, f"{token}: {result}"
        if result["status"] == "exited":
            self.ran.append(token)
