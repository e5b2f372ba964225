"""Which node has each sandbox, snapshot, artifact and so on, and the listings of all nodes together."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from typing import Any, NamedTuple

from ._nodes import Nodes
from ._places import Reservation
from ._wire import Message

_REMEMBERED_IDS = 100_000


class _Listing(NamedTuple):
    method: str
    member: str
    id: str | None
    """The member of an item that is its id, unless the item is that."""


# By the parameter that names such a thing.
LISTINGS = {
    "sandbox": _Listing("sandbox.list", "sandboxes", "sandbox"),
    "execution": _Listing("exec.list", "executions", None),
    "artifact": _Listing("artifact.list", "artifacts", "id"),
    "changes": _Listing("changes.sets", "sets", "id"),
    "approval": _Listing("approval.list", "approvals", "approval"),
    "snapshot": _Listing("snapshot.list", "snapshots", "snapshot"),
}


@dataclasses.dataclass
class OwnSandbox:
    """One that this pool has made, and not yet closed."""

    node: str
    request: Message
    """With what it took over from its snapshot."""
    is_request_whole: bool
    info: Message
    reservation: Reservation | None

    def release(self) -> None:
        if self.reservation:
            self.reservation.release()
        self.reservation = None


def merged(results: list[Message]) -> Message:
    """Lists are joined, and numbers are added."""
    whole: Message = {}
    for result in results:
        for name, value in result.items():
            whole[name] = whole[name] + value if name in whole else value
    return whole


class Directory:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._node_of: OrderedDict[str, str] = OrderedDict()
        self.sandboxes: dict[str, OwnSandbox] = {}

    def note(self, id: str, node: str) -> None:
        self._node_of[id] = node
        self._node_of.move_to_end(id)
        if len(self._node_of) > _REMEMBERED_IDS:
            self._node_of.popitem(last=False)

    async def locate(self, kind: str, id: object) -> str | None:
        """What another program made is found by asking every node."""
        if not isinstance(id, str):
            return None
        if id in self.sandboxes:
            return self.sandboxes[id].node
        if id not in self._node_of and kind == "changes":  # Their listing has only the newest.
            outcomes = await self._nodes.call_all("changes.list", {"changes": id, "max_files": 1})
            return next((node for node, outcome in outcomes.items() if isinstance(outcome, dict)), None)
        if id not in self._node_of:
            await self.listing(kind, {})
        return self._node_of.get(id)

    async def locate_running(self, id: object) -> str | None:
        for node, status in (await self._nodes.ask_all("server.status")).items():
            if any(
                id in (each.get("id"), each["sandbox"]) for each in status["commands"] + status["sandboxes"]
            ):
                return node
        return None

    async def listing(self, kind: str, params: Message) -> Message:
        method, member, id = LISTINGS[kind]
        before = dict(self.sandboxes)
        results = await self._nodes.ask_all(method, params)
        for node, result in results.items():
            for item in result[member]:
                self.note(item[id] if id else item, node)
        whole = merged([{member: []}, *results.values()])
        if kind == "sandbox":
            whole[member] += self._account_for(before, results)
        elif kind in ("changes", "snapshot"):
            whole[member].sort(key=lambda item: item["created_unix"], reverse=kind == "changes")
            whole[member] = whole[member][: params.get("max_sets")]
        return whole

    def _account_for(self, own: dict[str, OwnSandbox], results: dict[str, Any]) -> list[Message]:
        """Frees what is reserved for those that have gone. Returns those that were lost with their node."""
        listed = {info["sandbox"] for result in results.values() for info in result["sandboxes"]}
        lost = []
        for id, sandbox in own.items():
            if id in listed or id not in self.sandboxes:
                continue
            if sandbox.node in results and sandbox.info["state"] != "lost":
                self.forget(id)  # It was closed by an idle timeout, or by another program.
            else:
                self._mark_lost(sandbox)
                lost.append(sandbox.info)
        return lost

    @staticmethod
    def _mark_lost(sandbox: OwnSandbox) -> None:
        sandbox.info = {**sandbox.info, "state": "lost"}
        sandbox.release()

    def on_loss(self, node: str) -> None:
        for sandbox in self.sandboxes.values():
            if sandbox.node == node:
                self._mark_lost(sandbox)

    def forget(self, id: str) -> None:
        if sandbox := self.sandboxes.pop(id, None):
            self.note(id, sandbox.node)
            sandbox.release()
