"""Turns E2B's network settings into an allow-list. The key's profile then decides whether it may be had."""

from __future__ import annotations

import re
from http import HTTPStatus

from ._refusals import Fields, RefusedError, not_served

_EVERYWHERE = ("0.0.0.0/0", "::/0")
# Its last label starts with a letter, as that of no address does.
_HOST_NAME = re.compile(r"(\*|([\w*-]+\.)+[^\W\d][\w-]*\.?)(:\d+)?")


def allow_list(settings: Fields, internet: bool | None, *, has_ceilings: bool) -> list[str] | None:
    """Returns None if the settings say nothing. An empty list is no network."""
    denied = settings.texts("denyOut")
    if any(each not in _EVERYWHERE for each in denied):
        raise not_served("a denyOut other than all traffic: list what is allowed in allowOut")
    allowed = [
        "*" if each in _EVERYWHERE else each.removesuffix("/32") for each in settings.texts("allowOut")
    ]
    if any("/" in each for each in allowed):
        raise not_served("ranges of addresses: list names, or single addresses")
    # A name is never let lead to this host or a private network. An address can, if no policy stops it.
    if not has_ceilings and not all(map(_HOST_NAME.fullmatch, allowed)):
        raise RefusedError(
            HTTPStatus.FORBIDDEN, "allowOut may have only public names, unless the daemon has a policy file"
        )
    if allowed:
        return allowed
    if denied or internet is False or "allowOut" in settings.members:
        return []
    return ["*"] if internet else None
