"""The unmodified `e2b` package's everyday calls."""

import asyncio
import io
import os
import time

import aiohttp
import e2b
import pytest
from e2b import AsyncSandbox, FileType, PtySize, Sandbox, SandboxQuery, SandboxState
from gateway_rig import Gateway
from support import IMAGE, TIMEOUT, need_image, need_root, short_folder, wait_until

SERVER = r"""
import base64, hashlib, http.server
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        answer = f"{self.path} {len(body)} {sorted(self.headers.keys())}".encode()
        self.send_response(201); self.send_header("Content-Length", len(answer)); self.end_headers()
        self.wfile.write(answer)
    def do_GET(self):
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101); self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        proof = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.send_header("Sec-WebSocket-Accept", proof)
        self.end_headers()
        size, mask = self.rfile.read(2)[1] & 127, self.rfile.read(4)
        text = bytes(byte ^ mask[at % 4] for at, byte in enumerate(self.rfile.read(size)))
        self.wfile.write(bytes([0x81, size]) + text.upper())
        self.close_connection = True
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler)
print("ready", flush=True)
server.serve_forever()
"""


@pytest.fixture(scope="module")
def gateway():
    with short_folder() as folder, Gateway(folder) as made:
        yield made


@pytest.fixture
def at(gateway):
    yield gateway.options()
    for info in Sandbox.list(**gateway.options()).next_items():
        Sandbox.kill(info.sandbox_id, **gateway.options())


@pytest.fixture
def sbx(at):
    return Sandbox.create(**at)


def test_a_sandbox_is_made_found_and_killed(at, client):
    made = Sandbox.create(
        metadata={"job": "a b&c=é"}, envs={"STAGE": "test"}, cpu_count=1, memory_mb=512, **at
    )
    Sandbox.create(metadata={"job": "other"}, **at)
    [listed] = Sandbox.list(SandboxQuery(metadata={"job": "a b&c=é"}), **at).next_items()
    assert (listed.sandbox_id, listed.state, listed.cpu_count, listed.memory_mb) == (
        made.sandbox_id,
        SandboxState.RUNNING,
        1,
        512,
    )
    again = Sandbox.connect(made.sandbox_id, **at)
    assert again.commands.run("echo $STAGE $HOME; pwd -P").stdout == "test /home/user\n/home/user\n"
    assert again.get_info().allow_internet_access is False
    assert made.is_running() and made.kill()
    assert not made.is_running() and not made.kill()
    assert len(client.list_sandboxes()) == 1
    with pytest.raises(e2b.SandboxNotFoundException):
        Sandbox.connect(made.sandbox_id, **at)
    with pytest.raises(e2b.SandboxException, match="was not found"):
        made.commands.run("true")


def test_a_listing_comes_in_pages(at):
    made = [Sandbox.create(**at).sandbox_id for _ in range(5)]
    pages, seen = Sandbox.list(limit=2, **at), []
    while pages.has_next:
        seen.append([info.sandbox_id for info in pages.next_items()])
    assert seen == [made[:2:-1], made[2:0:-1], made[:1]]


def test_a_repeated_create_makes_one_sandbox(at):
    assert len({Sandbox.create(idempotency_key="once", **at).sandbox_id for _ in range(2)}) == 1


def test_a_sandbox_ends_or_pauses_at_its_timeout(at, client):
    kept, ending, pausing = (
        Sandbox.create(**at, **more) for more in ({}, {}, {"lifecycle": {"on_timeout": "pause"}})
    )
    pausing.files.write("note", "kept")
    for each in (ending, pausing):
        each.set_timeout(1)
    wait_until(lambda: not ending.is_running() and pausing.get_info().state == SandboxState.PAUSED)
    assert kept.is_running() and len(client.list_sandboxes()) == 2
    assert pausing.connect().files.read("note") == "kept"


def test_commands_give_their_output_status_and_errors(sbx):
    seen = []
    result = sbx.commands.run(
        "echo é $A; pwd; echo err >&2", envs={"A": "b"}, cwd="/tmp", on_stdout=seen.append
    )
    assert (result.stdout, result.stderr, result.exit_code, "".join(seen)) == (
        "é b\n/tmp\n",
        "err\n",
        0,
        result.stdout,
    )
    assert len(sbx.commands.run("head -c 20000000 /dev/zero | tr '\\0' a").stdout) == 20_000_000
    with pytest.raises(e2b.CommandExitException) as failed:
        sbx.commands.run("echo no >&2; exit 7")
    assert (failed.value.exit_code, failed.value.stderr) == (7, "no\n")
    with pytest.raises(e2b.InvalidArgumentException, match="absent"):
        sbx.commands.run("true", cwd="/absent")
    with pytest.raises(e2b.TimeoutException):
        sbx.commands.run("sleep 600", timeout=1)
    wait_until(lambda: not sbx.commands.list())


