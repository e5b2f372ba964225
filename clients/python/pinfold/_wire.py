"""Turns Python values into the protocol's lines."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

from ._errors import InvalidRequestError, TooLargeError

_MAX_LINE_BYTES = 16 << 20


def line_of(message: dict[str, Any]) -> bytes:
    try:
        text = json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False, allow_nan=False, default=_plain)
        line = text.encode() + b"\n"
    except UnicodeEncodeError:
        raise InvalidRequestError("arguments, paths and the environment must be valid UTF-8") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequestError(f"cannot be sent as JSON: {error}") from None
    if len(line) > _MAX_LINE_BYTES:
        raise TooLargeError("the message is larger than a line's 16 MiB")
    return line


def _plain(value: Any) -> object:
    """Only what has one obvious form."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(type(value), "__dataclass_fields__"):
        import dataclasses

        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    for method in ("tolist", "isoformat"):
        if hasattr(type(value), method) and not isinstance(value, memoryview):
            return getattr(value, method)()
    raise TypeError(f"it has no {type(value).__name__}")


def valid_text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
