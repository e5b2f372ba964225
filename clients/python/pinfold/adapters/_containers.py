"""A lasting sandbox in place of the container that a task describes, with its image and first program."""

from __future__ import annotations

import asyncio
import functools
import hashlib
import logging
import os
import re
import secrets
import stat
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from .._client import AsyncClient, AsyncSandbox, _session_of
from .._errors import Error, NotFoundError
from .._records import ImageInfo, Output
from ._shared import NO_TIMEOUT_SECONDS, SMALL_CAPTURE, Collector

KEEP_ALIVE = ["sh", "-c", "sleep infinity"]
_KEEPS_ALIVE = re.compile(
    r"((/usr)?/bin/)?((ba)?sh -l?c )?(exec )?((/usr)?/bin/)?"
    r"(tail -[fF] /dev/null|sleep (inf|infinity|\d+[smhd]?)|while (true|:); ?do sleep \d+; ?done|(ba)?sh|cat)"
)
# An entrypoint may never run its arguments, and a service never says that it has started.
_ENTRYPOINT_SECONDS = 30
_SERVICE_SECONDS = 1
# The shell stays until its stdin is closed, so that the output is heard. What it started then lives on, with
# no deadline and no place in the profile's `concurrency`. $0 is the word that marks our lines.
_IN_THE_BACKGROUND = '{ "$@" </dev/null; echo "$0 ended $?."; } 2>&1 & read -r _'

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Build:
    context: Path
    dockerfile: Path
    args: dict[str, str] = field(default_factory=dict)
    target: str | None = None

    def name(self, prefix: str, *, by_content: bool) -> str:
        """Names the image after what is in its files, or else after where they are."""
        digest = hashlib.sha256(repr((sorted(self.args.items()), self.target)).encode())
        if by_content:
            digest.update(_digest_of_file(self.dockerfile) + _digest_of_tree(self.context))
        else:
            digest.update(repr((str(self.context.resolve()), str(self.dockerfile.resolve()))).encode())
        return f"{prefix}:{digest.hexdigest()[:32]}"


@dataclass
class Container:
    """What is None is as the image has it."""

    image: str | None = None
    """With a `build`, this is the name that it gets."""
    build: Build | None = None
    may_pull: bool = True
    entrypoint: list[str] | None = None
    command: list[str] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """The keywords of its sandbox. With no `network` among them, it may reach any public name."""


def _digest_of_file(path: Path) -> bytes:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.digest()


def _digest_of_tree(folder: Path) -> bytes:
    """Covers all that COPY keeps but the times: names, types, modes, content and links' targets."""
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        mode = path.lstat().st_mode
        content = b""
        if stat.S_ISLNK(mode):
            content = os.fsencode(path.readlink())
        elif stat.S_ISDIR(mode):
            content = _digest_of_tree(path)
        elif stat.S_ISREG(mode):
            content = _digest_of_file(path)
        digest.update(repr((path.name, mode, content)).encode())
    return digest.digest()


class Images:
    """Has each image pulled or built once, however many tasks of one event loop want it."""

    def __init__(self) -> None:
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._just_built: set[str] = set()

    async def get(self, container: Container, *, anew: bool) -> ImageInfo | None:
        """Returns None if it is not in the store and may not be pulled. It may be a folder of the daemon's.

        With `anew`, a built image is used only if it was built here since `forget_builds`.
        """
        client, build, profile = _shared_client(), container.build, container.options.get("profile")
        name = _with_tag(str(container.image))
        async with self._locks[name]:
            if not (build and anew) or name in self._just_built:
                for image in await client.images(profile=profile):
                    if name in (image.name, image.digest):
                        return image
            if not build:
                return await client.pull_image(name, profile=profile) if container.may_pull else None
            image = await client.build_image(
                build.context,
                name,
                dockerfile=build.dockerfile,
                build_args=build.args,
                target=build.target,
                profile=profile,
            )
            self._just_built.add(name)
            return image

    def forget_builds(self) -> None:
        self._just_built.clear()


