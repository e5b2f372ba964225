"""Shows values and figures as a notebook does. loader.py runs this for code that has outputs.

It imports nothing of the code's own: a value is known by its methods, and matplotlib is used only once the
code has imported it. outputs.cpp checks and bounds whatever is sent from here.
"""

import _thread
import builtins
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

MAX_TEXT_CHARS = 10_000
MAX_CONTENT_BYTES = 32 << 20
PIECE_BYTES = 3 << 17
MAX_ROWS = 100
MAX_COLUMNS = 50
MAX_CELL_CHARS = 500
MAX_TABLE_CHARS = 200_000
# A larger table would take seconds to write out, each time that it is shown.
MAX_CSV_CELLS = 500_000
RICH_FORMS = (
    ("_repr_png_", "image", "image/png"),
    ("_repr_jpeg_", "image", "image/jpeg"),
    ("_repr_svg_", "document", "image/svg+xml"),
    ("_repr_html_", "document", "text/html"),
    ("_repr_markdown_", "document", "text/markdown"),
    ("_repr_latex_", "document", "text/latex"),
    ("_repr_json_", "document", "application/json"),
)


class Loader:
    """What loader.py lends."""

    send: "Callable[[object], None]"
    exact: "Callable[[object], Any]"
    own_import: "Callable[[str], Any]"
    is_showing: "Callable[[], bool]"


sending = _thread.RLock()


