"""Watching a folder, by a small Python program that runs in the sandbox."""

from __future__ import annotations

import asyncio
import errno
import json
import os
import secrets
from http import HTTPStatus
from pathlib import Path

from .._errors import Error
from .._execution import AsyncExecution
from .._records import ExecResult, Output
from ..adapters._shared import NO_TIMEOUT_SECONDS, SMALL_CAPTURE
from ._accounts import Feed
from ._connect import Method, Rpc, Stream, frame
from ._processes import failure_in
from ._refusals import Fields, RefusedError, as_refusal, gone, invalid, not_served
from ._sandboxes import in_background, path_in_sandbox

_GUEST = (Path(__file__).parent / "_watch_guest.py").read_text(encoding="utf-8")
_TYPES = ("CREATE", "WRITE", "REMOVE", "RENAME", "CHMOD")
_MAX_LINE_CHARS = 32 << 10
_MAX_WATCHERS = 64


def _ending_of(result: ExecResult) -> RefusedError:
    if result.status == "start_failed":
        return not_served("watching in a sandbox that has no python3")
    said = result.stderr.text.strip() or "the watcher has ended"
    status = HTTPStatus.NOT_FOUND if said.endswith(os.strerror(errno.ENOENT)) else HTTPStatus.BAD_REQUEST
    return failure_in(result) or RefusedError(status, said)


class Watcher:
    """Its feed has frames if it is `streamed`, and otherwise each event's JSON."""

    _execution: AsyncExecution

    def __init__(self, rpc: Rpc, request: Fields, *, streamed: bool) -> None:
        request.refuse_all_but(("path", "recursive"))
        self._argv = [
            path_in_sandbox(request.get("path", "")),
            "recursive" if request.get("recursive", False) else "",
        ]
        self._box, self._user, self._streamed = rpc.box, rpc.user, streamed
        self._timeout_seconds = (rpc.timeout_seconds if streamed else None) or NO_TIMEOUT_SECONDS
        self.feed = Feed(rpc.box.account)
        self._unread = ""
        self._synced = asyncio.Event()
        self._asking = asyncio.Lock()

    async def start(self) -> None:
        self._task = in_background(self._run())
        try:
            await self._synced.wait()
            if self.feed.failure:
                raise self.feed.failure
        except BaseException:
            self.close()
            raise

    async def _run(self) -> None:
        try:
            async with self._box.account.turn():
                self._execution = await self._box.sandbox.start(
                    ["python3", "-I", "-c", _GUEST, *self._argv],
                    stdin_open=True,
                    timeout_seconds=self._timeout_seconds,
                    on_output=self._on_output,
                    capture=SMALL_CAPTURE,
                    **self._box.as_user(self._user),
                )
                self.feed.end(_ending_of(await self._execution.wait()))
        except (Error, RefusedError) as error:
            self.feed.end(as_refusal(error))
        finally:
            self.feed.end(gone())
            self._synced.set()

    def _on_output(self, output: Output) -> None:
        """Anything in the sandbox can write to the watcher's stdout."""
        if output.stream != "stdout":
            return
        *lines, self._unread = (self._unread + output.text).split("\n")
        try:
            events = [(str(kind), str(name)) for kind, name in map(json.loads, lines)]
        except (ValueError, TypeError, RecursionError):
            events = [("", "")]
        for kind, name in events:
            event = {"name": name, "type": f"EVENT_TYPE_{kind}"}
            if kind == "SYNCED":
                self._synced.set()
            elif kind in _TYPES:
                self.feed.put(frame({"filesystem": event}) if self._streamed else json.dumps(event).encode())
            else:
                raise invalid("the watcher's output is malformed")
        if len(self._unread) > _MAX_LINE_CHARS:
            raise invalid("the watcher's output is malformed")

    async def take_events(self) -> list[object]:
        """They include every change that was made before this call."""
        async with self._asking:
            if not self.feed.ended:
                self._synced.clear()
                await self._execution.write_stdin(b"?")
                await self._synced.wait()
        events = [json.loads(piece) for piece in iter(self.feed.take, None)]
        if self.feed.failure and not events:
            raise self.feed.failure
        return events

    def close(self) -> None:
        self.feed.close()
        self._task.cancel()


async def _watch(rpc: Rpc) -> Stream:
    watcher = Watcher(rpc, await rpc.message(), streamed=True)
    await watcher.start()
    return Stream({"start": {}}, watcher.feed, {"keepalive": {}}, watcher.close)


async def _create(rpc: Rpc) -> object:
    if len(rpc.box.watchers) >= _MAX_WATCHERS:
        raise RefusedError(HTTPStatus.TOO_MANY_REQUESTS, f"a sandbox may have {_MAX_WATCHERS} watchers")
    watcher = Watcher(rpc, await rpc.message(), streamed=False)
    await watcher.start()
    id = secrets.token_hex(8)
    rpc.box.watchers[id] = watcher
    return {"watcherId": id}


async def _id_in(rpc: Rpc) -> str:
    id = (await rpc.message()).get("watcherId", "")
    if id not in rpc.box.watchers:
        raise RefusedError(HTTPStatus.NOT_FOUND, "there is no such watcher")
    return id


async def _events(rpc: Rpc) -> object:
    return {"events": await rpc.box.watchers[await _id_in(rpc)].take_events()}


async def _remove(rpc: Rpc) -> object:
    rpc.box.watchers.pop(await _id_in(rpc)).close()
    return {}


WATCH_METHODS: dict[str, Method] = {
    "/filesystem.Filesystem/WatchDir": _watch,
    "/filesystem.Filesystem/CreateWatcher": _create,
    "/filesystem.Filesystem/GetWatcherEvents": _events,
    "/filesystem.Filesystem/RemoveWatcher": _remove,
}
