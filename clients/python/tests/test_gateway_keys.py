"""Who may use a gateway, for what, and how it starts."""

import contextlib
import json
import os
import shutil
import signal
import socket
import socketserver
import subprocess
import threading

import e2b
import pytest
from e2b import Sandbox
from gateway_rig import COMMAND, KEY, Gateway, add_key, log_of
from support import IMAGE, PROGRAMS, ROOT, TIMEOUT, Daemon, need_root, output_of, python_argv, wait_until

POLICY = """
default_profile = "open"
[profiles.open]
callers = ["$self"]
backends = ["native", "namespace"]
execute = "allow"
network = {{ default = "host", max = "host" }}
[profiles.strict]
callers = ["$self"]
execute = "allow"
network = {{ allow = ["{listed}"] }}
rules = [{{ prefix = "git push", action = "deny", reason = "open a pull request" }}]
[profiles.sharing]
callers = ["$self"]
execute = "allow"
writable_paths = ["{folder}"]
"""


def refusal(folder, *flags, key=""):
    env = {**os.environ, "PINFOLD_GATEWAY_KEY": key}
    argv = [*COMMAND, "--state", folder / "state.sqlite", *flags]
    done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=TIMEOUT, check=False)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    return done.stderr


@pytest.fixture
def certificate(folder):
    """Returns the flags for it. ca.pem has who signed it."""
    make = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    output_of([*make, "-subj", "/CN=ca", "-keyout", "ca.key", "-out", "ca.pem"], cwd=folder)
    names = ["-addext", "subjectAltName=DNS:*.sandboxes.test", "-addext", "basicConstraints=CA:FALSE"]
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-keyout", "tls.key", "-out", "tls.pem"]
    output_of([*make, "-subj", "/CN=gateway", *names, *signed], cwd=folder)
    return ["--tls-cert", folder / "tls.pem", "--tls-key", folder / "tls.key"]


def test_it_starts_only_with_a_key_and_beyond_loopback_only_with_tls(folder, certificate):
    assert "there is no key" in refusal(folder, "--listen", "127.0.0.1:0")
    everywhere = ["--listen", "0.0.0.0:0"]
    assert "pass --tls-cert" in refusal(folder, *everywhere, "--default-image", IMAGE, key=KEY)
    assert "pass --default-image" in refusal(folder, *everywhere, *certificate, key=KEY)
    assert "24 characters" in refusal(
        folder, *everywhere, *certificate, "--default-image", IMAGE, key="short"
    )
    with Gateway(folder) as gateway:
        assert gateway.url.startswith("http://127.0.0.1:")
        second = ["--listen", "127.0.0.1:0", "--state", folder / "gateway.sqlite"]
        assert "another gateway" in refusal(folder, *second, key=KEY)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "Expecting"),
        ('{"version": 2, "keys": {}}', "version is 2"),
        ('{"version": 1, "keys": {}}', "there is no key"),
        ('{"version": 1, "keys": {"a": {"sha256": "e2b_plain"}}}', "never the key itself"),
        ('{"version": 1, "keys": {"a": {"sha256": "HASH", "sandbox": 1}}}', "unknown setting 'sandbox'"),
        ('{"version": 1, "keys": {"a": {"sha256": "HASH", "commands": "2"}}}', "whole number"),
        ('{"version": 1, "keys": {"a": {"sha256": "HASH"}, "a": {"sha256": "HASH"}}}', "twice"),
        ('{"version": 1, "keys": {"a": {"sha256": "HASH"}, "b": {"sha256": "HASH"}}}', "the same key"),
    ],
)
def test_a_bad_file_of_keys_is_refused_with_the_cause(folder, text, cause):
    (folder / "keys").write_text(text.replace("HASH", "a" * 64))
    (folder / "keys").chmod(0o600)
    assert cause in refusal(folder, "--keys", folder / "keys")


def test_keys_are_stored_hashed_and_can_be_changed_while_it_runs(folder):
    file = folder / "keys"
    first = add_key(file, "first")
    assert first not in file.read_text() and file.stat().st_mode & 0o777 == 0o600
    file.write_bytes(file.read_text().replace("\n", "\r\n").encode("utf-16"))  # As Notepad may save it.
    with Gateway(folder, "--keys", file, key=None) as gateway:
        sbx = Sandbox.create(**gateway.options(first))
        output_of([*COMMAND, "remove-key", "first", "--keys", file])
        replaced = add_key(file, "first")
        gateway.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "read again" in gateway.said)
        for call in (sbx.get_info, lambda: sbx.commands.run("true")):
            with pytest.raises(e2b.AuthenticationException):
                call()
        file.write_text("broken")
        gateway.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "stay as they were" in gateway.said)
        assert Sandbox.connect(sbx.sandbox_id, **gateway.options(replaced)).kill()
    assert all(first.encode() not in each.read_bytes() for each in folder.iterdir())
    file.write_text('{"version": 1, "keys": {}}')
    file.chmod(0o666)
    assert "others can write it" in refusal(folder, "--keys", file)


