"""Carries a stream's bytes: between the client and a node, or from one node to another."""

from __future__ import annotations

import asyncio
import socket
from contextlib import suppress
from typing import Any

from .._errors import Error
from ._agent import CallId
from ._nodes import Node
from ._wire import Message, closed_check

_PIECE_BYTES = 1 << 20


async def carry(end: socket.socket, node: Node, id: CallId) -> None:
    """`end` is the router's end of the socket that the client has."""
    loop = asyncio.get_running_loop()
    end.setblocking(False)

    async def to_node() -> None:
        with suppress(OSError, Error):
            while piece := await loop.sock_recv(end, _PIECE_BYTES):
                if not await node.ask("write_stream", id, piece):
                    end.shutdown(socket.SHUT_RD)
                    return
            # A client that only ends its writing wants the transfer done. One that closes has abandoned it.
            is_closed = closed_check(end)
            if not is_closed():
                await node.ask("write_stream", id, b"")
                return
        await abandon()

    async def to_client() -> None:
        with suppress(OSError, Error):
            while piece := await node.ask("read_stream", id):
                await loop.sock_sendall(end, piece)
            end.shutdown(socket.SHUT_WR)
            return
        await abandon()

    async def abandon() -> None:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
        with suppress(Error):
            await node.ask("abandon_stream", id)

    with end, suppress(Error):
        await asyncio.gather(to_node(), to_client())
        await node.ask("close_stream", id)


class _OwnStream:
    """A call of the pool's own that has a stream."""

    def __init__(self, node: Node, method: str, params: Message) -> None:
        self.node = node
        self._opened: asyncio.Future[CallId] = asyncio.get_running_loop().create_future()
        self.reply = asyncio.create_task(
            node.call(method, {**params, "stream": True}, self._opened.set_result)
        )

    async def id(self) -> CallId:
        await asyncio.wait([self._opened, self.reply], return_when=asyncio.FIRST_COMPLETED)
        if not self._opened.done():
            await self.reply
        return self._opened.result()

    async def close(self) -> None:
        with suppress(Error):
            await self.node.ask("close_stream", await self.id())
            await self.reply


async def copy(source: Node, reading: tuple[str, Message], target: Node, writing: tuple[str, Message]) -> Any:
    """Returns the target's result. It is told that the bytes are whole only once the source has said so."""
    reader, writer = _OwnStream(source, *reading), _OwnStream(target, *writing)
    try:
        from_id, to_id = await reader.id(), await writer.id()
        while piece := await source.ask("read_whole_piece", from_id):
            if not await target.ask("write_stream", to_id, piece):
                return await writer.reply
        await reader.reply
        await target.ask("write_stream", to_id, b"")
        return await writer.reply
    finally:
        await asyncio.gather(reader.close(), writer.close())
