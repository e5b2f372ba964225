import asyncio
import io
import os
import stat
import tarfile
import tracemalloc

import pytest
from support import IMAGE, need_image, need_root

import pinfold
from pinfold._folder_draft import FolderDraft


def tree_of(top, times=True):
    """Each entry below `top`, with all that a transfer must keep of it."""
    tree = {}
    for path in top.rglob("*"):
        status = path.lstat()
        content = (
            path.readlink() if path.is_symlink() else path.is_file() and (path.read_bytes(), status.st_nlink)
        )
        tree[path.relative_to(top)] = (oct(status.st_mode), times and status.st_mtime_ns, content)
    return tree


@pytest.fixture
def source(folder):
    top = folder / "source"
    deep = top / ("d" * 200) / ("e" * 255)
    for each in (deep, top / "empty", top / "closed"):
        each.mkdir(parents=True)
    for name in (b"-rf", b"new\nline", b"not \xff utf-8", "é".encode(), b"~", b"closed/f"):
        (top / os.fsdecode(name)).write_bytes(name)
    (deep / os.fsdecode(b"large \xfe")).write_bytes(os.urandom((2 << 20) + 7) + bytes(600_000))
    os.link(deep / os.fsdecode(b"large \xfe"), top / "same")
    (top / "nothing").touch()
    (top / "absolute").symlink_to("/etc/passwd")
    (top / "dangling").symlink_to("../" + "t" * 150)
    for name, mode in {"-rf": 0o755, "nothing": 0o666, "closed": 0o555, "empty": 0o1777}.items():
        (top / name).chmod(mode)
    for name, time in {"~": -1_000_000_005, "nothing": 0, "absolute": 4_200_000_000_000_000_001}.items():
        os.utime(top / name, ns=(time, time), follow_symlinks=False)
    return top


async def test_a_folder_goes_in_and_comes_out_as_it_was(twins, folder, source):
    (folder / "workspace").mkdir()
    box = await twins.sandbox(workspace=folder / "workspace")
    whole = tree_of(source)
    os.mkfifo(source / "fifo")
    sent = await box.write_folder("a/b", source)
    assert tree_of(folder / "workspace/a/b") == whole
    assert sent.entries == len(whole) + 1
    assert "FIFO" in sent.notices[0]
    fetched = await box.read_folder("a/b", folder / "new/to")
    assert tree_of(folder / "new/to") == whole
    assert (fetched.file_bytes, fetched.notices) == (sent.file_bytes, [])


async def test_a_failure_says_why_and_changes_nothing(twins, folder):
    box = await twins.sandbox()
    await box.exec("mkdir d; echo new >d/f; head -c 3000000 /dev/urandom >d/large; touch d/z; chmod 0 d/z")
    (folder / "f").write_text("old")
    before = tree_of(folder, times=False)
    with pytest.raises(pinfold.PolicyDeniedError, match="d/z"):
        await box.read_folder("d", folder)
    await box.exec("rm d/z")
    with pytest.raises(pinfold.NotFoundError):
        await box.read_folder("missing", folder / "new")
    for bound in ("max_bytes", "max_entries"):
        with pytest.raises(pinfold.TooLargeError, match=bound):
            await box.read_folder("d", folder, **{bound: 2})
    with pytest.raises(NotADirectoryError):
        await box.read_folder("d", folder / "f")
    with pytest.raises(FileNotFoundError):
        await box.write_folder("d", folder / "missing")
    assert tree_of(folder, times=False) == before
    await box.read_folder("d", folder)
    assert (folder / "f").read_text() == "new\n"


async def test_a_cancelled_read_leaves_nothing(folder):
    async with pinfold.AsyncSandbox() as box:
        await box.exec("truncate -s 15G endless")
        task = asyncio.create_task(box.read_folder(".", folder))
        while not task.done() and not any(folder.iterdir()):
            await asyncio.sleep(0.001)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert not any(folder.iterdir())


