"""Random file operations, staged and applied, give the same tree as run directly, and can be undone.

PINFOLD_TEST_SEEDS sets how many seeds are tried.
"""

import json
import os
import subprocess
import time
from contextlib import nullcontext
from random import Random

import pytest
from trees import random_command, tree


@pytest.fixture(params=range(int(os.environ.get("PINFOLD_TEST_SEEDS", "1"))))
def seed(request):
    return request.param


class Twins:
    """A workspace, and a copy of it in which the same commands run directly."""

    def __init__(self, person, seed):
        self.person, self.random = person, Random(f"{seed} {person.uid}")
        self.workspace, self.direct = person.project, person.home / "direct"
        for _ in range(4):
            self.edit_on_the_host(12)

    def pinfold(self, *words):
        done = self.person.spawn(self.person.pinfold, *words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def edit_on_the_host(self, steps):
        self.person.spawn("bash", "-c", random_command(self.random, self.workspace, steps))
        self.person.shell(f"rm -rf {self.direct}; cp -a . {self.direct}")

    def run(self, steps, *options):
        """Returns the id of the change set, if there is one."""
        script = random_command(self.random, self.direct, steps)
        self.person.spawn("bash", "-c", script, cwd=self.direct)
        result = json.loads(self.pinfold("run", "--json", *options, "--", "bash", "-c", script))
        return result["changes"] and result["changes"]["id"]

    def agree(self):
        assert tree(self.workspace) == tree(self.direct)


@pytest.fixture
def daemon(person):
    """The person's own."""
    person.env["PINFOLD_SOCKET"] = socket = str(person.home / "socket")
    command = [person.pinfold, "serve", "--socket", socket, "--state-dir", person.home / "state"]
    ids = {"user": person.uid, "group": person.uid, "extra_groups": []}
    with subprocess.Popen(command, env=person.env, cwd=person.home, **ids) as served:
        try:
            while person.spawn(person.pinfold, "status").returncode != 0:
                assert served.poll() is None
                time.sleep(0.01)
            yield
        finally:
            served.terminate()


def check_fresh_sandboxes(twins):
    for _ in range(4):
        before = tree(twins.workspace)
        changes = twins.run(20, "--staged")
        assert tree(twins.workspace) == before
        if changes:
            twins.pinfold("changes", "apply", changes)
            twins.agree()
            twins.pinfold("changes", "undo", changes)
            assert tree(twins.workspace) == before
            twins.pinfold("changes", "apply", changes)
        twins.agree()
        twins.edit_on_the_host(6)


def test_in_fresh_sandboxes_with_no_daemon_running(person, seed):
    check_fresh_sandboxes(Twins(person, seed))


def test_in_fresh_sandboxes_of_roots_daemon(person, seed):
    with person.served():
        check_fresh_sandboxes(Twins(person, seed))


def check_lasting_staged(twins):
    box = twins.pinfold("sandbox", "create", "--staged").strip()
    for decision in ("apply", "undo", "discard", "apply"):
        before, changes = tree(twins.workspace), None
        for _ in range(3):
            changes = twins.run(8, "--sandbox", box) or changes
        assert tree(twins.workspace) == before
        if changes and decision != "discard":
            twins.pinfold("changes", "apply", changes)
            twins.agree()
        if changes and decision != "apply":
            twins.pinfold("changes", decision, changes)
            assert tree(twins.workspace) == before
        twins.edit_on_the_host(6)


def check_lasting_tracked(twins):
    box = twins.pinfold("sandbox", "create", "--tracked").strip()
    for _ in range(3):
        history = []
        for _ in range(3):
            before = tree(twins.workspace)
            if changes := twins.run(8, "--sandbox", box):
                history.append((changes, before))
            twins.agree()
        for changes, before in reversed(history[1:]):
            twins.pinfold("changes", "undo", changes)
            assert tree(twins.workspace) == before
        twins.edit_on_the_host(6)


@pytest.mark.parametrize("check", [check_lasting_staged, check_lasting_tracked])
def test_in_one_lasting_sandbox(person, daemon, seed, check):
    check(Twins(person, seed))


@pytest.mark.parametrize("check", [check_lasting_staged, check_lasting_tracked])
def test_in_one_lasting_sandbox_of_roots_daemon(person, seed, check):
    with person.served():
        check(Twins(person, seed))


@pytest.mark.parametrize("served", [False, True], ids=["no daemon", "root's daemon"])
def test_modes_that_shut_the_owner_out_are_no_obstacle(person, served):
    person.shell("mkdir shut gone; echo 1 | tee shut/f gone/f >f; chmod 0 f gone/f; chmod 555 shut gone")
    script = """chmod 700 shut gone f; rm -rf gone; echo 2 | tee shut/f >f; mkdir -p new/in; echo 2 >new/in/f
        chmod 0 f new/in/f new/in; chmod 555 shut new"""
    before = tree(person.project)
    with person.served() if served else nullcontext():
        assert person.run(script, "--staged").returncode == 0
        person.shell("$PINFOLD changes apply")
        applied = tree(person.project)
        person.shell("$PINFOLD changes undo")
    assert tree(person.project) == before
    person.shell(script)
    assert tree(person.project) == applied
