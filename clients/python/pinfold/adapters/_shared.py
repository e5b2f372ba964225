"""What the frameworks have in common: they expect a shell's view of a command."""

from __future__ import annotations

from .._blocking import Sandbox
from .._client import AsyncSandbox
from .._errors import Error
from .._options import Capture
from .._records import ExecResult, Output
from .._runner import asyncio_runner

NO_TIMEOUT_SECONDS = 365 * 24 * 3600
"""The policy cuts it to its own ceiling."""
REFUSED = 125
SMALL_CAPTURE: Capture = {"head_bytes": 4096, "tail_bytes": 4096}
"""This is enough where a `Collector` keeps the output."""


def for_asyncio(sandbox: Sandbox | AsyncSandbox) -> AsyncSandbox:
    if isinstance(sandbox, AsyncSandbox):
        return sandbox
    return AsyncSandbox._of(sandbox._inner._session._replace(runner=asyncio_runner()))


def is_for_the_model(error: Error) -> bool:
    """Whether another command might be accepted. The rest, such as a lost daemon, is for the program."""
    return error.error_code in ("POLICY_DENIED", "USER_REJECTED", "INVALID_REQUEST", "TOO_LARGE")


def exit_code_of(result: ExecResult) -> int:
    """Returns the code that `pinfold run` would exit with."""
    if result.exit_code is not None:
        return result.exit_code
    if result.status == "start_failed":
        return 127 if result.os_error == "ENOENT" else 126
    if result.status == "signalled" and result.signal:
        return 128 + result.signal
    return {"timed_out": 124, "out_of_memory": 137}.get(result.status, REFUSED)


def with_ending(text: str, result: ExecResult) -> str:
    """Adds the status line, notices and the network's refusals, where an exit code would not be enough."""
    lines = [] if result.status in ("exited", "signalled") else [result.body.partition("\n")[0]]
    lines += [f"Notice: {notice}" for notice in result.notices or []]
    # A success gets none, because its output may be parsed and a refusal can be another process's.
    if not result.ok:
        for refusal in result.network_refusals:
            where = f" {refusal.host}:{refusal.port}" if refusal.host else ""
            lines.append(f"Network refused{where}: {refusal.reason}.")
    if lines and text and not text.endswith("\n"):
        text += "\n"
    return text + "".join(f"{line}\n" for line in lines)


class Collector:
    """Keeps the head and tail of live output.

    Frameworks parse megabytes of output. A capture that large might not fit the result's line, or be
    refused by the policy, and would leave an artifact that nobody reads.
    """

    def __init__(self, max_bytes: int) -> None:
        self._head_bytes = max_bytes // 2
        self._tail_bytes = max_bytes - self._head_bytes
        self._kept = bytearray()
        self._dropped_bytes = 0

    @property
    def truncated(self) -> bool:
        self._trim()
        return self._dropped_bytes > 0

    def add(self, output: Output) -> None:
        self._kept += output.data
        if len(self._kept) > 2 * (self._head_bytes + self._tail_bytes):
            self._trim()

    def _trim(self) -> None:
        excess = max(len(self._kept) - self._head_bytes - self._tail_bytes, 0)
        del self._kept[self._head_bytes : self._head_bytes + excess]
        self._dropped_bytes += excess

    def data(self) -> bytes:
        if not self.truncated:
            return bytes(self._kept)
        marker = f"\n[... {self._dropped_bytes} bytes dropped ...]\n".encode()
        return bytes(self._kept[: self._head_bytes] + marker + self._kept[self._head_bytes :])

    def text(self) -> str:
        return self.data().decode(errors="replace")
