import asyncio
import io
import json
import os
import threading

import pytest
from support import TIMEOUT, wait_until

import pinfold


@pytest.fixture
async def box():
    async with pinfold.AsyncClient() as client, pinfold.AsyncSandbox(client=client) as box:
        yield box


async def until_sleeping(box, wanted):
    while (await box.exec(["pgrep", "-x", "sleep"])).ok != wanted:
        await asyncio.sleep(0.01)


def test_both_kinds_of_class_have_the_same_methods():
    for name in ("Client", "Sandbox", "Execution"):
        blocking, other = (
            {each for each in dir(getattr(pinfold, kind + name)) if each[0] != "_"} for kind in ("", "Async")
        )
        assert blocking == other


async def test_many_commands_get_their_own_results():
    results = await asyncio.gather(*(pinfold.run_async(f"echo {number}") for number in range(100)))
    assert [int(result.stdout.text) for result in results] == list(range(100))


def test_a_client_serves_one_loop_after_another():
    client = pinfold.AsyncClient()
    assert [asyncio.run(client.exec("true")).ok for _ in range(2)] == [True, True]
    asyncio.run(client.close())


async def test_large_data_goes_both_ways(box):
    data = os.urandom(3 << 20)
    await box.write_file("sent", io.BytesIO(data))
    (await box.exec("cmp - sent", stdin=data)).check()
    assert await box.read_file("sent") == data


@pytest.mark.parametrize("how", ["exec", "wait", "codeact"])
async def test_cancelling_a_task_cancels_its_command(box, how):
    reply = json.dumps({"type": "code", "language": "python", "code": "import os; os.system('sleep 600')"})
    if how == "exec":
        task = asyncio.create_task(box.exec("sleep 600", timeout_seconds=600))
    elif how == "wait":
        task = asyncio.create_task((await box.start("sleep 600", timeout_seconds=600)).wait())
    else:
        task = asyncio.create_task(box.codeact("Sleep.", lambda _: reply, command_timeout_seconds=600))
    await asyncio.wait_for(until_sleeping(box, True), TIMEOUT)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await asyncio.wait_for(until_sleeping(box, False), TIMEOUT)


async def test_a_sandbox_that_is_made_as_its_task_is_cancelled_is_closed(client):
    def made():
        return [info for info in client.list_sandboxes() if info.labels == {"made": "late"}]

    task = asyncio.ensure_future(pinfold.AsyncSandbox(labels={"made": "late"}))
    await asyncio.sleep(0)
    wait_until(made)  # This holds up the loop, so the task cannot have seen the reply.
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    wait_until(lambda: not made())


async def test_many_sandboxes_that_are_cancelled_together_on_a_busy_loop_are_all_closed(client):
    def made():
        return [info for info in client.list_sandboxes() if info.labels == {"made": "together"}]

    async with pinfold.AsyncClient() as maker:
        boxes = [pinfold.AsyncSandbox(client=maker, labels={"made": "together"}) for _ in range(8)]
        tasks = [asyncio.ensure_future(box) for box in boxes]
        await asyncio.sleep(0)
        # This holds up the loop, so every reply comes and no task sees its own.
        wait_until(lambda: not maker._session.connection.link()._calls)
        assert len(made()) == len(tasks)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    assert made() == []


async def test_handles_that_are_borrowed_as_their_tasks_are_cancelled_are_closed(client):
    async with pinfold.AsyncSandbox() as box:
        async with pinfold.AsyncClient() as borrower:
            lender = await pinfold.AsyncSandbox.attach(box.id, client=borrower)
            link = borrower._session.connection.link()
            with link._lock:  # The replies must wait until the calls have been noted.
                tasks = [asyncio.create_task(lender.borrow()) for _ in range(8)]
                await asyncio.sleep(0)
                calls = list(link._calls.values())
            wait_until(lambda: not link._calls)
            handles = [call.reply["result"]["sandbox"] for call in calls]
            assert len(handles) == len(tasks)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        for handle in handles:
            with pytest.raises(pinfold.NotFoundError):
                pinfold.Sandbox.attach(handle, client=client).exec("true")
        assert (await box.exec("true")).ok


async def test_a_sandbox_must_be_awaited_before_it_is_used():
    box = pinfold.AsyncSandbox()
    with pytest.raises(pinfold.InvalidRequestError, match="async with"):
        await box.exec("true")
    assert (await (await box).exec("true")).ok
    await box.close()


async def test_callbacks_and_async_tools_run_on_the_loop_and_plain_tools_off_it(box):
    threads = {}

    async def on_output(_):
        threads["callback"] = threading.current_thread()

    async def gentle():
        threads["async"] = threading.current_thread()

    def plain():
        threads["plain"] = threading.current_thread()

    (await box.exec(code="gentle(); plain(); print()", tools=[gentle, plain], on_output=on_output)).check()
    assert threads["callback"] is threads["async"] is threading.current_thread()
    assert threads["plain"] is not threading.current_thread()


async def test_a_tool_that_is_still_running_is_cancelled_with_its_command(box):
    called, cancelled = asyncio.Event(), asyncio.Event()

    async def stall():
        called.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async with await box.start(code="stall()", tools=[stall]) as execution:
        await asyncio.wait_for(called.wait(), TIMEOUT)
    await asyncio.wait_for(cancelled.wait(), TIMEOUT)
    assert (await execution.wait()).status == "cancelled"


async def test_an_approval_may_be_awaited():
    async def approve(question):
        return question.command == "true"

    assert (await pinfold.run_async("true", backend="native", on_approval=approve)).ok
    with pytest.raises(pinfold.UserRejectedError):
        await pinfold.run_async("false", backend="native", on_approval=approve)
