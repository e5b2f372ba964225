"""Leads a request, or a WebSocket, to a server on one of a sandbox's ports."""

from __future__ import annotations

import asyncio
import errno
from http import HTTPStatus
from typing import Any, Union

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from .._errors import Error
from ._refusals import RefusedError
from ._sandboxes import Box

_HOP_BY_HOP = (
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "te", "trailer"),
    *("transfer-encoding", "upgrade", "expect"),
)
_OURS = ("x-api-key", "x-access-token", "e2b-traffic-access-token", "e2b-sandbox-id", "e2b-sandbox-port")
_MAX_MESSAGE_BYTES = 16 << 20
_WebSocket = Union[web.WebSocketResponse, aiohttp.ClientWebSocketResponse]


class _PortConnector(aiohttp.BaseConnector):
    """It can connect to nothing but that port, whatever address it is asked for."""

    def __init__(self, box: Box, port: int) -> None:
        super().__init__(force_close=True)
        self._box, self._port = box, port

    async def _create_connection(self, *_: Any, **__: Any) -> Any:
        self._box.check_running()
        try:
            connection = await self._box.sandbox.open_port(self._port)
        except Error as error:
            if error.errno != errno.ECONNREFUSED:
                raise
            # The clients look for the words "port is not open".
            raise RefusedError(
                HTTPStatus.BAD_GATEWAY, "the sandbox is running, but that port is not open"
            ) from None
        return (await asyncio.get_running_loop().create_connection(self._factory, sock=connection))[1]


def _passed_on(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    named = [name.strip().lower() for line in headers.getall("Connection", []) for name in line.split(",")]
    dropped = {*_HOP_BY_HOP, *_OURS, *named}
    return CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if name.lower() not in dropped and not name.lower().startswith("sec-websocket-")
    )


async def serve_preview(request: web.BaseRequest, box: Box, port: int) -> web.StreamResponse:
    url = URL(f"http://localhost:{port}{request.rel_url.raw_path_qs}", encoded=True)
    headers = _passed_on(request.headers)
    if headers.get("Content-Encoding", "").lower() in ("gzip", "deflate", "br", "zstd"):
        del headers["Content-Encoding"]  # aiohttp has undone it.
        headers.popall("Content-Length", None)
    headers["X-Forwarded-Proto"] = request.scheme
    session = aiohttp.ClientSession(
        connector=_PortConnector(box, port),
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent", "Content-Type"),
    )
    try:
        async with session:
            if request.headers.get("Upgrade", "").lower() == "websocket":
                return await _relay_websocket(request, session, url, headers)
            body = request.content if request.body_exists else None
            async with session.request(
                request.method, url, headers=headers, data=body, allow_redirects=False
            ) as inner:
                return await _relay_response(request, inner)
    except aiohttp.ClientError as error:
        raise RefusedError(
            HTTPStatus.BAD_GATEWAY, f"the server in the sandbox failed: {type(error).__name__}"
        ) from None


async def _relay_response(request: web.BaseRequest, inner: aiohttp.ClientResponse) -> web.StreamResponse:
    headers = _passed_on(inner.headers)
    # A cookie for the whole domain would reach other keys' previews.
    cookies = [
        each for each in headers.popall("Set-Cookie", []) if "domain=" not in "".join(each.lower().split())
    ]
    headers.extend(("Set-Cookie", each) for each in cookies)
    response = web.StreamResponse(status=inner.status, headers=headers)
    response.force_close()  # Its visitor may be anyone, and could otherwise keep many connections.
    await response.prepare(request)
    async for piece in inner.content.iter_any():
        await response.write(piece)
    return response


async def _relay_websocket(
    request: web.BaseRequest, session: aiohttp.ClientSession, url: URL, headers: CIMultiDict[str]
) -> web.StreamResponse:
    offered = [
        each.strip() for each in request.headers.get("Sec-WebSocket-Protocol", "").split(",") if each.strip()
    ]
    async with session.ws_connect(
        url, headers=headers, protocols=offered, max_msg_size=_MAX_MESSAGE_BYTES
    ) as inner:
        outer = web.WebSocketResponse(
            protocols=[inner.protocol] if inner.protocol else [], max_msg_size=_MAX_MESSAGE_BYTES
        )
        await outer.prepare(request)
        await asyncio.gather(
            _copy_messages(inner, outer), _copy_messages(outer, inner), return_exceptions=True
        )
        return outer


async def _copy_messages(source: _WebSocket, target: _WebSocket) -> None:
    try:
        async for message in source:
            if message.type == aiohttp.WSMsgType.TEXT:
                await target.send_str(message.data)
            elif message.type == aiohttp.WSMsgType.BINARY:
                await target.send_bytes(message.data)
    finally:
        code = source.close_code
        if not code or code == aiohttp.WSCloseCode.ABNORMAL_CLOSURE:  # That one may not be sent.
            code = aiohttp.WSCloseCode.GOING_AWAY
        await target.close(code=code)
