"""Commands and terminals. A command belongs to its sandbox, so it goes on when its client disconnects."""

from __future__ import annotations

import asyncio
import functools
import itertools
import signal
from http import HTTPStatus
from typing import Any

from .._errors import Error, NotFoundError
from .._execution import AsyncExecution
from .._options import TtySize
from .._records import ExecResult, Output
from ..adapters._shared import NO_TIMEOUT_SECONDS, SMALL_CAPTURE, with_ending
from ._accounts import Feed
from ._connect import Method, Rpc, Stream, bytes_in, frame
from ._refusals import Fields, RefusedError, as_refusal, gone, invalid
from ._sandboxes import Box, in_background, path_in_sandbox

# They lie above any real one, so that `kill` in the sandbox cannot hit another process by such a number.
_pids = itertools.count(5_000_000)
# The daemon does not say that a command has started. A refusal comes at once, and is worth this wait.
_REFUSAL_SECONDS = 0.1
_STDIN_PIECE_BYTES = 256 << 10
_SIGNALS = {"SIGNAL_SIGKILL": signal.SIGKILL, "SIGNAL_SIGTERM": signal.SIGTERM}
_KEEP_ALIVE: dict[str, Any] = {"event": {"keepalive": {}}}


def failure_in(result: ExecResult) -> RefusedError | None:
    """For an end that no exit code can stand for."""
    status = result.body.partition("\n")[0]
    if result.status == "start_failed":
        return invalid(status)
    if result.status == "timed_out":
        return RefusedError(HTTPStatus.GATEWAY_TIMEOUT, status)
    if result.status == "environment_interrupted":
        return gone()
    if result.status in ("exited", "signalled", "out_of_memory", "cancelled"):
        return None
    return RefusedError(HTTPStatus.INTERNAL_SERVER_ERROR, status)


def _end_event(result: ExecResult) -> dict[str, Any]:
    exited = result.exit_code is not None
    status = f"exit status {result.exit_code}" if exited else result.body.partition("\n")[0]
    end = {"exitCode": result.exit_code if exited else -1, "exited": exited, "status": status}
    if not result.ok:
        end["error"] = with_ending(status if exited or result.status == "signalled" else "", result).strip()
    return {"event": {"end": end}}


def _size_in(pty: Fields) -> TtySize:
    size = pty.part("size")
    return {"rows": size.count("rows", 24, 1, 65535), "columns": size.count("cols", 80, 1, 65535)}


class Process:
    execution: AsyncExecution

    def __init__(self, box: Box, request: Fields) -> None:
        self._box = box
        config = request.part("process")
        self._argv = [config.get("cmd", ""), *config.texts("args")]
        self._env = config.texts_by_name("envs")
        self._cwd = config.optional("cwd", str)
        self._size = _size_in(request.part("pty")) if "pty" in request.members else None
        self.has_terminal = self._size is not None
        self.has_stdin = self.has_terminal or request.get("stdin", True)
        self.tag = request.optional("tag", str)
        self.pid = next(_pids)
        self.sent = asyncio.Event()
        self._feeds: set[Feed] = set()
        self._writing = asyncio.Lock()
        self._unwritten: asyncio.Task[bool] | None = None

    def describe(self) -> dict[str, Any]:
        config = {"cmd": self._argv[0], "args": self._argv[1:], "envs": self._env, "cwd": self._cwd}
        return {"pid": self.pid, "tag": self.tag, "config": config}

    def follow(self) -> Stream:
        feed = Feed(self._box.account)
        self._feeds.add(feed)
        first = {"event": {"start": {"pid": self.pid}}}
        return Stream(first, feed, _KEEP_ALIVE, functools.partial(self._feeds.discard, feed))

    def _tell(self, event: object) -> None:
        piece = frame(event) if self._feeds else b""
        for feed in self._feeds:
            feed.put(piece)

    def _on_output(self, output: Output) -> None:
        self._tell({"event": {"data": {"pty" if self.has_terminal else output.stream: output.raw["base64"]}}})

    async def run(self, user: str | None, timeout_seconds: float | None) -> None:
        failure: RefusedError | None = gone()
        try:
            async with self._box.account.turn():
                self.execution = await self._box.sandbox.start(
                    self._argv,
                    cwd=path_in_sandbox(self._cwd or ""),
                    stdin_open=self.has_stdin,
                    tty=self.has_terminal,
                    tty_size=self._size,
                    timeout_seconds=timeout_seconds or NO_TIMEOUT_SECONDS,
                    on_output=self._on_output,
                    exact_bytes=True,
                    capture=SMALL_CAPTURE,
                    **self._box.as_user(user, self._env),
                )
                self._box.processes[self.pid] = self
                self.sent.set()
                result = await self.execution.wait()
            if not (failure := failure_in(result)):
                self._tell(_end_event(result))
        except NotFoundError as error:  # To the clients, "not found" would mean the process.
            failure = gone() if not self._box.is_running else invalid(str(error))
        except (Error, RefusedError) as error:
            failure = as_refusal(error)
        finally:
            self._box.processes.pop(self.pid, None)
            self.sent.set()
            for feed in self._feeds:
                feed.end(failure)

    async def write(self, given: Fields) -> None:
        if ("pty" in given.members) != self.has_terminal:
            raise invalid(
                "the process has a terminal: send pty input"
                if self.has_terminal
                else "the process has no terminal"
            )
        if not self.has_stdin:
            raise invalid("the process was started without stdin, or that has been closed")
        data = bytes_in(given.get("pty" if self.has_terminal else "stdin", ""))
        async with self._writing:
            for start in range(0, len(data), _STDIN_PIECE_BYTES):
                # The daemon keeps a piece even if its writer gives up, and all keys share its room for those.
                if self._unwritten:
                    await asyncio.wait([self._unwritten])
                self._unwritten = in_background(
                    self.execution.write_stdin(data[start : start + _STDIN_PIECE_BYTES])
                )
                if not await asyncio.shield(self._unwritten):
                    raise invalid("the process has ended, or has closed its stdin")


