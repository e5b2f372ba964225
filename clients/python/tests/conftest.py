import os
import socket
import sys
from contextlib import AsyncExitStack

import pytest
from support import IMAGES, PROGRAMS, ROOT, WITH_A_RULE, Daemon, Twins, short_folder, web_server

import pinfold

# Before any framework is imported, and for the examples too.
os.environ.update(
    ANONYMIZED_TELEMETRY="false",
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    LANGCHAIN_TRACING_V2="false",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OTEL_SDK_DISABLED="true",
    RAY_USAGE_STATS_ENABLED="0",
    PINFOLD_IMAGE_DIR=str(IMAGES),
    PINFOLD_PROGRAM_DIR=str(PROGRAMS),
    PYTHONPATH=str(ROOT / "clients/python"),
)


def refuse_the_network(event, arguments):
    is_connect = event == "socket.connect" and arguments[0].family != socket.AF_UNIX
    if (is_connect or event == "socket.getaddrinfo") and (arguments[1] if is_connect else arguments)[
        0
    ] != "127.0.0.1":
        raise AssertionError(f"a test reached for the network: {arguments}")


# Under offline.py there is none to reach.
if "PINFOLD_TEST_OFFLINE" not in os.environ:
    sys.addaudithook(refuse_the_network)


def fail_a_skip_in_ci(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"CI may not skip: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_a_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_a_skip_in_ci((yield))


@pytest.fixture(scope="session", autouse=True)
def daemon():
    """With the built-in policy. Whatever names no daemon finds this one, and never the machine's."""
    with short_folder() as folder, Daemon(folder) as daemon, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PINFOLD_SOCKET", str(daemon.socket))
        for name in ("PINFOLD_STATE_DIR", "XDG_CACHE_HOME", "XDG_DATA_HOME"):
            patch.setenv(name, str(folder / name.lower()))
        yield daemon


@pytest.fixture
def folder():
    with short_folder() as folder:
        yield folder


@pytest.fixture
def client():
    with pinfold.Client() as client:
        yield client


@pytest.fixture
def box(client):
    with pinfold.Sandbox(client=client) as box:
        yield box


@pytest.fixture(params=["blocking", "asyncio"])
async def twins(request):
    async with AsyncExitStack() as stack:
        yield Twins(request.param, stack)


@pytest.fixture
def listeners():
    """Two web servers on a loopback address that NO_PROXY leaves out, each as HOST:PORT."""
    with web_server() as first, web_server() as second:
        yield first, second


@pytest.fixture
def guided_box(folder):
    """Its policy denies `git push`."""
    with Daemon(folder, WITH_A_RULE) as daemon, pinfold.Client(socket=daemon.socket) as client:
        yield pinfold.Sandbox(client=client)
