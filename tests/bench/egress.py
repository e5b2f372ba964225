"""A gibibyte each way through the proxy, beside the same on the host's own loopback."""

from __future__ import annotations

import socket
import statistics
import threading
from pathlib import Path

from daemon import serving
from measure import floor, mebibytes, target, timed

SIZE = 1 << 30
BLOCK = bytes(1 << 20)
# It asks for the gibibyte, or with "up" sends it.
CLIENT = f"""import socket, sys
link = socket.create_connection(("127.0.0.2", int(sys.argv[1]))); block = bytearray({len(BLOCK)})
link.sendall(sys.argv[2].encode())
for _ in range({SIZE // len(BLOCK)} * (sys.argv[2] == "up")): link.sendall(block)
link.shutdown(socket.SHUT_WR)
while link.recv_into(block): pass"""


def serve(listener: socket.socket) -> None:
    room = bytearray(len(BLOCK))
    while True:
        with listener.accept()[0] as connection:
            first = connection.recv(4096)
            if first.startswith(b"up"):
                while connection.recv_into(room):
                    pass
                continue
            connection.sendall(f"HTTP/1.1 200 OK\r\nContent-Length: {SIZE}\r\n\r\n".encode())
            for _ in range(SIZE // len(BLOCK)):
                connection.sendall(BLOCK)


def egress(programs: Path, _rounds: int) -> list[bool]:
    listener = socket.create_server(("127.0.0.2", 0))
    threading.Thread(target=serve, args=[listener], daemon=True).start()
    port = str(listener.getsockname()[1])
    listed = {"allow": [f"127.0.0.2:{port}"]}
    clients = {
        "down": ["python3", "-c", CLIENT, port, "down"],
        "up": ["python3", "-c", CLIENT, port, "up"],
        "down by curl, with the proxy's variables": [
            "curl",
            "-sSf",
            "-o",
            "/dev/null",
            f"http://127.0.0.2:{port}/",
        ],
    }
    met = []
    with serving(programs / "pinfold") as daemon:
        timed(daemon.fresh(argv=["/bin/true"], network=listed), 0)  # The proxy starts at its first use.
        proxy = daemon.processes()["pinfold-proxy"]
        before = mebibytes(proxy, "VmHWM")
        for name, argv in clients.items():
            pairs = [
                [timed(daemon.fresh(argv=argv, network=network), 0)[0] for network in ("host", listed)]
                for _ in range(7)
            ]
            direct, proxied = (statistics.median(times) for times in zip(*pairs, strict=True))
            print(f"1 GiB {name}: direct {direct:.0f} ms, through the proxy {proxied:.0f} ms")
            met.append(floor(f"the proxy's rate / the direct one, {name}", direct / proxied, 0.6))
        return [*met, target("MiB that the proxy grows", mebibytes(proxy, "VmHWM") - before, 4)]
