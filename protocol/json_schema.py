"""The protocol's JSON Schema. What a client sends is closed, and what the daemon sends may grow."""

from __future__ import annotations

import re
from typing import Any

from definition import Definition, Field, Method, Struct

Node = dict[str, Any]

SCALARS: dict[str, Node] = {
    "flag": {"type": "boolean"},
    "number": {"type": "number"},
    "int": {"type": "integer"},
    **{kind: {"type": "integer", "minimum": 0} for kind in ("u16", "u32", "u64")},
    **{kind: {"type": "string"} for kind in ("text", "path")},
    "bytes": {"type": "string", "contentEncoding": "base64"},
    "id": {"type": ["string", "number"]},
    "json": {},
    "json_text": {},
}


def reference(name: str) -> Node:
    return {"$ref": f"#/$defs/{name}"}


def or_null(node: Node) -> Node:
    if "enum" in node:
        return {"enum": [*node["enum"], None]}
    if "type" in node:
        kinds = node["type"] if isinstance(node["type"], list) else [node["type"]]
        return node | {"type": [*kinds, "null"]}
    return {"anyOf": [*node.get("anyOf", [node]), {"type": "null"}]} if node else node


def closed(properties: Node, required: list[str]) -> Node:
    node = {"type": "object", "properties": properties, "additionalProperties": False}
    return node | ({"required": required} if required else {})


def names(values: list[str], *, strict: bool) -> Node:
    return {"enum": values} if strict else {"type": "string", "examples": values}


class Schema:
    def __init__(self, protocol: Definition) -> None:
        self._protocol = protocol
        self._definitions: Node = {}

    def whole(self) -> Node:
        protocol, definitions = self._protocol, self._definitions
        for method in protocol.methods + protocol.daemon_methods:
            definitions[f"{method.name}.params"] = self._message(method.params) | method.schema
            if method.result:
                results = [self._message(each) for each in (method.result, method.other_result) if each]
                if method.result == "Empty":
                    results = [{"type": "object", "properties": {}}]  # Unlike parameters, it may gain fields.
                definitions[f"{method.name}.result"] = {"anyOf": results} if results[1:] else results[0]
        definitions["client_call"] = self._call(protocol.methods)
        definitions["daemon_call"] = self._call(protocol.daemon_methods)
        reply = {
            "jsonrpc": {"const": "2.0"},
            "id": or_null(SCALARS["id"]),
            "result": {"description": "As METHOD.result, for the method that was called"},
            "error": self._named("ErrorReply", strict=False),
        }
        either = {"oneOf": [{"required": ["result"]}, {"required": ["error"]}]}
        definitions["reply"] = closed(reply, ["jsonrpc", "id"]) | either
        return {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "$comment": "Generated from protocol/protocol.toml by protocol/generate.py.",
            "title": "A message of the Pinfold protocol, version 1",
            "description": "Each method has METHOD.params and, unless it is a notification, METHOD.result. "
            "What the daemon sends may gain fields, and values beyond the examples.",
            "anyOf": [reference(name) for name in ("client_call", "daemon_call", "reply")],
            "$defs": definitions,
        }

    def _call(self, methods: list[Method]) -> Node:
        envelope = {
            "jsonrpc": {"const": "2.0"},
            "id": SCALARS["id"],
            "method": {"enum": [method.name for method in methods]},
            "params": {"type": ["object", "null"]},
        }
        cases = [
            {
                "if": {"properties": {"method": {"const": method.name}}},
                "then": {"properties": {"params": reference(f"{method.name}.params")}},
            }
            for method in methods
        ]
        return closed(envelope, ["jsonrpc", "method"]) | {"allOf": cases}

    def _message(self, name: str) -> Node:
        """A method's parameters or result. It refers to a definition only if that is of use elsewhere."""
        struct = self._protocol.structs.get(name)
        if struct and (struct.sent_by == "client" or (struct.cpp and not struct.header)):
            return self._struct(struct)
        return self._named(name, strict=False)

    def _named(self, name: str, *, strict: bool) -> Node:
        if name in SCALARS:
            return SCALARS[name]
        if enum := self._protocol.enums.get(name):
            return names(enum.sent + (enum.aliases if strict else []), strict=strict)
        struct = self._protocol.structs[name]
        key = struct.schema_name or re.sub(r"\B([A-Z])", r"_\1", name).lower()
        if key not in self._definitions:
            self._definitions[key] = self._struct(struct)
        return reference(key)

    def _struct(self, struct: Struct) -> Node:
        properties: Node = {}
        for each in struct.keys:
            if each.as_text:
                properties[each.as_text] = or_null(SCALARS["text"])
            properties[each.wire] = self._field(struct, each)
        if struct.sent_by == "client":
            return closed(properties, [each.wire for each in struct.keys if each.required]) | struct.schema
        required = [each.wire for each in struct.keys if not each.omit and not each.sometimes]
        return {"type": "object", "properties": properties, "required": required} | struct.schema

    def _field(self, struct: Struct, each: Field) -> Node:
        strict = struct.sent_by == "client"
        node = names(each.values, strict=strict) if each.values else self._named(each.item, strict=strict)
        if each.range:
            node = node | {"minimum": each.range[0], "maximum": each.range[1]}
        if each.type.startswith("["):
            node = {"type": "array", "items": node} | ({"minItems": 1} if each.if_empty else {})
        elif ":" in each.type:
            keys = self._protocol.enums[each.type[1:].partition(":")[0]].sent
            node = closed(dict.fromkeys(keys, or_null(node)), [])
        elif each.type.startswith("{"):
            node = {"type": "object", "additionalProperties": node}
        for hosts in (other for other in struct.fields if strict and other.within == each.wire):
            listed = {"type": "array", "items": SCALARS["text"]} | (hosts.schema or {})
            plain = [name for name in node["enum"] if name != hosts.wire]
            node = {"anyOf": [{"enum": plain}, closed({hosts.wire: listed}, [hosts.wire])]}
        nullable = not each.required if strict else each.type.endswith("?") and not each.omit
        return (or_null(node) if nullable else node) | (each.schema or {})
