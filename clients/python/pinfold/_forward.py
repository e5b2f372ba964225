"""A port of this program's that leads to one in a sandbox. The daemon only hands over sockets."""

from __future__ import annotations

import errno
import functools
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from ._errors import Error
from ._runner import start_thread

_MOST_CONNECTIONS = 256
_BUFFER_BYTES = 256 << 10
_PAUSE_SECONDS = 0.02


def _copy(source: socket.socket, target: socket.socket) -> None:
    """Carries one direction. If the source fails, the other direction ends too."""
    ending = socket.SHUT_RDWR
    with suppress(OSError):
        if target.family != socket.AF_UNIX:  # A pool's is.
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(_BUFFER_BYTES):
            ending = socket.SHUT_WR
            target.sendall(data, socket.MSG_NOSIGNAL)
            ending = socket.SHUT_RDWR
        ending = socket.SHUT_WR
    with suppress(OSError):
        target.shutdown(ending)


class Forward:
    """It listens from when it is made until it is closed, as by leaving a `with` or an `async with`."""

    def __init__(self, open_port: Callable[[], socket.socket], host: str, port: int) -> None:
        self._open_port = open_port
        self._listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
        self.host: str = self._listener.getsockname()[0]
        self.port: int = self._listener.getsockname()[1]
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._sockets: set[socket.socket] = set()
        self._acceptor = threading.Thread(target=self._accept_all, name="pinfold-forward", daemon=True)
        self._acceptor.start()

    @property
    def url(self) -> str:
        return f"http://[{self.host}]:{self.port}" if ":" in self.host else f"http://{self.host}:{self.port}"

    def close(self) -> None:
        """Stops listening, and ends its connections."""
        self._closed.set()
        with self._lock:
            for each in (self._listener, *self._sockets):
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()

    def _accept_all(self) -> None:
        while not self._closed.is_set():
            try:
                if len(self._sockets) >= 2 * _MOST_CONNECTIONS:
                    raise OSError(errno.EMFILE, "there are too many connections")
                outer = self._listener.accept()[0]
            except OSError:
                self._closed.wait(_PAUSE_SECONDS)
                continue
            start_thread(functools.partial(self._carry, outer))

    def _carry(self, outer: socket.socket) -> None:
        with outer, suppress(Error), self._open_port() as inner:
            with self._lock:
                if self._closed.is_set():
                    return
                self._sockets |= {outer, inner}
            answers = threading.Thread(target=_copy, args=[inner, outer], name="pinfold-forward", daemon=True)
            answers.start()
            _copy(outer, inner)
            answers.join()
            with self._lock:
                self._sockets -= {outer, inner}

    def __enter__(self) -> Forward:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Forward:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
