"""The blocking classes. Each method is the asyncio class's, run with no event loop: see _runner.py."""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from ._calls import Session
from ._client import AsyncClient, AsyncSandbox, Commands, attach_sandbox, create_sandbox, open_session
from ._connection import shared
from ._execution import AsyncDetached, AsyncExecution, Controls
from ._records import CodeActResult, ExecResult, OutputChunk
from ._runner import Blocking, drive

if TYPE_CHECKING:
    from typing_extensions import Concatenate, ParamSpec, Unpack

    from ._options import (
        ApprovalOptions,
        BorrowOptions,
        ClientOptions,
        CodeActOptions,
        Command,
        DetachOptions,
        ExecOptions,
        FollowOptions,
        Model,
        SandboxOptions,
    )

    P = ParamSpec("P")

R = TypeVar("R")
Inner = TypeVar("Inner", bound=Commands)


def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate[Any, P], R]:
    @functools.wraps(method)
    def call(self: Any, /, *arguments: P.args, **keywords: P.kwargs) -> R:
        return drive(method(self._inner, *arguments, **keywords))

    return call


class _Controls:
    write_stdin = _blocking(Controls.write_stdin)
    close_stdin = _blocking(Controls.close_stdin)
    signal = _blocking(Controls.signal)
    resize = _blocking(Controls.resize)


class Execution(_Controls):
    """A command from `start`. Leaving a `with` cancels it if it is still running."""

    def __init__(self, inner: AsyncExecution) -> None:
        self._inner = inner

    wait = _blocking(AsyncExecution.wait)
    cancel = _blocking(AsyncExecution.cancel)

    def __enter__(self) -> Execution:
        return self

    def __exit__(self, *_: object) -> None:
        drive(self._inner.__aexit__())


class Detached(_Controls):
    """A command from `Sandbox.detach` or `Client.attach`. Giving up a wait or a read leaves it running."""

    def __init__(self, inner: AsyncDetached) -> None:
        self._inner = inner

    @property
    def id(self) -> str:
        return self._inner.id

    read = _blocking(AsyncDetached.read)
    cancel = _blocking(AsyncDetached.cancel)

    def follow(self, **options: Unpack[FollowOptions]) -> Iterator[OutputChunk]:
        """Yields each piece of a stream as it comes, until the command has ended."""
        chunks = self._inner.follow(**options)

        async def following() -> OutputChunk | None:
            async for chunk in chunks:
                return chunk
            return None

        while chunk := drive(following()):
            yield chunk

    @overload
    def wait(self, wait_seconds: None = None) -> ExecResult: ...

    @overload
    def wait(self, wait_seconds: float) -> ExecResult | None: ...

    def wait(self, wait_seconds: float | None = None) -> ExecResult | None:
        """Returns the result, or None if it is still running after that long."""
        return drive(self._inner.wait(wait_seconds))


class _Commands(Generic[Inner]):
    _inner: Inner

    exec = _blocking(Commands.exec)
    codeact = _blocking(Commands.codeact)
    read_artifact = _blocking(Commands.read_artifact)
    list_changes = _blocking(Commands.list_changes)
    diff_changes = _blocking(Commands.diff_changes)
    apply_changes = _blocking(Commands.apply_changes)
    undo_changes = _blocking(Commands.undo_changes)
    discard_changes = _blocking(Commands.discard_changes)

    def start(self, command: Command = None, **options: Unpack[ExecOptions]) -> Execution:
        """Starts what `exec` would, but does not wait. A refusal is raised by `wait`."""
        return Execution(drive(self._inner.start(command, **options)))


