"""Programs that know nothing of a proxy reach what is listed, and nothing else."""

import hashlib
import os
import shutil
import socket
import ssl
import subprocess
import threading
from pathlib import Path

import paramiko
import pytest
from network_rig import ADDRESS, answer_http, greet_and_echo, network_site_of, python, refusals, talk
from person import USER, needs
from project_site import wait_for

# PostgreSQL needs a user who has a name and is not root. This is `nobody`.
DATABASE_USER = 65534
NO_VARIABLES = "unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY NODE_USE_ENV_PROXY; "


def output(result):
    return result["stdout"]["text"].split()


def test_a_listed_name_or_address_is_reached_and_no_other(any_net):
    server, other = any_net.listen(greet_and_echo), any_net.listen(greet_and_echo)
    port = server.port
    tries = [
        ("good.test", port),
        ("A.Wild.Test.", port),
        (ADDRESS, port),
        ("other.test", port),
        ("good.test", other.port),
        ("192.0.2.1", 22),
    ]
    result = any_net.listed_run(
        "\n".join(talk(*each) for each in tries),
        f"good.test:{port}",
        f"*.wild.test:{port}",
        f"{ADDRESS}:{port}",
    )
    assert output(result) == ["hello"] * 3 + ["gaierror"] + ["ConnectionRefusedError"] * 2, result["body"]
    assert refusals(result) == [("other.test", 0), ("good.test", other.port), ("192.0.2.1", 22)]
    assert "Network refused other.test: it is not on the allow-list." in result["body"]
    assert (len(server.connections), other.connections) == (3, [])
    assert [each["to_host"] for each in any_net.records("network.open")] == [
        "good.test",
        "a.wild.test",
        ADDRESS,
    ]
    assert any_net.records("exec.blocked") == []


def test_it_has_no_more_privilege_and_no_other_way_out(any_net):
    with socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        datagrams.bind((ADDRESS, 0))
        port = datagrams.getsockname()[1]
        send = python(f"""for host in "{ADDRESS}", "good.test":
    try: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", (host, {port}))
    except OSError as error: print(type(error).__name__)""")
        capabilities = "grep ^Cap /proc/self/status /proc/1/status -h | cut -f2 | sort -u"
        script = f"id -u; {capabilities}; ls /proc/self/fd | wc -l; {send}"
        result = any_net.listed_run(script, f"good.test:{port}", f"{ADDRESS}:{port}")
        plain = any_net.call("exec", command="id -u", **{**any_net.listing(), "network": "none"})
        assert output(result) == [*output(plain), "0" * 16, "4", "PermissionError"]
        with pytest.raises(BlockingIOError):
            datagrams.recv(1, socket.MSG_DONTWAIT)


def test_its_own_servers_have_any_port_and_come_first(any_net):
    server = any_net.listen(greet_and_echo, "127.0.0.1")
    code = f"""print(socket.create_connection(("localhost", {server.port})).recv(9).decode())
own = [socket.create_server(("", port)) for port in (53, 80, 443, {server.port})]
names = socket.socket(type=socket.SOCK_DGRAM); names.bind(("127.0.0.53", 53))
client = socket.create_connection(("127.0.0.1", {server.port}))
own[-1].accept()[0].sendall(b"own"); print(client.recv(9).decode())
print(socket.socket().connect_ex(("127.0.0.1", 81)), socket.socket().connect_ex(("192.0.2.1", 80)))"""
    result = any_net.listed_run(python(code), f"127.0.0.1:{server.port}")
    assert output(result) == ["hello", "own", "111", "111"], result["body"]
    assert refusals(result) == [("192.0.2.1", 80)]


def test_a_port_that_it_has_connected_to_can_be_bound(any_net):
    server = any_net.listen(lambda _server, connection: connection.close())
    code = f"""link = socket.create_connection(("good.test", {server.port})); link.recv(1)
socket.create_server(("", {server.port})).close(); link.close(); time.sleep(.5)
socket.socket().bind(("", {server.port}))"""
    result = any_net.listed_run(python(code), f"good.test:{server.port}", f"{ADDRESS}:{server.port}")
    assert result["exit_code"] == 0, result["body"]


