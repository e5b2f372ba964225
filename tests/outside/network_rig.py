"""Servers on the host's loopback, and a daemon that knows them by name."""

import socket
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from person import USER, Person, needs
from project_site import IMAGE, Site, has_docker

ADDRESS = "127.0.0.2"
HOSTS = f"127.0.0.1 localhost\n{ADDRESS} good.test other.test a.wild.test\n"
ANY_LIST = 'network = { default = "none", max = "host" }\nbackends = ["namespace", "docker"]\n'
PLACES = [(uid, backend) for backend in ("namespace", "docker") for uid in (0, USER)]
PLACE_NAMES = [f"{'user' if uid else 'root'}-{backend}" for uid, backend in PLACES]


class Server:
    """Runs `handle` on a thread for each connection, and keeps all that it has received."""

    def __init__(self, stack, handle, address=ADDRESS):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self.listener = stack.enter_context(socket.create_server((address, 0), family=family, backlog=512))
        stack.callback(self.listener.shutdown, socket.SHUT_RDWR)
        self.port, self.handle, self.connections, self.received = (
            self.listener.getsockname()[1],
            handle,
            [],
            b"",
        )
        stack.callback(lambda: [each.close() for each in self.connections])
        threading.Thread(target=self.accept_all, daemon=True).start()

    def accept_all(self):
        with suppress(OSError):
            while True:
                self.connections.append(self.listener.accept()[0])
                threading.Thread(target=self.serve, args=[self.connections[-1]], daemon=True).start()

    def serve(self, connection):
        with suppress(OSError):
            self.handle(self, connection)

    def receive(self, connection):
        data = connection.recv(1 << 16)
        self.received += data
        return data


def greet_and_echo(server, connection):
    connection.sendall(b"hello\n")
    while data := server.receive(connection):
        connection.sendall(data)
    connection.close()


def answer_http(server, connection):
    while data := server.receive(connection):
        if data.endswith(b"\r\n\r\n"):
            connection.sendall(
                b"HTTP/1.1 200 OK\r\nConnection: X-Hop\r\nX-Hop: 1\r\nContent-Length: 3\r\n\r\nok\n"
            )
    connection.close()


def hang(_server, _connection):
    pass


class NetworkSite(Site):
    backend = "namespace"

    def give_proxy_its_own_hosts(self):
        """In a mount namespace of the proxy's own, /etc/hosts stands in for DNS."""
        (self.own / "hosts").write_text(HOSTS)
        proxy = Path(self.person.pinfold).with_name("pinfold-proxy")
        real = proxy.rename(proxy.with_suffix(".real"))
        as_user = "--map-current-user --keep-caps" if self.server else ""
        proxy.write_text(
            f"#!/bin/sh\nexec unshare -m {as_user} "
            f"sh -c 'mount --bind {self.own}/hosts /etc/hosts && exec {real}'\n"
        )
        proxy.chmod(0o755)

    def listen(self, handle, address=ADDRESS):
        return Server(self.stack, handle, address)

    def listing(self, *hosts):
        image = {"image": IMAGE} if self.backend == "docker" else {}
        return {"backend": self.backend, **image, "network": {"allow": list(hosts)}}

    def listed_run(self, command, *hosts, **more):
        return self.call("exec", command=command, **self.listing(*hosts), **more)

    def listed_box(self, *hosts, **more):
        return self.call("sandbox.create", **{**self.listing(*hosts), **more})["sandbox"]


@contextmanager
def network_site_of(home, build, uid, backend):
    needs(backend != "docker" or has_docker(), "a Docker engine with the base image")
    with ExitStack() as stack:
        site = NetworkSite(Person(home, build, uid), uid, stack)
        site.backend = backend
        site.groups = [Path("/var/run/docker.sock").stat().st_gid] if backend == "docker" else []
        site.give_proxy_its_own_hosts()
        site.serve(ANY_LIST)
        yield site


def python(code):
    return f"python3 - <<'END'\nimport socket, ssl, sys, time\n{code}\nEND"


def talk(host, port):
    """Prints what the server says first, or the kind of error."""
    return python(f"""try: print(socket.create_connection(({host!r}, {port}), 20).recv(99).decode().strip())
except OSError as error: print(type(error).__name__)""")


def refusals(result):
    return [(each["host"], each["port"]) for each in result["network_refusals"]]
