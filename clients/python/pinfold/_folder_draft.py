"""From a tar archive to a folder's content, all or nothing and in bounded memory.

The archive is hostile, and so is whoever else can write the folder. Below the folder no link is followed:
each step is one name, opened from the descriptor of the step before.

While the archive arrives, each file is kept in a hidden folder, inside the deepest folder of its path that
exists. A journal on disk lists the entries. `commit` goes through it and renames each into place, keeping
what that displaces until all are there. base/folder_draft.cpp does the same for init and the C++ client.
"""

from __future__ import annotations

import errno
import hashlib
import json
import os
import stat
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ._archive import Archive, CutShortError, Entry
from ._errors import InvalidRequestError, TooLargeError
from ._folder_packer import DRAFT_PREFIX, opened

# This is for a folder that the archive implies and does not list.
_IMPLIED_MODE = 0o755
_STEP = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
# After a draft's name, it names the file that this has displaced.
_DISPLACED = ".old"
_SIZE_BYTES = 4


class _Record(NamedTuple):
    entry: Entry
    """Its names count from the root."""
    existing: int
    """How many of its parts were folders already."""


def _folders_of(entry: Entry) -> list[str]:
    return entry.parts if entry.kind == "folder" else entry.parts[:-1]


def _draft_name_of(parts: list[str]) -> str:
    """It follows from the name, so that a hard link finds its file with no table."""
    return hashlib.sha256(os.fsencode("/".join(parts))).hexdigest()


def _mode_at(folder: int, name: str) -> int:
    """Returns 0 if there is nothing of that name."""
    try:
        return os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode
    except FileNotFoundError:
        return 0


