"""One connection to a daemon: JSON-RPC, with many calls in flight.

One thread reads and sorts messages into the calls' inboxes, and one writes. No caller touches the socket,
so an interrupt cannot leave half a line on it, and an event loop never blocks on it.
"""

from __future__ import annotations

import json
import os
import queue
import socket
import threading
from contextlib import suppress
from typing import Any

from ._dial import PrivateDaemon
from ._errors import CommandOutcomeUnknownError, CommandUnavailableError, read_error
from ._runner import Inbox
from ._wire import line_of

NO_SUCH_METHOD = -32601
_MAX_BACKLOG_BYTES = 8 << 20
_FLUSH_SECONDS = 1
# Those of the link's own requests, whose replies nobody reads. Calls count from 1.
_OWN_ID = 0


class Call:
    """Its inbox gets `(message, size)` for each message from the daemon, or `(exception, 0)`."""

    def __init__(self, method: str, inbox: Inbox, urgent: bool) -> None:
        self.method = method
        self.inbox = inbox
        self.urgent = urgent
        """Whoever waits for it is holding up another call's output, so reading must go on."""
        self.id: int | None = None
        self.reply: dict[str, Any] | None = None
        self.abandoned = False
        self.backlog_bytes = 0


class Link:
    def __init__(self, connection: socket.socket, daemon: PrivateDaemon | None) -> None:
        self._socket = connection
        self._daemon = daemon
        self._pid = os.getpid()
        # Taken directly: a Condition's `with` is Python code, where an interrupt could leave it held.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._calls: dict[int, Call] = {}
        self._last_id = _OWN_ID
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._closing = False
        self._refusal: dict[str, Any] | None = None
        self._loss: str | None = None
        # Nothing goes to a private daemon until it has answered, so that if it never does, nothing has run.
        self._may_write = threading.Event()
        self._started = daemon is None
        if self._started:
            self._may_write.set()
        else:
            with suppress(OSError):
                connection.sendall(line_of({"id": _OWN_ID, "method": "server.info"}), socket.MSG_NOSIGNAL)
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
        with self._lock:
            if self._loss is not None:
                raise read_error(self._refusal) if self._refusal else CommandUnavailableError(self._loss)
            self._calls[call.id] = call
            self._outbox.put(line)
            if call.urgent:
                self._changed.notify()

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
            self._changed.notify()

    def abandon(self, call: Call) -> bool:
        """Cancels a call whose outcome nobody wants. Returns whether its reply is still to come."""
        if self.inherited:
            return False
        with self._lock:
            call.abandoned = True
            self._changed.notify()
            if call.id not in self._calls:
                self._undo(call)
                return False
        self.cancel(call)
        return True

    def _undo(self, call: Call) -> None:
        """Nobody knows the id of a sandbox or a detached command that began as its call was abandoned."""
        if not (result := (call.reply or {}).get("result")):
            return
        if call.method in ("sandbox.create", "sandbox.borrow"):
            self.send({"id": _OWN_ID, "method": "sandbox.close", "params": {"sandbox": result["sandbox"]}})
        elif call.method == "exec" and "status" not in result:
            self.send({"id": _OWN_ID, "method": "cancel", "params": {"execution": result["id"]}})

    def hang_up(self) -> None:
        """Takes no lock, so that a finalizer may call it."""
        self._closing = True
        self._outbox.put(None)

    def close(self) -> None:
        """Cancels what is running, and waits for a private daemon to end."""
        self.hang_up()
        self._writer.join(_FLUSH_SECONDS)
        self._shut_down()
        self._reader.join()

    def disown(self) -> None:
        """In a forked child, whose copy of the socket would keep the parent's commands and daemon alive."""
        self._socket.close()
        if self._daemon:
            self._daemon.disown()

    def _shut_down(self) -> None:
        with self._lock, suppress(OSError):
            self._changed.notify()
            self._socket.shutdown(socket.SHUT_RDWR)

    def _write_all(self) -> None:
        self._may_write.wait()
        with suppress(OSError):
            while (line := self._outbox.get()) is not None:
                self._socket.sendall(line, socket.MSG_NOSIGNAL)
        self._shut_down()

    def _read_all(self) -> None:
        reason = "the connection to the daemon was closed"
        unread = bytearray()
        try:
            while more := self._socket.recv(256 << 10):
                unread += more
                if b"\n" in more:
                    *lines, unread = unread.split(b"\n")
                    for line in lines:
                        self._dispatch(json.loads(line), len(line))
        except OSError:
            pass  # A reset says no more than end of file does.
        except Exception as error:
            reason = f"the daemon's message could not be read: {error!r}"
        self._end(reason)

    def _dispatch(self, message: dict[str, Any], size: int) -> None:
        if not self._started:
            self._started = True
            self._may_write.set()
        if "method" in message:
            self._pass_on(message, size)
            return
        with self._lock:
            call = self._calls.pop(message.get("id") or _OWN_ID, None)
            if call:
                call.reply = message
                call.inbox.put((message, 0))
                if call.abandoned:
                    self._undo(call)
            elif message.get("id") is None:  # With no id, it is about the whole connection.
                self._refusal = message.get("error")

    def _pass_on(self, message: dict[str, Any], size: int) -> None:
        with self._lock:
            call = self._calls.get((message.get("params") or {}).get("request", _OWN_ID))
            if call and not call.abandoned:
                call.backlog_bytes += size
                call.inbox.put((message, size))
                # The daemon then holds the output back, and a command cannot fill this program's memory.
                self._changed.wait_for(lambda: self._may_read_on(call))
            elif "id" in message and not call:
                self.send(
                    {"id": message["id"], "error": {"code": NO_SUCH_METHOD, "message": "unknown method"}}
                )

    def _may_read_on(self, call: Call) -> bool:
        if call.backlog_bytes <= _MAX_BACKLOG_BYTES or call.abandoned or self._closing:
            return True
        return any(other.urgent for other in self._calls.values())

    def _end(self, reason: str) -> None:
        self._shut_down()
        self._outbox.put(None)
        self._may_write.set()
        self._writer.join()
        words = self._daemon.last_words() if self._daemon else None
        if self._closing:
            reason = "the client was closed"
        elif words:
            reason = f"the private daemon {'ended' if self._started else 'did not start'}: {words}"
        with self._lock:
            self._socket.close()
            self._loss = reason
            calls, self._calls = self._calls, {}
        for call in calls.values():
            call.inbox.put((self._error_for(call, reason), 0))

    def _error_for(self, call: Call, reason: str) -> Exception:
        if self._refusal:
            return read_error(self._refusal)
        if self._started and call.method in ("exec", "codeact.run"):
            return CommandOutcomeUnknownError(f"{reason}; the command may or may not have run")
        return CommandUnavailableError(reason)