def _selected(rpc: Rpc, message: Fields) -> Process:
    selector = message.part("process")
    pid, tag = selector.optional("pid", int), selector.optional("tag", str)
    processes: dict[int, Process] = rpc.box.processes
    for process in processes.values():
        if process.pid == pid or (tag and process.tag == tag):
            return process
    raise RefusedError(HTTPStatus.NOT_FOUND, "no such process is running")


async def _start(rpc: Rpc) -> Stream:
    process = Process(rpc.box, await rpc.message())
    timeout_seconds = rpc.timeout_seconds
    stream = process.follow()
    task = in_background(process.run(rpc.user, timeout_seconds))
    try:
        await process.sent.wait()
        await stream.feed.wait(_REFUSAL_SECONDS)
        if stream.feed.failure and stream.feed.is_empty:
            raise stream.feed.failure
    except BaseException:
        task.cancel()  # Nobody has been told of it.
        stream.feed.close()
        stream.on_close()
        raise
    return stream


async def _connect(rpc: Rpc) -> Stream:
    return _selected(rpc, await rpc.message()).follow()


async def _list(rpc: Rpc) -> object:
    return {"processes": [process.describe() for process in rpc.box.processes.values()]}


async def _send_input(rpc: Rpc) -> object:
    message = await rpc.message()
    await _selected(rpc, message).write(message.part("input"))
    return {}


async def _stream_input(rpc: Rpc) -> object:
    process = None
    async for message in rpc.messages():
        if "start" in message.members:
            process = _selected(rpc, message.part("start"))
        elif "data" in message.members:
            if process is None:
                raise invalid("the stream must name its process first")
            await process.write(message.part("data").part("input"))
    return {}


async def _close_stdin(rpc: Rpc) -> object:
    process = _selected(rpc, await rpc.message())
    if process.has_terminal:
        raise invalid("a terminal's input cannot be closed: send Ctrl-D")
    if process.has_stdin:
        process.has_stdin = False
        await process.execution.close_stdin()
    return {}


async def _send_signal(rpc: Rpc) -> object:
    message = await rpc.message()
    process, number = _selected(rpc, message), _SIGNALS.get(message.get("signal", ""))
    if number is None:
        raise invalid(f"signal must be one of {', '.join(_SIGNALS)}")
    was_sent = await process.execution.signal(number)
    if number == signal.SIGKILL or not was_sent:
        # This reaches one that is still queued, and a terminal's shell, which may not be in the foreground.
        rpc.box.processes.pop(process.pid, None)
        await process.execution.cancel()
    return {}


async def _update(rpc: Rpc) -> object:
    message = await rpc.message()
    await _selected(rpc, message).execution.resize(**_size_in(message.part("pty")))
    return {}


PROCESS_METHODS: dict[str, Method] = {
    "/process.Process/Start": _start,
    "/process.Process/Connect": _connect,
    "/process.Process/List": _list,
    "/process.Process/SendInput": _send_input,
    "/process.Process/StreamInput": _stream_input,
    "/process.Process/CloseStdin": _close_stdin,
    "/process.Process/SendSignal": _send_signal,
    "/process.Process/Update": _update,
}
