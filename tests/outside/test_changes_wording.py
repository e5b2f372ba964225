"""What the command line says of a change set is true, wherever the workspace's mode came from."""

import pytest
from person import USER, Person

DENIES_B = """workspaces = ["/"]
workspace_mode = "tracked"
[[profiles.p.change_rules]]
paths = ["b"]
action = "deny"
reason = "my notes"
"""


@pytest.fixture
def user(home, build):
    return Person(home, build, USER)


def test_a_denied_set_is_said_to_be_held_and_why(user):
    user.shell("mkdir ../from; touch ../from/b")
    with user.served(DENIES_B):
        box = user.shell("$PINFOLD sandbox create").strip()
        for done, code in [
            (user.run("touch b"), 0),
            (user.run("touch b", "--sandbox", box), 0),
            (user.spawn(user.pinfold, "sandbox", "write", box, "b"), 125),
            (user.spawn(user.pinfold, "sandbox", "write-folder", box, ".", "../from"), 125),
        ]:
            assert "HELD, NOT APPLIED" in done.stderr and "my notes" in done.stderr
            assert "then `apply`" not in done.stderr
            assert done.returncode == code
        user.shell(f"$PINFOLD sandbox write {box} a; test -f a; test ! -e b")


def test_taking_back_all_that_was_staged_leaves_nothing_to_apply(user):
    with user.served():
        box = user.shell("$PINFOLD sandbox create --staged").strip()
        assert "staged, not applied: 1 added" in user.shell(f"$PINFOLD sandbox write {box} a 2>&1")
        assert user.run("rm a", "--sandbox", box).stderr == "pinfold: nothing is staged any more\n"
