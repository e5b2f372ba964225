"""Run in a sandbox as `python3 - SEED FOLDER...`, it changes the folders and describes both states."""

import contextlib
import json
import os
import random
import shutil
import stat
import sys
from pathlib import Path

# With so few names, a new file often takes the place of one that a lower layer has.
NAMES = "abcd"


def paths_in(folder):
    for name in sorted(os.listdir(folder)):  # noqa: PTH208
        yield (path := folder / name)
        if stat.S_ISDIR(path.lstat().st_mode):
            yield from paths_in(path)


def describe(path):
    status = path.lstat()
    facts = [stat.filemode(status.st_mode), status.st_uid, status.st_gid, status.st_mtime_ns]
    if stat.S_ISLNK(status.st_mode):
        return [*facts, str(path.readlink())]
    if stat.S_ISREG(status.st_mode):
        facts.append(path.read_text())
    return [*facts, {name: os.getxattr(path, name).decode() for name in os.listxattr(path)}]


def remove(path):
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def change(top, chance):
    folders = [top, *(path for path in paths_in(top) if path.is_dir())]
    new = chance.choice(folders) / chance.choice(NAMES)
    old = chance.choice([*paths_in(top), new])
    folder = chance.choice(folders[1:] or [new])
    text = str(chance.random())
    actions = [
        (5, new.mkdir),
        (4, lambda: new.is_fifo() or new.is_symlink() or new.write_text(text)),
        (1, lambda: new.symlink_to("/nowhere/" + text)),
        (1, lambda: os.mkfifo(new)),
        (2, lambda: old.is_dir() or old.unlink()),
        (1, lambda: remove(old)),
        (1, lambda: (remove(old), old.mkdir())),
        (2, lambda: old.rename(new)),
        (4, lambda: folder.rename(new)),
        (2, lambda: folder.rename(folder.with_name(new.name))),
        (1, lambda: old.chmod(0o700 | chance.randrange(0o100))),
        (1, lambda: os.setxattr(old, "user.note", text.encode())),
    ]
    with contextlib.suppress(OSError):
        chance.choices([action for _, action in actions], [weight for weight, _ in actions])[0]()


def main(seed, *names):
    chance, tops = random.Random(seed), [Path(name) for name in names]
    before = {str(path): describe(path) for top in tops for path in paths_in(top)}
    for top in tops * 8:
        change(top, chance)
    print(json.dumps([before, {str(path): describe(path) for top in tops for path in paths_in(top)}]))


if __name__ == "__main__":
    main(*sys.argv[1:])
