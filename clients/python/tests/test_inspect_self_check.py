"""Inspect's own suite for sandbox providers, whole, on both back ends."""

import pytest
from inspect_ai.util._sandbox.self_check import *  # noqa: F403
from support import IMAGE, WITH_OTHER_USERS, Daemon, need_image, need_root, short_folder

import pinfold
from pinfold.adapters.inspect_ai import PinfoldSandboxEnvironment


@pytest.fixture(scope="module", params=["namespace", "docker"])
def lasting(request):
    need_root()
    need_image(request.param)
    with (
        short_folder() as folder,
        Daemon(folder, WITH_OTHER_USERS) as daemon,
        pinfold.Client(socket=daemon.socket) as client,
        pinfold.Sandbox(client=client, backend=request.param, image=IMAGE) as box,
    ):
        yield daemon.socket, box.id


@pytest.fixture
async def sandbox_env(lasting):
    socket, id = lasting
    async with pinfold.AsyncClient(socket=socket) as client:
        yield PinfoldSandboxEnvironment(await pinfold.AsyncSandbox.attach(id, client=client))