class Client(_Commands[AsyncClient]):
    """A connection to a daemon, for any number of threads. Each command gets a fresh sandbox.

    It uses `socket`, else $PINFOLD_SOCKET, else the user's daemon or the system's, else starts a private
    one that ends with it. `private=True` always starts one, and `private=False` never does.
    """

    def __init__(self, **options: Unpack[ClientOptions]) -> None:
        self._inner = AsyncClient.__new__(AsyncClient)
        self._inner._session = open_session(Blocking(), options)
        self.info()

    info = _blocking(AsyncClient.info)
    status = _blocking(AsyncClient.status)
    kill = _blocking(AsyncClient.kill)
    metrics = _blocking(AsyncClient.metrics)
    list_sandboxes = _blocking(AsyncClient.list_sandboxes)
    list_change_sets = _blocking(AsyncClient.list_change_sets)
    list_snapshots = _blocking(AsyncClient.list_snapshots)
    delete_snapshot = _blocking(AsyncClient.delete_snapshot)
    pull_image = _blocking(AsyncClient.pull_image)
    import_image = _blocking(AsyncClient.import_image)
    build_image = _blocking(AsyncClient.build_image)
    export_image = _blocking(AsyncClient.export_image)
    images = _blocking(AsyncClient.images)
    remove_image = _blocking(AsyncClient.remove_image)
    prune_images = _blocking(AsyncClient.prune_images)
    list_artifacts = _blocking(AsyncClient.list_artifacts)
    delete_artifact = _blocking(AsyncClient.delete_artifact)
    list_approvals = _blocking(AsyncClient.list_approvals)
    approve = _blocking(AsyncClient.approve)
    reject = _blocking(AsyncClient.reject)
    close = _blocking(AsyncClient.close)

    def attach(self, id: str) -> Detached:
        """Refers to a command that this user has detached. A wrong id shows at its first use."""
        return Detached(drive(self._inner.attach(id)))

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _session_of(client: Client | None) -> Session:
    return client._inner._session if client else Session(shared, Blocking())


class Sandbox(_Commands[AsyncSandbox]):
    """A sandbox whose files and background services last from one command to the next.

    It ends when it is closed, as by leaving a `with`; after `idle_timeout_seconds`; or with a private daemon.
    In a `with`, `close_on_disconnect` is true unless it is given, so it ends even if the program is killed.
    """

    def __init__(self, *, client: Client | None = None, **options: Unpack[SandboxOptions]) -> None:
        self._inner = drive(create_sandbox(_session_of(client), options))

    @classmethod
    def _of(cls, inner: AsyncSandbox) -> Sandbox:
        sandbox = cls.__new__(cls)
        sandbox._inner = inner
        return sandbox

    @staticmethod
    def attach(id: str, *, client: Client | None = None, **options: Unpack[ApprovalOptions]) -> Sandbox:
        """Refers to a sandbox or a handle that exists. A wrong id shows at its first use."""
        return Sandbox._of(drive(attach_sandbox(_session_of(client), id, options)))

    @property
    def id(self) -> str:
        return self._inner.id

    info = _blocking(AsyncSandbox.info)
    read_file = _blocking(AsyncSandbox.read_file)
    write_file = _blocking(AsyncSandbox.write_file)
    read_folder = _blocking(AsyncSandbox.read_folder)
    write_folder = _blocking(AsyncSandbox.write_folder)
    publish_artifact = _blocking(AsyncSandbox.publish_artifact)
    list_change_sets = _blocking(AsyncSandbox.list_change_sets)
    snapshot = _blocking(AsyncSandbox.snapshot)
    restore = _blocking(AsyncSandbox.restore)
    save_image = _blocking(AsyncSandbox.save_image)
    set_network = _blocking(AsyncSandbox.set_network)
    open_port = _blocking(AsyncSandbox.open_port)
    forward = _blocking(AsyncSandbox.forward)
    stop = _blocking(AsyncSandbox.stop)
    close = _blocking(AsyncSandbox.close)

    def detach(self, command: Command = None, **options: Unpack[DetachOptions]) -> Detached:
        """Starts what `exec` would, and returns once it is running. It outlives this connection."""
        return Detached(drive(self._inner.detach(command, **options)))

    def borrow(self, **options: Unpack[BorrowOptions]) -> Sandbox:
        """Returns a narrower handle, for a child agent. Closing it leaves this sandbox open."""
        return self._of(drive(self._inner.borrow(**options)))

    def fork(self, **options: Unpack[SandboxOptions]) -> Sandbox:
        """Returns a new sandbox with the files that this one has now, or had at `snapshot`.

        What is left out is as this sandbox has it.
        """
        return self._of(drive(self._inner.fork(**options)))

    def __enter__(self) -> Sandbox:
        drive(self._inner.__aenter__())
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        drive(self._inner.__aexit__(kind, error, trace))


def run(command: Command = None, **options: Unpack[ExecOptions]) -> ExecResult:
    """Runs shell text, a list of words, or `code` in a fresh sandbox. The keywords are the protocol's.

    A command that was accepted gives a result, however it ended. A refusal raises `pinfold.Error`.
    """
    return drive(Commands(Session(shared, Blocking())).exec(command, **options))


def codeact(task: str, model: Model, **options: Unpack[CodeActOptions]) -> CodeActResult:
    """Has `model`, a function from `[{"role", "content"}]` to text, solve a task by writing code."""
    return drive(Commands(Session(shared, Blocking())).codeact(task, model, **options))
