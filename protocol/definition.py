"""Reads and checks protocol.toml, whose opening comment explains each key."""

from __future__ import annotations

import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

INTEGERS = {"int", "u16", "u32", "u64"}
SCALARS = INTEGERS | {"flag", "number", "text", "path", "bytes", "json", "json_text", "id"}


class DefinitionError(Exception):
    pass


@dataclass(frozen=True)
class Field:
    member: str
    """The C++ member, with dots if it belongs to an inlined struct."""
    wire: str
    type: str = ""
    doc: str = ""
    cpp_doc: str | None = None
    default: str = ""
    scope: str = "call"
    repeatable: bool = False
    log: str = "never"
    log_as: str = ""
    log_member: str = ""
    log_unless: str = ""
    logged_apart: bool = False
    redacted: bool = False
    approver: bool = False
    as_text: str = ""
    within: str = ""
    omit: bool = False
    sometimes: bool = False
    range: list[int] | None = None
    if_empty: str = ""
    values: list[str] | None = None
    schema: dict[str, Any] | None = None
    initial: str = ""
    inline: bool | dict[str, Any] = False
    cpp: str = ""
    python: str = ""

    @property
    def item(self) -> str:
        """The type's name, without what makes it optional, a list or an object."""
        return self.type.strip("?[]{}").rpartition(" ")[2]

    @property
    def required(self) -> bool:
        """Whether a client must send it."""
        return not self.omit and not self.type.endswith("?")


@dataclass
class Struct:
    name: str
    members: list[Field]
    fields: list[Field]
    """The members as they are on the wire."""
    doc: str = ""
    header: str = ""
    sent_by: str = "daemon"
    schema_name: str = ""
    cpp: bool = True
    comparable: bool = False
    schema: dict[str, Any] = field(default_factory=dict)

    @property
    def keys(self) -> list[Field]:
        """One field for each key of the JSON object. A request's hosts are inside its network."""
        inside = self.sent_by == "client"
        return list({each.wire: each for each in self.fields if not (inside and each.within)}.values())


@dataclass
class Enum:
    values: dict[str, str]
    doc: str = ""
    aliases: list[str] = field(default_factory=list)

    @property
    def sent(self) -> list[str]:
        return [value for value in self.values if value.lower() != "unrecognised"]


@dataclass
class Method:
    name: str
    doc: str
    params: str
    result: str | None
    other_result: str | None = None
    schema: dict[str, Any] = field(default_factory=dict)


@dataclass
class PythonClass:
    struct: str
    doc: str = ""
    base: str = ""
    without: list[str] = field(default_factory=list)
    extended: bool = False
    only_certain: list[str] | None = None


def camel(name: str) -> str:
    return name.replace(".", "_").title().replace("_", "")


class Definition:
    def __init__(self, file: Path) -> None:
        source = tomllib.loads(file.read_text(encoding="utf-8"))
        self.features: list[str] = source["features"]
        self.enums: dict[str, Enum] = {}
        self.structs: dict[str, Struct] = {}
        for name, keys in source["enum"].items():
            values = keys.pop("values")
            self.enums[name] = Enum(values if isinstance(values, dict) else dict.fromkeys(values, ""), **keys)
        for name, keys in source["struct"].items():
            self._add_struct(name, keys.pop("fields", {}), **keys)
        self.methods = [self._method(name, keys, "client") for name, keys in source["method"].items()]
        self.daemon_methods = [
            self._method(name, keys, "daemon") for name, keys in source["daemon_method"].items()
        ]
        self.records = {name: PythonClass(**keys) for name, keys in source["python"]["records"].items()}
        self.options = {name: PythonClass(**keys) for name, keys in source["python"]["options"].items()}

        lasting = {each.member for each in self.structs["SandboxRequest"].fields}
        for each in self.structs["ExecRequest"].fields:
            if each.scope == "sandbox" and each.member not in lasting:
                raise DefinitionError(f'SandboxRequest needs fields.{each.member}.like = "ExecRequest"')

    def _method(self, name: str, keys: dict[str, Any], caller: str) -> Method:
        keys = {"params": "Empty", "result": "Empty" if caller == "client" else None} | keys
        for part, sender in (("params", caller), ("result", "daemon")):
            if isinstance(keys[part], dict):
                self._add_struct(camel(f"{name}.{part}"), keys[part], sent_by=sender)
                keys[part] = camel(f"{name}.{part}")
        return Method(name, **keys)

    def _add_struct(self, name: str, fields: dict[str, Any], **keys: Any) -> None:
        struct = Struct(name, [], [], **keys)
        struct.members = [self._field(struct, *each) for each in fields.items()]
        for each in struct.members:
            # Where two fields have one name on the wire, the inlined one is written first, so the other wins.
            for part in self._inlined(each) if each.inline else [each]:
                wires = [other.wire for other in struct.fields]
                if part.type:
                    struct.fields.insert(wires.index(part.wire) if part.wire in wires else len(wires), part)
        self.structs[name] = struct

    def _field(self, struct: Struct, name: str, given: str | dict[str, Any]) -> Field:
        keys: dict[str, Any] = {"type": given} if isinstance(given, str) else dict(given)
        where = f"{struct.name}.{name}"
        if like := keys.pop("like", None):
            return replace(next(each for each in self.structs[like].members if each.member == name), **keys)
        if struct.name == "ExecRequest" and (missing := {"doc", "scope", "log", "approver"} - set(keys)):
            raise DefinitionError(f"{where} must state {', '.join(sorted(missing))}")
        if unknown := set(keys) - set(Field.__annotations__):
            raise DefinitionError(f"{where} has the unknown key {min(unknown)}")
        needed = keys.get("type") in INTEGERS | {"number", "text", "path"}
        keys.setdefault("wire", name)
        keys.setdefault("omit", struct.sent_by == "client" and not needed)
        made = Field(name, **keys)
        if not made.cpp and made.item not in {*SCALARS, *self.enums, *self.structs}:
            raise DefinitionError(f"{where} has the unknown type '{made.type}'")
        if made.scope not in ("sandbox", "process", "call"):
            raise DefinitionError(f"{where} has the unknown scope '{made.scope}'")
        if made.log not in ("value", "names", "size", "never"):
            raise DefinitionError(f"{where} has the unknown log '{made.log}'")
        if made.redacted and made.type[0] in "[{":
            raise DefinitionError(f"{where} cannot be redacted: it is not one text")
        return made

    def _inlined(self, outer: Field) -> list[Field]:
        fields = [
            replace(each, member=f"{outer.member}.{each.member}") for each in self.structs[outer.type].fields
        ]
        if not isinstance(outer.inline, dict):
            return fields
        if outer.inline.get("approver"):
            return [as_shown(each) for each in fields if each.approver]
        return [
            each
            for each in fields
            if each.scope in outer.inline["scopes"] or each.wire in outer.inline["names"]
        ]


def as_shown(each: Field) -> Field:
    """A request's field as for_approver() writes it."""
    kind = "[text]" if each.log == "names" and each.type.startswith("[") else each.type
    return replace(
        each, type=kind + ("?" if each.if_empty else ""), omit=False, as_text="", python="", if_empty=""
    )
