"""The Connect protocol in its JSON form, which the clients use for commands and for the file system."""

from __future__ import annotations

import asyncio
import binascii
import json
import struct
from base64 import b64decode
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import NamedTuple

from aiohttp import web

from .._errors import Error
from ._accounts import Account, Feed
from ._refusals import Fields, RefusedError, as_refusal, invalid, not_served
from ._sandboxes import Box

_MAX_MESSAGE_BYTES = 8 << 20
_HEADER = struct.Struct(">BI")
_END_OF_STREAM = 2
_KEEP_ALIVE_SECONDS = 20
_STREAM_TYPE = "application/connect+json"
_CODES = {
    HTTPStatus.BAD_REQUEST: "invalid_argument",
    HTTPStatus.UNAUTHORIZED: "unauthenticated",
    HTTPStatus.FORBIDDEN: "permission_denied",
    HTTPStatus.NOT_FOUND: "not_found",
    HTTPStatus.CONFLICT: "already_exists",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "resource_exhausted",
    HTTPStatus.TOO_MANY_REQUESTS: "resource_exhausted",
    HTTPStatus.NOT_IMPLEMENTED: "unimplemented",
    HTTPStatus.BAD_GATEWAY: "unavailable",
    HTTPStatus.GATEWAY_TIMEOUT: "deadline_exceeded",
}


def frame(message: object, flags: int = 0) -> bytes:
    text = json.dumps(message).encode()
    return _HEADER.pack(flags, len(text)) + text


def _too_large(most: int) -> RefusedError:
    return RefusedError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"a request may take {most >> 10} KiB")


async def read_body(request: web.BaseRequest, account: Account, most: int = _MAX_MESSAGE_BYTES) -> bytes:
    body = bytearray()
    async for piece in request.content.iter_any():
        body += piece
        if len(body) > most:
            raise _too_large(most)
        account.traffic.hold(len(body))
    return bytes(body)


def bytes_in(text: str) -> bytes:
    try:
        return b64decode(text + "=" * (-len(text) % 4), b"-_" if "-" in text or "_" in text else None, True)
    except (binascii.Error, ValueError):
        raise invalid("bytes must be in base64") from None


def user_named(name: str | None) -> str | None:
    """E2B's `user` is whoever the sandbox's default user is."""
    return None if name in ("", "user") else name


class Rpc:
    """One call, for a sandbox that its token has opened."""

    def __init__(self, request: web.BaseRequest, box: Box) -> None:
        self.request = request
        self.box = box
        scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
        name = bytes_in(credentials).partition(b":")[0].decode(errors="replace") if scheme == "Basic" else ""
        self.user = user_named(name)

    @property
    def timeout_seconds(self) -> float | None:
        text = self.request.headers.get("Connect-Timeout-Ms", "0")
        if not (text.isascii() and text.isdigit() and len(text) <= 10):
            raise invalid("Connect-Timeout-Ms must be a whole number")
        return int(text) / 1000 or None

    async def messages(self) -> AsyncIterator[Fields]:
        content = self.request.content
        try:
            while first := await content.read(1):
                flags, size = _HEADER.unpack(first + await content.readexactly(_HEADER.size - 1))
                if flags:
                    raise not_served("compressed messages")
                if size > _MAX_MESSAGE_BYTES:
                    raise _too_large(_MAX_MESSAGE_BYTES)
                self.box.account.traffic.hold(size)
                yield Fields.parse(await content.readexactly(size))
        except asyncio.IncompleteReadError:
            raise invalid("the request's stream is cut short") from None

    async def message(self) -> Fields:
        if self.request.content_type != _STREAM_TYPE:
            return Fields.parse(await read_body(self.request, self.box.account))
        async for message in self.messages():
            return message
        raise invalid("the request has no message")


class Stream(NamedTuple):
    """A method's answer in many messages: `first`, and then the frames of `feed`."""

    first: object
    feed: Feed
    keep_alive: object
    on_close: Callable[[], object]


Method = Callable[[Rpc], Awaitable[object]]


def error_of(refusal: RefusedError) -> dict[str, str]:
    return {"code": _CODES.get(refusal.status, "internal"), "message": str(refusal)}


async def serve_rpc(request: web.BaseRequest, box: Box, methods: Mapping[str, Method]) -> web.StreamResponse:
    if request.method != "POST" or request.path not in methods:
        raise not_served(f"{request.method} {request.path[:200]}")
    if request.content_type not in ("application/json", _STREAM_TYPE):
        raise not_served("any encoding but JSON")
    is_stream = request.content_type == _STREAM_TYPE
    try:
        answer = await methods[request.path](Rpc(request, box))
    except (Error, RefusedError) as error:
        if not is_stream:
            raise
        return web.Response(
            body=frame({"error": error_of(as_refusal(error))}, _END_OF_STREAM), content_type=_STREAM_TYPE
        )
    if isinstance(answer, Stream):
        return await _send_stream(request, answer)
    if is_stream:
        return web.Response(body=frame(answer) + frame({}, _END_OF_STREAM), content_type=_STREAM_TYPE)
    return web.json_response(answer)


async def _send_stream(request: web.BaseRequest, stream: Stream) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": _STREAM_TYPE})
    feed = stream.feed
    try:
        await response.prepare(request)
        await response.write(frame(stream.first))
        while True:
            if not await feed.wait(_KEEP_ALIVE_SECONDS):
                await response.write(frame(stream.keep_alive))
            elif piece := feed.take():
                await response.write(piece)
            else:
                ending = {"error": error_of(feed.failure)} if feed.failure else {}
                await response.write_eof(frame(ending, _END_OF_STREAM))
                return response
    finally:
        feed.close()
        stream.on_close()
