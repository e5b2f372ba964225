"""Decides whose each request is and which sandbox it is for, and refuses all that lack the right secret.

the API                      the key, in X-API-Key
port 49983, commands, files  the sandbox's access token; or for one file, a signature made with it
port 49999, code             its access token; or for contexts, its traffic token, as the clients send that
any other port, a preview    its id; and its traffic token, if it was made without public traffic
"""

from __future__ import annotations

import asyncio
import dataclasses
import hmac
import re
import time
from http import HTTPStatus

from aiohttp import web
from aiohttp.http import HttpProcessingError

from .._errors import CommandUnavailableError, Error, NotFoundError
from ._accounts import Account, Rate
from ._code import serve_code
from ._connect import error_of, serve_rpc
from ._control import Control
from ._filesystem import FILESYSTEM_METHODS
from ._keys import Key, hash_of
from ._previews import serve_preview
from ._processes import PROCESS_METHODS
from ._refusals import RefusedError, as_refusal, gone, invalid
from ._sandboxes import Box, Sandboxes, in_background, log
from ._transfers import is_signed, serve_files
from ._watchers import WATCH_METHODS

_COMMANDS_PORT, _CODE_PORT = 49983, 49999
_METHODS = PROCESS_METHODS | FILESYSTEM_METHODS | WATCH_METHODS
_PORT_AND_ID = re.compile(r"([0-9]{1,5})-([0-9a-f]{32})\.")
_SEARCHES_PER_SECOND = 20
_LOOK_FOR_MISSING_SECONDS = 5
_FIRST_REQUEST_SECONDS = 10
_IDLE_SECONDS = 75
_REMEMBERED_PEERS = 1024
_NO_KEY = "0" * 64


def _has_token(request: web.BaseRequest, header: str, token: str) -> bool:
    return hmac.compare_digest(request.headers.get(header, "").encode(errors="replace"), token.encode())


def _unauthorised(cause: str) -> RefusedError:
    return RefusedError(HTTPStatus.UNAUTHORIZED, cause)


