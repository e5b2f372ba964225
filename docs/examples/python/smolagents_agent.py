"""A smolagents CodeAgent whose code runs in Pinfold, while its tool stays here. The model is a script."""

from typing import Any

from smolagents import ChatMessage, CodeAgent, LogLevel, MessageRole, Model, tool

import pinfold
from pinfold.adapters.smolagents import PinfoldExecutor

STEPS = iter(
    [
        "readings = {city: celsius(city) for city in cities}",
        "import getpass\nfinal_answer(f'{getpass.getuser()} says {max(readings, key=readings.get)}')",
    ]
)


class Script(Model):
    def generate(self, *_: Any, **__: Any) -> ChatMessage:
        return ChatMessage(MessageRole.ASSISTANT, f"<code>\n{next(STEPS)}\n</code>")


def celsius(city: str) -> float:
    """The temperature in a city now.

    Args:
        city: Its name.
    """
    return {"Beijing": 21, "Oslo": 4, "Lima": 25}[city]


with pinfold.Sandbox() as box:
    agent = CodeAgent([tool(celsius)], Script(), executor=PinfoldExecutor(box), verbosity_level=LogLevel.OFF)
    print(agent.run("Which city is warmest?", additional_args={"cities": ["Beijing", "Oslo", "Lima"]}))
