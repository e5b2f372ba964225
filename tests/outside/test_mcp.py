import base64
import json
import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager
from functools import partial

import anyio
import pytest
from mcp import Client, MCPError, StdioServerParameters

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["legacy", "auto"])
async def host(request, pinfold, home, ask):
    server = StdioServerParameters(
        command=pinfold, args=["mcp", "--socket", str(home / "socket")], cwd=home / "workspace"
    )
    async with Client(server, mode=request.param) as client:
        assert client.protocol_version == {"legacy": "2025-11-25", "auto": "2026-07-28"}[request.param]
        yield client


def text(result):
    return "\n".join(part.text for part in result.content if part.type == "text")


def status(ask):
    return json.loads(ask("status", "--json").stdout)


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.02)


async def test_the_tools_share_one_sandbox_over_the_current_folder(host, home):
    names = {tool.name for tool in (await host.list_tools()).tools}
    assert names >= {
        "exec_command",
        "run_python",
        "read_file",
        "write_file",
        "publish_artifact",
        "read_artifact",
    }
    await host.call_tool("write_file", {"path": "app/a.py", "content": "answer = 'é' * 2\n"})
    assert (home / "workspace/app/a.py").read_text() == "answer = 'é' * 2\n"
    result = await host.call_tool(
        "run_python", {"code": "import a; open('/tmp/b', 'w').write(a.answer); return 42", "cwd": "app"}
    )
    assert not result.is_error and "42" in text(result)
    assert text(await host.call_tool("read_file", {"path": "/tmp/b"})) == "éé"
    assert "workspace/app" in text(
        await host.call_tool("exec_command", {"command": "pwd", "cwd": "app", "timeout_seconds": None})
    )


async def test_commands_are_read_by_bash(host):
    result = await host.call_tool("exec_command", {"command": "false &>/dev/null && echo PASSED"})
    assert result.is_error and "PASSED" not in text(result)


async def test_a_failure_is_a_tool_error_that_says_why(host):
    for tool, arguments, cause in [
        ("exec_command", {"command": "echo oops >&2; exit 3"}, "code 3.*oops"),
        ("exec_command", {"command": "echo so far; sleep 99", "timeout_seconds": 1}, "timed_out.*so far"),
        ("exec_command", {"command": "true", "network": "host"}, "unknown argument 'network'"),
        ("exec_command", {"command": "true", "timeout": 1}, "did you mean timeout_seconds"),
        ("exec_command", {"command": 1}, "command must be"),
        ("exec_command", {"command": "true", "env": {"A": 1}}, "env must be.*strings"),
        ("exec_command", {}, "command is missing"),
        ("run_python", {"code": "1 / 0"}, "ZeroDivisionError"),
        ("read_file", {"path": "absent"}, "NOT_FOUND"),
        ("read_file", {"path": "a", "offset": -1}, "offset must be"),
        ("write_file", {"path": "/usr/a", "content": ""}, "Read-only"),
    ]:
        result = await host.call_tool(tool, arguments)
        assert result.is_error and re.search(cause, text(result), re.DOTALL), text(result)
    with pytest.raises(MCPError, match="unknown tool"):
        await host.call_tool("absent", {})


async def test_long_output_and_files_are_paged_without_loss(host):
    async def pages(tool, arguments):
        whole = ""
        while True:
            first, *rest = (await host.call_tool(tool, arguments)).content
            whole += first.text
            if not rest:
                return whole
            arguments["offset"] = int(re.search(r"pass offset (\d+)", rest[0].text)[1])

    expected = "".join(f"{number}€€€€€\n" for number in range(1, 20001))
    result = await host.call_tool("exec_command", {"command": "seq -f '%g€€€€€' 20000 | tee long"})
    assert len(text(result)) < 10_000
    body = await pages("read_artifact", {"artifact": re.search(r'with artifact "(\w+)"', text(result))[1]})
    assert expected in body
    assert (await host.read_resource(result.content[-1].uri)).contents[0].text == body
    assert await pages("read_file", {"path": "long"}) == expected


