"""One call, from its request to its reply, with whatever the daemon tells or asks on the way."""

from __future__ import annotations

import contextvars
import functools
import time
import warnings
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any

from ._errors import Error, LimitWarning, read_error
from ._link import NO_SUCH_METHOD, Call, Link
from ._records import Approval, CodeActEvent, Output, Record
from ._runner import Runner
from ._wire import valid_text

CANCEL_SECONDS = 5
"""How long an interrupted caller waits for its command to end."""

_FAILED = -32000
_MAX_ERROR_CHARS = 16 << 10
_CALLBACKS: dict[str, tuple[str, type[Record]]] = {
    "exec.output": ("on_output", Output),
    "approval.request": ("on_approval", Approval),
    "approval.pending": ("on_approval_pending", Approval),
    "codeact.event": ("on_event", CodeActEvent),
}
CALLBACK_NAMES = [name for name, _ in _CALLBACKS.values()]

_in_callback = contextvars.ContextVar("pinfold_in_callback", default=False)


class Exchange:
    """`handlers` has the callbacks by their keywords, and `model`, and `tools`: functions by name."""

    def __init__(self, link: Link, runner: Runner, method: str, handlers: Mapping[str, Any]) -> None:
        self.link = link
        self.runner = runner
        self.call = Call(method, runner.inbox(), urgent=_in_callback.get() or runner.holds_up_a_loop())
        self._handlers = handlers
        self._cancels: dict[object, Callable[[], object]] = {}

    async def run(self, params: dict[str, Any], beside: Callable[[], Awaitable[None]] | None = None) -> Any:
        try:
            self.link.start(self.call, params)
            return await self.finish(beside)
        except BaseException:
            if not self.call.abandoned:  # An interrupt can come before `finish` is ready for it.
                self.link.abandon(self.call)
            raise

    async def finish(self, beside: Callable[[], Awaitable[None]] | None = None) -> Any:
        """Runs callbacks until the reply comes. An interrupt, or an error in them or in `beside`, cancels."""
        try:
            if beside:
                self._spawn(functools.partial(self._watch, beside))
            while True:
                message, size = await self.call.inbox.get()
                if isinstance(message, BaseException):
                    raise message
                if "method" not in message:
                    break
                self.link.took(self.call, size)
                await self._handle(message)
        except BaseException as error:
            if self.link.abandon(self.call) and not isinstance(error, GeneratorExit):
                await self._await_ending()
            raise
        finally:
            for cancel in list(self._cancels.values()):
                cancel()
        if "error" in message:
            raise read_error(message["error"])
        if self.call.method in ("exec", "sandbox.create", "codeact.run"):
            for warning in message["result"].get("warnings") or []:
                # From this one place, so that each is shown once.
                warnings.warn(warning, LimitWarning, stacklevel=1)
        return message["result"]

    async def _await_ending(self) -> None:
        deadline = time.monotonic() + CANCEL_SECONDS
        while self.call.reply is None and not self.link.lost and (left := deadline - time.monotonic()) > 0:
            await self.call.inbox.get(left)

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
            self.call.inbox.put((error, 0))

    async def _handle(self, message: dict[str, Any]) -> None:
        method = message["method"]
        if method in ("tool.call", "model.complete"):
            if self.call.reply is None:
                self._spawn(functools.partial(self._serve, message))
            return
        answer = await self._call_back(method, message["params"])
        if method == "approval.request":
            # Not any true value: "no" is one.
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
        token = _in_callback.set(True)
        try:
            return await self.runner.resolve(callback(kind(params)))
        finally:
            with suppress(ValueError):  # A task that is destroyed while pending ends in another context.
                _in_callback.reset(token)

    async def _serve(self, message: dict[str, Any]) -> None:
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
