"""A session of the OpenAI Agents SDK in a lasting sandbox: its commands, its files and its ports."""

from __future__ import annotations

import errno
import io
import shlex
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Literal, cast

from agents.sandbox import errors
from agents.sandbox.session import SandboxSessionState
from agents.sandbox.session.base_sandbox_session import BaseSandboxSession
from agents.sandbox.session.pty_types import (
    PtyExecUpdate,
    allocate_pty_process_id,
    clamp_pty_yield_time_ms,
    resolve_pty_write_yield_time_ms,
    truncate_text_by_tokens,
)
from agents.sandbox.session.tar_workspace import workspace_tar_exclude_args
from agents.sandbox.session.workspace_payloads import coerce_write_payload
from agents.sandbox.types import ExecResult, ExposedPortEndpoint, User

from .._client import AsyncSandbox
from .._errors import Error, NotFoundError
from .._execution import AsyncDetached
from .._forward import Forward
from .._records import Output
from ._shared import (
    NO_TIMEOUT_SECONDS,
    REFUSED,
    SMALL_CAPTURE,
    Collector,
    exit_code_of,
    is_for_the_model,
    with_ending,
)

_MAX_OUTPUT_BYTES = 64 << 20
_MAX_UPDATE_BYTES = 4 << 20


class PinfoldSandboxSessionState(SandboxSessionState):
    type: Literal["pinfold"] = "pinfold"
    version: Literal[1] = 1
    sandbox: str
    settings: dict[str, Any]


def _name_of(user: str | User | None) -> str | None:
    return user.name if isinstance(user, User) else user


class _Running:
    """A command that the model may come back to."""

    def __init__(self, command: AsyncDetached, has_terminal: bool) -> None:
        self.command = command
        self.has_terminal = has_terminal
        self._offset = 0

    async def read_for(self, seconds: float) -> tuple[bytes, bool]:
        """Returns its new output, and whether that is the last."""
        output, deadline = bytearray(), time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and len(output) < _MAX_UPDATE_BYTES:
            chunk = await self.command.read(offset=self._offset, wait_seconds=left)
            if chunk.offset > self._offset:
                output += f"\n[... {chunk.offset - self._offset} bytes dropped ...]\n".encode()
            output += chunk.data
            self._offset = chunk.next_offset
            if chunk.eof:
                return bytes(output), True
        return bytes(output), False


