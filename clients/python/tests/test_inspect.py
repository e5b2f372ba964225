"""What Inspect's own suite leaves out."""

import pytest
from inspect_ai import Task, eval_async
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.tool import bash_session, text_editor
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxEnvironmentSpec,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)
from support import IMAGE, TIMEOUT, WITH_OTHER_USERS, Daemon, need_image, need_root

import pinfold
from pinfold.adapters._shared import for_asyncio
from pinfold.adapters.inspect_ai import PinfoldConfig, PinfoldSandboxEnvironment


@pytest.fixture
def environment(box):
    return PinfoldSandboxEnvironment(for_asyncio(box))


async def test_a_sample_gets_a_sandbox_from_a_json_file_and_closes_it(tmp_path):
    (tmp_path / "pinfold.json").write_text('{"limits": {"scratch_bytes": 1048576}, "labels": {"run": "7"}}')
    environments = await PinfoldSandboxEnvironment.sample_init("sums", str(tmp_path / "pinfold.json"), {})
    info = await environments["default"].sandbox.info()
    assert (info.enforced.scratch_bytes, info.labels) == (1 << 20, {"task": "sums", "run": "7"})
    await PinfoldSandboxEnvironment.sample_cleanup("sums", None, environments, False)
    with pytest.raises(SandboxUnavailableError):
        await environments["default"].exec(["true"])


def test_a_configuration_survives_the_log():
    spec = SandboxEnvironmentSpec("pinfold", PinfoldConfig(limits={"pids": 64}, newer=["option"]))
    assert {SandboxEnvironmentSpec.model_validate_json(spec.model_dump_json())} == {spec}


async def test_output_is_whole_up_to_inspects_limit(environment):
    script = "yes | head -c {0}; yes | head -c {0} >&2"
    result = await environment.exec(["sh", "-c", script.format(10 << 20)])
    assert len(result.stdout) == len(result.stderr) == 10 << 20
    with pytest.raises(OutputLimitExceededError) as raised:
        await environment.exec(["sh", "-c", f"yes | head -c {(10 << 20) + 1}"])
    assert "[... 1 bytes dropped ...]" in raised.value.truncated_output


async def test_a_missing_program_or_folder_is_a_failed_result(environment):
    assert (await environment.exec(["no-such-program"])).returncode == 127
    assert "absent" in (await environment.exec(["true"], cwd="absent")).stderr


async def test_a_timeout_keeps_its_reason(environment):
    with pytest.raises(TimeoutError) as raised:
        await environment.exec(["sleep", "600"], timeout=1)
    assert raised.value.reason == "command"


async def test_a_user_is_unsupported_without_an_image(environment):
    with pytest.raises(SandboxUserUnsupportedError, match="image"):
        await environment.exec(["true"], user="root")
    with pytest.raises(SandboxUserUnsupportedError):
        await environment.write_file("file", "text", user="root")


async def test_files_as_a_user_are_exact_and_fail_by_errno():
    need_root()
    need_image()
    async with pinfold.AsyncSandbox(image=IMAGE) as box:
        environment = PinfoldSandboxEnvironment(box)
        for path in ("/root/new/file", "-"):
            await environment.write_file(path, b"\xff\0", user="root")
            assert await environment.read_file(path, text=False, user="root") == b"\xff\0"
        with pytest.raises(FileNotFoundError):
            await environment.read_file("absent", user="root")
        with pytest.raises(IsADirectoryError):
            await environment.write_file("/root", "text", user="root")


async def test_a_failed_write_as_a_user_leaves_the_old_content():
    need_root()
    need_image()
    async with pinfold.AsyncSandbox(image=IMAGE, limits={"scratch_bytes": 1 << 20}) as box:
        environment = PinfoldSandboxEnvironment(box)
        for content in ("older", "old"):
            await environment.write_file("/tmp/file", content, user="root")
        with pytest.raises(OSError, match="No space"):
            await environment.write_file("/tmp/file", bytes(2 << 20), user="root")
        assert (await environment.exec(["sh", "-c", "ls -A /tmp; cat /tmp/file"])).stdout == "file\nold"


async def test_a_rules_denial_is_a_permission_error(guided_box):
    environment = PinfoldSandboxEnvironment(for_asyncio(guided_box))
    with pytest.raises(PermissionError, match="pull request"):
        await environment.exec(["git", "push"])
    assert (await environment.exec(["git", "version"])).success


async def test_a_sample_gets_its_allow_list_and_the_model_is_told_of_a_refusal(listeners):
    listed, other = listeners
    config = PinfoldConfig(network={"allow": [listed]})
    environments = await PinfoldSandboxEnvironment.sample_init("fetch", config, {})
    allowed, refused = [await environments["default"].exec(["curl", "-fs", each]) for each in listeners]
    await PinfoldSandboxEnvironment.sample_cleanup("fetch", config, environments, False)
    assert (allowed.stdout, allowed.stderr) == ("hello", "")
    assert refused.stderr.startswith(f"Network refused {other}: ")


@pytest.fixture(params=["namespace", "docker"])
def backend(request, folder, monkeypatch):
    """One where `user` is allowed, on the daemon that samples then use."""
    need_root()
    need_image(request.param)
    with Daemon(folder, WITH_OTHER_USERS) as daemon, pinfold.Client(socket=daemon.socket) as client:
        monkeypatch.setattr("pinfold._client.shared", client._inner._session.connection)
        yield request.param


async def test_the_injected_tools_work_with_an_image(backend, tmp_path):
    seen = {}

    @solver
    def use_the_tools():
        async def solve(state, generate):
            editor, shell, path = text_editor(), bash_session(), "/workspace/note"
            await editor(command="create", path=path, file_text="a grey heron\n")
            await editor(command="str_replace", path=path, old_str="grey", new_str="purple")
            seen["editor"] = await editor(command="view", path=path)
            seen["shell"] = await shell(action="type_submit", input=f"echo $(whoami) saw $(cat {path})")
            while "saw a" not in seen["shell"]:
                seen["shell"] += await shell(action="read")
            return state

        return solve

    sandbox = SandboxEnvironmentSpec("pinfold", PinfoldConfig(backend=backend, image=IMAGE))
    task = Task([Sample("Go.")], solver=use_the_tools(), sandbox=sandbox, time_limit=3 * TIMEOUT)
    [log] = await eval_async(task, model="mockllm/model", log_dir=str(tmp_path))
    assert log.status == "success", log.error
    assert "a purple heron" in seen["editor"]
    assert "sandbox saw a purple heron" in seen["shell"]