def test_an_ipv6_address_is_reached(net):
    needs(socket.has_ipv6 and "lo" in subprocess.getoutput("cat /proc/net/if_inet6"), "IPv6")
    server = net.listen(greet_and_echo, "::1")
    result = net.listed_run(talk("::1", server.port) + "\n" + talk("2001:db8::1", 22), f"[::1]:{server.port}")
    assert output(result) == ["hello", "ConnectionRefusedError"]
    assert refusals(result) == [("[2001:db8::1]", 22)]


def test_the_images_own_node_fetches(any_net):
    server = any_net.listen(answer_http)
    fetch = "node -e 'fetch(process.argv[1]).then(r => r.text()).then(console.log, () => console.log(0))' http://{}:{}/;"
    result = any_net.listed_run(
        fetch.format("good.test", server.port) + fetch.format("other.test", server.port),
        f"good.test:{server.port}",
        f"{ADDRESS}:{server.port}",
    )
    assert output(result) == ["ok", "0"], result["body"]


JAVA = """class Get { public static void main(String[] a) throws Exception {
  System.out.print(new String(new java.net.URL(a[0]).openStream().readAllBytes())); } }"""


@pytest.fixture(params=[0, USER], ids=["root", "user"])
def hosts_tools(request, home, build):
    with network_site_of(home, build, request.param, "namespace") as made:
        yield made


def test_java_fetches(hosts_tools):
    needs(shutil.which("javac"), "a JDK")
    server = hosts_tools.listen(answer_http)
    script = (
        f"echo '{JAVA}' >Get.java; for h in good other; do java Get.java http://$h.test:{server.port}/; done"
    )
    result = hosts_tools.listed_run(script, f"good.test:{server.port}", f"{ADDRESS}:{server.port}")
    assert (output(result), refusals(result)) == (["ok"], [("other.test", 0)])


POM = "<project><modelVersion>4.0.0</modelVersion>{}</project>"
PARENT = "<groupId>test</groupId><artifactId>parent</artifactId><version>1</version>"


def serve_parent_pom(server, connection):
    pom = POM.format(f"{PARENT}<packaging>pom</packaging>").encode()
    while request := server.receive(connection):
        body = hashlib.sha1(pom).hexdigest().encode() if b".sha1 " in request else pom
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


def test_maven_downloads(hosts_tools):
    """A parent's POM is the one thing that Maven fetches with no plugin."""
    needs(shutil.which("mvn"), "Maven")
    port = hosts_tools.listen(serve_parent_pom).port
    pom = POM.format(f"<parent>{PARENT}</parent><artifactId>child</artifactId>")
    mirror = f"<mirror><id>own</id><mirrorOf>*</mirrorOf><url>http://$h.test:{port}/</url></mirror>"
    script = f"""echo '{pom}' >pom.xml
        for h in good other; do
            echo "<settings><mirrors>{mirror}</mirrors></settings>" >settings.xml
            mvn -B -q -s settings.xml -Dmaven.repo.local=$h validate >&2; echo $?
        done"""
    result = hosts_tools.listed_run(script, f"good.test:{port}", f"{ADDRESS}:{port}")
    assert (output(result), refusals(result)) == (["0", "1"], [("other.test", 0)]), result["body"]


