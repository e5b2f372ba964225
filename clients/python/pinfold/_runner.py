"""The one difference between the blocking and the asyncio client: how they wait.

Everything else is written once, as coroutines that await only a `Runner`. With `Blocking` those never
suspend, so `drive` runs them with no event loop.
"""

from __future__ import annotations

import contextvars
import queue
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, Protocol, TypeVar, cast

T = TypeVar("T")

# A signal that comes just before a wait, or goes to another thread, is not handled until that wait ends.
_SLICE_SECONDS = 0.2


class Inbox(Protocol):
    def put(self, item: Any) -> None:
        """Any thread may call this."""

    async def get(self, timeout: float | None = None) -> Any:
        """Returns None if the time runs out."""


class Runner(Protocol):
    def inbox(self) -> Inbox: ...

    def spawn(self, work: Callable[[], Coroutine[Any, Any, None]]) -> Callable[[], object]:
        """Runs it beside the caller. Returns what cancels it, as far as that can be done."""

    async def offload(self, function: Callable[[], T]) -> T:
        """Calls a function that may block."""

    async def resolve(self, value: Any) -> Any:
        """Awaits what a caller's function returned, if that can be awaited."""

    def holds_up_a_loop(self) -> bool:
        """Returns whether waiting here keeps an event loop from running."""


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return cast("T", stop.value)
    raise AssertionError("a blocking call was suspended")


def start_thread(function: Callable[[], object]) -> None:
    """It is a daemon thread, so that a tool which never returns cannot keep the program from ending."""
    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=[function], name="pinfold-worker", daemon=True).start()


class _BlockingInbox:
    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def put(self, item: Any) -> None:
        self._queue.put(item)

    async def get(self, timeout: float | None = None) -> Any:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while (left := deadline - time.monotonic()) > 0:
            with suppress(queue.Empty):
                return self._queue.get(timeout=min(left, _SLICE_SECONDS))
        return None


class Blocking:
    def inbox(self) -> Inbox:
        return _BlockingInbox()

    def spawn(self, work: Callable[[], Coroutine[Any, Any, None]]) -> Callable[[], object]:
        start_thread(lambda: drive(work()))
        return lambda: None

    async def offload(self, function: Callable[[], T]) -> T:
        return function()

    async def resolve(self, value: Any) -> Any:
        if not isinstance(value, Awaitable):
            return value
        import asyncio

        async def awaited() -> Any:
            return await value

        return asyncio.run(awaited())

    def holds_up_a_loop(self) -> bool:
        get_loop = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
        return bool(get_loop and get_loop())


def asyncio_runner() -> Runner:
    from ._runner_asyncio import Asyncio  # Importing asyncio takes longer than running a command.

    return Asyncio()
