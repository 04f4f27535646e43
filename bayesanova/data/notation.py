"""Numbers as locales write them: decimal commas and thousands separators."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from bayesanova.data.table import Rows
from bayesanova.errors import AnovaError
from bayesanova.notes import Note

_SPACES = " '’\u00a0\u202f\u2009"
_SIGN = "^[-+−]?"
# Thousands, or a number with three decimals: the cell alone cannot say which.
_EITHER_WAY = _SIGN + r"[1-9]\d{0,2}[.,]\d{3}$"


def _notation(decimal: str, groups: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}([{groups}{_SPACES}]\d{{3}})+"
    return rf"{_SIGN}(({whole})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"


def plain_numbers(
    name: str, cells: pa.Array, marks: Sequence[str], rows: Rows, delimiter: str | None
) -> tuple[pa.Array, list[Note]]:
    """Rewrite a column of numbers with decimal points and no separators.

    Any other column is returned as it came, as is one whose notation is not consistent. `marks`
    stand for missing values.
    """
    suspect = rf"{_SIGN}[\d.]*(,|\d[{_SPACES}]|\.\d{{3}}\.)\d"
    if delimiter == ";":
        suspect += "|" + _EITHER_WAY
    if not _count(cells, suspect):
        return cells, []
    absent = pc.is_in(cells, pa.array(["", *marks], cells.type))
    present = cells.filter(pc.invert(absent))
    point = _count(present, _notation(".", ",")) == len(present)
    comma = _count(present, _notation(",", ".")) == len(present)
    commas = _count(present, ",")
    notes = []
    if point and comma and (doubtful := _count(present, _EITHER_WAY)):
        row = pc.index(pc.match_substring_regex(cells, _EITHER_WAY), True).as_py()
        cell = f"'{cells[row].as_py()}' in {rows.name(row)}"
        if delimiter != ";" or doubtful < len(present):
            raise AnovaError(
                f"Column '{name}' has {cell}, which could hold a decimal mark or a thousands "
                "separator. Save the file without thousands separators; if it has none, show "
                "two or four decimals."
            )
        point = not commas
        text = (
            f"In '{name}', numbers such as {cell} were read as having three decimals. If they "
            "are thousands, save the file without thousands separators."
        )
        notes.append(Note("number-notation", text, serious=True))
    if point:
        plain = pc.replace_substring_regex(cells, f"[,{_SPACES}]", "")
    # Where commas separate the cells, a few decimal commas are slips and not the notation.
    elif comma and (delimiter not in (",", None) or 2 * commas > len(present)):
        plain = pc.replace_substring(
            pc.replace_substring_regex(cells, f"[.{_SPACES}]", ""), ",", "."
        )
    else:
        return cells, []
    return pc.if_else(absent, cells, plain), notes


def _count(cells: pa.Array, pattern: str) -> int:
    return int(pc.match_substring_regex(cells, pattern).true_count)
