"""One call of the client's on its way to a node, with all that the daemon says or asks about it."""

from __future__ import annotations

import asyncio
import itertools
import socket
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from .._errors import CommandOutcomeUnknownError, Error
from ._agent import CallId
from ._nodes import Node, NodeLostError, NotSentError, result_in
from ._places import Reservation
from ._streams import carry
from ._wire import Message, Wire, line_of


class Call:
    def __init__(self, message: Message, line: bytes) -> None:
        self._line = line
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

    def line_with(self, changed: Message) -> bytes:
        if not changed:
            return self._line + b"\n"
        return line_of({"id": self.id, "method": self.method, "params": {**self.params, **changed}})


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
        """As `pass_on`, for a result or an error that the pool needs to see."""
        return result_in(await self.pass_on(call, node, **changed))

    async def pass_on(self, call: Call, node: Node, **changed: object) -> bytes:
        """Returns the line of the reply. The call is sent once, whatever happens."""
        if call.is_cancelled:
            raise cancelled_error()
        first = node.send(call.line_with(changed), call.id)
        call.node = node
        call.settled.set()
        asked: list[int] = []

        async def on_message(message: Message) -> None:
            if message["method"] == "stream.open":
                ours, theirs = socket.socketpair()
                self.spawn(carry(ours, node, call.id))
                with theirs:
                    await self._wire.send(line_of(message), theirs)
            elif "id" in message:
                # Each daemon numbers its own questions.
                asked.append(next(self._question_ids))
                self._questions[asked[-1]] = (call, node, message["id"])
                if message["method"] == "tool.call":
                    call.open_tool_calls.add(asked[-1])
                await self._wire.send(line_of({**message, "id": asked[-1]}))
            else:
                await self._wire.send(line_of(message))

        try:
            return await node.follow(call.id, first, on_message)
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

    async def answer(self, message: Message) -> None:
        """Passes on the client's answer to a daemon's question."""
        if question := self._questions.pop(message["id"], None):
            call, node, id = question
            call.open_tool_calls.discard(message["id"])
            with suppress(NodeLostError):
                await node.send(line_of({**message, "id": id}))


def cancelled_error() -> Error:
    return Error("the call was cancelled before it had a node", {"error_code": "COMMAND_CANCELLED"})
