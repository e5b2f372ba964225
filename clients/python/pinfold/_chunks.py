"""Cuts text, bytes or a file into pieces that fit a message."""

from __future__ import annotations

from base64 import b64encode
from typing import TYPE_CHECKING, Any

from ._errors import InvalidRequestError, TooLargeError
from ._runner import Runner

if TYPE_CHECKING:
    from ._options import Content

CHUNK_BYTES = 512 << 10
# In base64, that fills a line.
_MAX_WHOLE_BYTES = 12 << 20


class Chunks:
    def __init__(self, content: Content, runner: Runner) -> None:
        self._runner = runner
        self._file: Any = None
        self._rest = memoryview(b"")
        if isinstance(content, str):
            try:
                content = content.encode()
            except UnicodeEncodeError:
                raise InvalidRequestError("text must be valid UTF-8: pass bytes instead") from None
        if isinstance(content, (bytes, bytearray, memoryview)):
            self._rest = memoryview(content).cast("B")
        elif hasattr(content, "read"):
            self._file = content
        else:
            raise InvalidRequestError(f"expected text, bytes or a binary file, not {type(content).__name__}")

    @property
    def fits_one(self) -> bool:
        return self._file is None and len(self._rest) <= CHUNK_BYTES

    async def next(self) -> str:
        """In base64. Empty at the end."""
        return b64encode(await self._next()).decode()

    async def whole(self) -> str:
        """In base64, for one message."""
        data = bytearray()
        while chunk := await self._next():
            data += chunk
            if len(data) > _MAX_WHOLE_BYTES:
                raise TooLargeError("stdin is too large for one message: use stdin_open and write_stdin")
        return b64encode(data).decode()

    async def _next(self) -> bytes | memoryview:
        if self._file is not None:
            return await self._runner.offload(self._read)
        chunk, self._rest = self._rest[:CHUNK_BYTES], self._rest[CHUNK_BYTES:]
        return chunk

    def _read(self) -> bytes:
        # `read1` gives what a pipe has now, where `read` would wait for a whole chunk.
        chunk = getattr(self._file, "read1", self._file.read)(CHUNK_BYTES)
        if not isinstance(chunk, bytes):
            raise InvalidRequestError("a file must be opened in binary, blocking mode")
        return chunk
