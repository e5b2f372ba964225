"""The OpenAI Agents SDK's sandbox client: it makes, resumes and deletes sessions."""

from __future__ import annotations

import uuid
from typing import Any, Literal, Optional

from agents.sandbox import Manifest
from agents.sandbox.session import SandboxSession, SandboxSessionState
from agents.sandbox.session.sandbox_client import BaseSandboxClient, BaseSandboxClientOptions
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot

from .._client import AsyncClient, AsyncSandbox
from .._errors import NotFoundError
from ._openai_session import PinfoldSandboxSession, PinfoldSandboxSessionState

_SESSION_LABEL = "session"


class PinfoldSandboxClientOptions(BaseSandboxClientOptions):
    """These are `sandbox.create`'s. None shares a folder of the host's: a manifest copies files in."""

    model_config = {"extra": "forbid"}  # noqa: RUF012

    type: Literal["pinfold"] = "pinfold"
    image: str | None = None
    profile: str | None = None
    network: str | dict[str, list[str]] | None = None
    limits: dict[str, int | float] | None = None
    user: str | None = None
    labels: dict[str, str] | None = None
    idle_timeout_seconds: float | None = None
    exposed_ports: tuple[int, ...] = ()


def _check_manifest(manifest: Manifest) -> None:
    if manifest.mount_targets():
        raise ValueError(
            "a Pinfold sandbox cannot mount storage: copy the files in with a manifest's entries"
        )
    if any(grant.host_path for grant in manifest.extra_path_grants):
        raise ValueError("a Pinfold sandbox is granted no host_path: copy the files in with LocalDir")


class PinfoldSandboxClient(BaseSandboxClient[Optional[PinfoldSandboxClientOptions]]):
    """Each session is a lasting sandbox. `client` may be a pool, and stays the caller's to close."""

    backend_id = "pinfold"
    supports_default_options = True

    def __init__(self, client: AsyncClient | None = None) -> None:
        self._client = client

    async def _make(self, settings: dict[str, Any], session_id: uuid.UUID) -> AsyncSandbox:
        # The settings may come from a stored state, so they are checked again.
        options: dict[str, Any] = dict(PinfoldSandboxClientOptions(**settings))
        del options["type"], options["exposed_ports"]
        options["labels"] = {**(options["labels"] or {}), _SESSION_LABEL: session_id.hex}
        return await AsyncSandbox(client=self._client, **options)

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: PinfoldSandboxClientOptions | None = None,
    ) -> SandboxSession:
        manifest, options = manifest or Manifest(), options or PinfoldSandboxClientOptions()
        _check_manifest(self._validate_manifest_for_create(manifest))
        session_id = uuid.uuid4()
        state = PinfoldSandboxSessionState(
            session_id=session_id,
            manifest=manifest,
            snapshot=resolve_snapshot(snapshot, str(session_id)),
            exposed_ports=options.exposed_ports,
            settings=options.model_dump(mode="json", exclude_none=True),
            sandbox="",
        )
        sandbox = await self._make(state.settings, session_id)
        state.sandbox = sandbox.id
        return self._wrap_session(PinfoldSandboxSession(sandbox, state))

    async def _find(self, state: PinfoldSandboxSessionState) -> AsyncSandbox | None:
        """A state that was altered cannot lead to a sandbox of another session's."""
        sandbox = await AsyncSandbox.attach(state.sandbox, client=self._client)
        try:
            info = await sandbox.info()
        except NotFoundError:
            return None
        if (info.labels or {}).get(_SESSION_LABEL) != state.session_id.hex:
            return None
        if info.state in ("lost", "damaged"):
            await sandbox.close()
            return None
        return sandbox

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        """It takes the same sandbox if that is there. A new one gets the workspace from the snapshot."""
        if not isinstance(state, PinfoldSandboxSessionState):
            raise TypeError("PinfoldSandboxClient can resume only a PinfoldSandboxSessionState")
        state.assert_path_grants_rebound()
        _check_manifest(state.manifest)
        found = await self._find(state)
        sandbox = found or await self._make(state.settings, state.session_id)
        state.sandbox = sandbox.id
        state.workspace_root_ready = state.workspace_root_ready and found is not None
        session = PinfoldSandboxSession(sandbox, state)
        session._set_start_state_preserved(found is not None)
        return self._wrap_session(session)

    async def delete(self, session: SandboxSession) -> SandboxSession:
        if not isinstance(session._inner, PinfoldSandboxSession):
            raise TypeError("PinfoldSandboxClient can delete only its own sessions")
        await session._inner.close_sandbox()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, PinfoldSandboxSessionState)
