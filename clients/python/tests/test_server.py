"""What a shared daemon holds, and for how long."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support import PROGRAMS, TIMEOUT, Daemon, need_root, output_of, python_argv, wait_until

import pinfold
from pinfold._calls import Session


def ids(client):
    return [info.sandbox for info in client.list_sandboxes()]


async def test_status_shows_what_kill_ends_and_metrics_count_it(twins, folder):
    with Daemon(folder) as daemon:
        client = await twins.client(socket=daemon.socket)
        box = await twins.sandbox(client)
        job = await box.detach("sleep 600", timeout_seconds=600)
        status = await client.status()
        [command] = status["commands"]
        assert (command["id"], command["state"], command["sandbox"]) == (job.id, "running", box.id)
        assert [each["sandbox"] for each in status["sandboxes"]] == [box.id]

        await client.kill(job.id)
        assert (await job.wait()).status == "cancelled"
        counted = 'pinfold_commands_total{backend="namespace",status="cancelled"} 1'
        assert counted in (await client.metrics()).splitlines()

        await client.kill(box.id)
        with pytest.raises(pinfold.NotFoundError):
            await box.exec("true")
        with pytest.raises(pinfold.NotFoundError):
            await client.kill("absent")


async def test_a_sandbox_ends_with_its_connection_only_if_asked(twins, client):
    maker = await twins.client()
    kept, tied = await twins.sandbox(maker), await twins.sandbox(maker, close_on_disconnect=True)
    await maker.close()
    wait_until(lambda: tied.id not in ids(client))
    with pinfold.Sandbox.attach(kept.id) as box:
        assert box.exec("true").ok


def test_a_with_that_cannot_tie_its_sandbox_closes_it(client, monkeypatch):
    box = pinfold.Sandbox(client=client)
    call = Session.call

    async def failing(self, method, **params):
        if method == "sandbox.tie":
            raise pinfold.InvalidRequestError("unknown method")
        return await call(self, method, **params)

    monkeypatch.setattr(Session, "call", failing)
    assert box.id in ids(client)
    with pytest.raises(pinfold.InvalidRequestError), box:
        pass
    assert box.id not in ids(client)


@pytest.mark.parametrize(
    "block",
    [
        "with pinfold.Sandbox() as box",
        "async with await pinfold.AsyncSandbox() as box",
        "async with pinfold.AsyncSandbox() as box",
        "if box := await sample()",
    ],
)
def test_a_killed_program_leaves_only_what_it_meant_to(client, block):
    source = f"""
        import asyncio, os, pinfold

        async def sample():
            from pinfold.adapters.inspect_ai import PinfoldSandboxEnvironment
            return (await PinfoldSandboxEnvironment.sample_init("task", None, {{}}))["default"].sandbox

        async def main():
            with pinfold.Sandbox(close_on_disconnect=False) as kept:
                {block}:
                    print(kept.id, box.id, flush=True)
                    os.kill(os.getpid(), 9)

        asyncio.run(main())
    """
    done = subprocess.run(python_argv(source), stdout=subprocess.PIPE, text=True, timeout=3 * TIMEOUT)
    assert done.returncode == -signal.SIGKILL
    kept, tied = done.stdout.split()
    wait_until(lambda: tied not in ids(client))
    with pinfold.Sandbox.attach(kept) as box:
        assert box.exec("true").ok


def test_a_program_that_dies_of_a_limit_warning_leaves_no_sandbox(folder):
    need_root()
    shutil.copytree(PROGRAMS, folder / "bin")
    shutil.copytree(Path(pinfold.__file__).parent, folder / "pinfold")
    os.chown(folder, 61002, 61002)  # This user has no cgroup, so every sandbox comes with a warning.
    source = """
        import asyncio, pinfold

        async def main():
            made = await asyncio.gather(*(pinfold.AsyncSandbox() for _ in range(8)), return_exceptions=True)
            print(*{type(each).__name__ for each in made})

        asyncio.run(main())
        pinfold.Sandbox()
    """
    daemon = Daemon(folder, programs=folder / "bin", user=61002)
    as_user = {"cwd": folder, "env": {"PINFOLD_SOCKET": str(daemon.socket)}, "user": 61002}
    with daemon:
        argv = ["/usr/bin/python3", "-W", "error", *python_argv(source)[1:]]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=TIMEOUT, **as_user)
        assert done.stdout == "LimitWarning\n"
        assert "LimitWarning: limits." in done.stderr
        assert (
            json.loads(output_of([folder / "bin/pinfold", "status", "--json"], **as_user))["sandboxes"] == []
        )
