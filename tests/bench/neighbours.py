"""A small command's p99 beside each kind of heavy request, and the rate of bulk bytes."""

from __future__ import annotations

import base64
import contextlib
import functools
import json
import multiprocessing
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from daemon import Daemon, serving
from measure import floor, p99, target, timed
from tasks import empty, new_task

MEBIBYTE = 1 << 20
# Given a connection, it prepares and returns one round of the heavy traffic.
Traffic = Callable[[Daemon], Callable[[], object]]


def repeated(method: str, count: int = 1, **params: object) -> Traffic:
    """The heavy part is encoded once and the reply is not parsed, so that the load is the daemon's."""

    def prepare(daemon: Daemon) -> Callable[[], object]:
        heavy_fields = json.dumps(params).removeprefix("{").encode()

        def line(number: int, stack: contextlib.ExitStack) -> bytes:
            opening = f'{{"jsonrpc": "2.0", "id": {number}, "method": "{method}", "params": {{'
            if method == "exec":
                task = stack.enter_context(new_task(functools.partial(empty, daemon.home)))
                opening += json.dumps(task.params())[1:-1] + ", "
            return opening.encode() + heavy_fields + b"}\n"

        def exchange(lines: bytes) -> None:
            daemon.socket.sendall(lines)
            answered = 0
            while answered < count:
                start = daemon.lines.readline()[:300]
                if start.startswith(b'{"error"') or not start:
                    raise RuntimeError(f"the heavy request failed: {start!r}")
                answered += b'"method"' not in start

        def one_round() -> None:
            with contextlib.ExitStack() as stack:
                exchange(b"".join(line(number, stack) for number in range(count)))

        return one_round

    return prepare


def open_stream(daemon: Daemon, method: str, **params: object) -> socket.socket:
    daemon.send(method, stream=True, **params)
    return socket.socket(fileno=socket.recv_fds(daemon.socket, 4096, 1)[1][0])


def through_streams(daemon: Daemon, sandbox: str, content: bytes) -> None:
    with open_stream(daemon, "file.write", sandbox=sandbox, path="f") as stream:
        stream.sendall(content)
        stream.shutdown(socket.SHUT_WR)
        daemon.lines.readline()
    with open_stream(daemon, "file.read", sandbox=sandbox, path="f") as stream:
        received = sum(map(len, iter(lambda: stream.recv(MEBIBYTE), b"")))
        daemon.lines.readline()
    if received != len(content):
        raise RuntimeError("the file did not come back")


def through_base64(daemon: Daemon, sandbox: str, content: bytes) -> None:
    offsets = range(0, len(content), MEBIBYTE // 2)
    for offset in offsets:
        chunk = base64.b64encode(content[offset : offset + offsets.step]).decode()
        more = offset != offsets[-1]
        daemon.call("file.write", sandbox=sandbox, path="f", base64=chunk, offset=offset, more=more)
    for offset in offsets:
        base64.b64decode(daemon.call("file.read", sandbox=sandbox, path="f", offset=offset)["base64"])


def streamed_file(daemon: Daemon) -> Callable[[], object]:
    sandbox = daemon.call("sandbox.create", close_on_disconnect=True)["sandbox"]
    return functools.partial(through_streams, daemon, sandbox, bytes(64 * MEBIBYTE))


def heavy_traffic() -> dict[str, Traffic]:
    patterns = [r"^[\p{L} ]{1,20}$" + "x" * (n % 20) for n in range(512)]
    tools = [{"name": f"t{n}", "input_schema": {"pattern": pattern}} for n, pattern in enumerate(patterns)]
    all_of_it = {"head_bytes": 8 * MEBIBYTE, "tail_bytes": 8 * MEBIBYTE}
    flood = "yes hello | head -c 200M"
    return {
        "512 tool schemas": repeated("exec", code="pass", tools=tools),
        "four results of 16 MiB": repeated("exec", 4, command="yes hello | head -c 16M", capture=all_of_it),
        "a command of 15 MiB": repeated("exec", command="#" + "x" * (15 * MEBIBYTE)),
        "15 MiB of stdin": repeated("exec", command="cat >/dev/null", stdin="x" * (15 * MEBIBYTE)),
        "100,000 arguments": repeated("exec", argv=["true", *["x"] * 100_000]),
        "code that gives 200,000 values": repeated("exec", code="[0] * 200_000"),
        "live output": repeated("exec", command=flood, live_output=True),
        "output that is saved": repeated("exec", command=flood, capture={"save_bytes": 200 * MEBIBYTE}),
        "1,000 lines at once": repeated("server.info", 1000),
        "a streamed file": streamed_file,
    }


@contextlib.contextmanager
def under(traffic: Traffic, daemon: Daemon) -> Iterator[None]:
    def client() -> None:
        one_round = traffic(daemon.again())
        while True:
            one_round()

    process = multiprocessing.get_context("fork").Process(target=client)
    process.start()
    try:
        time.sleep(0.2)
        yield
        if not process.is_alive():
            raise RuntimeError("the heavy client failed")
    finally:
        process.kill()
        process.join()
        time.sleep(0.2)


def neighbours(programs: Path, rounds: int) -> list[bool]:
    """The same traffic sent to a second daemon is the same load on the machine, outside the one measured."""
    met = []
    print("\np99 of a small command beside a heavy request to another daemon, and to its own")
    for name, traffic in heavy_traffic().items():
        with serving(programs / "pinfold") as own, serving(programs / "pinfold") as other:
            sandbox = own.call("sandbox.create")["sandbox"]
            small = functools.partial(own.run_in, sandbox=sandbox, argv=["/bin/true"])
            samples: dict[Daemon, list[float]] = {other: [], own: []}
            for _ in range(2):
                for loaded, times in samples.items():
                    with under(traffic, loaded):
                        times.extend(timed(small, 0.002)[0] for _ in range(2 * rounds))
        outside, inside = map(p99, samples.values())
        met.append(target(f"{name}: {outside:.1f} ms, {inside:.1f} ms; the ratio", inside / outside, 5))
    return met


def bulk(programs: Path, _rounds: int) -> list[bool]:
    content = bytes(range(256)) * (MEBIBYTE // 2)
    with serving(programs / "pinfold") as daemon:
        sandbox = daemon.call("sandbox.create")["sandbox"]
        ways = [functools.partial(way, daemon, sandbox, content) for way in (through_base64, through_streams)]
        chunks, streams = (min(timed(way, 0)[0] for _ in range(3)) for way in ways)
    print(f"\n128 MiB written and read back: in base64 {chunks:.0f} ms, through streams {streams:.0f} ms")
    return [floor("the rate of streams / of base64", chunks / streams, 2)]
