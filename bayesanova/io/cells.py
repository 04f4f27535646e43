"""Cells of text become a column: which are missing, which are numbers, and which are labels."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesanova.arrays import Bools, Floats, Ints
from bayesanova.errors import AnovaError
from bayesanova.io.table import NOT_AVAILABLE, Column, Kind, Rows, encode

_MISSING_IN_FILES = ("NA", "#N/A")
_MISSING_AMONG_NUMBERS = (*NOT_AVAILABLE, "#N/A", "na", "NaN", "nan", "NAN", ".", "<NA>")
# Up to this many repeated values are taken for the levels of a factor.
FEW_LEVELS = 12

_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[iI]nf(inity)?)$"
_SPACES = " '’\u00a0\u202f\u2009"
_SIGN = "^[-+−]?"
# Thousands, or a number with three decimals: the cell alone cannot say which.
_EITHER_WAY = _SIGN + r"[1-9]\d{0,2}[.,]\d{3}$"
_CURRENCY = r"[A-Z]{0,2}\$|[€£¥₹₩]"
_UNIT = r"[%‰]|°[CF]?|([kcmµμun]?[gmlLM]|m?s|min|h|d|lbs?|ppm)(/[a-zA-Z]+)?"
_WITH_UNIT = rf"^[-+−]?({_CURRENCY})|\d.?({_CURRENCY}|{_UNIT})$"
_AMOUNT = re.compile(
    rf"(?P<sign>[-+−]?)(?P<before>{_CURRENCY})?\s?(?P<number>[-+−]?[\d.,{_SPACES}]*\d)\s?"
    rf"(?P<after>{_CURRENCY}|{_UNIT})?"
)
# Cells that stand for a measurement without being a plain number: "<0.1", "12,5".
_NEARLY_A_NUMBER = r"^([<>≤≥]=? ?[-+]?[\d.,]+|[-+]?[\d. ]*\d,\d[\d,.]*)$"
# Cells that name no group however often they occur: a detection limit, a gap, a failed formula.
_NEVER_A_LABEL = r"(?i)^([<>≤≥]=? ?)?[-+]?\d*[.,][\d.,]+$|^(n[./]?[ad]\.?|missing|[^\pL\d]+|#\D.*)$"
_LOOK_ALIKES = str.maketrans("\u00a0\u202f０１２３４５６７８９．－", "  0123456789.-")
_TRUTH = {"false": 0.0, "true": 1.0}
_SAMPLE = 100


@dataclass(frozen=True)
class Reading:
    """How to read the cells of one table. `missing` replaces the usual marks of a missing value.

    In a file everything is text. In a frame the user chose the type, so text counts for more.
    `decimal` is the decimal mark, if the user named it.
    """

    rows: Rows
    source: Literal["file", "frame"]
    missing: Sequence[str] | None = None
    delimiter: str | None = None
    decimal: str | None = None

    def absent_numbers(self, cells: pa.Array) -> pa.BooleanArray:
        """Which cells are missing, if the column is one of numbers."""
        marks = _MISSING_AMONG_NUMBERS if self.missing is None else self.missing
        return pc.is_in(cells, pa.array(["", *marks], cells.type))


def file_column(name: str, cells: pa.Array, reading: Reading) -> Column:
    """The column for the cells of a text file or a worksheet."""
    point_is_decimal = reading.delimiter != ";" and reading.decimal != ","
    if point_is_decimal and (column := _clean_numbers(name, cells, reading)):
        return column
    plain = _with_decimal_points(cells, reading)
    if plain is None:
        row = pc.index(pc.match_substring_regex(cells, _EITHER_WAY), True).as_py()
        raise AnovaError(
            f"Column '{name}' has '{cells[row].as_py()}' in {reading.rows.name(row)}, which could "
            "hold a decimal mark or a thousands separator. Name the decimal mark with --decimal "
            "point or --decimal comma; in Python, pass pandas.read_csv(..., sep=, decimal=, "
            "thousands=) as the data."
        )
    return _clean_numbers(name, plain, reading) or coded_column(name, *encode(plain), reading)


def _clean_numbers(name: str, cells: pa.Array, reading: Reading) -> Column | None:
    """The column if every cell of a file is plainly a number or missing, which is quick to try."""
    absent = reading.absent_numbers(cells)
    if absent.true_count:
        cells = pc.if_else(absent, None, cells)
    try:
        # A cast is slow to fail, so labels are caught on a sample.
        cells.drop_null()[:_SAMPLE].cast(pa.float64())
        values = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    missing = flags(absent)
    marked = reading.missing and np.isin(values, marked_numbers(reading.missing)).any()
    if marked or missing.all() or not np.isfinite(values[~missing]).all():
        return None
    return Column(name, "numbers", reading.rows, missing, values, spellings=cells)


def coded_column(
    name: str, codes: Ints, spellings: pa.Array, reading: Reading, *, ordered: bool = False
) -> Column:
    """The column whose row i is `spellings[codes[i]]`. `ordered` spellings are always labels."""
    codes = codes.astype(np.intp, copy=False)
    trimmed = pc.utf8_trim_whitespace(spellings)
    if pc.string_is_ascii(trimmed).false_count:
        trimmed = pa.array(_composed(trimmed.to_pylist()), trimmed.type)
    if not trimmed.equals(spellings):
        merged, spellings = encode(trimmed)
        codes = np.append(merged, -1)[codes]
    values = _values(spellings)
    # Most columns of labels hold no number at all, and are spared the slower patterns.
    only_words = np.isnan(values).all() and not _count(spellings, r"^[^A-Za-z]*\d|\$")
    has_units = bool(not only_words and np.isnan(values).any() and _count(spellings, _WITH_UNIT))
    if has_units:
        values = _amounts(spellings, reading)
    words = np.flatnonzero(np.isnan(values))
    texts = (spellings if len(words) == len(values) else spellings.take(words)).to_pylist()

    absent = np.zeros(len(values), dtype=bool)
    # In a file, a column of nothing but marks is one of numbers that were never measured.
    may_be_numbers = len(words) < len(values) or reading.source == "file"
    absent[words] = _absent(texts, may_be_numbers and not ordered, reading)
    if reading.missing:
        absent |= flags(pc.is_in(spellings, pa.array(reading.missing, spellings.type)))
        absent |= np.isin(values, marked_numbers(reading.missing))
    if absent.any():
        codes = np.append(np.where(absent, -1, np.cumsum(~absent) - 1), -1)[codes]
        spellings, values = spellings.filter(~absent), values[~absent]

    is_labels = ordered or (only_words and len(values) > 0)
    kind = "labels" if is_labels else _kind(codes, spellings, values, has_units)
    only_digits = not (texts or has_units or (np.nan_to_num(values) % 1).any())
    if reading.source == "frame" and only_digits:
        # Whole numbers that the user turned into text are codes.
        kind = "labels"
    if len(values) <= len(_TRUTH) and kind == "labels":
        truth = [_TRUTH.get(label.casefold(), np.nan) for label in spellings.to_pylist()]
        values = np.where(np.isnan(values), truth, values)
    return Column(name, kind, reading.rows, codes < 0, values, codes, spellings, ordered)


def marked_numbers(missing: Sequence[str]) -> Floats:
    """The numbers among the user's marks of a missing value, such as -999."""
    return _values(pa.array(missing, pa.string()))


