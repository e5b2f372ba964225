"""Connects to a daemon. `pinfold connect` finds one, or becomes a private one."""

from __future__ import annotations

import os
import socket
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from ._errors import CommandUnavailableError, InvalidRequestError
from ._programs import find_program

if TYPE_CHECKING:
    from ._options import StrPath

_KEPT_STDERR_BYTES = 8192
_EXIT_SECONDS = 30


class PrivateDaemon:
    """`pinfold connect`, and the daemon that it may become. That one's only connection is its stdin."""

    def __init__(self, argv: list[str], connection: socket.socket) -> None:
        import subprocess

        # It gets a session of its own, as Ctrl-C is the client's to handle.
        self._process = subprocess.Popen(
            argv,
            stdin=connection.fileno(),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        assert self._process.stdout and self._process.stderr
        self._answer, self._pipe = self._process.stdout, self._process.stderr
        self._stderr = b""
        self._watcher = threading.Thread(target=self._watch, name="pinfold-daemon", daemon=True)
        self._watcher.start()

    def read_answer(self) -> str:
        """It is "private", a socket's path, or nothing after a failure."""
        with self._answer:
            return os.fsdecode(self._answer.read()).removesuffix("\n")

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

    @property
    def choice(self) -> dict[str, object]:
        """The options with which another dialler would make the choice that this one has made."""
        return {"private": True} if self._private else {"socket": self._socket}

    def dial(self) -> tuple[socket.socket, PrivateDaemon | None]:
        path = None if self._private else self._socket or os.environ.get("PINFOLD_SOCKET")
        if not path:
            answer, connection, program = self._ask_program()
            if answer == "private":
                self._private = True
                return connection, program
            connection.close()
            said = program.final_stderr()
            if not answer:
                raise CommandUnavailableError(said.removeprefix("pinfold: "))
            path = answer
        connection = _connect(path)
        self._socket = str(Path(path).absolute())
        return connection, None

    def _ask_program(self) -> tuple[str, socket.socket, PrivateDaemon]:
        words = [] if self._private is None else ["--private" if self._private else "--no-private"]
        if self._state_dir:
            words.append(f"--state-dir={self._state_dir}")
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                # They must block, whatever `socket.setdefaulttimeout` says.
                ours.setblocking(True)
                theirs.setblocking(True)
                program = PrivateDaemon(
                    [find_program("pinfold", self.program_dir), "connect", *words], theirs
                )
            return program.read_answer(), ours, program
        except BaseException as error:
            ours.close()
            if isinstance(error, OSError):
                raise CommandUnavailableError(f"cannot find or start a daemon: {error}") from None
            raise


def _connect(path: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.setblocking(True)
        connection.connect(path)
    except BaseException as error:
        connection.close()
        if isinstance(error, OSError):
            raise CommandUnavailableError(
                f"cannot connect to the daemon at {path}: {error.strerror or error}"
            ) from None
        raise
    return connection
