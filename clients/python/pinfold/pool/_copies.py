"""Brings an image or a snapshot to the node that Ray has chosen, the first time that it is needed there."""

from __future__ import annotations

import asyncio
import dataclasses
from contextlib import suppress

from .._errors import Error, NotFoundError
from ._nodes import Node, NodeLostError, Nodes
from ._streams import copy
from ._wire import Message

_SNAPSHOT_IMAGES = "pinfold-snapshot:"
_SCRATCH_FOLDERS = ("/workspace", "/home/sandbox", "/tmp", "/var/tmp", "/dev/shm")


def _with_tag(name: str) -> str:
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


class Images:
    """A name means the same files on every node that has it, because a new image replaces it on them all."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._ready: dict[tuple[str, str], str] = {}
        """By a request's `image` and a node: what to ask that node for."""
        self._copying = asyncio.Lock()

    def look_again(self) -> None:
        self._ready.clear()

    async def _by_node(self, profile: str | None) -> list[tuple[str, Message]]:
        """A caller's own come first, as they do for a daemon, and an image before its copies."""
        results = await self._nodes.ask_all("image.list", {"profile": profile})
        images = [(node, image) for node, result in results.items() for image in result["images"]]
        return sorted(images, key=lambda each: (each[1]["shared"], each[1]["added_unix"]))

    async def listing(self, profile: str | None) -> list[Message]:
        first: dict[tuple[bool, str], Message] = {}
        for _, image in await self._by_node(profile):
            first.setdefault((image["shared"], image["name"] or image["digest"]), image)
        return [first[key] for key in sorted(first)]

    async def holders(self, name: str, profile: str | None) -> list[tuple[str, Message]]:
        digest = name.rpartition("@")[2]
        images = await self._by_node(profile)
        return [each for each in images if each[1]["name"] == _with_tag(name) or each[1]["digest"] == digest]

    async def _copy(self, source: str, image: Message, target: str, name: str, profile: str | None) -> None:
        store = {"shared": image["shared"], "profile": profile}
        await copy(
            await self._nodes.get(source),
            ("image.export", {"name": image["digest"], **store}),
            await self._nodes.get(target),
            ("image.import", {"name": name, "source": f"node {source}", **store}),
        )

    async def replace_older(self, image: Message, source: str, profile: str | None) -> None:
        async with self._copying:
            self.look_again()
            for node, other in await self.holders(image["name"], profile):
                is_namesake = (other["name"], other["shared"]) == (image["name"], image["shared"])
                if is_namesake and other["digest"] != image["digest"]:
                    await self._copy(source, image, node, image["name"], profile)

    async def bring(self, name: str, profile: str | None, target: Node) -> str:
        """Returns what to ask that node for. A copy has another digest than its source."""
        if (name, target.id) not in self._ready:
            async with self._copying:
                if (name, target.id) not in self._ready:
                    self._ready[name, target.id] = await self._copy_if_needed(name, profile, target.id)
        return self._ready[name, target.id]

    async def _copy_if_needed(self, name: str, profile: str | None, target: str) -> str:
        holders = await self.holders(name, profile)
        # With no holder it is a folder of the operator's, or the daemon says that there is no such image.
        if not holders:
            return name
        source, image = holders[0]
        if any(node == target and each["shared"] == image["shared"] for node, each in holders):
            return name
        if image["name"] != _with_tag(name):
            name = f"pinfold-copy:{image['digest'].removeprefix('sha256:')}"
            if any(node == target for node, _ in await self.holders(name, profile)):
                return name
        await self._copy(source, image, target, name, profile)
        return name


@dataclasses.dataclass
class OwnSnapshot:
    """One that was taken through this pool, which therefore knows how its sandbox was made."""

    request: Message
    info: Message
    ids: dict[str, str]
    """Its id on each node that has it."""
    copy_failed: bool = False
    copying: asyncio.Lock = dataclasses.field(default_factory=asyncio.Lock)

    @property
    def can_travel(self) -> bool:
        """Staged changes mean nothing over another host's folder."""
        return not (self.copy_failed or self.request.get("workspace") or self.request.get("writable_paths"))


