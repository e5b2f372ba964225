"""One connection to a daemon: JSON-RPC with many calls in flight, and the streams that carry files.

One thread reads and sorts messages into the calls' inboxes, and one writes. No caller touches the socket,
so an interrupt cannot leave half a line on it, and an event loop never blocks on it.
"""

from __future__ import annotations

import atexit
import errno
import json
import os
import queue
import socket
import sys
import threading
import weakref
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ._dial import Dialler, PrivateDaemon
from ._download import receive_all
from ._errors import (
    CommandOutcomeUnknownError,
    CommandUnavailableError,
    Error,
    InternalError,
    InvalidRequestError,
    TooLargeError,
    read_error,
)
from ._runner import Inbox

NO_SUCH_METHOD = -32601
CANCEL_SECONDS = 5
"""This is how long a caller who has given up waits for the daemon to end what it began."""

_MAX_LINE_BYTES = 16 << 20
_MAX_BACKLOG_BYTES = 8 << 20
_READ_BYTES = 256 << 10
# With this much room, a write goes on while the daemon puts a batch of pieces into the sandbox.
_SEND_BUFFER_BYTES = 512 << 10
_FD_BYTES = 4
_FLUSH_SECONDS = 1
# The daemon allows a user 128 streams over all connections, and by default runs 64 calls for each.
_MAX_TRANSFERS = 32
# This is the id of the first request to a private daemon. Calls count from 1.
_GREETING_ID = 0


def line_of(message: dict[str, Any]) -> bytes:
    try:
        text = json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False, allow_nan=False, default=_plain)
        line = text.encode() + b"\n"
    except UnicodeEncodeError:
        raise InvalidRequestError("arguments, paths and the environment must be valid UTF-8") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequestError(f"cannot be sent as JSON: {error}") from None
    if len(line) > _MAX_LINE_BYTES:
        raise TooLargeError("the message is larger than a line's 16 MiB")
    return line