def _composed(texts: list[str]) -> list[str]:
    """One spelling for what looks the same: accents joined to letters, and no invisible marks.

    A no-break space is a plain one if the label is also typed so, and full-width digits are digits.
    """
    texts = [unicodedata.normalize("NFC", text.strip(" \u200b\ufeff")) for text in texts]
    typed, plain = set(texts), (text.translate(_LOOK_ALIKES) for text in texts)
    return [
        p if p in typed or re.match(_NUMBER, p) else t for t, p in zip(texts, plain, strict=True)
    ]


def _absent(words: list[str], among_numbers: bool, reading: Reading) -> list[bool]:
    marks: Sequence[str] = ()
    if reading.missing is None:
        if among_numbers and set(words) <= {"", *_MISSING_AMONG_NUMBERS}:
            marks = _MISSING_AMONG_NUMBERS
        elif reading.source == "file":
            marks = _MISSING_IN_FILES
    return [not word or word in marks for word in words]


def _values(spellings: pa.Array) -> Floats:
    """The number that each text spells, or NaN."""
    plain = pc.replace_substring(spellings, "−", "-")
    numeric = flags(pc.match_substring_regex(plain, _NUMBER))
    values = np.full(len(plain), np.nan)
    if numeric.any():
        values[numeric] = plain.filter(numeric).cast(pa.float64()).to_numpy()
    return values


def _amounts(spellings: pa.Array, reading: Reading) -> Floats:
    """The numbers in cells such as "42%", "$1,200" or "5 mg", where all have the same unit."""
    found = [_AMOUNT.fullmatch(text) for text in spellings.to_pylist()]
    # Zero needs no unit.
    units = {m["before"] or m["after"] for m in found if m and m["number"].strip("0.,")}
    if len(units) != 1:
        return _values(spellings)
    if re.search(r"^\$|[£¥₹₩]", units.pop() or ""):
        # The countries of these currencies write a decimal point.
        reading = replace(reading, decimal=reading.decimal or ".")
    if reading.delimiter != ";":
        reading = replace(reading, delimiter="\t")  # With a unit, "12,5" is no slip of the finger.
    bare = pa.array([m["sign"] + m["number"] if m else "" for m in found])
    plain = _with_decimal_points(bare, reading)
    return _values(spellings if plain is None else plain)


def _kind(codes: Ints, spellings: pa.Array, values: Floats, has_units: bool) -> Kind:
    """A column that is mostly numbers is "mixed" unless it is plainly a few repeated groups."""
    is_number = ~np.isnan(values)
    if is_number.all():
        return "numbers"
    numeric = is_number | flags(pc.match_substring_regex(spellings, _NEARLY_A_NUMBER))
    if has_units:
        numeric |= [bool(_AMOUNT.fullmatch(text)) for text in spellings.to_pylist()]
    counts = np.bincount(codes + 1, minlength=len(values) + 1)[1:]
    if counts[numeric].sum() * 2 <= counts.sum():
        return "labels"
    # "0, 1, 2, 3+" and "control, 10, 20" are groups, whereas one stray word is a slip.
    repeated = counts[~is_number].min() > 1 and np.median(counts) > 1
    is_slip = _count(spellings.filter(~is_number), _NEVER_A_LABEL)
    return "labels" if len(values) <= FEW_LEVELS and repeated and not is_slip else "mixed"


def _notation(decimal: str, groups: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}([{groups}{_SPACES}]\d{{3}})+"
    return rf"{_SIGN}(({whole})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"


def _with_decimal_points(cells: pa.Array, reading: Reading) -> pa.Array | None:
    """Rewrite numbers that have decimal commas or thousands separators; None if they are ambiguous.

    Any other column is returned as it came, as is one whose notation is not consistent.
    """
    delimiter, decimal = reading.delimiter, reading.decimal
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
            return None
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


def _count(cells: pa.Array, pattern: str) -> int:
    return int(pc.match_substring_regex(cells, pattern).true_count)


def flags(mask: pa.BooleanArray) -> Bools:
    """An Arrow mask as a NumPy one."""
    array: Bools = mask.to_numpy(zero_copy_only=False)
    return array
