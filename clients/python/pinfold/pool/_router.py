"""Stands where a daemon would, and sends each call to the right node.

a fresh command, a new sandbox   wherever Ray has room
a call that names something      the node that has it
a listing                        all nodes
"""

from __future__ import annotations

import asyncio
import json
import math
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

import uvloop

from .._errors import CommandUnavailableError, Error, InternalError, NotFoundError
from ._agent import CallId
from ._copies import Images, OwnSnapshot, Snapshots
from ._directory import LISTINGS, Directory, OwnSandbox, merged
from ._nodes import Node, NodeLostError, Nodes, NotSentError, ask_living_nodes
from ._places import Places, Reservation, Settings, Share
from ._relay import Call, Relay, cancelled_error
from ._wire import Message, Wire, line_of

_REFUSED = -32000
_PLACEMENT_TRIES = 3
_TIDY_SECONDS = 10
_END_SECONDS = 60
# The pool keeps something of these calls' results.
_NOTED_METHODS = {"sandbox.borrow", "sandbox.network", "image.import", "image.save"}
_KIND_LISTED_BY = {listing.method: kind for kind, listing in LISTINGS.items()}


def _laid_over(base: Message, request: Message) -> Message:
    """As the daemon makes a fork's request."""
    whole = {**base, **request}
    for name in ("env", "labels", "limits"):
        if isinstance(request.get(name), dict):
            given = {key: value for key, value in request[name].items() if value is not None}
            whole[name] = {**(base.get(name) or {}), **given}
    whole.pop("snapshot", None)
    return whole


