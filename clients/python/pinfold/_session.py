"""Where a client's or a sandbox's calls go, and how keyword arguments become their parameters."""

from __future__ import annotations

import os
from base64 import b64decode
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ._chunks import CHUNK_BYTES
from ._connection import Connection
from ._errors import InvalidRequestError
from ._exchange import CALLBACK_NAMES, Exchange
from ._runner import Runner
from ._tools import Tool


class Session(NamedTuple):
    connection: Connection
    runner: Runner
    callbacks: Mapping[str, Any] = {}
    """For calls that bring none of their own."""
    sandbox: str | None = None
    backend: str | None = None
    """The sandbox's, if it is known."""

    def with_callbacks(self, options: Mapping[str, Any]) -> Session:
        given = {name: options[name] for name in CALLBACK_NAMES if options.get(name) is not None}
        return self._replace(callbacks={**self.callbacks, **given})

    def prepare(self, method: str, options: Mapping[str, Any]) -> tuple[Exchange, dict[str, Any]]:
        handlers = dict(self.with_callbacks(options).callbacks)
        params = {
            name: value for name, value in options.items() if value is not None and name not in handlers
        }
        if self.sandbox is not None:
            params["sandbox"] = self.sandbox
        if "workspace" in params:
            params["workspace"] = _absolute(params["workspace"])
        if isinstance(params.get("read_only_paths"), (list, tuple)):
            params["read_only_paths"] = [_absolute(path) for path in params["read_only_paths"]]
        if home := params.get("home") or _shared_home(params):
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

    async def read(self, method: str, offset: int, max_bytes: int | None, /, **params: Any) -> bytes:
        whole = bytearray()
        while True:
            wanted = CHUNK_BYTES if max_bytes is None else min(CHUNK_BYTES, max_bytes - len(whole))
            reply = await self.call(method, offset=offset + len(whole), max_bytes=wanted, **params)
            whole += b64decode(reply["base64"])
            if reply["eof"] or len(whole) == max_bytes:
                return bytes(whole)


def _shared_home(params: Mapping[str, Any]) -> Path | None:
    """The daemon knows the homes of accounts, and cannot know that $HOME names another."""
    read_only = params.get("read_only_paths")
    shared = [params.get("workspace"), *(read_only if isinstance(read_only, list) else [])]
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
