"""The API that a key calls: making, listing, pausing, forking and ending sandboxes."""

from __future__ import annotations

import asyncio
import json
import re
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

from aiohttp import web

from .._errors import Error
from .._options import Limits
from ._accounts import Account
from ._connect import read_body
from ._network import allow_list
from ._refusals import Fields, RefusedError, as_refusal, invalid, not_served
from ._sandboxes import Box, Sandboxes, Wanted, as_network, in_background
from ._store import SnapshotRecord

# It switches the clients' features on. The next ones, file metadata among them, are not served.
_ENVD_VERSION = "0.5.7"
_DEFAULT_TIMEOUT = 300
_MAX_RETENTION = 10 * 365 * 24 * 3600
_MAX_METADATA_CHARS = 16 << 10
_MAX_BODY_BYTES = 512 << 10
_MAX_FORKS = 100
_PAGE = 100
_REMEMBERED_CALLS = 256
_FILES_ONLY = {"Pinfold-Kept": "files only: no memory, and no processes"}
_CREATE_SETTINGS = (
    *("templateID", "timeout", "cpuCount", "memoryMB", "metadata", "envVars", "network", "secure"),
    *("allow_internet_access", "autoPause", "autoPauseMemory", "autoResume", "pausedRetentionSeconds"),
)


class Reply(NamedTuple):
    status: HTTPStatus
    body: object = None
    headers: Mapping[str, str] = {}


class Call(NamedTuple):
    account: Account
    body: Fields
    query: Mapping[str, str]
    id: str
    is_old: bool
    """Older clients leave /v2 out, and send their own defaults as if they had been asked for."""

    def timeout(self, default: int = _DEFAULT_TIMEOUT) -> int:
        most = self.account.key.max_timeout_seconds
        return self.body.count("timeout", min(default, most), 0, most)

    def refuse_memory(self, name: str = "memory") -> None:
        if self.body.get(name, False) and not (self.is_old and name != "memory"):
            raise not_served("keeping memory: a pause, a snapshot and a fork keep files only")


def iso_time(seconds: float) -> str:
    return (
        datetime.fromtimestamp(seconds, timezone.utc)
        .isoformat(timespec="microseconds")
        .replace("+00:00", "Z")
    )


def _page(call: Call, items: Sequence[tuple[str, object]], *, newest_first: bool = False) -> Reply:
    """Each item has a text by which it sorts. The token is that of the last one, which may go meanwhile."""
    limit, token = call.query.get("limit", str(_PAGE)), call.query.get("nextToken")
    if not re.fullmatch(r"[1-9][0-9]{0,5}", limit):
        raise invalid("limit must be a whole number from 1")
    rest = [item for item in items if not token or (item[0] < token if newest_first else item[0] > token)]
    rest.sort(key=lambda item: item[0], reverse=newest_first)
    page = rest[: min(int(limit), _PAGE)]
    headers = {"X-Next-Token": page[-1][0]} if len(page) < len(rest) else {}
    return Reply(HTTPStatus.OK, [described for _, described in page], headers)


def _describe_snapshot(record: SnapshotRecord) -> dict[str, Any]:
    return {"snapshotID": record.id, "names": [record.name] if record.name else []}