class Router:
    def __init__(self, connection: socket.socket, where: dict[str, Any], settings: Settings) -> None:
        self._wire, self._settings = Wire(connection, self._on_line), settings
        self._relay = Relay(self._wire)
        self._nodes = Nodes(where, self._on_loss)
        self._places = Places(settings.timeout_seconds)
        self._directory = Directory(self._nodes)
        self._images = Images(self._nodes)
        self._snapshots = Snapshots(self._nodes)
        self._calls: dict[CallId, Call] = {}
        self._own_ways: dict[str, Callable[[Call], Awaitable[Any]]] = {
            "sandbox.create": self._create,
            "sandbox.close": self._close,
            "sandbox.snapshot": self._snapshot,
            "sandbox.restore": self._restore,
            "snapshot.delete": self._delete_snapshot,
            "image.list": self._list_images,
            "image.export": self._export_image,
            "image.remove": self._remove_images,
            "image.prune": self._remove_images,
            "server.status": self._status,
            "server.kill": self._kill,
            "server.metrics": self._metrics,
        }

    def _on_loss(self, node: str) -> None:
        self._places.on_loss(node)
        self._directory.on_loss(node)
        self._images.look_again()
        self._snapshots.on_loss(node)

    def _on_line(self, line: bytes) -> None:
        message = json.loads(line)
        if "method" not in message:
            self._relay.spawn(self._relay.answer(message))
        elif "id" not in message:
            self._relay.spawn(self._cancel(message["params"]["request"]))
        else:
            call = self._calls[message["id"]] = Call(message, line)
            self._relay.spawn(self._answer(call))

    async def serve(self) -> None:
        self._relay.spawn(self._keep_tidy())
        await self._wire.ended.wait()
        for task in self._relay.tasks:
            task.cancel()
        await asyncio.gather(*self._relay.tasks, return_exceptions=True)
        self._places.release_idle()
        for id in list(self._directory.sandboxes):
            self._directory.forget(id)
        try:
            await self._snapshots.delete_copies()
        finally:
            await self._nodes.close()

    async def _keep_tidy(self) -> None:
        while True:
            await asyncio.sleep(_TIDY_SECONDS)
            with suppress(Error):
                if self._directory.sandboxes:
                    await self._directory.listing("sandbox", {})
                await self._snapshots.remove_spent_images()

    async def _answer(self, call: Call) -> None:
        try:
            try:
                result = await self._route(call)
            except NotSentError:  # As a client does, it connects again to a daemon that has restarted.
                result = await self._route(call)
            line = result + b"\n" if isinstance(result, bytes) else line_of({"id": call.id, "result": result})
        except Exception as failure:
            error = failure if isinstance(failure, Error) else InternalError(f"the pool failed: {failure!r}")
            if isinstance(error, CommandUnavailableError) and call.params.get(
                "image"
            ):  # It may have been removed.
                self._images.look_again()
            data = {**error.data, "error_code": error.error_code}
            line = line_of({"id": call.id, "error": {"code": _REFUSED, "message": str(error), "data": data}})
        finally:
            call.settled.set()
            del self._calls[call.id]
        await self._wire.send(line)

    async def _cancel(self, id: CallId) -> None:
        if (call := self._calls.get(id)) is None:
            return
        call.is_cancelled = True
        if call.placing:
            call.placing.cancel()
        if call.node:
            with suppress(NodeLostError):
                await call.node.send(line_of({"method": "cancel", "params": {"request": id}}))

    async def _route(self, call: Call) -> Any:
        """Returns a result, or as bytes a daemon's whole reply."""
        method, params = call.method, call.params
        if method in self._own_ways:
            return await self._own_ways[method](call)
        if method in ("exec", "codeact.run") and not params.get("sandbox"):
            return await self._run_job(call)
        if method in _KIND_LISTED_BY:
            listed = await self._directory.listing(_KIND_LISTED_BY[method], params)
            if method == "snapshot.list":
                listed["snapshots"] = self._snapshots.without_copies(listed["snapshots"])
            return listed
        node = await self._node_for(call)
        if method not in _NOTED_METHODS and not params.get("detach"):
            return await self._relay.pass_on(call, node)
        result = await self._relay.forward(call, node)
        if method == "sandbox.borrow" or params.get("detach"):
            self._directory.note(result.get("sandbox") or result["id"], node.id)
        elif method in ("image.import", "image.save"):
            own = self._directory.sandboxes.get(params.get("sandbox", ""))
            await self._images.replace_older(result, node.id, (own.request if own else params).get("profile"))
        elif method == "sandbox.network" and (own := self._directory.sandboxes.get(params["sandbox"])):
            own.request = {**own.request, "network": params["network"]}
        return result

    async def _node_for(self, call: Call) -> Node:
        """If no node has what the call names, any daemon will say so."""
        if other := self._calls.get(call.params.get("request", "")):
            await other.settled.wait()
            if other.node:
                return other.node
        kind = next((kind for kind in LISTINGS if kind in call.params), None)
        node = await self._directory.locate(kind, call.params[kind]) if kind else None
        return await (self._nodes.get(node) if node else self._nodes.any())

    async def _place(
        self, call: Call, reserve: Callable[[], Coroutine[Any, Any, Reservation]]
    ) -> tuple[Reservation, Node]:
        """Ray may choose a node that it does not yet know is dead. Nothing went there, so it asks again."""
        tries = 0
        while True:
            reservation = await self._wait_for_room(call, reserve())
            try:
                return reservation, await self._nodes.get(reservation.node)
            except BaseException as error:
                reservation.release()
                if not isinstance(error, NodeLostError) or (tries := tries + 1) == _PLACEMENT_TRIES:
                    raise

    @staticmethod
    async def _wait_for_room(call: Call, reserving: Coroutine[Any, Any, Reservation]) -> Reservation:
        task = call.placing = asyncio.current_task()
        assert task
        deadline = call.params.get("deadline_unix")
        timer, due = None, math.inf
        if isinstance(deadline, (int, float)) and deadline > time.time():
            seconds = deadline - time.time()
            timer = asyncio.get_running_loop().call_later(seconds, task.cancel)
            due = time.monotonic() + seconds
        try:
            return await reserving
        except asyncio.CancelledError:
            if call.is_cancelled:
                raise cancelled_error() from None
            if due <= time.monotonic() + 0.01:
                raise Error(
                    "no node had room before deadline_unix", {"error_code": "COMMAND_TIMEOUT"}
                ) from None
            raise
        finally:
            call.placing = None
            if timer:
                timer.cancel()

    async def _with_image(self, call: Call, node: Node) -> Message:
        image = call.params.get("image")
        if not isinstance(image, str) or call.params.get("backend") not in (None, "namespace"):
            return {}
        return {"image": await self._images.bring(image, call.params.get("profile"), node)}

    async def _send_job(self, call: Call, node: Node) -> Any:
        if changed := await self._with_image(call, node):
            return await self._relay.forward(call, node, **changed)
        return await self._relay.pass_on(call, node)

    async def _run_job(self, call: Call) -> Any:
        share = Share.of(call.params.get("limits"), self._settings.job)
        for lender in self._calls.values():
            if (
                lender.open_tool_calls
                and lender.node
                and lender.reservation
                and share.is_within(lender.reservation.share)
            ):
                return await self._run_on_loan(call, lender, lender.node)
        reservation, node = await self._place(call, lambda: self._places.for_job(share))
        call.reservation = reservation
        try:
            return await self._send_job(call, node)
        finally:
            self._places.after_job(reservation)

    async def _run_on_loan(self, call: Call, lender: Call, node: Node) -> Any:
        """As with a daemon, a command that waits for a tool lends its room, so that the tool can run one."""
        call.reservation, lender.reservation = lender.reservation, None
        lent = call.reservation
        try:
            return await self._send_job(call, node)
        finally:
            lender.reservation = lent

    async def _create(self, call: Call) -> Any:
        named = call.params.get("snapshot")
        snapshot = self._snapshots.own.get(named) if isinstance(named, str) else None
        if snapshot is None:
            return await self._create_on(call, await self._directory.locate("snapshot", named), None)
        if snapshot.can_travel:
            try:
                return await self._create_on(call, None, snapshot)
            except Error:
                if not snapshot.copy_failed or call.node or call.is_cancelled:
                    raise
        # If it cannot be copied, as when the policy lets no image be added, the fork goes to it.
        return await self._create_on(call, (await self._snapshots.holder(snapshot)).id, snapshot)

    async def _create_on(self, call: Call, only_node: str | None, snapshot: OwnSnapshot | None) -> Any:
        request = _laid_over(snapshot.request if snapshot else {}, call.params)
        share = Share.of(request.get("limits"), self._settings.sandbox)
        reservation, node = await self._place(call, lambda: self._places.for_sandbox(share, only_node))
        try:
            if snapshot:
                changed: Message = {"snapshot": await self._snapshots.bring(snapshot, node)}
                if call.params.get("image") == snapshot.request.get("image"):
                    changed["image"] = None  # A copy has an image of its own.
            else:
                changed = {} if call.params.get("snapshot") else await self._with_image(call, node)
            info = await self._relay.forward(call, node, **changed)
        except BaseException:
            reservation.release()
            raise
        # The pool cannot know how the sandbox of another program's snapshot was made.
        is_known = snapshot is not None or not call.params.get("snapshot")
        self._directory.sandboxes[info["sandbox"]] = OwnSandbox(node.id, request, is_known, info, reservation)
        return info

    async def _close(self, call: Call) -> Any:
        id = call.params.get("sandbox")
        own = self._directory.sandboxes.get(id) if isinstance(id, str) else None
        try:
            await self._relay.forward(call, await self._node_for(call))
        except NotFoundError:  # It has ended with its private daemon.
            if not own:
                raise
        except NodeLostError:  # It has ended with its node, unless only the daemon is away.
            if await self._directory.locate("sandbox", id) in await ask_living_nodes():
                raise
        self._directory.forget(call.params["sandbox"])
        return {}

    async def _snapshot(self, call: Call) -> Any:
        node = await self._node_for(call)
        info = await self._relay.forward(call, node)
        self._directory.note(info["snapshot"], node.id)
        own = self._directory.sandboxes.get(call.params["sandbox"])
        if own and own.is_request_whole:
            self._snapshots.own[info["snapshot"]] = OwnSnapshot(
                own.request, info, {node.id: info["snapshot"]}
            )
        return info

    async def _restore(self, call: Call) -> Any:
        node, id = await self._node_for(call), call.params.get("snapshot")
        snapshot = self._snapshots.own.get(id) if isinstance(id, str) else None
        if snapshot and (node.id in snapshot.ids or (snapshot.can_travel and not snapshot.info["image"])):
            id = await self._snapshots.bring(snapshot, node)
        elif await self._directory.locate("snapshot", id) not in (None, node.id):
            raise CommandUnavailableError(
                "that snapshot cannot be restored on this sandbox's node: fork it instead"
            )
        return await self._relay.forward(call, node, snapshot=id)

    async def _delete_snapshot(self, call: Call) -> Any:
        if call.params.get("snapshot") not in self._snapshots.own:
            return await self._relay.forward(call, await self._node_for(call))
        await self._snapshots.delete(call.params["snapshot"])
        return {}

    async def _list_images(self, call: Call) -> Any:
        return {"images": await self._images.listing(call.params.get("profile"))}

    async def _export_image(self, call: Call) -> Any:
        holders = await self._images.holders(call.params["name"], call.params.get("profile"))
        return await self._relay.forward(
            call, await (self._nodes.get(holders[0][0]) if holders else self._nodes.any())
        )

    async def _remove_images(self, call: Call) -> Any:
        outcomes = list((await self._nodes.call_all(call.method, call.params)).values())
        self._images.look_again()
        results = [each for each in outcomes if not isinstance(each, Error)]
        for each in outcomes:
            if isinstance(each, Error) and not (results and isinstance(each, NotFoundError)):
                raise each
        return merged([{"digests": [], "freed_bytes": 0}, *results])

    async def _status(self, _call: Call) -> Any:
        """Each entry says which node it is from."""
        results = await self._nodes.ask_all("server.status")
        for node, status in results.items():
            for entry in status["commands"] + status["sandboxes"] + status["totals"]:
                entry["node"] = node
        return merged(list(results.values()))

    async def _kill(self, call: Call) -> Any:
        node = await self._directory.locate_running(call.params.get("id"))
        return await self._relay.forward(call, await (self._nodes.get(node) if node else self._nodes.any()))

    async def _metrics(self, _call: Call) -> Any:
        raise CommandUnavailableError("a pool has no metrics of its own: collect those of each node's daemon")


class RouterThread:
    """It ends when the client closes its connection."""

    def __init__(self, connection: socket.socket, where: dict[str, Any], settings: Settings) -> None:
        async def serve() -> None:
            with connection:
                await Router(connection, where, settings).serve()

        self._thread = threading.Thread(target=lambda: uvloop.run(serve()), name="pinfold-pool", daemon=True)
        self._thread.start()

    def wait_for_end(self) -> None:
        self._thread.join(_END_SECONDS)
