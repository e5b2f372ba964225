"""`run_code` and its contexts, on the daemon's own contexts."""

from __future__ import annotations

import asyncio
import json
import re
import secrets
import time
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from aiohttp import web

from .._client import AsyncClient
from .._errors import Error
from .._records import ExecResult, Output
from .._tools import Tool
from ..adapters._shared import NO_TIMEOUT_SECONDS, SMALL_CAPTURE, with_ending
from ._accounts import Feed, too_many
from ._connect import read_body
from ._processes import failure_in
from ._refusals import Fields, RefusedError, as_refusal, invalid, not_served
from ._results import as_result, needs_content
from ._sandboxes import HOME, Box, Sandboxes, in_background, path_in_sandbox

_LANGUAGES = {"python": "python", "py": "python", "javascript": "javascript", "js": "javascript"}
_MAX_CONTEXTS = 32
_MAX_TRACEBACK_CHARS = 1 << 20
# How the loaders begin to report an exception that was not caught.
_TRACEBACK = re.compile(
    r'Traceback \(most recent call last\):\n|^  File "\[code|^/.*/\[code[ 0-9]*\]:', re.MULTILINE
)
_FORGOTTEN = (
    "Pinfold: this interpreter is new. A pause, a snapshot and a fork keep files, and no variables.\n"
)
_EXIT = {"python": "raise SystemExit", "javascript": "process.exit()"}
_SET_VARIABLES = {
    "python": """__replaced__ = (lambda env, new:
    [{name: env.get(name) for name in new}, env.update(new)][0])(
    __import__("os").environ, callTool("pinfold.variables"))""",
    "javascript": """globalThis.__replaced__ = Object.entries(await callTool("pinfold.variables")).map(
  ([name, value]) => [name, process.env[name], (process.env[name] = value)])""",
}
_RESET_VARIABLES = {
    "python": """(lambda env, old: [env.pop(name, "") if value is None else env.update({name: value})
    for name, value in old.items()])(__import__("os").environ, globals().pop("__replaced__", {}))""",
    "javascript": """(globalThis.__replaced__ ?? []).forEach(
  ([name, value]) => (value === undefined ? delete process.env[name] : (process.env[name] = value)))""",
}


class Context:
    def __init__(self, box: Box, id: str, language: str, cwd: str) -> None:
        self._box = box
        self.id, self.language, self.cwd = id, language, cwd
        self.count = 0
        self.has_variables = box.record.had_variables and id == language
        self.in_use = asyncio.Lock()

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    async def exec(self, code: str, **options: Any) -> ExecResult:
        return await self._box.sandbox.exec(
            code=code,
            language=self.language,
            context=self.id,
            cwd=self.cwd,
            timeout_seconds=NO_TIMEOUT_SECONDS,
            capture=SMALL_CAPTURE,
            **options,
            **self._box.as_user(None),
        )

    async def set_variables(self, env: dict[str, str]) -> ExecResult:
        """For one piece of code. The values come by a tool, because the log has the text of all code."""
        tool = Tool(lambda: env, name="pinfold.variables")
        result = await self.exec(_SET_VARIABLES[self.language], tools=[tool], outputs=False)
        if not result.ok:
            raise failure_in(result) or invalid(f"the variables cannot be set: {result.stderr.text[-300:]}")
        return result

    async def end(self) -> None:
        async with self.in_use, self._box.account.turn():
            await self.exec(_EXIT[self.language], reset_context=True)
            self.count, self.has_variables = 0, False


