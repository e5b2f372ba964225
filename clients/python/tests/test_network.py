import pickle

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
