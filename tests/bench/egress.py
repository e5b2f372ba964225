"""A large download through the proxy, beside the same one made directly."""

from __future__ import annotations

import socket
import statistics
import threading
from pathlib import Path

from daemon import serving
from measure import floor, mebibytes, target, timed

SIZE = 1 << 30


def send_zeros(listener: socket.socket) -> None:
    block = bytes(1 << 20)
    while True:
        with listener.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(f"HTTP/1.1 200 OK\r\nContent-Length: {SIZE}\r\n\r\n".encode())
            for _ in range(SIZE // len(block)):
                connection.sendall(block)


def egress(programs: Path, _rounds: int) -> list[bool]:
    listener = socket.create_server(("127.0.0.2", 0))
    threading.Thread(target=send_zeros, args=[listener], daemon=True).start()
    address = f"127.0.0.2:{listener.getsockname()[1]}"
    listed = {"allow": [address]}
    with serving(programs / "pinfold") as daemon:
        timed(daemon.fresh(argv=["/bin/true"], network=listed), 0)  # The proxy starts at its first use.
        proxy = daemon.processes()["pinfold-proxy"]
        before = mebibytes(proxy, "VmHWM")
        curl = ["curl", "-sSf", "-o", "/dev/null", f"http://{address}/"]
        pairs = [
            [timed(daemon.fresh(argv=curl, network=network), 0)[0] for network in ("host", listed)]
            for _ in range(7)
        ]
        grown = mebibytes(proxy, "VmHWM") - before
    direct, proxied = (statistics.median(times) for times in zip(*pairs, strict=True))
    print(f"1 GiB by curl: direct {direct:.0f} ms, through the proxy {proxied:.0f} ms")
    return [
        floor("the proxy's rate / the direct one", direct / proxied, 0.5),
        target("MiB that the proxy grows", grown, 4),
    ]
