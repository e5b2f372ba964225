"""Git rewrites its index whenever it looks at a folder. That is neither a change nor a conflict."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from person import USER, Person

FILL = "mkdir src; echo a >src/a; echo read >README; git add .; git commit -qm first"
COMMIT = "echo 1 >>README; git commit -qam x"
# A new time makes git write the index again.
REFRESH = "touch -d @$(($(stat -c %Y src/a) - 9)) src/a; git status --short"
STATE = "git status --short; git fsck --no-dangling 2>&1; git log --oneline; git ls-files --stage"
PLAIN = f"git init -q; {FILL}"
LAYOUTS = {
    "version 3": (f"{PLAIN}; touch later; git add -N later; git update-index --skip-worktree later", "."),
    "version 4": (f"{PLAIN}; git update-index --index-version 4 --untracked-cache", "."),
    "no checksum": (f"git init -q; git config feature.manyFiles true; {FILL}", "."),
    "sha256": (f"git init -q --object-format=sha256; {FILL}", "."),
    "worktree": (f"{PLAIN}; git worktree add -q ../tree", "../tree"),
    "submodule": (
        f"(git init -q ../lib; cd ../lib; {FILL}); git init -q; "
        "git -c protocol.file.allow=always submodule -q add ../lib deep/lib; git commit -qm first",
        "deep/lib",
    ),
}


@pytest.fixture
def person(person):
    person.keep_state_apart()
    person.shell(PLAIN)
    return person


@pytest.fixture
def user(home, build):
    return Person(home, build, USER)


def run(person, script, *options, cwd=None):
    done = person.run(script, "--json", *options, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)["changes"]


def run_around(person, script, on_the_host, cwd=None):
    """The host acts after the tracked `script`, but before its command ends."""
    signals = person.home / "signals"
    person.shell(f"mkdir -p {signals}; rm -f {signals}/*")
    waits = f"{script}; echo ready; read go"
    with ThreadPoolExecutor() as pool:
        person.shell(f"mkfifo {signals}/in {signals}/out")
        command = f"$PINFOLD run --tracked -c '{waits}' <{signals}/in 2>&1 >{signals}/out"
        said = pool.submit(person.shell, command, cwd)
        person.shell(
            f"exec 3>{signals}/in 4<{signals}/out; read ready <&4; {on_the_host}; echo >&3; cat <&4", cwd
        )
        return said.result()


def test_tracked_sets_are_undone_in_turn_whoever_looks_in_between(person):
    person.shell("echo mine >notes")
    at_first = person.shell(STATE)
    for script in [f"git clean -fdq; {COMMIT}", "git mv README NEW", "git commit -qm y"]:
        assert run(person, script, "--tracked")["state"] == "applied"
        person.shell(REFRESH)
        assert run(person, REFRESH, "--tracked") is None
    for _ in range(3):
        person.shell(f"$PINFOLD changes undo; {REFRESH}")
        assert run(person, REFRESH, "--tracked") is None
    assert person.shell(STATE) == at_first


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_refresh_on_the_host_holds_up_neither_apply_nor_undo(user, layout):
    script, folder = LAYOUTS[layout]
    user.shell(script)
    cwd = user.project / folder
    at_first = user.shell(STATE, cwd)
    run(user, COMMIT, "--staged", cwd=cwd)
    user.shell(f"{REFRESH}; $PINFOLD changes apply", cwd)
    assert "README" not in user.shell(REFRESH, cwd)
    user.shell("$PINFOLD changes undo", cwd)
    assert user.shell(STATE, cwd) == at_first
    assert "pinfold: applied" in run_around(user, COMMIT, REFRESH, cwd)


def test_only_a_real_change_to_the_index_during_the_command_conflicts(person):
    assert "pinfold: applied" in run_around(person, COMMIT, REFRESH)
    assert "no changes" in run_around(person, REFRESH, "touch one; git add one")
    assert "CONFLICT" in run_around(person, COMMIT, "touch two; git add two")


def test_a_real_change_to_the_index_still_conflicts(user):
    user.shell(f"{PLAIN}; cp .git/index ../index")
    run(user, COMMIT, "--staged")
    for change in [
        "touch new; git add new",
        "git update-index --chmod=+x src/a",
        "git update-index --cacheinfo 100644,$(git rev-parse :README),src/a",
        "git update-index --assume-unchanged src/a",
        "git update-index --skip-worktree src/a",
        "printf x | dd of=.git/index bs=1 seek=12 conv=notrunc",
        "truncate -s -1 .git/index",
    ]:
        user.shell(change)
        said = user.spawn(user.pinfold, "changes", "apply").stderr
        assert "CONFLICT" in said and ".git/index" in said, change
        user.shell("cp ../index .git/index")
    user.shell("$PINFOLD changes apply")


def test_a_copy_of_an_index_outside_a_git_folder_is_compared_by_its_bytes(user):
    user.shell(f"{PLAIN}; cp .git/index src/index")
    assert run(user, f"{REFRESH}; cp .git/index src/index", "--staged")["modified"] == 1


def test_a_lasting_sandbox_builds_on_a_refreshed_index(person):
    with person.served():
        box = ["--sandbox", person.shell("$PINFOLD sandbox create --staged").strip()]
        assert run(person, REFRESH, *box) is None
        for _ in range(2):
            run(person, COMMIT, *box)
            assert run(person, REFRESH, *box) is None
            assert person.shell(f"{REFRESH}; $PINFOLD changes apply; {REFRESH}") == ""


def test_a_written_index_does_not_hide_an_edit_made_in_the_moment_of_the_old_one(user):
    # Only the index's own time tells git that it cannot go by the size and the time of src/a.
    user.shell(f"""{PLAIN}; git config core.trustctime false; touch -d @1000000 src/a; git status
        echo b >src/a; touch -d @1000000 src/a .git/index""")
    run(user, "git update-index --chmod=+x README", "--tracked")
    user.shell("$PINFOLD changes undo")
    assert user.shell("git status --short") == " M src/a\n"
