"""A client whose sandboxes are spread over a Ray cluster. See docs/pool.md.

    ray.init("auto")
    with Pool() as pool, pinfold.Sandbox(client=pool) as box:
        box.exec("make")

A pool is an ordinary client whose connection leads to _router.py, in this process, and not to a daemon.
"""

from __future__ import annotations

import socket
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import ray

from .._blocking import Client
from .._calls import Session
from .._client import AsyncClient, open_session
from .._connection import Connection
from .._dial import Dialler
from .._errors import CommandUnavailableError
from .._runner import Blocking, Runner, asyncio_runner
from ._places import Settings, Share
from ._router import RouterThread

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .._options import ClientOptions, Limits

    class PoolOptions(ClientOptions, total=False):
        job_share: Limits
        sandbox_share: Limits
        placement_timeout_seconds: float


__all__ = ["AsyncPool", "Pool"]


class _RouterDialler(Dialler):
    def __init__(self, where: dict[str, Any], settings: Settings) -> None:
        super().__init__(program_dir=where.get("program_dir"))
        self._where, self._settings = where, settings
        self.router: RouterThread | None = None

    def dial(self) -> tuple[socket.socket, None]:
        if not ray.is_initialized():
            raise CommandUnavailableError("a pool needs a Ray cluster: call ray.init first")
        ours, theirs = socket.socketpair()
        ours.setblocking(True)
        self.router = RouterThread(theirs, self._where, self._settings)
        return ours, None


class _PoolConnection(Connection):
    _dialler: _RouterDialler

    def close(self) -> None:
        super().close()
        if self._dialler.router:
            self._dialler.router.wait_for_end()


def _open_pool(runner: Runner, given: Mapping[str, Any]) -> Session:
    options: Any = dict(given)
    usual = Settings()
    settings = Settings(
        Share.of(options.pop("job_share", None), usual.job),
        Share.of(options.pop("sandbox_share", None), usual.sandbox),
        options.pop("placement_timeout_seconds", usual.timeout_seconds),
    )
    session = open_session(runner, options)
    where = {name: value for name, value in options.items() if not name.startswith("on_")}
    return session._replace(connection=_PoolConnection(_RouterDialler(where, settings)))


class AsyncPool(AsyncClient):
    """This is `Pool` for asyncio."""

    def __init__(self, **options: Unpack[PoolOptions]) -> None:
        self._session = _open_pool(asyncio_runner(), options)


class Pool(Client):
    """A `Client` for all the nodes of the Ray cluster that this program has joined.

    Each node's daemon is found or started as a client's is, by the same options. Ray reserves a request's
    `limits` for it. Where those name no `cpus` or `memory_bytes`, it reserves `job_share` or `sandbox_share`.
    """

    def __init__(self, **options: Unpack[PoolOptions]) -> None:
        self._inner = AsyncClient.__new__(AsyncClient)
        self._inner._session = _open_pool(Blocking(), options)
        self.info()
