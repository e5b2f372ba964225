"""Large files, whose pieces the daemon moves in batches: the first alone, and then four at a time."""

import asyncio
import errno
import hashlib
import io
import json
import os
import signal
import subprocess
import threading

import pytest
from support import TIMEOUT, Daemon, output_of, python_argv, wait_until

import pinfold

MIB = 1 << 20
DATA = os.urandom(22 * MIB)
ALLOWING = '[profiles.p]\ncallers = ["$self"]\nexecute = "allow"\n'


def records(daemon, kind, box):
    lines = [
        line
        for file in sorted((daemon.socket.parent / "state").rglob("*.jsonl"))
        for line in file.read_text().split("\n")[:-1]
    ]
    found = [json.loads(line) for line in lines if box.id in line]
    return [record for record in found if record["type"] == kind]


def pieces_of(data, start=0):
    pieces = {offset: data[offset : offset + MIB] for offset in range(0, len(data) or 1, MIB)}
    return [(start + at, len(piece), hashlib.sha256(piece).hexdigest()) for at, piece in pieces.items()]


def pieces_in(found):
    return [(record["offset"], record["bytes"], record["sha256"]) for record in found]


class Pausing(io.BytesIO):
    """Calls `pause` once, when `at` bytes have been read."""

    def __init__(self, data, at, pause):
        super().__init__(data)
        self._at, self._pause = at, pause

    def read1(self, size=-1):
        if self.tell() == self._at:
            self._pause()
        return super().read1(min(size, self._at - self.tell()) if self.tell() < self._at else size)


@pytest.mark.parametrize(
    "size", [0, 16 << 10, *(edge * MIB + off for edge in (1, 2, 5, 9, 13) for off in (-1, 0, 1)), len(DATA)]
)
def test_a_file_comes_through_whole_with_a_record_for_each_piece(daemon, box, size):
    data = DATA[:size]
    box.write_file("file", data)
    assert box.exec("sha256sum file").stdout.text.split()[0] == hashlib.sha256(data).hexdigest()
    assert box.read_file("file") == data
    written, read = records(daemon, "file.write", box), records(daemon, "file.read", box)
    assert pieces_in(written) == pieces_in(read) == pieces_of(data)
    assert [record.get("more", False) for record in written] == [True] * (len(written) - 1) + [False]
    assert len({record["id"] for record in written + read}) == 2 * len(written)


@pytest.mark.parametrize("wrap", [bytes, io.BytesIO])
async def test_both_clients_append_to_a_large_file_and_read_a_part_of_it(twins, wrap):
    box = await twins.sandbox()
    await box.write_file("file", "start")
    await box.write_file("file", wrap(DATA), append=True)
    assert await box.read_file("file") == b"start" + DATA
    for size in (9 * MIB, 10 * MIB + 3):
        assert await box.read_file("file", offset=7, max_bytes=size) == DATA[2 : 2 + size]


def test_the_records_of_a_part_have_its_offsets(daemon, box):
    box.write_file("file", DATA)
    box.read_file("file", offset=7, max_bytes=10 * MIB + 3)
    assert pieces_in(records(daemon, "file.read", box)) == pieces_of(DATA[7 : 10 * MIB + 10], 7)


