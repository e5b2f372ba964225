"""Clients and lasting sandboxes, for asyncio. _blocking.py makes the blocking ones from these."""

from __future__ import annotations

import errno
import functools
import os
import socket
import sys
from base64 import b64encode
from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from contextlib import closing, suppress
from typing import IO, TYPE_CHECKING, Any, cast

from ._calls import Chunks, Exchange, Session
from ._connection import Connection, shared
from ._dial import Dialler
from ._errors import Error, InvalidRequestError, NotFoundError
from ._execution import AsyncDetached, AsyncExecution, feed_stdin
from ._forward import Forward
from ._images import add_from_archive, add_from_command, command_words
from ._records import (
    Approval,
    Artifact,
    ChangedFile,
    Changes,
    ChangeSetInfo,
    CodeActResult,
    ExecResult,
    FolderResult,
    ImageInfo,
    RemovedImages,
    SandboxInfo,
    ServerInfo,
    SnapshotInfo,
)
from ._runner import Blocking, Runner, asyncio_runner, drive

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._options import (
        AddImageOptions,
        AllowList,
        ApprovalOptions,
        BorrowOptions,
        ChangeSet,
        ClientOptions,
        CodeActOptions,
        Command,
        Content,
        DetachOptions,
        ExecOptions,
        Image,
        Model,
        SandboxOptions,
        StrPath,
    )

_EXPORT_PIECE_BYTES = 1 << 20


