"""Drives pinfold-changes over an overlay of its own, in the messages of isolation/changes_messages.hpp."""

import ctypes
import os
import secrets
import socket
import struct
import subprocess
import time
from types import SimpleNamespace

LIBC = ctypes.CDLL(None, use_errno=True)
CLONE_NEWNS, MS_REMOUNT, MS_REC, MS_PRIVATE, MNT_DETACH = 0x20000, 32, 1 << 14, 1 << 18, 2
SHOW, APPLY, UNDO = range(3)

# A type is a letter of `struct`, str, a tuple of an enum's names, a list of one type, or a dict of members.
STATE = ("staged", "applied", "undone", "discarded")
CAUSE = ("host", "invalid", "denied", "not found", "outside", "busy", "internal")
ORIGIN = {"lineage": str, "sandbox": str, "profile": str, "place": str, "tracked": "?"}
COUNTS = {"added": "Q", "modified": "Q", "deleted": "Q", "bytes": "Q"}
SUMMARY = dict(id=str, state=STATE, **COUNTS, created="d", workspace=str, origin=ORIGIN)
KIND = {"change": ("added", "modified", "deleted"), "type": ("file", "folder", "link", "pipe")}
FILE = dict(path=str, **KIND, mode="I", bytes="Q", before=str, after=str, state=STATE)
FOLDER = {"path": str, "is_workspace": "?", "host": "i", "view": "i", "layers": ["i"]}
SETUP = {
    "sets": "i",
    "quota": "Q",
    "folders": [FOLDER],
    "notes": ["i"],
    "hidden": [str],
    "protected": [str],
    "since": "q",
    "patterns": [str],
}
SELECTION = {"id": str, "paths": [str], "purpose": "B"}
REQUESTS = {
    "refresh": {"origin": ORIGIN, "since": "q"},
    "take": {"origin": ORIGIN, "id": str, "barred": [str], "last": "?"},
    "sets": {"has_workspace": "?", "has_sandbox": "?", "most": "Q"},
    "list": dict(**SELECTION, offset="Q", most="Q"),
    "diff": dict(**SELECTION, offset="Q", most="Q"),
    "write": dict(**SELECTION, digest=str),
    "discard": {"id": str},
}
REPLIES = [
    {"cause": CAUSE, "message": str, "errno": "i"},
    {},
    {"set": {"optional": SUMMARY}, "notices": [str], "pending": "?", "layer_files": "Q", "layer_bytes": "Q"},
    {"sets": [SUMMARY], "notices": [str]},
    {"set": SUMMARY, "files": [FILE], "total": "Q", "digest": str},
    {"text": str, "next_offset": "Q", "eof": "?"},
    {"set": SUMMARY},
    {"conflicts": [str], "count": "Q"},
]


def encode(kind, value):
    if kind is str:
        return encode("I", len(os.fsencode(value))) + os.fsencode(value)
    if isinstance(kind, list):
        return encode("I", len(value)) + b"".join(encode(kind[0], element) for element in value)
    if isinstance(kind, dict):
        return b"".join(encode(member, element) for member, element in zip(kind.values(), value, strict=True))
    return struct.pack("=" + kind, value)


def decode(kind, file):
    if kind is str:
        return os.fsdecode(file.read(decode("I", file)))
    if isinstance(kind, tuple):
        return kind[decode("B", file)]
    if isinstance(kind, list):
        return [decode(kind[0], file) for _ in range(decode("I", file))]
    if isinstance(kind, dict) and "optional" in kind:
        return decode(kind["optional"], file) if decode("?", file) else None
    if isinstance(kind, dict):
        return SimpleNamespace(**{name: decode(member, file) for name, member in kind.items()})
    return struct.unpack("=" + kind, file.read(struct.calcsize(kind)))[0]


def memory_file(data):
    file = os.memfd_create("message")
    os.write(file, data)
    return file


def mount(kind, path, options="", flags=0):
    if LIBC.mount(b"none", os.fsencode(path), kind.encode(), flags, options.encode()) != 0:
        raise OSError(ctypes.get_errno(), f"mount {path}")


def unmount(path):
    LIBC.umount2(os.fsencode(path), MNT_DETACH)


def keep_mounts_private():
    assert LIBC.unshare(CLONE_NEWNS) == 0
    mount("", "/", flags=MS_REC | MS_PRIVATE)


def next_tick():
    """File times lag behind the clock. This waits until they have passed the present."""
    coarse_clock, start = 5, time.time_ns()
    while time.clock_gettime_ns(coarse_clock) <= start:
        time.sleep(0.001)


class Fault(Exception):
    def __init__(self, reply):
        super().__init__(f"{reply.cause}: {reply.message}")


class Conflict(Exception):
    def __init__(self, reply):
        super().__init__(" ".join(reply.conflicts))


class Killed(Exception):
    pass