_images: WeakKeyDictionary[asyncio.AbstractEventLoop, Images] = WeakKeyDictionary()


def images() -> Images:
    return _images.setdefault(asyncio.get_running_loop(), Images())


def _shared_client() -> AsyncClient:
    """It has the connection of the sandboxes that name no client, and so their daemon."""
    client = AsyncClient.__new__(AsyncClient)
    client._session = _session_of(None)
    return client


def _with_tag(name: str) -> str:
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


@functools.cache
def _warn_once(text: str) -> None:
    logger.warning(f"Pinfold: {text}")


async def start(container: Container, image: ImageInfo | None) -> AsyncSandbox:
    """Returns the sandbox once its entrypoint has done its work."""
    options = {"close_on_disconnect": True, **container.options}
    options["image"] = (image.name or image.digest) if image else container.image
    if image and not image.workdir:
        options.setdefault("cwd", "/")
    if not options.get("network"):
        # The host's network would also give it the host's services, and the ports of other tasks.
        options["network"] = {"allow": ["*"]}
    sandbox = await _create(options)
    try:
        for warning in (await sandbox.info()).warnings:
            _warn_once(warning)
        await _run_first_program(sandbox, container, image)
    except BaseException:
        with suppress(Error):
            await asyncio.shield(sandbox.close())
        raise
    return sandbox


async def _create(options: dict[str, Any]) -> AsyncSandbox:
    try:
        return await AsyncSandbox(**options)
    except NotFoundError as error:
        if "cwd" not in options or not str(error).startswith("enter cwd"):
            raise
    # An engine makes a missing working folder. A sandbox's is fixed at its creation, so that takes a fork.
    first: dict[str, Any] = {**options, "cwd": "/"}
    async with AsyncSandbox(**first) as sandbox:
        (await sandbox.exec(["mkdir", "-p", "--", options["cwd"]], user="0")).check()
        return await sandbox.fork(**options)


async def _run_first_program(sandbox: AsyncSandbox, container: Container, image: ImageInfo | None) -> None:
    entrypoint, command = container.entrypoint, container.command
    if entrypoint is None:
        entrypoint = image.entrypoint if image else []
        if command is None and image:
            command = image.cmd
    argv = [*entrypoint, *(command or [])]
    if not argv or _KEEPS_ALIVE.fullmatch(" ".join(argv)):
        return  # A sandbox lasts without one.
    mark = secrets.token_hex(8)
    seconds = _SERVICE_SECONDS
    if command and _KEEPS_ALIVE.fullmatch(" ".join(command)) and entrypoint[-1] != "-c":
        argv = [*entrypoint, "sh", "-c", f"echo {mark} ready.; while :; do sleep 86400; done"]
        seconds = _ENTRYPOINT_SECONDS

    output, heard = Collector(8192), asyncio.Event()
    news = re.compile(rf"{mark} (?:ready|ended (\d+))\.")

    def listen(chunk: Output) -> None:
        output.add(chunk)
        if news.search(output.text()):
            heard.set()

    async with await sandbox.start(
        ["sh", "-c", _IN_THE_BACKGROUND, mark, *argv],
        stdin_open=True,
        on_output=listen,
        capture=SMALL_CAPTURE,
        timeout_seconds=NO_TIMEOUT_SECONDS,
    ) as shell:
        ended, waiting = asyncio.ensure_future(shell.wait()), asyncio.ensure_future(heard.wait())
        try:
            await asyncio.wait([ended, waiting], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            await shell.close_stdin()
            result = await ended
        finally:
            waiting.cancel()
            ended.cancel()
    found = news.search(output.text())
    if result.status != "exited":
        raise RuntimeError(f"the container's first program, {argv[0]}, could not be run: {result.body}")
    if found and found[1] not in (None, "0"):
        said = output.text()[: found.start()]
        raise RuntimeError(f"the container's first program, {argv[0]}, exited with code {found[1]}: {said}")
