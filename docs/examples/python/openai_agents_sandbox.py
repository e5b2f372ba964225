"""An OpenAI Agents SDK `SandboxAgent` that works in Pinfold. The model is a script."""

import asyncio

from agents import RunConfig, Runner, ToolCallOutputItem
from agents.run_config import SandboxRunConfig
from agents.sandbox import Manifest, SandboxAgent
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call

from pinfold.adapters.openai_agents import PinfoldSandboxClient

call = function_call("exec_command", {"cmd": "python3 answer.py"}, call_id="call")
agent = SandboxAgent(
    name="worker",
    model=ScriptedModel([[call], [assistant_message("Done.")]]),
    default_manifest=Manifest(entries={"answer.py": File(content=b"print(6 * 7)")}),
)


async def main() -> None:
    config = RunConfig(sandbox=SandboxRunConfig(client=PinfoldSandboxClient()), tracing_disabled=True)
    result = await Runner.run(agent, "Run answer.py.", run_config=config)
    for item in result.new_items:
        if isinstance(item, ToolCallOutputItem):
            print(item.output)


asyncio.run(main())