async def test_artifacts_are_resources_but_only_those_made_here(host, home, ask):
    image = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 3000
    (home / "workspace/plot.png").write_bytes(image)
    link = (await host.call_tool("publish_artifact", {"path": "plot.png"})).content[-1]
    other = json.loads(ask("run", "--no-workspace", "--json", "--save", "1K", "-c", "echo private").stdout)[
        "stdout"
    ]["artifact"]["id"]
    assert (link.name, link.mime_type, link.size) == ("plot.png", "image/png", len(image))
    # With no handshake, a list may not depend on what the connection has done.
    listed = [resource.uri for resource in (await host.list_resources()).resources]
    assert listed == ([] if host.protocol_version == "2026-07-28" else [link.uri])
    (template,) = (await host.list_resource_templates()).resource_templates
    assert template.uri_template == "pinfold://artifact/{id}"
    assert base64.b64decode((await host.read_resource(link.uri)).contents[0].blob) == image
    assert (
        base64.b64decode((await host.call_tool("read_file", {"path": "plot.png"})).content[0].data) == image
    )
    assert (await host.call_tool("read_artifact", {"artifact": other})).is_error
    with pytest.raises(MCPError, match="no artifact"):
        await host.read_resource(f"pinfold://artifact/{other}")


async def test_cancelling_a_call_ends_its_command_alone(host, home, ask):
    async with anyio.create_task_group() as calls:
        calls.start_soon(host.call_tool, "exec_command", {"command": "touch ready; sleep 100"})
        await until((home / "workspace/ready").exists)
        assert not (await host.call_tool("exec_command", {"command": "touch /tmp/kept"})).is_error
        calls.cancel_scope.cancel()
    await until(lambda: not status(ask)["commands"])
    assert 'status="cancelled"} 1' in ask("metrics").stdout
    assert not (await host.call_tool("read_file", {"path": "/tmp/kept"})).is_error


async def test_a_sandbox_that_has_gone_is_reported_once_and_replaced(host, ask):
    await host.call_tool("exec_command", {"command": "true"})
    ask("kill", status(ask)["sandboxes"][0]["sandbox"])
    assert "next call gets a new one" in text(await host.call_tool("exec_command", {"command": "true"}))
    assert not (await host.call_tool("exec_command", {"command": "true"})).is_error


async def test_a_sandbox_with_no_pids_left_can_be_reset_and_keeps_its_files(pinfold, home, ask):
    if ask("run", "--no-workspace", "--pids", "16", "-c", "true").returncode != 0:
        pytest.skip("needs a cgroup that can limit pids")
    fill = """if True:
        import os, time
        open("/tmp/kept", "w").write("kept")
        if os.fork() == 0:
            children = 0
            for _ in range(4000):  # It takes every pid that comes free, up to a bound of its own.
                try:
                    if children < 32 and os.fork() == 0:
                        time.sleep(60)
                        break
                    children += 1
                except BlockingIOError:
                    open("full", "w").close()
                    time.sleep(0.01)
            os._exit(0)
    """
    crowd = "exec sh -c '" + " | ".join(["sleep 0.5"] * 8) + "'"  # Unlike bash, sh does not retry a fork.
    arguments = ["mcp", "--socket", str(home / "socket"), "--pids", "16"]
    async with Client(StdioServerParameters(command=pinfold, args=arguments, cwd=home / "workspace")) as host:
        await host.call_tool("run_python", {"code": fill})
        await until((home / "workspace/full").exists)
        stuck = await host.call_tool("exec_command", {"command": crowd})
        assert stuck.is_error and "call reset_sandbox" in text(stuck), text(stuck)
        assert not (await host.call_tool("reset_sandbox", {})).is_error
        after = await host.call_tool("exec_command", {"command": "cat /tmp/kept; " + crowd})
        assert not after.is_error and "kept" in text(after) and "reset_sandbox" not in text(after)


async def test_a_repl_is_started_typed_into_read_and_ended(host):
    started = await host.call_tool("start_command", {"command": "python3 -q", "tty": True})
    job = {"execution": re.search(r"execution (\w+)", text(started))[1]}
    await host.call_tool("write_command", job | {"text": "print('\\x1b[31m', 6 * 7, sep='')\n"})
    with anyio.fail_after(60):
        while "\n42\n" not in text(await host.call_tool("read_command", job | {"wait_seconds": 1})):
            await anyio.sleep(0.02)
    assert text(await host.call_tool("kill_command", job)) == "Ended."
    assert "Status: cancelled" in text(await host.call_tool("read_command", job))
    assert (await host.call_tool("read_command", {"execution": "0" * 32})).is_error


async def test_writing_to_a_command_that_is_not_reading_returns_and_loses_nothing(host):
    started = await host.call_tool("start_command", {"command": "until [ -e go ]; do sleep 0.1; done; wc -c"})
    job = {"execution": re.search(r"execution (\w+)", text(started))[1]}
    with anyio.fail_after(60):
        written = await host.call_tool("write_command", job | {"text": "a" * 200_000, "eof": True})
    assert not written.is_error and "queued" in text(written)
    await host.call_tool("write_file", {"path": "go", "content": ""})
    assert "200000" in text(await host.call_tool("read_command", job | {"wait_seconds": 60}))


