#!/usr/bin/env python3
"""Writes everything that follows from protocol.toml. With --check, only fails if any of it is stale.

A generated part of a file lies between two comment lines, "BEGIN GENERATED name" and "END GENERATED".
"""

from __future__ import annotations

import argparse
import json
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import typescript
from definition import INTEGERS, Definition, DefinitionError, Field, Method, Struct, camel
from json_schema import Schema

ROOT = Path(__file__).resolve().parent.parent
WIDTH = 110
Lines = Iterator[str]


def wrapped(text: str, indent: str) -> list[str]:
    return textwrap.wrap(
        text,
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )


def without_links(text: str) -> str:
    return re.sub(r"\[((?:[^][]|\[…\])+)\]\([^)]+\)", r"\1", text)


# ---- C++

CPP_TYPES = {"flag": "bool", "number": "double", "int": "int", "json": "Json", "id": "Json"}
CPP_TYPES |= {f"u{bits}": f"std::uint{bits}_t" for bits in (16, 32, 64)}
CPP_TYPES |= dict.fromkeys(("text", "path", "bytes", "json_text"), "std::string")


def cpp_type(protocol: Definition, kind: str) -> str:
    if kind.endswith("?"):
        return f"std::optional<{cpp_type(protocol, kind[:-1])}>"
    if kind.startswith("["):
        return f"std::vector<{cpp_type(protocol, kind[1:-1])}>"
    if kind.startswith("{"):
        key, _, item = kind[1:-1].rpartition(": ")
        return f"std::map<{key or 'std::string'}, {cpp_type(protocol, item)}>"
    return (
        "Json" if kind in protocol.structs and not protocol.structs[kind].cpp else CPP_TYPES.get(kind, kind)
    )


def cpp_comment(text: str, indent: str = "") -> list[str]:
    return wrapped(without_links(text), f"{indent}/// ")


def cpp_names(name: str, values: list[str]) -> Lines:
    yield f"inline constexpr auto {name} = detail::list("
    yield from wrapped(", ".join(map(json.dumps, values)) + ");", "    ")


def cpp_enums(protocol: Definition) -> Lines:
    for name, enum in protocol.enums.items():
        yield from cpp_comment(enum.doc)
        yield f"enum class {name} : std::uint8_t {{"
        for value, doc in enum.values.items():
            yield from cpp_comment(doc or ("" if value in enum.sent else "Sent by a newer daemon."), "  ")
            yield f"  k{camel(value)},"
        yield "};\n"
    yield "namespace detail {\n"
    for name, enum in protocol.enums.items():
        yield f"constexpr auto names({name} /*tag*/) {{"
        yield from wrapped(f"return list({', '.join(map(json.dumps, enum.values))});", "  ")
        yield "}"
    yield "\n}  // namespace detail"


def cpp_struct(protocol: Definition, struct: Struct) -> Lines:
    yield from cpp_comment(struct.doc)
    yield f"struct {struct.name} {{"
    for each in struct.members:
        doc = [each.doc if each.cpp_doc is None else each.cpp_doc]
        doc += [f"One of {', '.join(map(json.dumps, each.values))}."] if each.values else []
        doc += [f"Unset: {each.default[0].lower()}{each.default[1:]}."] if each.default else []
        yield from cpp_comment(" ".join(doc).strip(), "  ")
        kind = each.cpp or cpp_type(protocol, each.type)
        initial = each.initial or {"bool": "false", "double": "0", "int": "0"}.get(kind, "")
        if not initial and kind in protocol.enums:
            initial = f"{kind}::k{camel(next(iter(protocol.enums[kind].values)))}"
        elif not initial and kind.startswith("std::uint"):
            initial = "0"
        yield f"  {kind} {each.member}{f' = {initial}' if initial else '{}'};"
    if struct.comparable:
        yield f"\n  bool operator==(const {struct.name}&) const = default;"
    yield "};\n"


def cpp_structs(protocol: Definition, header: str) -> Lines:
    for struct in protocol.structs.values():
        if struct.cpp and struct.header == header:
            yield from cpp_struct(protocol, struct)


def cpp_messages(protocol: Definition) -> Lines:
    yield from cpp_structs(protocol, "")
    for method in protocol.methods + protocol.daemon_methods:
        for part, kind in (("params", method.params), ("result", method.result)):
            if kind and kind != (alias := camel(f"{method.name}.{part}")):
                yield f"using {alias} = {cpp_type(protocol, kind)};"
    yield "\n/// The methods that a client may call.\nenum class Method : std::uint8_t {"
    yield from (f"  k{camel(method.name)}," for method in protocol.methods)
    yield "};\n"
    yield from cpp_names("kMethodNames", [method.name for method in protocol.methods])
    yield from cpp_names("kFeatures", protocol.features)


