"""A deep agent whose files and commands are in Pinfold. The model is a script."""

from typing import Any, Self

from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

import pinfold
from pinfold.adapters.deepagents import PinfoldBackend


class Script(GenericFakeChatModel):
    def bind_tools(self, *_: Any, **__: Any) -> Self:
        return self


def call(name: str, **arguments: str) -> AIMessage:
    return AIMessage("", tool_calls=[{"id": name, "name": name, "args": arguments}])


replies = [
    call("write_file", file_path="/workspace/answer.py", content="print(6 * 7)\n"),
    call("execute", command="echo $(whoami) got $(python3 answer.py)"),
    AIMessage("Done."),
]

with pinfold.Sandbox() as box:
    agent = create_deep_agent(Script(messages=iter(replies)), backend=PinfoldBackend(box))
    state = agent.invoke(
        {"messages": [{"role": "user", "content": "Write a program for 6 * 7, and run it."}]}
    )

print(state["messages"][-2].text)
