"""What a client is told when its request is not carried out."""

from __future__ import annotations

import errno
import json
from collections.abc import Collection, Mapping
from http import HTTPStatus
from typing import Any, TypeVar

from .._errors import Error

T = TypeVar("T")

_BY_ERROR_CODE = {
    "INVALID_REQUEST": HTTPStatus.BAD_REQUEST,
    "POLICY_DENIED": HTTPStatus.FORBIDDEN,
    "USER_REJECTED": HTTPStatus.FORBIDDEN,
    "NOT_FOUND": HTTPStatus.NOT_FOUND,
    "BUSY": HTTPStatus.TOO_MANY_REQUESTS,
    "TOO_LARGE": HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
}
_BY_ERRNO = {
    errno.ENOENT: HTTPStatus.NOT_FOUND,
    errno.ENOTDIR: HTTPStatus.BAD_REQUEST,
    errno.EISDIR: HTTPStatus.BAD_REQUEST,
    errno.EACCES: HTTPStatus.FORBIDDEN,
    errno.EROFS: HTTPStatus.FORBIDDEN,
    errno.ENOSPC: HTTPStatus.INSUFFICIENT_STORAGE,
}
_TYPE_NAMES = {
    str: "a string",
    int: "a whole number",
    bool: "true or false",
    dict: "an object",
    list: "a list",
}


class RefusedError(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


def invalid(message: str) -> RefusedError:
    return RefusedError(HTTPStatus.BAD_REQUEST, message)


def not_served(what: str) -> RefusedError:
    return RefusedError(HTTPStatus.NOT_IMPLEMENTED, f"Pinfold's gateway does not serve {what}")


def gone() -> RefusedError:
    """The clients look for the words "was not found"."""
    return RefusedError(
        HTTPStatus.BAD_GATEWAY, "the sandbox was not found: it has ended, is paused or is lost"
    )


def as_refusal(error: Error | RefusedError) -> RefusedError:
    """The rest get 500 and not 503, after which a client would try again what may have run."""
    if isinstance(error, RefusedError):
        return error
    status = _BY_ERRNO.get(error.errno or 0) or _BY_ERROR_CODE.get(error.error_code or "")
    return RefusedError(status or HTTPStatus.INTERNAL_SERVER_ERROR, f"{error.error_code}: {error}")


class Fields:
    """A JSON object from a client. A null counts as left out."""

    def __init__(self, members: Mapping[str, Any]) -> None:
        self.members = {name: value for name, value in members.items() if value is not None}

    @classmethod
    def parse(cls, text: bytes) -> Fields:
        try:
            members = json.loads(text or b"{}")
        except (ValueError, RecursionError):
            raise invalid("the request's body is not JSON") from None
        if not isinstance(members, dict):
            raise invalid("the request's body must be a JSON object")
        return cls(members)

    def optional(self, name: str, kind: type[T]) -> T | None:
        value = self.members.get(name)
        if value is not None and type(value) is not kind:
            raise invalid(f"{name} must be {_TYPE_NAMES[kind]}")
        return value

    def get(self, name: str, default: T) -> T:
        value = self.optional(name, type(default))
        return default if value is None else value

    def count(self, name: str, default: int, least: int, most: int) -> int:
        value = self.get(name, default)
        if not least <= value <= most:
            raise invalid(f"{name} must be from {least} to {most}")
        return value

    def part(self, name: str) -> Fields:
        return Fields(self.optional(name, dict) or {})

    def texts(self, name: str) -> list[str]:
        items: list[str] = self.optional(name, list) or []
        if not all(isinstance(item, str) for item in items):
            raise invalid(f"{name} must be a list of strings")
        return items

    def texts_by_name(self, name: str) -> dict[str, str]:
        pairs: dict[str, str] = self.optional(name, dict) or {}
        if not all(isinstance(value, str) for value in pairs.values()):
            raise invalid(f"the values of {name} must be strings")
        return pairs

    def refuse_all_but(self, served: Collection[str]) -> None:
        """To pass a setting over would be a false success. One that is empty or false asks nothing."""
        for name, value in self.members.items():
            if name not in served and value:
                raise not_served(f"the setting {name[:100]!r}")
