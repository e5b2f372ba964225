"""What each key is using now, so that no key can take what another needs."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from http import HTTPStatus

from ._keys import Key
from ._refusals import RefusedError

_MAX_REQUESTS = 512
_MAX_HELPERS = 4
_MAX_TRANSFERS = 8
_MAX_HELD_BYTES = 32 << 20
_MAX_UNREAD_BYTES = 64 << 20
_TURN_SECONDS = 10


def too_many(message: str) -> RefusedError:
    return RefusedError(HTTPStatus.TOO_MANY_REQUESTS, message)


class Rate:
    """A bucket of tokens, which holds those of two seconds."""

    def __init__(self) -> None:
        self._tokens = float("inf")
        self._filled = time.monotonic()

    def take(self, per_second: int) -> None:
        now = time.monotonic()
        self._tokens = min(self._tokens + (now - self._filled) * per_second, 2 * per_second)
        self._filled = now
        if self._tokens < 1:
            raise too_many(f"more than {per_second} requests a second")
        self._tokens -= 1


class Traffic:
    """Bounds the rate of requests, how many are under way, and the messages that those hold in memory."""

    def __init__(self) -> None:
        self._rate = Rate()
        self._held_bytes: dict[object, int] = {}

    @contextmanager
    def request(self, per_second: int) -> Iterator[None]:
        self._rate.take(per_second)
        with self.under_way():
            yield

    @contextmanager
    def under_way(self, size: int = 0) -> Iterator[None]:
        """For the present task. One that may outlast its request counts apart from that."""
        if len(self._held_bytes) >= _MAX_REQUESTS:
            raise too_many(f"{_MAX_REQUESTS} requests are under way")
        task = asyncio.current_task()
        self._held_bytes[task] = 0
        try:
            self.hold(size)
            yield
        finally:
            del self._held_bytes[task]

    def hold(self, size: int) -> None:
        """The present task has a message of this size, in place of any before."""
        self._held_bytes[asyncio.current_task()] = size
        if sum(self._held_bytes.values()) > _MAX_HELD_BYTES:
            raise too_many(f"{_MAX_HELD_BYTES >> 20} MiB of requests are under way")


class Account:
    def __init__(self, key: Key) -> None:
        self.key = key
        self.traffic = Traffic()
        self.previews = Traffic()
        """Anyone with its address can visit a preview, and must not use up the key's own requests."""
        self.helpers = asyncio.Semaphore(_MAX_HELPERS)
        """For the daemon's part of each call on files."""
        self.transfers = asyncio.Semaphore(_MAX_TRANSFERS)
        """Each has a file's bytes on the gateway's disk."""
        self.feeds: set[Feed] = set()
        self.being_made = {"sandboxes": 0, "snapshots": 0}
        self._running = 0
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """For a command. One that only has to wait for short ones is not refused."""
        while self._running >= self.key.commands:
            self._freed.clear()
            try:
                await asyncio.wait_for(self._freed.wait(), _TURN_SECONDS)
            except asyncio.TimeoutError:
                raise too_many(f"the key's {self.key.commands} commands are all running") from None
        self._running += 1
        try:
            yield
        finally:
            self._running -= 1
            self._freed.set()

    @contextmanager
    def room_for(self, quota: str, held: int) -> Iterator[None]:
        most: int = getattr(self.key, quota)
        if held + self.being_made[quota] >= most:
            raise too_many(f"the key may have {most} {quota}")
        self.being_made[quota] += 1
        try:
            yield
        finally:
            self.being_made[quota] -= 1


class Feed:
    """Output on its way to one reader.

    Nothing waits for that reader, because all keys share the connection to the daemon. When a key has too
    much unread, its reader who is furthest behind is told so, and gets no more.
    """

    def __init__(self, account: Account) -> None:
        self._account = account
        self._pieces: deque[bytes] = deque()
        self._size = 0
        self._changed = asyncio.Event()
        self.ended = False
        self.failure: RefusedError | None = None

    @property
    def is_empty(self) -> bool:
        return not self._pieces

    def put(self, piece: bytes) -> None:
        if self.ended:
            return
        self._size += len(piece)
        self._pieces.append(piece)
        self._changed.set()
        feeds = self._account.feeds
        feeds.add(self)
        if sum(feed._size for feed in feeds) > _MAX_UNREAD_BYTES:
            last = max(feeds, key=lambda feed: feed._size)
            last.close()
            last.failure = too_many(f"{_MAX_UNREAD_BYTES >> 20} MiB of output is unread: send it to a file")

    def end(self, failure: RefusedError | None = None) -> None:
        if not self.ended:
            self.ended, self.failure = True, failure
            self._changed.set()

    async def wait(self, seconds: float | None) -> bool:
        """Returns whether there is a piece to take, or the end has come."""
        if not self._pieces and not self.ended:
            self._changed.clear()
            timer = asyncio.get_running_loop().call_later(seconds, self._changed.set) if seconds else None
            await self._changed.wait()
            if timer:
                timer.cancel()
        return bool(self._pieces) or self.ended

    def take(self) -> bytes | None:
        if not self._pieces:
            return None
        self._size -= len(self._pieces[0])
        return self._pieces.popleft()

    def close(self) -> None:
        self.end()
        self._pieces.clear()
        self._size = 0
        self._account.feeds.discard(self)
