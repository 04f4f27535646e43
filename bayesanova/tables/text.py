"""Plain text for a terminal."""

import shutil
import textwrap
from collections.abc import Sequence

from bayesanova.tables.grid import Grid, printable

_GUTTER = "  "


def text_table(grid: Grid, breaks: Sequence[int] = ()) -> str:
    """Aligned columns under a ruled header, with an empty line before each row in `breaks`."""
    padded = padded_columns(grid)
    header, *rows = (_GUTTER.join(row).rstrip() for row in zip(*padded, strict=True))
    rule = _GUTTER.join("-" * _width(column[0]) for column in padded)
    gaps = set(breaks) - {0}
    return "\n".join([header, rule, *("\n" * (i in gaps) + row for i, row in enumerate(rows))])


def padded_columns(grid: Grid, least: int = 0) -> list[list[str]]:
    """Each column, its header first, padded with spaces to one width."""
    padded = []
    for header, column, numeric in zip(grid.headers, grid.columns, grid.numeric, strict=True):
        cells = [header, *column]
        widths = [_width(cell) for cell in cells]
        full = max(least, *widths)
        spaces = [" " * (full - width) for width in widths]
        pairs = zip(spaces, cells, strict=True) if numeric else zip(cells, spaces, strict=True)
        padded.append([left + right for left, right in pairs])
    return padded or [[""]]


def paragraph(text: str, prefix: str = "") -> str:
    """Wrap a sentence to the terminal. Later lines hang under the first."""
    width = min(max(shutil.get_terminal_size((100, 24)).columns, 40), 100)
    line = prefix + printable(text)
    hang = len(line) - len(line.lstrip()) + 2
    return textwrap.fill(
        line, width, subsequent_indent=" " * hang, break_long_words=False, break_on_hyphens=False
    )


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
