"""The lines between a pool's parts, on the event loop that they use."""

import asyncio
import socket

import uvloop
from support import TIMEOUT

from pinfold.pool._wire import Wire


def test_the_end_is_seen_when_the_other_side_leaves_bytes_unread():
    async def lines_up_to_the_end():
        ours, theirs = socket.socketpair()
        with ours:
            lines = []
            wire = Wire(ours, lines.append)
            await wire.send(b"never read\n")
            with theirs:
                theirs.sendall(b"x" * 70_000 + b"\nlast\n")
            await asyncio.wait_for(wire.ended.wait(), TIMEOUT)
            return lines

    assert uvloop.run(lines_up_to_the_end()) == [b"x" * 70_000, b"last"]
