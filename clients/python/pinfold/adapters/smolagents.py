"""An executor for smolagents: `CodeAgent(..., executor=PinfoldExecutor(sandbox))`."""

from __future__ import annotations

import base64
import pickle
import uuid
from contextlib import suppress
from importlib import resources
from typing import Any

from smolagents.local_python_executor import CodeOutput, InterpreterError, PythonExecutor
from smolagents.utils import truncate_content

from .._blocking import Sandbox
from .._errors import Error
from .._records import ExecResult
from .._tools import Tool

__all__ = ["PinfoldExecutor"]

_GUEST = resources.files(__package__).joinpath("_smolagents_guest.py").read_text(encoding="utf-8")
_RESTARTED = "[The interpreter was restarted, so the variables of earlier steps are gone.]\n"


class PinfoldExecutor(PythonExecutor):
    """Runs the agent's code in one lasting interpreter, and its tools on the host.

    Variables go in by pickle. Only JSON comes out, as the sandbox is not trusted. The sandbox stays the
    caller's to close.
    """

    def __init__(self, sandbox: Sandbox, *, interpreter: str | None = None) -> None:
        self.sandbox = sandbox
        self.state = {"_print_outputs": ""}  # Where the agent looks for the logs of a step that failed.
        self._interpreter = interpreter
        self._context = f"smolagents-{uuid.uuid4().hex}"
        self._tools: dict[str, Any] = {}
        self._variables: dict[str, str] = {}
        self._unsent: set[str] = set()
        self._running = False
        self._set_up = False
        self._steps = 0

    def send_tools(self, tools: dict[str, Any]) -> None:
        self._tools = dict(tools)
        self._set_up = False

    def send_variables(self, variables: dict[str, Any]) -> None:
        for name, value in variables.items():
            self._variables[name] = base64.b64encode(pickle.dumps({name: value}, protocol=4)).decode()
        self._unsent.update(variables)
        self._set_up = False

    def __call__(self, code_action: str) -> CodeOutput:
        self.state["_print_outputs"] = ""
        self._steps += 1
        # The guard leaves the step undone in an interpreter that is new since the last one.
        code = f"if '__pinfold__' in globals(): return __pinfold__['step']({code_action!r}, {self._steps})"
        if not self._set_up:
            self._send_set_up()
        result = self._run(code)
        if result.ok and result.context and result.context.fresh:
            self._send_set_up()
            result = self._run(code)
        outcome = result.result if isinstance(result.result, dict) else {}
        if "answer" in outcome:
            answer = self._tools["final_answer"](**outcome["answer"])
            return CodeOutput(output=answer, logs=self.state["_print_outputs"], is_final_answer=True)
        if "output" not in outcome:
            cause = outcome.get("error") or result.result_error or result.body.partition("\n")[0]
            raise InterpreterError(truncate_content(str(cause)))
        return CodeOutput(output=outcome["output"], logs=self.state["_print_outputs"], is_final_answer=False)

    def cleanup(self) -> None:
        """Ends the interpreter, of which a sandbox may have only so many."""
        if self._running:
            with suppress(Error):  # The sandbox may have gone first, and taken it along.
                self._run("import os; os._exit(0)")
        self._running = self._set_up = False

    def _send_set_up(self) -> None:
        was_running, self._running = self._running, True
        install = f"exec(compile({_GUEST!r}, '<pinfold>', 'exec'), __pinfold__)"
        result = self._run_or_raise(
            f"if '__pinfold__' not in globals(): __pinfold__ = {{}}; {install}; return True"
        )
        if result.result:
            self._unsent = set(self._variables)
            self.state["_print_outputs"] += _RESTARTED if was_running else ""
        signatures = {name: list(tool.inputs) for name, tool in self._tools.items()}
        variables = [self._variables[name] for name in self._unsent]
        self._run_or_raise(f"__pinfold__['set_up']({signatures!r}, {variables!r})")
        self._unsent.clear()
        self._set_up = True

    def _run_or_raise(self, code: str) -> ExecResult:
        result = self._run(code)
        if not result.ok:
            self.state["_print_outputs"] = ""
            raised = result.exception if result.status == "exited" else None
            cause = f"{raised.type}: {raised.message}" if raised else result.body
            raise InterpreterError(f"The sandbox's interpreter could not be set up: {cause}")
        return result

    def _run(self, code: str) -> ExecResult:
        # A tool checks its own arguments: smolagents' types, such as "any", are not JSON Schema's.
        tools = [
            Tool(tool, name=name, description="", input_schema={"type": "object"})
            for name, tool in self._tools.items()
            if name != "final_answer"
        ]
        result = self.sandbox.exec(
            code=code,
            context=self._context,
            interpreter=self._interpreter,
            tools=tools,
            merge_streams=True,
            outputs=False,
            capture={"head_bytes": 20_000, "tail_bytes": 20_000},
        )
        self.state["_print_outputs"] += result.stdout.text
        return result