class Cell:
    """One run. Its feed has a line of JSON for each thing that the client is told."""

    def __init__(self, box: Box, context: Context, client: AsyncClient) -> None:
        self._box, self._context, self._client = box, context, client
        self.feed = Feed(box.account)
        self._traceback = ""

    def _tell(self, **message: object) -> None:
        self.feed.put(json.dumps(message).encode() + b"\n")

    def _print(self, stream: str, text: str) -> None:
        if text:
            self._tell(type=stream, text=text, timestamp=time.time_ns())

    def _on_output(self, output: Output) -> None:
        """What may be a traceback is held back, because E2B has that in the error and not in stderr."""
        text = output.text
        if output.stream == "stderr":
            found = _TRACEBACK.search(text)
            start = 0 if self._traceback else found.start() if found else len(text)
            text, self._traceback = text[:start], self._traceback + text[start:]
            if len(self._traceback) > _MAX_TRACEBACK_CHARS:
                text, self._traceback = text + self._traceback, ""
        self._print(output.stream, text)

    async def run(self, code: str, env: dict[str, str]) -> None:
        try:
            async with self._context.in_use, self._box.account.turn():
                await self._report(await self._exec(code, env))
            self.feed.end()
        except (Error, RefusedError) as error:
            self.feed.end(as_refusal(error))
        finally:
            self.feed.end(RefusedError(HTTPStatus.INTERNAL_SERVER_ERROR, "the gateway failed"))

    async def _exec(self, code: str, env: dict[str, str]) -> ExecResult:
        context = self._context
        context.count += 1
        first = await context.set_variables(env) if env else None
        try:
            result = await context.exec(code, on_output=self._on_output)
        finally:
            if env:
                with suppress(Error, RefusedError):  # The interpreter has gone then, with its variables.
                    await context.exec(_RESET_VARIABLES[context.language], outputs=False)
        used = (first or result).context
        if used and used.fresh and context.has_variables:
            self._print("stderr", _FORGOTTEN)
        context.has_variables = True
        return result

    async def _report(self, result: ExecResult) -> None:
        self._tell(type="number_of_executions", execution_count=self._context.count)
        for output in result.outputs:
            content = output.data if needs_content(output) else None
            if output.artifact:
                content = await self._client.read_artifact(output.artifact) if needs_content(output) else None
                await self._client.delete_artifact(output.artifact)
            self._tell(**as_result(output, content))
            self._print("stderr", output.artifact_error or "")
        if error := result.exception:
            self._print("stderr", with_ending("", result))
            self._tell(type="error", name=error.type, value=error.message, traceback=self._traceback)
            return
        self._print("stderr", with_ending(self._traceback, result))
        if failure := failure_in(result):
            raise failure
        if result.context and result.context.lost:
            status = result.body.partition("\n")[0]
            self._tell(
                type="error", name="ContextLost", value=f"{status}. Its variables have gone.", traceback=""
            )


def _language_in(body: Fields) -> str:
    language = body.get("language", "python")
    if language.lower() not in _LANGUAGES:
        raise not_served(f"the language {language[:40]!r}: use python or javascript, or run a command")
    return _LANGUAGES[language.lower()]


def _contexts_of(box: Box) -> dict[str, Context]:
    """Each language has a default one, which is named for it."""
    if not box.contexts:
        box.contexts.update({name: Context(box, name, name, HOME) for name in ("python", "javascript")})
    return box.contexts


def _find(box: Box, id: str) -> Context:
    if id not in _contexts_of(box):
        raise RefusedError(HTTPStatus.NOT_FOUND, "there is no such context")
    return _contexts_of(box)[id]


async def _execute(request: web.BaseRequest, box: Box, sandboxes: Sandboxes) -> web.StreamResponse:
    body = Fields.parse(await read_body(request, box.account))
    cell = Cell(box, _find(box, body.get("context_id", "") or _language_in(body)), sandboxes.client)
    if not box.record.had_variables:
        box.record.had_variables = True
        sandboxes.save(box)
    task = in_background(cell.run(body.get("code", ""), body.texts_by_name("env_vars")))
    feed = cell.feed
    try:
        await feed.wait(None)
        if feed.failure and feed.is_empty:
            raise feed.failure
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        await response.prepare(request)
        while await feed.wait(None) and (piece := feed.take()):
            await response.write(piece)
        if feed.failure:
            error = {"type": "error", "name": "SandboxError", "value": str(feed.failure), "traceback": ""}
            await response.write(json.dumps(error).encode() + b"\n")
        return response
    finally:
        task.cancel()  # A client that gives up interrupts its code.
        feed.close()


async def serve_code(request: web.BaseRequest, box: Box, sandboxes: Sandboxes) -> web.StreamResponse:
    contexts = _contexts_of(box)
    route = (request.method, *request.path.split("/")[1:])
    if route == ("POST", "execute"):
        return await _execute(request, box, sandboxes)
    if route == ("GET", "contexts"):
        return web.json_response([context.describe() for context in contexts.values()])
    if route == ("POST", "contexts"):
        body = Fields.parse(await read_body(request, box.account))
        if len(contexts) >= _MAX_CONTEXTS:
            raise too_many(f"a sandbox may have {_MAX_CONTEXTS} contexts")
        context = Context(
            box, secrets.token_hex(16), _language_in(body), path_in_sandbox(body.get("cwd", ""))
        )
        # Starting it now shows a missing folder or interpreter now.
        async with box.account.turn():
            if failure := failure_in(await context.exec("")):
                raise failure
        contexts[context.id] = context
        return web.json_response(context.describe())
    is_restart = route[:2] == ("POST", "contexts") and route[3:] == ("restart",)
    if is_restart or (route[:2] == ("DELETE", "contexts") and len(route) == 3):
        context = _find(box, route[2])
        await context.end()
        if not is_restart and context.id != context.language:
            contexts.pop(context.id, None)
        return web.json_response({})
    raise not_served(f"{request.method} {request.path[:200]}")
