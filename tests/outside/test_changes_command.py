"""`pinfold changes`, and the commands that make change sets and snapshots, as a person would use them."""

import json
import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from person import USER, Person

EDIT = "echo new >a; rm b; echo added >sub/c"
BEFORE = {"a": "old\n", "b": "notes\n"}
AFTER = {"a": "new\n", "sub/c": "added\n"}
GUARDS_B = (
    'workspaces = ["/"]\n[[profiles.p.change_rules]]\npaths = ["b"]\naction = "confirm"\nreason = "my notes"'
)


def fill(person):
    person.keep_state_apart()
    person.shell("echo old >a; echo notes >b; mkdir sub")
    return person


@pytest.fixture
def person(person):
    return fill(person)


@pytest.fixture
def user(home, build):
    """For what the command does alike, whoever runs it."""
    return fill(Person(home, build, USER))


def files(person):
    found = (path for path in person.project.rglob("*") if path.is_file())
    return {str(path.relative_to(person.project)): path.read_text() for path in found}


def pinfold(person, *words, cwd=None, code=0):
    done = person.spawn(person.pinfold, *words, cwd=cwd)
    assert done.returncode == code, done.stderr
    return done


def changes(person, *words, **options):
    return pinfold(person, "changes", *words, **options)


def objects(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def stage(person, script, mode="--staged"):
    return objects(pinfold(person, "run", mode, "--json", "-c", script))[0]["changes"]["id"]


def on_a_terminal(person, *words):
    """Returns what the terminal is sent."""
    ours, theirs = os.openpty()
    ids = {"user": person.uid, "group": person.uid, "extra_groups": []}
    with subprocess.Popen(
        [person.pinfold, *words], cwd=person.project, env=person.env, stdout=theirs, stderr=theirs, **ids
    ):
        os.close(theirs)
        shown = b""
        # Reading fails once the other end has closed.
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while piece := terminal.read(65536):
                shown += piece
    return shown.decode().replace("\r\n", "\n")


def test_the_readmes_example_works_with_no_daemon(person):
    done = pinfold(person, "run", "--staged", "-c", f"{EDIT}; echo said; exit 3", code=3)
    assert done.stdout == "said\n"
    assert "staged, not applied: 1 added, 1 modified, 1 deleted" in done.stderr
    assert files(person) == BEFORE
    diff = changes(person, "diff").stdout
    assert "-old\n+new\n" in diff
    assert changes(person, *re.search(r"`pinfold changes (.*?)`", done.stderr)[1].split()).stdout == diff
    changes(person, "apply")
    assert files(person) == AFTER
    changes(person, "undo")
    assert files(person) == BEFORE


def test_repeating_undo_walks_back_from_a_subfolder_and_leaves_other_folders_alone(person):
    assert "applied: 1 modified" in pinfold(person, "run", "--tracked", "-c", "echo one >a").stderr
    stage(person, "echo two >a", "--tracked")
    person.shell("mkdir ../project2; ln -s project/sub ../link")
    pinfold(person, "run", "--tracked", "-c", "touch other", cwd=person.home / "project2")
    for expected in ["one\n", "old\n"]:
        changes(person, "undo", cwd=person.home / "link")
        assert files(person)["a"] == expected
    assert "anything to undo" in changes(person, "undo", code=125).stderr
    assert (person.home / "project2/other").exists()
    assert [each["state"] for each in objects(changes(person, "sets", "--json"))] == ["undone", "undone"]
    assert len(changes(person, "sets", "--all").stdout.splitlines()) == 1 + 3


def test_paths_count_from_the_current_folder_and_pick_the_set(user):
    stage(user, EDIT)
    newer = stage(user, "echo x >'sub/[id]'; echo y >sub/id")
    sub = user.project / "sub"
    assert changes(user, "list", "..", cwd=sub).stdout.split()[2::3] == ["[id]", "id"]
    assert changes(user, "list", "../a", cwd=sub).stdout.split() == ["modified", "staged", "../a"]
    changes(user, "apply", newer[:6], "[id]", cwd=sub)
    changes(user, "apply", "c", str(user.project / "a"), cwd=sub)
    assert files(user) == BEFORE | AFTER | {"sub/[id]": "x\n"}
    changes(user, "undo")
    changes(user, "undo", "sub/")
    assert files(user) == BEFORE | {"a": "new\n"}
    changes(user, "apply", ".", cwd=sub)
    changes(user, "discard")
    assert files(user) == BEFORE | {"a": "new\n", "sub/[id]": "x\n", "sub/id": "y\n"}


def test_a_slip_in_an_id_or_a_path_changes_nothing(user):
    id = stage(user, EDIT)
    user.shell(f"touch {id[:5]}")
    for words, code in [
        (["apply", ""], "INVALID_REQUEST"),
        (["apply", id[:5]], "INVALID_REQUEST"),
        (["apply", id[:3]], "NOT_FOUND"),
        (["apply", "0" * 32], "NOT_FOUND"),
        (["apply", id, "a", "absent"], "NOT_FOUND"),
        (["apply", id, "../a"], "NOT_FOUND"),
        (["discard", "a"], "INVALID_REQUEST"),
        (["discard", id, "a"], "INVALID_REQUEST"),
        (["diff", "--color", "red"], "INVALID_REQUEST"),
    ]:
        assert objects(changes(user, *words, "--json", code=125))[0]["error_code"] == code, words
    assert "only one of" in pinfold(user, "run", "--staged", "--tracked", "-c", EDIT, code=125).stderr
    user.shell(f"rm {id[:5]}")
    assert files(user) == BEFORE
    assert objects(changes(user, "apply", id[:5], "--json"))[0]["state"] == "applied"


def test_a_conflict_names_the_file_and_writes_nothing(user):
    stage(user, EDIT)
    user.shell("echo mine >b")
    assert re.search(r"\bb\b.*CONFLICT", changes(user, "apply", code=125).stderr)
    assert files(user) == BEFORE | {"b": "mine\n"}


ODD = r"""printf 'x\033]0;title\007\r\302\233\342\200\256\ty\n' >a; rm b
    echo z >"$(printf 'e\033[2J\nx')"; echo text >"$(printf 'caf\351')"
    ln -s "$(printf '\033c')" link"""


def test_git_applies_a_piped_diff_and_gets_the_same_files(user):
    stage(user, ODD)
    user.shell("""cp -a . ../copy; $PINFOLD changes diff | (cd ../copy; git apply)
        $PINFOLD changes apply "$(printf 'caf\\351')"; test -f caf*; test -f b
        $PINFOLD changes apply; diff -r --no-dereference . ../copy""")


def test_no_files_name_or_content_can_drive_the_terminal(user):
    stage(user, ODD)
    coloured = on_a_terminal(user, "changes", "diff")
    assert "\x1b[31m-old\x1b[m\n\x1b[32m+x\\x1b]0;title" in coloured
    assert "\x1b[31m" in changes(user, "diff", "--color", "always").stdout
    user.env["NO_COLOR"] = "1"
    for shown in [
        re.sub("\x1b\\[(1|3[126])?m", "", coloured + changes(user, "diff", "--color", "always").stdout),
        on_a_terminal(user, "changes", "diff"),
        on_a_terminal(user, "changes", "diff", "--json"),
        on_a_terminal(user, "changes", "list"),
    ]:
        assert "link" in shown and re.sub("[\n\t]", "", shown).isprintable()


def test_a_held_set_is_said_plainly_and_applying_it_asks_again(user):
    with user.served(GUARDS_B):
        said = pinfold(user, "run", "--tracked", "-c", EDIT).stderr
        assert "HELD, NOT APPLIED" in said and "my notes" in said
        assert "USER_REJECTED" in changes(user, "apply", code=125).stderr
        assert files(user) == BEFORE
        changes(user, "apply", "--yes")
        assert files(user) == AFTER


def test_an_approver_is_shown_the_files_and_the_diff_safely(user):
    with user.served(f"approvers = [0]\n{GUARDS_B}"), ThreadPoolExecutor() as pool:
        run = pool.submit(user.run, ODD)

        def approvals(*words):
            return subprocess.check_output([user.pinfold, "approvals", *words], env=user.env, text=True)

        while not (shown := approvals("list")):
            assert not run.done(), run.result().stderr
            time.sleep(0.02)
        assert files(user) == BEFORE
        approvals("approve", shown.split()[0])
        assert re.search(r"\| -notes\n.*^  deleted +b\n.*my notes.*^  APPLY", shown, re.DOTALL | re.MULTILINE)
        assert re.sub("[\n\t]", "", shown).isprintable()
        assert "applied: 3 added" in run.result().stderr


def test_a_fork_has_its_snapshots_workspace_and_limits_wherever_it_is_made(user):
    def sandbox(*words, **options):
        return pinfold(user, "sandbox", *words, **options).stdout.strip()

    with user.served():
        box = sandbox("create", "--staged", "--disk", "64M")
        pinfold(user, "run", "--sandbox", box, "-c", "echo base >a")
        snapshot = sandbox("snapshot", box[:8])
        assert (
            "staged, not applied"
            in user.spawn(user.pinfold, "sandbox", "write", box, "a", text="later").stderr
        )
        fork = json.loads(sandbox("create", "--snapshot", snapshot[:8], "--json", cwd=user.home))
        assert (fork["workspace"], fork["enforced"]["disk_bytes"]) == (str(user.project), 64 << 20)
        assert [sandbox("read", each, "a") for each in (box, fork["sandbox"])] == ["later", "base"]
        sandbox("restore", box, snapshot[:8])
        assert sandbox("read", box, "a") == "base"
        assert re.search(rf"^{box} .* staged +{user.project}$", sandbox("list"), re.MULTILINE)
        assert f"{snapshot}  {box}" in pinfold(user, "snapshot", "list").stdout
        pinfold(user, "snapshot", "delete", snapshot[:8])
        assert objects(pinfold(user, "snapshot", "list", "--json")) == []
    assert files(user) == BEFORE


def test_the_doctor_tries_staging(user):
    assert re.search("^ok +namespace layers", user.spawn(user.pinfold, "doctor").stdout, re.MULTILINE)