class Commands:
    """What a client and a lasting sandbox share: running commands, and their artifacts and change sets."""

    def __init__(self, session: Session) -> None:
        self._session = session

    async def exec(self, command: Command = None, **options: Unpack[ExecOptions]) -> ExecResult:
        """Runs shell text, a list of words, or `code`, and waits. The keywords are the protocol's.

        A command that was accepted gives a result, however it ended. A refusal raises `pinfold.Error`.
        """
        if options.get("stdin_open"):
            raise InvalidRequestError("stdin_open needs start, not exec: nobody could write to it")
        exchange, params, feed = await self._prepare_exec(command, options)
        return ExecResult(await exchange.run(params, feed))

    async def start(self, command: Command = None, **options: Unpack[ExecOptions]) -> AsyncExecution:
        """Starts what `exec` would, but does not wait. A refusal is raised by `wait`."""
        exchange, params, feed = await self._prepare_exec(command, options)
        try:
            exchange.link.start(exchange.call, params)
            return AsyncExecution(self._session, exchange, feed)
        except BaseException:
            exchange.link.abandon(exchange.call)
            raise

    async def codeact(self, task: str, model: Model, **options: Unpack[CodeActOptions]) -> CodeActResult:
        """Has `model`, a function from `[{"role", "content"}]` to text, solve a task by writing code."""
        if not callable(model):
            raise InvalidRequestError("the model must be a function from messages to text")
        if python := self._own_python(options):
            options["interpreters"] = {"python": python, **(options.get("interpreters") or {})}
        return CodeActResult(await self._session.call("codeact.run", task=task, model=model, **options))

    async def read_artifact(
        self, artifact: Artifact | str, *, offset: int = 0, max_bytes: int | None = None
    ) -> bytes:
        """Reads a long body, a saved stream or a published file."""
        session = self._session._replace(sandbox=None)
        return await session.download(
            "artifact.read", offset=offset, max_bytes=max_bytes, artifact=getattr(artifact, "id", artifact)
        )

    async def list_changes(self, changes: ChangeSet) -> list[ChangedFile]:
        """Lists all the files of a change set, such as a result's `changes`."""
        pages = await self._pages_of("changes.list", changes)
        return [ChangedFile(each) for page in pages for each in page["files"]]

    async def diff_changes(self, changes: ChangeSet, *, paths: Sequence[StrPath] | None = None) -> str:
        """Returns the whole unified diff. `paths` are files or folders, relative to the workspace."""
        return "".join(page["text"] for page in await self._pages_of("changes.diff", changes, paths=paths))

    async def apply_changes(
        self,
        changes: ChangeSet,
        *,
        paths: Sequence[StrPath] | None = None,
        **options: Unpack[ApprovalOptions],
    ) -> ChangeSetInfo:
        """Writes a change set, or some `paths` of it, to the host. A `ConflictError` writes nothing."""
        return ChangeSetInfo(await self._on_changes("changes.apply", changes, paths=paths, **options))

    async def undo_changes(
        self,
        changes: ChangeSet,
        *,
        paths: Sequence[StrPath] | None = None,
        **options: Unpack[ApprovalOptions],
    ) -> ChangeSetInfo:
        """Puts back what a change set, or some `paths` of it, replaced. A `ConflictError` writes nothing."""
        return ChangeSetInfo(await self._on_changes("changes.undo", changes, paths=paths, **options))

    async def discard_changes(self, changes: ChangeSet) -> ChangeSetInfo:
        """Drops what is still staged of a change set."""
        return ChangeSetInfo(await self._on_changes("changes.discard", changes))

    async def _on_changes(self, method: str, changes: ChangeSet, **options: Any) -> Any:
        session = self._session._replace(sandbox=None)
        return await session.call(method, changes=getattr(changes, "id", changes), **options)

    async def _pages_of(self, method: str, changes: ChangeSet, **options: Any) -> list[Any]:
        pages = [await self._on_changes(method, changes, **options)]
        while not pages[-1]["eof"]:
            pages.append(await self._on_changes(method, changes, offset=pages[-1]["next_offset"], **options))
        return pages

    async def _prepare_exec(
        self, command: Command, given: Mapping[str, Any], *, detach: bool = False
    ) -> tuple[Exchange, dict[str, Any], Callable[[], Awaitable[None]] | None]:
        options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        if options.get("detach"):
            raise InvalidRequestError("detach is no keyword: call a sandbox's detach")
        if detach:
            options["detach"] = True
        if command is not None:
            if "argv" in options:
                raise InvalidRequestError("give only one of command, argv and code")
            options["command" if isinstance(command, str) else "argv"] = command
        if "code" in options and options.get("language", "py") in ("python", "py"):
            options.setdefault("interpreter", self._own_python(options))
        if "on_output" in options:
            options["live_output"] = True
        chunks = None
        if "stdin" in options:
            if options.get("stdin_open"):
                raise InvalidRequestError("give only one of stdin and stdin_open, and use write_stdin")
            chunks = Chunks(options.pop("stdin"), self._session.runner)
            if chunks.fits_one or detach:  # Nobody may be left to feed a detached command.
                options["stdin_base64"], chunks = b64encode(await chunks.whole()).decode(), None
            else:
                options["stdin_open"] = True
        exchange, params = self._session.prepare("exec", options)
        return exchange, params, functools.partial(feed_stdin, exchange, chunks) if chunks else None

    def _own_python(self, options: Mapping[str, object]) -> str | None:
        """Native code gets this program's interpreter, and so its packages. A sandbox may not see that."""
        is_native = (options.get("backend") or self._session.backend) == "native"
        return sys.executable if is_native and sys.executable else None


def open_session(runner: Runner, options: ClientOptions) -> Session:
    where: dict[str, Any] = {name: value for name, value in options.items() if not name.startswith("on_")}
    if unknown := options.keys() - where.keys() - {"on_approval", "on_approval_pending"}:
        raise TypeError(f"a client takes no {min(unknown)}")
    return Session(Connection(Dialler(**where)), runner).with_callbacks(options)