@pytest.fixture
def shared(folder, listeners):
    """A gateway with several keys, whose options are by name in `at`, and whose daemon has a policy."""
    (folder / "host").mkdir()
    settings = {
        "ann": [],
        "bob": ["--profile", "strict"],
        "small": ["--sandboxes", "1", "--snapshots", "1", "--commands", "1", "--max-timeout-seconds", "600"],
        "slow": ["--requests-per-second", "1"],
        "sharing": ["--profile", "sharing"],
    }
    keys = {name: add_key(folder / "keys", name, *flags) for name, flags in settings.items()}
    with (
        Daemon(folder, POLICY.format(listed=listeners[0], folder=folder / "host")) as daemon,
        Gateway(folder, "--keys", folder / "keys", "--socket", daemon.socket, key=None) as gateway,
    ):
        gateway.at = {name: gateway.options(key) for name, key in keys.items()}
        gateway.daemon = daemon
        yield gateway


def test_a_key_has_only_its_own_and_is_named_in_the_log(shared):
    ann, bob = shared.at["ann"], shared.at["bob"]
    hers, his = Sandbox.create(metadata={"key": "bob"}, **ann), Sandbox.create(**bob)
    hers.commands.run("echo hers >note")
    snapshot = hers.create_snapshot("built").snapshot_id
    assert [info.sandbox_id for info in Sandbox.list(**bob).next_items()] == [his.sandbox_id]
    assert Sandbox.list_snapshots(**bob).next_items() == []
    for call in (Sandbox.connect, Sandbox.get_info, Sandbox.pause, Sandbox.fork, Sandbox.create_snapshot):
        with pytest.raises(e2b.SandboxNotFoundException):
            call(hers.sandbox_id, **bob)
    assert not Sandbox.kill(hers.sandbox_id, **bob) and not Sandbox.delete_snapshot(snapshot, **bob)
    for template in (snapshot, "built"):
        with pytest.raises(e2b.SandboxException):
            Sandbox.create(template, **bob)
    for port, path in (("49983", "/files?path=note"), ("49999", "/contexts")):
        to_hers = {"E2b_Sandbox_Id": hers.sandbox_id, "E2b_Sandbox_Port": port}
        for token in ({}, {"X_Access_Token": his._envd_access_token}, {"X_API_Key": bob["api_key"]}):
            assert shared.request("GET", path, **to_hers, **token)[0] == 401
        assert shared.request("GET", path, **to_hers, X_Access_Token=hers._envd_access_token)[0] == 200
    assert (
        shared.request("GET", "/v2/sandboxes")[0]
        == shared.request("GET", "/v2/sandboxes", X_API_Key=KEY)[0]
        == 401
    )
    listed = [PROGRAMS / "pinfold", "audit", "list", "--state-dir", shared.daemon.socket.parent / "state"]
    assert "echo hers" in output_of([*listed, "--label", "key=ann"])
    assert "echo hers" not in output_of([*listed, "--label", "key=bob"])
    assert not any(secret in log_of(shared.daemon) for secret in (ann["api_key"], hers.sandbox_id))


def test_no_key_reaches_the_host(shared, folder, listeners):
    ann = shared.at["ann"]
    (folder / "host/secret").write_text("secret")
    for name, value in [("workspace", str(folder)), ("backend", "native"), ("profile", "sharing")]:
        assert shared.request("POST", "/v2/sandboxes", {name: value}, X_API_Key=ann["api_key"])[0] == 501
    for template in (str(folder), "../..", "/"):
        with pytest.raises(e2b.SandboxException):
            Sandbox.create(template, **ann)
    with pytest.raises(e2b.SandboxException, match="writable_paths"):
        Sandbox.create(**shared.at["sharing"])
    sbx = Sandbox.create(**ann)  # Its profile's default is the host's network.
    assert not sbx.files.exists(f"{folder}/host/secret") and not sbx.files.exists(
        f"../../../../{folder}/keys"
    )
    assert sbx.commands.run(f"curl -s {listeners[0]} || echo cut off").stdout == "cut off\n"


