"""Carries any number of calls to a node's agent through a Ray actor that has two threads.

Ray's own actors for asyncio hand each call from thread to thread, which costs half as much again as the call.
Here the thread that brings a call runs the event loop itself, until it has some outcome to take back. A call
that finds the loop running leaves its work there and returns at once.

Both ways it is pickled by hand, as Ray passes plain bytes much faster than objects.
"""

from __future__ import annotations

import asyncio
import itertools
import pickle
import threading
from collections.abc import Awaitable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Optional

import ray
import uvloop
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ._agent import NodeAgent

# A call's ticket, and then why it failed or what it returned.
Outcome = tuple[int, Optional[str], object]


class AgentError(Exception):
    """The agent raised an error, or its actor has gone."""


class AgentActor:
    """It must have no `async` method, or Ray would make it an actor for asyncio."""

    def __init__(self) -> None:
        self._agent = NodeAgent()
        self._loop = uvloop.new_event_loop()
        self._running = threading.Lock()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._outcomes: list[Outcome] = []

    def exchange(self, call: bytes) -> bytes:
        """With no call, it only waits for the outcomes of earlier ones."""
        if not self._running.acquire(blocking=False):
            if call:
                self._loop.call_soon_threadsafe(self._start, *pickle.loads(call))
            return pickle.dumps([])
        try:
            if call:
                self._start(*pickle.loads(call))
            self._loop.run_forever()
            outcomes, self._outcomes = self._outcomes, []
        finally:
            self._running.release()
        return pickle.dumps(outcomes)

    def _start(self, ticket: int, name: str, arguments: tuple[object, ...]) -> None:
        async def run() -> None:
            try:
                outcome: Outcome = (ticket, None, await getattr(self._agent, name)(*arguments))
            except Exception as error:
                outcome = (ticket, str(error), None)
            self._outcomes.append(outcome)
            del self._tasks[ticket]
            self._loop.stop()

        self._tasks[ticket] = self._loop.create_task(run())


class RemoteAgent:
    """The pool's end. While any call is unanswered, it keeps an exchange waiting in the actor."""

    def __init__(self, node: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._tickets = itertools.count()
        self._unanswered: dict[int, asyncio.Future[Any]] = {}
        self._exchanges = 0
        # It is never restarted, and no call of it is tried again, as that could run a command twice.
        self._actor: Any = (
            ray.remote(AgentActor)
            .options(
                num_cpus=0,
                max_concurrency=2,
                max_restarts=0,
                max_task_retries=0,
                enable_task_events=False,
                scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
            )
            .remote()
        )

    def ask(self, name: str, *arguments: object) -> Awaitable[Any]:
        """Calls the agent at once, whenever the answer is awaited."""
        ticket = next(self._tickets)
        self._exchange(pickle.dumps((ticket, name, arguments)))
        answer = self._unanswered[ticket] = self._loop.create_future()
        return answer

    def kill(self) -> None:
        ray.kill(self._actor)

    def _exchange(self, call: bytes) -> None:
        returned = self._actor.exchange.remote(call).future()
        self._exchanges += 1
        returned.add_done_callback(self._pass_to_loop)

    def _pass_to_loop(self, returned: Future[bytes]) -> None:
        with suppress(RuntimeError):  # The pool has been closed.
            self._loop.call_soon_threadsafe(self._on_return, returned)

    def _on_return(self, returned: Future[bytes]) -> None:
        self._exchanges -= 1
        try:
            outcomes = pickle.loads(returned.result())
        except RayError as error:
            outcomes = [(ticket, type(error).__name__, None) for ticket in self._unanswered]
        for ticket, failure, result in outcomes:
            answer = self._unanswered.pop(ticket, None)
            if answer is None or answer.cancelled():
                continue
            if failure is None:
                answer.set_result(result)
            else:
                answer.set_exception(AgentError(failure))
        if self._unanswered and not self._exchanges:
            self._exchange(b"")