def _plain(value: Any) -> object:
    """Converts only the types that have one obvious form in JSON."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(type(value), "__dataclass_fields__"):
        import dataclasses

        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    for method in ("tolist", "isoformat"):
        if hasattr(type(value), method) and not isinstance(value, memoryview):
            return getattr(value, method)()
    raise TypeError(f"it has no {type(value).__name__}")


def valid_text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


class Stream:
    """This process's end of the socket that carries one transfer's bytes. Any thread may close it."""

    def __init__(self, fd: int) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, fd)
        self._socket.setblocking(True)
        # It is held during each wait, so that the descriptor's number is not reused under the waiting thread.
        self._in_use = threading.Lock()

    def read_all(self) -> bytes:
        """An error ends it early, and the call's reply then has the cause."""
        with self._in_use:
            return receive_all(self._socket)

    def read_some(self, most: int) -> bytes:
        """Returns no bytes at the end, which an error brings early as in `read_all`."""
        with self._in_use, suppress(OSError):
            return self._socket.recv(most)
        return b""

    def write_some(self, data: memoryview) -> memoryview:
        """Returns what the socket did not take at once."""
        try:
            return data[self._socket.send(data, socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT) :]
        except OSError:
            return data

    def write_all(self, data: memoryview) -> bool:
        """Returns False if the transfer has ended."""
        with self._in_use, suppress(OSError):
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
            self._socket.sendall(data, socket.MSG_NOSIGNAL)
            return True
        return False

    def take_socket(self) -> socket.socket:
        """For a stream that is a connection to a sandbox's port. The caller closes it."""
        taken = socket.socket(fileno=self._socket.detach())
        taken.setblocking(True)
        return taken

    def end_writing(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """Unless `end_writing` came first, this abandons a write."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        with self._in_use:
            self._socket.close()


class Call:
    """Its inbox gets `(message, size)` for each message from the daemon, or `(exception, 0)`.

    `(None, 0)` only wakes its caller. A call that the link makes for itself has no inbox.
    """

    def __init__(self, method: str, inbox: Inbox | None, urgent: bool = False) -> None:
        self.method = method
        self._inbox = inbox
        self.urgent = urgent
        """Whoever waits for it is holding up another call, so it must not wait for that one in turn."""
        self.id: int | None = None
        self.creates = False
        """It makes something that outlives the connection, and that only its reply names."""
        self.reply: dict[str, Any] | None = None
        self.stream: Stream | None = None
        self.abandoned = False
        self.backlog_bytes = 0

    @property
    def is_own(self) -> bool:
        return self._inbox is None

    def deliver(self, item: dict[str, Any] | BaseException | None, size: int = 0) -> None:
        if self._inbox:
            self._inbox.put((item, size))


class Link:
    def __init__(self, connection: socket.socket, daemon: PrivateDaemon | None) -> None:
        self._socket = connection
        self._daemon = daemon
        self._pid = os.getpid()
        # It is taken directly: a Condition's `with` is Python code, where an interrupt could leave it held.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._calls: dict[int, Call] = {}
        self._last_id = _GREETING_ID
        self._transfers: set[Call] = set()
        self._queued_transfers: dict[Call, bytes] = {}
        # These descriptors wait for their `stream.open`, oldest first. None stands for one that was dropped.
        self._received: deque[Stream | None] = deque()
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._closing = False
        self._refusal: dict[str, Any] | None = None
        self._loss: Error | None = None
        # Nothing goes to a private daemon until it has answered, so that if it never does, nothing has run.
        self._may_write = threading.Event()
        self._started = daemon is None
        if self._started:
            self._may_write.set()
        else:
            with suppress(OSError):
                connection.sendall(
                    line_of({"id": _GREETING_ID, "method": "server.info"}), socket.MSG_NOSIGNAL
                )
        self._writer = threading.Thread(target=self._write_all, name="pinfold-writer", daemon=True)
        self._reader = threading.Thread(target=self._read_all, name="pinfold-reader", daemon=True)
        self._writer.start()
        self._reader.start()

    @property
    def lost(self) -> bool:
        return self._loss is not None

    @property
    def inherited(self) -> bool:
        return os.getpid() != self._pid

    def check_process(self) -> None:
        if self.inherited:
            raise CommandUnavailableError(
                "this command belongs to the process that started it, before the fork"
            )

    def start(self, call: Call, params: dict[str, Any]) -> None:
        self.check_process()
        with self._lock:
            self._last_id = call.id = self._last_id + 1
        line = line_of({"id": call.id, "method": call.method, "params": params})
        call.creates = call.method in ("sandbox.create", "sandbox.borrow") or bool(params.get("detach"))
        with self._lock:
            if self._loss is not None:
                raise self._error_for(None, self._loss)
            self._calls[call.id] = call
            if params.get("stream") is True:
                if len(self._transfers) >= _MAX_TRANSFERS and not call.urgent:
                    self._queued_transfers[call] = line
                    return
                self._transfers.add(call)
            self._outbox.put(line)
            if call.urgent:
                self._changed.notify_all()

    def end_transfer(self, call: Call) -> None:
        """Closes the call's stream, and lets the next transfer begin."""
        if self.inherited:
            return
        with self._lock:
            self._transfers.discard(call)
            while self._queued_transfers and len(self._transfers) < _MAX_TRANSFERS:
                following = next(iter(self._queued_transfers))
                self._transfers.add(following)
                self._outbox.put(self._queued_transfers.pop(following))
        if call.stream:
            call.stream.close()

    def send(self, message: dict[str, Any]) -> None:
        """A failure is left for the reader to find, as the daemon may have said why before it closed."""
        self.check_process()
        self._outbox.put(line_of(message))

    def cancel(self, call: Call) -> None:
        self.send({"method": "cancel", "params": {"request": call.id}})

    def took(self, call: Call, size: int) -> None:
        """The caller has taken a message from its inbox."""
        with self._lock:
            call.backlog_bytes -= size
            self._changed.notify_all()

    def abandon(self, call: Call) -> bool:
        """Cancels a call whose outcome nobody wants. Returns whether its reply is still to come."""
        if self.inherited or call.id is None:
            return False
        with self._lock:
            call.abandoned = True
            self._changed.notify_all()
            if self._queued_transfers.pop(call, None):
                self._calls.pop(call.id, None)
            if call.id not in self._calls:
                self._undo(call)
                return False
        self.cancel(call)
        return True

    def _undo(self, call: Call) -> None:
        """Ends what an abandoned call has made, because nobody else knows its id."""
        if not call.creates or not (result := (call.reply or {}).get("result")):
            return
        # Each needs an id of its own: the daemon refuses one that belongs to a call in flight.
        with suppress(Error):  # The connection is lost, so there is no way to ask.
            if call.method == "exec":
                self.start(Call("cancel", None), {"execution": result["id"]})
            else:
                self.start(Call("sandbox.close", None), {"sandbox": result["sandbox"]})

    def _is_undoing(self) -> bool:
        return any(call.is_own or (call.abandoned and call.creates) for call in self._calls.values())

    def hang_up(self) -> None:
        """Takes no lock, so that a finalizer may call it."""
        self._closing = True
        self._outbox.put(None)

    def close(self) -> None:
        """Cancels what is running, and waits for a private daemon to end."""
        with self._lock:
            self._closing = True
            self._changed.notify_all()
            # The daemon drops the requests of a closed connection, and what they would have ended would stay.
            self._changed.wait_for(lambda: not self._is_undoing(), CANCEL_SECONDS)
        self.hang_up()
        self._writer.join(_FLUSH_SECONDS)
        self._shut_down()
        self._reader.join()

    def disown(self) -> None:
        """A forked child calls this, as its copy of the socket would keep the parent's commands alive."""
        self._socket.close()
        if self._daemon:
            self._daemon.disown()

    def _shut_down(self) -> None:
        with self._lock, suppress(OSError):
            self._changed.notify_all()
            self._socket.shutdown(socket.SHUT_RDWR)

    def _write_all(self) -> None:
        self._may_write.wait()
        with suppress(OSError):
            while (line := self._outbox.get()) is not None:
                self._socket.sendall(line, socket.MSG_NOSIGNAL)
        self._shut_down()

    def _read_all(self) -> None:
        loss: Error = CommandUnavailableError("the connection to the daemon was closed")
        unread = bytearray()
        try:
            while more := self._receive():
                unread += more
                if b"\n" in more:
                    *lines, unread = unread.split(b"\n")
                    for line in lines:
                        self._on_message(json.loads(line), len(line))
        except OSError:
            pass  # A reset says no more than end of file does.
        except Exception as error:
            loss = InternalError(f"the daemon's message could not be read: {error!r}")
        self._end(loss)

    def _receive(self) -> bytes:
        # The daemon sends one descriptor at a time, and the kernel ends a read at the bytes that carry one.
        data, control, flags, _ = self._socket.recvmsg(
            _READ_BYTES, socket.CMSG_LEN(_FD_BYTES), socket.MSG_CMSG_CLOEXEC
        )
        if fd := b"".join(value for _, kind, value in control if kind == socket.SCM_RIGHTS):
            self._received.append(Stream(int.from_bytes(fd, sys.byteorder)))
        elif flags & socket.MSG_CTRUNC:
            self._received.append(None)
        return data

    def _on_message(self, message: dict[str, Any], size: int) -> None:
        if not self._started:
            self._started = True
            self._may_write.set()
        with self._lock:
            if "method" not in message:
                self._on_reply(message)
                return
            call = self._calls.get((message.get("params") or {}).get("request", _GREETING_ID))
            if message["method"] == "stream.open":
                self._on_stream(call)
            elif call and not call.abandoned:
                call.backlog_bytes += size
                call.deliver(message, size)
                # The daemon then holds the output back, and a command cannot fill this program's memory.
                self._changed.wait_for(lambda: self._may_read_on(call))
            elif "id" in message and not call:
                self.send(
                    {"id": message["id"], "error": {"code": NO_SUCH_METHOD, "message": "unknown method"}}
                )

    def _on_reply(self, message: dict[str, Any]) -> None:
        outcome = message if "result" in message else read_error(message["error"])
        if message.get("id") is None:  # An error with no id is about the whole connection.
            self._refusal = message["error"]
        elif call := self._calls.pop(message["id"], None):
            call.reply = message
            call.deliver(outcome)
            if call.abandoned:
                self._undo(call)
            if self._closing:
                self._changed.notify_all()

    def _on_stream(self, call: Call | None) -> None:
        stream = self._received.popleft()
        if call is None or call.abandoned:
            if stream:
                stream.close()
        elif stream:
            call.stream = stream
            call.deliver(None)
        else:
            cause = "this process has no descriptor left for the transfer: raise `ulimit -n`"
            call.deliver(CommandUnavailableError(cause, {"os_error": "EMFILE", "errno": errno.EMFILE}))

    def _may_read_on(self, call: Call) -> bool:
        if call.backlog_bytes <= _MAX_BACKLOG_BYTES or call.abandoned or self._closing:
            return True
        return any(other.urgent for other in self._calls.values())

    def _end(self, loss: Error) -> None:
        self._shut_down()
        self._outbox.put(None)
        self._may_write.set()
        self._writer.join()
        stderr = self._daemon.final_stderr() if self._daemon else None
        if self._closing:
            loss = CommandUnavailableError("the client was closed")
        elif stderr and not isinstance(loss, InternalError):
            ending = "ended" if self._started else "did not start"
            loss = CommandUnavailableError(f"the private daemon {ending}: {stderr}")
        with self._lock:
            self._socket.close()
            self._loss = loss
            calls, self._calls = self._calls, {}
            self._changed.notify_all()
        for stream in filter(None, self._received):
            stream.close()
        for call in calls.values():
            call.deliver(self._error_for(call, loss))

    def _error_for(self, call: Call | None, loss: Error) -> Error:
        """Each caller gets an exception of its own, because raising one changes its traceback."""
        if self._refusal:
            return read_error(self._refusal)
        if self._started and call and call.method in ("exec", "codeact.run"):
            return CommandOutcomeUnknownError(f"{loss}; the command may or may not have run")
        return type(loss)(str(loss))


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()
# It is also held across a fork, so that a child never has a socket that it does not know of.
_lock = threading.RLock()


class Connection:
    """Keeps a client linked to its daemon: at first use, after a loss, and after a fork."""

    def __init__(self, dialler: Dialler) -> None:
        self._dialler = dialler
        self.program_dir = dialler.program_dir
        self._link: Link | None = None
        self._closed = False

    def link(self) -> Link:
        with _lock:
            if self._closed:
                raise CommandUnavailableError("the client was closed")
            if self._link is None or self._link.lost:
                self._link = Link(*self._dialler.dial())
                _connections.add(self)
            return self._link

    def close(self) -> None:
        with _lock:
            self._closed = True
        if self._link:
            self._link.close()

    def disown(self) -> None:
        if self._link:
            self._link.disown()
        self._link = None

    def __del__(self) -> None:
        if self._link:
            self._link.hang_up()


def _close_all() -> None:
    with _lock:
        connections = list(_connections)
    for connection in connections:
        connection.close()


def _disown_all() -> None:
    _lock.release()
    for connection in _connections:
        connection.disown()


atexit.register(_close_all)
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_disown_all)

shared = Connection(Dialler())
"""Every call that names no client uses this, so that a program has one private daemon at most."""
