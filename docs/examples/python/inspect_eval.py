"""An Inspect AI evaluation whose bash tool runs in Pinfold. The model is a script."""

import tempfile

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessage, ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import SandboxEnvironmentSpec

from pinfold.adapters.inspect_ai import PinfoldConfig


def script(messages: list[ChatMessage], *_: object) -> ModelOutput:
    if messages[-1].role == "tool":
        output = ModelOutput.from_content("script", messages[-1].text)
    else:
        output = ModelOutput.for_tool_call(
            "script", "bash", {"command": "echo $(whoami) found $(cat flag.txt)"}
        )
    output.usage = ModelUsage()  # Or Inspect would fetch a tokenizer to count with.
    return output


task = Task(
    dataset=[Sample("What is in flag.txt?", target="heron", files={"flag.txt": "heron"})],
    solver=[use_tools(bash(timeout=60)), generate()],
    scorer=includes(),
    sandbox=SandboxEnvironmentSpec("pinfold", PinfoldConfig(labels={"agent": "example"})),
)

with tempfile.TemporaryDirectory() as logs:
    [log] = eval(task, model=get_model("mockllm/model", custom_outputs=script), log_dir=logs, display="none")
    assert log.results and log.samples, log.error
    print(log.samples[0].output.completion.strip())
    print("accuracy", log.results.scores[0].metrics["accuracy"].value)
