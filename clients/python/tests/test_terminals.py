import signal

import pytest

import pinfold


async def test_a_terminal_has_the_size_given(twins):
    client = await twins.client()
    result = await client.exec("stty size >&2", tty=True, tty_size={"rows": 30, "columns": 100})
    assert result.stdout.text == "30 100\r\n"


@pytest.mark.parametrize("how", ["start", "detach"])
async def test_a_terminal_is_resized_and_typed_at(twins, how):
    box = await twins.sandbox()
    script = 'read word; while test "$(stty size)" = "24 80"; do sleep 0.01; done; echo $word $(stty size)'
    command = await getattr(box, how)(script, tty=True, stdin_open=True)
    assert await command.write_stdin("typed\n")
    await command.resize(rows=50, columns=132)
    assert (await command.wait()).stdout.text == "typed\r\ntyped 50 132\r\n"


@pytest.mark.parametrize("how", ["start", "detach"])
@pytest.mark.parametrize("which", ["USR1", signal.SIGUSR1])
async def test_a_signal_reaches_only_a_running_command(twins, how, which):
    box = await twins.sandbox()
    command = await getattr(box, how)(["cat"], stdin_open=True)
    assert await command.write_stdin("started")
    with pytest.raises(pinfold.InvalidRequestError):
        await command.signal("NO_SUCH")
    assert await command.signal(which) is True
    assert (await command.wait()).signal == signal.SIGUSR1
    assert await command.signal(which) is False