def test_a_background_command_outlives_its_reader(sbx):
    job = sbx.commands.run("read line; echo got $line; cat", background=True, stdin=True, timeout=0)
    job.disconnect()
    [listed] = sbx.commands.list()
    assert (listed.pid, listed.cmd) == (job.pid, "/bin/bash")
    again = sbx.commands.connect(job.pid)
    sbx.commands.send_stdin(job.pid, "one\n")
    sbx.commands.stream_input(job.pid, iter([b"two ", b"three"]))
    sbx.commands.close_stdin(job.pid)
    assert again.wait().stdout == "got one\ntwo three"
    sleeper = sbx.commands.run("sleep 600", background=True)
    assert sleeper.kill() and not sleeper.kill()
    with pytest.raises(e2b.CommandExitException):
        sleeper.wait()


def test_a_terminal_is_typed_into_and_resized(sbx):
    terminal, screen = sbx.pty.create(PtySize(rows=10, cols=50)), []
    sbx.pty.resize(terminal.pid, PtySize(rows=30, cols=90))
    sbx.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    assert terminal.wait(on_pty=screen.append).exit_code == 0
    assert b"30 90" in b"".join(screen)


@pytest.mark.parametrize("how", [{}, {"gzip": True}, {"use_octet_stream": True}], ids=["form", "gzip", "raw"])
@pytest.mark.parametrize("size", [0, 1 << 20, 5_000_001])
def test_a_files_bytes_are_exact(sbx, how, size):
    content = os.urandom(size)
    assert sbx.files.write("deep/é data", content, **how).path == "/home/user/deep/é data"
    assert sbx.files.read("~/deep/é data", format="bytes") == content
    sbx.files.write("again", io.BytesIO(content))
    assert b"".join(sbx.files.read("again", format="stream")) == content


def test_files_are_listed_moved_and_removed(sbx):
    names = ["/tmp/t/a/b.txt", '/tmp/t/-"odd" é;\\n\n ']
    assert [
        each.path for each in sbx.files.write_files([{"path": name, "data": "four"} for name in names])
    ] == names
    sbx.commands.run("ln -s a /tmp/t/link; chmod 640 /tmp/t/a/b.txt")
    listed = [(each.path, each.type) for each in sbx.files.list("/tmp/t", depth=2)]
    assert listed == [
        (names[1], FileType.FILE),
        ("/tmp/t/a", FileType.DIR),
        (names[0], FileType.FILE),
        ("/tmp/t/link", FileType.SYMLINK),
    ]
    info = sbx.files.get_info(names[0])
    assert (info.name, info.size, info.mode, info.permissions) == ("b.txt", 4, 0o640, "-rw-r-----")
    assert abs(info.modified_time.timestamp() - time.time()) < TIMEOUT
    assert sbx.files.make_dir("/tmp/t/new/er") and not sbx.files.make_dir("/tmp/t/new")
    assert sbx.files.rename(names[0], "moved/c.txt").path == "/home/user/moved/c.txt"
    sbx.files.remove("/tmp/t")
    assert not sbx.files.exists("/tmp/t") and sbx.files.exists("moved")
    for call in (sbx.files.read, sbx.files.list, sbx.files.get_info, sbx.files.watch_dir):
        with pytest.raises(e2b.NotFoundException):
            call("absent")
    with pytest.raises(e2b.SandboxException, match="Read-only"):
        sbx.files.write("/usr/new", "x")
    with pytest.raises(e2b.InvalidArgumentException, match="empty"):
        sbx.files.remove("")


def test_a_watcher_has_every_change_that_came_before_the_question(sbx):
    sbx.files.make_dir("watched")
    watcher = sbx.files.watch_dir("watched", recursive=True)
    sbx.files.write("watched/note", "a")
    sbx.commands.run("cd watched; mkdir in; echo b >in/deep; rm note")
    events = {(event.name, event.type.value) for event in watcher.get_new_events()}
    assert events >= {
        ("note", "create"),
        ("note", "write"),
        ("in", "create"),
        ("in/deep", "create"),
        ("note", "remove"),
    }
    assert {name for name, _ in events} == {"note", "in", "in/deep"}
    assert watcher.get_new_events() == []
    watcher.stop()


def test_a_signed_address_opens_one_file_for_one_purpose(gateway, sbx):
    sbx.files.write("note", "signed")
    link = sbx.download_url("note").removeprefix(gateway.url)
    assert gateway.request("GET", link) == (200, b"signed")
    assert gateway.request("GET", link.replace("note", "other"))[0] == 401
    assert gateway.request("POST", link, b"x")[0] == 401
    assert (
        gateway.request(
            "GET", sbx.download_url("note", use_signature_expiration=-5).removeprefix(gateway.url)
        )[0]
        == 401
    )
    assert gateway.request("POST", sbx.upload_url("note").removeprefix(gateway.url), b"new")[0] == 200
    assert sbx.files.read("note") == "new"


