"""The client, for asyncio. _blocking.py makes the other from it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._commands import Commands
from ._connection import Connection
from ._detached import AsyncDetached
from ._dial import Dialler
from ._records import Approval, Artifact, SandboxInfo, ServerInfo
from ._runner import Runner, asyncio_runner
from ._session import Session

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._options import ClientOptions


def open_session(runner: Runner, options: ClientOptions) -> Session:
    where: dict[str, Any] = {name: value for name, value in options.items() if not name.startswith("on_")}
    if unknown := options.keys() - where.keys() - {"on_approval", "on_approval_pending"}:
        raise TypeError(f"a client takes no {min(unknown)}")
    return Session(Connection(Dialler(**where)), runner).with_callbacks(options)


class AsyncClient(Commands):
    """As `Client`, for asyncio. It connects at its first use, and may be used from any loop."""

    def __init__(self, **options: Unpack[ClientOptions]) -> None:
        super().__init__(open_session(asyncio_runner(), options))

    async def info(self) -> ServerInfo:
        """The daemon's version and features."""
        return ServerInfo(await self._session.call("server.info"))

    async def status(self) -> dict[str, Any]:
        """What the daemon is running and holding."""
        return dict(await self._session.call("server.status"))

    async def kill(self, id: str) -> dict[str, Any]:
        """Ends what has this id in `status`."""
        return dict(await self._session.call("server.kill", id=id))

    async def metrics(self) -> str:
        """In Prometheus's text format."""
        return str((await self._session.call("server.metrics"))["text"])

    async def attach(self, id: str) -> AsyncDetached:
        """A command that any connection of this user's has detached. A wrong id shows at its first use."""
        return AsyncDetached(self._session, id)

    async def list_sandboxes(self) -> list[SandboxInfo]:
        return [SandboxInfo(each) for each in (await self._session.call("sandbox.list"))["sandboxes"]]

    async def list_artifacts(self) -> list[Artifact]:
        return [Artifact(each) for each in (await self._session.call("artifact.list"))["artifacts"]]

    async def delete_artifact(self, artifact: Artifact | str) -> None:
        await self._session.call("artifact.delete", artifact=getattr(artifact, "id", artifact))

    async def list_approvals(self) -> list[Approval]:
        """Other callers' questions that this user may answer."""
        return [Approval(each) for each in (await self._session.call("approval.list"))["approvals"]]

    async def approve(self, approval: Approval | str) -> None:
        await self._answer(approval, "approve", None)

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
