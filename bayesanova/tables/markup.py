"""Tables in HTML, Markdown and LaTeX, with every label kept as text."""

import html
from collections.abc import Sequence

from bayesanova.tables.grid import Grid, printable


def html_text(text: object) -> str:
    """Escape text for HTML. A dollar sign stands alone so that MathJax finds no pair."""
    return html.escape(printable(text)).replace("$", "<span>$</span>")


def html_table(grid: Grid, breaks: Sequence[int] = ()) -> str:
    """A table element, with a rule above each row in `breaks`."""
    sides = [f'style="text-align:{"right" if numeric else "left"}"' for numeric in grid.numeric]
    head = "".join(
        f'<th scope="col" {side}>{html_text(header)}</th>'
        for header, side in zip(grid.headers, sides, strict=True)
    )
    lines = ['<table class="bayesanova">', f"<thead><tr>{head}</tr></thead>", "<tbody>"]
    gaps = set(breaks) - {0}
    for i, row in enumerate(grid.rows):
        cells = "".join(
            f'<th scope="row" {side}>{html_text(cell)}</th>'
            if j < grid.stubs
            else f"<td {side}>{html_text(cell)}</td>"
            for j, (cell, side) in enumerate(zip(row, sides, strict=True))
        )
        rule = ' class="break" style="border-top:1px solid #999"' if i in gaps else ""
        lines.append(f"<tr{rule}>{cells}</tr>")
    return "\n".join([*lines, "</tbody>", "</table>"])
