import base64
import json
import re
import subprocess
import time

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
    assert "/workspace/app" in text(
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
        ("exec_command", {"command": 1}, "command must be"),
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
    await host.call_tool("publish_artifact", {"path": "plot.png"})
    other = json.loads(ask("run", "--no-workspace", "--json", "--save", "1K", "-c", "echo private").stdout)[
        "stdout"
    ]["artifact"]["id"]
    (listed,) = (await host.list_resources()).resources
    assert (listed.name, listed.mime_type, listed.size) == ("plot.png", "image/png", len(image))
    assert base64.b64decode((await host.read_resource(listed.uri)).contents[0].blob) == image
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
    assert sorted(reply["error"]["code"] for reply in replies if reply["id"] is None) == [
        -32700,
        -32700,
        -32600,
    ]
    by_id = {reply["id"]: reply for reply in replies}
    assert by_id[1]["result"]["protocolVersion"] == "2024-11-05"
    assert by_id[2]["error"]["code"] == -32601
    assert "2026-07-28" in by_id[3]["error"]["data"]["supported"]
    assert {part["type"] for part in by_id[4]["result"]["content"]} == {"text"}  # That version has no links.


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