@pytest.mark.parametrize("at", [3 * MIB + 1, 7 * MIB + 12345])
def test_whole_pieces_are_written_while_the_client_pauses(daemon, box, at):
    def pause():
        wait_until(lambda: len(records(daemon, "file.write", box)) == at // MIB)

    box.write_file("file", Pausing(DATA, at, pause))
    assert box.read_file("file") == DATA
    assert pieces_in(records(daemon, "file.write", box)) == pieces_of(DATA)


@pytest.mark.parametrize("limit", ["file_bytes", "disk_bytes"])
def test_a_write_that_passes_a_limit_midway_leaves_the_old_file(client, limit):
    with pinfold.Sandbox(client=client, limits={limit: 16 * MIB}) as box:
        box.write_file("file", "old")
        for name in ("file", "new"):
            with pytest.raises(pinfold.Error) as raised:
                box.write_file(name, DATA)
            assert isinstance(raised.value, pinfold.TooLargeError) or raised.value.errno == errno.EFBIG
        assert box.exec("ls -A; cat file").stdout.text == "file\nold"
        box.write_file("file", DATA[: 14 * MIB])
        assert box.read_file("file") == DATA[: 14 * MIB]


def test_a_killed_client_leaves_the_old_file(daemon, client, folder):
    with pinfold.Sandbox(client=client, workspace=folder) as box:
        (folder / "file").write_text("old")
        source = (
            f"import sys, pinfold; pinfold.Sandbox.attach({box.id!r}).write_file('file', sys.stdin.buffer)"
        )
        with subprocess.Popen(python_argv(source), stdin=subprocess.PIPE) as writer:
            writer.stdin.write(DATA[: 14 * MIB + 1])
            writer.stdin.flush()
            wait_until(lambda: len(records(daemon, "file.write", box)) == 14)
            writer.kill()
        wait_until(lambda: records(daemon, "refusal", box))
        assert {each.name: each.read_text() for each in folder.iterdir()} == {"file": "old"}


def test_a_policy_that_comes_to_want_approval_is_asked_about_every_later_piece(folder):
    asked = []

    def approve(question):
        asked.append(question.raw)
        return True

    with Daemon(folder, ALLOWING) as daemon, pinfold.Client(socket=daemon.socket) as client:
        box = pinfold.Sandbox(client=client, on_approval=approve)

        def change_the_policy():
            wait_until(lambda: len(records(daemon, "file.write", box)) == 6)
            (folder / "policy.toml").write_text(ALLOWING + 'writes = "confirm"\n')
            daemon.process.send_signal(signal.SIGHUP)
            wait_until(lambda: box.write_file("probe", "") or asked)
            asked.clear()

        box.write_file("file", Pausing(DATA, 6 * MIB + 1, change_the_policy))
        assert pieces_in(asked) == pieces_of(DATA)[6:]
        assert box.read_file("file") == DATA


async def test_more_large_transfers_than_may_go_in_batches_all_come_through():
    contents = [DATA[number : 11 * MIB] for number in range(7)]
    all_begun = threading.Barrier(len(contents), timeout=TIMEOUT)
    async with pinfold.AsyncSandbox() as box:
        await asyncio.gather(
            *(box.write_file(f"f{len(each)}", Pausing(each, 3 * MIB, all_begun.wait)) for each in contents)
        )
        assert await asyncio.gather(*(box.read_file(f"f{len(each)}") for each in contents)) == contents


def test_a_large_folder_has_the_names_of_each_piece_in_its_record(daemon, box, folder):
    for number in range(4):
        (folder / f"f{number}").write_bytes(DATA[number : 3 * MIB + MIB // 2])
    box.write_folder("copy", folder)
    assert all(box.read_file(f"copy/{each.name}") == each.read_bytes() for each in folder.iterdir())
    found = records(daemon, "folder.write", box)
    assert [record["offset"] for record in found] == [number * MIB for number in range(15)]
    assert [len(set(record["names"]) - {"."}) for record in found[:6]] == [1, 1, 1, 2, 1, 1]


@pytest.mark.parametrize(
    "setting",
    [
        "_download._RESERVED_BYTES = 5 << 20",
        "_download._RESERVED_BYTES = 1 << 60",
        "sys.modules['ctypes'] = None",
    ],
)
def test_a_download_is_whole_where_memory_cannot_be_reserved_for_it(box, setting):
    box.write_file("file", DATA)
    source = f"""
        import hashlib, sys, pinfold
        from pinfold import _download
        {setting}
        print(hashlib.sha256(pinfold.Sandbox.attach({box.id!r}).read_file("file")).hexdigest())
    """
    assert output_of(python_argv(source)).strip() == hashlib.sha256(DATA).hexdigest()