async def test_a_refused_download_is_explained_to_the_model(pinfold, home, ask):
    arguments = ["mcp", "--no-workspace", "--socket", str(home / "socket"), "--allow-host", "127.0.0.2:1"]
    async with Client(StdioServerParameters(command=pinfold, args=arguments)) as host:
        result = await host.call_tool("exec_command", {"command": "curl -sf http://127.0.0.2:2/"})
    assert result.is_error and "Network refused 127.0.0.2:2: it is not on the allow-list" in text(result)


async def test_progress_comes_until_a_call_ends(host, home):
    seen = []

    async def on_progress(progress, total, message):
        seen.append(progress)
        if len(seen) == 2:
            (home / "workspace/go").touch()

    waiting = {"command": "until [ -e go ]; do sleep 0.1; done", "timeout_seconds": 30}
    assert not (await host.call_tool("exec_command", waiting, progress_callback=on_progress)).is_error
    assert seen == sorted(set(seen))


async def test_the_instructions_say_where_commands_start_and_leave_no_sandbox(host, ask):
    assert "There is no network" in host.instructions
    assert status(ask)["sandboxes"] == []
    start = re.search(r"folder is (\S+?)(,| \()", host.instructions)[1]
    result = await host.call_tool("exec_command", {"command": "pwd"})
    assert f"\n{start}\n" in text(result) + "\n" and len(result.content) == 1


def connect(pinfold, home, *options):
    arguments = ["mcp", "--socket", str(home / "socket"), *options]
    return Client(StdioServerParameters(command=pinfold, args=arguments, cwd=home / "workspace"))


@contextmanager
def serving(pinfold, home, *options):
    """Runs a daemon with options of the test's own."""
    command = [pinfold, "serve", "--socket", home / "socket", "--state-dir", home / "state", *options]
    with subprocess.Popen(command) as daemon:
        try:
            probe = [pinfold, "status", "--socket", home / "socket"]
            while subprocess.run(probe, capture_output=True).returncode != 0:
                assert daemon.poll() is None
                time.sleep(0.01)
            yield daemon
        finally:
            daemon.terminate()


def write_policy(home, settings):
    (home / "policy.toml").write_text(f'[profiles.p]\ncallers = "$self"\nworkspaces = "{home}"\n{settings}\n')
    (home / "policy.toml").chmod(0o644)
    return home / "policy.toml"


async def test_the_instructions_have_what_the_policy_gives_and_a_change_is_told_once(pinfold, home):
    settings = 'execute = "allow"\nsandboxes = 1\nnetwork = { allow = ["127.0.0.2:1"] }\nscratch = '
    with serving(pinfold, home, "--policy", write_policy(home, settings + '"24M"')) as daemon:
        async with connect(pinfold, home, "--timeout", "45s", "--file-size", "3M") as host:
            for fact in ["only these hosts", "127.0.0.2:1", "24 MiB of scratch", "3 MiB for one", "45 s"]:
                assert fact in host.instructions
            write_policy(home, settings + '"12M"')
            daemon.send_signal(signal.SIGHUP)
            probe = [pinfold, "run", "--socket", home / "socket", "--no-workspace", "--json", "--", "true"]
            await until(lambda: str(12 << 20) in subprocess.run(probe, capture_output=True, text=True).stdout)
            assert "12 MiB of scratch" in text(await host.call_tool("exec_command", {"command": "true"}))
            assert "scratch" not in text(await host.call_tool("exec_command", {"command": "true"}))


async def test_a_sandbox_that_is_refused_does_not_fail_the_handshake(pinfold, home, ask):
    async with connect(pinfold, home, "--profile", "absent") as host:
        assert "not known yet" in host.instructions and "absent" in host.instructions
        assert "POLICY_DENIED" in text(await host.call_tool("exec_command", {"command": "true"}))


async def test_a_handshake_keeps_no_approver_waiting_but_a_call_does_with_progress(pinfold, home):
    with serving(pinfold, home, "--policy", write_policy(home, 'execute = "confirm"\napprovers = [61001]')):
        async with connect(pinfold, home) as host, anyio.create_task_group() as calls:
            assert "There is no network" in host.instructions
            heard = anyio.Event()

            async def on_progress(progress, total, message):
                heard.set()

            calls.start_soon(
                partial(host.call_tool, "exec_command", {"command": "true"}, progress_callback=on_progress)
            )
            with anyio.fail_after(60):
                await heard.wait()
            calls.cancel_scope.cancel()


