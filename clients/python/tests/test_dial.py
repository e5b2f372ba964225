"""Finding the programs and the daemon."""

import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest
from support import PROGRAMS, ROOT, Daemon, output_of, python_argv

import pinfold
from pinfold._programs import find_program


@pytest.fixture
def usual_socket(folder, monkeypatch):
    """Root's is the system's, so root's `pinfold` is run as one who is not, in a user namespace."""
    monkeypatch.delenv("PINFOLD_SOCKET")
    monkeypatch.delenv("XDG_RUNTIME_DIR", raising=False)
    monkeypatch.setenv("PINFOLD_STATE_DIR", str(folder))
    programs = folder / "programs"
    programs.mkdir()
    (programs / "pinfold-monitor").touch()
    real = f'{PROGRAMS}/pinfold "$@"'
    as_user = f"unshare --map-user=1234 {real} --no-private 2>/dev/null || " if os.geteuid() == 0 else ""
    (programs / "pinfold").write_text(f"#!/bin/sh\n{as_user}exec {real}\n")
    (programs / "pinfold").chmod(0o755)
    monkeypatch.setenv("PINFOLD_PROGRAM_DIR", str(programs))
    return folder / "socket"


def is_private(client):
    return client._inner._session.connection.link()._daemon is not None


def test_a_running_daemon_is_preferred_to_a_private_one(folder, usual_socket):
    with pytest.raises(pinfold.CommandUnavailableError, match="pinfold serve"):
        pinfold.Client(private=False)
    with pinfold.Client(state_dir=folder / "own") as client:
        assert is_private(client)
        assert client.exec("true").ok
    assert (folder / "own/audit").is_dir()
    with Daemon(folder), pinfold.Client() as client:
        assert not is_private(client)


def test_a_dead_socket_is_passed_over_unless_it_was_named(usual_socket):
    usual_socket.touch()
    with pinfold.Client() as client:
        assert is_private(client)
    with pytest.raises(pinfold.CommandUnavailableError, match=str(usual_socket)):
        pinfold.Client(socket=usual_socket)


def test_a_client_waits_for_its_own_daemon_to_come_back(folder, usual_socket):
    with Daemon(folder):
        client = pinfold.Client()
    for _ in range(2):  # The first may be what finds the connection closed.
        with pytest.raises(pinfold.CommandUnavailableError):
            client.info()
    with Daemon(folder), client:
        assert client.exec("true").ok


@pytest.mark.parametrize(
    ("name", "where"),
    [
        ("XDG_RUNTIME_DIR", "pinfold"),
        ("PINFOLD_STATE_DIR", ""),
        ("XDG_STATE_HOME", "pinfold"),
        ("HOME", ".local/state/pinfold"),
    ],
)
def test_a_users_sockets_are_where_the_daemon_puts_them(folder, name, where):
    (folder / where).mkdir(parents=True, exist_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / where / "socket"))
        listener.listen()
        argv = [shutil.which("unshare"), "--map-user=1234", PROGRAMS / "pinfold", "connect"]
        assert output_of(argv, env={name: str(folder)}) == f"{folder / where / 'socket'}\n"


def test_the_program_becomes_a_daemon_only_on_a_socket(folder):
    argv = [PROGRAMS / "pinfold", "connect", "--private", "--state-dir", folder]
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (125, "")
    assert "socket pair" in done.stderr


def break_program(folder, program):
    folder.chmod(0o755)
    for each in PROGRAMS.glob("pinfold*"):
        shutil.copy(each, folder)
    (folder / program).write_bytes((PROGRAMS / program).read_bytes().replace(b"libc.so.6\0", b"libQ.so.6\0"))


@pytest.mark.parametrize("program", ["pinfold-monitor", "pinfold-launcher", "pinfold-supervisor"])
def test_a_missing_library_is_named(folder, program):
    break_program(folder, program)
    with (
        pytest.raises(pinfold.Error, match=r"libQ\.so\.6"),
        pinfold.Client(private=True, program_dir=folder, state_dir=folder / "state") as client,
    ):
        client.exec("sleep 600")


def test_a_broker_that_cannot_run_fails_only_docker_requests(folder):
    break_program(folder, "pinfold-docker")
    with pinfold.Client(private=True, program_dir=folder, state_dir=folder / "state") as client:
        with pytest.raises(pinfold.Error, match="pinfold-docker cannot run"):
            client.exec("true", backend="docker")
        assert client.exec("echo hi").stdout.text == "hi\n"


def test_programs_are_looked_for_in_order(folder, monkeypatch):
    for name in ("given", "package/bin", "libexec", "wrapper", "links"):
        (folder / name).mkdir(parents=True)
    for name in ("given", "package/bin", "libexec"):
        (folder / name / "pinfold-monitor").touch()
    (folder / "libexec/pinfold").touch()
    (folder / "wrapper/pinfold").touch()
    (folder / "links/pinfold").symlink_to("../libexec/pinfold")
    monkeypatch.setenv("PATH", f"{folder}/wrapper:{folder}/links")
    monkeypatch.setattr("pinfold._programs.__file__", str(folder / "package/_programs.py"))

    def found(given=None):
        return find_program("pinfold-monitor", given).removesuffix("/pinfold-monitor")

    assert found(folder / "given") == str(folder / "given")
    with pytest.raises(FileNotFoundError, match="wrapper"):
        found(folder / "wrapper")
    assert found() == str(PROGRAMS)
    monkeypatch.delenv("PINFOLD_PROGRAM_DIR")
    assert found() == str(folder / "package/bin")
    shutil.rmtree(folder / "package")
    assert found() == str(folder / "libexec")
    shutil.rmtree(folder / "links")
    with pytest.raises(pinfold.CommandUnavailableError, match="PINFOLD_PROGRAM_DIR"):
        pinfold.Client(private=True)


def test_the_console_script_becomes_the_real_program(folder):
    argv = [sys.executable, "-m", "pinfold", "run", "-c", "exit 7"]
    assert subprocess.run(argv, cwd=folder, stdin=subprocess.DEVNULL, check=False).returncode == 7


def test_the_console_script_restores_the_signals_that_python_ignores(folder):
    (folder / "pinfold-monitor").touch()
    (folder / "pinfold").symlink_to(shutil.which("grep"))
    argv = [sys.executable, "-m", "pinfold", "SigIgn", "/proc/self/status"]
    ignored = int(output_of(argv, env={**os.environ, "PINFOLD_PROGRAM_DIR": str(folder)}).split()[1], 16)
    assert not ignored & (1 << signal.SIGPIPE - 1 | 1 << signal.SIGXFSZ - 1)


def test_imports_are_put_off_until_they_are_needed():
    source = """
        import os, sys
        before = set(sys.modules)
        import pinfold.__main__
        print(*sorted(set(sys.modules) - before))
        pinfold.run("true").check()
        print("asyncio" in sys.modules)
    """
    argv = python_argv(source)
    lines = output_of([argv[0], "-S", *argv[1:]], cwd=ROOT / "clients/python").splitlines()
    assert lines == ["pinfold pinfold.__main__ pinfold._programs", "False"]
