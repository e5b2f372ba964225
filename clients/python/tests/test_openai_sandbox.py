"""A real SandboxAgent, with a scripted model."""

import io
import json
import re
import urllib.request
from pathlib import Path

import pytest
from agents import RunConfig, Runner, RunState, ToolCallOutputItem
from agents.run_config import SandboxRunConfig
from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxAgent, SandboxPathGrant, errors
from agents.sandbox.entries import Dir, File, LocalDir
from agents.testing import ScriptedModel, assistant_message, function_call
from support import IMAGE, WITH_A_RULE, Daemon, need_image, need_root

import pinfold
from pinfold.adapters.openai_agents import PinfoldSandboxClient, PinfoldSandboxClientOptions

MANIFEST = Manifest(
    entries={"src": Dir(children={"answer.py": File(content=b"print(6 * 7)")})},
    environment={"value": {"STAGE": "test"}},
)


def script(*commands):
    calls = [
        [function_call("exec_command", {"cmd": each}, call_id=f"call-{hash(each)}")] for each in commands
    ]
    return [*calls, [assistant_message("Done.")]]


def outputs_of(result):
    return [item.output for item in result.new_items if isinstance(item, ToolCallOutputItem)]


def config(**sandbox):
    return RunConfig(sandbox=SandboxRunConfig(**sandbox), tracing_disabled=True)


async def test_an_agent_works_on_its_manifest_and_leaves_no_sandbox(client, folder):
    (folder / "tools").mkdir()
    (folder / "tools/hello").write_text("#!/bin/sh\necho hello from $(hostname)")
    (folder / "tools/hello").chmod(0o755)
    manifest = MANIFEST.model_copy(
        update={
            "entries": {**MANIFEST.entries, "tools": LocalDir(src=folder / "tools")},
            "extra_path_grants": (SandboxPathGrant(path=str(folder), read_only=True),),
        }
    )
    model = ScriptedModel(
        script("python3 src/answer.py; echo $STAGE", "tools/hello", f"cat {folder}/tools/hello")
    )
    agent = SandboxAgent(name="worker", model=model, default_manifest=manifest)
    answer, hello, outside = outputs_of(
        await Runner.run(agent, "Go.", run_config=config(client=PinfoldSandboxClient()))
    )
    assert answer.endswith("42\ntest\n") and "exited with code 0" in answer
    assert hello.endswith("hello from pinfold\n")
    assert "No such file" in outside and "exited with code 1" in outside
    assert client.list_sandboxes() == []


async def test_a_run_is_resumed_from_its_stored_state_in_a_new_sandbox(client, folder):
    make = "echo kept >note && python3 -m venv --without-pip .venv && ln note twin && git init -q ."
    model = ScriptedModel(
        script(make) + script("cat note twin; .venv/bin/python src/answer.py; git status -s note")
    )
    agent = SandboxAgent(name="worker", model=model, default_manifest=MANIFEST)
    snapshot = LocalSnapshotSpec(base_path=folder)
    first = await Runner.run(
        agent, "Go.", run_config=config(client=PinfoldSandboxClient(), snapshot=snapshot)
    )
    assert client.list_sandboxes() == []
    stored = json.loads(json.dumps(first.to_state().to_json()))
    sandboxes = PinfoldSandboxClient()
    state = sandboxes.deserialize_session_state(stored["sandbox"]["session_state"])
    second = await Runner.run(agent, "Go on.", run_config=config(client=sandboxes, session_state=state))
    assert outputs_of(second)[0].endswith("kept\nkept\n42\n?? note\n")
    assert await RunState.from_json(agent, stored)


async def test_a_session_that_still_has_its_sandbox_resumes_in_it():
    sandboxes = PinfoldSandboxClient()
    async with await sandboxes.create(manifest=MANIFEST) as session:
        await session.exec("echo kept >/tmp/outside; echo changed >src/answer.py")
        stored = json.dumps(sandboxes.serialize_session_state(session.state))
    async with await sandboxes.resume(sandboxes.deserialize_session_state(json.loads(stored))) as again:
        assert (await again.exec("cat /tmp/outside src/answer.py")).stdout == b"kept\nchanged\n"
    await sandboxes.delete(again)
    assert not await again.running()


async def test_an_altered_state_reaches_no_other_sandbox_and_no_folder_of_the_hosts(box):
    sandboxes = PinfoldSandboxClient()
    session = await sandboxes.create()
    stored = sandboxes.serialize_session_state(session.state)
    await sandboxes.delete(session)
    other = await sandboxes.resume(sandboxes.deserialize_session_state({**stored, "sandbox": box.id}))
    assert other.state.sandbox != box.id
    await sandboxes.delete(other)
    with pytest.raises(ValueError, match="workspace"):
        await sandboxes.resume(
            sandboxes.deserialize_session_state({**stored, "settings": {"workspace": "/etc"}})
        )
    with pytest.raises(ValueError, match="host_path"):
        await sandboxes.create(
            manifest=Manifest(extra_path_grants=(SandboxPathGrant(path="/a", host_path="/srv"),))
        )


@pytest.fixture
async def session():
    sandboxes = PinfoldSandboxClient()
    async with await sandboxes.create(options=PinfoldSandboxClientOptions(exposed_ports=(8000,))) as made:
        yield made
    await sandboxes.delete(made)


async def test_files_are_exact_and_failures_have_the_sdks_types(session):
    content = bytes(range(256)) * 9000
    await session.write(Path("deep/data"), io.BytesIO(content))
    assert (await session.read(Path("deep/data"))).read() == content
    assert (await session.exec("cat", "deep/data", shell=False)).stdout == content
    with pytest.raises(errors.WorkspaceReadNotFoundError):
        await session.read(Path("absent"))
    with pytest.raises(errors.ExecTimeoutError):
        await session.exec("sleep 600", timeout=0.2)


async def test_a_long_command_goes_on_and_its_port_can_be_opened(session):
    update = await session.pty_exec_start("python3 -u -m http.server 8000", yield_time_s=0.3)
    output = update.output
    while b"Serving" not in output:
        output += (await session.pty_write_stdin(session_id=update.process_id, chars="")).output
    url = (await session.resolve_exposed_port(8000)).url_for("http")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
        assert b"Directory listing" in page.read()
    asking = await session.pty_exec_start("read name; echo hi $name; exit 3", tty=True, yield_time_s=0.3)
    last = await session.pty_write_stdin(session_id=asking.process_id, chars="you\n", yield_time_s=30)
    assert (last.process_id, last.exit_code) == (None, 3) and b"hi you" in last.output


async def test_a_rules_reason_reaches_the_model(folder):
    with Daemon(folder, WITH_A_RULE) as daemon:
        async with pinfold.AsyncClient(socket=daemon.socket) as client:
            agent = SandboxAgent(name="worker", model=ScriptedModel(script("git push", "echo fine")))
            result = await Runner.run(agent, "Go.", run_config=config(client=PinfoldSandboxClient(client)))
    refused, allowed = outputs_of(result)
    assert "open a pull request instead" in refused and allowed.endswith("fine\n")


async def test_a_command_can_run_as_another_user_of_an_image():
    need_root()
    need_image()
    sandboxes = PinfoldSandboxClient()
    async with await sandboxes.create(options=PinfoldSandboxClientOptions(image=IMAGE)) as session:
        assert re.match(rb"uid=0\(root\)", (await session.exec("id", user="root")).stdout)
    await sandboxes.delete(session)
