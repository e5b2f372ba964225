"""Servers in a sandbox, opened from the host."""

import re
import socket
import subprocess
from contextlib import contextmanager

import pytest
from browser import browser
from network_rig import ANY_LIST, hang, python
from project_site import IMAGE, refused, wait_for

SITE = python('''import base64, hashlib, http.server
PAGE = b"""<p id=p></p><script>const link = new WebSocket("ws://" + location.host + "/");
link.onopen = () => link.send("ping"); link.onmessage = (event) => p.textContent = event.data</script>"""
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        if not (key := self.headers["Sec-WebSocket-Key"]):
            head = b"HTTP/1.1 200 OK\\r\\nContent-Length: %d\\r\\nContent-Type: text/html\\r\\n\\r\\n"
            return self.wfile.write(head % len(PAGE) + PAGE)
        key += "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        proof = base64.b64encode(hashlib.sha1(key.encode()).digest())
        self.wfile.write(b"HTTP/1.1 101 OK\\r\\nUpgrade: websocket\\r\\nConnection: Upgrade\\r\\n")
        self.wfile.write(b"Sec-WebSocket-Accept: %s\\r\\n\\r\\n" % proof)
        frame = self.rfile.read(10)
        answer = bytes(a ^ b for a, b in zip(frame[2:6], frame[6:]))
        answer += b" from " + socket.gethostname().encode()
        self.wfile.write(bytes([0x81, len(answer)]) + answer)
server = http.server.ThreadingHTTPServer(("127.0.0.1", 3000), Handler)
print("serving", flush=True); server.serve_forever()''')


@contextmanager
def command(site, *words):
    """Gives the process, and the port that it says that it listens on."""
    environment = {**site.person.env, "PINFOLD_SOCKET": str(site.own / "socket")}
    streams = {
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
    }
    with subprocess.Popen(
        [site.person.pinfold, *words], env=environment, user=site.server, group=site.server, **streams
    ) as process:
        try:
            yield process, int(re.search(r"127\.0\.0\.1:(\d+) leads", process.stderr.readline())[1])
        finally:
            process.terminate()


def test_chromium_shows_a_page_with_a_websocket_from_a_lasting_sandbox(any_net, home):
    box = any_net.listed_box(network="none")
    with (
        command(any_net, "sandbox", "forward", box[:8], "0:3000") as (forwarder, port),
        browser(home) as page,
    ):
        any_net.start_in(box, SITE)
        page.open(f"http://127.0.0.1:{port}/")
        assert wait_for(lambda: page.text("#p")) == "ping from pinfold"
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.2", port))
        any_net.call("sandbox.close", sandbox=box)
        assert forwarder.wait() == 0
    assert {(each["sandbox"], each["port"]) for each in any_net.records("port.open")} == {(box, 3000)}
    assert any_net.records("exec.blocked") == []


def test_run_opens_a_port_of_a_fresh_sandbox_and_carries_much_both_ways(any_net):
    # An engine may leave its containers without IPv6.
    address = '("127.0.0.1", 80)' if any_net.backend == "docker" else '("::1", 80), family=socket.AF_INET6'
    count = python(f"""server = socket.create_server({address})
print("serving", flush=True)
link = server.accept()[0]; size = sum(map(len, iter(lambda: link.recv(1 << 20), b"")))
link.sendall(bytes(size + 1)); link.close()""")
    place = ["--backend", "docker", "--image", IMAGE] if any_net.backend == "docker" else []
    with command(any_net, "run", "--no-workspace", *place, "-p", "0:80", "-c", count) as (process, port):
        assert process.stdout.readline() == "serving\n"
        with socket.create_connection(("127.0.0.1", port)) as link:
            link.sendall(bytes(20 << 20))
            link.shutdown(socket.SHUT_WR)
            assert sum(map(len, iter(lambda: link.recv(1 << 20), b""))) == (20 << 20) + 1
        assert process.wait() == 0


def test_only_the_owner_opens_a_port_and_the_policy_can_bar_it(net):
    box = net.listed_box()
    with refused("COMMAND_UNAVAILABLE", "nothing listens on port 3000"):
        net.call("port.open", sandbox=box, port=3000)
    net.start_in(box, SITE)
    assert net.call("port.open", sandbox=box, port=3000) == {}
    with refused("POLICY_DENIED", "borrowed"):
        net.call("port.open", sandbox=net.call("sandbox.borrow", sandbox=box)["sandbox"], port=3000)
    net.reload(ANY_LIST + '[profiles.q]\nextends = "p"\ncallers = [61002]')
    with refused("NOT_FOUND"):
        net.connect(61002).call("port.open", sandbox=box, port=3000)
    net.reload(ANY_LIST + 'ports = "deny"')
    with refused("POLICY_DENIED", "ports"):
        net.call("port.open", sandbox=box, port=3000)
    done = net.cli("sandbox", "forward", box, "0:3000")
    assert (done.returncode, "does not allow connections" in done.stderr) == (125, True)


def test_a_port_never_leads_back_out(net):
    server = net.listen(hang, "127.0.0.1")
    box = net.listed_box(f"127.0.0.1:{server.port}")
    with refused("COMMAND_UNAVAILABLE", "nothing listens"):
        net.call("port.open", sandbox=box, port=server.port)
    with refused("INVALID_REQUEST", "the proxy's own"):
        net.call("port.open", sandbox=box, port=13128)


@pytest.mark.parametrize("mapping", ["70000:80", "80:0", "a:80", "host.test:80:80", ""])
def test_a_bad_mapping_runs_nothing(net, mapping):
    assert net.cli("run", "-n", "-p", mapping, "-c", "true").returncode == 125
    assert net.records("exec.start") == []