def test_memory_does_not_grow_with_the_folder(box, folder):
    box.exec("mkdir d; cd d; truncate -s 64M large; touch $(seq 200)").check()
    tracemalloc.start()
    try:
        box.read_folder("d", folder)
        assert box.write_folder("copy", folder).entries == 202
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_a_sandbox_has_defaults_and_file_calls_a_user(folder):
    need_root()
    need_image()
    with pinfold.Sandbox(image=IMAGE, user="root", cwd="/tmp", env={"STAGE": "test"}) as box:
        box.write_file("f", "text", user="daemon")
        box.write_folder("d", folder, user="daemon")
        assert box.exec("id -un; echo $STAGE; stat -c %U f d").stdout.text == "root\ntest\ndaemon\ndaemon\n"
        assert box.read_file("/etc/shadow")
        with pytest.raises(pinfold.PolicyDeniedError):
            box.read_file("/etc/shadow", user="daemon")
        with pytest.raises(pinfold.PolicyDeniedError):
            box.read_folder("/root", folder, user="daemon")


# The rest stands in for a sandbox whose init has been taken over, as no real one sends such archives.

END = bytes(1024)


def entry(name, kind=tarfile.REGTYPE, target="", content=b"", **members):
    member = tarfile.TarInfo(str(name))
    member.type, member.linkname, member.size = kind, str(target), len(content)
    for key, value in members.items():
        setattr(member, key, value)
    return member.tobuf() + content + bytes(-len(content) % 512)


def unpack(archive, to):
    draft = FolderDraft(str(to), 1 << 20, 50)
    try:
        draft.unpack(io.BytesIO(archive).read)
        draft.commit()
    finally:
        draft.close()


HOSTILE = {
    "up": lambda outside: entry("a/../../outside/f"),
    "absolute": lambda outside: entry(outside / "f"),
    "through a link that is there": lambda outside: entry("planted/f"),
    "through its own link": lambda outside: entry("link", tarfile.SYMTYPE, outside) + entry("link/f"),
    "a mode through a link": lambda outside: (
        entry("l", tarfile.SYMTYPE, outside) + entry("l", tarfile.DIRTYPE)
    ),
    "over its own link": lambda outside: entry("link", tarfile.SYMTYPE, outside / "secret") + entry("link"),
    "a hard link out": lambda outside: entry("hard", tarfile.LNKTYPE, "../outside/secret"),
    "a hard link through a link": lambda outside: entry("hard", tarfile.LNKTYPE, "planted/secret"),
    "a hard link to what is there": lambda outside: entry("hard", tarfile.LNKTYPE, "folder/private"),
    "a device": lambda outside: entry("null", tarfile.CHRTYPE, devmajor=1, devminor=3),
    "a FIFO": lambda outside: entry("fifo", tarfile.FIFOTYPE),
    "a file for a folder": lambda outside: entry("folder"),
    "a NUL": lambda outside: entry("f", pax_headers={"path": "a\0b"}),
    "a long header": lambda outside: entry("f", pax_headers={"comment": "x" * 100_000}),
    "endless headers": lambda outside: entry("x", tarfile.XHDTYPE) * 2000,
    "a negative size": lambda outside: entry("f", pax_headers={"size": "-512"}),
    "no time": lambda outside: entry("f", pax_headers={"mtime": "nan"}),
    "too large": lambda outside: entry("f", size=1 << 50),
    "too many folders": lambda outside: entry("d/" * 100 + "f"),
    "no header": lambda outside: b"x" * 512,
    "more after the end": lambda outside: END + entry("f"),
    "cut short": lambda outside: entry("f", size=5000),
}


@pytest.mark.parametrize("make", HOSTILE.values(), ids=HOSTILE)
def test_a_hostile_archive_changes_nothing(folder, make):
    to, outside = folder / "to", folder / "outside"
    for path in (to / "old", to / "folder/private", outside / "secret"):
        path.parent.mkdir(exist_ok=True)
        path.write_text("old")
    (to / "planted").symlink_to(outside)
    before = tree_of(folder, times=False)
    good = entry("old", content=b"new") + entry("made/deep/f")
    with pytest.raises((pinfold.Error, OSError)):
        unpack(good + make(outside) + END, to)
    assert tree_of(folder, times=False) == before
    unpack(good + END, to)
    assert (to / "old").read_text() == "new"


def test_an_archive_makes_no_set_id_file_and_opens_no_folder_up(folder):
    (folder / "secret").write_text("secret")
    (folder / "f").symlink_to("secret")
    top, inner = entry(".", tarfile.DIRTYPE, mode=0o777), entry("d", tarfile.DIRTYPE, mode=0o6755)
    unpack(top + inner + entry("f", mode=0o6755) + END, folder)
    assert [stat.S_IMODE((folder / name).lstat().st_mode) for name in ".df"] == [0o700, 0o755, 0o755]
    assert (folder / "secret").read_text() == "secret"