class PinfoldSandboxSession(BaseSandboxSession):
    state: PinfoldSandboxSessionState

    def __init__(self, sandbox: AsyncSandbox, state: PinfoldSandboxSessionState) -> None:
        self.sandbox = sandbox
        self.state = state
        self._is_started = False
        self._env: dict[str, str] = {}
        self._running: dict[int, _Running] = {}
        self._forwards: dict[int, Forward] = {}

    def _command_options(self, words: Sequence[str | Path]) -> dict[str, Any]:
        """The base class puts `sudo -u USER --` in front for another user, and a sandbox has no sudo."""
        argv = [str(word) for word in words]
        has_user = argv[:2] == ["sudo", "-u"] and argv[3:4] == ["--"]
        return {
            "argv": argv[4:] if has_user else argv,
            "user": argv[2] if has_user else None,
            "env": self._env,
            "cwd": self.state.manifest.root if self._is_started else None,
        }

    async def _prepare_backend_workspace(self) -> None:
        self._env = await self.state.manifest.environment.resolve()
        await self._exec_checked_nonzero("mkdir", "-p", self.state.manifest.root)
        self._is_started = True

    async def _shutdown_backend(self) -> None:
        """Its processes end and its files stay, for a resume."""
        self._is_started = False
        while self._forwards:
            self._forwards.popitem()[1].close()
        with suppress(NotFoundError):
            await self.sandbox.stop()

    async def close_sandbox(self) -> None:
        with suppress(Error):  # Closing does all that it would have, even for one that is lost.
            await self.shutdown()
        with suppress(NotFoundError):
            await self.sandbox.close()

    async def running(self) -> bool:
        try:
            return self._is_started and (await self.sandbox.info()).state not in ("lost", "damaged")
        except NotFoundError:
            return False

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        streams = {"stdout": Collector(_MAX_OUTPUT_BYTES), "stderr": Collector(_MAX_OUTPUT_BYTES)}
        try:
            result = await self.sandbox.exec(
                timeout_seconds=timeout or NO_TIMEOUT_SECONDS,
                on_output=lambda output: streams[output.stream].add(output),
                exact_bytes=True,
                capture=SMALL_CAPTURE,
                **self._command_options(command),
            )
        except Error as error:
            if not is_for_the_model(error):
                raise errors.ExecTransportError(command=command, cause=error, message=str(error)) from error
            return ExecResult(stdout=b"", stderr=f"pinfold: {error}\n".encode(), exit_code=REFUSED)
        if result.status == "timed_out":
            raise errors.ExecTimeoutError(command=command, timeout_s=timeout)
        stderr = streams["stderr"].data() + with_ending("", result).encode()
        return ExecResult(stdout=streams["stdout"].data(), stderr=stderr, exit_code=exit_code_of(result))

    # Without these, the SDK would end each of the model's commands after ten seconds.

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        words = self._prepare_exec_command(*command, shell=shell, user=user)
        try:
            detached = await self.sandbox.detach(
                tty=tty,
                stdin_open=tty,
                merge_streams=not tty,
                timeout_seconds=timeout or NO_TIMEOUT_SECONDS,
                **self._command_options(words),
            )
        except Error as error:
            if not is_for_the_model(error) and error.error_code != "BUSY":
                raise errors.ExecTransportError(command=command, cause=error, message=str(error)) from error
            return PtyExecUpdate(None, f"pinfold: {error}\n".encode(), REFUSED, None)
        id = allocate_pty_process_id(set(self._running))
        self._running[id] = _Running(detached, tty)
        milliseconds = clamp_pty_yield_time_ms(10_000 if yield_time_s is None else int(yield_time_s * 1000))
        return await self._update_on(id, milliseconds, max_output_tokens)

    async def pty_write_stdin(
        self,
        *,
        session_id: int,
        chars: str,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        running = self._resolve_pty_session_entry(pty_processes=self._running, session_id=session_id)
        if chars and not running.has_terminal:
            raise RuntimeError("stdin is not available for this process")  # The SDK knows it by these words.
        if chars:
            await running.command.write_stdin(chars)
        asked = 250 if yield_time_s is None else int(yield_time_s * 1000)
        milliseconds = resolve_pty_write_yield_time_ms(yield_time_ms=asked, input_empty=not chars)
        return await self._update_on(session_id, milliseconds, max_output_tokens)

    async def _update_on(self, id: int, milliseconds: int, max_output_tokens: int | None) -> PtyExecUpdate:
        running = self._running[id]
        try:
            output, has_ended = await running.read_for(milliseconds / 1000)
        except NotFoundError:  # It ended long ago, and the daemon has let its output go.
            self._running.pop(id, None)
            raise errors.PtySessionNotFoundError(session_id=id) from None
        text, tokens = truncate_text_by_tokens(output.decode(errors="replace"), max_output_tokens)
        if not has_ended:
            return PtyExecUpdate(id, text.encode(), None, tokens)
        self._running.pop(id, None)
        result = await running.command.wait()
        return PtyExecUpdate(None, with_ending(text, result).encode(), exit_code_of(result), tokens)

    async def pty_terminate_all(self) -> None:
        while self._running:
            command = self._running.popitem()[1].command
            with suppress(NotFoundError):
                await command.cancel()
                await command.wait()

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        return io.BytesIO(await self._read(path, _name_of(user), None))

    async def _read_bounded(self, path: Path, *, max_bytes: int) -> bytes:
        return await self._read(path, None, max_bytes)

    async def _read(self, path: Path, user: str | None, max_bytes: int | None) -> bytes:
        try:
            return await self.sandbox.read_file(self.normalize_path(path), user=user, max_bytes=max_bytes)
        except Error as error:
            kind = (
                errors.WorkspaceReadNotFoundError
                if error.errno == errno.ENOENT
                else errors.WorkspaceArchiveReadError
            )
            raise kind(path=path, cause=error) from error

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        content = cast("IO[bytes]", coerce_write_payload(path=path, data=data).stream)
        try:
            await self.sandbox.write_file(
                self.normalize_path(path, for_write=True), content, user=_name_of(user)
            )
        except Error as error:
            raise errors.WorkspaceArchiveWriteError(path=path, cause=error, message=str(error)) from error

    async def persist_workspace(self) -> io.IOBase:
        root = self._workspace_root_path()
        excluded = shlex.split(" ".join(workspace_tar_exclude_args(self)))
        archive = tempfile.TemporaryFile()  # noqa: SIM115

        def keep(output: Output) -> None:
            if output.stream == "stdout":
                archive.write(output.data)

        result = await self.sandbox.exec(
            ["tar", "-c", "--hard-dereference", *excluded, "-C", root, "."],
            timeout_seconds=NO_TIMEOUT_SECONDS,
            on_output=keep,
            exact_bytes=True,
            capture=SMALL_CAPTURE,
        )
        # GNU tar's 1 means that a file, such as a service's log, changed while it was read.
        if not result.ok and not (result.exit_code == 1 and "as we read it" in result.stderr.text):
            archive.close()
            raise errors.WorkspaceArchiveReadError(
                path=root, context={"stderr": with_ending(result.stderr.text, result)}
            )
        archive.seek(0)
        return cast("io.IOBase", archive)

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        """It is unpacked inside the sandbox, so no name or link in it can lead to the host."""
        root = self._workspace_root_path()
        await self._exec_checked_nonzero("mkdir", "-p", root)
        result = await self.sandbox.exec(
            ["tar", "-xp", "--no-same-owner", "-C", root],
            stdin=cast("IO[bytes]", data),
            timeout_seconds=NO_TIMEOUT_SECONDS,
        )
        if not result.ok:
            raise errors.WorkspaceArchiveWriteError(path=root, message=result.body)

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        if port not in self._forwards:
            self._forwards[port] = await self.sandbox.forward(port)
        return ExposedPortEndpoint(host=self._forwards[port].host, port=self._forwards[port].port)
