"""A table for a terminal and for a notebook."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import Any


def printable(text: str) -> str:
    """The text with its control characters spelt out, so that a name stays on its line and is valid in XML."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def few(items: list[str]) -> str:
    """The first three, and dots if there are more."""
    return ", ".join(items[:3]) + (", ..." if len(items) > 3 else "")


def in_bytes(size: float) -> str:
    """Such as "1.5 MiB"."""
    power = min((int(size).bit_length() - 1) // 10, 3)
    return f"{size / 1024**power:.1f} {'KMG'[power - 1]}iB" if power > 0 else f"{size:.0f} B"


class Table:
    """Print it, or let a notebook show it. `rows` has what it shows as named tuples, with numbers as numbers."""

    def __init__(self, rows: Sequence[Any], cells: Sequence[Sequence[str]], text_columns: int, footer: str) -> None:
        self.rows = list(rows)
        self._cells = [[printable(cell) for cell in line] for line in cells]  # the first line has the titles
        self._text_columns, self._footer = text_columns, footer  # the other columns are set to the right

    def __repr__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self._cells)]
        formats = [f"{'<' if column < self._text_columns else '>'}{width}" for column, width in enumerate(widths)]
        titles, *lines = ["  ".join(map(format, line, formats)) for line in self._cells]
        rule = "-" * len(titles)
        return "\n".join(map(str.rstrip, [titles, rule, *lines, rule, self._footer]))

    def _repr_html_(self) -> str:
        lines = []
        for index, line in enumerate(self._cells):
            tag = "td" if index else "th"
            cells = [
                f'<{tag} style="white-space:pre;text-align:{"left" if column < self._text_columns else "right"}">'
                f"{html.escape(cell)}</{tag}>"
                for column, cell in enumerate(line)
            ]
            lines.append(f"<tr>{''.join(cells)}</tr>")
        head, body = lines[0], "\n".join(lines[1:])
        return f"<table><thead>{head}</thead><tbody>\n{body}\n</tbody></table><p>{html.escape(self._footer)}</p>"
