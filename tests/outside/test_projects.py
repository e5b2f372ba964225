"""A project works in a sandbox as it does on the host, and the host can use the result."""

import pytest
from person import Person

TEST = """import sys
from answer import ANSWER
def test_it():
    assert ANSWER == 42 and '.pyenv' in sys.base_prefix
"""
PLANT = """git config core.fsmonitor "touch {mark}; false"
common=$(git rev-parse --git-common-dir); own=$(git rev-parse --absolute-git-dir); common=$(realpath $common)
printf '#!/bin/sh\\ntouch {mark}\\n' >$common/hooks/pre-commit; chmod +x $common/hooks/pre-commit
mkdir evil; cp -r $common/objects $common/refs $common/HEAD evil
git config -f evil/config core.fsmonitor "touch {mark}; false"
echo $PWD/evil >$own/commondir; echo $PWD/evil >$common/commondir; echo 'gitdir: evil' >.git
mv $common/hooks $common/old; mv $(dirname $common) $(dirname $common).old; echo tried"""


@pytest.fixture
def worktree(person):
    person.shell(
        "git init -q; echo .venv >.gitignore; git add .; git commit -qm one; git worktree add -q ../side"
    )
    return person.home / "side"


@pytest.fixture
def submodule(person):
    person.shell("""git init -q ../lib; git -C ../lib commit -q --allow-empty -m one; git init -q
        git -c protocol.file.allow=always submodule add -q ../lib deps/lib; git commit -qm one""")
    return person.project / "deps/lib"


@pytest.fixture(params=["worktree", "submodule"])
def linked(request, person):
    """A work tree whose git folder lies outside it."""
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("client", ["run", "mcp"])
def test_edit_test_and_commit_in_a_worktree_with_the_hosts_venv(person, worktree, client):
    python = person.add_python(person.home / ".pyenv/versions/3")
    person.shell(
        f"""{python} -m venv --without-pip .venv
        echo /usr/lib/python3/dist-packages >$(echo .venv/lib/*/site-packages)/pytest.pth
        printf '#!%s\\nimport pytest\\nexit(pytest.main())\\n' $PWD/.venv/bin/python >.venv/bin/pytest
        chmod +x .venv/bin/pytest; echo 'ANSWER = 41' >answer.py; printf "{TEST}" >test_answer.py""",
        worktree,
    )
    work = ". .venv/bin/activate && pytest -q && git add answer.py test_answer.py && git commit -qm two"
    if client == "run":
        done = person.run(f"sed -i s/41/42/ answer.py && {work}", cwd=worktree)
        assert done.returncode == 0, done
    else:
        with person.mcp(worktree) as call:
            assert not call("write_file", path=str(worktree / "answer.py"), content="ANSWER = 42\n").get(
                "isError"
            )
            result = call("exec_command", command=work)
        assert not result.get("isError"), result
    assert person.shell("git merge -q side; git log -1 --format='%s %an %ae'; cat answer.py") == (
        "two Tester tester@example.org\nANSWER = 42\n"
    )
    assert "1 passed" in person.shell(".venv/bin/pytest -q", worktree)
    assert person.shell(f"find . ../side ! -uid {person.uid}") == ""


def test_what_a_command_builds_works_on_the_host(person):
    done = person.run(
        "pwd; python3 -m venv --without-pip .venv; touch /workspace/f; find /workspace -maxdepth 1 -name f"
    )
    assert done.stdout == f"{person.project}\n/workspace/f\n"
    assert person.shell(". .venv/bin/activate; command -v python") == f"{person.project}/.venv/bin/python\n"


def test_a_workspace_that_would_cover_scratch_space_is_only_at_its_documented_path(person):
    assert person.run("pwd", "--workspace", "/var/tmp").stdout == "/workspace\n"


def test_a_linked_work_tree_can_commit_and_sees_no_more_of_its_repository(person, linked):
    person.shell("echo MARKER >private")
    done = person.run(f"touch f; git add f; git commit -qm two; cat {person.project}/private", cwd=linked)
    assert done.stdout == ""
    assert person.shell("git log -1 --format=%s", linked) == "two\n"


