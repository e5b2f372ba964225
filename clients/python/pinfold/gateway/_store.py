"""What the gateway must remember across a restart: whose each sandbox and snapshot is, and when it ends."""

from __future__ import annotations

import dataclasses
import json
import os
import secrets
import sqlite3
from pathlib import Path
from typing import Any, TypeVar

_VERSION = 1


class StoreError(Exception):
    pass


@dataclasses.dataclass
class SandboxRecord:
    id: str
    """It is not the daemon's id, because it is enough to visit a preview, and so must stay out of the log."""
    key: str
    sandbox: str
    template: str
    metadata: dict[str, str]
    started: float
    timeout: int
    ends: float | None
    """When it is killed or paused; or, if it is paused, when it is removed."""
    cpus: int
    memory_mb: int
    disk_mb: int
    allow: list[str]
    public: bool = True
    paused: bool = False
    auto_pause: bool = False
    auto_resume: bool = False
    retention: int | None = None
    had_variables: bool = False
    """Code has run in it, or in the sandbox whose files it started with."""


@dataclasses.dataclass
class SnapshotRecord:
    id: str
    key: str
    snapshot: str
    name: str | None
    of_sandbox: str
    had_variables: bool


Record = TypeVar("Record", SandboxRecord, SnapshotRecord)


class Store:
    """One gateway has it at a time."""

    def __init__(self, file: Path) -> None:
        try:
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(file, os.O_WRONLY | os.O_CREAT, 0o600))
            self._database = sqlite3.connect(file, timeout=0, isolation_level=None)
            self.secret: str = self._prepare()
            """The sandboxes' tokens are derived from it."""
        except (OSError, sqlite3.Error, StoreError) as error:
            cause = "another gateway is using it" if "locked" in str(error) else error
            raise StoreError(f"{file}: {cause}. To use another file, pass --state") from None

    def _prepare(self) -> str:
        run = self._database.execute
        run("PRAGMA locking_mode = EXCLUSIVE")
        version = run("PRAGMA user_version").fetchone()[0]
        if version not in (0, _VERSION):
            raise StoreError(f"its version is {version}, and this release reads {_VERSION}")
        run("PRAGMA journal_mode = WAL")
        run("PRAGMA synchronous = NORMAL")
        run("BEGIN EXCLUSIVE")
        if version == 0:
            run("CREATE TABLE records (kind TEXT, id TEXT, fields TEXT, PRIMARY KEY (kind, id))")
            run("CREATE TABLE secret (value TEXT)")
            run("INSERT INTO secret VALUES (?)", [secrets.token_hex(32)])
            run(f"PRAGMA user_version = {_VERSION}")
        run("COMMIT")
        return str(run("SELECT value FROM secret").fetchone()[0])

    @staticmethod
    def _kind(kind: type[Any]) -> str:
        return "sandbox" if kind is SandboxRecord else "snapshot"

    def all(self, kind: type[Record]) -> list[Record]:
        rows = self._database.execute(
            "SELECT fields FROM records WHERE kind = ? ORDER BY rowid", [self._kind(kind)]
        )
        return [kind(**json.loads(fields)) for (fields,) in rows]

    def put(self, record: Record) -> None:
        row = [self._kind(type(record)), record.id, json.dumps(vars(record))]
        self._database.execute("INSERT OR REPLACE INTO records VALUES (?, ?, ?)", row)

    def delete(self, record: Record) -> None:
        row = [self._kind(type(record)), record.id]
        self._database.execute("DELETE FROM records WHERE kind = ? AND id = ?", row)

    def close(self) -> None:
        self._database.close()