class Control:
    def __init__(self, sandboxes: Sandboxes, domain: str) -> None:
        self._sandboxes = sandboxes
        self._domain = domain
        self._answered: dict[str, OrderedDict[tuple[str, str], asyncio.Task[Reply]]] = {}
        self._routes: dict[str, Callable[[Call], Awaitable[Reply]]] = {
            "POST /sandboxes": self._create,
            "GET /sandboxes": self._list,
            "GET /sandboxes/ID": self._info,
            "DELETE /sandboxes/ID": self._kill,
            "POST /sandboxes/ID/connect": self._connect,
            "POST /sandboxes/ID/resume": self._resume,
            "POST /sandboxes/ID/timeout": self._set_timeout,
            "POST /sandboxes/ID/pause": self._pause,
            "POST /sandboxes/ID/fork": self._fork,
            "PUT /sandboxes/ID/network": self._set_network,
            "POST /sandboxes/ID/snapshots": self._snapshot,
            "GET /snapshots": self._list_snapshots,
            "DELETE /templates/ID": self._delete_snapshot,
        }

    async def serve(self, request: web.BaseRequest, account: Account) -> web.StreamResponse:
        parts = request.rel_url.raw_path.removeprefix("/v2").split("/")
        id = unquote(parts[2]) if len(parts) > 2 else ""
        route = f"{request.method} {'/'.join([*parts[:2], 'ID', *parts[3:]] if id else parts)}"
        if route not in self._routes:
            raise not_served(route[:200])
        text = await read_body(request, account, _MAX_BODY_BYTES)
        call = Call(account, Fields.parse(text), request.query, id, not request.path.startswith("/v2/"))
        # It goes on if the client leaves, so nothing is half done; and a repeat gets the first answer.
        answered = self._answered.setdefault(account.key.name, OrderedDict())
        repeat = (f"{route} {id}", request.headers.get("Idempotency-Key", ""))
        task = answered.get(repeat) or in_background(self._answer(route, call, len(text)))
        if repeat[1] and repeat not in answered:
            answered[repeat] = task
            task.add_done_callback(
                lambda _: (task.cancelled() or task.exception()) and answered.pop(repeat, None)
            )
            if len(answered) > _REMEMBERED_CALLS:
                answered.popitem(last=False)
        reply: Reply = await asyncio.shield(task)
        if reply.body is None:
            return web.Response(status=reply.status, headers=reply.headers)
        return web.json_response(reply.body, status=reply.status, headers=reply.headers)

    async def _answer(self, route: str, call: Call, size: int) -> Reply:
        with call.account.traffic.under_way(size):
            if "/sandboxes/ID" not in route or route.startswith("GET"):
                return await self._routes[route](call)
            async with self._sandboxes.find(call.account, call.id, or_missing=True).changing:
                return await self._routes[route](call)

    def _box(self, call: Call) -> Box:
        return self._sandboxes.find(call.account, call.id)

    def _running_box(self, call: Call) -> Box:
        box = self._box(call)
        if box.record.paused:
            raise RefusedError(HTTPStatus.CONFLICT, "the sandbox is paused: connect to it first")
        return box

    def _access_to(self, box: Box) -> dict[str, Any]:
        return {
            "templateID": box.record.template,
            "sandboxID": box.record.id,
            "clientID": "pinfold",
            "envdVersion": _ENVD_VERSION,
            "envdAccessToken": self._sandboxes.token(box, "access"),
            "trafficAccessToken": self._sandboxes.token(box, "traffic"),
            "domain": self._domain,
        }

    @staticmethod
    def _describe(box: Box) -> dict[str, Any]:
        record = box.record
        return {
            "templateID": record.template,
            "alias": record.template,
            "sandboxID": record.id,
            "clientID": "pinfold",
            "envdVersion": _ENVD_VERSION,
            "startedAt": iso_time(record.started),
            "endAt": iso_time(time.time() if record.paused else record.ends or 0),
            "expiresAt": iso_time(record.ends) if record.paused and record.ends else None,
            "pausedRetentionSeconds": record.retention,
            "cpuCount": record.cpus,
            "memoryMB": record.memory_mb,
            "diskSizeMB": record.disk_mb,
            "metadata": record.metadata,
            "state": "paused" if record.paused else "running",
            **({"pauseMode": "filesystem"} if record.paused else {}),
        }

    async def _allow_list(self, settings: Fields, internet: bool | None) -> list[str] | None:
        has_ceilings = (
            "allowOut" in settings.members and (await self._sandboxes.client.info()).policy != "built-in"
        )
        return allow_list(settings, internet, has_ceilings=has_ceilings)

    async def _create(self, call: Call) -> Reply:
        body, network = call.body, call.body.part("network")
        body.refuse_all_but(_CREATE_SETTINGS)
        network.refuse_all_but(("allowOut", "denyOut", "allowPublicTraffic"))
        call.refuse_memory("autoPauseMemory")
        metadata = body.texts_by_name("metadata")
        if len(json.dumps(metadata)) > _MAX_METADATA_CHARS:
            raise invalid(f"metadata may take {_MAX_METADATA_CHARS >> 10} KiB")
        memory_mb, internet = body.optional("memoryMB", int), body.optional("allow_internet_access", bool)
        limits: Limits = {
            "cpus": body.optional("cpuCount", int),
            "memory_bytes": memory_mb and memory_mb << 20,
        }
        settings: dict[str, Any] = {
            "public": network.get("allowPublicTraffic", True),
            "auto_pause": body.get("autoPause", False),
            "auto_resume": body.part("autoResume").get("enabled", False),
        }
        if "pausedRetentionSeconds" in body.members:
            settings["retention"] = body.count("pausedRetentionSeconds", 0, 1, _MAX_RETENTION)
        allow = await self._allow_list(network, None if call.is_old and internet else internet)
        template, env = body.get("templateID", "base"), body.texts_by_name("envVars")
        wanted = Wanted(template, call.timeout(), metadata, env, limits, allow, settings)
        return Reply(HTTPStatus.CREATED, self._access_to(await self._sandboxes.create(call.account, wanted)))

    async def _list(self, call: Call) -> Reply:
        query = call.query
        metadata = {
            unquote(name): unquote(value) for name, value in parse_qsl(query.get("metadata", ""), True)
        }
        states = query.get("state", "running" if call.is_old else "running,paused").split(",")
        try:
            after = datetime.fromisoformat(
                query.get("startedAfter", "1970-01-02").replace("Z", "+00:00")
            ).timestamp()
        except (ValueError, OverflowError):
            raise invalid("startedAfter must be a time in ISO 8601") from None
        items = [
            (f"{box.record.started:018.6f}-{box.record.id[:8]}", self._describe(box))
            for box in self._sandboxes.of(call.account)
            if metadata.items() <= box.record.metadata.items()
            and ("paused" if box.record.paused else "running") in states
            and box.record.started >= after
            and query.get("template") in (None, box.record.template)
        ]
        if call.is_old:
            return Reply(HTTPStatus.OK, [described for _, described in items])
        return _page(call, items, newest_first=query.get("order") != "asc")

    async def _info(self, call: Call) -> Reply:
        box = self._box(call)
        record = box.record
        details = {
            "allowInternetAccess": "*" in record.allow,
            "network": {
                "allowPublicTraffic": record.public,
                "allowOut": record.allow,
                "denyOut": ["0.0.0.0/0"],
            },
            "lifecycle": {
                "autoResume": record.auto_resume,
                "onTimeout": "pause" if record.auto_pause else "kill",
            },
        }
        return Reply(HTTPStatus.OK, self._access_to(box) | self._describe(box) | details)

    async def _kill(self, call: Call) -> Reply:
        await self._sandboxes.kill(self._sandboxes.find(call.account, call.id, or_missing=True))
        return Reply(HTTPStatus.NO_CONTENT)

    async def _connect(self, call: Call) -> Reply:
        call.body.refuse_all_but(("timeout", "memory"))
        call.refuse_memory()
        box, timeout = self._box(call), call.timeout()
        was_paused = box.record.paused
        if was_paused or time.time() + timeout > (box.record.ends or 0):
            self._sandboxes.extend(box, timeout)
        return Reply(HTTPStatus.CREATED if was_paused else HTTPStatus.OK, self._access_to(box))

    async def _resume(self, call: Call) -> Reply:
        if not self._box(call).record.paused:
            raise RefusedError(HTTPStatus.CONFLICT, "the sandbox is running")
        return await self._connect(call)

    async def _set_timeout(self, call: Call) -> Reply:
        self._sandboxes.extend(self._running_box(call), call.timeout())
        return Reply(HTTPStatus.NO_CONTENT)

    async def _pause(self, call: Call) -> Reply:
        call.refuse_memory()
        await self._sandboxes.pause(self._running_box(call))
        return Reply(HTTPStatus.NO_CONTENT, None, _FILES_ONLY)

    async def _set_network(self, call: Call) -> Reply:
        call.body.refuse_all_but(("allowOut", "denyOut", "allow_internet_access"))
        box = self._running_box(call)
        # The new settings replace the old, and to E2B none at all means the Internet.
        allow = await self._allow_list(call.body, call.body.get("allow_internet_access", True))
        box.record.allow = (await box.sandbox.set_network(as_network(allow or []))).enforced.allow or []
        self._sandboxes.save(box)
        return Reply(HTTPStatus.NO_CONTENT)

    async def _fork(self, call: Call) -> Reply:
        call.body.refuse_all_but(("timeout", "count"))
        box = self._box(call)
        record = box.record
        kept = ("public", "auto_pause", "auto_resume", "retention", "had_variables")
        settings = {name: getattr(record, name) for name in kept}
        wanted = Wanted(record.template, call.timeout(), record.metadata, {}, {}, record.allow, settings)
        count = call.body.count("count", 1, 1, _MAX_FORKS)
        snapshot = (await box.sandbox.snapshot()).snapshot

        async def one() -> dict[str, Any]:
            try:
                return {
                    "sandbox": self._access_to(await self._sandboxes.create(call.account, wanted, snapshot))
                }
            except (Error, RefusedError) as error:
                return {"error": {"code": as_refusal(error).status, "message": str(error)}}

        try:
            return Reply(
                HTTPStatus.CREATED, await asyncio.gather(*(one() for _ in range(count))), _FILES_ONLY
            )
        finally:
            with suppress(Error):  # Raising here would lose the forks' ids.
                await self._sandboxes.client.delete_snapshot(snapshot)

    async def _snapshot(self, call: Call) -> Reply:
        call.body.refuse_all_but(("name", "memory"))
        call.refuse_memory()
        name = call.body.get("name", "").removesuffix(":default") or None
        if name and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:/-]{0,127}", name):
            raise invalid("a snapshot's name may have up to 128 letters, digits and _.:/-")
        record = await self._sandboxes.take_snapshot(self._box(call), name)
        return Reply(HTTPStatus.CREATED, _describe_snapshot(record), _FILES_ONLY)

    async def _list_snapshots(self, call: Call) -> Reply:
        await self._sandboxes.measure_snapshots()
        items = [
            (record.id, _describe_snapshot(record))
            for record in self._sandboxes.snapshots_of(call.account)
            if call.query.get("sandboxID") in (None, record.of_sandbox)
            and call.query.get("name") in (None, record.name, record.id)
        ]
        return _page(call, items)

    async def _delete_snapshot(self, call: Call) -> Reply:
        record = self._sandboxes.find_snapshot(call.account, call.id)
        if record is None:
            raise RefusedError(
                HTTPStatus.NOT_FOUND, "the key has no such snapshot, and images cannot be deleted"
            )
        await self._sandboxes.delete_snapshot(record)
        return Reply(HTTPStatus.NO_CONTENT)
