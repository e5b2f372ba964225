"""How a call is made: its keywords become parameters, its callbacks run, and its bytes are moved."""

from __future__ import annotations

import contextvars
import functools
import os
import socket
import time
import warnings
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ._caller_tools import find_caller_tools
from ._connection import CANCEL_SECONDS, NO_SUCH_METHOD, Call, Connection, Link, Stream, valid_text
from ._errors import Error, InternalError, InvalidRequestError, LimitWarning, TooLargeError
from ._records import Approval, CodeActEvent, ImageInfo, ImageProgress, Output, Record, SnapshotInfo
from ._runner import Runner, start_thread
from ._tools import Tool

if TYPE_CHECKING:
    from ._options import Content

T = TypeVar("T")

_CHUNK_BYTES = 512 << 10
# Each part of a file that is sent as a stream costs the start of a thread.
_STREAMED_READ_BYTES = 2 << 20
# In base64, this much fills a line.
_MAX_WHOLE_BYTES = 12 << 20
_FAILED = -32000
_MAX_ERROR_CHARS = 16 << 10
_CALLBACKS: dict[str, tuple[str, type[Record]]] = {
    "exec.output": ("on_output", Output),
    "approval.request": ("on_approval", Approval),
    "approval.pending": ("on_approval_pending", Approval),
    "codeact.event": ("on_event", CodeActEvent),
    "image.progress": ("on_unpacking", ImageProgress),
}
_MAKE_A_SANDBOX = ("exec", "sandbox.create", "codeact.run")
_PATH_LISTS = ("read_only_paths", "writable_paths")
_CALLBACK_NAMES = [name for name, _ in _CALLBACKS.values()]

_in_callback = contextvars.ContextVar("pinfold_in_callback", default=False)


@contextmanager
def _as_callback() -> Iterator[None]:
    """Marks the calls that are made inside as holding up another call."""
    token = _in_callback.set(True)
    try:
        yield
    finally:
        with suppress(ValueError):  # A task that is destroyed while pending ends in another context.
            _in_callback.reset(token)


class Chunks:
    """Cuts text, bytes or a binary file into pieces."""

    def __init__(self, content: Content, runner: Runner) -> None:
        self._runner = runner
        self._file: Any = None
        self._rest = memoryview(b"")
        if isinstance(content, str):
            try:
                content = content.encode()
            except UnicodeEncodeError:
                raise InvalidRequestError("text must be valid UTF-8: pass bytes instead") from None
        if isinstance(content, (bytes, bytearray, memoryview)):
            self._rest = memoryview(content).cast("B")
        elif hasattr(content, "read"):
            self._file = content
        else:
            raise InvalidRequestError(f"expected text, bytes or a binary file, not {type(content).__name__}")

    @property
    def fits_one(self) -> bool:
        return self._file is None and len(self._rest) <= _CHUNK_BYTES

    async def next(self, most: int | None = _CHUNK_BYTES) -> memoryview:
        """Returns an empty piece at the end. With no `most`, data that is in memory comes whole."""
        if self._file is not None:
            return memoryview(await self._runner.offload(lambda: self._read(most or _STREAMED_READ_BYTES)))
        chunk = self._rest[:most]
        self._rest = self._rest[len(chunk) :]
        return chunk

    async def whole(self) -> bytearray:
        """Returns all of it, for one message."""
        data = bytearray()
        while chunk := await self.next():
            data += chunk
            if len(data) > _MAX_WHOLE_BYTES:
                raise TooLargeError("stdin is too large for one message: use stdin_open and write_stdin")
        return data

    def _read(self, most: int) -> bytes:
        # `read1` gives what a pipe has now, where `read` would wait for a whole chunk.
        chunk = getattr(self._file, "read1", self._file.read)(most)
        if not isinstance(chunk, bytes):
            raise InvalidRequestError("a file must be opened in binary, blocking mode")
        return chunk


