"""Functions that stay on the host, and that sandboxed code may call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any


class Tool:
    """A function as a tool. A plain one will do wherever a tool is wanted: this is for changing its defaults.

    The name is the function's, the description its docstring, and the schema comes from its signature. It is
    called with the arguments as keywords, and may be `async`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        input_schema: Mapping[str, Any] | None = None,
    ) -> None:
        import inspect  # It is slow to import, and most programs have no tools.

        from ._schema import innermost, schema_of_function

        inner = innermost(function)
        self.function = function
        self.name: str = name or getattr(inner, "__name__", type(inner).__name__)
        if name is None and not self.name.isidentifier():
            raise TypeError(f"{self.name} needs a name: use pinfold.Tool(function, name=...)")
        self.description = inspect.getdoc(inner) or "" if description is None else description
        self.input_schema = schema_of_function(function) if input_schema is None else dict(input_schema)

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"