class Rig:
    """A workspace, a store, a view of the workspace and a helper."""

    def __init__(self, folder, program):
        self.folder, self.program = folder, program
        self.host, self.view, self.store = folder / "host", folder / "view", folder / "store"
        for made in (self.host, self.view, self.store):
            made.mkdir()
        self.layers, self.mounts = [], 0
        self.lineage, self.tracked, self.overlay_options = "first", False, "redirect_dir=on"
        self.quota, self.hidden, self.protected = 1 << 30, [], []
        self.helper = None

    def on_host(self, script):
        subprocess.run(["bash", "-ec", script], cwd=self.host, check=True)

    def in_view(self, script):
        subprocess.run(["bash", "-ec", script], cwd=self.view, check=True)

    def add_layer(self):
        """Mounts the view anew, with one more layer."""
        self.close()
        self.mounts += 1
        top = self.folder / f"layer-{self.mounts}"
        for part in ("upper", "work", "notes"):
            (top / part).mkdir(parents=True)
        lower = ":".join(map(str, [layer / "upper" for layer in reversed(self.layers)] + [self.host]))
        self.layers.append(top)
        self.since = time.time_ns()
        places = f"lowerdir={lower},upperdir={top}/upper,workdir={top}/work"
        mount(
            "overlay", self.view, f"{places},volatile,xino=off,index=off,metacopy=off,{self.overlay_options}"
        )

    def start(self, wrapper=()):
        self.stop()
        # The set-up will have descriptor 3, so this takes that number if it is free.
        opened = [os.open("/", os.O_PATH)]

        def descriptor(path):
            opened.append(os.open(path, os.O_PATH))
            return opened[-1]

        uppers = [descriptor(layer / "upper") for layer in self.layers]
        notes = [descriptor(layer / "notes") for layer in self.layers]
        folder = (self.host, True, descriptor(self.host), descriptor(self.view), uppers)
        store = descriptor(self.store)
        setup = (store, self.quota, [folder], notes, self.hidden, self.protected, self.since, [])
        opened.append(memory_file(encode(SETUP, setup)))
        self.channel, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        shell = ["bash", "-c", f'exec "$@" 3<&{opened[-1]}', "-"]
        with theirs:
            self.helper = subprocess.Popen([*shell, *wrapper, self.program], stdin=theirs, pass_fds=opened)
        for file in opened:
            os.close(file)

    def stop(self):
        if self.helper:
            self.channel.close()
            self.helper.wait()
            self.helper = None

    def close(self):
        self.stop()
        unmount(self.view)

    def ask(self, name, *members):
        if not self.helper:
            self.start()
        request = memory_file(bytes([list(REQUESTS).index(name)]) + encode(REQUESTS[name], members))
        try:
            socket.send_fds(self.channel, [b"+"], [request])
            files = socket.recv_fds(self.channel, 1, 1)[1]
        except ConnectionError:
            files = []
        os.close(request)
        if not files:
            self.stop()
            raise Killed
        with os.fdopen(files[0], "rb") as file:
            file.seek(0)
            reply = decode(REPLIES[decode("B", file)], file)
        if hasattr(reply, "cause"):
            raise Fault(reply)
        if hasattr(reply, "conflicts"):
            raise Conflict(reply)
        return reply

    def origin(self):
        return (self.lineage, "box", "p", "", self.tracked)

    def refresh(self):
        if not self.layers:
            self.add_layer()
        since = time.time_ns()
        mount("overlay", self.view, flags=MS_REMOUNT)
        self.ask("refresh", self.origin(), since)

    def take(self, barred=()):
        return self.ask("take", self.origin(), secrets.token_hex(16), barred, False)

    def run(self, script, meanwhile=None):
        """One command. Returns its set's id."""
        self.refresh()
        self.in_view(script)
        if meanwhile:
            next_tick()
            self.on_host(meanwhile)
        self.taken = self.take()
        return self.taken.set and self.taken.set.id

    def list(self, name, paths=(), purpose=SHOW):
        return self.ask("list", name, paths, purpose, 0, 1 << 30)

    def files(self, name):
        return {file.path: file.change for file in self.list(name).files}

    def state(self, name):
        return self.list(name).set.state

    def sets(self):
        return self.ask("sets", False, False, 1 << 20)

    def diff(self, name, page=1 << 20, purpose=SHOW):
        pages = [self.ask("diff", name, [], purpose, 0, page)]
        while not pages[-1].eof:
            pages.append(self.ask("diff", name, [], purpose, pages[-1].next_offset, page))
        return "".join(page.text for page in pages)

    def write(self, name, paths, purpose):
        return self.ask("write", name, paths, purpose, self.list(name, paths, purpose).digest).set

    def apply(self, name, *paths):
        return self.write(name, paths, APPLY)

    def undo(self, name, *paths):
        return self.write(name, paths, UNDO)

    def discard(self, name):
        return self.ask("discard", name).set