class AsyncClient(Commands):
    """This is `Client` for asyncio. It connects at its first use, and may be used from any loop."""

    def __init__(self, **options: Unpack[ClientOptions]) -> None:
        super().__init__(open_session(asyncio_runner(), options))

    async def info(self) -> ServerInfo:
        """Returns the daemon's version and features."""
        return ServerInfo(await self._session.call("server.info"))

    async def status(self) -> dict[str, Any]:
        """Returns what the daemon is running and holding."""
        return dict(await self._session.call("server.status"))

    async def kill(self, id: str) -> dict[str, Any]:
        """Ends what has this id in `status`."""
        return dict(await self._session.call("server.kill", id=id))

    async def metrics(self) -> str:
        """Returns the metrics in Prometheus's text format."""
        return str((await self._session.call("server.metrics"))["text"])

    async def attach(self, id: str) -> AsyncDetached:
        """Refers to a command that this user has detached. A wrong id shows at its first use."""
        return AsyncDetached(self._session, id)

    async def list_sandboxes(self) -> list[SandboxInfo]:
        return [SandboxInfo(each) for each in (await self._session.call("sandbox.list"))["sandboxes"]]

    async def list_change_sets(
        self, *, workspace: StrPath | None = None, sandbox: str | None = None, max_sets: int | None = None
    ) -> list[ChangeSetInfo]:
        """Lists this user's change sets, newest first: all, or those of one folder or lasting sandbox."""
        if workspace:
            workspace = os.path.realpath(workspace)
        listed = await self._session.call(
            "changes.sets", workspace=workspace, sandbox=sandbox, max_sets=max_sets
        )
        return [ChangeSetInfo(each) for each in listed["sets"]]

    async def list_snapshots(self) -> list[SnapshotInfo]:
        """Lists this user's snapshots, oldest first."""
        return [SnapshotInfo(each) for each in (await self._session.call("snapshot.list"))["snapshots"]]

    async def delete_snapshot(self, snapshot: SnapshotInfo | str) -> None:
        """Its forks keep their files."""
        await self._session.call("snapshot.delete", snapshot=snapshot)

    async def pull_image(
        self,
        reference: str,
        name: str | None = None,
        *,
        insecure: bool = False,
        **options: Unpack[AddImageOptions],
    ) -> ImageInfo:
        """Adds an image from a registry, with skopeo. Its name is the reference, unless one is given.

        `progress` is a function that takes an `ImageProgress`, or True for bars on stderr.
        """
        words = command_words("pull", reference, {"insecure": insecure})
        return await add_from_command(self._session, words, name, options)

    async def import_image(
        self,
        file: StrPath | Content,
        name: str | None = None,
        *,
        engine: bool | str = False,
        **options: Unpack[AddImageOptions],
    ) -> ImageInfo:
        """Adds an image from an archive, which is a path, bytes or a binary file, or from an OCI folder.

        With `engine`, which is True, "docker" or "podman", `file` is the name of that engine's image.
        """
        if engine:
            if not isinstance(file, str):
                raise InvalidRequestError("with engine, give the name of its image")
            words = command_words("import", file, {"engine": True, "tool": engine is not True and engine})
            return await add_from_command(self._session, words, name, options)
        if name is None:
            raise InvalidRequestError("give the image a name")
        return await add_from_archive(self._session, file, name, options)

    async def build_image(
        self,
        context: StrPath,
        name: str,
        *,
        dockerfile: StrPath | None = None,
        build_args: Mapping[str, str] | None = None,
        target: str | None = None,
        no_cache: bool = False,
        pull: bool = False,
        tool: str | None = None,
        network: str | None = None,
        isolation: str | None = None,
        insecure: bool = False,
        **options: Unpack[AddImageOptions],
    ) -> ImageInfo:
        """Adds an image from a Dockerfile. The keywords are the options of `pinfold image build`."""
        given = {
            "file": dockerfile and os.fspath(dockerfile),
            "build-arg": [f"{key}={value}" for key, value in (build_args or {}).items()],
            "target": target,
            "no-cache": no_cache,
            "pull": pull,
            "tool": tool,
            "network": network,
            "isolation": isolation,
            "insecure": insecure,
        }
        return await add_from_command(self._session, command_words("build", context, given), name, options)

    async def export_image(
        self, name: Image, file: IO[bytes], *, shared: bool | None = None, profile: str | None = None
    ) -> None:
        """Writes an image to a binary file, as an archive that `import_image` takes."""
        if isinstance(name, ImageInfo):
            shared = name.shared if shared is None else shared
            name = name.name or name.digest

        def write(receive: Callable[[int], bytes]) -> int:
            count = 0
            while piece := receive(_EXPORT_PIECE_BYTES):
                file.write(piece)
                count += len(piece)
            return count

        exchange, params = self._session.prepare(
            "image.export", {"name": name, "shared": shared, "profile": profile}
        )
        await exchange.download_to(params, write)

    async def images(self, *, profile: str | None = None) -> list[ImageInfo]:
        """Lists this user's images and the shared ones, once for each name."""
        listed = await self._session.call("image.list", profile=profile)
        return [ImageInfo(each) for each in listed["images"]]

    async def remove_image(
        self, name: Image, *, shared: bool | None = None, profile: str | None = None
    ) -> RemovedImages:
        """Removes a name, and with its last name the image. A digest stands for all the image's names."""
        if isinstance(name, ImageInfo):
            shared = name.shared if shared is None else shared
            name = name.name or name.digest
        return RemovedImages(
            await self._session.call("image.remove", name=name, shared=shared, profile=profile)
        )

    async def prune_images(
        self, all: bool = False, *, shared: bool = False, profile: str | None = None
    ) -> RemovedImages:
        """Removes the images that are not in use and have no name, or with `all` those with a name too."""
        return RemovedImages(await self._session.call("image.prune", all=all, shared=shared, profile=profile))

    async def list_artifacts(self) -> list[Artifact]:
        return [Artifact(each) for each in (await self._session.call("artifact.list"))["artifacts"]]

    async def delete_artifact(self, artifact: Artifact | str) -> None:
        await self._session.call("artifact.delete", artifact=getattr(artifact, "id", artifact))

    async def list_approvals(self) -> list[Approval]:
        """Lists other callers' questions that this user may answer."""
        return [Approval(each) for each in (await self._session.call("approval.list"))["approvals"]]

    async def approve(self, approval: Approval | str, reason: str | None = None) -> None:
        """The log keeps `reason`. A profile can insist on one."""
        await self._answer(approval, "approve", reason)

    async def reject(self, approval: Approval | str, reason: str | None = None) -> None:
        await self._answer(approval, "reject", reason)

    async def _answer(self, approval: Approval | str, decision: str, reason: str | None) -> None:
        approval = getattr(approval, "approval", approval)
        await self._session.call("approval.answer", approval=approval, decision=decision, reason=reason)

    async def close(self) -> None:
        """Cancels this client's commands. A private daemon ends, and its sandboxes with it."""
        await self._session.runner.offload(self._session.connection.close)

    async def __aenter__(self) -> AsyncClient:
        await self.info()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def create_sandbox(session: Session, options: SandboxOptions) -> AsyncSandbox:
    session = session.with_callbacks(options)
    info = SandboxInfo(await session.call("sandbox.create", **options))
    sandbox = AsyncSandbox._of(session._replace(sandbox=info.sandbox, backend=info.backend))
    sandbox._tie_on_entry = options.get("close_on_disconnect") is None
    return sandbox