def cpp_row(struct: Struct, each: Field) -> str:
    forms = {"bytes": "Form::kBase64", "json_text": "Form::kJsonText"}
    hosts = any(other.within == each.wire for other in struct.fields) and struct.sent_by == "client"
    rules = {
        "name": json.dumps(each.wire),
        "text_name": each.as_text and json.dumps(each.as_text),
        "form": "Form::kNetwork" if hosts else "Form::kHosts" if each.within else forms.get(each.item),
        "required": struct.sent_by == "client" and each.required and each.item != "json" and "true",
        "omit": each.omit and "true",
        "least": each.range and each.range[0],
        "most": each.range and each.range[1],
        "if_empty": each.if_empty and json.dumps(each.if_empty),
        "scope": each.scope != "call" and f"Scope::k{camel(each.scope)}",
        "repeatable": each.repeatable and "true",
        "log": each.log != "never" and f"Log::k{camel(each.log)}",
        "log_as": each.log_as and json.dumps(each.log_as),
        "log_member": each.log_member and json.dumps(each.log_member),
        "log_unless": each.log_unless and json.dumps(each.log_unless),
        "logged_apart": each.logged_apart and "true",
        "approver": each.approver and "true",
    }
    stated = ", ".join(f".{key} = {value}" for key, value in rules.items() if value)
    return f"    PINFOLD_FIELD({struct.name}, {each.member}, {stated}),"


def cpp_tables(protocol: Definition) -> Lines:
    structs = [struct for struct in protocol.structs.values() if struct.cpp]
    for struct in structs:
        yield f"constexpr std::array<Field, {len(struct.fields)}> kFieldsOf{struct.name}{{{{"
        yield from (cpp_row(struct, each) for each in struct.fields)
        yield f"}}}};\nPINFOLD_{'PARAMS' if struct.sent_by == 'client' else 'MESSAGE'}({struct.name})\n"
    logged: dict[str, str] = {}
    for struct in (protocol.structs[method.params] for method in protocol.methods):
        for index, each in enumerate(struct.fields):
            if each.log in ("value", "names") and not each.within:
                logged.setdefault(each.wire, f"    &kFieldsOf{struct.name}[{index}],  // {each.wire}")
    yield from ("constexpr std::array kLoggedParams{", *logged.values(), "};")
    fields = [each for struct in protocol.structs.values() for each in struct.fields]
    yield from cpp_names("kRedacted", sorted({each.log_as or each.wire for each in fields if each.redacted}))


# ---- Python

PYTHON_TYPES = {"flag": "bool", "number": "float", "text": "str", "path": "str", "id": "int | str"}
PYTHON_TYPES |= dict.fromkeys(INTEGERS, "int")


def python_type(protocol: Definition, each: Field, *, option: bool) -> str:
    classes = {made.struct: name for name, made in (protocol.options if option else protocol.records).items()}
    item = "str" if each.item in protocol.enums else (PYTHON_TYPES | classes).get(each.item, "Any")
    if option and each.item == "path":
        item = "StrPath"
    if each.type.startswith("["):
        item = f"{'Sequence' if option else 'list'}[{item}]"
    elif each.type.startswith("{"):
        item = f"{'Mapping' if option else 'dict'}[str, {item}]"
    return each.python if option and each.python else item


def python_records(protocol: Definition) -> Lines:
    for name, made in protocol.records.items():
        struct = protocol.structs[made.struct]
        yield f"class {f'_{name}Fields' if made.extended else name}({made.base or 'Record'}):"
        if (doc := made.doc or struct.doc) and not made.extended:
            yield f'    """{doc}"""\n'
        for each in struct.keys:
            if each.wire in made.without or each.item == "bytes":
                continue
            kind = python_type(protocol, each, option=False)
            certain = each.required if made.only_certain is None else each.wire in made.only_certain
            yield f"    {each.wire}: {kind}{'' if certain or kind == 'Any' else ' | None'}"
        yield "\n"


def python_options(protocol: Definition) -> Lines:
    for name, made in protocol.options.items():
        fields = [each for each in protocol.structs[made.struct].keys if each.wire not in made.without]
        total = all(each.required for each in fields)
        yield f"class {name}({made.base or 'TypedDict'}{'' if total else ', total=False'}):"
        for each in fields:
            kind = python_type(protocol, each, option=True)
            yield f"    {each.as_text or each.wire}: {kind}{'' if total else ' | None'}"
        yield "\n"


# ---- The manual


def table(*rows: Sequence[str]) -> Lines:
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        yield f"| {' | '.join(cell.removesuffix('.') for cell in row)} |".replace("|  |", "| |")


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def spelling(each: Field) -> str:
    return f"`{each.as_text}` or `{each.wire}`" if each.as_text else f"`{each.wire}`"


def outline(protocol: Definition, name: str) -> str:
    """A struct's keys on one line."""
    return ", ".join(map(spelling, protocol.structs[name].keys)) if name in protocol.structs else "Any JSON"


