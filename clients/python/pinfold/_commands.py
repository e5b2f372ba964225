"""What a client and a lasting sandbox share: running commands, and reading the artifacts that those leave."""

from __future__ import annotations

import functools
import sys
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

from ._chunks import Chunks
from ._errors import InvalidRequestError
from ._exchange import Exchange
from ._execution import AsyncExecution, feed_stdin
from ._records import Artifact, CodeActResult, ExecResult
from ._session import Session

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._options import CodeActOptions, Command, ExecOptions, Model


class Commands:
    def __init__(self, session: Session) -> None:
        self._session = session

    async def exec(self, command: Command = None, **options: Unpack[ExecOptions]) -> ExecResult:
        """Runs shell text, a list of words, or `code`, and waits. The keywords are the protocol's.

        A command that was accepted gives a result, however it ended. A refusal raises `pinfold.Error`.
        """
        if options.get("stdin_open"):
            raise InvalidRequestError("stdin_open needs start, not exec: nobody could write to it")
        exchange, params, feed = await self._prepare_exec(command, options)
        return ExecResult(await exchange.run(params, feed))

    async def start(self, command: Command = None, **options: Unpack[ExecOptions]) -> AsyncExecution:
        """As `exec`, but does not wait. A refusal is raised by `wait`."""
        exchange, params, feed = await self._prepare_exec(command, options)
        try:
            exchange.link.start(exchange.call, params)
            return AsyncExecution(self._session, exchange, feed)
        except BaseException:
            exchange.link.abandon(exchange.call)
            raise

    async def codeact(self, task: str, model: Model, **options: Unpack[CodeActOptions]) -> CodeActResult:
        """Has `model`, a function from `[{"role", "content"}]` to text, solve a task by writing code."""
        if not callable(model):
            raise InvalidRequestError("the model must be a function from messages to text")
        if python := self._own_python(options):
            options["interpreters"] = {"python": python, **(options.get("interpreters") or {})}
        return CodeActResult(await self._session.call("codeact.run", task=task, model=model, **options))

    async def read_artifact(
        self, artifact: Artifact | str, *, offset: int = 0, max_bytes: int | None = None
    ) -> bytes:
        """A long body, a saved stream or a published file."""
        session = self._session._replace(sandbox=None)
        return await session.read(
            "artifact.read", offset, max_bytes, artifact=getattr(artifact, "id", artifact)
        )

    async def _prepare_exec(
        self, command: Command, given: Mapping[str, Any], *, detach: bool = False
    ) -> tuple[Exchange, dict[str, Any], Callable[[], Awaitable[None]] | None]:
        options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        if options.get("detach"):
            raise InvalidRequestError("detach is no keyword: call a sandbox's detach")
        if detach:
            options["detach"] = True
        if command is not None:
            if "argv" in options:
                raise InvalidRequestError("give only one of command, argv and code")
            options["command" if isinstance(command, str) else "argv"] = command
        if "code" in options and options.get("language", "py") in ("python", "py"):
            options.setdefault("interpreter", self._own_python(options))
        if "on_output" in options:
            options["live_output"] = True
        chunks = None
        if "stdin" in options:
            if options.get("stdin_open"):
                raise InvalidRequestError("give only one of stdin and stdin_open, and use write_stdin")
            chunks = Chunks(options.pop("stdin"), self._session.runner)
            if chunks.fits_one or detach:  # Nobody may be left to feed a detached command.
                options["stdin_base64"], chunks = await chunks.whole(), None
            else:
                options["stdin_open"] = True
        exchange, params = self._session.prepare("exec", options)
        return exchange, params, functools.partial(feed_stdin, exchange, chunks) if chunks else None

    def _own_python(self, options: Mapping[str, object]) -> str | None:
        """Native code gets this program's interpreter, and so its packages. A sandbox may not see that."""
        is_native = (options.get("backend") or self._session.backend) == "native"
        return sys.executable if is_native and sys.executable else None