def test_a_pause_keeps_files_and_ends_processes(sbx):
    sbx.commands.run("echo kept >note; nohup sleep 600 >/dev/null 2>&1 &")
    with pytest.raises(e2b.SandboxException, match="files only"):
        sbx.pause(mode="full")
    assert sbx.pause() and not sbx.pause() and not sbx.is_running()
    with pytest.raises(e2b.SandboxException, match="paused"):
        sbx.files.read("note")
    assert sbx.connect().commands.run("cat note; pgrep -c sleep || true").stdout == "kept\n0\n"


def test_snapshots_and_forks_have_the_files(at, client):
    first = Sandbox.create(envs={"A": "b"}, **at)
    first.files.write("note", "one")
    snapshot = first.create_snapshot("built")
    first.files.write("note", "two")
    assert [fork.commands.run("cat note; echo $A").stdout for fork in first.fork(count=2)] == ["twob\n"] * 2
    for template in (snapshot.snapshot_id, "built"):
        assert Sandbox.create(template, **at).files.read("note") == "one"
    assert [each.snapshot_id for each in first.list_snapshots().next_items()] == [snapshot.snapshot_id]
    assert Sandbox.delete_snapshot(snapshot.snapshot_id, **at) and not Sandbox.delete_snapshot("built", **at)
    assert client.list_snapshots() == []


def test_a_template_is_an_image(at):
    need_root()
    need_image()
    sbx = Sandbox.create(IMAGE, **at)
    sbx.files.write("/etc/added", "by root", user="root")
    assert sbx.commands.run("touch mine; cat /etc/added; pwd", user="user").stdout == "by root/home/user\n"
    assert sbx.commands.run("id -u; echo $HOME", user="root").stdout == "0\n/root\n"
    assert sbx.fork()[0].files.exists("mine")
    with pytest.raises(e2b.SandboxException, match=r"404.*no-such-image"):
        Sandbox.create("no-such-image", **at)


@pytest.mark.parametrize(
    "settings",
    [
        {"mcp": {"duckduckgo": {}}},
        {"volume_mounts": {"/mnt": "volume"}},
        {"network": {"deny_out": ["8.8.8.8"]}},
        {"network": {"allow_out": ["10.0.0.0/8"]}},
        {"network": {"mask_request_host": "localhost"}},
        {"lifecycle": {"on_timeout": {"action": "pause", "mode": "full"}}},
    ],
    ids=str,
)
def test_what_is_not_served_is_refused_by_name(at, client, settings):
    with pytest.raises(e2b.SandboxException, match="does not serve"):
        Sandbox.create(**settings, **at)
    assert client.list_sandboxes() == []


async def test_a_port_is_previewed_by_name_or_by_header(gateway, at):
    public, private = (Sandbox.create(network={"allow_public_traffic": each}, **at) for each in (True, False))
    assert gateway.request("GET", "/", Host=public.get_host(8000))[0] == 502
    for each in (public, private):
        each.files.write("server.py", SERVER)
        next(iter(each.commands.run("python3 server.py", background=True)))
    status, body = gateway.request("POST", "/a%2Fb?c=d", b"x" * 3_000_000, Host=public.get_host(8000))
    assert status == 201 and body.startswith(b"/a%2Fb?c=d 3000000 ")
    by_header = {"E2b_Sandbox_Id": private.sandbox_id, "E2b_Sandbox_Port": "8000"}
    assert gateway.request("POST", "/", b"", **by_header)[0] == 401
    status, body = gateway.request(
        "POST", "/", b"", **by_header, E2B_Traffic_Access_Token=private.traffic_access_token
    )
    assert status == 201 and b"e2b" not in body.lower()
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(gateway.url, headers={"Host": public.get_host(8000)}) as socket,
    ):
        await socket.send_str("hello")
        assert await socket.receive_str() == "HELLO"


async def test_the_asyncio_client_does_the_same(at):
    sbx = await AsyncSandbox.create(**at)
    results = await asyncio.gather(*(sbx.commands.run(f"echo {number}") for number in range(80)))
    assert [result.stdout for result in results] == [f"{number}\n" for number in range(80)]
    events = asyncio.Queue()
    watcher = await sbx.files.watch_dir(".", events.put_nowait)
    await sbx.files.write("note", "async")
    assert (await asyncio.wait_for(events.get(), TIMEOUT)).name == "note"
    await watcher.stop()
    job = await sbx.commands.run("cat", background=True, stdin=True)
    await job.send_stdin("typed")
    await job.close_stdin()
    assert (await job.wait()).stdout == "typed"
    [fork] = await sbx.fork()
    assert await sbx.pause() and await fork.files.read("note") == "async"
    assert await sbx.kill()
