"""Commands that are running, on this connection or detached from it, for asyncio."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any, overload

from ._calls import Chunks, Exchange, Session
from ._connection import CANCEL_SECONDS
from ._errors import CommandUnavailableError
from ._records import ExecResult, OutputChunk
from ._runner import Inbox

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._options import Content, FollowOptions, ReadOptions

# A read cannot wait without end, so `follow` asks again.
_FOLLOW_SECONDS = 3600


async def _control(exchange: Exchange, method: str, /, **params: Any) -> Any:
    try:
        control = Exchange(exchange.link, exchange.runner, method, {})
        return await control.run({"request": exchange.call.id, **params})
    except CommandUnavailableError:
        exchange.link.check_process()
        return {}  # A lost connection is for the command's own call to report.


async def _write_stdin(call: Callable[..., Awaitable[Any]], chunks: Chunks) -> bool:
    while chunk := await chunks.next():
        if not (await call("exec.stdin", base64=b64encode(chunk).decode())).get("written"):
            return False
    return True


async def feed_stdin(exchange: Exchange, chunks: Chunks) -> None:
    call = functools.partial(_control, exchange)
    if await _write_stdin(call, chunks):
        await call("exec.stdin", eof=True)


class Controls(ABC):
    """What can be done to a command, detached or not."""

    _session: Session

    @abstractmethod
    async def _call(self, method: str, /, **params: Any) -> Any:
        """Adds the parameter that names the command."""

    async def write_stdin(self, data: Content) -> bool:
        """Needs `stdin_open`. Returns once its pipe has taken the data; False if it has stopped reading."""
        return await _write_stdin(self._call, Chunks(data, self._session.runner))

    async def close_stdin(self) -> None:
        await self._call("exec.stdin", eof=True)

    async def signal(self, signal: int | str) -> bool:
        """Sends "INT" or 2 to its process group, or its terminal's foreground one.

        Returns False if the command is not running.
        """
        return bool((await self._call("exec.signal", signal=signal)).get("sent"))

    async def resize(self, rows: int, columns: int) -> None:
        """Needs `tty`."""
        await self._call("exec.resize", rows=rows, columns=columns)


class AsyncExecution(Controls):
    """A command from `start`. Leaving an `async with` cancels it if it is still running."""

    def __init__(
        self, session: Session, exchange: Exchange, feed: Callable[[], Awaitable[None]] | None
    ) -> None:
        self._session = session  # Its connection must last as long as this.
        self._exchange = exchange
        self._outcome: ExecResult | BaseException | None = None
        self._waiters: list[Inbox] = []
        exchange.runner.spawn(lambda: self._finish(feed))

    async def _finish(self, feed: Callable[[], Awaitable[None]] | None) -> None:
        try:
            self._outcome = ExecResult(await self._exchange.finish(feed))
        except BaseException as error:
            self._outcome = error
        for waiter in list(self._waiters):
            waiter.put(True)

    async def _await_outcome(self, timeout: float | None = None) -> None:
        waiter = self._exchange.runner.inbox()
        self._waiters.append(waiter)
        try:
            if self._outcome is None:
                self._exchange.link.check_process()
                await waiter.get(timeout)
        finally:
            self._waiters.remove(waiter)

    async def wait(self) -> ExecResult:
        """Returns the result. If the wait is interrupted or cancelled, so is the command."""
        try:
            await self._await_outcome()
        except GeneratorExit:
            raise
        except BaseException:
            await self._end()
            raise
        assert self._outcome is not None
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome

    async def cancel(self) -> None:
        """Asks for the command to be ended. `wait` then gives its output so far."""
        self._exchange.link.cancel(self._exchange.call)

    async def _call(self, method: str, /, **params: Any) -> Any:
        return await _control(self._exchange, method, **params)

    async def _end(self) -> None:
        if self._outcome is None and not self._exchange.link.inherited:
            await self.cancel()
            await self._await_outcome(CANCEL_SECONDS)

    async def __aenter__(self) -> AsyncExecution:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._end()


class AsyncDetached(Controls):
    """This is `Detached` for asyncio. Cancelling a task that waits or reads leaves it running."""

    def __init__(self, session: Session, id: str) -> None:
        self._session = session._replace(sandbox=None)
        self._id = id

    @property
    def id(self) -> str:
        return self._id

    async def _call(self, method: str, /, **params: Any) -> Any:
        return await self._session.call(method, execution=self._id, **params)

    async def read(self, **options: Unpack[ReadOptions]) -> OutputChunk:
        """Returns what a stream has from `offset` on. If there is none yet, waits up to `wait_seconds`."""
        return OutputChunk(await self._call("exec.read", **options))

    async def follow(self, **options: Unpack[FollowOptions]) -> AsyncIterator[OutputChunk]:
        """Yields each piece of a stream as it comes, until the command has ended."""
        while True:
            chunk = await self.read(wait_seconds=_FOLLOW_SECONDS, **options)
            if chunk.next_offset > chunk.offset:
                yield chunk
            if chunk.eof:
                return
            options["offset"] = chunk.next_offset

    @overload
    async def wait(self, wait_seconds: None = None) -> ExecResult: ...

    @overload
    async def wait(self, wait_seconds: float) -> ExecResult | None: ...

    async def wait(self, wait_seconds: float | None = None) -> ExecResult | None:
        """Returns the result, or None if it is still running after that long."""
        result = (await self._call("exec.wait", wait_seconds=wait_seconds))["result"]
        return None if result is None else ExecResult(result)

    async def cancel(self) -> None:
        """Asks for the command to be ended. `wait` then gives its output so far."""
        await self._call("cancel")
