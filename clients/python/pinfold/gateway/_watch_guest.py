"""Runs in the sandbox, and prints each change in a folder as a line of JSON: [TYPE, NAME].

Once it is watching, and for each byte on stdin, it prints ["SYNCED", ""] after all that came before.
"""

import ctypes
import errno
import json
import os
import re
import select
import struct
import sys

# inotify's.
MODIFY, ATTRIB, MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x2, 0x4, 0x40, 0x80, 0x100, 0x200
OVERFLOW, IGNORED, ONLY_FOLDER, IS_FOLDER = 0x4000, 0x8000, 0x1000000, 0x40000000
TYPES = {
    CREATE: "CREATE",
    MOVED_TO: "CREATE",
    MODIFY: "WRITE",
    DELETE: "REMOVE",
    MOVED_FROM: "RENAME",
    ATTRIB: "CHMOD",
}
HEADER = struct.Struct("iIII")
# An upload is written to a file with no name, which inotify calls #INODE, and is then moved into place.
DRAFT = re.compile(r"(.*/)?\.pinfold-draft-[^/]+")
UNNAMED = re.compile(r"(.*/)?#[0-9]+")

root, recursive = sys.argv[1], sys.argv[2] == "recursive"
libc = ctypes.CDLL(None, use_errno=True)
inotify = libc.inotify_init1(os.O_NONBLOCK)
folders: "dict[int, str]" = {}
moves_of_drafts: "set[int]" = set()


def say(kind: str, name: str = "") -> None:
    print(json.dumps([kind, os.fsencode(name).decode(errors="replace")]), flush=True)


def watch(folder: str, is_new: bool) -> None:
    """What a new folder has already may have been made before it was watched."""
    path = os.path.join(root, folder)
    number = libc.inotify_add_watch(inotify, os.fsencode(path), sum(TYPES) | ONLY_FOLDER)
    if number < 0:
        if folder and ctypes.get_errno() in (errno.ENOENT, errno.ENOTDIR):
            return
        sys.exit(f"{path}: {os.strerror(ctypes.get_errno())}")
    folders[number] = folder
    try:
        entries = list(os.scandir(path)) if recursive else []
    except FileNotFoundError:
        return
    for entry in entries:
        if is_new:
            say("CREATE", os.path.join(folder, entry.name))
        if entry.is_dir(follow_symlinks=False):
            watch(os.path.join(folder, entry.name), is_new)


def is_unnamed(name: str) -> bool:
    return bool(UNNAMED.fullmatch(name)) and not os.path.lexists(os.path.join(root, name))


def report(kind: str, name: str, mask: int, move: int) -> None:
    """The two halves of a rename have the same `move`."""
    if DRAFT.fullmatch(name) or (kind in ("WRITE", "CHMOD") and is_unnamed(name)):
        if mask & MOVED_FROM:
            moves_of_drafts.add(move)
        return
    say(kind, name)
    if mask & MOVED_TO and move in moves_of_drafts:
        moves_of_drafts.remove(move)
        say("WRITE", name)
    if recursive and mask & IS_FOLDER and kind == "CREATE":
        watch(name, is_new=True)


def report_events() -> None:
    while select.select([inotify], [], [], 0)[0]:
        events, start = os.read(inotify, 65536), 0
        while start < len(events):
            number, mask, move, size = HEADER.unpack_from(events, start)
            start += HEADER.size + size
            name = os.path.join(
                folders.get(number, ""), os.fsdecode(events[start - size : start].rstrip(b"\0"))
            )
            if mask & OVERFLOW:
                sys.exit("changes came faster than they could be reported")
            if mask & IGNORED and folders.pop(number, None) == "":
                sys.exit(f"{root}: {os.strerror(errno.ENOENT)}")
            if size and (kind := TYPES.get(mask & sum(TYPES))):
                report(kind, name, mask, move)


if inotify < 0:
    sys.exit(f"inotify: {os.strerror(ctypes.get_errno())}")
watch("", is_new=False)
say("SYNCED")
while True:
    asked = os.read(0, 1) if 0 in select.select([0, inotify], [], [])[0] else None
    report_events()
    if asked == b"":
        break
    if asked:
        say("SYNCED")
