"""The lives of the keys' sandboxes and snapshots. Only this file asks the daemon to make one."""

from __future__ import annotations

import asyncio
import dataclasses
import hmac
import logging
import math
import posixpath
import secrets
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from .._client import AsyncClient, AsyncSandbox
from .._errors import CommandUnavailableError, Error, NotFoundError
from .._options import AllowList, Limits
from .._records import SandboxInfo
from ._accounts import Account, too_many
from ._refusals import RefusedError, gone, invalid
from ._store import SandboxRecord, SnapshotRecord, Store

HOME = "/home/user"
DEFAULT_TEMPLATES = ("base", "code-interpreter-v1")
_MIB = 1 << 20
_RETRY_SECONDS = 5

log = logging.getLogger("pinfold.gateway")
# A loop holds its tasks only weakly.
_tasks: set[asyncio.Task[Any]] = set()


def in_background(work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


def path_in_sandbox(path: str) -> str:
    """It is always absolute, so no program takes it for an option."""
    if path == "~" or path.startswith("~/"):
        path = HOME + path[1:]
    return "/" + posixpath.normpath(posixpath.join(HOME, path)).lstrip("/")


def as_network(allow: list[str]) -> str | AllowList:
    return {"allow": allow} if allow else "none"


@dataclasses.dataclass
class Wanted:
    """All that a client can choose of a new sandbox. None of it names a back end or a path of the host's."""

    template: str
    timeout: int
    metadata: dict[str, str]
    env: dict[str, str]
    limits: Limits
    allow: list[str] | None
    settings: dict[str, Any]
    """More fields of its record."""


class Box:
    """A sandbox as its key sees it."""

    def __init__(self, record: SandboxRecord, sandbox: AsyncSandbox, account: Account) -> None:
        self.record = record
        self.sandbox = sandbox
        self.account = account
        self.missing = False
        """The daemon does not have it now, or has it as lost. Its node may yet come back."""
        self.is_lost = False
        """It is missing, and still takes room in the daemon."""
        self.is_expiring = False
        self.changing = asyncio.Lock()
        self.processes: dict[int, Any] = {}
        self.watchers: dict[str, Any] = {}
        self.contexts: dict[str, Any] = {}

    @property
    def is_running(self) -> bool:
        return not self.missing and not self.record.paused

    @property
    def is_due(self) -> bool:
        return self.record.ends is not None and self.record.ends <= time.time()

    def check_running(self) -> None:
        """Call it just before each call to the daemon, which would start a paused sandbox again."""
        if not self.is_running:
            raise gone()

    def as_user(self, user: str | None, env: dict[str, str] | None = None) -> dict[str, Any]:
        """The options of a command that is about to be sent."""
        self.check_running()
        home = {"HOME": "/root"} if user == "root" else {}
        return {"user": user, "env": home | (env or {}), "labels": {"key": self.record.key}}


class Sandboxes:
    def __init__(self, client: AsyncClient, store: Store, default_image: str | None) -> None:
        self.client = client
        self._store = store
        self._default_image = default_image
        self._mark = self.derive("gateway")[:16]
        self.boxes: dict[str, Box] = {}
        self.snapshots = {record.id: record for record in store.all(SnapshotRecord)}
        self._snapshot_bytes: dict[str, int | None] = {}

    def derive(self, purpose: str) -> str:
        return hmac.new(self._store.secret.encode(), purpose.encode(), "sha256").hexdigest()

    def token(self, box: Box, purpose: str) -> str:
        """It changes with the key, so that replacing a key that has leaked ends its tokens too."""
        return self.derive(f"{purpose} {box.record.id} {box.account.key.sha256}")

    def _sandbox_named(self, id: str) -> AsyncSandbox:
        return AsyncSandbox._of(self.client._session._replace(sandbox=id))

    async def load(self, account_of: Callable[[str], Account]) -> None:
        """Takes up the sandboxes of an earlier run, and closes any that it made and had not yet recorded."""
        for record in self._store.all(SandboxRecord):
            self.boxes[record.id] = Box(record, self._sandbox_named(record.sandbox), account_of(record.key))
        recorded = {box.record.sandbox for box in self.boxes.values()}
        for info in await self.look_for_missing():
            if (info.labels or {}).get("gateway") == self._mark and info.sandbox not in recorded:
                await self._sandbox_named(info.sandbox).close()

    async def look_for_missing(self) -> list[SandboxInfo]:
        known = list(self.boxes.values())
        listed = await self.client.list_sandboxes()
        usable = {info.sandbox for info in listed if info.state not in ("lost", "damaged")}
        lost = {info.sandbox for info in listed} - usable
        for box in known:
            box.is_lost = box.record.sandbox in lost
            box.missing = box.record.sandbox not in usable or box.record.id not in self.boxes
        return listed

    def of(self, account: Account) -> list[Box]:
        return [box for box in self.boxes.values() if box.account is account and not box.missing]

    def find(self, account: Account, id: str, *, or_missing: bool = False) -> Box:
        box = self.boxes.get(id)
        if box is None or box.account is not account or (box.missing and not or_missing):
            raise RefusedError(HTTPStatus.NOT_FOUND, f"the sandbox {id[:64]!r} was not found")
        return box

    def snapshots_of(self, account: Account) -> list[SnapshotRecord]:
        own = (each for each in self.snapshots.values() if each.key == account.key.name)
        return [each for each in own if self._snapshot_bytes.get(each.id, 0) is not None]

    def find_snapshot(self, account: Account, name: str) -> SnapshotRecord | None:
        name = name.removesuffix(":default")
        return next((each for each in self.snapshots_of(account) if name in (each.id, each.name)), None)

    def save(self, box: Box) -> None:
        if box.record.id in self.boxes:
            self._store.put(box.record)

    async def create(self, account: Account, wanted: Wanted, snapshot: str | None = None) -> Box:
        """`snapshot` is the daemon's id of one to start from, in place of what the template names."""
        if snapshot is None and (named := self.find_snapshot(account, wanted.template)):
            snapshot = named.snapshot
            wanted.settings["had_variables"] = named.had_variables
        held = sum(box.account is account and (box.is_lost or not box.missing) for box in self.boxes.values())
        with account.room_for("sandboxes", held):
            try:
                info = await self._make(account.key.name, account.key.profile, wanted, snapshot)
            except CommandUnavailableError as error:
                if not str(error).startswith("there is no image"):  # The rest of that is for the operator.
                    raise
                cause = f"the template {wanted.template!r} is no image here, and no snapshot of the key's"
                raise RefusedError(HTTPStatus.NOT_FOUND, cause) from None
            now, enforced = time.time(), info.enforced
            record = SandboxRecord(
                id=secrets.token_hex(16),
                key=account.key.name,
                sandbox=info.sandbox,
                template=wanted.template,
                metadata=wanted.metadata,
                started=now,
                timeout=wanted.timeout,
                ends=now + wanted.timeout,
                cpus=math.ceil(enforced.cpus or 0),
                memory_mb=(enforced.memory_bytes or 0) // _MIB,
                disk_mb=(enforced.disk_bytes or 0) // _MIB,
                allow=enforced.allow or [],
                **wanted.settings,
            )
            box = self.boxes[record.id] = Box(record, self._sandbox_named(info.sandbox), account)
            self.save(box)
            return box

    async def _make(self, key: str, profile: str | None, wanted: Wanted, snapshot: str | None) -> SandboxInfo:
        image = self._default_image if wanted.template in DEFAULT_TEMPLATES else wanted.template
        made = await self.client._session.call(
            "sandbox.create",
            backend="namespace",
            profile=profile,
            image=None if snapshot else image,
            snapshot=snapshot,
            second_home=HOME,
            env=wanted.env if snapshot else {"HOME": HOME, **wanted.env},
            limits=wanted.limits,
            network=None if wanted.allow is None else as_network(wanted.allow),
            labels={"key": key, "gateway": self._mark},
        )
        info = SandboxInfo(made)
        if info.enforced.network in ("none", "allow") and not info.writable_paths:
            return info
        # The profile's defaults are for local callers. Nothing has run in it yet.
        await self._sandbox_named(info.sandbox).close()
        if info.writable_paths:
            cause = "the key's profile has writable_paths, and no key may reach a folder of the host's"
            raise RefusedError(HTTPStatus.FORBIDDEN, cause)
        return await self._make(key, profile, dataclasses.replace(wanted, allow=[]), snapshot)

    def extend(self, box: Box, seconds: int) -> None:
        """It also ends a pause. The next command starts the sandbox again."""
        box.record.paused, box.record.ends = False, time.time() + seconds
        self.save(box)

    async def pause(self, box: Box) -> None:
        record = box.record
        before = record.ends
        record.paused = True
        record.ends = None if record.retention is None else time.time() + record.retention
        try:
            if not box.missing:
                await box.sandbox.stop()
        except Error:
            record.paused, record.ends = False, before
            raise
        self.save(box)

    async def kill(self, box: Box) -> None:
        with suppress(NotFoundError):
            await box.sandbox.close()
        box.missing = True
        for watcher in box.watchers.values():
            watcher.close()
        if self.boxes.pop(box.record.id, None):
            self._store.delete(box.record)

    def end_the_expired(self) -> None:
        """Each by itself, as one may have to wait for a call that is under way."""
        for box in self.boxes.values():
            if box.is_due and not box.is_expiring:
                box.is_expiring = True
                in_background(self._expire(box))

    async def _expire(self, box: Box) -> None:
        try:
            async with box.changing:
                if box.is_due and box.record.auto_pause and not box.record.paused:
                    await self.pause(box)
                elif box.is_due:
                    await self.kill(box)
        except Error as error:
            log.warning("the sandbox %s has expired, and cannot be ended: %s", box.record.sandbox, error)
            await asyncio.sleep(_RETRY_SECONDS)
        finally:
            box.is_expiring = False

    async def measure_snapshots(self) -> None:
        """It also notices those that the daemon does not have now."""
        known = list(self.snapshots.values())
        sizes = {info.snapshot: info.bytes or 0 for info in await self.client.list_snapshots()}
        self._snapshot_bytes.update({record.id: sizes.get(record.snapshot) for record in known})

    async def take_snapshot(self, box: Box, name: str | None) -> SnapshotRecord:
        """A name moves to the new snapshot. The one that had it keeps its id."""
        if name in DEFAULT_TEMPLATES:
            raise invalid(f"a snapshot cannot be named {name}, as that is the default template")
        await self.measure_snapshots()
        own, most = self.snapshots_of(box.account), box.account.key.snapshot_gib
        if sum(self._snapshot_bytes.get(each.id) or 0 for each in own) >= most << 30:
            raise too_many(f"the key's snapshots may take {most} GiB")
        with box.account.room_for("snapshots", len(own)):
            taken = await box.sandbox.snapshot()
            if name and (older := self.find_snapshot(box.account, name)):
                older.name = None
                self._store.put(older)
            record = box.record
            made = SnapshotRecord(
                secrets.token_hex(16), record.key, taken.snapshot, name, record.id, record.had_variables
            )
            self.snapshots[made.id] = made
            self._store.put(made)
            return made

    async def delete_snapshot(self, record: SnapshotRecord) -> None:
        with suppress(NotFoundError):
            await self.client.delete_snapshot(record.snapshot)
        self._snapshot_bytes.pop(record.id, None)
        if self.snapshots.pop(record.id, None):
            self._store.delete(record)
