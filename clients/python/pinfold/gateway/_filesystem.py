"""Listing, making, moving and removing files. Each is a plain command, which the policy judges and logs."""

from __future__ import annotations

import errno
import os
import posixpath
from http import HTTPStatus
from typing import Any

from ..adapters._shared import SMALL_CAPTURE, Collector
from ._connect import Method, Rpc
from ._control import iso_time
from ._processes import failure_in
from ._refusals import RefusedError, invalid
from ._sandboxes import path_in_sandbox

_MAX_LISTING_BYTES = 8 << 20
_MAX_DEPTH = 256
# GNU find's: its type, that of what it leads to, size, mode as a number and as text, owner, group, time,
# a link's target, and its path.
_FORMAT = ("%y", "%Y", "%s", "%m", "%M", "%u", "%g", "%T@", "%l", "%p")
_STATUS_BY_CAUSE = {
    errno.ENOENT: HTTPStatus.NOT_FOUND,
    errno.ENOTDIR: HTTPStatus.NOT_FOUND,
    errno.EACCES: HTTPStatus.FORBIDDEN,
    errno.EROFS: HTTPStatus.FORBIDDEN,
}


async def _run(rpc: Rpc, *argv: str) -> bytes:
    output = Collector(_MAX_LISTING_BYTES)
    async with rpc.box.account.helpers:
        result = await rpc.box.sandbox.exec(
            argv,
            on_output=lambda piece: output.add(piece) if piece.stream == "stdout" else None,
            exact_bytes=True,
            capture=SMALL_CAPTURE,
            **rpc.box.as_user(rpc.user),
        )
    if failure := failure_in(result):
        raise RefusedError(failure.status, f"{argv[0]}: {failure}")
    if not result.ok:
        said = result.stderr.text.partition("\n")[0] or result.body.partition("\n")[0]
        causes = (status for number, status in _STATUS_BY_CAUSE.items() if said.endswith(os.strerror(number)))
        raise RefusedError(next(causes, HTTPStatus.BAD_REQUEST), said)
    if output.truncated:
        raise RefusedError(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "the listing is over 8 MiB: ask for less depth"
        )
    return output.data()


def _entry(fields: list[str]) -> dict[str, Any]:
    kind, leads_to, size, mode, permissions, owner, group, modified, target, path = fields
    entry = {
        "name": posixpath.basename(path) or "/",
        "type": "FILE_TYPE_DIRECTORY" if leads_to == "d" else "FILE_TYPE_FILE",
        "path": path,
        "size": str(int(size)),
        "mode": int(mode, 8) & 0o777,
        "permissions": permissions,
        "owner": owner,
        "group": group,
        "modifiedTime": iso_time(float(modified)),
    }
    if kind == "l":
        entry |= {"isSymlink": True, "symlinkTarget": target}
        if leads_to in "NL?":  # It leads nowhere.
            entry["type"] = "FILE_TYPE_SYMLINK"
    return entry


async def _find(rpc: Rpc, path: str, depth: int) -> list[dict[str, Any]]:
    """The first is the path's own entry. To list a folder, a link to it is followed."""
    form = "".join(rf"{each}\0" for each in _FORMAT)
    found = await _run(rpc, "find", "-H" if depth else "-P", path, "-maxdepth", str(depth), "-printf", form)
    fields, count = found.decode(errors="replace").split("\0")[:-1], len(_FORMAT)
    try:
        return [_entry(fields[start : start + count]) for start in range(0, max(len(fields), 1), count)]
    except (ValueError, OverflowError, OSError):
        raise invalid("the sandbox's `find` gave what GNU find would not") from None


async def _stat(rpc: Rpc) -> object:
    path = path_in_sandbox((await rpc.message()).get("path", ""))
    return {"entry": (await _find(rpc, path, 0))[0]}


async def _list(rpc: Rpc) -> object:
    message = await rpc.message()
    path = path_in_sandbox(message.get("path", ""))
    folder, *entries = await _find(rpc, path, message.count("depth", 1, 0, _MAX_DEPTH) or 1)
    if folder["type"] != "FILE_TYPE_DIRECTORY":
        raise invalid(f"{path} is not a folder")
    return {"entries": sorted(entries, key=lambda entry: entry["path"].split("/"))}


async def _make_folder(rpc: Rpc) -> object:
    path = path_in_sandbox((await rpc.message()).get("path", ""))
    # It prints a line for each folder that it makes.
    if not await _run(rpc, "mkdir", "-pv", path):
        raise RefusedError(HTTPStatus.CONFLICT, f"{path} exists already")
    return {"entry": (await _find(rpc, path, 0))[0]}


async def _move(rpc: Rpc) -> object:
    message = await rpc.message()
    source, target = (path_in_sandbox(message.get(name, "")) for name in ("source", "destination"))
    await _find(rpc, source, 0)
    await _run(rpc, "mkdir", "-p", posixpath.dirname(target))
    await _run(rpc, "mv", "-T", source, target)
    return {"entry": (await _find(rpc, target, 0))[0]}


async def _remove(rpc: Rpc) -> object:
    path = (await rpc.message()).get("path", "")
    if not path:  # It would be the whole home.
        raise invalid("the path to remove is empty")
    await _run(rpc, "rm", "-rf", path_in_sandbox(path))
    return {}


FILESYSTEM_METHODS: dict[str, Method] = {
    "/filesystem.Filesystem/Stat": _stat,
    "/filesystem.Filesystem/ListDir": _list,
    "/filesystem.Filesystem/MakeDir": _make_folder,
    "/filesystem.Filesystem/Move": _move,
    "/filesystem.Filesystem/Remove": _remove,
}
