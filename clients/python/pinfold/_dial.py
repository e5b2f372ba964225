"""Finds a daemon, or starts a private one."""

from __future__ import annotations

import os
import socket
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ._errors import CommandUnavailableError, InvalidRequestError
from ._programs import MONITOR, find_program

if TYPE_CHECKING:
    from ._options import StrPath

_SYSTEM_SOCKET = "/run/pinfold/socket"
_KEPT_STDERR_BYTES = 8192
_EXIT_SECONDS = 30


class PrivateDaemon:
    """Nobody else can reach it: its one connection is its stdin, and it ends with that."""

    def __init__(self, argv: list[str], connection: socket.socket) -> None:
        import subprocess

        # It gets a session of its own, as Ctrl-C is the client's to handle.
        self._process = subprocess.Popen(
            argv,
            stdin=connection.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        assert self._process.stderr
        self._pipe = self._process.stderr
        self._stderr = b""
        self._watcher = threading.Thread(target=self._watch, name="pinfold-daemon", daemon=True)
        self._watcher.start()

    def _watch(self) -> None:
        with self._pipe:
            while more := self._pipe.read(_KEPT_STDERR_BYTES):
                self._stderr = (self._stderr + more)[-_KEPT_STDERR_BYTES:]
        self._process.wait()

    def final_stderr(self) -> str:
        """Waits for it to end. The dynamic loader's complaint about a missing library is among them."""
        self._watcher.join(_EXIT_SECONDS)
        words = self._stderr.decode(errors="replace").strip()
        return words or f"it wrote nothing, and its status is {self._process.returncode}"

    def disown(self) -> None:
        """A forked child calls this, because the daemon is its parent's."""
        self._pipe.close()
        self._process.returncode = 0


class Dialler:
    """It keeps to its first choice, so that a daemon which restarts is not swapped for one with no policy."""

    def __init__(
        self,
        socket: StrPath | None = None,
        private: bool | None = None,
        program_dir: StrPath | None = None,
        state_dir: StrPath | None = None,
    ) -> None:
        if socket and private:
            raise InvalidRequestError("give only one of socket and private=True")
        self._socket, self.program_dir, self._state_dir = (
            str(Path(path).absolute()) if path else None for path in (socket, program_dir, state_dir)
        )
        self._private = private

    def dial(self) -> tuple[socket.socket, PrivateDaemon | None]:
        found = None if self._private else self._find()
        if found:
            return found, None
        if self._private is False:
            raise CommandUnavailableError("no daemon is running: start `pinfold serve`, or name its socket")
        try:
            started = self._start_private()
        except OSError as error:
            raise CommandUnavailableError(f"cannot start a private daemon: {error}") from None
        self._private = True
        return started

    def _find(self) -> socket.socket | None:
        named = self._socket or os.environ.get("PINFOLD_SOCKET")
        for path in [named] if named else _usual_sockets():
            try:
                connection = _connect(path)
            except OSError as error:
                # A daemon that refuses us is an error, as a private one would escape its policy.
                absent = isinstance(error, ConnectionRefusedError) or not os.access(path, os.F_OK)
                if named or not absent:
                    raise CommandUnavailableError(
                        f"cannot connect to the daemon at {path}: {error.strerror or error}"
                    ) from None
            else:
                self._socket = str(Path(path).absolute())
                return connection
        return None

    def _start_private(self) -> tuple[socket.socket, PrivateDaemon]:
        argv = [find_program(MONITOR, self.program_dir), "private"]
        if self._state_dir:
            argv.append(f"state_dir={self._state_dir}")
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                # They must block, whatever `socket.setdefaulttimeout` says.
                ours.setblocking(True)
                theirs.setblocking(True)
                return ours, PrivateDaemon(argv, theirs)
            except BaseException:
                ours.close()
                raise


def _connect(path: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.setblocking(True)
        connection.connect(path)
    except BaseException:
        connection.close()
        raise
    return connection


def _usual_sockets() -> list[str]:
    """This must agree with base/locations.cpp."""
    if os.geteuid() == 0:
        return [_SYSTEM_SOCKET]
    folder = _under("XDG_RUNTIME_DIR", "/pinfold") or _default_state_dir()
    return [f"{folder}/socket", _SYSTEM_SOCKET] if folder else [_SYSTEM_SOCKET]


def _default_state_dir() -> str | None:
    if chosen := os.environ.get("PINFOLD_STATE_DIR") or _under("XDG_STATE_HOME", "/pinfold"):
        return chosen
    if (home := _under("HOME", "")) and os.access(home, os.W_OK):
        return f"{home}/.local/state/pinfold"
    # A user with no home, such as `nobody`, has this one. Anyone could have put a link there.
    homeless = f"/var/tmp/pinfold-{os.geteuid()}"
    with suppress(OSError):
        if os.lstat(homeless).st_uid == os.geteuid():
            return homeless
    return None


def _under(variable: str, rest: str) -> str | None:
    """The XDG specification has relative paths ignored."""
    folder = os.environ.get(variable, "")
    return folder + rest if folder.startswith("/") else None