def as_bytes(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def send(fields: "dict[str, object]", text: str, media_type: str = "", content: bytes = b"") -> None:
    if len(text) > MAX_TEXT_CHARS:
        if not media_type and len(whole := as_bytes(text)) <= MAX_CONTENT_BYTES:
            media_type, content = "text/plain", whole
        marker = f"\n[... {len(text)} characters in all ...]"
        text = text[: MAX_TEXT_CHARS - len(marker)] + marker
    if media_type:
        fields.update(media_type=media_type, bytes=len(content))
    with sending:
        Loader.send({"output": {**fields, "text": Loader.exact(text)}})
        for start in range(0, len(content) if len(content) <= MAX_CONTENT_BYTES else 0, PIECE_BYTES):
            piece = Loader.own_import("binascii").b2a_base64(
                content[start : start + PIECE_BYTES], newline=False
            )
            Loader.send({"output_data": piece.decode()})


def attempt(make_form: "Callable[[], Any]") -> "Any":
    """If a value cannot make one of its richer forms, the plainer ones must do."""
    try:
        return make_form()
    except Exception:
        return None


def is_from(value: object, package: str, *names: str) -> bool:
    return any(
        kind.__module__.split(".")[0] == package and kind.__name__ in names for kind in type(value).__mro__
    )


def cell(value: "Any") -> object:
    """A missing value is null, and one that JSON cannot carry is its text."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if is_from(value, "numpy", "number", "bool", "bool_") and not is_from(value, "numpy", "timedelta64"):
        value = value.item()
    if isinstance(value, float) and value != value:
        return None
    if isinstance(value, (int, float)):
        return Loader.exact(value)
    text = str(value)
    return Loader.exact(text if len(text) <= MAX_CELL_CHARS else text[:MAX_CELL_CHARS] + "…")


def send_table(fields: "dict[str, object]", value: "Any") -> None:
    frame = value.to_frame() if hasattr(type(value), "to_frame") else value
    if is_from(frame, "polars", "DataFrame"):
        columns, first_rows, as_csv = frame.columns, frame.head(MAX_ROWS).rows(), frame.write_csv
    else:
        columns = ["" if frame.index.name is None else frame.index.name, *frame.columns]
        first_rows, as_csv = frame.iloc[:MAX_ROWS, :MAX_COLUMNS].itertuples(name=None), frame.to_csv
    rows: list[list[object]] = []
    room = MAX_TABLE_CHARS
    for row in first_rows:
        cells = [cell(each) for each in row[:MAX_COLUMNS]]
        if (room := room - len(ascii(cells))) < 0:
            break
        rows.append(cells)
    names = [cell(str(name)) for name in columns[:MAX_COLUMNS]]
    fields.update(type="table", columns=names, rows=rows, total_rows=len(frame))
    is_cut = len(rows) < len(frame) or len(names) < len(columns) or "…" in str(rows)
    whole = as_bytes(attempt(as_csv) or "") if is_cut and len(frame) * len(columns) <= MAX_CSV_CELLS else b""
    fits = 0 < len(whole) <= MAX_CONTENT_BYTES
    send(fields, repr(value), *(("text/csv", whole) if fits else ()))


def send_figure(fields: "dict[str, object]", figure: "Any") -> None:
    picture = Loader.own_import("io").BytesIO()
    try:
        figure.savefig(picture, format="png", bbox_inches="tight")
    finally:
        Figures.close(figure)
    send({**fields, "type": "image"}, repr(figure), "image/png", picture.getvalue())


def rich_form(value: "Any") -> "tuple[str, str, bytes] | None":
    """By IPython's convention, which many libraries follow."""
    for method, kind, media_type in RICH_FORMS:
        form = attempt(getattr(value, method)) if hasattr(type(value), method) else None
        form = form[0] if isinstance(form, tuple) else form  # The second item is its metadata.
        if form is None:
            continue
        if media_type == "application/json":
            form = Loader.own_import("json").dumps(Loader.exact(form))
        if isinstance(form, str):
            form = Loader.own_import("binascii").a2b_base64(form) if kind == "image" else as_bytes(form)
        return kind, media_type, bytes(form)
    return None


def show(value: object, *, trailing: bool = False) -> None:
    """A value that cannot be shown is no failure of the code, which has done its work."""
    fields: dict[str, object] = {"type": "text", "trailing": trailing}
    try:
        if is_from(value, "matplotlib", "Figure"):
            send_figure(fields, value)
        elif is_from(value, "pandas", "DataFrame", "Series") or is_from(
            value, "polars", "DataFrame", "Series"
        ):
            send_table(fields, value)
        elif form := rich_form(value):
            send({**fields, "type": form[0]}, repr(value), form[1], form[2])
        else:
            send(fields, repr(value))
    except Exception as error:
        cause = f"<a {type(value).__name__} that could not be shown: {type(error).__name__}: {error}>"
        send({"type": "text", "trailing": trailing}, cause)


def display(*values: object) -> None:
    """Shows each value among the call's outputs. In a call that has none, it prints them."""
    for value in values:
        if Loader.is_showing():
            show(value)
        else:
            print(repr(value))


class Figures:
    """It is also a finder for imports, which adapts pyplot as that is loaded."""

    last_closed: "Any" = None

    @staticmethod
    def close(figure: object) -> None:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close(figure)
            Figures.last_closed = figure

    @staticmethod
    def show_open() -> None:
        pyplot: Any = sys.modules.get("matplotlib.pyplot")
        for number in getattr(pyplot, "get_fignums", list)():
            figure = pyplot.figure(number)
            if len(figure.get_children()) > 1:  # The first is its background.
                show(figure)

    @staticmethod
    def adapt(pyplot: "Any") -> None:
        plain_save = pyplot.savefig

        def show_all(*_arguments: object, **_keywords: object) -> None:
            if Loader.is_showing():
                Figures.show_open()

        def show_one(figure: object, *_arguments: object, **_keywords: object) -> None:
            if Loader.is_showing():
                show(figure)

        def save(*arguments: object, **keywords: object) -> object:
            """A figure that was shown is closed, and saving after that must not give an empty picture."""
            is_gone = Figures.last_closed and not pyplot.get_fignums()
            return (Figures.last_closed.savefig if is_gone else plain_save)(*arguments, **keywords)

        pyplot.show, pyplot.Figure.show, pyplot.savefig = show_all, show_one, save

    @staticmethod
    def find_spec(name: str, path: "Any" = None, _target: object = None) -> "Any":
        if name != "matplotlib.pyplot":
            return None
        spec = sys.modules["_frozen_importlib_external"].PathFinder.find_spec(name, path)
        if spec is not None:
            load = spec.loader.exec_module

            def load_and_adapt(module: object) -> None:
                load(module)
                Figures.adapt(module)

            spec.loader.exec_module = load_and_adapt
        return spec


def end_cell(trailing: "list[object]") -> None:
    for value in trailing:
        if value is not None:
            show(value, trailing=True)
    Figures.show_open()


def run_shell(command: str) -> None:
    Loader.own_import("subprocess").run(command, shell=True, check=False)


def without_magic(source: str, number: "int | None") -> "str | None":
    """Rewrites the line that a syntax error names, if it is `!command`, `%pip` or `%matplotlib`."""
    lines = source.split("\n")
    if not number or number > len(lines):
        return None
    line = lines[number - 1]
    text, indent = line.strip(), line[: len(line) - len(line.lstrip())]
    if text.startswith("%pip "):
        text = f"!{Loader.own_import('shlex').quote(sys.executable)} -m {text[1:]}"
    if text.startswith("!") and not text.startswith("!="):
        lines[number - 1] = f"{indent}__run_shell__({text[1:]!r})"
    elif text.startswith("%matplotlib"):
        lines[number - 1] = f"{indent}pass"
    else:
        return None
    return "\n".join(lines)


def install(*lent: "Any") -> None:
    Loader.send, Loader.exact, Loader.own_import, Loader.is_showing = lent
    vars(builtins).update(display=display, __run_shell__=run_shell)
    if "matplotlib.pyplot" in sys.modules:
        Figures.adapt(sys.modules["matplotlib.pyplot"])
    else:
        sys.meta_path.insert(0, Figures)
