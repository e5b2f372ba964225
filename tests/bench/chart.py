"""The medians with pauses, as bars on a logarithmic scale."""

from __future__ import annotations

import math
from xml.sax.saxutils import escape

ROWS = [
    "bare spawn",
    "Pinfold, lasting sandbox",
    "Pinfold, fresh sandbox",
    "Pinfold, lasting container",
    "pinfold run, the whole process",
    "Pinfold, fresh sandbox, stock empty",
    "bubblewrap",
    "nono",
    "sandlock",
    "crun",
    "runc",
    "the Engine's exec API",
    "docker run",
]


def chart(milliseconds: dict[str, float]) -> str:
    rows = sorted((milliseconds[name], name) for name in ROWS if name in milliseconds)
    height = 28 * len(rows) + 64

    def place(value: float) -> int:
        return round(270 + 130 * math.log10(max(value, 0.5) / 0.5))

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 780 {height}"',
        '  font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="22" font-weight="bold">Median time to run /bin/true, in ms (log scale)</text>',
    ]
    for mark in (1, 10, 100, 1000):
        parts.append(f'<path d="M{place(mark)} 34V{height - 26}" stroke="#ddd"/>')
        parts.append(
            f'<text x="{place(mark)}" y="{height - 10}" text-anchor="middle" fill="#666">{mark}</text>'
        )
    for index, (value, name) in enumerate(rows):
        top = 38 + 28 * index
        colour = "#2e7d5b" if "pinfold" in name.lower() else "#9aa0a6"
        parts.append(f'<text x="260" y="{top + 15}" text-anchor="end">{escape(name)}</text>')
        parts.append(f'<rect x="270" y="{top}" width="{place(value) - 270}" height="20" fill="{colour}"/>')
        parts.append(f'<text x="{place(value) + 6}" y="{top + 15}">{value:.3g}</text>')
    return "\n".join([*parts, "</svg>\n"])
