"""Keeps a client linked to its daemon: at first use, after a loss, and after a fork."""

from __future__ import annotations

import atexit
import os
import threading
import weakref

from ._dial import Dialler
from ._errors import CommandUnavailableError
from ._link import Link

_connections: weakref.WeakSet[Connection] = weakref.WeakSet()
# Also held across a fork, so that a child never has a socket that it does not know of.
_lock = threading.RLock()


class Connection:
    def __init__(self, dialler: Dialler) -> None:
        self._dialler = dialler
        self._link: Link | None = None
        self._closed = False

    def link(self) -> Link:
        with _lock:
            if self._closed:
                raise CommandUnavailableError("the client was closed")
            if self._link is None or self._link.lost:
                self._link = Link(*self._dialler.dial())
                _connections.add(self)
            return self._link

    def close(self) -> None:
        with _lock:
            self._closed = True
        if self._link:
            self._link.close()

    def disown(self) -> None:
        if self._link:
            self._link.disown()
        self._link = None

    def __del__(self) -> None:
        if self._link:
            self._link.hang_up()


def _close_all() -> None:
    with _lock:
        connections = list(_connections)
    for connection in connections:
        connection.close()


def _disown_all() -> None:
    _lock.release()
    for connection in _connections:
        connection.disown()


atexit.register(_close_all)
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_disown_all)

shared = Connection(Dialler())
"""For every call that names no client, blocking or not, so that a program has one private daemon at most."""