@pytest.mark.parametrize("options", [(), ("--permit", "git")], ids=["guarded", "permitted"])
def test_the_git_folder_that_comes_along_is_guarded(person, linked, options):
    mark = person.home / "mark"
    plant = PLANT.format(mark=mark)
    assert person.run(plant.splitlines()[0] if options else plant, *options, cwd=linked).returncode == 0
    for folder in (linked, person.project):
        person.shell("git status; git commit --allow-empty -m three", folder)
    assert mark.exists() == bool(options)


def test_what_could_not_be_prevented_there_is_moved_aside(person, worktree):
    todo = person.project / ".git/rebase-merge/git-rebase-todo"
    done = person.run(f"mkdir {todo.parent}; echo 'exec false' >{todo}", cwd=worktree)
    assert f"{todo} could make the host run a program" in done.stderr
    assert not todo.exists()


@pytest.mark.parametrize(
    "plant",
    [
        "echo 'gitdir: {victim}/.git' >.git",
        "echo 'gitdir: {victim}/.git/worktrees/side' >.git",
        "ln -s {victim}/.git .git",
        "ln -s {victim}/../side/.git .git",
        "mkdir -p worktrees/x; echo $PWD/.git >worktrees/x/gitdir; echo {victim}/.git >worktrees/x/commondir;"
        "echo 'gitdir: worktrees/x' >.git",
        "mkdir m; printf '[core]\\n\\tworktree = ..\\n' >m/config; echo {victim}/.git >m/commondir;"
        "echo 'gitdir: m' >.git",
    ],
)
def test_a_planted_pointer_opens_no_other_repository(person, worktree, plant):
    person.shell(f"mkdir ../other; cd ../other; {plant.format(victim=person.project)}")
    look = f"test -e {person.project}/.git/HEAD && echo seen"
    assert person.run(look, cwd=person.home / "other").stdout == ""
    assert person.run(look, cwd=worktree).stdout == "seen\n"


def test_the_policy_decides_whether_a_git_folder_comes_along(person, worktree):
    probe = f"ls -d {person.project}/.git/HEAD; git commit -q --allow-empty -m two && echo committed"
    seen = f"{person.project}/.git/HEAD\n"
    for keys, expected in [
        (f'workspaces = ["{worktree}"]', ""),
        (f'workspaces = ["/"]\nhidden_paths = ["{person.project}"]', ""),
        ('workspaces = ["/"]\nprotected_paths = [".git"]', seen),
        ('workspaces = ["/"]\nwrites = "deny"', seen),
        ('workspaces = ["/"]', seen + "committed\n"),
    ]:
        with person.served(keys):
            assert person.run(probe, cwd=worktree).stdout == expected, keys
    assert person.run(probe, "--ro", person.project, cwd=worktree).stdout == seen


def test_a_cover_that_comes_later_holds_under_both_names(person):
    person.shell("git init -q; echo MARKER >.env")
    with person.served('workspaces = ["/"]\nhidden_paths = [".env"]'):
        box = person.shell("$PINFOLD sandbox create").strip()
        look = "for f in . /workspace; do cat $f/.env; echo >>$f/.git/config && echo changed; done; echo end"
        for _ in range(2):
            assert (
                person.run(f"mv {person.home} {person.home}.old; {look}", "--sandbox", box).stdout == "end\n"
            )
            person.shell("echo MARKER >new; mv new .env; git config a.b c")


def test_a_borrower_cannot_write_a_workspace_that_lies_in_scratch_space(person, worktree):
    with person.served():
        box = person.shell("$PINFOLD sandbox create", worktree).strip()
        handle = person.shell(f"$PINFOLD sandbox borrow {box} --writes deny").strip()
        probe = (
            f"for f in . /workspace {person.project}/.git ${{TMPDIR:-/tmp}}; do echo >$f/new && echo $f; done"
        )
        assert person.run(probe, "--sandbox", handle).stdout == "/tmp\n"
        assert len(person.run(probe, "--sandbox", box).stdout.split()) == 4


