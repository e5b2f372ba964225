"""One call in a fresh sandbox, on the connection that the whole program shares."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._commands import Commands
from ._connection import shared
from ._records import CodeActResult, ExecResult
from ._runner import Blocking, asyncio_runner, drive
from ._session import Session

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._options import CodeActOptions, Command, ExecOptions, Model


def run(command: Command = None, **options: Unpack[ExecOptions]) -> ExecResult:
    """Runs shell text, a list of words, or `code` in a fresh sandbox. The keywords are the protocol's.

    A command that was accepted gives a result, however it ended. A refusal raises `pinfold.Error`.
    """
    return drive(Commands(Session(shared, Blocking())).exec(command, **options))


async def run_async(command: Command = None, **options: Unpack[ExecOptions]) -> ExecResult:
    """As `run`. Cancelling the task cancels the command."""
    return await Commands(Session(shared, asyncio_runner())).exec(command, **options)


def codeact(task: str, model: Model, **options: Unpack[CodeActOptions]) -> CodeActResult:
    """Has `model`, a function from `[{"role", "content"}]` to text, solve a task by writing code."""
    return drive(Commands(Session(shared, Blocking())).codeact(task, model, **options))


async def codeact_async(task: str, model: Model, **options: Unpack[CodeActOptions]) -> CodeActResult:
    """As `codeact`. Cancelling the task cancels the loop."""
    return await Commands(Session(shared, asyncio_runner())).codeact(task, model, **options)
