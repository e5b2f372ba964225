"""Reads a tar archive that a sandbox made, and so trusts none of it.

`tarfile` only parses the headers. By itself it would keep every one, read a header of any size, and take a
broken archive for one that has ended.
"""

from __future__ import annotations

import os
import re
import tarfile
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, cast

from ._errors import InvalidRequestError
from ._folder_packer import MAX_DEPTH, READ_BYTES

_MAX_NAME_BYTES = 4095
# This is for all the headers of one entry, and again for the zeros at the end.
_MAX_OVERHEAD = 16 << 10
_Kind = Literal["file", "folder", "symlink", "hard link"]
_KINDS: dict[bytes, _Kind] = {
    tarfile.REGTYPE: "file",
    tarfile.DIRTYPE: "folder",
    tarfile.SYMTYPE: "symlink",
    tarfile.LNKTYPE: "hard link",
}
_MALFORMED = "the archive is not a well-formed tar"


class Entry(NamedTuple):
    kind: _Kind
    parts: list[str]
    """None of them is empty, `.` or `..`."""
    target: str
    """What a symbolic link holds."""
    first: list[str]
    """The parts of the earlier entry that a hard link is to."""
    mode: int
    """It never has a set-id bit."""
    size: int
    nanoseconds: int


class CutShortError(Exception):
    """The stream has ended before the archive."""


class Archive:
    def __init__(self, receive: Callable[[int], bytes]) -> None:
        self._receive = receive
        self._position = 0
        self._overhead = 0
        self._last = b""

    def entries(self) -> Iterator[Entry]:
        """Each file's `content` must be read before the next entry."""
        headers = None
        while True:
            self._overhead = 0
            try:
                headers = headers or tarfile.TarFile(fileobj=cast("Any", self), encoding="utf-8")
                member = headers.next()
            except (tarfile.TarError, ValueError, IndexError, AttributeError):
                raise InvalidRequestError(_MALFORMED) from None
            if member is None:
                break
            cast("Any", headers).members.clear()
            headers.pax_headers = {}
            yield _checked(member)
        if self._last != bytes(tarfile.BLOCKSIZE):
            raise InvalidRequestError(_MALFORMED)
        while zeros := self._receive(_MAX_OVERHEAD):
            self._position += len(zeros)
            self._overhead += len(zeros)
            if any(zeros) or self._overhead > _MAX_OVERHEAD:
                raise InvalidRequestError(_MALFORMED)

    def content(self, size: int) -> Iterator[bytes]:
        for start in range(0, size, READ_BYTES):
            yield self._exactly(min(size - start, READ_BYTES))
        self._exactly(-size % tarfile.BLOCKSIZE)

    def _exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self._receive(size - len(data))):
                raise CutShortError
            self._position += len(more)
            data += more
        return data

    # These three are for `tarfile`.

    def read(self, size: int) -> bytes:
        self._overhead += size
        if size < 0 or self._overhead > _MAX_OVERHEAD:
            raise InvalidRequestError("the archive has an entry whose headers are too long")
        self._last = self._exactly(size)
        return self._last

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int) -> None:
        if offset != self._position:
            raise InvalidRequestError(_MALFORMED)


def _checked(member: tarfile.TarInfo) -> Entry:
    parts = _safe_parts(member.name)
    if member.type not in _KINDS or member.issparse():
        raise InvalidRequestError(f"the archive has {member.name!r}, which is not a file, a folder or a link")
    time = re.fullmatch(r"(-?\d{1,18})(?:\.(\d*))?", member.pax_headers.get("mtime", str(member.mtime)))
    if time is None or member.size < 0 or not (parts or member.isdir()):
        raise InvalidRequestError(_MALFORMED)
    return Entry(
        kind=_KINDS[member.type],
        parts=parts,
        target=_own_form(member.linkname) if member.issym() else "",
        first=_safe_parts(member.linkname) if member.islnk() else [],
        mode=member.mode & (0o1777 if member.isdir() else 0o777),
        size=member.size if member.isreg() else 0,
        nanoseconds=int(time[1] + (time[2] or "")[:9].ljust(9, "0")),
    )


def _own_form(text: str) -> str:
    """Returns the name that has the same bytes in this program's locale."""
    data = text.encode(errors="surrogateescape")
    if b"\0" in data or len(data) > _MAX_NAME_BYTES:
        raise InvalidRequestError(f"the archive has a name with a NUL, or of over {_MAX_NAME_BYTES} bytes")
    return os.fsdecode(data)


def _safe_parts(name: str) -> list[str]:
    parts = [part for part in _own_form(name).split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts:
        raise InvalidRequestError(f"the archive names {name!r}, which leads out of its folder")
    if len(parts) > MAX_DEPTH:
        raise InvalidRequestError(f"the archive is more than {MAX_DEPTH} folders deep")
    return parts
