"""The agent that a pool has on each node. It only carries messages to and from that node's daemon."""

from __future__ import annotations

import asyncio
import json
import socket
from contextlib import suppress
from typing import Any, Union

from .._dial import Dialler
from ._wire import Wire, is_closed

CallId = Union[int, str]
_MAX_BACKLOG_BYTES = 8 << 20
_PIECE_BYTES = 1 << 20


class _Inbox:
    def __init__(self) -> None:
        self.lines: list[bytes] = []
        self.size = 0
        self.has_reply = False
        self.filled = asyncio.Event()


class NodeAgent:
    """Once its daemon has gone, each call in flight raises `ConnectionError`. It never connects again."""

    async def open(self, where: dict[str, Any]) -> dict[str, object]:
        """Returns the options that lead to the same daemon again."""
        dialler = Dialler(**where)
        connection, self._daemon = dialler.dial()
        self._wire = Wire(connection, self._on_line)
        self._inboxes: dict[CallId, _Inbox] = {}
        self._streams: dict[CallId, socket.socket] = {}
        self._sent = 0
        self._turns: dict[int, asyncio.Event] = {}
        self._behind: set[CallId] = set()
        self._refusal = "its daemon closed the connection"
        self._loss: str | None = None
        self._ending = asyncio.create_task(self._await_end())
        return dialler.choice

    def _on_line(self, line: bytes) -> None:
        message = json.loads(line)
        id = message["params"].get("request") if "method" in message else message.get("id")
        if message.get("method") == "stream.open":
            self._streams[id] = self._wire.sockets.popleft()
        if inbox := self._inboxes.get(id):
            inbox.lines.append(line)
            inbox.size += len(line)
            inbox.has_reply = "method" not in message
            inbox.filled.set()
            if inbox.size > _MAX_BACKLOG_BYTES:  # The daemon then holds the output back.
                self._behind.add(id)
                self._wire.pause()
        elif "error" in message and id is None:
            self._refusal = message["error"]["message"]

    async def _await_end(self) -> None:
        await self._wire.ended.wait()
        said = await asyncio.to_thread(self._daemon.final_stderr) if self._daemon else None
        self._loss = f"its private daemon ended: {said}" if said else self._refusal
        for inbox in self._inboxes.values():
            inbox.filled.set()

    async def send(self, number: int, id: CallId | None, line: bytes) -> bytes | None:
        """For a call, it goes on as `more` does. It returns None if the daemon had gone already.

        The lines are numbered because Ray does not promise an order.
        """
        if number != self._sent:
            await self._turns.setdefault(number, asyncio.Event()).wait()
        had_gone = is_closed(self._wire.socket)  # The loop does not run between calls, so it may not know.
        if id is not None:
            self._inboxes[id] = _Inbox()
        await self._wire.send(line)
        self._sent += 1
        if following := self._turns.pop(self._sent, None):
            following.set()
        if had_gone:
            return None
        return b"" if id is None else await self.more(id)

    async def more(self, id: CallId) -> bytes:
        """Waits for the daemon's next lines about a call. Its reply is the last."""
        inbox = self._inboxes[id]
        if not inbox.lines and self._loss is None:
            inbox.filled.clear()
            await inbox.filled.wait()
        if not inbox.lines:
            raise ConnectionError(self._loss)
        lines, inbox.lines, inbox.size = inbox.lines, [], 0
        if id in self._behind:
            self._behind.remove(id)
            if not self._behind:
                self._wire.resume()
        if inbox.has_reply:
            del self._inboxes[id]
        return b"\n".join(lines)

    async def read_stream(self, id: CallId) -> bytes:
        """Returns no bytes at its end."""
        with suppress(OSError, KeyError):
            return await asyncio.get_running_loop().sock_recv(self._streams[id], _PIECE_BYTES)
        return b""

    async def write_stream(self, id: CallId, piece: bytes) -> bool:
        """No bytes end the writing. Returns whether the other end is still there."""
        with suppress(OSError, KeyError):
            if piece:
                await asyncio.get_running_loop().sock_sendall(self._streams[id], piece)
            else:
                self._streams[id].shutdown(socket.SHUT_WR)
            return True
        return False

    async def abandon_stream(self, id: CallId) -> None:
        """Whatever waits on it then returns."""
        with suppress(OSError, KeyError):
            self._streams[id].shutdown(socket.SHUT_RDWR)

    async def close_stream(self, id: CallId) -> None:
        """Nothing may be waiting on it."""
        if stream := self._streams.pop(id, None):
            stream.close()

    async def close(self) -> None:
        """Returns once a private daemon has ended."""
        self._inboxes.clear()
        self._wire.socket.shutdown(socket.SHUT_RDWR)
        self._wire.resume()
        await self._ending