class Exchange:
    """One call, from its request to its reply, with whatever the daemon reports or asks on the way.

    `handlers` has the callbacks by their keywords, and `model`, and `tools`: functions by name.
    """

    def __init__(self, link: Link, runner: Runner, method: str, handlers: Mapping[str, Any]) -> None:
        self.link = link
        self.runner = runner
        self._inbox = runner.inbox()
        self.call = Call(method, self._inbox, urgent=_in_callback.get() or runner.holds_up_a_loop())
        self._handlers = handlers
        self._cancels: dict[object, Callable[[], object]] = {}
        self._reply: dict[str, Any] | None = None

    async def run(self, params: dict[str, Any], beside: Callable[[], Awaitable[None]] | None = None) -> Any:
        return await self._run(params, lambda: self._result(beside))

    async def finish(self, beside: Callable[[], Awaitable[None]] | None = None) -> Any:
        """Does what `run` does, for a call that has been started."""
        return await self._run(None, lambda: self._result(beside))

    async def download(self, params: dict[str, Any]) -> bytes:
        async def receive(stream: Stream) -> bytes:
            data = await self._on_a_thread(stream.read_all)
            if (await self._result()).get("bytes") != len(data):
                raise InternalError("the stream did not carry the bytes that the daemon counted")
            return data

        return await self._transfer(params, receive)

    async def download_to(self, params: dict[str, Any], take: Callable[[Callable[[int], bytes]], int]) -> Any:
        """`take` runs on a thread, with a function that receives bytes. It returns how many it has had."""

        async def receive(stream: Stream) -> Any:
            count = await self._on_a_thread(functools.partial(take, stream.read_some))
            result = await self._result()
            if result.get("bytes") != count:
                raise InternalError("the stream did not carry the bytes that the daemon counted")
            return result

        return await self._transfer(params, receive)

    async def upload(self, params: dict[str, Any], chunks: Chunks) -> Any:
        async def send(stream: Stream) -> Any:
            while chunk := await chunks.next(None):
                rest = stream.write_some(chunk)
                if rest and not await self._on_a_thread(functools.partial(stream.write_all, rest)):
                    stream.close()
                    await self._result()
                    raise InternalError("the daemon closed the stream before it had all the bytes")
            stream.end_writing()
            return await self._result()

        return await self._transfer(params, send)

    async def _transfer(self, params: dict[str, Any], move: Callable[[Stream], Awaitable[T]]) -> T:
        async def work() -> T:
            await self._handle_until(lambda: self.call.stream or self._reply)
            if self.call.stream is None:
                raise InternalError("the daemon opened no stream for the transfer")
            with _as_callback():  # The caller's file may itself read through this client.
                return await move(self.call.stream)

        try:
            return await self._run({**params, "stream": True}, work)
        finally:
            self.link.end_transfer(self.call)

    async def _run(self, params: dict[str, Any] | None, work: Callable[[], Awaitable[T]]) -> T:
        """Any exception, such as an interrupt, cancels the call and undoes whatever it has made."""
        try:
            if params is not None:
                self.link.start(self.call, params)
            return await work()
        except BaseException as error:
            if self.link.abandon(self.call) and not isinstance(error, GeneratorExit):
                await self._await_ending()
            raise
        finally:
            for cancel in list(self._cancels.values()):
                cancel()

    async def _result(self, beside: Callable[[], Awaitable[None]] | None = None) -> Any:
        if beside:
            self._spawn(functools.partial(self._watch, beside))
        result = (await self._handle_until(lambda: self._reply))["result"]
        if self.call.method in _MAKE_A_SANDBOX:
            for warning in result.get("warnings") or []:
                # They all come from this one line, so that each is shown once.
                warnings.warn(warning, LimitWarning, stacklevel=1)
        return result

    async def _handle_until(self, outcome: Callable[[], T | None]) -> T:
        """Runs callbacks until there is an outcome. Raises the call's error, if that comes first."""
        while not (found := outcome()):
            message, size = await self._inbox.get()
            if isinstance(message, BaseException):
                raise message
            if message and "method" in message:
                self.link.took(self.call, size)
                await self._handle(message)
            elif message:
                self._reply = message
        return found

    async def _on_a_thread(self, function: Callable[[], T]) -> T:
        """The caller stays free meanwhile, to answer the daemon's questions or to be interrupted."""
        outcome: list[T] = []

        def work() -> None:
            try:
                outcome.append(function())
                self.call.deliver(None)
            except Exception as error:
                self.call.deliver(error)

        start_thread(work)
        return (await self._handle_until(lambda: outcome))[0]

    async def _await_ending(self) -> None:
        deadline = time.monotonic() + CANCEL_SECONDS
        while self.call.reply is None and not self.link.lost and (left := deadline - time.monotonic()) > 0:
            await self._inbox.get(left)

    def _spawn(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async def tracked() -> None:
            try:
                await work()
            finally:
                self._cancels.pop(work, None)

        self._cancels[work] = self.runner.spawn(tracked)

    async def _watch(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Exception as error:
            self.call.deliver(error)

    async def _handle(self, message: dict[str, Any]) -> None:
        method = message["method"]
        if method in ("tool.call", "model.complete"):
            if self.call.reply is None:
                self._spawn(functools.partial(self._run_handler, message))
            return
        answer = await self._call_back(method, message["params"])
        if method == "approval.request":
            # Only True approves, because "no" is a true value too.
            self.link.send(
                {"id": message["id"], "result": {"decision": "approve" if answer is True else "reject"}}
            )
        elif "id" in message:
            self.link.send(
                {"id": message["id"], "error": {"code": NO_SUCH_METHOD, "message": "unknown method"}}
            )

    async def _call_back(self, method: str, params: dict[str, Any]) -> object:
        name, kind = _CALLBACKS.get(method, ("", Record))
        if (callback := self._handlers.get(name)) is None:
            return None
        with _as_callback():
            return await self.runner.resolve(callback(kind(params)))

    async def _run_handler(self, message: dict[str, Any]) -> None:
        try:
            self.link.send({"id": message["id"], "result": await self._outcome_of(message)})
        except BaseException as error:
            cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            failure = {"code": _FAILED, "message": valid_text(cause[:_MAX_ERROR_CHARS])}
            self.link.send({"id": message["id"], "error": failure})

    async def _outcome_of(self, message: dict[str, Any]) -> object:
        params = message["params"]
        if message["method"] == "tool.call":
            return await self._invoke(
                functools.partial(self._handlers["tools"][params["name"]], **params["arguments"])
            )
        text = await self._invoke(functools.partial(self._handlers["model"], params["messages"]))
        if not isinstance(text, str):
            raise TypeError(f"the model must return text, not {type(text).__name__}")
        return {"text": valid_text(text)}

    async def _invoke(self, function: Callable[[], object]) -> object:
        import inspect

        is_async = inspect.iscoroutinefunction(function)
        return await self.runner.resolve(function() if is_async else await self.runner.offload(function))


class Session(NamedTuple):
    """Where a client's or a sandbox's calls go, and what each of them is given."""

    connection: Connection
    runner: Runner
    callbacks: Mapping[str, Any] = {}
    """They serve the calls that bring none of their own."""
    sandbox: str | None = None
    backend: str | None = None
    """It is the sandbox's back end, if that is known."""

    def with_callbacks(self, options: Mapping[str, Any]) -> Session:
        given = {name: options[name] for name in _CALLBACK_NAMES if options.get(name) is not None}
        return self._replace(callbacks={**self.callbacks, **given})

    def prepare(self, method: str, options: Mapping[str, Any]) -> tuple[Exchange, dict[str, Any]]:
        handlers = dict(self.with_callbacks(options).callbacks)
        params = {
            name: value for name, value in options.items() if value is not None and name not in handlers
        }
        if self.sandbox is not None:
            params["sandbox"] = self.sandbox
        if isinstance(params.get("snapshot"), SnapshotInfo):
            params["snapshot"] = params["snapshot"].snapshot
        if isinstance(params.get("image"), ImageInfo):
            params["image"] = params["image"].digest
        if "workspace" in params:
            params["workspace"] = _absolute(params["workspace"])
        for name in _PATH_LISTS:
            if isinstance(params.get(name), (list, tuple)):
                params[name] = [_absolute(path) for path in params[name]]
        if isinstance(params.get("caller_tools"), bool) and params.pop("caller_tools"):
            params["caller_tools"] = find_caller_tools(params.get("workspace"), self.connection.program_dir)
        if method in _MAKE_A_SANDBOX and (home := params.get("home") or _shared_home(params)):
            params["home"] = _absolute(home)
        if method == "codeact.run":
            handlers["model"] = params.pop("model")
        if "tools" in params:
            tools = [each if isinstance(each, Tool) else Tool(each) for each in params["tools"]]
            handlers["tools"] = {tool.name: tool.function for tool in tools}
            params["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
                for tool in tools
            ]
        return Exchange(self.connection.link(), self.runner, method, handlers), params

    async def call(self, method: str, /, **options: Any) -> Any:
        exchange, params = self.prepare(method, options)
        return await exchange.run(params)

    async def open_port(self, port: int) -> socket.socket:
        exchange, params = self.prepare("port.open", {"port": port})
        try:
            await exchange.run(params)
            if exchange.call.stream is None:
                raise InternalError("the daemon sent no socket for the port")
            return exchange.call.stream.take_socket()
        finally:
            exchange.link.end_transfer(exchange.call)

    async def download(self, method: str, /, **options: Any) -> bytes:
        exchange, params = self.prepare(method, options)
        return await exchange.download(params)


def _shared_home(params: Mapping[str, Any]) -> Path | None:
    """The daemon knows the homes of accounts, and cannot know that $HOME names another."""
    lists = (params[name] for name in _PATH_LISTS if isinstance(params.get(name), list))
    shared = [params.get("workspace"), *(path for paths in lists for path in paths)]
    if not any(shared) or not os.environ.get("HOME"):
        return None
    home = Path(os.path.realpath(os.environ["HOME"]))
    # The daemon refuses a path with a NUL, and says so.
    folders = (os.path.realpath(path) for path in shared if path and "\0" not in path)
    return home if any(home.is_relative_to(folder) for folder in folders) else None


def _absolute(path: Any) -> str:
    if path == "":  # It would become the current folder, and share that by a slip.
        raise InvalidRequestError("a path is empty")
    return str(Path(path).absolute())
