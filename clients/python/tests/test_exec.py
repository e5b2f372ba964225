import hashlib
import io
import os
import pickle
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import PROGRAMS, TIMEOUT, is_sleeping, need_image, need_root, wait_until

import pinfold


def test_text_is_for_the_shell_and_a_list_is_not():
    assert pinfold.run("echo $((6 * 7))").stdout.text == "42\n"
    assert pinfold.run([Path("/bin/echo"), "$HOME"]).stdout.text == "$HOME\n"
    assert pinfold.run(argv=("echo", "é")).stdout.text == "é\n"


def test_a_failure_is_a_result_until_it_is_checked(client):
    result = client.exec("echo oops >&2; exit 3")
    assert (result.ok, result.status, result.exit_code, str(result.stderr)) == (False, "exited", 3, "oops\n")
    with pytest.raises(pinfold.CommandError, match="oops") as raised:
        result.check()
    assert (raised.value.result, raised.value.error_code) == (result, "COMMAND_FAILED")
    assert client.exec("true").check().enforced.network == "none"


def test_each_ending_has_its_status(client):
    assert client.exec("sleep 600", timeout_seconds=0.05).status == "timed_out"
    assert client.exec("kill -9 $$").signal == 9
    assert client.exec(["no-such-program"]).os_error == "ENOENT"
    raised = client.exec(code="\n1 / 0").exception
    assert (raised.type, raised.line) == ("ZeroDivisionError", 2)


@pytest.mark.parametrize(
    ("options", "kind", "cause"),
    [
        ({"timeout": 1}, pinfold.InvalidRequestError, "timeout"),
        ({"workspace": "/no/such/folder"}, pinfold.NotFoundError, "/no/such/folder"),
        ({"workspace": ""}, pinfold.InvalidRequestError, "empty"),
        ({"env": {"A": "\udc80"}}, pinfold.InvalidRequestError, "UTF-8"),
        ({"env": {"A": {1}}}, pinfold.InvalidRequestError, "set"),
        ({"env": {"A": "x" * (17 << 20)}}, pinfold.TooLargeError, "16 MiB"),
        ({"timeout_seconds": float("nan")}, pinfold.InvalidRequestError, "JSON"),
        ({"stdin": 7}, pinfold.InvalidRequestError, "int"),
        ({"stdin": io.StringIO("text")}, pinfold.InvalidRequestError, "binary"),
        ({"stdin_open": True}, pinfold.InvalidRequestError, "start"),
        ({"argv": ["true"]}, pinfold.InvalidRequestError, "only one"),
    ],
)
def test_a_refusal_is_typed_and_names_its_cause(client, options, kind, cause):
    with pytest.raises(kind, match=cause) as raised:
        client.exec("cat", **options)
    assert raised.value.error_code == kind.error_code
    assert client.exec("cat").ok


def test_results_and_errors_can_be_pickled(box):
    result = box.exec("exit 1")
    with pytest.raises(pinfold.NotFoundError) as missing:
        box.read_file("absent")
    copies = pickle.loads(pickle.dumps([result, pinfold.CommandError(result), missing.value]))
    assert copies[0] == copies[1].result == result
    assert (type(copies[2]), copies[2].os_error) == (pinfold.NotFoundError, "ENOENT")


def test_paths_are_relative_to_the_current_folder(client, folder, monkeypatch):
    for name in ("work", "data"):
        (folder / name).mkdir()
    (folder / "data/given").write_text("hello")
    monkeypatch.chdir(folder / "work")
    client.exec(["cp", folder / "data/given", "copy"], workspace=".", read_only_paths=["../data"]).check()
    assert Path("copy").read_text() == "hello"


@pytest.mark.parametrize("size", [0, 5, 512 << 10, (512 << 10) + 1, 17 << 20])
@pytest.mark.parametrize("wrap", [bytes, io.BytesIO])
def test_stdin_of_any_size_arrives_whole(client, size, wrap):
    data = os.urandom(size)
    assert client.exec("sha256sum", stdin=wrap(data)).stdout.text[:64] == hashlib.sha256(data).hexdigest()


def test_a_command_need_not_read_its_stdin(client):
    assert client.exec("head -c 2", stdin="é" * (2 << 20)).stdout.text == "é"


def test_exact_bytes_come_back_in_the_result_and_live(client):
    data = os.urandom(3 << 20)
    pieces = []
    stream = client.exec("cat", stdin=data, exact_bytes=True, on_output=pieces.append).stdout
    assert b"".join(piece.data for piece in pieces) == data
    with pytest.raises(pinfold.TooLargeError, match="head_data"):
        _ = stream.data
    assert data.startswith(stream.head_data)
    assert data.endswith(stream.tail_data)
    assert len(stream.head_data) + stream.dropped_bytes + len(stream.tail_data) == len(data)


