"""The agent that a pool has on each node. It only carries messages to and from that node's daemon."""

from __future__ import annotations

import asyncio
import json
import re
import socket
from contextlib import suppress
from typing import Any, Optional, Union

from .._dial import Dialler
from ._wire import Wire

CallId = Union[int, str]
# What a daemon has said about a call: the lines of its notifications and questions, and then its reply's.
Said = tuple[list[bytes], Optional[bytes]]
# Most lines are the result of a client's call, and are passed on without being parsed.
_RESULT_START = re.compile(rb'\{"id":(\d+),"jsonrpc":"2.0","result":')
_MAX_BACKLOG_BYTES = 8 << 20
_PIECE_BYTES = 1 << 20


class _Inbox:
    def __init__(self) -> None:
        self.lines: list[bytes] = []
        self.size = 0
        self.reply: bytes | None = None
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
        start = _RESULT_START.match(line)
        message: Any = {"id": int(start[1])} if start else json.loads(line)
        id = message["params"].get("request") if "method" in message else message.get("id")
        if message.get("method") == "stream.open":
            self._streams[id] = self._wire.sockets.popleft()
        if inbox := self._inboxes.get(id):
            if "method" in message:
                inbox.lines.append(line)
            else:
                inbox.reply = line
            inbox.size += len(line)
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

    async def send(self, number: int, id: CallId | None, line: bytes) -> Said | None:
        """For a call, it goes on as `more` does. It returns None if the daemon had gone already.

        The lines are numbered because Ray does not promise an order.
        """
        if number != self._sent:
            await self._turns.setdefault(number, asyncio.Event()).wait()
        had_gone = self._wire.is_closed()  # The loop does not run between calls, so it may not know.
        if id is not None:
            self._inboxes[id] = _Inbox()
        await self._wire.send(line)
        self._sent += 1
        if following := self._turns.pop(self._sent, None):
            following.set()
        if had_gone:
            return None
        return ([], None) if id is None else await self.more(id)

    async def more(self, id: CallId) -> Said:
        """Waits for the daemon's next lines about a call."""
        inbox = self._inboxes[id]
        if not inbox.size and self._loss is None:
            inbox.filled.clear()
            await inbox.filled.wait()
        if not inbox.size:
            raise ConnectionError(self._loss)
        lines, inbox.lines, inbox.size = inbox.lines, [], 0
        if id in self._behind:
            self._behind.remove(id)
            if not self._behind:
                self._wire.resume()
        if inbox.reply:
            del self._inboxes[id]
        return lines, inbox.reply

    async def read_stream(self, id: CallId) -> bytes:
        """Returns no bytes at its end."""
        with suppress(OSError, KeyError):
            return await asyncio.get_running_loop().sock_recv(self._streams[id], _PIECE_BYTES)
        return b""

    async def read_whole_piece(self, id: CallId) -> bytes:
        """For a copy, where nobody waits for the first bytes, and a call for each few would take minutes."""
        piece = bytearray()
        while len(piece) < _PIECE_BYTES and (more := await self.read_stream(id)):
            piece += more
        return bytes(piece)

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
