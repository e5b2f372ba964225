"""API keys: their file, which has only their hashes, and what each may use."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import re
import secrets
import tempfile
from pathlib import Path
from typing import Any

_VERSION = 1
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}")
_HASH = re.compile(r"[0-9a-f]{64}")
QUOTAS = {
    "sandboxes": "Sandboxes at once, paused ones included",
    "snapshots": "Snapshots at once",
    "snapshot_gib": "No more snapshots are taken once they are this large together",
    "commands": "Commands, terminals, watchers and pieces of code that run at once",
    "max_timeout_seconds": "The longest life that one call can give a sandbox",
    "requests_per_second": "On average; twice as many may come in a burst",
}


class KeysError(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class Key:
    name: str
    sha256: str
    profile: str | None = None
    sandboxes: int = 100
    snapshots: int = 100
    snapshot_gib: int = 10
    commands: int = 16
    max_timeout_seconds: int = 24 * 3600
    requests_per_second: int = 500

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise KeysError(f"{self.name!r} is no name for a key: use letters, digits and _.@-")
        if not isinstance(self.sha256, str) or not _HASH.fullmatch(self.sha256):
            raise KeysError(
                f"the sha256 of {self.name} must be 64 hexadecimal digits, and never the key itself"
            )
        if not isinstance(self.profile, (str, type(None))):
            raise KeysError(f"the profile of {self.name} must be a name")
        for quota in QUOTAS:
            if type(getattr(self, quota)) is not int or getattr(self, quota) < 0:
                raise KeysError(f"the {quota} of {self.name} must be a whole number")


def hash_of(secret: str) -> str:
    """A key is long and random, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="surrogateescape")).hexdigest()


def only_key(secret: str, profile: str | None) -> Key:
    """It shares the gateway with no other, so it may have nearly all that one connection to a daemon may."""
    return Key(
        "default", hash_of(secret), profile, sandboxes=1000, snapshots=1000, snapshot_gib=1000, commands=56
    )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [name for name, _ in pairs]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise KeysError(f"{min(repeated)!r} is there twice")
    return dict(pairs)


def _key_from(name: str, members: object) -> Key:
    if not isinstance(members, dict) or "sha256" not in members:
        raise KeysError(f"the key {name!r} must be an object with a sha256")
    if unknown := members.keys() - {"sha256", "profile", *QUOTAS}:
        raise KeysError(f"the key {name!r} has the unknown setting {min(unknown)!r}")
    return Key(name, **members)


def read_keys(file: Path) -> list[Key]:
    try:
        document = json.loads(file.read_bytes(), object_pairs_hook=_without_repeats)
        if file.stat().st_mode & 0o022:
            raise KeysError("others can write it, and so add a key: run chmod go-w on it")
        if not isinstance(document, dict) or not isinstance(document.get("keys"), dict):
            raise KeysError('it must be an object with "version" and "keys"')
        if document.get("version") != _VERSION:
            raise KeysError(f"its version is {document.get('version')}, and this release reads {_VERSION}")
        keys = [_key_from(name, members) for name, members in document["keys"].items()]
        if len({key.sha256 for key in keys}) < len(keys):
            raise KeysError("two names have the same key")
    except (OSError, ValueError, RecursionError, KeysError) as error:
        raise KeysError(f"{file}: {error}") from None
    return keys


def _write_keys(file: Path, keys: list[Key]) -> None:
    by_name = {key.name: dataclasses.asdict(key) for key in keys}
    for members in by_name.values():
        del members["name"]
    file = file.resolve()
    with tempfile.NamedTemporaryFile("w", dir=file.parent, prefix=f".{file.name}.", delete=False) as draft:
        json.dump({"version": _VERSION, "keys": by_name}, draft, indent=2)
        draft.write("\n")
        draft.flush()
        if file.exists():  # Root may be editing the file of the gateway's user.
            status = file.stat()
            os.fchown(draft.fileno(), status.st_uid, status.st_gid)
            os.fchmod(draft.fileno(), status.st_mode & 0o777)
        os.fsync(draft.fileno())
    Path(draft.name).replace(file)


def add_key(file: Path, name: str, settings: dict[str, Any]) -> str:
    """Returns the key, which is kept nowhere."""
    keys = read_keys(file) if file.exists() else []
    if any(key.name == name for key in keys):
        raise KeysError(f"{file} has a key named {name}: remove that first")
    secret = f"e2b_{secrets.token_hex(20)}"  # Some clients insist on this form.
    _write_keys(file, [*keys, Key(name, hash_of(secret), **settings)])
    return secret


def remove_key(file: Path, name: str) -> None:
    keys = read_keys(file)
    if all(key.name != name for key in keys):
        raise KeysError(f"{file} has no key named {name}")
    _write_keys(file, [key for key in keys if key.name != name])
