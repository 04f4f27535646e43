"""Numbers as locales write them: decimal commas and thousands separators."""

import pyarrow as pa
import pyarrow.compute as pc

from bayesanova.data.cells import Reading
from bayesanova.data.table import Rows
from bayesanova.errors import AnovaError

_SPACES = " '’\u00a0\u202f\u2009"
_SIGN = "^[-+−]?"
# Thousands, or a number with three decimals: the cell alone cannot say which.
_EITHER_WAY = _SIGN + r"[1-9]\d{0,2}[.,]\d{3}$"


def _notation(decimal: str, groups: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}([{groups}{_SPACES}]\d{{3}})+"
    return rf"{_SIGN}(({whole})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"


def plain_numbers(
    name: str,
    cells: pa.Array,
    reading: Reading,
    delimiter: str | None,
    decimal: str | None,
) -> pa.Array:
    """Rewrite a column of numbers with decimal points and no separators.

    Any other column is returned as it came, as is one whose notation is not consistent.
    `decimal` is the decimal mark if the user named it.
    """
    suspect = rf"{_SIGN}[\d.]*(,|\d[{_SPACES}]|\.\d{{3}}\.)\d"
    if delimiter == ";" or decimal == ",":
        suspect += "|" + _EITHER_WAY
    if not _count(cells, suspect):
        return cells
    absent = reading.absent_numbers(cells)
    present = cells.filter(pc.invert(absent))
    commas = _count(present, ",")
    point = decimal != "," and _count(present, _notation(".", ",")) == len(present)
    comma = decimal != "." and _count(present, _notation(",", ".")) == len(present)
    if point and comma and _count(present, _EITHER_WAY):
        # Semicolons are there to leave the comma free for decimals.
        if delimiter != ";" or commas < len(present):
            raise _ambiguous(name, cells, reading.rows)
        point = False
    if point:
        plain = pc.replace_substring_regex(cells, f"[,{_SPACES}]", "")
    # Outside those locales' own formats, a few decimal commas are slips and not the notation.
    elif comma and (decimal or delimiter not in (",", None) or 2 * commas > len(present)):
        ungrouped = pc.replace_substring_regex(cells, f"[.{_SPACES}]", "")
        plain = pc.replace_substring(ungrouped, ",", ".")
    else:
        return cells
    return pc.if_else(absent, cells, plain)


def _ambiguous(name: str, cells: pa.Array, rows: Rows) -> AnovaError:
    row = pc.index(pc.match_substring_regex(cells, _EITHER_WAY), True).as_py()
    return AnovaError(
        f"Column '{name}' has '{cells[row].as_py()}' in {rows.name(row)}, which could hold a "
        "decimal mark or a thousands separator. Name the decimal mark with --decimal point or "
        "--decimal comma; in Python, pass pandas.read_csv(..., sep=, decimal=, thousands=) as the "
        "data."
    )


def _count(cells: pa.Array, pattern: str) -> int:
    return int(pc.match_substring_regex(cells, pattern).true_count)