async def test_options_give_commands_their_variables_and_folder_and_a_call_can_override_them(
    pinfold, home, ask
):
    (home / "workspace/app").mkdir()
    async with connect(pinfold, home, "-e", "A=option", "-e", "B=option", "--cwd", "app") as host:
        assert "workspace/app." in host.instructions
        show = {"command": "echo $A $B ${PWD##*/}"}
        assert "option option app" in text(await host.call_tool("exec_command", show))
        own = show | {"env": {"B": "call"}, "cwd": "/tmp"}
        assert "option call tmp" in text(await host.call_tool("exec_command", own))
        code = {"code": "import os; return os.environ['C']", "env": {"C": "python"}}
        assert "python" in text(await host.call_tool("run_python", code))
        await host.call_tool("write_file", {"path": "note", "content": "text"})
        assert (home / "workspace/app/note").read_text() == "text"


async def test_commands_and_files_take_a_user_of_the_image(pinfold, home, source):
    images = source / "build/images"
    if os.geteuid() != 0 or not (images / "pinfold-base:local").exists():
        pytest.skip("needs root, and the image of ./dev image")
    with serving(pinfold, home, "--image-dir", images):
        async with connect(pinfold, home, "--image", "pinfold-base:local", "--user", "root") as host:
            assert "folder is /workspace, where" in host.instructions and "as root" in host.instructions
            who = {"command": "echo I am $(id -un)"}
            assert "I am root" in text(await host.call_tool("exec_command", who))
            assert "I am sandbox" in text(await host.call_tool("exec_command", who | {"user": "sandbox"}))
            note = {"path": "/root/note", "content": "text"}
            assert (await host.call_tool("write_file", note | {"user": "sandbox"})).is_error
            assert not (await host.call_tool("write_file", note)).is_error
            assert (await host.call_tool("read_file", {"path": "/root/note", "user": "sandbox"})).is_error
            assert text(await host.call_tool("read_file", {"path": "/root/note", "user": "root"})) == "text"


def line(number, method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}) + "\n"


def test_bad_lines_are_answered_and_calls_finish_after_the_input_ends(pinfold, home, ask):
    lines = [
        "nonsense\n\n[]\n" + "[" * 100_000 + "\n",
        line(1, "initialize", protocolVersion="2024-11-05"),
        line(2, "absent"),
        line(3, "tools/list", _meta={"io.modelcontextprotocol/protocolVersion": "2099-01-01"}),
        line(4, "tools/call", name="exec_command", arguments={"command": "sleep 0.2; seq 20000"}).strip(),
    ]
    command = [pinfold, "mcp", "--no-workspace", "--socket", home / "socket"]
    replies = [
        json.loads(reply)
        for reply in subprocess.check_output(command, input="".join(lines), text=True).splitlines()
    ]
    assert sorted(reply["error"]["code"] for reply in replies if "id" not in reply) == [
        -32700,
        -32700,
        -32600,
    ]
    by_id = {reply.get("id"): reply for reply in replies}
    assert by_id[1]["result"]["protocolVersion"] == "2024-11-05"
    assert by_id[2]["error"]["code"] == -32601
    assert "2026-07-28" in by_id[3]["error"]["data"]["supported"]
    assert {part["type"] for part in by_id[4]["result"]["content"]} == {"text"}  # That version has no links.


def run_script(pinfold, home, *lines):
    """Pipes in all the lines before the server starts, and returns the lines of its replies."""
    reader, writer = os.pipe()
    os.write(writer, "".join(lines).encode())
    os.close(writer)
    with os.fdopen(reader) as script:
        command = [pinfold, "mcp", "--no-workspace", "--socket", home / "socket"]
        return [json.loads(reply) for reply in subprocess.check_output(command, stdin=script).splitlines()]


def test_a_piped_script_gets_the_answer_to_a_long_call_and_no_progress_after_it(pinfold, home, ask):
    slow = {"name": "exec_command", "arguments": {"command": "sleep 3; echo done"}}
    replies = run_script(
        pinfold,
        home,
        line(1, "initialize", protocolVersion="2025-11-25"),
        line(2, "tools/call", **slow),
        line(3, "tools/call", **slow, _meta={"progressToken": 7}),
    )
    results = {reply["id"]: reply["result"] for reply in replies if "id" in reply}
    assert "done" in results[2]["content"][0]["text"] and "done" in results[3]["content"][0]["text"]
    assert {reply["params"]["progressToken"] for reply in replies if "method" in reply} == {7}
    assert not any("method" in reply for reply in replies[[each.get("id") for each in replies].index(3) :])


def batch(*lines):
    return "[" + ",".join(each.strip() for each in lines) + "]\n"


