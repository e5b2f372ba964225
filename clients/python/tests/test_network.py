import contextlib
import pickle
import socket
import urllib.request

import pytest

import pinfold


async def test_only_what_is_listed_is_reached(twins, listeners):
    listed, other = listeners
    client = await twins.client()
    result = await client.exec(f"curl -fs {listed} && curl -fs {other}", network={"allow": [listed]})
    assert (result.stdout.text, result.ok) == ("hello", False)
    assert (result.enforced.network, result.enforced.allow) == ("allow", [listed])
    [refusal] = pickle.loads(pickle.dumps(result)).network_refusals
    assert isinstance(refusal, pinfold.NetworkRefusal)
    assert f"{refusal.host}:{refusal.port}" == other
    assert refusal.reason in result.body


async def test_a_sandbox_keeps_its_list(twins, listeners):
    box = await twins.sandbox(network={"allow": listeners})
    assert (await box.info()).enforced.allow == list(listeners)
    result = await box.exec(["curl", "-fs", *listeners])
    assert (result.stdout.text, result.network_refusals) == ("hellohello", [])


async def test_there_is_no_list_unless_a_valid_one_is_given(twins):
    client = await twins.client()
    assert (await client.exec("true")).enforced.allow is None
    with pytest.raises(pinfold.InvalidRequestError):
        await client.exec("true", network={"allow": ["not a host"]})


SERVE = "echo served >page; exec python3 -u -m http.server --bind 127.0.0.1 8000"


def test_a_forwarded_port_serves_until_the_with_ends():
    with pinfold.Sandbox() as box:
        with box.forward(8000) as forward:
            next(box.detach(SERVE).follow())
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"{forward.url}/page"
            ) as page:
                assert page.read() == b"served\n"
            idle = socket.create_connection((forward.host, forward.port))
        with idle, contextlib.suppress(ConnectionResetError):
            assert idle.recv(1) == b""
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", forward.port))
        with box.borrow() as handle, pytest.raises(pinfold.PolicyDeniedError):
            handle.forward(8000)


def test_the_network_can_be_taken_away():
    with pinfold.Sandbox(network={"allow": ["example.org"]}) as box:
        assert box.exec("getent hosts example.org").stdout.text.startswith("198.1")
        assert box.set_network("none").enforced.network == "none"
        assert [each.host for each in box.exec("getent hosts example.org").network_refusals] == [
            "example.org"
        ]
