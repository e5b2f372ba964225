"""A lasting sandbox, for asyncio. _blocking.py makes the other from it."""

from __future__ import annotations

import os
from collections.abc import Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ._chunks import Chunks
from ._commands import Commands
from ._connection import shared
from ._detached import AsyncDetached
from ._errors import Error, InvalidRequestError, NotFoundError
from ._records import Artifact, SandboxInfo
from ._runner import asyncio_runner
from ._session import Session

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._client import AsyncClient
    from ._options import (
        ApprovalOptions,
        BorrowOptions,
        Command,
        Content,
        DetachOptions,
        SandboxOptions,
        StrPath,
    )


async def create(session: Session, options: SandboxOptions) -> AsyncSandbox:
    session = session.with_callbacks(options)
    info = SandboxInfo(await session.call("sandbox.create", **options))
    sandbox = AsyncSandbox._of(session._replace(sandbox=info.sandbox, backend=info.backend))
    sandbox._tie_on_entry = options.get("close_on_disconnect") is None
    return sandbox


async def attach(session: Session, id: str, options: ApprovalOptions) -> AsyncSandbox:
    info = await _describe(session, id)
    backend = info.backend if info else None
    return AsyncSandbox._of(session.with_callbacks(options)._replace(sandbox=id, backend=backend))


async def _describe(session: Session, id: str) -> SandboxInfo | None:
    listed = await session._replace(sandbox=None).call("sandbox.list")
    return next((SandboxInfo(each) for each in listed["sandboxes"] if each["sandbox"] == id), None)


def _session_of(client: AsyncClient | None) -> Session:
    return client._session if client else Session(shared, asyncio_runner())


class AsyncSandbox(Commands):
    """As `Sandbox`, for asyncio. It is made by `async with AsyncSandbox(…)` or `await AsyncSandbox(…)`.

    In an `async with`, `close_on_disconnect` is true unless it is given.
    """

    _tie_on_entry = False

    def __init__(self, *, client: AsyncClient | None = None, **options: Unpack[SandboxOptions]) -> None:
        self._to_create = (_session_of(client), options)
        self._pid = os.getpid()

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            # Without a session of its own, a command would get a fresh sandbox that lacks these options.
            if name == "_session":
                raise InvalidRequestError("the sandbox is not made yet: use `async with` or `await`")
            raise AttributeError(f"'AsyncSandbox' object has no attribute {name!r}")

    @classmethod
    def _of(cls, session: Session) -> AsyncSandbox:
        sandbox = cls.__new__(cls)
        sandbox._session = session
        sandbox._pid = os.getpid()
        return sandbox

    @staticmethod
    async def attach(
        id: str, *, client: AsyncClient | None = None, **options: Unpack[ApprovalOptions]
    ) -> AsyncSandbox:
        """A sandbox or a handle that exists. A wrong id shows at its first use."""
        return await attach(_session_of(client), id, options)

    @property
    def id(self) -> str:
        assert self._session.sandbox is not None
        return self._session.sandbox

    async def info(self) -> SandboxInfo:
        """Its state and limits as they are now. A borrowed handle has none."""
        info = await _describe(self._session, self.id)
        if info is None:
            raise NotFoundError(f"no sandbox {self.id}: it is closed, or is a borrowed handle")
        return info

    async def detach(self, command: Command = None, **options: Unpack[DetachOptions]) -> AsyncDetached:
        """As `exec`, but returns once the command has started, which then outlives this connection."""
        exchange, params, _ = await self._prepare_exec(command, options, detach=True)
        return AsyncDetached(self._session, (await exchange.run(params))["id"])

    async def read_file(self, path: StrPath, *, offset: int = 0, max_bytes: int | None = None) -> bytes:
        """A relative path starts at the workspace. A failure has `errno` and `os_error`."""
        return await self._session.read("file.read", offset, max_bytes, path=path)

    async def write_file(
        self, path: StrPath, data: Content, *, append: bool = False, mode: int | None = None
    ) -> None:
        """Writes text, bytes or what a binary file holds, all or nothing, and makes missing parents."""
        chunks = Chunks(data, self._session.runner)
        upload = {"sandbox": self.id, "path": path, "upload": os.urandom(8).hex()}
        link = self._session.connection.link()
        try:
            chunk, offset = await chunks.next(), 0
            while True:
                following = await chunks.next() if chunk else ""
                where = {"append": True} if append and offset == 0 else {"offset": offset}
                ending = {"more": True} if following else {"mode": mode}
                reply = await self._session.call("file.write", base64=chunk, **upload, **where, **ending)
                if not following:
                    return
                chunk, offset = following, reply["file_bytes"]
        except BaseException:
            with suppress(Error):  # If the connection is gone, so are the chunks.
                link.send({"method": "file.write", "params": {**upload, "abort": True}})
            raise

    async def publish_artifact(
        self, path: StrPath, *, name: str | None = None, media_type: str | None = None
    ) -> Artifact:
        """Copies a file of the workspace to the daemon's store, where it outlasts the sandbox."""
        return Artifact(
            await self._session.call("artifact.publish", path=path, name=name, media_type=media_type)
        )

    async def borrow(self, **options: Unpack[BorrowOptions]) -> AsyncSandbox:
        """A narrower handle, for a child agent. Closing it leaves this sandbox open."""
        handle = await self._session.call("sandbox.borrow", **options)
        return self._of(self._session._replace(sandbox=handle["sandbox"]))

    async def stop(self, *, generation: int | None = None) -> SandboxInfo:
        """Kills every process, and keeps the files. The next command restarts it."""
        return SandboxInfo(await self._session.call("sandbox.stop", generation=generation))

    async def close(self) -> None:
        """Kills every process, and removes all but a host workspace and published artifacts."""
        await self._session.call("sandbox.close")

    def __await__(self) -> Generator[Any, None, AsyncSandbox]:
        return self._make(close_on_disconnect=None).__await__()

    async def __aenter__(self) -> AsyncSandbox:
        if self._tie_on_entry and os.getpid() == self._pid:
            try:
                await self._session.call("sandbox.tie")
            except BaseException as error:
                await self.__aexit__(type(error), error, None)  # Which the `with` will not call.
                raise
        return await self._make(close_on_disconnect=True)

    async def _make(self, close_on_disconnect: bool | None) -> AsyncSandbox:
        if "_session" not in vars(self):
            session, options = self._to_create
            if options.get("close_on_disconnect") is None:
                options["close_on_disconnect"] = close_on_disconnect
            made = await create(session, options)
            self._session, self._tie_on_entry = made._session, made._tie_on_entry
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if os.getpid() != self._pid:
            return  # A forked child that exits through the `with` must not close its parent's sandbox.
        try:
            await self.close()
        except Error:
            if error is None:  # Else the first cause wins.
                raise
