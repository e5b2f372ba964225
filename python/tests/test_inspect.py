"""What Inspect's own suite leaves out."""

import pytest
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxEnvironmentSpec,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)
from support import IMAGE, need_image, need_root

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


async def test_a_rules_denial_is_a_permission_error(guided_box):
    environment = PinfoldSandboxEnvironment(for_asyncio(guided_box))
    with pytest.raises(PermissionError, match="pull request"):
        await environment.exec(["git", "push"])
    assert (await environment.exec(["git", "version"])).success
