"""A command that outlives the connection, for asyncio. _blocking.py makes the other from it."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, overload

from ._execution import Controls
from ._records import ExecResult, OutputChunk
from ._session import Session

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._options import FollowOptions, ReadOptions

# A read cannot wait without end, so `follow` asks again.
_FOLLOW_SECONDS = 3600


class AsyncDetached(Controls):
    """As `Detached`, for asyncio. Cancelling a task that waits or reads leaves the command running."""

    def __init__(self, session: Session, id: str) -> None:
        self._session = session._replace(sandbox=None)
        self._id = id

    @property
    def id(self) -> str:
        return self._id

    async def _call(self, method: str, /, **params: Any) -> Any:
        return await self._session.call(method, execution=self._id, **params)

    async def read(self, **options: Unpack[ReadOptions]) -> OutputChunk:
        """What a stream has from `offset` on. If that is nothing yet, it waits up to `wait_seconds`."""
        return OutputChunk(await self._call("exec.read", **options))

    async def follow(self, **options: Unpack[FollowOptions]) -> AsyncIterator[OutputChunk]:
        """Each piece of a stream as it comes, until the command has ended."""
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
        """The result, or None if it is still running after that long."""
        result = (await self._call("exec.wait", wait_seconds=wait_seconds))["result"]
        return None if result is None else ExecResult(result)

    async def cancel(self) -> None:
        """Asks for the command to be ended. `wait` then gives its output so far."""
        await self._call("cancel")