def test_only_the_revision_with_batches_takes_them(pinfold, home, ask):
    initialized = '{"jsonrpc": "2.0", "method": "notifications/initialized"}'
    cancelled = '{"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 6}}'
    calls = batch(
        line(2, "ping"),
        initialized,
        line(3, "tools/call", name="exec_command", arguments={"command": "echo ran"}),
        line(4, "absent"),
        line(5, "initialize", protocolVersion="2025-06-18"),
        line(6, "tools/call", name="exec_command", arguments={"command": "sleep 100"}),
        "7",
    )
    hello = line(1, "initialize", protocolVersion="2025-03-26")
    replies = run_script(pinfold, home, hello, calls, batch(cancelled), batch(initialized), batch())
    (answers,) = [reply for reply in replies if isinstance(reply, list)]
    assert [(each.get("id"), each.get("error", {}).get("code")) for each in answers] == [
        (2, None),
        (3, None),
        (4, -32601),
        (5, -32600),
        (None, -32600),
    ]
    assert "ran" in answers[1]["result"]["content"][0]["text"]
    assert len(replies) == 3  # The others are the handshake's, and the refusal of the empty batch.

    replies = run_script(pinfold, home, line(1, "initialize", protocolVersion="2025-06-18"), calls)
    assert [reply["error"]["code"] for reply in replies if "id" not in reply] == [-32600]


def test_a_request_with_no_handshake_must_give_its_version_and_capabilities(pinfold, home, ask):
    version = {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}
    capabilities = {"io.modelcontextprotocol/clientCapabilities": {}}
    replies = run_script(
        pinfold,
        home,
        line(1, "tools/list", _meta=version),
        line(2, "tools/list", _meta=capabilities),
        line(3, "server/discover"),
        line(4, "tools/list", _meta=version | capabilities),
        line(None, "tools/list"),
    )
    codes = {reply.get("id", "none"): reply.get("error", {}).get("code") for reply in replies}
    assert codes == {1: -32602, 2: -32602, 3: -32602, 4: None, "none": -32600}


def test_a_host_that_closes_stdin_ends_the_server_and_its_command(pinfold, home, ask):
    command = [pinfold, "mcp", "--no-workspace", "--socket", home / "socket"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        try:
            print(line(1, "initialize", protocolVersion="2025-11-25"), end="", file=server.stdin, flush=True)
            server.stdout.readline()
            call = line(2, "tools/call", name="exec_command", arguments={"command": "sleep 100"})
            print(call, end="", file=server.stdin, flush=True)
            server.stdin.close()
            assert server.wait(30) == 0
        finally:
            server.kill()
    end = time.monotonic() + 60
    while status(ask)["sandboxes"] or status(ask)["commands"]:
        assert time.monotonic() < end


def test_a_killed_server_leaves_no_sandbox(pinfold, home, ask):
    command = [pinfold, "mcp", "--no-workspace", "--socket", home / "socket"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        print(
            line(1, "tools/call", name="exec_command", arguments={"command": "sleep 100 &"}),
            file=server.stdin,
            flush=True,
        )
        server.stdout.readline()
        assert len(status(ask)["sandboxes"]) == 1
        server.kill()
    end = time.monotonic() + 60
    while status(ask)["sandboxes"]:
        assert time.monotonic() < end


async def test_cells_keep_their_variables_and_give_pictures(host):
    venv = "/usr/bin/python3 -m venv --without-pip --system-site-packages .venv"
    await host.call_tool("exec_command", {"command": venv})
    await host.call_tool("run_cell", {"code": "import matplotlib.pyplot as plt\nx = 6"})
    result = await host.call_tool("run_cell", {"code": "plt.plot([1, x])\nx * 7"})
    assert "output:\n42\n" in text(result)
    [picture] = [part for part in result.content if part.type == "image"]
    assert picture.mime_type == "image/png" and base64.b64decode(picture.data).startswith(b"\x89PNG")
    noise = "import numpy\nplt.figure(dpi=200); plt.imshow(numpy.random.rand(900, 900, 3));"
    [large] = [
        part for part in (await host.call_tool("run_cell", {"code": noise})).content if part.type == "image"
    ]
    assert len(base64.b64decode(large.data)) > 256 << 10
    assert "NameError" in text(await host.call_tool("run_cell", {"code": "x", "restart": True}))


async def test_cells_run_in_the_projects_venv(host):
    code = {"code": "import sys\nsys.prefix"}
    assert "/.venv'" not in text(await host.call_tool("run_cell", code))
    await host.call_tool("exec_command", {"command": "/usr/bin/python3 -m venv --without-pip .venv"})
    later = text(await host.call_tool("run_cell", code))
    assert "/.venv'" in later and "Context: new" in later
