"""The protocol's lines, and the sockets that come with some, on an event loop."""

from __future__ import annotations

import asyncio
import json
import select
import socket
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

Message = dict[str, Any]
_READ_BYTES = 64 << 10
_ONE_FD_BYTES = socket.CMSG_LEN(4)
_FULL_SECONDS = 0.005


def line_of(message: Message) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).encode() + b"\n"


def closed_check(end: socket.socket) -> Callable[[], bool]:
    """It says whether the other end has closed, even if not all that it sent has been read."""
    poll = select.poll()
    poll.register(end, select.POLLHUP)
    return lambda: bool(poll.poll(0))


class Wire:
    """It gives each line to `on_line` as that comes. Any number of tasks may send."""

    def __init__(self, connection: socket.socket, on_line: Callable[[bytes], object]) -> None:
        connection.setblocking(False)
        self.socket = connection
        self.sockets: deque[socket.socket] = deque()
        """Each belongs to the next `stream.open` that has none."""
        self.ended = asyncio.Event()
        self.is_closed = closed_check(connection)
        self._on_line = on_line
        self._loop = asyncio.get_running_loop()
        self._unread = bytearray()
        self._sending = asyncio.Lock()
        self.resume()

    def pause(self) -> None:
        self._loop.remove_reader(self.socket)

    def resume(self) -> None:
        if not self.ended.is_set():
            self._loop.add_reader(self.socket, self._on_readable)

    def _on_readable(self) -> None:
        self._receive()
        # If the other end has closed with bytes unread, uvloop does not call again.
        while not self.ended.is_set() and self.is_closed():
            self._receive()

    def _receive(self) -> None:
        try:
            more, control, _, _ = self.socket.recvmsg(_READ_BYTES, _ONE_FD_BYTES, socket.MSG_CMSG_CLOEXEC)
        except BlockingIOError:
            return
        except OSError:
            more, control = b"", []
        for _, _, fd in control:
            self.sockets.append(socket.socket(fileno=int.from_bytes(fd, sys.byteorder)))
            self.sockets[-1].setblocking(False)
        self._unread += more
        if b"\n" in more:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                self._on_line(bytes(line))
        elif not more:
            self.pause()
            self.ended.set()

    async def send(self, line: bytes, attached: socket.socket | None = None) -> None:
        """If the other end has gone, the reading is what finds that out."""
        async with self._sending:
            with suppress(OSError):
                while attached:
                    try:
                        line, attached = (
                            line[socket.send_fds(self.socket, [line], [attached.fileno()]) :],
                            None,
                        )
                    except BlockingIOError:
                        await asyncio.sleep(_FULL_SECONDS)
                await self._loop.sock_sendall(self.socket, line)
