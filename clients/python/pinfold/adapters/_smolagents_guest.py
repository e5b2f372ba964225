"""The part of the smolagents executor that runs in the sandbox. It is sent as text, and never imported."""

import ast
import base64
import linecache
import pickle
import sys
import traceback
from collections.abc import Callable
from typing import Any

scope = vars(sys.modules["__main__"])
tools: dict[str, Callable[..., object]] = {}
answers: list[dict[str, object]] = []


class FinalAnswer(BaseException):
    """It is not an Exception, so that `except Exception` lets it pass."""


def stub_for(name: str, parameters: list[str]) -> Callable[..., object]:
    def stub(*values: Any, **keywords: object) -> object:
        # A tool of smolagents also takes its keywords as one dict.
        only = values[0] if len(values) == 1 and not keywords else None
        if isinstance(only, dict) and only and all(key in parameters for key in only):
            values, keywords = (), only
        if len(values) > len(parameters):
            raise TypeError(f"{name}() takes {len(parameters)} arguments, but {len(values)} were given")
        arguments = dict(**dict(zip(parameters, values)), **keywords)
        if name != "final_answer":
            return scope["callTool"](name, arguments)
        answers.append(arguments)
        raise FinalAnswer

    stub.__name__ = stub.__qualname__ = name
    return stub


def set_up(signatures: dict[str, list[str]], variables: list[str]) -> None:
    tools.clear()
    tools.update({name: stub_for(name, parameters) for name, parameters in signatures.items()})
    for pickled in variables:
        scope.update(pickle.loads(base64.b64decode(pickled)))


def evaluate(source: str, file: str) -> object:
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    tree = compile(source, file, "exec", ast.PyCF_ONLY_AST)
    assert isinstance(tree, ast.Module)
    last = tree.body[-1] if tree.body else None
    if isinstance(last, ast.Expr):
        tree.body.pop()
    exec(compile(tree, file, "exec"), scope)
    if isinstance(last, ast.Expr):
        return eval(compile(ast.Expression(last.value), file, "eval"), scope)
    # As with smolagents' own interpreter, an assignment has a value.
    if isinstance(last, ast.Assign) and isinstance(last.targets[0], ast.Name):
        return scope.get(last.targets[0].id)
    return None


def step(source: str, number: int) -> dict[str, object]:
    scope.update(tools)  # Each call of Pinfold's lays its own keyword-only stubs.
    answers.clear()
    outcome: dict[str, object] = {}
    try:
        outcome["output"] = evaluate(source, f"<step {number}>")
    except FinalAnswer:
        pass
    except (Exception, SystemExit) as error:
        whole = traceback.TracebackException.from_exception(error)
        whole.stack[:] = [frame for frame in whole.stack if frame.filename not in ("<pinfold>", "/dev/fd/3")]
        outcome["error"] = "".join(whole.format())
    # An answer stands even if a bare `except` caught it.
    return {"answer": answers[0]} if answers else outcome