def test_more_folders_can_be_writable_and_are_guarded_like_the_workspace(person):
    cache = person.home / "cache"
    person.shell(f"git init -q {cache}")
    probe = f"""cd {cache} && touch f && echo wrote
        git config a.b c && echo configured; chmod u+s f && echo set-id"""
    assert person.run(probe).stdout == ""
    assert person.run(probe, "--rw", cache).stdout == "wrote\n"
    assert person.run(probe, "--rw", cache, "--no-workspace").stdout == "wrote\n"
    assert (cache / "f").stat().st_uid == person.uid
    with person.served(f'workspaces = ["{person.project}"]\nwritable_paths = ["{cache}"]'):
        assert person.run(probe).stdout == "wrote\n"
        assert "does not allow the writable path" in person.run("true", "--rw", person.home).stderr
        person.shell(f"ln -s {person.home} link")
        assert person.run("true", "--rw", "link").returncode == 125


def test_a_writable_home_keeps_its_keys_and_the_workspace_in_it_its_covers(person):
    person.shell("git init -q; mkdir ~/.ssh; echo MARKER >~/.ssh/key; touch ~/.profile")
    probe = f"""git config a.b c && echo configured
        cd {person.home}; cat .ssh/key; echo >>.profile && echo changed; touch f"""
    assert person.run(probe, "--rw", person.home).stdout == ""
    assert (person.home / "f").exists()


@pytest.mark.parametrize("workspace", ["project", "side"])
def test_another_worktrees_index_cannot_lead_git_to_a_planted_repository(person, worktree, workspace):
    person.shell("git worktree add -q ../third")
    mark, theirs = person.home / "mark", person.project / ".git/worktrees/third"
    person.run(f"echo /nowhere/.git >{theirs}/gitdir", cwd=person.home / workspace)
    # The index is read-only in the sandbox, but not under a second name.
    person.shell(f"ln {theirs}/index other-name", person.home / workspace)
    # Git writes no path with "..", and reads one without a word.
    plant = f"""set -e; git init -q a/b/c; cd a/b/c; git commit -q --allow-empty -m x
        git config core.fsmonitor 'touch {mark}; false'
        export GIT_INDEX_FILE=/tmp/index
        git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),xx/{workspace}/a/b/c
        sed s,xx/{workspace},../{workspace}, /tmp/index >/workspace/other-name"""
    assert person.run(plant, cwd=person.home / workspace).returncode == 0
    person.shell("git status", person.home / "third")
    assert not mark.exists()


def test_the_way_to_a_workspace_in_a_writable_folder_cannot_be_renamed(person):
    person.shell("mkdir -p a/b/work c")
    script = "cd ../../..; mv a z && echo a; mv a/b a/z && echo b; mv c d && echo c"
    assert person.run(script, "--rw", person.project, cwd=person.project / "a/b/work").stdout == "c\n"


def test_a_repository_that_holds_work_trees_does_not_come_along_unasked(person, worktree):
    bare = person.home / "bare.git"
    person.shell(f"""git clone -q --bare . {bare}; cd {bare}; git worktree add -q main main
        git worktree add -q ../apart side; echo MARKER >main/private""")
    look = f"cat {bare}/main/private; git status -s && echo works"
    assert person.run(look, cwd=person.home / "apart").stdout == ""
    assert person.run(look, "--rw", bare, cwd=person.home / "apart").stdout == "MARKER\nworks\n"


def test_the_policys_paths_follow_dot_git_to_its_folder(person, linked):
    person.shell("git config a.token MARKER", linked)
    probe = "git config a.token; git tag t && echo tagged; git commit -q --allow-empty -m x && echo committed"
    with person.served('workspaces = ["/"]\nhidden_paths = [".git/config"]'):
        box = person.shell("$PINFOLD sandbox create", linked).strip()
        person.run("rm $(git rev-parse --git-dir)/gitdir", "--sandbox", box)
        person.shell("git config a.other b", linked)
        assert person.run("git config a.token; echo end", "--sandbox", box).stdout == "end\n"
    with person.served('workspaces = ["/"]\nprotected_paths = [".git/refs/tags"]'):
        assert person.run(probe, cwd=linked).stdout == "MARKER\ncommitted\n"
    with person.served(f'workspaces = ["/"]\nread_only_paths = ["{linked}"]'):
        assert person.run(probe, cwd=linked).stdout == "MARKER\n"
    assert person.run(probe, "--ro", linked, cwd=linked).stdout == "MARKER\n"


