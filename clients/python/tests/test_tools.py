from __future__ import annotations

import asyncio
import dataclasses
import datetime
import functools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, Literal, Optional, TypedDict

import pytest
from support import TIMEOUT

import pinfold


class Place(TypedDict):
    city: str
    near: list[Place]


def add(first: int, second: int = 1) -> int:
    """Adds two numbers."""
    return first + second


def code_reply(code):
    return json.dumps({"type": "code", "language": "python", "code": code})


def test_a_signature_becomes_a_schema():
    def forecast(
        place: Place,
        days: Annotated[int, "From today."],
        unit: Literal["C", "F"] = "C",
        *,
        weights: Optional[dict[str, float]] = None,  # noqa: UP045 - It is evaluated, on 3.9 too.
        anything=object,
        **rest: bool,
    ) -> OnlyForCheckers:  # noqa: F821
        """The weather to come."""

    tool = pinfold.Tool(forecast)
    assert (tool.name, tool.description) == ("forecast", "The weather to come.")
    assert tool.input_schema == {
        "type": "object",
        "properties": {
            "place": {
                "type": "object",
                "properties": {
                    "city": {"type": "string"},
                    "near": {"type": "array", "items": {"type": "object"}},
                },
                "required": ["city", "near"],
                "additionalProperties": False,
            },
            "days": {"type": "integer", "description": "From today."},
            "unit": {"enum": ["C", "F"], "default": "C"},
            "weights": {
                "anyOf": [{"type": "object", "additionalProperties": {"type": "number"}}, {"type": "null"}],
                "default": None,
            },
            "anything": {},
        },
        "required": ["place", "days"],
        "additionalProperties": {"type": "boolean"},
    }


def test_a_function_that_json_cannot_call_needs_a_name_or_schema_of_its_own():
    def remove(path: Path): ...

    with pytest.raises(TypeError, match="'path' of remove"):
        pinfold.Tool(remove)
    with pytest.raises(TypeError, match="needs a name"):
        pinfold.Tool(lambda: 1)
    assert pinfold.Tool(remove, input_schema={"type": "object"}).name == "remove"


def test_the_schema_is_enforced_before_the_function_is_called(client):
    assert client.exec(code="return add(first=41)", tools=[add]).result == 42
    refused = client.exec(code="add(first='4', second='2')", tools=[add]).exception
    assert refused.type == "ToolError"


def test_code_cannot_replace_what_partial_has_bound(client):
    def whose(owner: str, **rest: Any):
        return owner

    tools = [functools.partial(whose, owner="ann"), functools.partial(add, second=2)]
    assert client.exec(code="return whose(other=1), add(first=1)", tools=tools).result == ["ann", 3]
    for code in ("whose(owner='bob')", "add(first=1, second=5)"):
        assert client.exec(code=code, tools=tools).exception.type == "ToolError"


def test_a_tool_may_be_async_use_the_client_and_return_a_dataclass(client):
    @dataclasses.dataclass
    class Found:
        text: str
        day: datetime.date

    async def look():
        return Found(client.exec("printf inner").stdout.text, datetime.date(2001, 2, 3))

    result = client.exec(code="return await look()", language="javascript", tools=[look])
    assert result.result == {"text": "inner", "day": "2001-02-03"}


@pytest.mark.parametrize(
    ("function", "cause"),
    [(lambda: {}["key"], "KeyError: 'key'"), (lambda: {1}, "no set"), (lambda: "x" * (17 << 20), "16 MiB")],
)
def test_a_tools_failure_is_raised_in_the_code(client, function, cause):
    raised = client.exec(code="fail()", tools=[pinfold.Tool(function, name="fail")]).exception
    assert raised.type == "ToolError"
    assert cause in raised.message


# The daemon runs this many for one connection. The tools wait until that many runs hold every turn.
TURNS = 64
MANY_RUNS = {"code": "return nested()", "timeout_seconds": 3 * TIMEOUT}


@pytest.mark.parametrize("runs", [64, 150])
def test_parallel_runs_whose_tool_uses_the_same_client_do_not_wait_on_each_other(client, runs):
    called, all_called = [], threading.Event()

    def nested():
        called.append(True)
        if len(called) >= TURNS:
            all_called.set()
        assert all_called.wait(TIMEOUT)
        return client.exec("printf inner").stdout.text

    with ThreadPoolExecutor(runs) as pool:
        results = list(pool.map(lambda _: client.exec(**MANY_RUNS, tools=[nested]), range(runs)))
    assert [result.check().result for result in results] == ["inner"] * runs


@pytest.mark.parametrize("runs", [64, 150])
@pytest.mark.parametrize("kind", ["plain", "async"])
async def test_parallel_tasks_whose_tool_uses_the_same_client_do_not_wait_on_each_other(kind, runs):
    loop = asyncio.get_running_loop()
    called, all_called = [], asyncio.Event()

    async def on_the_loop():
        called.append(True)
        if len(called) >= TURNS:
            all_called.set()
        await asyncio.wait_for(all_called.wait(), TIMEOUT)
        return (await client.exec("printf inner")).stdout.text

    def on_a_thread():
        return asyncio.run_coroutine_threadsafe(on_the_loop(), loop).result()

    tool = pinfold.Tool(on_the_loop if kind == "async" else on_a_thread, name="nested")
    async with pinfold.AsyncClient() as client:
        results = await asyncio.gather(*(client.exec(**MANY_RUNS, tools=[tool]) for _ in range(runs)))
    assert [result.check().result for result in results] == ["inner"] * runs


async def test_every_tool_call_in_flight_gets_a_thread(twins):
    barrier = threading.Barrier(300, timeout=TIMEOUT)
    tools = [pinfold.Tool(lambda: barrier.wait(), name="meet")]
    code = "return Promise.all(Array.from({length: 60}, () => meet()))"
    client = await twins.client()
    executions = [await client.start(code=code, language="js", tools=tools) for _ in range(5)]
    numbers = [number for each in executions for number in (await each.wait()).check().result]
    assert sorted(numbers) == list(range(300))


def test_codeact_feeds_errors_back_to_any_callable():
    received = []
    events = []

    def model(messages):
        received.append(messages)
        return code_reply("1 / 0" if len(received) == 1 else "add(first=40, second=2)")

    result = pinfold.codeact(
        "Add.", model, tools=[add], on_event=events.append, command_timeout_seconds=TIMEOUT
    )
    assert (result.status, result.result, result.steps) == ("completed", 42, 2)
    assert "Adds two numbers." in received[0][0]["content"]
    assert "ZeroDivisionError" in received[1][-1]["content"]
    assert [event.execution.ok for event in events if event.type == "step.end"] == [False, True]


def test_codeact_uses_a_sandboxs_files(box):
    box.write_file("number", "42")
    result = box.codeact(
        "Read.", lambda _: code_reply("open('number').read()"), command_timeout_seconds=TIMEOUT
    )
    assert result.output == "42"


@pytest.mark.parametrize(
    ("model", "cause"), [(lambda _: 1 / 0, "ZeroDivisionError"), (lambda _: None, "text")]
)
def test_a_models_failure_is_a_status(client, model, cause):
    result = client.codeact("Fail.", model)
    assert result.status == "model_failed"
    assert cause in result.error
