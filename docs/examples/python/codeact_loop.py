"""CodeAct under asyncio. Any function from messages to text is a model; this one is a script."""

import asyncio
import json

import pinfold

CODE = "max(['Beijing', 'Oslo', 'Lima'], key=lambda city: celsius(city=city))"


async def celsius(city: str) -> float:
    """The temperature in a city now."""
    return {"Beijing": 21, "Oslo": 4, "Lima": 25}[city]


async def model(messages: list[dict[str, str]]) -> str:
    last = messages[-1]["content"]
    if not last.startswith("CODE_RESULT"):
        return json.dumps({"type": "code", "language": "python", "code": CODE})
    return json.dumps({"type": "final", "output": f"{json.loads(last.split()[-1])} is warmest"})


async def main() -> None:
    result = await pinfold.codeact_async(
        "Which is warmest: Beijing, Oslo or Lima?",
        model,
        tools=[celsius],
        react=True,
        command_timeout_seconds=60,
    )
    print(f"{result.status} at step {result.steps}: {result.output}")


asyncio.run(main())