def test_the_profile_decides_the_network_and_the_commands(shared, listeners):
    listed, other = listeners
    sbx = Sandbox.create(network={"allow_out": [listed], "deny_out": [e2b.ALL_TRAFFIC]}, **shared.at["bob"])
    assert sbx.commands.run(f"curl -sf {listed}; curl -sf {other} || echo !").stdout == "hello!\n"
    with pytest.raises(e2b.SandboxException, match="POLICY_DENIED"):
        sbx.update_network({"allow_out": [other]})
    sbx.update_network({"deny_out": [e2b.ALL_TRAFFIC]})
    assert sbx.fork()[0].commands.run(f"curl -sf {listed} || echo !").stdout == "!\n"
    with pytest.raises(e2b.SandboxException, match="POLICY_DENIED"):
        Sandbox.create(allow_internet_access=True, **shared.at["bob"])
    with pytest.raises(e2b.SandboxException, match="open a pull request"):
        sbx.commands.run("cd /tmp && git push")
    assert sbx.files.list("/tmp") == []
    sbx.files.watch_dir("/tmp").stop()


def test_with_no_policy_a_key_can_list_names_and_no_address(folder, listeners):
    with Gateway(folder) as gateway:
        for entry in (listeners[0], "[::1]:22", "localhost:22", "2130706433", "127.1"):
            with pytest.raises(e2b.SandboxException, match="only public names"):
                Sandbox.create(network={"allow_out": [entry]}, **gateway.options())
        with Sandbox.create(network={"allow_out": ["*.example.org"]}, **gateway.options()) as sbx:
            assert sbx.get_info().network["allow_out"][0].startswith("*.example.org")


def test_a_keys_quotas_hold_and_leave_others_alone(shared):
    small = shared.at["small"]
    with pytest.raises(e2b.SandboxException, match="timeout must be from 0 to 600"):
        Sandbox.create(timeout=601, **small)
    sbx = Sandbox.create(retries=0, **small)
    sbx.create_snapshot()
    assert isinstance(sbx.fork()[0], e2b.RateLimitException)
    sbx.commands.run("sleep 600", background=True)
    for call in (
        lambda: Sandbox.create(retries=0, **small),
        sbx.create_snapshot,
        lambda: sbx.commands.run("true"),
    ):
        with pytest.raises(e2b.RateLimitException):
            call()
    statuses = [
        shared.request("GET", "/v2/sandboxes", X_API_Key=shared.at["slow"]["api_key"])[0] for _ in range(200)
    ]
    assert statuses[0] == 200 and 429 in statuses
    assert Sandbox.create(**shared.at["ann"]).commands.run("echo free").stdout == "free\n"


def test_bad_requests_get_a_clear_error(folder):
    with Gateway(folder) as gateway, Sandbox.create(**gateway.options()) as sbx:
        for body, status in [
            (b"{", 400),
            (b"[]", 400),
            ({"timeout": "9"}, 400),
            ({"envVars": {"A": 1}}, 400),
            ({"envVars": {"A": "\ud800"}}, 400),
            (b"[" * 100_000, 400),
            (b" " * (1 << 20), 413),
        ]:
            assert gateway.request("POST", "/v2/sandboxes", body, X_API_Key=KEY)[0] == status
        assert gateway.request("POST", "/v3/templates", {}, X_API_Key=KEY)[0] == 501
        with pytest.raises(e2b.SandboxException, match="does not serve"):
            sbx.get_metrics()
        inside = {"E2b_Sandbox_Id": sbx.sandbox_id, "X_Access_Token": sbx._envd_access_token}
        for body, code in [
            (b"\0\xff\xff\xff\xff", b"resource_exhausted"),
            (b"\0\0\0\0\x09{", b"invalid_argument"),
        ]:
            assert (
                code
                in gateway.request(
                    "POST", "/process.Process/Start", body, **inside, Content_Type="application/connect+json"
                )[1]
            )
        form = {"Content_Type": "multipart/form-data; boundary=b"}
        cut = b'--b\r\nContent-Disposition: form-data; name="file"; filename="cut"\r\n\r\nhalf'
        assert gateway.request("POST", "/files", cut, **inside, **form)[0] == 400
        with socket.create_connection(("127.0.0.1", gateway.port)) as connection:
            head = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in inside.items())
            connection.sendall(
                f"POST /files?path=cut HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n{head}\r\nhalf".encode()
            )
        assert not sbx.files.exists("cut")
        with socket.create_connection(("127.0.0.1", gateway.port), TIMEOUT) as silent:
            assert silent.recv(1) == b""


def test_a_reader_who_falls_far_behind_is_told_and_holds_up_nobody(folder):
    with Gateway(folder) as gateway, Sandbox.create(**gateway.options()) as sbx:
        flood = sbx.commands.run("head -c 100000000 /dev/zero; touch done", background=True, timeout=0)
        wait_until(lambda: sbx.files.exists("done"))
        with pytest.raises(e2b.RateLimitException, match="unread"):
            flood.wait()
        assert sbx.commands.run("echo fine").stdout == "fine\n"


