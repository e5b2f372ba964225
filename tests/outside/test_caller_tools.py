"""A sandbox runs the tools that its caller would, and is shown nothing else of the caller's."""

import pytest


@pytest.mark.parametrize(
    ("folder", "marker", "tokens"),
    [
        (".nvm/versions/node/v99/bin", "", [".npmrc", ".nvm/versions/node/v99/etc/npmrc"]),
        (".pyenv/shims", ".pyenv/versions/3/bin", [".pyenv/versions/3/pip.conf", ".pyenv/.git/config"]),
        (".cargo/bin", "", [".cargo/credentials.toml", ".cargo/config.toml"]),
        (
            "any/conda/bin",
            "any/conda/conda-meta",
            ["any/conda/.condarc", "any/conda/pkgs/urls.txt", "any/notes"],
        ),
        (".local/share/mise/installs/node/20/bin", "", [".local/share/mise/installs/node/20/etc/npmrc"]),
        (".volta/bin", ".volta/tools/image/node/20/bin", [".volta/tools/image/node/20/etc/npmrc"]),
        ("sdk/node/bin", "sdk/node/lib/node_modules", ["sdk/node/etc/npmrc"]),
    ],
)
def test_a_toolchain_on_the_path_runs_read_only_and_without_its_tokens(person, folder, marker, tokens):
    program = person.home / folder / "node"
    person.add_program(program, "own")
    person.put_first_on_path(program.parent)
    files = " ".join(str(person.home / name) for name in tokens)
    person.shell(f"mkdir -p ~/{marker}; for f in {files}; do mkdir -p $(dirname $f); echo MARKER >$f; done")
    assert person.run(f"node; cat {files}; touch {program} && echo changed").stdout == "own\n"
    assert person.run("command -v node", "--no-caller-tools").stdout != f"{program}\n"


def test_rustups_toolchains_come_with_its_programs(person):
    person.shell("""mkdir -p ~/.cargo/bin ~/.rustup; echo stable >~/.rustup/settings.toml
        cp /bin/true ~/.cargo/bin/rustup""")
    person.put_first_on_path(person.home / ".cargo/bin")
    assert person.run("cat $RUSTUP_HOME/settings.toml").stdout == "stable\n"


def test_a_version_file_above_the_workspace_still_chooses(person):
    person.shell("mkdir -p ~/.pyenv/shims; echo 3.9 >~/.python-version")
    person.put_first_on_path(person.home / ".pyenv/shims")
    assert person.run("cat ../.python-version").stdout == "3.9\n"


def test_of_the_local_folder_only_tools_are_shown(person):
    python = person.add_python(person.home / ".local/share/uv/python/cpython-3")
    person.shell(f"""mkdir -p ~/.local/bin ~/.local/lib/node_modules; cd ~/.local
        ln -s {python} bin/python3; cp /bin/echo bin/uv; echo MARKER >bin/deploy; echo MARKER >share/notes""")
    person.put_first_on_path(person.home / ".local/bin")
    done = person.run(
        "python3 -c 'import sys; print(sys.prefix)'; uv ran; cd ../.local; cat bin/deploy share/notes"
    )
    assert done.stdout == f"{python.parents[1]}\nran\n"


@pytest.mark.parametrize("prefix", [".local/share/uv/python/cpython-3", "opt/python"])
@pytest.mark.parametrize("how", ["--symlinks", "--copies"])
def test_the_python_behind_a_venv_comes_along_though_it_is_not_on_the_path(person, prefix, how):
    person.shell(f"{person.add_python(person.home / prefix)} -m venv --without-pip {how} env")
    assert (
        person.run("env/bin/python -c 'import sys; print(sys.base_prefix)'").stdout
        == f"{person.home / prefix}\n"
    )


@pytest.mark.parametrize(
    "target", ["", "bin", ".local/bin", ".ssh", "work/bin", ".pyenv/../.ssh", "other/.venv/bin"]
)
def test_a_planted_venv_shows_nothing(person, target):
    for prefix in ("", ".local", "work"):
        person.add_python(person.home / prefix)
    secrets = " ".join(
        f"{person.home}/{name}/secret" for name in (".", ".local", ".ssh", "work", "other/.venv/bin")
    )
    folder = person.home / target
    person.shell(f"""mkdir -p ~/.ssh ~/.pyenv ~/other/.venv/bin .venv/bin; touch ~/other/.venv/pyvenv.cfg
        for f in {secrets}; do echo MARKER >$f; done
        echo 'home = {folder}' >.venv/pyvenv.cfg; ln -s {folder}/secret .venv/bin/python
        ln -s {folder}/.. venv; ln -s {folder} tools""")
    person.put_first_on_path(person.project / "tools")
    assert "read-only" not in person.shell("$PINFOLD tools")
    assert person.run(f"cat {secrets} .venv/bin/python; echo end").stdout == "end\n"


def test_no_program_of_the_workspaces_runs_on_the_host(person):
    person.shell("mkdir bin; printf '#!/bin/sh\\ntouch ~/mark\\n' >bin/git; chmod +x bin/git")
    person.shell("mkdir .venv; mkfifo .venv/pyvenv.cfg")
    person.put_first_on_path(person.project / "bin")
    assert person.run("command -v git").stdout == f"{person.project}/bin/git\n"
    assert not (person.home / "mark").exists()


def test_another_version_never_runs_silently(person):
    assert "another version" not in person.run("true").stderr
    person.add_program(person.home / "stuff/python3", "own")
    person.put_first_on_path(person.home / "stuff")
    assert f"another version of a tool may run: {person.home}/stuff/python3" in person.run("true").stderr
    done = person.run("python3", "--ro", person.home / "stuff")
    assert (done.stdout, "another version" in done.stderr) == ("own\n", False)


