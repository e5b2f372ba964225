"""Staged workspaces, over the wire."""

import base64
import os
import stat

import pytest
from person import USER
from project_site import (
    AFTER,
    AWAIT_GO,
    BEFORE,
    EDIT,
    RefusedError,
    refused,
    wait_for,
)


def test_the_host_is_untouched_until_apply_and_undo_gives_it_back(site):
    result = site.run(EDIT)
    changes = result["changes"]["id"]
    assert result["changes"] == {"id": changes, "state": "staged", "added": 1, "modified": 1, "deleted": 1}
    assert site.files() == BEFORE
    assert site.listed(changes) == {"a": "modified", "b": "deleted", "c": "added"}
    assert "-old\n+new\n" in site.call("changes.diff", changes=changes)["text"]
    assert site.call("changes.apply", changes=changes)["state"] == "applied"
    assert site.files() == AFTER
    assert (site.project / "c").stat().st_uid == site.person.uid
    assert site.call("changes.undo", changes=changes)["state"] == "undone"
    assert site.files() == BEFORE
    assert site.run("cat a; touch -c a")["changes"] is None
    assert site.run("echo >d", "direct")["changes"] is None


def test_a_new_mode_for_the_workspace_itself_is_left_out_with_a_notice(site):
    site.shell("chmod 750 .")
    assert site.run("touch c")["notices"] == []
    assert "own mode" in site.run("chmod 700 .")["notices"][0]
    box = site.create("tracked")
    assert site.run_in(box, ":")["notices"] == []
    site.shell("chmod 755 .")
    notices = [site.run_in(box, command)["notices"] for command in (":", "chmod 700 .", ":")]
    assert ([len(some) for some in notices], stat.S_IMODE(site.project.stat().st_mode)) == ([0, 1, 0], 0o755)


def test_a_discarded_set_cannot_be_applied(own_site):
    site, changes = own_site, own_site.stage(EDIT)
    assert site.call("changes.discard", changes=changes)["state"] == "discarded"
    with refused("INVALID_REQUEST"):
        site.call("changes.apply", changes=changes)
    assert site.files() == BEFORE


def test_every_kind_of_change_comes_out_as_it_does_directly(site):
    site.shell("mkdir -p d/e f; echo x >d/e/x; echo y >f/y; ln -s a link; cp -a . ../twin")
    script = r"""set -e; mv d moved; rm -r f; echo file >f; rm b; mkdir b; chmod 751 same; ln -sfn same link
        head -c 999 /dev/zero >binary; echo odd >"$(printf 'n\377\nx')"; mkdir -m 700 empty"""
    first, twin = site.tree(), site.project.parent / "twin"
    site.shell(script, cwd=twin)
    changes = site.stage(script)
    site.call("changes.apply", changes=changes)
    assert site.tree() == site.tree(twin)
    site.call("changes.undo", changes=changes)
    assert site.tree() == first


def test_some_paths_are_applied_by_any_of_their_names(own_site):
    site = own_site
    changes = site.stage(r"""mkdir dir; touch 1 2 3 4 dir/5 "$(printf 'n\377"')" é""")
    odd = next(file for file in site.call("changes.list", changes=changes)["files"] if "path_base64" in file)
    assert (odd["path"], base64.b64decode(odd["path_base64"])) == (r'"n\377\""', b'n\xff"')
    assert "é" in site.listed(changes)
    paths = ["./1", f"{site.project}/2", "/workspace/3", "dir/", odd["path"]]
    assert site.call("changes.apply", changes=changes, paths=paths)["state"] == "staged"
    assert set(site.tree()) - set(BEFORE) == {"1", "2", "3", "dir", "dir/5", os.fsdecode(b'n\xff"')}
    site.call("changes.undo", changes=changes, paths=["dir/../1"])
    assert not (site.project / "1").exists()
    for path in ['"\\000"', '"\\9"', ""]:
        with refused("INVALID_REQUEST"):
            site.call("changes.apply", changes=changes, paths=[path])
    with refused("(NOT_FOUND|INVALID_REQUEST)"):
        site.call("changes.apply", changes=changes, paths=["../4"])
    site.call("changes.apply", changes=changes, paths=["."])
    assert (site.project / "4").exists()


