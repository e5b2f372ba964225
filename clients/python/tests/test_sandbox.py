import asyncio
import errno
import io
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import TIMEOUT, Daemon, is_sleeping, output_of, python_argv, wait_until

import pinfold


def ids(client):
    return [info.sandbox for info in client.list_sandboxes()]


def test_it_works_in_the_hosts_folder_and_ends_with_its_block(client, tmp_path):
    with pinfold.Sandbox(workspace=tmp_path, labels={"run": "7"}) as box:
        box.exec("echo kept >/tmp/note").check()
        box.exec("cp /tmp/note .").check()
        assert (box.info().state, box.info().labels) == ("running", {"run": "7"})
        assert box.id in ids(client)
    assert box.id not in ids(client)
    assert (tmp_path / "note").read_text() == "kept\n"
    with pytest.raises(pinfold.NotFoundError):
        box.exec("true")


@pytest.mark.parametrize("size", [0, 512 << 10, 17 << 20])
@pytest.mark.parametrize("wrap", [bytes, io.BytesIO])
def test_a_file_of_any_size_replaces_the_old_and_gets_its_mode_last(box, size, wrap):
    data = os.urandom(size)
    box.write_file("new/file", "old content")
    box.write_file("new/file", wrap(data), mode=0o400)
    assert box.read_file("new/file") == data
    assert box.exec("stat -c %a new/file").stdout.text == "400\n"


def test_part_of_a_file_can_be_added_or_read(box):
    box.write_file("file", "ab")
    box.write_file("file", b"cd", append=True)
    assert box.read_file("file", offset=1, max_bytes=2) == b"bc"
    assert box.read_file("file", offset=1, max_bytes=9) == b"bcd"
    assert box.read_file("file", max_bytes=0) == b""


def test_a_failed_transfer_has_its_errno(box):
    with pytest.raises(pinfold.Error) as raised:
        box.read_file("/etc")
    assert (raised.value.errno, raised.value.os_error) == (errno.EISDIR, "EISDIR")


def test_a_published_file_outlasts_the_sandbox(client, box):
    box.write_file("report.md", "# Done")
    artifact = box.publish_artifact("report.md")
    assert box.read_artifact(artifact) == b"# Done"
    box.close()
    assert (artifact.media_type, client.read_artifact(artifact)) == ("text/markdown", b"# Done")


def test_stop_interrupts_commands_and_keeps_files(box):
    execution = box.start("touch kept; sleep 600")
    wait_until(lambda: is_sleeping(box))
    stopped = box.stop()
    assert (stopped.state, execution.wait().status) == ("stopped", "environment_interrupted")
    assert box.exec("ls kept").check().generation == stopped.generation + 1


def test_a_borrowed_handle_is_narrower_and_closes_alone(box):
    box.write_file("part/file", "shared")
    with box.borrow(cwd="part", writes="deny") as child:
        assert child.read_file("file") == b"shared"
        with pytest.raises(pinfold.PolicyDeniedError):
            child.write_file("file", "changed")
    with pytest.raises(pinfold.NotFoundError):
        child.exec("true")
    assert box.exec("true").ok


def test_a_context_keeps_variables(box):
    assert box.exec(code="count = 41", context="main").context.fresh
    assert box.exec(code="return count + 1", context="main").result == 42


def test_a_write_whose_source_fails_leaves_the_old_content(box):
    class Failing(io.BytesIO):
        def read1(self, size=-1):
            if self.tell() > 1 << 20:
                raise OSError("the source broke off")
            return super().read1(size)

    box.write_file("file", "old")
    with pytest.raises(OSError, match="broke off"):
        box.write_file("file", Failing(bytes(3 << 20)))
    assert box.read_file("file") == b"old"


def test_a_home_is_shared_without_its_keys(client, folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    (folder / ".netrc").write_text("key")
    assert client.exec("cat .netrc", workspace=folder).stdout.text == ""
    assert client.exec("cat .netrc", workspace=folder, permit=["credentials"]).stdout.text == "key"


async def test_more_transfers_at_once_than_the_daemon_allows_all_succeed_and_leave_no_descriptor():
    async with pinfold.AsyncSandbox() as box:
        before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
        contents = [os.urandom(1000 + number) for number in range(300)]
        await asyncio.gather(*(box.write_file(f"f{len(each)}", each) for each in contents))
        assert await asyncio.gather(*(box.read_file(f"f{len(each)}") for each in contents)) == contents
        assert len(os.listdir("/proc/self/fd")) <= before  # noqa: PTH208


async def test_cancelled_writes_leave_the_file_as_it_was_whether_begun_or_queued():
    reading, release = threading.Event(), threading.Event()

    class Stalling(io.BytesIO):
        def read1(self, size=-1):
            if self.tell():
                reading.set()
                release.wait(TIMEOUT)
            return super().read1(size)

    async with pinfold.AsyncSandbox() as box:
        await box.write_file("file", "old")
        writes = [asyncio.create_task(box.write_file("file", Stalling(b"new"))) for _ in range(100)]
        assert await asyncio.to_thread(reading.wait, TIMEOUT)
        for write in writes:
            write.cancel()
        await asyncio.wait(writes)
        release.set()
        assert await box.read_file("file") == b"old"


def test_a_file_that_is_being_sent_may_itself_read_through_the_client(box):
    class Copy:
        def __init__(self):
            self.offset = 0

        def read(self, size):
            chunk = box.read_file("source", offset=self.offset, max_bytes=size)
            self.offset += len(chunk)
            return chunk

    box.write_file("source", "copied")
    with ThreadPoolExecutor(100) as pool:
        list(pool.map(lambda number: box.write_file(f"copy{number}", Copy()), range(100)))
    assert box.exec("cat copy*").stdout.text == "copied" * 100


async def test_a_write_is_confirmed_piece_by_piece_while_it_is_sent(twins, folder):
    answers = []
    data = os.urandom(2 << 20)
    with Daemon(
        folder, '[profiles.careful]\ncallers = ["$self"]\nexecute = "allow"\nwrites = "confirm"'
    ) as daemon:
        client = await twins.client(socket=daemon.socket)
        box = await twins.sandbox(
            client, on_approval=lambda asked: asked.method != "file.write" or answers.pop()
        )
        answers += [True] * 4
        await box.write_file("file", data)
        assert answers == []
        answers += [False, True]
        with pytest.raises(pinfold.UserRejectedError):
            await box.write_file("file", bytes(8 << 20))
        assert await box.read_file("file") == data


def test_a_transfer_with_no_descriptor_left_says_so_and_the_next_one_works(box):
    box.write_file("file", "old")
    source = f"""
        import resource, pinfold
        box = pinfold.Sandbox.attach({box.id!r})
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            box.write_file("file", "new")
        except pinfold.Error as error:
            print(error.os_error)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        print(box.read_file("file").decode())
    """
    assert output_of(python_argv(source)).split() == ["EMFILE", "old"]


def test_a_second_home_is_writable_and_goes_with_a_fork():
    with pinfold.Sandbox(second_home="/home/user", cwd="/home/user") as box:
        assert box.exec("echo kept >note && pwd -P").stdout.text == "/home/user\n"
        with box.fork() as fork:
            assert fork.read_file("/home/user/note") == b"kept\n"
    assert not pinfold.run("test -e /home/user").ok


@pytest.mark.parametrize("path", ["/etc", "/home/", "/home/..", "/home/a/b", "home/a"])
def test_a_second_home_is_straight_below_home(path):
    with pytest.raises(pinfold.InvalidRequestError, match="second_home"):
        pinfold.Sandbox(second_home=path)
