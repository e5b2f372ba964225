"""The TypeScript client's types."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Iterable, Iterator

from definition import INTEGERS, Definition, Field, Method, Struct

SCALARS = dict.fromkeys([*INTEGERS, "number"], "number") | dict.fromkeys(("text", "path", "bytes"), "string")
SCALARS |= {"flag": "boolean", "json": "Json", "json_text": "Json", "id": "number | string"}
# A newer daemon may send other values, so these keep the known ones as hints only.
OPEN = "(string & {})"
WIDTH = 110


def comment(text: str, indent: str = "") -> list[str]:
    plain = re.sub(r"\[((?:[^][]|\[…\])+)\]\([^)]+\)", r"\1", text).replace("*/", "*\\/")
    lines = textwrap.wrap(plain, WIDTH - len(indent) - len("/**  */"), break_on_hyphens=False)
    if len(lines) <= 1:
        return [f"{indent}/** {line} */" for line in lines]
    return [f"{indent}/**", *(f"{indent} * {line}" for line in lines), f"{indent} */"]


def union(values: Iterable[str]) -> str:
    return " | ".join(map(json.dumps, values))


def type_of(struct: Struct, each: Field) -> str:
    is_sent = struct.sent_by == "client"
    item = SCALARS.get(each.item, each.item)
    if each.values:
        item = union(each.values) + ("" if is_sent else f" | {OPEN}")
    if is_sent and any(other.within == each.wire for other in struct.fields):
        item += " | { allow: readonly string[] }"
    if each.type.startswith("["):
        item = f"{'readonly ' if is_sent else ''}{item}[]"
    elif each.type.startswith("{"):
        item = f"Record<string, {item}>"
    may_be_null = each.type.endswith("?") or "null" in (each.schema or {}).get("type", [])
    return f"{item} | null" if may_be_null else item


def interface(struct: Struct) -> Iterator[str]:
    yield from comment(struct.doc)
    if not struct.keys:
        yield f"export type {struct.name} = Record<string, never>;\n"
        return
    yield f"export interface {struct.name} {{"
    for each in struct.keys:
        yield from comment(f"{each.doc} Default: {each.default}." if each.default else each.doc, "  ")
        is_optional = not each.required if struct.sent_by == "client" else each.omit
        for name in filter(None, (each.as_text, each.wire)):
            kind = type_of(struct, each)
            yield f"  {name}?: {kind} | undefined;" if is_optional else f"  {name}: {kind};"
    yield "}\n"


def method_table(name: str, methods: list[Method]) -> Iterator[str]:
    yield f"export interface {name} {{"
    for method in methods:
        result = SCALARS.get(method.result or "", method.result or "void")
        yield from comment(method.doc, "  ")
        yield f"  {json.dumps(method.name)}: {{ params: {method.params}; result: {result} }};"
    yield "}\n"


def types(protocol: Definition) -> Iterator[str]:
    for name, enum in protocol.enums.items():
        is_open = len(enum.sent) < len(enum.values)
        yield from comment(enum.doc)
        declaration = (
            f"export type {name} = {union(enum.sent + enum.aliases)}{f' | {OPEN}' if is_open else ''};"
        )
        yield "\n".join(textwrap.wrap(declaration, WIDTH, subsequent_indent="  ")) + "\n"
    for struct in protocol.structs.values():
        yield from interface(struct)
    yield from method_table("Methods", protocol.methods)
    yield from method_table("DaemonMethods", protocol.daemon_methods)
