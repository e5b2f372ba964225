import asyncio
import hashlib
import io
import os

import pytest
from support import TIMEOUT, output_of, python_argv, wait_until

import pinfold


async def test_it_outlives_its_connection_and_another_takes_it_up(twins):
    first, second = await twins.client(), await twins.client()
    box = await twins.sandbox(first)
    started = await box.detach("cat; echo done >&2; exit 3", stdin_open=True)
    assert await started.write_stdin("one ")
    await first.close()
    job = await second.attach(started.id)
    assert await job.write_stdin(b"two")
    await job.close_stdin()
    result = await job.wait()
    assert (result.id, result.exit_code, result.stdout.text) == (started.id, 3, "one two")
    assert (await job.read(stream="stderr")).text == "done\n"
    assert not await job.write_stdin("late")
    await second.kill(box.id)


async def test_a_read_goes_by_offset_and_can_wait(twins):
    job = await (await twins.sandbox()).detach("cat", stdin_open=True)
    assert (await job.read(wait_seconds=0.01)).data == b""
    await job.write_stdin(b"ab\xff")
    chunk = await job.read(exact_bytes=True, wait_seconds=TIMEOUT)
    assert (chunk.data, chunk.offset, chunk.next_offset, chunk.eof) == (b"ab\xff", 0, 3, False)
    await job.write_stdin("\x1b[1mbold")
    assert (await job.read(offset=3, plain_text=True, wait_seconds=TIMEOUT)).text == "bold"
    await job.close_stdin()
    assert (await job.read(offset=11, wait_seconds=TIMEOUT)).eof


async def test_following_gives_each_piece_as_it_comes_and_ends_with_the_command(twins):
    job = await (await twins.sandbox()).detach("cat", stdin_open=True)
    await job.write_stdin("1")
    seen = []
    async for chunk in job.follow():
        seen.append(chunk.text)
        await (job.write_stdin(str(len(seen) + 1)) if len(seen) < 3 else job.close_stdin())
    assert seen == ["1", "2", "3"]
    assert [chunk.text async for chunk in job.follow(offset=1)] == ["23"]


async def test_following_skips_what_is_gone(twins):
    job = await (await twins.sandbox()).detach(f"yes | head -c {4 << 20}")
    await job.wait()
    chunks = [chunk async for chunk in job.follow()]
    assert chunks[0].offset > 0
    assert chunks[0].offset + sum(len(chunk.data) for chunk in chunks) == 4 << 20


async def test_only_a_cancel_ends_it(twins):
    job = await (await twins.sandbox()).detach("echo up; sleep 600", timeout_seconds=600)
    async for _ in job.follow():
        break
    assert await job.wait(0) is None
    assert await job.wait(wait_seconds=0.01) is None
    await job.cancel()
    assert (await job.wait(TIMEOUT)).status == "cancelled"


async def test_its_stdin_goes_whole_with_the_request(twins):
    box, data = await twins.sandbox(), os.urandom(2 << 20)
    job = await box.detach("until test -e go; do sleep 0.05; done; sha256sum", stdin=io.BytesIO(data))
    await box.write_file("go", "")
    assert (await job.wait()).stdout.text.split()[0] == hashlib.sha256(data).hexdigest()
    with pytest.raises(pinfold.TooLargeError, match="write_stdin"):
        await box.detach("cat", stdin=bytes(13 << 20))


async def test_a_mistake_is_refused(twins):
    box = await twins.sandbox()
    with pytest.raises(pinfold.InvalidRequestError, match="live output"):
        await box.detach("true", on_output=print)
    with pytest.raises(pinfold.InvalidRequestError, match="detach"):
        await box.exec("true", detach=True)
    with pytest.raises(pinfold.NotFoundError):
        await (await (await twins.client()).attach("absent")).wait()
    assert (await (await box.detach(["no-such-program"])).wait()).os_error == "ENOENT"


@pytest.mark.parametrize("call", ["wait", "read"])
async def test_a_cancelled_task_leaves_it_running(call):
    async with pinfold.AsyncSandbox() as box:
        job = await box.detach("cat", stdin_open=True)
        task = asyncio.create_task(getattr(job, call)(wait_seconds=600))
        await asyncio.sleep(0)
        assert await job.wait(0) is None  # The daemon has the task's call by now.
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await job.write_stdin("alive")
        await job.close_stdin()
        assert (await job.wait()).check().stdout.text == "alive"


@pytest.mark.parametrize("call", ["job.wait()", "list(job.follow())"])
def test_ctrl_c_leaves_it_running(box, call):
    job = box.detach("cat", stdin_open=True)
    source = f"""
        import os, signal, threading, time, pinfold
        signal.signal(signal.SIGINT, signal.default_int_handler)
        client = pinfold.Client()
        job = client.attach({job.id!r})

        def interrupt():
            while not client._inner._session.connection.link()._calls:
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)

        try:
            threading.Thread(target=interrupt).start()
            {call}
        except KeyboardInterrupt:
            job.write_stdin("alive")
    """
    output_of(python_argv(source))
    job.close_stdin()
    assert job.wait().check().stdout.text == "alive"


async def test_a_command_whose_id_nobody_got_is_cancelled(client):
    def running():
        return [each["id"] for each in client.status()["commands"] if each["state"] == "running"]

    async with pinfold.AsyncSandbox() as box:
        task = asyncio.create_task(box.detach("sleep 600", timeout_seconds=600))
        await asyncio.sleep(0)
        # This holds up the loop, so the reply comes and the task does not see it.
        wait_until(lambda: not box._session.connection.link()._calls)
        [id] = running()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert client.attach(id).wait(TIMEOUT).status == "cancelled"
