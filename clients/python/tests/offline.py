"""offline.py PROGRAM ARG...: becomes the program, in a network that has only a loopback.

Ray asks the clouds' metadata services where it is, even with its usage statistics off.
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1

uid, gid = os.geteuid(), os.getegid()
if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET | (CLONE_NEWUSER if uid else 0)):
    sys.exit(f"unshare: {os.strerror(ctypes.get_errno())}")
if uid:
    for name, text in [("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")]:
        Path("/proc/self", name).write_text(text)
with socket.socket() as any_socket:
    fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
os.environ["PINFOLD_TEST_OFFLINE"] = "1"
os.execv(sys.argv[1], sys.argv[1:])
