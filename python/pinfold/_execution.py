"""A command that is running, and its stdin."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from ._chunks import Chunks
from ._errors import CommandUnavailableError
from ._exchange import CANCEL_SECONDS, Exchange
from ._records import ExecResult
from ._runner import Inbox
from ._session import Session

if TYPE_CHECKING:
    from ._options import Content


async def _send_stdin(exchange: Exchange, **params: Any) -> bool:
    try:
        chunk = Exchange(exchange.link, exchange.runner, "exec.stdin", {})
        return bool((await chunk.run({"request": exchange.call.id, **params}))["written"])
    except CommandUnavailableError:
        exchange.link.check_process()
        return False  # A lost connection is for the command's own call to report.


async def _write_stdin(exchange: Exchange, chunks: Chunks) -> bool:
    while chunk := await chunks.next():
        if not await _send_stdin(exchange, base64=chunk):
            return False
    return True


async def feed_stdin(exchange: Exchange, chunks: Chunks) -> None:
    if await _write_stdin(exchange, chunks):
        await _send_stdin(exchange, eof=True)


class AsyncExecution:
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

    async def write_stdin(self, data: Content) -> bool:
        """Needs `stdin_open`. Returns once its pipe has taken the data; False if it has stopped reading."""
        return await _write_stdin(self._exchange, Chunks(data, self._exchange.runner))

    async def close_stdin(self) -> None:
        await _send_stdin(self._exchange, eof=True)

    async def _end(self) -> None:
        if self._outcome is None and not self._exchange.link.inherited:
            await self.cancel()
            await self._await_outcome(CANCEL_SECONDS)

    async def __aenter__(self) -> AsyncExecution:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._end()
