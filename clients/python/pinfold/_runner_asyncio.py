"""Waiting on whichever asyncio loop is running."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar, cast

from ._runner import Inbox, start_thread

T = TypeVar("T")

# A loop holds its tasks only weakly.
_tasks: set[asyncio.Task[None]] = set()


class _AsyncioInbox:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._queue: asyncio.Queue[Any] = asyncio.Queue()

    def put(self, item: Any) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            self._loop.call_soon_threadsafe(self._queue.put_nowait, item)

    async def get(self, timeout: float | None = None) -> Any:
        if timeout is None:
            if not self._queue.empty():
                await asyncio.sleep(0)  # Otherwise a flood of output would starve the other tasks.
            return await self._queue.get()
        try:
            return await asyncio.wait_for(self._queue.get(), timeout)
        except asyncio.TimeoutError:
            return None


class Asyncio:
    def inbox(self) -> Inbox:
        return _AsyncioInbox()

    def spawn(self, work: Callable[[], Coroutine[Any, Any, None]]) -> Callable[[], object]:
        task = asyncio.create_task(work())
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)
        return task.cancel

    async def offload(self, function: Callable[[], T]) -> T:
        """The loop's executor is not used: it has few threads, and is waited for when the loop closes."""
        inbox = self.inbox()

        def work() -> None:
            try:
                inbox.put((function(), None))
            except BaseException as error:
                inbox.put((None, error))

        start_thread(work)
        value, error = await inbox.get()
        if error is not None:
            raise error
        return cast("T", value)

    async def resolve(self, value: Any) -> Any:
        return await value if isinstance(value, Awaitable) else value

    def holds_up_a_loop(self) -> bool:
        return False
