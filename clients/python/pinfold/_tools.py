"""Functions that stay on the host and that sandboxed code may call, with JSON Schemas for their parameters.

`inspect` is imported where it is used, because it is slow to import and most programs have no tools.
"""

from __future__ import annotations

import functools
import json
import types
import typing
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

_SCALARS = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_UNIONS = (typing.Union, getattr(types, "UnionType", typing.Union))
_MARKS = {getattr(typing, name) for name in ("Required", "NotRequired") if hasattr(typing, name)}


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
        import inspect

        inner = _innermost(function)
        self.function = function
        self.name: str = name or getattr(inner, "__name__", type(inner).__name__)
        if name is None and not self.name.isidentifier():
            raise TypeError(f"{self.name} needs a name: use pinfold.Tool(function, name=...)")
        self.description = inspect.getdoc(inner) or "" if description is None else description
        self.input_schema = _schema_of_function(function) if input_schema is None else dict(input_schema)

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"


def _schema_of_function(function: Callable[..., Any]) -> dict[str, Any]:
    """Raises TypeError for a parameter that JSON cannot fill, as arguments arrive unconverted."""
    import inspect

    schema: dict[str, Any] = {
        "type": "object",
        "properties": {},
        "required": [],
        "additionalProperties": False,
    }
    inner = _innermost(function)
    # What `partial` has bound is the host's choice, and the code must not get to replace it.
    bound = function.keywords if isinstance(function, functools.partial) else {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL or name in bound:
            continue
        try:
            if parameter.kind is parameter.POSITIONAL_ONLY:
                raise TypeError("it cannot be passed by keyword")
            member = _schema_of(_resolved(parameter.annotation, inner), ())
        except (TypeError, NameError) as error:
            raise TypeError(
                f"parameter {name!r} of {getattr(inner, '__name__', inner)} has no schema: {error}; "
                "change it, or give pinfold.Tool an input_schema"
            ) from None
        if parameter.kind is parameter.VAR_KEYWORD:
            schema["additionalProperties"] = member or True
            if bound:
                schema["propertyNames"] = {"not": {"enum": list(bound)}}
            continue
        if parameter.default is parameter.empty:
            schema["required"].append(name)
        else:
            with suppress(TypeError, ValueError):
                member["default"] = json.loads(json.dumps(parameter.default, allow_nan=False))
        schema["properties"][name] = member
    return schema


def _innermost(function: Callable[..., Any]) -> Any:
    import inspect

    while isinstance(function, functools.partial):
        function = function.func
    return inspect.unwrap(function)


def _resolved(annotation: Any, function: Any) -> Any:
    """Annotations are resolved one at a time, so a return type that only checkers know does no harm."""
    import inspect

    if annotation is inspect.Parameter.empty:
        return Any
    scope = getattr(function, "__globals__", None) or getattr(inspect.getmodule(function), "__dict__", {})
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    return typing.get_type_hints(holder, scope, include_extras=True)["it"]


def _schema_of(hint: Any, within: tuple[Any, ...]) -> dict[str, Any]:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint is Any or hint is object:
        return {}
    if hint is None or origin in _SCALARS:
        return {"type": _SCALARS.get(origin, "null")}
    if origin is typing.Annotated:
        texts = [each for each in arguments[1:] if isinstance(each, str)]
        return _schema_of(arguments[0], within) | ({"description": " ".join(texts)} if texts else {})
    if origin in _MARKS:
        return _schema_of(arguments[0], within)
    if origin in _UNIONS:
        return {"anyOf": [_schema_of(each, within) for each in arguments]}
    if origin is typing.Literal and all(type(each) in _SCALARS for each in arguments):
        return {"enum": list(arguments)}
    if origin in (list, Sequence, Iterable, Collection):
        return {"type": "array"} | ({"items": _schema_of(arguments[0], within)} if arguments else {})
    if origin in (dict, Mapping) and not arguments:
        return {"type": "object"}
    if origin in (dict, Mapping) and arguments[0] in (str, Any):
        return {"type": "object", "additionalProperties": _schema_of(arguments[1], within)}
    if hasattr(hint, "__required_keys__"):
        return {"type": "object"} if hint in within else _schema_of_typed_dict(hint, (*within, hint))
    raise TypeError(f"JSON has no {getattr(hint, '__name__', hint)}")


def _schema_of_typed_dict(kind: Any, within: tuple[Any, ...]) -> dict[str, Any]:
    hints = typing.get_type_hints(kind, include_extras=True)

    def is_required(name: str) -> bool:
        # The class cannot see these marks in annotations that are strings.
        mark = typing.get_origin(hints[name])
        return bool(mark._name == "Required") if mark in _MARKS else name in kind.__required_keys__

    return {
        "type": "object",
        "properties": {name: _schema_of(hint, within) for name, hint in hints.items()},
        "required": list(filter(is_required, hints)),
        "additionalProperties": False,
    }
