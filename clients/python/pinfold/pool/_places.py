"""Has Ray choose a node and set CPU and memory aside there, as a placement group of one bundle.

Nothing here compares nodes. A job's reservation is only kept for a moment afterwards, for the next job of the
same size, because making one takes several times as long as a short command.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from ray.util.placement_group import (
    PlacementGroup,
    placement_group,
    placement_group_table,
    remove_placement_group,
)

from .._errors import BusyError, CommandUnavailableError, InvalidRequestError
from ._nodes import ask_living_nodes

_KEPT_SECONDS = 0.5
# After this it goes back to Ray, so that other programs get their turn.
_REUSED_SECONDS = 5
# A node whose daemon has gone may still look alive to Ray.
_SHUNNED_SECONDS = 10
_MOST_ASKED_AT_ONCE = 8


class Share(NamedTuple):
    cpus: float
    memory_bytes: int

    @staticmethod
    def of(limits: Any, usual: Share) -> Share:
        if not isinstance(limits, (Mapping, type(None))):
            raise InvalidRequestError("limits must be an object")
        cpus, memory = ((limits or {}).get(name) for name in Share._fields)
        for value in (cpus, memory):
            if value is not None and not (isinstance(value, (int, float)) and 0.0001 <= value < math.inf):
                raise InvalidRequestError("cpus and memory_bytes must be numbers above 0")
        return Share(cpus or usual.cpus, int(memory or usual.memory_bytes))

    def is_within(self, other: Share) -> bool:
        return self.cpus <= other.cpus and self.memory_bytes <= other.memory_bytes

    def fits(self, resources: Mapping[str, float]) -> bool:
        return self.cpus <= resources.get("CPU", 0) and self.memory_bytes <= resources.get("memory", 0)


class Settings(NamedTuple):
    job: Share = Share(1, 256 << 20)
    sandbox: Share = Share(0.05, 64 << 20)
    timeout_seconds: float = 300


class Reservation:
    def __init__(self, share: Share, group: PlacementGroup, node: str) -> None:
        self.share, self.node = share, node
        self._group = group
        self.made = time.monotonic()
        self.kept_until = 0.0

    def release(self) -> None:
        try:
            asyncio.get_running_loop().run_in_executor(None, remove_placement_group, self._group)
        except RuntimeError:  # The program is ending, and Ray then releases all that it had.
            return


class Places:
    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._idle: list[Reservation] = []
        self._expiry: asyncio.TimerHandle | None = None
        self._waiting: dict[Share, deque[asyncio.Future[Reservation]]] = {}
        self._asking: dict[Share, set[asyncio.Task[None]]] = {}
        self._losses: dict[str, float] = {}

    async def _ask_ray(self, share: Share, node: str | None = None) -> Reservation:
        nodes = await ask_living_nodes()
        if node and node not in nodes:
            raise CommandUnavailableError(f"the node {node[:12]}, which has the snapshot, is lost")
        # With no node at all, an autoscaler may be about to add one.
        if nodes and not any(map(share.fits, [nodes[node]] if node else nodes.values())):
            size = f"{share.cpus:g} CPUs and {share.memory_bytes >> 20} MiB"
            raise CommandUnavailableError(f"no node of the Ray cluster has {size}: ask for less")
        bundle = {"CPU": share.cpus, "memory": share.memory_bytes}
        shunned = [
            id for id in nodes if self._losses.get(id, -math.inf) > time.monotonic() - _SHUNNED_SECONDS
        ]
        others = f"!in({','.join(shunned)})" if 0 < len(shunned) < len(nodes) else None
        selector: Any = [{"ray.io/node-id": node or others}] if node or others else None
        group = placement_group([bundle], "SPREAD", bundle_label_selector=selector)
        try:
            while True:
                await group.ready()
                table = await asyncio.to_thread(placement_group_table, group)
                if chosen := table["bundles_to_node_id"].get(0):  # Otherwise that node has just gone.
                    return Reservation(share, group, chosen)
                await asyncio.sleep(_KEPT_SECONDS)
        except BaseException:
            remove_placement_group(group)
            raise

    def _busy(self, share: Share) -> BusyError:
        size = f"{share.cpus:g} CPUs and {share.memory_bytes >> 20} MiB"
        return BusyError(f"no node had {size} free within {self._timeout_seconds:g} s")

    async def for_sandbox(self, share: Share, node: str | None) -> Reservation:
        self.release_idle()
        try:
            return await asyncio.wait_for(self._ask_ray(share, node), self._timeout_seconds)
        except asyncio.TimeoutError:
            raise self._busy(share) from None

    async def for_job(self, share: Share) -> Reservation:
        """Give it back with `after_job`."""
        for reservation in self._idle:
            if reservation.share == share:
                self._idle.remove(reservation)
                return reservation
        self.release_idle()
        granted: asyncio.Future[Reservation] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(share, deque()).append(granted)
        self._ask_for_waiting(share)
        try:
            await asyncio.wait([granted], timeout=self._timeout_seconds)
        except BaseException:
            if granted.done() and not granted.exception():
                self.after_job(granted.result())
            raise
        finally:
            if not granted.done():
                self._waiting[share].remove(granted)
                self._ask_for_waiting(share)
        if not granted.done():
            raise self._busy(share)
        return granted.result()

    def _ask_for_waiting(self, share: Share) -> None:
        """Ray is asked for as many as are waiting, up to a few, however long the queue is."""
        asking = self._asking.setdefault(share, set())
        wanted = min(len(self._waiting.get(share, ())), _MOST_ASKED_AT_ONCE)
        while len(asking) > wanted:
            asking.pop().cancel()
        while len(asking) < wanted:
            asking.add(asyncio.create_task(self._ask_for_one(share)))

    async def _ask_for_one(self, share: Share) -> None:
        try:
            outcome: Reservation | Exception = await self._ask_ray(share)
        except Exception as error:
            outcome = error
        self._asking[share].discard(asyncio.current_task())
        if isinstance(outcome, Reservation):
            self.after_job(outcome)
        elif self._waiting[share]:
            self._waiting[share].popleft().set_exception(outcome)
        self._ask_for_waiting(share)

    def after_job(self, reservation: Reservation) -> None:
        oldest = max(time.monotonic() - _REUSED_SECONDS, self._losses.get(reservation.node, 0))
        if reservation.made < oldest:
            reservation.release()
        elif waiting := self._waiting.get(reservation.share):
            waiting.popleft().set_result(reservation)
            self._ask_for_waiting(reservation.share)
        elif any(self._waiting.values()):
            reservation.release()
        else:
            reservation.kept_until = time.monotonic() + _KEPT_SECONDS
            self._idle.append(reservation)
            if self._expiry is None:
                self._expire()

    def _expire(self) -> None:
        """One timer serves all, for the oldest, so that a row of jobs does not set one each."""
        now, self._expiry = time.monotonic(), None
        while self._idle and self._idle[0].kept_until <= now:
            self._idle.pop(0).release()
        if self._idle:
            self._expiry = asyncio.get_running_loop().call_later(self._idle[0].kept_until - now, self._expire)

    def release_idle(self) -> None:
        while self._idle:
            self._idle.pop().release()

    def on_loss(self, node: str) -> None:
        self._losses[node] = time.monotonic()
        self.release_idle()
