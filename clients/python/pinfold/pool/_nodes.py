"""The pool's side of each node: starting its actor, calling its daemon, and noticing that it has gone."""

from __future__ import annotations

import asyncio
import itertools
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import ray

from .._errors import CommandUnavailableError, Error, read_error
from .._runner import asyncio_runner
from ._agent import CallId, Said
from ._exchange import AgentError, RemoteAgent
from ._wire import Message, line_of

_CLOSE_SECONDS = 30
_own_ids = (f"pool-{number}" for number in itertools.count())


class NodeLostError(CommandUnavailableError):
    pass


class NotSentError(NodeLostError):
    """The node's daemon had gone before the call, which can therefore be made again."""


def result_in(line: bytes) -> Any:
    """Raises the error of a reply that has one."""
    reply = json.loads(line)
    if "error" in reply:
        raise read_error(reply["error"])
    return reply["result"]


async def ask_living_nodes() -> dict[str, dict[str, float]]:
    """The resources of each node that can run anything, by its id."""
    # Unlike the loop's executor, this still works when a pool is closed as the program ends.
    nodes: list[Any] = await asyncio_runner().offload(ray.nodes)
    return {
        node["NodeID"]: node["Resources"] for node in nodes if node["Alive"] and node["Resources"].get("CPU")
    }


class Node:
    def __init__(self, id: str, on_loss: Callable[[Node], None]) -> None:
        self.id = id
        self._on_loss = on_loss
        self._numbers = itertools.count()
        self.is_lost = False
        self._agent = RemoteAgent(id)

    def ask(self, name: str, *arguments: object) -> Awaitable[Any]:
        """Calls the agent at once, whenever the answer is awaited."""
        return self._outcome(self._agent.ask(name, *arguments))

    async def _outcome(self, answer: Awaitable[Any]) -> Any:
        try:
            return await answer
        except AgentError as error:
            self.give_up()
            raise NodeLostError(f"the node {self.id[:12]} is lost: {error}") from None

    def give_up(self) -> None:
        if not self.is_lost:
            self.is_lost = True
            self._agent.kill()  # If it lives on, this closes its connection, which ends its commands.
            self._on_loss(self)

    def send(self, line: bytes, id: CallId | None = None) -> Awaitable[Said]:
        """Lines reach the daemon in the order of these calls. Only one that is a call has an `id`."""
        return self._if_sent(self.ask("send", next(self._numbers), id, line))

    async def _if_sent(self, sending: Awaitable[Said | None]) -> Said:
        if (said := await sending) is None:
            self.give_up()
            raise NotSentError(f"the node {self.id[:12]} is lost: its daemon has gone")
        return said

    async def follow(
        self, id: CallId, first: Awaitable[Said], on_message: Callable[[Message], Awaitable[None]]
    ) -> bytes:
        """Hands over all that the daemon says about a call that was sent. Returns the line of its reply."""
        lines, reply = await first
        while True:
            for line in lines:
                await on_message(json.loads(line))
            if reply:
                return reply
            lines, reply = await self.ask("more", id)

    async def call(
        self, method: str, params: Message | None = None, on_stream: Callable[[CallId], object] | None = None
    ) -> Any:
        """A call of the pool's own. Nobody is there to approve it."""
        id = next(_own_ids)

        async def on_message(message: Message) -> None:
            if message["method"] == "stream.open" and on_stream:
                on_stream(id)
            elif message["method"] == "approval.request":
                await self.send(line_of({"id": message["id"], "result": {"decision": "reject"}}))

        first = self.send(line_of({"id": id, "method": method, "params": params or {}}), id)
        return result_in(await self.follow(id, first, on_message))

    async def close(self) -> None:
        with suppress(Error, asyncio.TimeoutError):
            await asyncio.wait_for(self.ask("close"), _CLOSE_SECONDS)
        self._agent.kill()


class Nodes:
    """A node's actor is started when it is first needed, and anew after its daemon or the actor has gone."""

    def __init__(self, where: dict[str, Any], on_loss: Callable[[str], None]) -> None:
        self._where = where
        self._on_loss = on_loss
        self._choices: dict[str, dict[str, object]] = {}
        self._opening: dict[str, asyncio.Task[Node]] = {}

    def _forget(self, node: Node) -> None:
        self._opening.pop(node.id, None)
        self._on_loss(node.id)

    async def _open(self, id: str) -> Node:
        if id not in await ask_living_nodes():
            del self._opening[id]
            raise NodeLostError(f"the node {id[:12]} is lost")
        node = Node(id, self._forget)
        # A daemon that is restarting must not be swapped for a private one, which has no policy.
        self._choices[id] = await node.ask("open", {**self._where, **self._choices.get(id, {})})
        await node.call("server.info")
        return node

    async def get(self, id: str) -> Node:
        """If this raises, nothing has been sent to that node."""
        task = self._opening.get(id)
        if task is None:
            task = self._opening[id] = asyncio.create_task(self._open(id))
        return task.result() if task.done() else await asyncio.shield(task)

    async def any(self) -> Node:
        failure: Error = CommandUnavailableError("no node of the Ray cluster has a CPU")
        for id in list(self._opening) + list(await ask_living_nodes()):
            try:
                node = await self.get(id)
                await node.call("server.info")
            except NodeLostError as error:
                failure = error
            else:
                return node
        raise failure

    async def call_all(self, method: str, params: Message | None = None) -> dict[str, Any]:
        """Each node's result or refusal, by its id. A node that is lost is left out."""

        async def call_one(id: str) -> Any:
            try:
                with suppress(NotSentError):
                    return await (await self.get(id)).call(method, params)
                return await (await self.get(id)).call(method, params)
            except Error as error:
                return error

        opened = [task.result() for task in self._opening.values() if task.done() and not task.exception()]
        ids = list(await ask_living_nodes())
        for node in opened:
            if node.id not in ids:
                node.give_up()
        outcomes = zip(ids, await asyncio.gather(*map(call_one, ids)))
        return {id: outcome for id, outcome in outcomes if not isinstance(outcome, NodeLostError)}

    async def ask_all(self, method: str, params: Message | None = None) -> dict[str, Any]:
        """As `call_all`, but any node's refusal is raised."""
        outcomes = await self.call_all(method, params)
        for outcome in outcomes.values():
            if isinstance(outcome, Error):
                raise outcome
        return outcomes

    async def close(self) -> None:
        opened = await asyncio.gather(*self._opening.values(), return_exceptions=True)
        await asyncio.gather(*(node.close() for node in opened if isinstance(node, Node)))
