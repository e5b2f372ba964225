"""An OpenAI Agents SDK agent whose shell is in Pinfold. The model is a script."""

import asyncio

from agents import Agent, RunConfig, Runner, ShellTool, ToolCallOutputItem
from agents.testing import ScriptedModel, assistant_message
from openai.types.responses import ResponseFunctionShellToolCall

import pinfold
from pinfold.adapters.openai_agents import PinfoldShellExecutor

shell_call = ResponseFunctionShellToolCall.model_validate(
    {
        "type": "shell_call",
        "id": "item",
        "call_id": "call",
        "status": "completed",
        "action": {"commands": ["echo $((6 * 7)) >answer", "echo $(whoami) got $(cat answer)"]},
    }
)
model = ScriptedModel([[shell_call], [assistant_message("Done.")]])


async def main() -> None:
    async with pinfold.AsyncSandbox() as box:
        agent = Agent("worker", model=model, tools=[ShellTool(executor=PinfoldShellExecutor(box))])
        result = await Runner.run(agent, "Work out 6 * 7.", run_config=RunConfig(tracing_disabled=True))
    for item in result.new_items:
        if isinstance(item, ToolCallOutputItem):
            print(item.output)


asyncio.run(main())