class Snapshots:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self.own: dict[str, OwnSnapshot] = {}
        self._spent_images: list[tuple[str, Message]] = []

    def without_copies(self, listed: list[Message]) -> list[Message]:
        """A snapshot is listed while any node has it."""
        originals = {copy: each.info for each in self.own.values() for copy in each.ids.values()}
        shown: dict[str, Message] = {}
        for info in listed:
            original = originals.get(info["snapshot"], info)
            shown.setdefault(
                original["snapshot"], info if original["snapshot"] == info["snapshot"] else original
            )
        return list(shown.values())

    async def holder(self, snapshot: OwnSnapshot) -> Node:
        """It forgets each copy that has gone, as with a private daemon."""
        listings = await self._nodes.ask_all("snapshot.list")
        for node, id in list(snapshot.ids.items()):
            if node in listings and all(each["snapshot"] != id for each in listings[node]["snapshots"]):
                snapshot.ids.pop(node, None)
        for node in snapshot.ids:  # The original is the first.
            if node in listings:
                return await self._nodes.get(node)
        raise NotFoundError(f"the snapshot {snapshot.info['snapshot']} has been deleted, or its node is lost")

    def on_loss(self, node: str) -> None:
        """A copy can be made again, if that node comes back without it."""
        for snapshot in self.own.values():
            if len(snapshot.ids) > 1 and snapshot.ids.get(node) != snapshot.info["snapshot"]:
                snapshot.ids.pop(node, None)

    async def bring(self, snapshot: OwnSnapshot, target: Node) -> str:
        """Returns its id on that node."""
        async with snapshot.copying:
            if target.id not in snapshot.ids:
                source = await self.holder(snapshot)
                fork = await source.call(
                    "sandbox.create", {"snapshot": snapshot.ids[source.id], "close_on_disconnect": True}
                )
                try:
                    snapshot.ids[target.id] = await self._rebuild(snapshot, source, fork, target)
                except Error as error:
                    snapshot.copy_failed = not isinstance(error, NodeLostError)
                    raise
                finally:
                    with suppress(Error):
                        await source.call("sandbox.close", {"sandbox": fork["sandbox"]})
            return snapshot.ids[target.id]

    async def _rebuild(self, snapshot: OwnSnapshot, source: Node, fork: Message, target: Node) -> str:
        """Makes a sandbox with the fork's settings and files, and takes a snapshot of that."""
        request = dict(snapshot.request)
        if fork["image"]:
            request["image"] = await self._copy_as_image(snapshot, source, fork, target)
            if not fork.get("image_digest") and not request.get("user"):
                request["user"] = "sandbox"  # That is a folder's default, where a stored image's is root.
        made = {"sandbox": (await target.call("sandbox.create", request))["sandbox"]}
        try:
            for path in () if fork["image"] else _SCRATCH_FOLDERS:
                reading = ("folder.read", {"sandbox": fork["sandbox"], "path": path})
                await copy(source, reading, target, ("folder.write", {**made, "path": path}))
            return str((await target.call("sandbox.snapshot", made))["snapshot"])
        finally:
            with suppress(Error):
                await target.call("sandbox.close", made)

    async def _copy_as_image(self, snapshot: OwnSnapshot, source: Node, fork: Message, target: Node) -> str:
        # The target's id is in it, because the source may have a copy of its own.
        name = f"{_SNAPSHOT_IMAGES}{snapshot.info['snapshot']}-{target.id[:12]}"
        named = {"name": name, "profile": snapshot.request.get("profile")}
        await source.call("image.save", {"sandbox": fork["sandbox"], "name": name})
        try:
            self._spent_images.append((target.id, named))
            await copy(source, ("image.export", named), target, ("image.import", named))
        finally:
            self._spent_images.append((source.id, named))
        return name

    async def remove_spent_images(self) -> None:
        """A copy's image can go once neither the snapshot nor any of its forks is left."""
        for node, named in list(self._spent_images):
            owner = self.own.get(named["name"].removeprefix(_SNAPSHOT_IMAGES).partition("-")[0])
            if owner and owner.copying.locked():
                continue
            try:
                await (await self._nodes.get(node)).call("image.remove", named)
            except Error as error:
                if error.error_code == "BUSY":
                    continue
            with suppress(ValueError):
                self._spent_images.remove((node, named))

    async def delete_copies(self) -> None:
        """No other program could tell them from snapshots of their own. The last one of any is kept."""
        for snapshot in [each for each in self.own.values() if len(each.ids) > 1]:
            with suppress(Error):
                kept = await self.holder(snapshot)
                for node in snapshot.ids.keys() - {kept.id}:
                    await (await self._nodes.get(node)).call(
                        "snapshot.delete", {"snapshot": snapshot.ids[node]}
                    )
        await self.remove_spent_images()

    async def delete(self, id: str) -> None:
        snapshot = self.own.pop(id)
        async with snapshot.copying:
            for node, copy_id in snapshot.ids.items():
                with suppress(NodeLostError, NotFoundError):
                    await (await self._nodes.get(node)).call("snapshot.delete", {"snapshot": copy_id})
        await self.remove_spent_images()