async def attach_sandbox(session: Session, id: str, options: ApprovalOptions) -> AsyncSandbox:
    info = await _describe(session, id)
    backend = info.backend if info else None
    return AsyncSandbox._of(session.with_callbacks(options)._replace(sandbox=id, backend=backend))


async def _describe(session: Session, id: str) -> SandboxInfo | None:
    listed = await session._replace(sandbox=None).call("sandbox.list")
    return next((SandboxInfo(each) for each in listed["sandboxes"] if each["sandbox"] == id), None)


def _session_of(client: AsyncClient | None) -> Session:
    return client._session if client else Session(shared, asyncio_runner())


class AsyncSandbox(Commands):
    """This is `Sandbox` for asyncio. Make it by `async with AsyncSandbox(…)` or `await AsyncSandbox(…)`.

    In an `async with`, `close_on_disconnect` is true unless it is given.
    """

    _tie_on_entry = False

    def __init__(self, *, client: AsyncClient | None = None, **options: Unpack[SandboxOptions]) -> None:
        self._to_create = (_session_of(client), options)
        self._pid = os.getpid()

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            # Without a session of its own, a command would get a fresh sandbox that lacks these options.
            if name == "_session":
                raise InvalidRequestError("the sandbox is not made yet: use `async with` or `await`")
            raise AttributeError(f"'AsyncSandbox' object has no attribute {name!r}")

    @classmethod
    def _of(cls, session: Session) -> AsyncSandbox:
        sandbox = cls.__new__(cls)
        sandbox._session = session
        sandbox._pid = os.getpid()
        return sandbox

    @staticmethod
    async def attach(
        id: str, *, client: AsyncClient | None = None, **options: Unpack[ApprovalOptions]
    ) -> AsyncSandbox:
        """Refers to a sandbox or a handle that exists. A wrong id shows at its first use."""
        return await attach_sandbox(_session_of(client), id, options)

    @property
    def id(self) -> str:
        assert self._session.sandbox is not None
        return self._session.sandbox

    async def info(self) -> SandboxInfo:
        """Returns its state and limits as they are now. A borrowed handle has none."""
        info = await _describe(self._session, self.id)
        if info is None:
            raise NotFoundError(f"no sandbox {self.id}: it is closed, or is a borrowed handle")
        return info

    async def detach(self, command: Command = None, **options: Unpack[DetachOptions]) -> AsyncDetached:
        """Starts what `exec` would, and returns once it is running. It outlives this connection."""
        exchange, params, _ = await self._prepare_exec(command, options, detach=True)
        return AsyncDetached(self._session, (await exchange.run(params))["id"])

    async def read_file(
        self, path: StrPath, *, offset: int = 0, max_bytes: int | None = None, user: str | None = None
    ) -> bytes:
        """A relative path starts at the sandbox's `cwd`. A failure has `errno` and `os_error`."""
        return await self._session.download(
            "file.read", path=path, offset=offset, max_bytes=max_bytes, user=user
        )

    async def write_file(
        self,
        path: StrPath,
        data: Content,
        *,
        append: bool = False,
        mode: int | None = None,
        user: str | None = None,
    ) -> Changes | None:
        """Writes text, bytes or what a binary file holds, all or nothing, and makes missing parents.

        It returns the change set, if the write changed a staged or tracked workspace.
        """
        chunks = Chunks(data, self._session.runner)
        exchange, params = self._session.prepare(
            "file.write", {"path": path, "append": append, "mode": mode, "user": user}
        )
        changes = (await exchange.upload(params, chunks)).get("changes")
        return Changes(changes) if changes else None

    async def read_folder(
        self,
        path: StrPath,
        to: StrPath,
        *,
        max_bytes: int = 16 << 30,
        max_entries: int = 1_000_000,
        user: str | None = None,
    ) -> FolderResult:
        """Copies what is in the sandbox's folder `path` into this program's folder `to`, all or nothing.

        A failure with this program's own files is an `OSError`.
        """
        from ._folder_draft import FolderDraft  # Importing tarfile takes longer than running a command.

        runner = self._session.runner
        exchange, params = self._session.prepare("folder.read", {"path": path, "user": user})
        draft = FolderDraft(os.fspath(to), max_bytes, max_entries)
        try:
            result = await exchange.download_to(params, draft.unpack)
            await runner.offload(draft.commit)
        finally:
            await runner.offload(draft.close)
        return FolderResult(result)

    async def write_folder(self, path: StrPath, source: StrPath, *, user: str | None = None) -> FolderResult:
        """Copies what is in this program's folder `source` into the sandbox's folder `path`, all or nothing.

        A failure with this program's own files is an `OSError`.
        """
        from ._folder_packer import FolderPacker

        exchange, params = self._session.prepare("folder.write", {"path": path, "user": user})
        with closing(FolderPacker(os.fspath(source))) as packer:
            result = await exchange.upload(params, Chunks(cast("Content", packer), self._session.runner))
        if packer.left_out:
            result["notices"] += [
                f"Sockets, FIFOs and devices are not copied: the folder has {packer.left_out}."
            ]
        return FolderResult(result)

    async def publish_artifact(
        self,
        path: StrPath,
        *,
        name: str | None = None,
        media_type: str | None = None,
        user: str | None = None,
    ) -> Artifact:
        """Copies a file of the workspace to the daemon's store, where it outlasts the sandbox."""
        return Artifact(
            await self._session.call(
                "artifact.publish", path=path, name=name, media_type=media_type, user=user
            )
        )

    async def set_network(self, network: str | AllowList, **options: Unpack[ApprovalOptions]) -> SandboxInfo:
        """Gives it "none" or `{"allow": […]}`, and closes the connections that are no longer allowed."""
        return SandboxInfo(await self._session.call("sandbox.network", network=network, **options))

    async def open_port(self, port: int) -> socket.socket:
        """Returns a socket that is connected to that port on the sandbox's loopback."""
        return await self._session.open_port(port)

    async def forward(self, port: int, local_port: int = 0, *, host: str = "127.0.0.1") -> Forward:
        """Listens here, on any free port unless one is given, and leads each connection to `port` inside."""
        try:
            (await self.open_port(port)).close()  # A refusal should come now, not at the first connection.
        except Error as error:
            if error.errno != errno.ECONNREFUSED:
                raise
        session = self._session._replace(runner=Blocking())
        return Forward(lambda: drive(session.open_port(port)), host, local_port)

    async def borrow(self, **options: Unpack[BorrowOptions]) -> AsyncSandbox:
        """Returns a narrower handle, for a child agent. Closing it leaves this sandbox open."""
        handle = await self._session.call("sandbox.borrow", **options)
        return self._of(self._session._replace(sandbox=handle["sandbox"]))

    async def list_change_sets(self, *, max_sets: int | None = None) -> list[ChangeSetInfo]:
        """Lists the change sets that came from this sandbox, newest first."""
        listed = await self._session.call("changes.sets", max_sets=max_sets)
        return [ChangeSetInfo(each) for each in listed["sets"]]

    async def snapshot(self) -> SnapshotInfo:
        """Keeps its files as they are now, for `restore` and `fork`, until the snapshot is deleted."""
        return SnapshotInfo(await self._session.call("sandbox.snapshot"))

    async def restore(self, snapshot: SnapshotInfo | str) -> SandboxInfo:
        """Kills every process, and gives it the snapshot's files in place of its own."""
        return SandboxInfo(await self._session.call("sandbox.restore", snapshot=snapshot))

    async def save_image(self, name: str, *, shared: bool = False) -> ImageInfo:
        """Adds its files as a new image."""
        return ImageInfo(await self._session.call("image.save", name=name, shared=shared))

    async def fork(self, **options: Unpack[SandboxOptions]) -> AsyncSandbox:
        """Returns a new sandbox with the files that this one has now, or had at `snapshot`.

        What is left out is as this sandbox has it.
        """
        session = self._session._replace(sandbox=None, backend=None)
        if options.get("snapshot") is not None:
            return await create_sandbox(session, options)
        options["snapshot"] = snapshot = await self.snapshot()
        try:
            return await create_sandbox(session, options)
        finally:
            with suppress(Error):  # Raising here would hide the first cause, or lose the fork's id.
                await session.call("snapshot.delete", snapshot=snapshot)

    async def stop(self, *, generation: int | None = None) -> SandboxInfo:
        """Kills every process, and keeps the files. The next command restarts it."""
        return SandboxInfo(await self._session.call("sandbox.stop", generation=generation))

    async def close(self) -> None:
        """Kills every process, and removes all but a host workspace and published artifacts."""
        await self._session.call("sandbox.close")

    def __await__(self) -> Generator[Any, None, AsyncSandbox]:
        return self._make(close_on_disconnect=None).__await__()

    async def __aenter__(self) -> AsyncSandbox:
        if self._tie_on_entry and os.getpid() == self._pid:
            try:
                await self._session.call("sandbox.tie")
            except BaseException as error:
                await self.__aexit__(type(error), error, None)  # The `with` will not call it.
                raise
        return await self._make(close_on_disconnect=True)

    async def _make(self, close_on_disconnect: bool | None) -> AsyncSandbox:
        if "_session" not in vars(self):
            session, options = self._to_create
            if options.get("close_on_disconnect") is None:
                options["close_on_disconnect"] = close_on_disconnect
            made = await create_sandbox(session, options)
            self._session, self._tie_on_entry = made._session, made._tie_on_entry
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if os.getpid() != self._pid:
            return  # A forked child that exits through the `with` must not close its parent's sandbox.
        try:
            await self.close()
        except Error:
            if error is None:  # Otherwise the first cause wins.
                raise


async def run_async(command: Command = None, **options: Unpack[ExecOptions]) -> ExecResult:
    """This is `run` for asyncio. Cancelling the task cancels the command."""
    return await Commands(Session(shared, asyncio_runner())).exec(command, **options)


async def codeact_async(task: str, model: Model, **options: Unpack[CodeActOptions]) -> CodeActResult:
    """This is `codeact` for asyncio. Cancelling the task cancels the loop."""
    return await Commands(Session(shared, asyncio_runner())).codeact(task, model, **options)
