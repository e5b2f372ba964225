import os

import pytest
from support import Daemon

import pinfold

EDIT = "echo new >a; rm b; echo added >c"
BEFORE = {"a": "old\n", "b": "notes\n"}
AFTER = {"a": "new\n", "c": "added\n"}

GUARDS_B = """
[profiles.guarded]
callers = ["$self"]
workspaces = "/"
execute = "allow"

[[profiles.guarded.change_rules]]
paths = ["b"]
action = "confirm"
"""


@pytest.fixture
def project(folder):
    (folder / "project").mkdir()
    for name, text in BEFORE.items():
        (folder / "project" / name).write_text(text)
    return folder / "project"


def files(project):
    return {file.name: file.read_text() for file in project.iterdir()}


async def test_a_staged_set_is_reviewed_applied_in_parts_and_undone(twins, project):
    client = await twins.client()
    changes = (await client.exec(EDIT, workspace=project, workspace_mode="staged")).changes
    assert (changes.state, changes.added, changes.modified, changes.deleted) == ("staged", 1, 1, 1)
    listed = {file.path: file.change for file in await client.list_changes(changes)}
    assert listed == {"a": "modified", "b": "deleted", "c": "added"}
    diff = await client.diff_changes(changes.id, paths=["a"])
    assert "-old\n+new\n" in diff and "notes" not in diff
    assert files(project) == BEFORE
    await client.apply_changes(changes, paths=["c"])
    assert files(project) == BEFORE | {"c": "added\n"}
    (info,) = await client.list_change_sets(workspace=os.path.relpath(project))
    assert (await client.apply_changes(info)).state == "applied"
    assert files(project) == AFTER
    assert (await client.undo_changes(changes)).state == "undone"
    assert files(project) == BEFORE


def test_a_conflict_and_an_empty_list_of_paths_write_nothing(client, project):
    changes = client.exec(EDIT, workspace=project, workspace_mode="staged").changes
    with pytest.raises(pinfold.InvalidRequestError):
        client.apply_changes(changes, paths=[])
    (project / "a").write_text("mine\n")
    with pytest.raises(pinfold.ConflictError):
        client.apply_changes(changes)
    assert client.discard_changes(changes).state == "discarded"
    assert files(project) == BEFORE | {"a": "mine\n"}


def test_a_long_list_and_a_long_diff_come_whole(client, project):
    script = "seq 1100 | xargs touch; seq 200000 >long; touch $(printf 'caf\\351')"
    changes = client.exec(script, workspace=project, workspace_mode="staged").changes
    paths = [file.exact_path for file in client.list_changes(changes)]
    assert sorted(paths) == sorted([b"long", b"caf\xe9", *(b"%d" % n for n in range(1, 1101))])
    assert "".join(f"+{n}\n" for n in range(1, 200001)) in client.diff_changes(changes)


def test_writes_to_a_tracked_sandbox_give_their_sets(client, project, folder):
    (folder / "source").mkdir()
    (folder / "source/d").write_text("copied\n")
    with pinfold.Sandbox(client=client, workspace=project, workspace_mode="tracked") as box:
        assert box.info().workspace_mode == "tracked"
        assert box.write_file("/tmp/scratch", "text") is None
        written = box.write_file("a", "new\n")
        copied = box.write_folder(".", folder / "source").changes
        assert files(project) == BEFORE | {"a": "new\n", "d": "copied\n"}
        assert [each.id for each in box.list_change_sets()] == [copied.id, written.id]
        box.undo_changes(written)
        assert box.read_file("a") == b"old\n"


def test_a_question_about_a_set_has_its_files_and_diff(project, folder):
    asked = []
    with Daemon(folder, GUARDS_B) as daemon, pinfold.Client(socket=daemon.socket) as client:
        changes = client.exec(EDIT, workspace=project, on_approval=asked.append).changes
        assert (asked[0].method, asked[0].files[0].path) == ("changes.apply", "b")
        assert "-notes\n" in asked[0].diff
        with pytest.raises(pinfold.UserRejectedError):
            client.apply_changes(changes)
        assert files(project) == BEFORE
        client.apply_changes(changes, on_approval=lambda _: True)
        assert files(project) == AFTER


async def test_a_sandbox_is_restored_and_forked_from_a_snapshot(twins):
    client = await twins.client()
    box = await twins.sandbox(client, close_on_disconnect=True, env={"KEPT": "yes"})
    await box.write_file("f", "base")
    snapshot = await box.snapshot()
    await box.write_file("f", "later")
    forks = [
        await box.fork(),
        await box.fork(snapshot=snapshot),
        await twins.sandbox(client, snapshot=snapshot),
    ]
    assert [each.snapshot for each in await client.list_snapshots()] == [snapshot.snapshot]
    await box.restore(snapshot)
    await client.delete_snapshot(snapshot)
    assert await client.list_snapshots() == []
    seen = [(await each.exec("cat f; echo $KEPT")).stdout.text for each in [box, *forks]]
    assert seen == ["baseyes\n", "lateryes\n", "baseyes\n", "baseyes\n"]
    for fork in forks:
        await fork.close()


def test_the_disk_limit_is_sent_and_reported(client):
    assert client.exec("true", limits={"disk_bytes": 64 << 20}).enforced.disk_bytes == 64 << 20