def test_lists_and_diffs_come_in_pages(own_site):
    site, changes = own_site, own_site.stage("for n in 1 2 3 4 5; do echo é$n >$n; done")
    first = site.call("changes.list", changes=changes, max_files=3)
    rest = site.call("changes.list", changes=changes, offset=first["next_offset"])
    assert (first["eof"], rest["eof"]) == (False, True)
    assert [file["path"] for file in first["files"] + rest["files"]] == list("12345")
    text, page = "", {"next_offset": 0, "eof": False}
    while not page["eof"]:
        page = site.call("changes.diff", changes=changes, offset=page["next_offset"], max_bytes=101)
        text += page["text"]
    assert text == site.call("changes.diff", changes=changes)["text"]
    assert "é3" not in site.call("changes.diff", changes=changes, paths=["2"])["text"]


@pytest.mark.parametrize(
    ("meanwhile", "named"), [("echo mine >a", "a"), ("echo mine >c", "c"), ("echo mine >d/new", "d")]
)
def test_what_the_host_changed_meanwhile_is_a_conflict_and_nothing_is_written(own_site, meanwhile, named):
    site = own_site
    site.shell("mkdir d; touch d/old")
    changes = site.stage(EDIT + "; rm -r d")
    site.shell(meanwhile)
    mine = site.tree()
    with refused("CONFLICT", f"since: {named}"):
        site.call("changes.apply", changes=changes)
    assert site.tree() == mine
    site.call("changes.apply", changes=changes, paths=["b"])
    assert "b" not in site.files()


def test_an_undo_is_as_careful(own_site):
    site, changes = own_site, own_site.stage(EDIT)
    site.call("changes.apply", changes=changes)
    site.shell("echo mine >c")
    with refused("CONFLICT", "since: c"):
        site.call("changes.undo", changes=changes)
    assert site.files() == AFTER | {"c": "mine\n"}


def test_an_edit_during_the_command_is_a_conflict_even_if_other_calls_follow_it(site):
    box = site.create("tracked")
    command = site.start_in(box, f"was=$(cat a); echo read; {AWAIT_GO}; echo $was more >a")
    site.shell("echo mine >a")
    site.call("file.write", sandbox=box, path="/tmp/other", text="")
    site.call("file.write", sandbox=box, path="/tmp/go", text="")
    site.wire.wait(command)
    assert site.files()["a"] == "mine\n"
    (held,) = site.sets()
    with refused("CONFLICT", "since: a"):
        site.call("changes.apply", changes=held["id"])
    assert site.run_in(box, "echo more >>a")["changes"]["state"] == "applied"
    assert site.files()["a"] == "mine\nmore\n"


def test_a_folder_that_the_host_swaps_during_the_command_keeps_its_files(site):
    site.shell(
        "mkdir src ../new; echo old | tee src/a >src/b; echo mine | tee ../new/a ../new/b >../new/notes"
    )
    box = site.create("tracked")
    command = site.start_in(box, "echo more >>src/a; echo written; read go", stdin_open=True)
    site.shell("mv src ../old; mv ../new src; touch src/later; rm src/later")
    before = site.tree()
    site.call("exec.stdin", request=command, text="\n")
    assert "CONFLICT" in site.wire.wait(command)["body"]
    assert site.tree() == before
    assert site.run_in(box, "cat src/notes >>src/a")["changes"]["state"] == "applied"
    assert (site.project / "src/a").read_text() == "mine\nmine\n"


def test_a_file_that_the_host_deletes_during_the_command_is_a_conflict(site):
    box = site.create("staged")
    command = site.start_in(box, "echo more >>a; echo new >c; echo written; read go", stdin_open=True)
    site.shell("rm a")
    site.call("exec.stdin", request=command, text="\n")
    site.wire.wait(command)
    with refused("CONFLICT", "since: a"):
        site.call("changes.apply", changes=site.sets()[0]["id"])
    site.call("changes.apply", changes=site.sets()[0]["id"], paths=["c"])
    assert "a" not in site.files()


def test_the_body_tells_what_changed_in_a_few_lines_even_in_a_preview(own_site):
    site = own_site
    script = r"git init -q; git add .; touch $(seq 300) $(printf '0\033'); seq 9000"
    result = site.run(script, body_limits={"max_chars": 2000, "preview_chars": 100})
    summary = result["body"].split("Preview:")[0]
    assert f"\nChange set {result['changes']['id']} is staged" in summary
    assert '  added "0\\033"\n  added 1\n' in summary
    assert "and 291 more\n" in summary
    assert ".git" not in summary
    assert len(summary) < 500


