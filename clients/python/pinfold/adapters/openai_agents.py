"""For the OpenAI Agents SDK.

A `SandboxAgent` takes `SandboxRunConfig(client=PinfoldSandboxClient())`, and a plain agent takes
`ShellTool(executor=PinfoldShellExecutor(sandbox))`.
"""

from __future__ import annotations

from agents import ShellCallOutcome, ShellCommandOutput, ShellCommandRequest, ShellResult

from .._blocking import Sandbox
from .._client import AsyncSandbox
from .._errors import Error
from ._openai_sandbox import PinfoldSandboxClient, PinfoldSandboxClientOptions
from ._openai_session import PinfoldSandboxSession, PinfoldSandboxSessionState
from ._shared import REFUSED, exit_code_of, for_asyncio, is_for_the_model, with_ending

__all__ = [
    "PinfoldSandboxClient",
    "PinfoldSandboxClientOptions",
    "PinfoldSandboxSession",
    "PinfoldSandboxSessionState",
    "PinfoldShellExecutor",
]


class PinfoldShellExecutor:
    """Runs a call's commands in turn, until one times out. The sandbox stays the caller's to close."""

    def __init__(self, sandbox: Sandbox | AsyncSandbox) -> None:
        self.sandbox = sandbox

    async def __call__(self, request: ShellCommandRequest) -> ShellResult:
        action = request.data.action
        outputs = []
        for command in action.commands:
            outputs.append(await self._run(command, action.timeout_ms, request.data.call_id))
            if outputs[-1].status == "timeout":
                break
        return ShellResult(outputs, action.max_output_length)

    async def _run(self, command: str, timeout_ms: int | None, call_id: str) -> ShellCommandOutput:
        try:
            result = await for_asyncio(self.sandbox).exec(
                command,
                shell="auto",
                timeout_seconds=timeout_ms / 1000 if timeout_ms else None,
                labels={"call": call_id},
            )
        except Error as error:
            if not is_for_the_model(error):
                raise
            return ShellCommandOutput("", f"pinfold: {error}\n", ShellCallOutcome("exit", REFUSED), command)
        timed_out = result.status == "timed_out"
        outcome = ShellCallOutcome("timeout") if timed_out else ShellCallOutcome("exit", exit_code_of(result))
        return ShellCommandOutput(
            result.stdout.text, with_ending(result.stderr.text, result), outcome, command
        )
