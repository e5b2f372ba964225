"""Turns a piece of code's outputs into E2B's rich results."""

from __future__ import annotations

import html
import json
from base64 import b64encode
from contextlib import suppress
from typing import Any

from .._records import CodeOutput

_FIELDS = {
    "image/png": "png",
    "image/jpeg": "jpeg",
    "image/svg+xml": "svg",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "text/plain": "text",
    "application/json": "json",
}


def needs_content(output: CodeOutput) -> bool:
    return output.media_type in _FIELDS


def _html_table(output: CodeOutput) -> str:
    def row(tag: str, cells: list[object]) -> str:
        texts = (html.escape("" if cell is None else str(cell)) for cell in cells)
        return f"<tr>{''.join(f'<{tag}>{text}</{tag}>' for text in texts)}</tr>"

    body = "".join(row("td", cells) for cells in output.rows)
    table = f"<table><thead>{row('th', list(output.columns))}</thead><tbody>{body}</tbody></table>"
    is_cut = len(output.rows) != output.total_rows
    return table + (f"<p>The first {len(output.rows)} of {output.total_rows} rows</p>" if is_cut else "")


def as_result(output: CodeOutput, content: bytes | None) -> dict[str, Any]:
    result: dict[str, Any] = {"type": "result", "text": output.text, "is_main_result": output.trailing}
    if output.type == "table":
        result["html"] = _html_table(output)
        # A part of a table must not pass for the whole.
        is_whole = output.media_type is None and len(output.rows) == output.total_rows
        if is_whole and len(set(output.columns)) == len(output.columns):
            columns = enumerate(output.columns)
            result["data"] = {name: [row[index] for row in output.rows] for index, name in columns if name}
    elif content is not None:
        field = _FIELDS[output.media_type or ""]
        if field == "json":
            with suppress(ValueError, RecursionError):
                result[field] = json.loads(content)
        else:
            result[field] = (
                b64encode(content).decode() if output.type == "image" else content.decode(errors="replace")
            )
    return result