@pytest.fixture
def postgres(hosts_tools):
    """The port of a real server, which offers TLS."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    needs(programs, "PostgreSQL")
    data = hosts_tools.person.folder / "postgres"
    data.mkdir(0o700)
    os.chown(data, DATABASE_USER, DATABASE_USER)
    as_its_user = {"user": DATABASE_USER, "group": DATABASE_USER, "extra_groups": [], "cwd": data}
    certify = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=good.test -keyout server.key -out server.crt"
    )
    for command in f"{programs} --no-sync --auth trust -U tester .", certify:
        subprocess.run(command.split(), check=True, capture_output=True, **as_its_user)
    with socket.create_server((ADDRESS, 0)) as free:
        port = free.getsockname()[1]
    serve = [programs.with_name("postgres"), "-D", ".", "-h", ADDRESS, "-p", str(port), "-k", "", "-l"]
    with subprocess.Popen(serve, **as_its_user) as server:
        try:
            ask = ["pg_isready", "-q", "-h", ADDRESS, "-p", str(port), "-U", "tester", "-d", "postgres"]
            wait_for(lambda: server.poll() is not None or subprocess.run(ask).returncode == 0)
            yield port
        finally:
            server.terminate()


def test_a_database_client_queries(hosts_tools, postgres):
    query = "select ssl from pg_stat_ssl where pid = pg_backend_pid()"
    script = f"""for h in good other; do for tls in disable require; do
        psql "host=$h.test port={postgres} user=tester dbname=postgres sslmode=$tls" -Atc '{query}'
    done; done"""
    result = hosts_tools.listed_run(script, f"good.test:{postgres}", f"{ADDRESS}:{postgres}")
    assert (output(result), refusals(result)) == (["f", "t"], [("other.test", 0)]), result["body"]


class GitHost(paramiko.ServerInterface):
    """It lets anyone in, and whatever is asked for, serves one repository."""

    def check_auth_none(self, _username):
        return paramiko.common.AUTH_SUCCESSFUL

    def check_channel_request(self, _kind, _id):
        return paramiko.common.OPEN_SUCCEEDED

    def check_channel_exec_request(self, _channel, _command):
        self.asked.set()
        return True

    def serve(self, connection, repository):
        self.asked = threading.Event()
        transport = paramiko.Transport(connection)
        transport.add_server_key(paramiko.ECDSAKey.generate())
        transport.start_server(server=self)
        channel = transport.accept()
        self.asked.wait()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen(["git", "upload-pack", repository], **pipes) as git:

            def feed():
                while data := channel.recv(1 << 16):
                    git.stdin.write(data)

            threading.Thread(target=feed, daemon=True).start()
            while data := git.stdout.read(1 << 16):
                channel.sendall(data)
        channel.send_exit_status(git.returncode)
        channel.close()


def test_git_clones_over_ssh(hosts_tools):
    site, repository = hosts_tools, hosts_tools.own / "repository"
    commit = (
        f"git -C {repository} -c user.name=t -c user.email=t@example.org commit -q --allow-empty -m cloned"
    )
    subprocess.run(f"git init -q {repository}; {commit}", shell=True, check=True)
    port = site.listen(lambda _server, connection: GitHost().serve(connection, repository)).port
    clone = f"""export GIT_SSH_COMMAND='ssh -o StrictHostKeyChecking=no'
        for h in good other; do
            git clone -q ssh://git@$h.test:{port}/repo $h && git -C $h log --format=%s
        done"""
    result = site.listed_run(clone, f"good.test:{port}", f"{ADDRESS}:{port}")
    assert (output(result), refusals(result)) == (["cloned"], [("other.test", 0)]), result["body"]


def tls_server(net):
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=good.test"
    make += f" -keyout {net.own}/key -out {net.own}/cert"
    subprocess.run(make.split(), check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(net.own / "cert", net.own / "key")
    names = []
    context.sni_callback = lambda _socket, name, _context: names.append(name)
    return net.listen(
        lambda server, connection: greet_and_echo(server, context.wrap_socket(connection, server_side=True))
    ), names


HANDSHAKE = """
def handshake(name, pieces):
    link = socket.create_connection({target}); link.setsockopt(6, socket.TCP_NODELAY, 1); {opening}
    into, out = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = ssl._create_unverified_context().wrap_bio(into, out, server_hostname=name)
    try: tls.do_handshake()
    except ssl.SSLWantReadError: hello = out.read()[5:]
    size = len(hello) // pieces + 1
    try:
        for start in range(0, len(hello), size):
            part = hello[start:start + size]
            link.sendall(b"\\x16\\x03\\x01" + len(part).to_bytes(2, "big") + part); time.sleep(.02)
        print(link.recv(1) == b"\\x16")
    except OSError: print(False)