def test_sandboxes_outlast_the_gateway_and_its_daemon(folder):
    daemon = Daemon(folder)
    gateway = Gateway(folder, "--socket", daemon.socket)
    with daemon, gateway:
        sbx, brief = (Sandbox.create(metadata={"a": "b"}, **gateway.options()) for _ in range(2))
        sbx.files.write("note", "kept")
        snapshot = sbx.create_snapshot().snapshot_id
        brief.set_timeout(1)
        gateway.process.kill()
    with daemon, gateway:
        assert (sbx.commands.run("cat note").stdout, sbx.get_info().metadata) == ("kept", {"a": "b"})
        assert Sandbox.create(snapshot, **gateway.options()).files.read("note") == "kept"
        wait_until(lambda: not brief.is_running())


def test_older_clients_paths_work(folder):
    with Gateway(folder) as gateway:
        status, body = gateway.request(
            "POST", "/sandboxes", {"templateID": "base", "allow_internet_access": True}, X_API_Key=KEY
        )
        path = f"/sandboxes/{json.loads(body)['sandboxID']}"
        assert (
            status == 201
            and json.loads(gateway.request("GET", path, X_API_Key=KEY)[1])["allowInternetAccess"] is False
        )
        steps = [
            ("POST", f"{path}/pause"),
            ("POST", f"{path}/resume"),
            ("POST", f"{path}/connect"),
            ("DELETE", path),
        ]
        assert [gateway.request(*step, {}, X_API_Key=KEY)[0] for step in steps] == [204, 201, 200, 204]


def test_clients_route_by_host_name_over_tls(folder, certificate):
    class Tunnel(socketserver.BaseRequestHandler):
        """Stands for DNS: it leads every name to the gateway."""

        def handle(self):
            self.request.recv(4096)
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            with socket.create_connection(("127.0.0.1", gateway.port)) as inner:
                threading.Thread(target=copy, args=[inner, self.request], daemon=True).start()
                copy(self.request, inner)

    def copy(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)

    with (
        Gateway(folder, *certificate, "--domain", "sandboxes.test") as gateway,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as tunnel,
    ):
        threading.Thread(target=tunnel.serve_forever, args=[0.01], daemon=True).start()
        source = f"""
            import httpx
            from e2b_code_interpreter import Sandbox
            proxy = "http://127.0.0.1:{tunnel.server_address[1]}"
            with Sandbox.create(proxy=proxy) as sbx:
                sbx.files.write("page", sbx.run_code("6 * 7").text)
                next(iter(sbx.commands.run("python3 -um http.server 8000", background=True)))
                for url in (f"https://{{sbx.get_host(8000)}}/page", sbx.download_url("page")):
                    print(httpx.get(url, proxy=proxy).text)
        """
        env = {"E2B_DOMAIN": "sandboxes.test", "E2B_API_KEY": KEY, "SSL_CERT_FILE": str(folder / "ca.pem")}
        try:
            assert output_of(python_argv(source), env=env) == "42\n42\n"
        finally:
            tunnel.shutdown()


def test_an_ordinary_user_serves_from_a_private_daemon(folder):
    need_root()
    user = 65534
    shutil.copytree(PROGRAMS, folder / "programs", ignore=shutil.ignore_patterns("*-tests"))
    shutil.copytree(ROOT / "clients/python/pinfold", folder / "package/pinfold")
    os.chown(folder, user, user)
    env = {
        "PATH": "/usr/bin",
        "HOME": str(folder),
        "PINFOLD_PROGRAM_DIR": f"{folder}/programs",
        "PYTHONPATH": f"{folder}/package",
    }
    with Gateway(folder, env=env, user=user, group=user, extra_groups=[], cwd=folder) as gateway:
        sbx = Sandbox.create(**gateway.options())
        sbx.files.write("note", "mine")
        assert sbx.fork()[0].commands.run("cat /home/user/note").stdout == "mine"


def test_one_keys_unread_stdin_cancels_no_command(shared):
    hers, his = (Sandbox.create(**shared.at[name]) for name in ("ann", "bob"))
    deaf = hers.commands.run("sleep 600", background=True, stdin=True, timeout=0)
    for _ in range(140):  # That is more than the daemon keeps for one connection.
        with contextlib.suppress(e2b.TimeoutException):
            hers.commands.send_stdin(deaf.pid, bytes(512 << 10), request_timeout=0.05)
    job = his.commands.run("wc -c", background=True, stdin=True)
    job.send_stdin(bytes(2_000_000))
    job.close_stdin()
    assert job.wait().stdout == "2000000\n" and len(hers.commands.list()) == 1
