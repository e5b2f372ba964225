"""A backend for LangChain's deepagents: `create_deep_agent(..., backend=PinfoldBackend(sandbox))`."""

from __future__ import annotations

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from .._blocking import Sandbox
from .._client import AsyncSandbox
from .._errors import Error
from .._runner import drive
from ._shared import (
    NO_TIMEOUT_SECONDS,
    REFUSED,
    SMALL_CAPTURE,
    Collector,
    exit_code_of,
    for_asyncio,
    is_for_the_model,
    with_ending,
)

__all__ = ["PinfoldBackend"]

_FILE_ERRORS = {
    "ENOENT": "file_not_found",
    "EACCES": "permission_denied",
    "EPERM": "permission_denied",
    "EROFS": "permission_denied",
    "EISDIR": "is_directory",
    "ENOTDIR": "invalid_path",
    "ENAMETOOLONG": "invalid_path",
}


class PinfoldBackend(BaseSandbox):
    """Runs the agent's commands and file operations in a sandbox, which stays the caller's to close."""

    def __init__(
        self, sandbox: Sandbox, *, max_output_bytes: int = 4 << 20, max_file_bytes: int = 256 << 20
    ) -> None:
        self.sandbox = sandbox
        self._max_output_bytes = max_output_bytes
        self._max_file_bytes = max_file_bytes

    @property
    def id(self) -> str:
        return self.sandbox.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return drive(self._execute(self.sandbox._inner, command, timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """The inherited one uses a thread, which cancelling the task would leave running."""
        return await self._execute(for_asyncio(self.sandbox), command, timeout)

    async def _execute(self, sandbox: AsyncSandbox, command: str, timeout: int | None) -> ExecuteResponse:
        output = Collector(self._max_output_bytes)
        try:
            result = await sandbox.exec(
                command,
                shell="auto",
                timeout_seconds=NO_TIMEOUT_SECONDS if timeout == 0 else timeout,
                merge_streams=True,
                capture=SMALL_CAPTURE,
                on_output=output.add,
            )
        except Error as error:
            if not is_for_the_model(error):
                raise
            return ExecuteResponse(f"pinfold: {error}\n", REFUSED)
        return ExecuteResponse(with_ending(output.text(), result), exit_code_of(result), output.truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not path.startswith("/"):
            return FileUploadResponse(path, "invalid_path")
        try:
            self.sandbox.write_file(path, content)
        except Error as error:
            return FileUploadResponse(path, _file_error(error))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not path.startswith("/"):
            return FileDownloadResponse(path, error="invalid_path")
        try:
            # A sparse file costs the sandbox nothing, and could fill this program's memory.
            content = self.sandbox.read_file(path, max_bytes=self._max_file_bytes + 1)
        except Error as error:
            return FileDownloadResponse(path, error=_file_error(error))
        if len(content) > self._max_file_bytes:
            return FileDownloadResponse(path, error=f"the file is larger than {self._max_file_bytes} bytes")
        return FileDownloadResponse(path, content)


def _file_error(error: Error) -> str:
    return _FILE_ERRORS.get(error.os_error or "", str(error))
