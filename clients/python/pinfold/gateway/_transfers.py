"""Uploads and downloads, by a sandbox's token or by a signed address."""

from __future__ import annotations

import asyncio
import functools
import hashlib
import hmac
import posixpath
import re
import tempfile
import time
from base64 import b64encode
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import IO, TypeVar, cast

from aiohttp import BodyPartReader, web

from ._connect import user_named
from ._refusals import RefusedError, invalid, not_served
from ._sandboxes import Box, path_in_sandbox

T = TypeVar("T")

_STALLED_SECONDS = 60
_MAX_FILE_BYTES = 1 << 30
_MAX_FILES = 10_000
_PIECE_BYTES = 1 << 20
# A browser must not run what a sandbox wrote as a page of the gateway's.
_DOWNLOAD_HEADERS = {
    "Content-Type": "application/octet-stream",
    "Content-Disposition": "attachment",
    "X-Content-Type-Options": "nosniff",
}


def is_signed(request: web.BaseRequest, token: str) -> bool:
    """A signature is for reading or for writing one path, as one user, until any time that it names."""
    query = request.query
    if request.path != "/files" or "signature" not in query:
        return False
    operation = "read" if request.method == "GET" else "write"
    parts = [query.get("path", ""), operation, query.get("username", ""), token]
    if (expiry := query.get("signature_expiration")) is not None:
        if not (expiry.isascii() and expiry.isdigit() and len(expiry) < 20 and int(expiry) >= time.time()):
            return False
        parts.append(expiry)
    digest = hashlib.sha256(":".join(parts).encode(errors="replace")).digest()
    return hmac.compare_digest(
        query["signature"].encode(errors="replace"), b"v1_" + b64encode(digest).rstrip(b"=")
    )


async def serve_files(request: web.BaseRequest, box: Box) -> web.StreamResponse:
    """A file passes through the gateway's disk, so that a slow client holds none of the daemon's streams."""
    user = user_named(request.query.get("username"))
    if request.method not in ("GET", "POST"):
        raise not_served(f"{request.method} /files")
    async with box.account.transfers:
        if request.method == "GET":
            return await _download(request, box, user)
        if request.content_type == "multipart/form-data":
            return web.json_response(await _take_form(request, box, user))
        path = request.query.get("path", "")
        return web.json_response([await _take_file(box, path, user, request.content.read)])


def _too_large() -> RefusedError:
    return RefusedError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "a file that goes in or out may take 1 GiB")


async def _unless_stalled(work: Awaitable[T]) -> T:
    try:
        return await asyncio.wait_for(work, _STALLED_SECONDS)
    except asyncio.TimeoutError:
        raise RefusedError(
            HTTPStatus.REQUEST_TIMEOUT, f"nothing was moved for {_STALLED_SECONDS} s"
        ) from None


async def _download(request: web.BaseRequest, box: Box, user: str | None) -> web.StreamResponse:
    params = {
        "path": path_in_sandbox(request.query.get("path", "")),
        "user": user,
        "max_bytes": _MAX_FILE_BYTES,
    }
    with tempfile.SpooledTemporaryFile(_PIECE_BYTES) as spool:

        def keep(receive: Callable[[int], bytes]) -> int:
            while piece := receive(_PIECE_BYTES):
                spool.write(piece)
            return spool.tell()

        async with box.account.helpers:
            box.check_running()
            exchange, params = box.sandbox._session.prepare("file.read", params)
            if (await exchange.download_to(params, keep))["file_bytes"] > _MAX_FILE_BYTES:
                raise _too_large()
        response = web.StreamResponse(headers={**_DOWNLOAD_HEADERS, "Content-Length": str(spool.tell())})
        await response.prepare(request)
        spool.seek(0)
        while piece := spool.read(_PIECE_BYTES):
            await _unless_stalled(response.write(piece))
        return response


async def _take_form(request: web.BaseRequest, box: Box, user: str | None) -> list[dict[str, str]]:
    written: list[dict[str, str]] = []
    try:
        async for part in await request.multipart():
            if not isinstance(part, BodyPartReader) or part.name != "file":
                raise invalid("each part of the form must be named 'file'")
            if len(written) == (1 if request.query.get("path") else _MAX_FILES):
                raise invalid(f"an upload may have {_MAX_FILES} files, or one if its address has the path")
            path = request.query.get("path") or _file_name(part)
            written.append(await _take_file(box, path, user, functools.partial(_read_part, part)))
    except (ValueError, AssertionError) as error:
        raise invalid(f"the form is malformed: {error}") from None
    return written


async def _read_part(part: BodyPartReader, most: int) -> bytes:
    """No bytes may also mean that the form is cut short, and reading on then raises."""
    while not part.at_eof():
        if piece := await part.read_chunk(most):
            return piece
    return b""


def _file_name(part: BodyPartReader) -> str:
    """It is a path, of which the usual parsers would drop a first slash or a last space."""
    found = re.search(r'; *filename="((?:[^"\\]|\\.)*)"', part.headers.get("Content-Disposition", ""))
    name = re.sub(r'\\([\\"])', r"\1", found[1]) if found else ""
    return name.replace("%22", '"').replace("%0A", "\n").replace("%0D", "\r")


async def _take_file(
    box: Box, path: str, user: str | None, read: Callable[[int], Awaitable[bytes]]
) -> dict[str, str]:
    if not path:
        raise invalid("the upload has no path")
    path = path_in_sandbox(path)
    with tempfile.SpooledTemporaryFile(_PIECE_BYTES) as spool:
        while piece := await _unless_stalled(read(_PIECE_BYTES)):
            if spool.tell() + len(piece) > _MAX_FILE_BYTES:
                raise _too_large()
            spool.write(piece)
        is_small = spool.tell() <= _PIECE_BYTES
        spool.seek(0)
        content = spool.read() if is_small else cast("IO[bytes]", spool)
        async with box.account.helpers:
            box.check_running()
            await box.sandbox.write_file(path, content, user=user)
    return {"name": posixpath.basename(path), "type": "file", "path": path}