class FolderDraft:
    """`unpack`, `commit` and `close` block, and each may be called on a thread of its own."""

    def __init__(self, path: str, max_bytes: int, max_entries: int) -> None:
        if not path:
            raise InvalidRequestError("the folder's path is empty")
        self._path = Path(path).absolute()
        self._max_bytes = max_bytes
        self._max_entries = max_entries
        self._drafts_name = DRAFT_PREFIX + os.urandom(8).hex()
        self._lock = threading.Lock()
        self._open = ExitStack()
        self._closed = False
        self._whole = False
        self._folders_made = 0
        self._journal_size = 0
        self._placed = 0
        """The records before this offset are to be taken back."""

    def unpack(self, receive: Callable[[int], bytes]) -> int:
        """Returns how many bytes it has received. If they are too few, the call's reply has the cause."""
        archive = Archive(receive)
        with self._lock, suppress(CutShortError):
            if not self._closed:
                self._unpack(archive)
                self._whole = True
        return archive.tell()

    def commit(self) -> None:
        """Files and links replace their namesakes. A folder that exists keeps its mode and other entries."""
        with self._lock:
            if self._closed or not self._whole:
                raise InvalidRequestError("the archive is cut short")
            while self._placed < self._journal_size:
                size = self._size_at(self._placed)
                record = self._record_at(self._placed, size)
                self._placed += size + 2 * _SIZE_BYTES
                with self._naming(record.entry):
                    self._put_in_place(record)
            self._placed = 0
            # This comes last, and from the inside out, as a folder's mode may bar any further change in it.
            for record in self._backwards(self._journal_size):
                if record.entry.kind == "folder" and record.existing < len(record.entry.parts):
                    with self._naming(record.entry):
                        self._set_folders_mode_and_time(record.entry)

    def close(self) -> None:
        """Unless `commit` has put every file in place, this leaves the folder as it was."""
        with self._lock, self._open:
            self._closed = True
            restored = True
            for record in self._backwards(self._placed):
                try:
                    self._take_back(record)
                except OSError:
                    restored = False
            # A displaced file that could not be put back is not thrown away.
            for record in self._backwards(self._journal_size if restored else 0):
                with suppress(OSError):
                    self._remove_drafts(record)

    def _unpack(self, archive: Archive) -> None:
        missing: list[str] = []
        while not self._path.exists() and self._path.name != "..":
            self._path, missing = self._path.parent, [self._path.name, *missing]
        self._root = self._open.enter_context(opened(str(self._path), os.O_PATH | os.O_DIRECTORY))
        self._journal = self._open.enter_context(tempfile.TemporaryFile()).fileno()  # noqa: SIM115
        total_bytes = 0
        for count, found in enumerate(archive.entries(), 1):
            total_bytes += found.size
            self._check_entries(count)
            if total_bytes > self._max_bytes:
                raise TooLargeError(f"the folder has more than the {self._max_bytes} bytes of max_bytes")
            entry = found._replace(parts=missing + found.parts, first=missing + found.first)
            with self._naming(entry):
                if self._drafts_name in entry.parts:
                    raise OSError(errno.EEXIST, os.strerror(errno.EEXIST))
                record = _Record(entry, self._count_existing(_folders_of(entry)))
                self._append(record)  # It comes first, so that whatever is made is found again.
                if entry.kind != "folder":
                    self._draft(record, archive)

    def _check_entries(self, count: int) -> None:
        if count > self._max_entries:
            raise TooLargeError(f"the folder has more than the {self._max_entries} entries of max_entries")

    def _draft(self, record: _Record, archive: Archive) -> None:
        entry, name = record.entry, _draft_name_of(record.entry.parts)
        times = (entry.nanoseconds, entry.nanoseconds)
        with self._folder(entry.parts[: record.existing]) as folder, suppress(FileExistsError):
            os.mkdir(self._drafts_name, stat.S_IRWXU, dir_fd=folder)
        with self._drafts(entry.parts[: record.existing]) as drafts:
            if entry.kind == "symlink":
                os.symlink(entry.target, name, dir_fd=drafts)
                os.utime(name, ns=times, dir_fd=drafts, follow_symlinks=False)
            elif entry.kind == "hard link":
                # Only a draft can be linked to, and so never a file that was there before.
                with self._drafts(entry.first[: self._count_existing(entry.first[:-1])]) as source:
                    first = _draft_name_of(entry.first)
                    os.link(first, name, src_dir_fd=source, dst_dir_fd=drafts, follow_symlinks=False)
            else:
                with opened(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, drafts) as file:
                    _write_with_holes(file, archive.content(entry.size))
                    os.fchmod(file, entry.mode)
                    os.utime(file, ns=times)

    def _put_in_place(self, record: _Record) -> None:
        entry = record.entry
        is_folder = entry.kind == "folder"
        with self._folder(
            _folders_of(entry), entry.mode | stat.S_IRWXU if is_folder else _IMPLIED_MODE
        ) as to:
            if is_folder:
                return
            name, draft = entry.parts[-1], _draft_name_of(entry.parts)
            if stat.S_ISDIR(old := _mode_at(to, name)):
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            with self._drafts(entry.parts[: record.existing]) as drafts:
                # A second link keeps the old file with no moment at which the name is missing. Not every
                # file can have one.
                displaced = draft + _DISPLACED
                try:
                    if old:
                        os.link(name, displaced, src_dir_fd=to, dst_dir_fd=drafts, follow_symlinks=False)
                except OSError:
                    os.rename(name, displaced, src_dir_fd=to, dst_dir_fd=drafts)
                os.rename(draft, name, src_dir_fd=drafts, dst_dir_fd=to)

    def _take_back(self, record: _Record) -> None:
        """The last record may have got any part of the way."""
        entry, folders = record.entry, _folders_of(record.entry)
        if entry.kind != "folder":
            name, draft = entry.parts[-1], _draft_name_of(entry.parts)
            with self._drafts(folders[: record.existing]) as drafts:
                if _mode_at(drafts, draft + _DISPLACED):
                    with self._folder(folders) as folder:
                        os.rename(draft + _DISPLACED, name, src_dir_fd=drafts, dst_dir_fd=folder)
                elif not _mode_at(drafts, draft):
                    with suppress(OSError), self._folder(folders) as folder:
                        os.unlink(name, dir_fd=folder)
        for index in reversed(range(record.existing, len(folders))):
            with suppress(OSError), self._folder(folders[:index]) as folder:
                os.rmdir(folders[index], dir_fd=folder)

    def _remove_drafts(self, record: _Record) -> None:
        """The hidden folder goes with the last of its files."""
        if record.entry.kind == "folder":
            return
        draft = _draft_name_of(record.entry.parts)
        with self._folder(record.entry.parts[: record.existing]) as folder:
            with opened(self._drafts_name, _STEP, folder) as drafts:
                for name in (draft, draft + _DISPLACED):
                    with suppress(FileNotFoundError):
                        os.unlink(name, dir_fd=drafts)
            os.rmdir(self._drafts_name, dir_fd=folder)

    def _set_folders_mode_and_time(self, entry: Entry) -> None:
        flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
        with self._folder(entry.parts[:-1]) as parent, opened(entry.parts[-1], flags, parent) as folder:
            os.utime(folder, ns=(entry.nanoseconds, entry.nanoseconds))
            # In a folder that a group shares it has inherited the set-gid bit, which it keeps.
            os.fchmod(folder, entry.mode | (os.fstat(folder).st_mode & stat.S_ISGID))

    @contextmanager
    def _folder(self, parts: list[str], last: int | None = None) -> Iterator[int]:
        """With `last`, what is missing is made, and the last part has that mode."""
        with ExitStack() as stack:
            folder = self._root
            for count, part in enumerate(parts, 1):
                if last is not None and not _mode_at(folder, part):
                    self._folders_made += 1
                    self._check_entries(self._folders_made)
                    os.mkdir(part, last if count == len(parts) else _IMPLIED_MODE, dir_fd=folder)
                folder = os.open(part, _STEP, dir_fd=folder)
                stack.close()
                stack.callback(os.close, folder)
            yield folder

    def _drafts(self, existing: list[str]) -> AbstractContextManager[int]:
        return self._folder([*existing, self._drafts_name])

    def _count_existing(self, parts: list[str]) -> int:
        with ExitStack() as stack:
            folder = self._root
            for index, part in enumerate(parts):
                try:
                    folder = stack.enter_context(opened(part, _STEP, folder))
                except FileNotFoundError:
                    return index
        return len(parts)

    @contextmanager
    def _naming(self, entry: Entry) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path.joinpath(*entry.parts))) from None

    def _append(self, record: _Record) -> None:
        """A record has its size at both ends, so that the journal can be read both ways."""
        data = json.dumps([*record.entry, record.existing]).encode()
        size = len(data).to_bytes(_SIZE_BYTES, "little")
        _write_all(self._journal, size + data + size)
        self._journal_size += len(data) + 2 * _SIZE_BYTES

    def _size_at(self, offset: int) -> int:
        return int.from_bytes(os.pread(self._journal, _SIZE_BYTES, offset), "little")

    def _record_at(self, offset: int, size: int) -> _Record:
        *fields, existing = json.loads(os.pread(self._journal, size, offset + _SIZE_BYTES))
        return _Record(Entry(*fields), existing)

    def _backwards(self, end: int) -> Iterator[_Record]:
        while end:
            size = self._size_at(end - _SIZE_BYTES)
            end -= size + 2 * _SIZE_BYTES
            yield self._record_at(end, size)


def _write_all(file: int, data: bytes) -> None:
    while data:
        data = data[os.write(file, data) :]


def _write_with_holes(file: int, pieces: Iterator[bytes]) -> None:
    """A piece of zeros is left as a hole, so a sparse file stays small."""
    for piece in pieces:
        if piece == bytes(len(piece)):
            os.lseek(file, len(piece), os.SEEK_CUR)
        else:
            _write_all(file, piece)
    os.ftruncate(file, os.lseek(file, 0, os.SEEK_CUR))