def test_a_toolchain_that_the_policy_bars_is_named(person):
    root = person.home / ".nvm/versions/node/v99"
    person.add_program(root / "bin/node", "own")
    person.put_first_on_path(root / "bin")
    only = f'workspaces = ["{person.project}"]'
    for keys, cause in [
        (only, "read_only_paths"),
        (f'workspaces = ["/"]\nhidden_paths = ["{person.home}/.nvm"]', "hidden_paths"),
        ('workspaces = ["/"]\nenv.barred = ["PATH"]', "env.barred"),
    ]:
        with person.served(keys):
            done = person.run(f"ls {root}; echo end")
        assert done.stdout == "end\n"
        assert f"another version of a tool may run: {root}" in done.stderr
        assert cause in done.stderr
    with person.served(f'{only}\nread_only_paths = ["{person.home}/.nvm"]'):
        done = person.run("node")
    assert (done.stdout, done.stderr) == ("own\n", "")


def test_git_has_the_name_that_the_host_would_use_and_a_repository_can_set_its_own(person):
    person.shell(f"""git init -q; git config -f ~/work.inc user.name 'Té "s" \\ter #1'
        git config --global 'includeIf.gitdir:{person.project}/.path' ~/work.inc
        git config --global github.token MARKER""")
    done = person.run(
        "git config --global -l; git init -q ~/r; cd ~/r; git config user.name Own; git config user.name"
    )
    assert done.stdout == 'user.name=Té "s" \\ter #1\nuser.email=tester@example.org\nOwn\n'


def test_the_umask_is_the_callers(person):
    person.shell("umask 027; $PINFOLD run -c 'touch f'; $PINFOLD run --no-caller-tools -c 'touch g'")
    assert person.shell("stat -c %a f g") == "640\n644\n"
    with person.served():
        person.shell("umask 002; box=$($PINFOLD sandbox create); $PINFOLD sandbox write $box d/h <f")
    assert person.shell("stat -c %a d d/h") == "775\n664\n"


@pytest.mark.parametrize(
    "plant",
    [
        "export CARGO_HOME=$PWD/.cargo; mkdir .cargo; ln -s ~/private/bin .cargo/bin",
        "export CARGO_HOME=$PWD/private; ln -s ~/private private",
        "mkdir ~/go; ln -s ~/private/bin ~/go/bin; PATH=~/go/bin:$PATH",
        "ln -s private ~/go",
        "export GOPATH=~/.local; mv ~/private ~/.local; ln -s .local ~/private; PATH=~/.local/bin:$PATH",
        "touch ~/private/pyvenv.cfg; ln -s ~/private .venv; ln -s $PWD/.venv ~/own; PATH=~/own/bin:$PATH",
    ],
)
def test_a_link_or_a_variable_makes_no_other_folder_a_toolchain(person, plant):
    person.shell("mkdir -p ~/private/bin v; echo home = ~/private/bin >v/pyvenv.cfg")
    assert "read-only" not in person.shell(f"{plant}; $PINFOLD tools")


def test_a_managers_folder_may_be_a_link_to_its_namesake(person):
    person.add_program(person.home / "disk/pyenv/shims/python3", "own")
    person.shell("ln -s disk/pyenv ~/.pyenv")
    person.put_first_on_path(person.home / ".pyenv/shims")
    assert person.run("python3").stdout == "own\n"


@pytest.mark.parametrize("folder", ["project/bin", ".cargo/bin"])
def test_a_link_from_a_folder_that_is_shown_brings_its_toolchain(person, folder):
    program = person.home / ".pyenv/versions/3/bin/python3"
    person.add_program(program, "own")
    person.shell(f"mkdir -p ~/{folder}; ln -s {program} ~/{folder}")
    person.put_first_on_path(person.home / folder)
    assert person.run("python3").stdout == "own\n"


def test_an_odd_path_still_finds_the_same_program(person):
    person.add_program(person.project / "node_modules/.bin/node", "own")
    person.put_first_on_path("node_modules/.bin")
    person.put_first_on_path(":".join(["/" + "x" * 5000, *(f"/gone/{number}" for number in range(300))]))
    assert person.run("node").stdout == "own\n"


@pytest.mark.parametrize("folder", ["backend/venv", "services/api/.venv", ".tox/py3"])
def test_a_venv_further_down_has_its_python_too(person, folder):
    python = person.add_python(person.home / ".pyenv/versions/3")
    person.shell(f"{python} -m venv --without-pip {folder}")
    done = person.run(f". {folder}/bin/activate; python3 -c 'import sys; print(sys.base_prefix)'")
    assert done.stdout == f"{python.parents[1]}\n"


def test_of_an_active_venv_that_shares_its_folder_only_the_venv_is_shown(person):
    venv = person.home / "work"
    person.shell(f"python3 -m venv --without-pip {venv}; echo MARKER >{venv}/notes; ln -s {venv} .venv")
    assert f"may run: {person.project}/.venv" in person.run("true").stderr
    person.put_first_on_path(venv / "bin")
    assert person.run(f"python3 -c 'import sys; print(sys.prefix)'; cat {venv}/notes").stdout == f"{venv}\n"


@pytest.mark.parametrize(
    "setting", ["", "git config --global core.excludesFile '~/list'; mv ~/.config/git/ignore ~/list"]
)
def test_git_ignores_what_it_does_on_the_host(person, setting):
    person.shell(f"""git init -q; touch .env kept; echo MARKER >~/private
        mkdir -p ~/.config/git; echo .env >~/.config/git/ignore; {setting}""")
    assert person.run("git add -An").stdout == "add 'kept'\n"
    person.shell("git config core.excludesFile ~/private")
    assert person.run("cat ~/.config/git/ignore").stdout == ".env\n"
