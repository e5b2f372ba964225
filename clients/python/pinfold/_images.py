"""Adds images. The `pinfold` command drives the tools and makes the archive, and this client sends it.

So the image goes to this client's own daemon, even a private one, under that daemon's policy.
"""

from __future__ import annotations

import json
import os
import sys
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from ._calls import Chunks, Session
from ._errors import CommandUnavailableError, InvalidRequestError, LimitWarning, read_error
from ._programs import find_program
from ._records import ImageInfo, ImageProgress
from ._runner import Runner, start_thread

if TYPE_CHECKING:
    from ._options import AddImageOptions, Content, StrPath

_PIECE_BYTES = 1 << 20
_UPDATE_SECONDS = 0.1
_BAR_CELLS = 30
# The command gives a tool 3 s to end, and then clears up after it.
_ENDING_SECONDS = 30
_KEPT_LINES = 20


class _Bars:
    """Draws progress on stderr. If that is no terminal, it writes only a build's lines."""

    def __init__(self) -> None:
        self._has_bar = False

    def __call__(self, progress: ImageProgress) -> None:
        self.erase()
        if progress.line is not None:
            print(progress.line, file=sys.stderr, flush=True)
        elif sys.stderr.isatty():
            done, total = progress.done_bytes or 0, progress.total_bytes
            filled = "#" * (_BAR_CELLS * min(done, total) // total) if total else None
            bar = "" if filled is None else f"[{filled:<{_BAR_CELLS}}] "
            print(f"{progress.stage:<8} {bar}{done / (1 << 20):.1f} MiB", end="", file=sys.stderr, flush=True)
            self._has_bar = True

    def erase(self) -> None:
        if self._has_bar:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
        self._has_bar = False


class _Addition:
    """One call that adds an image, with its options."""

    def __init__(self, session: Session, options: AddImageOptions) -> None:
        if unknown := options.keys() - {"shared", "profile", "progress"}:
            raise InvalidRequestError(f"adding an image takes no {min(unknown)}")
        self.session = session
        self._options = options
        progress = options.get("progress")
        self._callback = _Bars() if progress is True else progress or None

    async def report(self, event: dict[str, Any]) -> None:
        if self._callback:
            await self.session.runner.resolve(self._callback(ImageProgress(event)))

    async def send(self, content: Content, name: str, source: str | None, size: int | None) -> ImageInfo:
        def on_unpacking(sent: ImageProgress) -> object:
            event = _event("unpack", sent.done_bytes, sent.total_bytes)
            return self._callback(ImageProgress(event)) if self._callback else None

        params = {
            "name": name,
            "source": source and source.encode(errors="replace").decode(),
            "shared": self._options.get("shared") or None,
            "profile": self._options.get("profile"),
            "on_unpacking": on_unpacking,
        }
        exchange, params = self.session.prepare("image.import", params)
        return ImageInfo(await exchange.upload(params, _CountedChunks(content, size, self)))

    def finish(self) -> None:
        if isinstance(self._callback, _Bars):
            self._callback.erase()


def _event(stage: str, done: int | None, total: int | None) -> dict[str, Any]:
    return {"stage": stage, "done_bytes": done, "total_bytes": total}


class _CountedChunks(Chunks):
    def __init__(self, content: Content, size: int | None, addition: _Addition) -> None:
        super().__init__(content, addition.session.runner)
        self._addition = addition
        self._size = size
        self._sent = 0
        self._next_update = 0.0

    async def next(self, most: int | None = None) -> memoryview:
        chunk = await super().next(_PIECE_BYTES)
        if not chunk or time.monotonic() >= self._next_update:
            self._next_update = time.monotonic() + _UPDATE_SECONDS
            await self._addition.report(_event("send", self._sent, self._size))
        self._sent += len(chunk)
        return chunk


class _ArchiveCommand:
    """`pinfold image … --stdout`, which reports on stderr and then writes the archive."""

    def __init__(self, words: list[str], program_dir: str | None) -> None:
        import subprocess

        try:
            program = find_program("pinfold", program_dir)
            # It gets a session of its own, as Ctrl-C is this program's to handle. It ends if this program
            # does, because it watches for the reader of its stdout.
            self._process = subprocess.Popen(
                [program, "image", words[0], "--stdout", "--progress=json", *words[1:]],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except ValueError as error:
            raise InvalidRequestError(f"cannot run `pinfold image`: {error}") from None
        except OSError as error:
            raise CommandUnavailableError(f"cannot run `pinfold image`: {error}") from None
        assert self._process.stdout and self._process.stderr
        self._archive, self._events = self._process.stdout, self._process.stderr

    def next_event(self) -> dict[str, Any]:
        """Raises the command's error, if that or its end comes first."""
        others: list[str] = []
        for line in self._events:
            if not line.startswith(b"{"):
                others = [*others[-_KEPT_LINES:], line.decode(errors="replace").strip()]
                continue
            event: dict[str, Any] = json.loads(line)
            if "error_code" in event:
                raise read_error({"message": event["message"], "data": {"error_code": event["error_code"]}})
            return event
        said = "\n".join(others) or f"its status is {self._process.wait()}"
        kind = InvalidRequestError if said.endswith("See --help") else CommandUnavailableError
        raise kind(f"`pinfold image` failed: {said}")

    def read(self, most: int) -> bytes:
        """The end comes only after a clean exit, so that a part of an archive cannot pass for the whole."""
        piece = self._archive.read(most)
        while not piece and self._process.wait() != 0:
            self.next_event()
        return piece

    def abandon(self) -> None:
        """This is `end` for a caller that cannot wait."""
        self._process.terminate()
        start_thread(self._wait)

    async def end(self, runner: Runner) -> None:
        self._process.terminate()
        await runner.offload(self._wait)

    def _wait(self) -> None:
        import subprocess

        try:
            self._process.wait(_ENDING_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._archive.close()
        self._events.close()


@contextmanager
def _adding(session: Session, options: AddImageOptions) -> Iterator[_Addition]:
    addition = _Addition(session, options)
    try:
        yield addition
    finally:
        addition.finish()


def command_words(command: str, subject: StrPath, options: Mapping[str, object]) -> list[str]:
    """An option that is True is a flag, and one that is None, False or empty is left out."""
    words = [command]
    for name, value in options.items():
        values = value if isinstance(value, list) else [value]
        words += [f"--{name}" if each is True else f"--{name}={each}" for each in values if each]
    return [*words, "--", os.fspath(subject)]


async def add_from_command(
    session: Session, words: list[str], name: str | None, options: AddImageOptions
) -> ImageInfo:
    """With no `name`, the image gets the one that the command would give it."""
    with _adding(session, options) as addition:
        # A daemon that cannot be reached, or a wrong profile, should not cost a download first.
        await session.call("image.list", profile=options.get("profile"))
        command = _ArchiveCommand(words, session.connection.program_dir)
        try:
            while "archive" not in (event := await session.runner.offload(command.next_event)):
                if "warning" in event:
                    warnings.warn(event["warning"], LimitWarning, stacklevel=1)
                else:
                    await addition.report(event)
            archive = event["archive"]
            content = cast("Content", command)
            name = archive["name"] if name is None else name
            info = await addition.send(content, name, archive["source"], archive["bytes"])
        except GeneratorExit:
            command.abandon()
            raise
        except BaseException:
            await command.end(session.runner)
            raise
        await command.end(session.runner)
    info.raw["notices"] = archive["notices"] + info.notices
    return info


async def add_from_archive(
    session: Session, archive: StrPath | Content, name: str, options: AddImageOptions
) -> ImageInfo:
    if isinstance(archive, (str, os.PathLike)) and Path(archive).is_dir():
        return await add_from_command(
            session, command_words("import", Path(archive).absolute(), {}), name, options
        )
    with _adding(session, options) as addition:
        if not isinstance(archive, (str, os.PathLike)):
            size = memoryview(archive).nbytes if isinstance(archive, (bytes, bytearray, memoryview)) else None
            return await addition.send(archive, name, None, size)
        path = Path(archive).absolute()
        with path.open("rb", buffering=0) as file:
            return await addition.send(file, name, str(path), os.fstat(file.fileno()).st_size or None)
