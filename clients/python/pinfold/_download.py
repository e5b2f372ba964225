"""Gathers a stream into one `bytes` object, with as few copies and page faults as can be had."""

from __future__ import annotations

import io
import socket
from contextlib import suppress

_READ_BYTES = 256 << 10
_HUGE_PAGE_BYTES = 2 << 20
# The size of a download is not known until its end. Only the part of this that is filled takes memory.
_RESERVED_BYTES = 256 << 20
_MADV_HUGEPAGE = 14


def receive_all(source: socket.socket) -> bytes:
    """An error ends it early."""
    whole = io.BytesIO()
    with suppress(OSError):
        while more := source.recv(_READ_BYTES):
            whole.write(more)
            if whole.tell() - len(more) < _HUGE_PAGE_BYTES <= whole.tell():
                whole = _with_room(whole)
                _fill(whole, source)
    whole.truncate()
    return whole.getvalue()


def _with_room(start: io.BytesIO) -> io.BytesIO:
    """Moves the bytes to memory with huge pages, as faulting in small ones takes longer than the transfer."""
    try:
        import ctypes
        import mmap

        whole = io.BytesIO(bytes(_RESERVED_BYTES))
        with whole.getbuffer() as view:
            address = ctypes.addressof(ctypes.c_char.from_buffer(view))
        skipped = address % mmap.PAGESIZE
        ctypes.CDLL(None).madvise(
            ctypes.c_void_p(address - skipped), ctypes.c_size_t(skipped + _RESERVED_BYTES), _MADV_HUGEPAGE
        )
    except (ImportError, MemoryError, OSError):
        return start  # This Python has no ctypes, or its address space is limited.
    whole.write(start.getvalue())
    return whole


def _fill(whole: io.BytesIO, source: socket.socket) -> None:
    """Receives straight into the room that `whole` has after its position."""
    with whole.getbuffer() as view:
        while whole.tell() < len(view):
            with view[whole.tell() :] as room:
                count = source.recv_into(room, 0, socket.MSG_WAITALL)
            if count == 0:
                return
            whole.seek(count, io.SEEK_CUR)
