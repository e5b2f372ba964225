"""Change sets in git's repositories, with the safe defaults."""

import pytest
from project_site import EDIT

COMMIT = "git add -A; git commit -qm"


def test_a_commit_is_applied_and_undone_with_no_placeholder_left(site):
    site.shell(f"git init -q --template=; {COMMIT} first")
    first = site.tree()
    changes = site.stage(f"set -e; {EDIT}; git -c user.name=T -c user.email=t@t commit -qam second")
    assert site.tree() == first
    site.call("changes.apply", changes=changes)
    assert site.shell("git log --format=%s; git fsck; ls .git | grep -c 'commondir\\|hooks' || :") == (
        "second\nfirst\n0\n"
    )
    site.call("changes.undo", changes=changes)
    assert site.tree() == first


def test_a_worktrees_git_folder_is_staged_with_it(site):
    site.shell(f"git init -q; {COMMIT} first; git worktree add -q ../side")
    site.project = site.project.parent / "side"
    first = site.tree(site.person.home)
    changes = site.stage(f"set -e; {EDIT}; git -c user.name=T -c user.email=t@t commit -qam second")
    assert site.tree(site.person.home) == first
    assert f"{site.person.project}/.git/refs/heads/side" in site.listed(changes)
    site.call("changes.apply", changes=changes)
    assert site.shell("git log --format=%s side") == "second\nfirst\n"
    site.call("changes.undo", changes=changes)
    assert site.tree(site.person.home) == first


def test_a_lasting_sandbox_follows_the_hosts_commits_and_settings(site):
    site.shell(f"git init -q; {COMMIT} first; git config user.name First; git config user.email t@t")
    box = site.create("tracked")
    assert site.run_in(box, f"touch c; {COMMIT} second")["changes"]["state"] == "applied"
    site.shell(f"git config user.name Second; git config core.pager less; touch d; {COMMIT} third")
    result = site.run_in(box, f"touch e; {COMMIT} fourth; echo '#' >>.git/config")
    assert (result["changes"]["state"], "Read-only" in result["stderr"]["text"]) == ("applied", True)
    assert site.shell("git log --format='%s %an'; git status --short; git config core.pager") == (
        "fourth Second\nthird Second\nsecond First\nfirst Tester\nless\n"
    )


def test_renewing_a_cover_leaves_a_hidden_file_hidden(own_site):
    site = own_site
    site.shell("git init -q")
    site.serve('hidden_paths = [".git/config"]')
    box = site.create("staged")
    site.shell("git config user.name Secret")
    assert site.output_in(box, "cat .git/config a") == "old\n"


def test_gits_settings_and_hooks_reach_the_host_only_with_the_permit(site):
    site.shell("git init -q --template=")
    first = site.tree()
    script = "mkdir .git/hooks; echo : >.git/hooks/pre-commit; echo '#' >>.git/config; echo . >.git/commondir"
    box = site.create("tracked")
    for _ in range(2):
        result = site.run_in(box, script)
        assert (site.tree(), result["changes"]) == (first, None)
        assert any("left out, as it could make the host run" in notice for notice in result["notices"])
    assert "Read-only" in result["stderr"]["text"]
    assert site.run(script, "tracked", permit=["git"])["changes"]["state"] == "applied"
    assert (site.project / ".git/hooks/pre-commit").exists()


@pytest.mark.parametrize("mode", ["staged", "tracked"])
def test_a_new_repositorys_hook_is_moved_aside_when_it_is_applied(own_site, mode):
    site = own_site
    result = site.run("git init -q new; echo : >new/.git/hooks/pre-commit", mode)
    if mode == "staged":
        assert (result["notices"], site.records("workspace.moved_aside")) == ([], [])
        result = site.call("changes.apply", changes=result["changes"]["id"])
    assert "new/.git/hooks/pre-commit could make the host run a program" in result["notices"][0]
    assert not (site.project / "new/.git/hooks/pre-commit").exists()
    assert len(site.records("workspace.moved_aside")) == 1


def test_an_undo_gives_back_the_hosts_own_hook_but_cannot_carry_one_into_a_new_repository(own_site):
    site = own_site
    site.shell("git init -q deps/clone; echo : >deps/clone/.git/hooks/pre-commit")
    first = site.tree()
    sets = [site.run(command, "tracked")["changes"]["id"] for command in ["rm -rf deps", "touch c"]]
    for changes in reversed(sets):
        assert site.call("changes.undo", changes=changes)["notices"] == []
    assert site.tree() == first

    hook = "new/.git/hooks/pre-commit"
    site.run(f"mkdir -p new/.git/hooks; echo : >{hook}", "tracked")
    removal = site.run(f"rm {hook}", "tracked")["changes"]["id"]
    site.run("git init -q new", "tracked")
    assert "moved aside" in site.call("changes.undo", changes=removal)["notices"][0]
    assert not (site.project / hook).exists()
