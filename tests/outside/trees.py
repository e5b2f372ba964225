"""Trees of files: a way to compare them, and random commands that change them."""

import os
import stat
from pathlib import Path

NAMES = [b"a", b"b", b"c", b"a.b", b"with space", b"caf\xc3\xa9", b"not-\xff-utf8", b"new\nline", b"-q'\""]


def tree(folder):
    """The type, mode and content of everything in it, by relative path."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            mode, content = path.lstat().st_mode, None
            if stat.S_ISREG(mode):
                content = path.read_bytes()
            elif stat.S_ISLNK(mode):
                content = path.readlink()
            found[bytes(path.relative_to(folder))] = (stat.filemode(mode), content)
    return found


def word(data):
    """Those bytes, for bash."""
    return "$'" + "".join(f"\\x{byte:02x}" for byte in data) + "'"


def random_command(random, folder, steps):
    """A script for bash, which mostly names what is in `folder`. A step that fails does so in any copy."""
    known = {path: mode for path, (mode, _) in sorted(tree(folder).items())}
    folders = [b"."] + [b"./" + path for path, mode in known.items() if mode[0] == "d"]
    others = [b"./" + path for path, mode in known.items() if mode[0] != "d"]

    def new(kind):
        kind.append(random.choice(folders) + b"/" + random.choice(NAMES))
        return word(kind[-1])

    def old(kind):
        return word(random.choice(kind)) if kind else "./none"

    def text():
        return "printf '" + "".join(f"{random.randrange(4)}\\n" for _ in range(random.randrange(9))) + "'"

    def write(path, command, how=">"):
        return f'p={path}; [[ -p $p || -L $p ]] || {command} {how}"$p"'

    def chmod(path, modes):
        return f'p={path}; [[ -L $p ]] || chmod {random.choice(modes)} "$p"'

    operations = [
        lambda: write(new(others), text()),
        lambda: write(new(others), text()),
        lambda: write(new(others), f"printf '\\0\\377{random.random()}'"),
        lambda: write(old(others), text()),
        lambda: write(old(others), "printf end", ">>"),
        lambda: write(old(others), ":", ">>"),
        lambda: write(old(others), f'truncate -s {random.randrange(20000)} "$p"', ">>"),
        lambda: f"mkdir {new(folders)}",
        lambda: f"mkdir {new(folders)}",
        lambda: f"rm -f {old(others)}",
        lambda: f"rm -rf {old(folders[1:])}",
        lambda: f"mv -fT {old(others)} {new(others)}",
        lambda: f"mv -fT {old(folders[1:])} {new(folders)}",
        lambda: f'p={old(folders[1:])}; q={old(folders[1:])}; mv -T "$p" t && mv -T "$q" "$p"; mv -T t "$q"',
        lambda: f'p={old(folders[1:])}; rm -rf "$p"; mkdir "$p"; {text()} >"$p"/a',
        lambda: f'p={old(folders[1:])}; rm -rf "$p"; {text()} >"$p"',
        lambda: f'p={old(others)}; rm -rf "$p"; mkdir "$p"; {text()} >"$p"/b',
        lambda: f'p={old(others + folders[1:])}; rm -rf "$p"; ln -s nowhere/{random.randrange(3)} "$p"',
        lambda: f"mkfifo {new(others)}",
        lambda: chmod(old(others), ["700", "744", "755", "770"]),
        lambda: chmod(old(folders[1:]), ["700", "755", "1777"]),
    ]
    lines = [random.choice(operations)() for _ in range(steps)]
    return "set +e; exec 2>/dev/null; umask 022\n" + "\n".join(lines) + "\ntrue"