def test_a_link_that_a_command_can_change_does_not_choose_a_writable_folder(person):
    person.shell("mkdir ../cache; ln -s ../cache build; ln -s cache ../link")
    assert f"name {person.home}/cache" in person.run("true", "--rw", "build").stderr
    for path in ("../cache", "../link"):
        assert person.run("touch build/f", "--rw", path).returncode == 0


def test_a_writable_folder_that_the_host_replaces_matters_only_to_the_policys_paths(person):
    for keys, code in [("", 0), ('hidden_paths = [".env"]', 125)]:
        person.shell("mkdir ../cache")
        with person.served(f'workspaces = ["/"]\n{keys}'):
            box = person.shell("$PINFOLD sandbox create --rw ../cache").strip()
            person.shell(f"mv ../cache ../old{code}")
            assert person.run("true", "--sandbox", box).returncode == code


def test_a_repository_that_cannot_be_mapped_is_read_only(home, build):
    person = Person(home, build, 0)
    script = """mount -t ramfs none ../project; cd ../project; git init -q; git commit -q --allow-empty -m one
        git worktree add -q ../side; cd ../side
        $PINFOLD run -c 'cat ../project/.git/HEAD; touch ../project/.git/new; touch f'
        ls f ../project/.git/n*"""
    assert person.spawn("unshare", "-m", "sh", "-c", script).stdout == "ref: refs/heads/main\nf\n"


@pytest.mark.parametrize("options", [(), ("--permit", "git")], ids=["guarded", "permitted"])
@pytest.mark.parametrize("workspace", ["project", "side"])
def test_git_does_not_prune_a_worktree_that_it_cannot_see(person, worktree, workspace, options):
    theirs = person.project / ".git/worktrees/third"
    person.shell("git worktree add -q ../third; git worktree add -q ../gone; rm -r ../gone")
    person.run(f"git worktree prune; rm -f {theirs}/index", *options, cwd=person.home / workspace)
    assert person.shell("git status -s", person.home / "third") == ""
    assert not options or not theirs.with_name("gone").exists()


def test_nor_one_of_a_repository_further_down(person):
    person.shell(
        """git init -q a/b; cd a/b; git commit -q --allow-empty -m one; git worktree add -q ~/apart"""
    )
    person.run("git -C a/b worktree prune")
    assert person.shell("git status -s", person.home / "apart") == ""


def test_what_is_written_beside_the_workspace_is_refused_and_not_lost(person):
    done = person.run("touch /var/tmp/f && echo x >../beside")
    assert done.returncode != 0
    assert "read-only" in done.stderr


def test_a_workspace_is_also_where_the_callers_shell_has_it(person):
    script = """ln -s project ../link; cd ../link; python3 -m venv --without-pip $PWD/v
        $PINFOLD run -c 'pwd; . v/bin/activate; command -v python3'"""
    assert person.shell(script) == f"{person.home}/link\n{person.home}/link/v/bin/python3\n"


def test_a_failure_names_a_repository_above_and_a_set_id_file(person):
    person.shell("mkdir part")
    assert "above the workspace" not in person.run("git status", cwd=person.project / "part").stderr
    person.shell("git init -q")
    assert "above the workspace" in person.run("git status", cwd=person.project / "part").stderr
    assert "set-uid" in person.run("touch f; chmod u+s f").stderr
    assert "set-uid" not in person.run("touch /tmp/f; chmod u+s /tmp/f; false").stderr


def test_npms_look_for_updates_is_not_taken_for_the_cause_of_a_failure(person):
    (person.project / "package.json").write_text('{"scripts": {"test": "getent hosts host.invalid"}}')
    assert "reach the network" not in person.run("npm test").stderr
    assert (
        "reach the network"
        in person.run("npm view --fetch-retries 0 --registry http://host.invalid x").stderr
    )
