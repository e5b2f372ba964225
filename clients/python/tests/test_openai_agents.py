from agents import Agent, Runner, ShellTool
from agents.testing import ScriptedModel, assistant_message
from openai.types.responses import ResponseFunctionShellToolCall

import pinfold
from pinfold.adapters.openai_agents import PinfoldShellExecutor


async def what_the_model_sees(box, *commands, **action):
    call = ResponseFunctionShellToolCall(
        type="shell_call",
        id="item",
        call_id="call",
        status="completed",
        action={"commands": commands, **action},
    )
    model = ScriptedModel([[call], [assistant_message("Done.")]])
    await Runner.run(
        Agent("worker", model=model, tools=[ShellTool(executor=PinfoldShellExecutor(box))]), "Go."
    )
    return model.last_call.input[-1]["output"]


async def test_commands_run_in_turn_past_a_failure(box):
    seen = await what_the_model_sees(box, "hostname >name; echo oops >&2; exit 3", "cat name", "kill $$")
    assert [(each["stdout"], each["stderr"], each["outcome"]["exit_code"]) for each in seen] == [
        ("", "oops\n", 3),
        ("pinfold\n", "", 0),
        ("", "", 143),
    ]


async def test_commands_are_read_by_bash(box):
    [seen] = await what_the_model_sees(box, "false &>/dev/null && echo PASSED")
    assert (seen["stdout"], seen["outcome"]["exit_code"]) == ("", 1)


async def test_a_timeout_ends_the_call(box):
    [seen] = await what_the_model_sees(box, "sleep 600", "touch after", timeout_ms=100)
    assert seen["outcome"] == {"type": "timeout"}
    assert not box.exec("ls after").ok


async def test_output_is_capped_as_the_model_asks(box):
    [seen] = await what_the_model_sees(box, "seq 1000", max_output_length=4)
    assert seen["stdout"] == "1\n2\n"


async def test_the_model_is_told_why_a_command_is_denied(guided_box):
    denied, allowed = await what_the_model_sees(guided_box, "git push", "git version")
    assert (denied["outcome"]["exit_code"], allowed["outcome"]["exit_code"]) == (125, 0)
    assert "pull request" in denied["stderr"]


async def test_the_model_is_told_what_the_network_refused_if_the_command_failed(listeners):
    listed, other = listeners
    async with pinfold.AsyncSandbox(network={"allow": [listed]}) as box:
        failed, passed = await what_the_model_sees(box, f"curl -fs {other}", f"curl -fs {other} {listed}")
    assert failed["stderr"].startswith(f"Network refused {other}: ")
    assert (passed["stdout"], passed["stderr"]) == ("hello", "")