for name in "GOOD.test", None, "other.test":
    for pieces in 1, 5: handshake(name, pieces)"""


@pytest.mark.parametrize("by", ["itself", "connect"])
def test_a_tls_server_name_that_differs_is_refused(net, by):
    server, names = tls_server(net)
    opening = f'link.sendall(b"CONNECT good.test:{server.port} HTTP/1.1\\r\\n\\r\\n"); link.recv(99)'
    code = (
        HANDSHAKE.format(target=("good.test", server.port), opening="")
        if by == "itself"
        else HANDSHAKE.format(target=("127.0.0.1", 13128), opening=opening)
    )
    result = net.listed_run(
        python(code), *(f"{host}:{server.port}" for host in ["good.test", "other.test", ADDRESS])
    )
    assert output(result) == ["True"] * 4 + ["False"] * 2, result["body"]
    assert "other.test" not in names
    assert "its TLS server name is other.test" in result["body"]


@pytest.mark.parametrize("prefix", ["", NO_VARIABLES], ids=["by-variable", "by-itself"])
def test_a_host_field_that_differs_is_refused(net, prefix):
    server = net.listen(answer_http)
    script = prefix + "".join(
        f"curl -s -o /dev/null -w '%{{http_code}} ' -H 'Host: {name}' http://{host}:{server.port}/;"
        for host in ["good.test", ADDRESS]
        for name in ["good.test", "other.test"]
    )
    result = net.listed_run(script, f"good.test:{server.port}", f"{ADDRESS}:{server.port}")
    assert output(result) == ["200", "403"] * 2
    assert b"other.test" not in server.received


def test_each_request_on_a_connection_is_checked(net):
    server = net.listen(answer_http)
    code = f"""link = socket.create_connection(("good.test", {server.port}))
link.sendall(b"POST / HTTP/1.1\\r\\nHost: good.test\\r\\nContent-Length: 3000004\\r\\n\\r\\n"
    + bytes(3000000) + b"\\r\\n\\r\\n")
while not link.recv(999).endswith(b"ok\\n"): pass
link.sendall(b"GET / HTTP/1.1\\r\\nHost: other.test\\r\\n\\r\\n")
try:
    while link.recv(999): pass
except OSError as error: print(type(error).__name__)"""
    result = net.listed_run(python(code), f"good.test:{server.port}", f"{ADDRESS}:{server.port}")
    assert output(result) == ["ConnectionResetError"]
    assert len(server.received) > 3_000_000
    assert b"other.test" not in server.received


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"GET / HTTP/1.1\r\nHost: other.test\r\n\n",
        b"GET / HTTP/1.1\nHost: other.test\n\n",
        b"X" * 99 + b" / HTTP/1.1\r\nHost: other.test\r\n\r\n",
        b"\r\nGET http://other.test/ HTTP/1.0\r\n\r\n",
    ],
    ids=["last-lf", "all-lf", "long-method", "absolute"],
)
def test_an_odd_request_is_checked_too(net, request_bytes):
    server = net.listen(answer_http)
    code = f"""link = socket.create_connection(("good.test", {server.port}), 20)
link.sendall({request_bytes!r}); print(link.recv(12).decode())"""
    assert output(net.listed_run(python(code), f"good.test:{server.port}", f"{ADDRESS}:{server.port}")) == [
        "HTTP/1.1",
        "403",
    ]
    assert server.received == b""


def test_urgent_data_does_not_end_a_long_transfer(net):
    server = net.listen(answer_http)
    code = f"""link = socket.create_connection(("{ADDRESS}", {server.port}), 20)
link.sendall(bytes(3 << 20)); time.sleep(.2)
link.send(b"!", socket.MSG_OOB); link.sendall(b"end\\r\\n\\r\\n"); print(link.recv(12).decode())"""
    assert output(net.listed_run(python(code), f"{ADDRESS}:{server.port}")) == ["HTTP/1.1", "200"]


def test_no_protocol_waits_for_the_check(net):
    server = net.listen(greet_and_echo)
    code = f"""for first in b"G", b"GET key", b"GET key\\r\\n", b"\\x16", b"\\x00\\x00\\x00\\x08":
    link = socket.create_connection(("good.test", {server.port}), 20)
    link.recv(9); link.sendall(first); print(link.recv(99) == first)"""
    assert (
        output(net.listed_run(python(code), f"good.test:{server.port}", f"{ADDRESS}:{server.port}"))
        == ["True"] * 5
    )


def test_fields_for_one_hop_go_no_further(net):
    server = net.listen(answer_http)
    fields = "-H 'Connection: X-Private, Content-Length' -H 'X-Private: 1'"
    fields += " -H 'TE: trailers' -H 'X-Kept: 1' -H 'Content-Length: 0'"
    result = net.listed_run(f"curl -si {fields} http://{ADDRESS}:{server.port}/", f"{ADDRESS}:{server.port}")
    sent = wait_for(lambda: server.received).decode()
    assert ["X-Private" in sent, "TE:" in sent, "X-Kept" in sent, "Content-Length" in sent] == [
        False,
        False,
        True,
        True,
    ]
    assert "X-Hop" not in result["stdout"]["text"]
    assert output(result)[-1] == "ok"
