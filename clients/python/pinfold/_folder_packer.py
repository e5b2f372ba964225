"""From a folder to a tar archive, piece by piece and in bounded memory. It follows no link."""

from __future__ import annotations

import errno
import os
import stat
import tarfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal

from ._errors import BusyError

DRAFT_PREFIX = ".pinfold-draft-"
MAX_DEPTH = 256
READ_BYTES = 256 << 10
# Once the names of hard-linked files take this much memory, further ones go as separate files.
_MAX_LINKED_BYTES = 8 << 20
_BYTES_FOR_A_LINK = 256


@contextmanager
def opened(name: str, flags: int, folder: int | None = None) -> Iterator[int]:
    fd = os.open(name, flags, 0o600, dir_fd=folder)
    try:
        yield fd
    finally:
        os.close(fd)


def _header(kind: bytes, name: str, status: os.stat_result, target: str = "") -> bytes:
    # An archive has the names' own bytes, whatever this program's locale makes of them.
    name, target = (os.fsencode(text).decode(errors="surrogateescape") for text in (name, target))
    entry = tarfile.TarInfo(name)
    entry.type, entry.linkname, entry.mode = kind, target, status.st_mode & 0o1777
    entry.size = status.st_size if kind == tarfile.REGTYPE else 0
    entry.pax_headers = {"mtime": format(Decimal(f"{status.st_mtime_ns}e-9"), "f")}
    return entry.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


class FolderPacker:
    """Reads as a binary file does."""

    def __init__(self, path: str) -> None:
        self.left_out = 0
        """How many sockets, FIFOs and devices it has passed over."""
        self._path = path
        self._linked: dict[tuple[int, int], str] = {}
        self._linked_bytes = 0
        self._pieces = self._archive()

    def read(self, size: int) -> bytes:
        """Returns about `size` bytes, and none at the end."""
        ready = bytearray()
        for piece in self._pieces:
            ready += piece
            if len(ready) >= size:
                break
        return bytes(ready)

    def close(self) -> None:
        with suppress(ValueError):  # A thread is still reading. Its files close when that has let go of it.
            self._pieces.close()

    def _archive(self) -> Generator[bytes, None, None]:
        with opened(self._path, os.O_RDONLY | os.O_DIRECTORY) as top:
            yield from self._folder(top, ".", 1)
        yield bytes(2 * tarfile.BLOCKSIZE)

    def _folder(self, folder: int, name: str, depth: int) -> Iterator[bytes]:
        yield _header(tarfile.DIRTYPE, name, os.fstat(folder))
        with os.scandir(folder) as listing:
            for each in listing:
                if each.name.startswith(DRAFT_PREFIX):
                    continue
                inner = f"{name}/{each.name}".removeprefix("./")
                try:
                    yield from self._entry(folder, each.name, inner, depth)
                except FileNotFoundError:
                    continue  # What was removed since it was listed is no longer part of the folder.
                except OSError as error:
                    if error.filename in (None, each.name):
                        error.filename = f"{self._path}/{inner}"
                    raise

    def _entry(self, folder: int, own_name: str, name: str, depth: int) -> Iterator[bytes]:
        if depth > MAX_DEPTH:
            raise OSError(errno.ENAMETOOLONG, f"It is more than {MAX_DEPTH} folders deep")
        status = os.stat(own_name, dir_fd=folder, follow_symlinks=False)
        if stat.S_ISDIR(status.st_mode):
            with opened(own_name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, folder) as inner:
                yield from self._folder(inner, name, depth + 1)
        elif stat.S_ISREG(status.st_mode):
            with opened(own_name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, folder) as file:
                yield from self._file(file, name)
        elif stat.S_ISLNK(status.st_mode):
            yield _header(tarfile.SYMTYPE, name, status, os.readlink(own_name, dir_fd=folder))
        else:
            self.left_out += 1

    def _file(self, file: int, name: str) -> Iterator[bytes]:
        status = os.fstat(file)
        if not stat.S_ISREG(status.st_mode):
            self.left_out += 1
            return
        inode = (status.st_dev, status.st_ino)
        if status.st_nlink > 1 and inode in self._linked:
            yield _header(tarfile.LNKTYPE, name, status, self._linked[inode])
            return
        if status.st_nlink > 1 and self._linked_bytes < _MAX_LINKED_BYTES:
            self._linked[inode] = name
            self._linked_bytes += _BYTES_FOR_A_LINK + len(name)
        yield _header(tarfile.REGTYPE, name, status)
        left = status.st_size
        while left:
            piece = os.read(file, min(left, READ_BYTES))
            if not piece:
                path = f"{self._path}/{name}"
                raise BusyError(f"{path!r} shrank while it was read: try again when nothing writes to it")
            left -= len(piece)
            yield piece
        yield bytes(-status.st_size % tarfile.BLOCKSIZE)
