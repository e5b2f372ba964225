"""One call of the client's on its way to a node, with all that the daemon says or asks about it."""

from __future__ import annotations

import asyncio
import itertools
import socket
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from .._errors import CommandOutcomeUnknownError, Error, read_error
from ._agent import CallId
from ._nodes import Node, NodeLostError, NotSentError
from ._places import Reservation
from ._streams import carry
from ._wire import Message, Wire, line_of


class Call:
    def __init__(self, message: Message) -> None:
        self.id: CallId = message["id"]
        self.method: str = message["method"]
        self.params: Message = message.get("params") or {}
        self.node: Node | None = None
        self.settled = asyncio.Event()
        """It has been sent to its node, or never will be."""
        self.placing: asyncio.Task[Any] | None = None
        """Cancelling this gives the call up while it waits for room."""
        self.is_cancelled = False
        self.reservation: Reservation | None = None
        """That of a fresh command, unless it has lent it."""
        self.open_tool_calls: set[int] = set()


class Relay:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._questions: dict[int, tuple[Call, Node, CallId]] = {}
        self._question_ids = itertools.count()
        self.tasks: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    async def forward(self, call: Call, node: Node, **changed: object) -> Any:
        """Returns the result. It is sent once, whatever happens."""
        if call.is_cancelled:
            raise cancelled_error()
        first = node.send({"id": call.id, "method": call.method, "params": {**call.params, **changed}})
        call.node = node
        call.settled.set()
        message: Message = {}
        asked = []
        try:
            async for message in node.follow(call.id, first):
                if message.get("method") == "stream.open":
                    ours, theirs = socket.socketpair()
                    self.spawn(carry(ours, node, call.id))
                    with theirs:
                        await self._wire.send(line_of(message), theirs)
                elif "method" in message and "id" in message:
                    # Each daemon numbers its own questions.
                    asked.append(next(self._question_ids))
                    self._questions[asked[-1]] = (call, node, message["id"])
                    if message["method"] == "tool.call":
                        call.open_tool_calls.add(asked[-1])
                    await self._wire.send(line_of({**message, "id": asked[-1]}))
                elif "method" in message:
                    await self._wire.send(line_of(message))
        except NotSentError:
            call.node = None
            call.settled.clear()
            raise
        except NodeLostError as error:
            if call.method in ("exec", "codeact.run"):
                raise CommandOutcomeUnknownError(f"{error}; the command may or may not have run") from None
            raise
        finally:
            for id in asked:
                self._questions.pop(id, None)
        if "error" in message:
            raise read_error(message["error"])
        return message["result"]

    async def answer(self, message: Message) -> None:
        """Passes on the client's answer to a daemon's question."""
        if question := self._questions.pop(message["id"], None):
            call, node, id = question
            call.open_tool_calls.discard(message["id"])
            with suppress(NodeLostError):
                await node.send({**message, "id": id})


def cancelled_error() -> Error:
    return Error("the call was cancelled before it had a node", {"error_code": "COMMAND_CANCELLED"})