def test_a_dropped_default_limit_is_a_warning(folder):
    need_root()
    shutil.copytree(PROGRAMS, folder / "bin")
    shutil.copytree(Path(pinfold.__file__).parent, folder / "pinfold")
    os.chown(folder, 61001, 61001)  # This user has no cgroup.
    program = "import pinfold; pinfold.run('true'); pinfold.run('true'); pinfold.Sandbox()"
    env = {"PINFOLD_PROGRAM_DIR": str(folder / "bin"), "PINFOLD_STATE_DIR": str(folder / "state")}
    done = subprocess.run(
        ["/usr/bin/python3", "-c", program],
        cwd=folder,
        env=env,
        user=61001,
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stderr.count("LimitWarning: limits.memory_bytes") == 1, done.stderr


def test_output_comes_while_the_command_runs(client):
    seen = []
    with client.start("echo ready >&2; cat", stdin_open=True, on_output=seen.append) as cat:
        wait_until(lambda: seen)
        assert cat.write_stdin("live")
        cat.close_stdin()
        assert cat.wait().ok
        assert not cat.write_stdin("late")
    assert [(each.stream, each.text) for each in seen] == [("stderr", "ready\n"), ("stdout", "live")]


def test_cancel_keeps_the_output_so_far(client):
    started = threading.Event()
    execution = client.start("echo begun; sleep 600", on_output=lambda _: started.set())
    assert started.wait(TIMEOUT)
    execution.cancel()
    assert (execution.wait().status, execution.wait().stdout.text) == ("cancelled", "begun\n")


def test_leaving_a_with_cancels_the_command(box):
    with box.start("sleep 600") as execution:
        wait_until(lambda: is_sleeping(box))
    assert execution.wait().status == "cancelled"


def test_an_error_in_a_callback_cancels_the_command_and_is_raised(box):
    def fail(_):
        wait_until(lambda: is_sleeping(box))
        raise LookupError

    with pytest.raises(LookupError):
        box.exec("echo begun; sleep 600", on_output=fail)
    wait_until(lambda: not is_sleeping(box))


def test_a_slow_callback_holds_the_command_back_and_may_still_use_the_client(client, box):
    total = 40 << 20
    sizes = []

    def take(output):
        if not sizes:
            [call] = client._inner._session.connection.link()._calls.values()
            wait_until(lambda: call.backlog_bytes > 8 << 20)
            with pinfold.Client() as other:
                assert not pinfold.Sandbox.attach(box.id, client=other).exec("sleep 0.5; test -e done").ok
            assert call.backlog_bytes < 10 << 20
            assert client.exec("echo nested").stdout.text == "nested\n"
        sizes.append(len(output.text))

    box.exec(f"head -c {total} /dev/zero | tr '\\0' x; touch done", on_output=take).check()
    assert sum(sizes) == total


def test_a_long_body_is_an_artifact(client):
    result = client.exec("seq 200000", capture={"head_bytes": 1 << 20, "tail_bytes": 1 << 20})
    assert client.read_artifact(result.artifact).decode().endswith(result.stdout.text)
    assert client.read_artifact(result.artifact.id, offset=1, max_bytes=5) == b"tatus"
    assert result.artifact in client.list_artifacts()
    client.delete_artifact(result.artifact)
    with pytest.raises(pinfold.NotFoundError):
        client.read_artifact(result.artifact)


def test_native_python_is_this_programs_own():
    code = "import sys, pytest; return sys.executable"
    reply = f'{{"type": "code", "language": "python", "code": "{code}"}}'
    with pinfold.Client(on_approval=lambda _: True) as client:
        assert client.exec(code=code, backend="native").result == sys.executable
        assert client.exec(code=code, backend="native", interpreter="/absent").status == "start_failed"
        loop = client.codeact("which", lambda _: reply, backend="native", command_timeout_seconds=TIMEOUT)
        assert loop.output == sys.executable
        with pinfold.Sandbox(client=client, backend="native") as box:
            assert pinfold.Sandbox.attach(box.id, client=client).exec(code=code).result == sys.executable
        assert client.exec(code="import sys; return sys.executable").result != sys.executable


def test_docker_takes_the_same_call(client):
    need_image("docker")
    result = client.exec(code="return input()", stdin="hello", backend="docker")
    assert (result.backend, result.result) == ("docker", "hello")


def test_one_option_brings_the_callers_tools_and_another_a_writable_folder(client, folder, monkeypatch):
    program = folder / "home/.nvm/versions/node/v99/bin/node"
    program.parent.mkdir(parents=True)
    program.write_text("#!/bin/sh\necho own\n")
    program.chmod(0o755)
    (folder / "out").mkdir()
    monkeypatch.setenv("HOME", str(folder / "home"))
    monkeypatch.delenv("NVM_DIR", raising=False)
    monkeypatch.setenv("PATH", f"{program.parent}:/usr/bin:/bin")
    client.exec(f"node >{folder}/out/said", caller_tools=True, writable_paths=[folder / "out"])
    assert (folder / "out/said").read_text() == "own\n"
    assert client.exec("command -v node", caller_tools=False).stdout.text != f"{program}\n"
