"""Pinfold as other people's software sees it."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from network_rig import PLACE_NAMES, PLACES, network_site_of
from person import USER, Person
from project_site import site_of


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def source():
    return Path(__file__).parents[2]


@pytest.fixture(scope="session")
def build(source):
    return Path(os.environ.get("PINFOLD_BUILD_DIR", source / "build"))


@pytest.fixture(scope="session")
def pinfold(build):
    return str(build / "bin/pinfold")


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory(prefix="pinfold-test-", dir="/var/tmp") as folder:
        (Path(folder) / "workspace").mkdir()
        yield Path(folder)


@pytest.fixture
def ask(pinfold, home):
    """Starts a daemon. Gives a way to run `pinfold` on it."""

    def run(*words):
        return subprocess.run(
            [pinfold, *words], env={"PINFOLD_SOCKET": str(home / "socket")}, capture_output=True, text=True
        )

    with subprocess.Popen(
        [pinfold, "serve", "--socket", home / "socket", "--state-dir", home / "state"]
    ) as daemon:
        while run("status").returncode != 0:
            assert daemon.poll() is None
            time.sleep(0.01)
        yield run
        daemon.terminate()
    assert daemon.returncode == 0


@pytest.fixture(params=[0, USER], ids=["root", "user"])
def person(request, home, build):
    return Person(home, build, request.param)


@pytest.fixture(params=[(0, 0), (USER, USER), (USER, 0)], ids=["root", "user", "user-of-root"])
def site(request, home, build):
    with site_of(home, build, *request.param) as made:
        yield made


@pytest.fixture(params=[0, USER], ids=["root", "user"])
def own_site(request, home, build):
    """For what does not depend on the ids in the files."""
    with site_of(home, build, request.param, request.param) as made:
        yield made


@pytest.fixture
def shared_site(home, build):
    with site_of(home, build, USER, 0) as made:
        yield made


@pytest.fixture(params=PLACES, ids=PLACE_NAMES)
def any_net(request, home, build):
    with network_site_of(home, build, *request.param) as made:
        yield made


@pytest.fixture
def net(home, build):
    """For what the proxy does alike everywhere."""
    with network_site_of(home, build, 0, "namespace") as made:
        yield made
