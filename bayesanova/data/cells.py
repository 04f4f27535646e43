"""Cells of text become a column: which are missing, which are numbers, and which are labels."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesanova.arrays import Bools, Floats, Ints
from bayesanova.data.table import Column, Kind, Rows, encode

MISSING_IN_FILES = ("NA", "#N/A")
MISSING_AMONG_NUMBERS = (*MISSING_IN_FILES, "NaN", "nan", "NAN", ".", "<NA>")

_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[iI]nf(inity)?)$"
_WITH_COMMA = r"^[-+]?[\d. ]*\d,\d[\d,.]*$"
_CENSORED = r"^[<>≤≥]=? ?[-+]?[\d.,]+$"
_WORD = re.compile(r"(?!(n[./]?[ad]\.?|missing)$)[^\W\d]", re.IGNORECASE)
_TRUTH = {"false": 0.0, "true": 1.0}
_FEW_LEVELS = 12
_SAMPLE = 100


@dataclass(frozen=True)
class Reading:
    """How to read the cells of one table. `missing` replaces the usual marks of a missing value.

    In a file everything is text. In a frame the user chose the type, so text counts for more.
    """

    rows: Rows
    source: Literal["file", "frame"]
    missing: Sequence[str] | None = None

    def absent_numbers(self, cells: pa.Array) -> pa.BooleanArray:
        """Which cells are missing, if the column is one of numbers."""
        marks = MISSING_AMONG_NUMBERS if self.missing is None else self.missing
        return pc.is_in(cells, pa.array(["", *marks], cells.type))


def text_column(name: str, cells: pa.Array, reading: Reading) -> Column:
    """The column for an Arrow array of text."""
    return coded_column(name, *encode(cells), reading)


def clean_numbers(name: str, cells: pa.Array, reading: Reading) -> Column | None:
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
        trimmed = pa.array(map(_composed, trimmed.to_pylist()), trimmed.type)
    if not trimmed.equals(spellings):
        merged, spellings = encode(trimmed)
        codes = np.append(merged, -1)[codes]
    values = _values(spellings)
    words = np.flatnonzero(np.isnan(values))
    texts = (spellings if len(words) == len(values) else spellings.take(words)).to_pylist()

    absent = np.zeros(len(values), dtype=bool)
    absent[words] = _absent(texts, len(words) < len(values) and not ordered, reading)
    if reading.missing:
        absent |= flags(pc.is_in(spellings, pa.array(reading.missing, spellings.type)))
        absent |= np.isin(values, marked_numbers(reading.missing))
    if absent.any():
        codes = np.append(np.where(absent, -1, np.cumsum(~absent) - 1), -1)[codes]
        spellings, values = spellings.filter(~absent), values[~absent]

    kind = "labels" if ordered else _kind(codes, spellings, values, texts)
    if kind == "numbers" and reading.source == "frame" and not texts and not (values % 1).any():
        # Whole numbers that the user turned into text are codes.
        kind = "labels"
    if len(values) <= len(_TRUTH) and kind == "labels":
        truth = [_TRUTH.get(label.casefold(), np.nan) for label in spellings.to_pylist()]
        values = np.where(np.isnan(values), truth, values)
    return Column(name, kind, reading.rows, codes < 0, values, codes, spellings, ordered)


def marked_numbers(missing: Sequence[str]) -> Floats:
    """The numbers among the user's marks of a missing value, such as -999."""
    return _values(pa.array(missing, pa.string()))


def _composed(text: str) -> str:
    """One spelling for what looks the same: accents joined to letters, and no invisible marks."""
    return unicodedata.normalize("NFC", text.strip(" \u200b\ufeff"))


def _absent(words: list[str], among_numbers: bool, reading: Reading) -> list[bool]:
    marks: Sequence[str] = ()
    if reading.missing is None:
        if among_numbers and set(words) <= {"", *MISSING_AMONG_NUMBERS}:
            marks = MISSING_AMONG_NUMBERS
        elif reading.source == "file":
            marks = MISSING_IN_FILES
    return [not word or word in marks for word in words]


def _values(spellings: pa.Array) -> Floats:
    """The number that each text spells, or NaN."""
    plain = pc.replace_substring(spellings, "−", "-")
    numeric = flags(pc.match_substring_regex(plain, _NUMBER))
    values = np.full(len(plain), np.nan)
    if numeric.any():
        values[numeric] = plain.filter(numeric).cast(pa.float64()).to_numpy()
    return values


def _kind(codes: Ints, spellings: pa.Array, values: Floats, words: list[str]) -> Kind:
    plain = ~np.isnan(values)
    if plain.all():
        return "numbers"
    if not plain.any() and not any("," in word for word in words):
        return "labels"
    counts = np.bincount(codes + 1, minlength=len(values) + 1)[1:]
    with_comma = flags(pc.match_substring_regex(spellings, _WITH_COMMA))
    censored = flags(pc.match_substring_regex(spellings, _CENSORED))
    if counts[plain | with_comma | censored].sum() * 2 <= counts.sum():
        return "labels"
    # A few doses and a "control" are a factor, whereas one stray word is a slip.
    named_groups = (
        len(values) <= _FEW_LEVELS
        and counts[~plain].min() > 1
        and all(map(_WORD.match, spellings.filter(~plain).to_pylist()))
    )
    return "labels" if named_groups else "mixed"


def flags(mask: pa.BooleanArray) -> Bools:
    """An Arrow mask as a NumPy one."""
    array: Bools = mask.to_numpy(zero_copy_only=False)
    return array