def method_table(protocol: Definition, methods: list[Method]) -> Lines:
    def cell(name: str | None) -> str:
        sections = {"ExecParams": "exec", "ExecResult": "result", "Approval": "approvalrequest"}
        if name is None:
            return "None: a notification"
        return f"[Their own table](#{sections[name]})" if name in sections else outline(protocol, name)

    rows = [(f"`{each.name}`", each.doc, cell(each.params), cell(each.result)) for each in methods]
    return table(("Method", "What it does", "Parameters", "Result"), *rows)


def manual(protocol: Definition) -> dict[str, Lines]:
    def explained(enum: str) -> list[tuple[str, str]]:
        values = protocol.enums[enum].values
        return [(f"`{value}`", values[value]) for value in protocol.enums[enum].sent if values[value]]

    structs = protocol.structs
    approval: dict[str, list[str]] = {}
    for each in structs["Approval"].keys:
        doc = "The plan, with the defaults filled in" if "." in each.member else each.doc
        approval.setdefault(f"{doc} One of {quoted(each.values)}" if each.values else doc, []).append(
            each.wire
        )
    parts = ["StreamResult", "Artifact", "Usage", "Enforced", "NetworkRefusal", "Exception", "ContextInfo"]
    parts += ["CodeOutput"]
    objects = [
        (quoted(each.wire for each in structs[outer].keys if each.item == name), outline(protocol, name))
        for outer, names in (("ExecResult", parts), ("ServerStatus", ("CommandStatus", "SandboxStatus")))
        for name in names
    ]
    return {
        "parameters": table(
            ("Parameter", "Meaning", "Default"),
            *(
                (spelling(each), each.doc, each.default or ("false" if each.type == "flag" else ""))
                for each in structs["ExecParams"].keys
            ),
        ),
        "result": table(
            ("Field", "Meaning"), *((spelling(each), each.doc) for each in structs["ExecResult"].keys)
        ),
        "statuses": table(("`status`", "Meaning"), *explained("Status")),
        "refusals": table(("`data.error_code`", "When"), *explained("ErrorCode")),
        "methods": method_table(protocol, protocol.methods),
        "objects": table(("Object, or list of them", "Its fields"), *objects),
        "daemon-methods": method_table(protocol, protocol.daemon_methods),
        "approval": table(
            ("Parameters", "Meaning"), *((quoted(names), doc) for doc, names in approval.items())
        ),
    }


# ---- The files


def outputs(protocol: Definition) -> dict[str, str]:
    """The text that each file should have."""
    parts = {
        "include/pinfold/names.hpp": {"enums": cpp_enums(protocol)},
        "include/pinfold/request.hpp": {"structs": cpp_structs(protocol, "request")},
        "include/pinfold/result.hpp": {"structs": cpp_structs(protocol, "result")},
        "include/pinfold/codeact.hpp": {"structs": cpp_structs(protocol, "codeact")},
        "protocol/messages.hpp": {"messages": cpp_messages(protocol)},
        "protocol/tables.cpp": {"tables": cpp_tables(protocol)},
        "clients/python/pinfold/_records.py": {"records": python_records(protocol)},
        "clients/python/pinfold/_options.py": {"options": python_options(protocol)},
        "clients/typescript/src/protocol.ts": {"types": typescript.types(protocol)},
        "docs/protocol.md": manual(protocol),
    }
    texts = {name: filled(ROOT / name, each) for name, each in parts.items()}
    return texts | {"protocol/schema/protocol.json": json.dumps(Schema(protocol).whole(), indent=2) + "\n"}


def filled(file: Path, parts: dict[str, Lines]) -> str:
    text = file.read_text(encoding="utf-8")
    for name, lines in parts.items():
        body = "\n".join(lines).strip("\n")
        if file.suffix in (".hpp", ".cpp"):
            body = f"// clang-format off\n{body}\n// clang-format on"
        else:
            body = f"{body}\n\n" if file.suffix == ".py" else f"\n{body}\n"
        found = re.search(rf"BEGIN GENERATED {re.escape(name)}[ :].*\n((?s:.*?))^.*END GENERATED", text, re.M)
        if not found:
            raise DefinitionError(f"{file} has no generated part named {name}")
        text = f"{text[: found.start(1)]}{body}\n{text[found.end(1) :]}"
    return text


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is stale")
    check = parser.parse_args().check
    try:
        texts = outputs(Definition(ROOT / "protocol/protocol.toml"))
    except DefinitionError as error:
        print(f"protocol/protocol.toml: {error}", file=sys.stderr)
        return 1
    stale = [name for name, text in texts.items() if (ROOT / name).read_text(encoding="utf-8") != text]
    for name in stale:
        if check:
            print(f"{name} is stale: run protocol/generate.py", file=sys.stderr)
        else:
            (ROOT / name).write_text(texts[name], encoding="utf-8")
            print(f"wrote {name}")
    return int(check and bool(stale))


if __name__ == "__main__":
    sys.exit(main())