class Gateway:
    def __init__(self, sandboxes: Sandboxes, domain: str) -> None:
        self._sandboxes = sandboxes
        self._control = Control(sandboxes, domain)
        self._accounts: dict[str, Account] = {}
        self._by_hash: dict[str, Account] = {}
        self._searches: dict[str | None, Rate] = {}
        self._silent: dict[web.RequestHandler, float | None] = {}
        self.server = web.Server(
            self._handle, handler_cancellation=True, keepalive_timeout=_IDLE_SECONDS, access_log=None
        )

    def account_of(self, name: str) -> Account:
        """A key that has been removed has one too, which nothing opens."""
        if name not in self._accounts:
            self._accounts[name] = Account(Key(name, _NO_KEY))
        return self._accounts[name]

    def use_keys(self, keys: list[Key]) -> None:
        for account in self._accounts.values():
            account.key = dataclasses.replace(account.key, sha256=_NO_KEY)
        for key in keys:
            self.account_of(key.name).key = key
        self._by_hash = {key.sha256: self._accounts[key.name] for key in keys}

    async def keep_house(self) -> None:
        """Ends what has expired, and notices what the daemon has lost."""
        looked, looking = time.monotonic(), None
        while True:
            await asyncio.sleep(0.5)
            self._close_silent_connections()
            self._sandboxes.end_the_expired()
            is_due = self._sandboxes.boxes and time.monotonic() - looked > _LOOK_FOR_MISSING_SECONDS
            if is_due and (looking is None or looking.done()):
                looked, looking = time.monotonic(), in_background(self._look_for_missing())

    async def _look_for_missing(self) -> None:
        try:
            await self._sandboxes.look_for_missing()
        except Error as error:
            log.warning("the sandboxes cannot be listed: %s", error)

    def _close_silent_connections(self) -> None:
        """One that has shown no secret in time is closed, so that strangers cannot hold many."""
        now = time.monotonic()
        self._silent = {each: self._silent.get(each, now) for each in self.server.connections}
        for connection, since in self._silent.items():
            if since is not None and now - since > _FIRST_REQUEST_SECONDS:
                connection.force_close()

    def _admit(self, request: web.BaseRequest) -> None:
        self._silent[request.protocol] = None
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self._route(request)
        except (Error, RefusedError) as error:
            refusal = as_refusal(error)
        except (web.RequestPayloadError, HttpProcessingError):
            refusal = invalid("the request's body is malformed")
        except ConnectionError:
            refusal = invalid("the connection was lost")
        if request.writer.output_size and request.transport:
            request.transport.abort()  # A part of an answer must not pass for the whole.
        body = (
            error_of(refusal)
            if request.path in _METHODS
            else {"code": refusal.status, "message": str(refusal)}
        )
        return web.json_response(body, status=refusal.status)

    async def _route(self, request: web.BaseRequest) -> web.StreamResponse:
        # The name comes first, so that a page in one sandbox's preview cannot address another by a header.
        if named := _PORT_AND_ID.match(request.headers.get("Host", "").lower()):
            return await self._serve_sandbox(request, named[2], named[1])
        if "E2b-Sandbox-Id" in request.headers:
            port = request.headers.get("E2b-Sandbox-Port", str(_COMMANDS_PORT))
            return await self._serve_sandbox(request, request.headers["E2b-Sandbox-Id"], port)
        if request.path == "/files" and "signature" in request.query:
            return await self._serve_sandbox(request, self._signer_of(request), str(_COMMANDS_PORT))
        account = self._by_hash.get(hash_of(request.headers.get("X-API-Key", "")))
        if account is None:
            raise _unauthorised("the API key is missing or wrong")
        with account.traffic.request(account.key.requests_per_second):
            self._admit(request)
            return await self._control.serve(request, account)

    def _signer_of(self, request: web.BaseRequest) -> str:
        """With one address for all sandboxes, only its signature tells which one a link is for."""
        if len(self._searches) > _REMEMBERED_PEERS:
            self._searches.clear()
        self._searches.setdefault(request.remote, Rate()).take(_SEARCHES_PER_SECOND)
        for id, box in self._sandboxes.boxes.items():
            if is_signed(request, self._sandboxes.token(box, "access")):
                return id
        raise _unauthorised("the signature is wrong, or has expired")

    def _check_token(self, request: web.BaseRequest, box: Box, port: int) -> None:
        access = self._sandboxes.token(box, "access")
        if port == _COMMANDS_PORT:
            is_allowed = is_signed(request, access)
        elif port == _CODE_PORT and not request.path.startswith("/contexts"):
            is_allowed = False
        else:
            is_allowed = (port != _CODE_PORT and box.record.public) or _has_token(
                request, "E2B-Traffic-Access-Token", self._sandboxes.token(box, "traffic")
            )
        if not is_allowed and not _has_token(request, "X-Access-Token", access):
            raise _unauthorised("the sandbox's token is missing or wrong")

    async def _serve_sandbox(self, request: web.BaseRequest, id: str, port_text: str) -> web.StreamResponse:
        if not re.fullmatch(r"[1-9][0-9]{0,4}", port_text) or (port := int(port_text)) > 65535:
            raise invalid("the port must be from 1 to 65535")
        box = self._sandboxes.boxes.get(id)
        if box is None or box.missing or box.account.key.sha256 == _NO_KEY:
            raise gone()
        self._check_token(request, box, port)
        account = box.account
        traffic = account.traffic if port in (_COMMANDS_PORT, _CODE_PORT) else account.previews
        with traffic.request(account.key.requests_per_second):
            self._admit(request)
            if box.record.paused and box.record.auto_resume and request.path != "/health":
                async with box.changing:
                    self._sandboxes.extend(box, box.record.timeout)
            box.check_running()
            try:
                return await self._serve_port(request, box, port)
            except (NotFoundError, CommandUnavailableError) as error:
                if error.errno is None:  # It is not about a file.
                    await self._look_for_missing()
                    box.check_running()
                raise

    async def _serve_port(self, request: web.BaseRequest, box: Box, port: int) -> web.StreamResponse:
        if port == _CODE_PORT:
            return await serve_code(request, box, self._sandboxes)
        if port != _COMMANDS_PORT:
            return await serve_preview(request, box, port)
        if request.path == "/health":
            return web.Response(status=HTTPStatus.NO_CONTENT)
        if request.path == "/files":
            return await serve_files(request, box)
        return await serve_rpc(request, box, _METHODS)