def test_a_lasting_sandbox_keeps_its_changes_in_view_and_follows_the_host(site):
    box = site.create("staged")
    site.run_in(box, "echo one >c; cat same; ls late")
    site.shell("echo edited >x; mv x same; echo late >late")
    second = site.run_in(box, "echo two >>c; rm b; cat c same late")
    assert second["stdout"]["text"] == "one\ntwo\nedited\nlate\n"
    changes = second["changes"]["id"]
    site.call("changes.apply", changes=changes)
    assert (site.files()["c"], "b" in site.files()) == ("one\ntwo\n", False)
    site.call("changes.undo", changes=changes)
    assert base64.b64decode(site.call("file.read", sandbox=box, path="b")["base64"]) == b"notes\n"
    site.call("changes.discard", changes=site.run_in(box, "echo gone >a")["changes"]["id"])
    assert site.output_in(box, "cat a; ls") == "old\na\nb\nlate\nsame\n"


def test_a_sandbox_from_stock_sees_the_host_as_it_is_now(own_site):
    site = own_site

    def from_stock():
        site.shell("date +%N >x; mv x a")
        result = site.run("cat a; echo more >>a", "tracked")
        assert site.files()["a"] == result["stdout"]["text"] + "more\n"
        return result["stock"]

    wait_for(from_stock)


def test_sets_outlast_their_sandbox_and_daemon(site):
    box = site.create("staged")
    changes = site.run_in(box, EDIT)["changes"]["id"]
    site.call("sandbox.close", sandbox=box)
    idle = site.create("staged", idle_timeout_seconds=1)
    site.run_in(idle, "touch d")
    wait_for(lambda: not site.call("sandbox.list")["sandboxes"])
    site.serve()
    assert [found["sandbox"] for found in site.sets(workspace=f"{site.project}/")] == [idle, box]
    assert [found["id"] for found in site.sets(sandbox=box)] == [changes]
    assert site.sets(workspace="/elsewhere") == []
    site.call("changes.apply", changes=changes)
    assert site.files() == AFTER


def test_the_command_line_needs_no_daemon(person):
    person.shell("""echo old >a; $PINFOLD run --staged -c 'echo new >a'; grep old a
        $PINFOLD changes diff | grep '^+new'; $PINFOLD changes apply; grep new a
        $PINFOLD changes undo; grep old a""")


def test_a_set_belongs_to_its_caller(shared_site):
    site = shared_site
    site.serve('[profiles.other]\ncallers = [61002]\nworkspaces = ["/"]')
    changes, other = site.stage(EDIT), site.connect(61002)
    assert other.call("changes.sets")["sets"] == []
    for method in ["list", "diff", "apply", "undo", "discard"]:
        for name in [changes, f"../{USER}/{changes}"]:
            with refused("NOT_FOUND"):
                other.call(f"changes.{method}", changes=name)
    assert site.call("changes.apply", changes=changes)["state"] == "applied"


def test_at_the_quota_the_command_fails_plainly_and_no_staged_set_is_dropped(own_site):
    site = own_site
    site.serve("", "--changes-quota", "1M")
    kept = site.stage("head -c 600K /dev/urandom >kept")
    box = site.create("staged")
    result = site.run_in(box, "head -c 600K /dev/urandom >later")
    assert (result["exit_code"], result["error_code"], result["changes"]) == (0, "COMMAND_FAILED", None)
    assert "No change set could be made" in result["body"]
    assert "quota" in result["body"]
    with pytest.raises(RefusedError, match="no change set could be made"):
        site.call("file.write", sandbox=box, path="more", text="")
    assert site.listed(kept) == {"kept": "added"}
    site.call("changes.discard", changes=kept)
    assert set(site.listed(site.run_in(box, ":")["changes"]["id"])) == {"later", "more"}
    # A fresh sandbox has no later chance, so its set is kept. Nothing more starts then.
    assert site.listed(site.stage("head -c 600K /dev/urandom >last")) == {"last": "added"}
    with refused("BUSY", "fill the quota"):
        site.run("echo ran")
    with refused("BUSY", "fill the quota"):
        site.create("staged")
    site.call("changes.discard", changes=site.sets()[0]["id"])
    assert site.run("echo ran")["stdout"]["text"] == "ran\n"


def test_a_folder_that_cannot_be_renamed_is_explained(own_site):
    site = own_site
    site.serve('hidden_paths = ["d/secret"]')
    site.shell("mkdir d; touch d/f")
    result = site.run("""python3 -c 'import os; os.rename("d", "e")'""")
    assert result["exit_code"] == 1
    assert "`mv`" in result["notices"][0]
    moved = site.run("mv d e")
    assert (moved["exit_code"], moved["notices"]) == (0, [])
