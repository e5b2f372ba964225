"""What LangChain's suite leaves out."""

import asyncio

import pytest
from support import is_sleeping, wait_until

import pinfold
from pinfold.adapters.deepagents import PinfoldBackend


def test_the_model_is_told_of_a_timeout(box):
    response = PinfoldBackend(box).execute("sleep 600", timeout=1)
    assert (response.exit_code, "timed_out" in response.output) == (124, True)
    assert PinfoldBackend(box).execute("echo out; echo error >&2", timeout=0).output == "out\nerror\n"


def test_commands_are_read_by_bash(box):
    assert PinfoldBackend(box).execute("false &>/dev/null && echo PASSED").exit_code == 1


def test_output_and_downloads_are_bounded(box):
    backend = PinfoldBackend(box, max_output_bytes=4, max_file_bytes=4)
    assert not backend.execute("printf abcd | tee /tmp/fits").truncated
    response = backend.execute("printf abcdefghijk | tee /tmp/long")
    assert (response.output, response.truncated) == ("ab\n[... 7 bytes dropped ...]\njk", True)
    fits, long = backend.download_files(["/tmp/fits", "/tmp/long"])
    assert (fits.content, long.content, long.error) == (b"abcd", None, "the file is larger than 4 bytes")


def test_a_denial_is_for_the_model_and_a_closed_sandbox_for_the_program(guided_box):
    backend = PinfoldBackend(guided_box)
    response = backend.execute("git push")
    assert (response.exit_code, "pull request" in response.output) == (125, True)
    guided_box.close()
    with pytest.raises(pinfold.NotFoundError):
        backend.execute("true")


async def test_cancelling_the_task_cancels_the_command(box):
    task = asyncio.create_task(PinfoldBackend(box).aexecute("sleep 600", timeout=600))
    await asyncio.to_thread(wait_until, lambda: is_sleeping(box))
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    wait_until(lambda: not is_sleeping(box))
