"""The columns that a formula uses, in one form whatever they came from, and how names find them."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesanova.arrays import Bools, Floats, Ints
from bayesanova.errors import AnovaError, listed, unknown
from bayesanova.io.times import in_seconds
from bayesanova.notes import Note

type Kind = Literal["numbers", "labels", "mixed"]

# What stands in a spreadsheet's cell whose formula has no stored value.
UNCALCULATED = "#UNCALCULATED!"
NOT_AVAILABLE = ("NA", "n/a", "N/A", "n.a.", "N.A.")
_FAILED_FORMULA = r"^#[A-Z][A-Z/0_]+[!?]$"
# A number with a unit, such as 33%, is ordered as text, as R would order it.
_WITH_UNIT = r"[^-+−.\deE].*\d|\d.*[^-+−.\deE]"
_APART = "They are kept as separate levels; if they mean the same, spell them alike."
# A number spelt to the limit of a float's precision, such as 0.30000000000000004.
_EVERY_DIGIT = re.compile(r"-?\d+\.\d{10,}(e-?\d+)?$")


@dataclass(frozen=True, eq=False)
class Rows:
    """How the user would find a row: by its index in a frame, or by its `place` in a file."""

    index: pd.Index
    word: str = "row"
    places: Ints | None = None

    def name(self, i: int) -> str:
        place = self.index[i : i + 1].tolist()[0] if self.places is None else self.places[i]
        return f"{self.word} {place}"

    def take(self, order: Ints) -> Rows:
        places = None if self.places is None else self.places[order]
        return Rows(self.index.take(order), self.word, places)


@dataclass(frozen=True, eq=False)
class Column:
    """One column. Its `kind` is "mixed" when most cells are numbers and some are not.

    `values` are NaN where a cell is not a number, and `spellings` are the cells as typed, if they
    came as text, or the labels that a file gives its values. Without `codes`, both have an entry
    for each row. With them, both have one for each distinct cell, and a row's code is its place
    there, or -1 if it is missing. `ordered` spellings are already in the order of the levels,
    which ranks them unless the column `is_nominal`.
    """

    name: str
    kind: Kind
    rows: Rows
    missing: Bools
    values: np.ndarray[Any, Any]
    codes: Ints | None = None
    spellings: pa.Array | None = None
    ordered: bool = False
    is_nominal: bool = False

    def numbers(self) -> Floats:
        """The cells as numbers, NaN where missing."""
        if self.codes is None:
            return np.where(self.missing, np.nan, self.values.astype(float, copy=False))
        if (unread := self.not_numbers()).any():
            self.refuse_failed_formulas()
            cell = self.cell(int(unread.argmax()))
            remedy = "Correct the cell, or list it in the option 'missing'"
            if re.search(r"\d,\d", cell):
                remedy = "Write the numbers with a decimal point and no thousands separator"
            raise AnovaError(
                f"Column '{self.name}' has {cell}, which cannot be read as a number. {remedy}."
            )
        return np.asarray(np.append(self.values, np.nan)[self.codes])

    def take(self, order: Ints, rows: Rows) -> Column:
        """The cells at these positions, as those of `rows`."""
        column = replace(self, rows=rows, missing=self.missing[order])
        if self.codes is not None:
            return replace(column, codes=self.codes[order])
        spellings = None if self.spellings is None else self.spellings.take(order)
        return replace(column, values=self.values[order], spellings=spellings)

    def levels(self) -> tuple[Ints, tuple[str, ...]]:
        """A code for each row, -1 where missing, and the labels in order."""
        return self._levels

    def label_notes(self) -> tuple[Note, ...]:
        """Warnings about labels that may be slips, for a column that is used as a factor."""
        if self.spellings is None:
            return ()
        labels = self.levels()[1]
        notes = []
        if twins := _twins(labels, [_plain(label) for label in labels]):
            cases = _twins(twins, [label.casefold() for label in twins])
            how = "case" if len(cases) == len(twins) else "case, spacing or form"
            text = f"'{self.name}' has labels that differ only in {how}: {listed(twins)}. {_APART}"
            notes.append(Note("label-twins", text, serious=True))
        if self.kind == "numbers" and (twins := _twins(labels, list(map(_as_number, labels)))):
            text = f"'{self.name}' has labels that are equal as numbers: {listed(twins)}. {_APART}"
            notes.append(Note("label-twins", text, serious=True))
        if self.ordered:
            return tuple(notes)
        for mark in (mark for mark in NOT_AVAILABLE if mark in labels):
            text = (
                f"The text '{mark}' is a level of '{self.name}'. If it marks a missing value, "
                f"say so with missing=['{mark}']."
            )
            notes.append(Note("label-na", text))
        if len(_orders_in_time(labels)) > 1:
            text = (
                f"The dates in '{self.name}', such as {listed(labels[:2])}, could have the day or "
                "the month first, so they are sorted as text. For the order of time, write them "
                "as in 2024-03-31."
            )
            notes.append(Note("label-dates", text))
        return tuple(notes)

    @cached_property
    def _levels(self) -> tuple[Ints, tuple[str, ...]]:
        if self.spellings is None:
            if not self.missing.any():
                return _number_levels(self.values)
            numbered = np.full(len(self.values), -1, dtype=np.intp)
            numbered[~self.missing], labels = _number_levels(self.values[~self.missing])
            return numbered, labels
        codes, spellings, values = self.codes, self.spellings, self.values
        if codes is None:
            codes, spellings = encode(spellings)
            values = spellings.cast(pa.float64()).to_numpy()
        order = np.arange(len(values)) if self.ordered else _level_order(spellings, values)
        labels = spellings.take(order).to_pylist()
        places = np.argsort(order)
        if not np.isnan(values).all() and any(is_long := list(map(_EVERY_DIGIT.match, labels))):
            numbers = rounded(values[order])
            short = {numbers[i]: label for i, label in enumerate(labels) if not is_long[i]}
            for i in itertools.compress(range(len(labels)), is_long):
                labels[i] = short.get(numbers[i]) or spell_number(numbers[i])
            merged, distinct = encode(pa.array(labels))
            places, labels = merged[places], distinct.to_pylist()
        return np.append(places, -1)[codes], tuple(labels)

    def refuse_failed_formulas(self) -> None:
        """A spreadsheet's error, such as #REF!, is neither a label nor a missing value."""
        if self.codes is None or not pc.starts_with(self.spellings, "#").true_count:
            return
        failed = pc.match_substring_regex(self.spellings, _FAILED_FORMULA)
        if (rows := np.isin(self.codes, pc.indices_nonzero(failed))).any():
            cell = self.cell(int(rows.argmax()))
            remedy = "Correct the formula, or list the error in the option 'missing'"
            if UNCALCULATED in cell:
                cell = cell.replace(f"'{UNCALCULATED}'", "a formula with no stored value")
                remedy = "Open the workbook in a spreadsheet program and save it again"
            raise AnovaError(f"Column '{self.name}' has {cell}. {remedy}.")

    def cell(self, row: int) -> str:
        """A cell of text and its place, for a message: "'<0.1' in line 5"."""
        assert self.codes is not None and self.spellings is not None
        return f"'{self.spellings[self.codes[row]].as_py()[:40]}' in {self.rows.name(row)}"

    def not_numbers(self) -> Bools:
        """The rows that hold something other than a number."""
        if self.codes is None:
            return np.zeros_like(self.missing)
        return np.isnan(np.append(self.values, 0))[self.codes]


@dataclass(frozen=True, eq=False)
class Table:
    """Copies of the columns that were asked for, under the names that were used to ask."""

    columns: Mapping[str, Column]
    rows: Rows
    notes: tuple[Note, ...] = ()

    def __len__(self) -> int:
        return len(self.index)

    @property
    def index(self) -> pd.Index:
        return self.rows.index

    def row_name(self, i: int) -> str:
        """Where the user finds the row at position `i`, such as "row 7" or "line 9"."""
        return self.rows.name(int(i))

    def take(self, order: Ints) -> Table:
        """The rows at these positions, which keep their names."""
        rows = self.rows.take(order)
        columns = {name: column.take(order, rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, rows=rows)


def encode(cells: pa.Array) -> tuple[Ints, pa.Array]:
    """Each cell's place among the distinct cells, -1 if it is null, and those cells."""
    encoded = cells.dictionary_encode()
    places = encoded.indices.fill_null(-1) if cells.null_count else encoded.indices
    return places.to_numpy().astype(np.intp), encoded.dictionary


def in_formula(column: str) -> str:
    """A column's name as a formula must spell it."""
    return column if column.replace(".", "_").isidentifier() else f"`{column}`"


def spell_number(value: object) -> str:
    """A number as a label: its shortest spelling, and a whole number without ".0"."""
    if isinstance(value, np.float32 | np.float16):
        value = float(str(value))  # NumPy would give 1234567 an exponent.
    text = str(value).removesuffix(".0")
    return "0" if text == "-0" else text


def rounded(values: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Numbers to 12 significant digits, so that 0.1 + 0.2 and 0.3 are the same level.

    Whole numbers and very large ones may be identifiers, and keep every digit.
    """
    if values.dtype.kind != "f":
        return values
    exact, precision = values.astype(float), np.finfo(values.dtype)
    sizes = np.where(np.isfinite(exact), np.abs(exact), 0.0)
    inexact = (sizes % 1 > 0) & (sizes < 1e9) & (sizes > 1e-280)
    scale = 10 ** (min(12, precision.precision) - 1 - np.floor(np.log10(sizes[inexact])))
    given, short = exact[inexact], np.rint(exact[inexact] * scale) / scale
    # Single precision has no digits to spare: 100000.1 is no rounding error of 100000.
    is_error = np.abs(short - given) <= max(4 * float(precision.eps), 1e-11) * sizes[inexact]
    exact[inexact] = np.where(is_error, short, given)
    # A sum that should be zero, as in np.arange(-0.3, 0.3, 0.1), is far below the other values.
    tiny = sizes < 1e-14
    if tiny.any() and not tiny.all():
        exact[tiny & inexact & (sizes < 1e-12 * sizes[~tiny].min())] = 0
    return exact.astype(values.dtype)


def _number_levels(values: np.ndarray[Any, Any]) -> tuple[Ints, tuple[str, ...]]:
    if (
        values.dtype.kind in "iu"
        and len(values)
        and 0 <= values.min() <= values.max() < 4 * len(values)
    ):
        # Most codes are small whole numbers, which need neither hashing nor sorting.
        seen = np.zeros(int(values.max()) + 1, dtype=bool)
        seen[values] = True
        codes = (np.cumsum(seen, dtype=np.intp) - 1)[values]
        return codes, tuple(map(str, np.flatnonzero(seen).tolist()))
    codes, distinct = pd.factorize(values)
    merged, distinct = pd.factorize(rounded(distinct), sort=True)
    return merged[codes], tuple(map(spell_number, distinct))


def _level_order(spellings: pa.Array, values: Floats) -> Ints:
    """Numbers by value, dates and durations by time, and other text by code point."""
    order: Ints = pc.sort_indices(spellings).to_numpy()
    if np.isnan(values).any():
        by_time = _orders_in_time(spellings.take(order).to_pylist())
        return order[list(by_time.pop())] if len(by_time) == 1 else order
    if pc.match_substring_regex(spellings, _WITH_UNIT).true_count:
        return order
    return order[np.argsort(values[order], kind="stable")]


def _orders_in_time(labels: Sequence[str]) -> set[tuple[int, ...]]:
    return {tuple(np.argsort(way, kind="stable").tolist()) for way in in_seconds(labels)}


def _plain(label: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())


def _twins(labels: Sequence[str], keys: Sequence[Hashable]) -> list[str]:
    """The labels that share a key, each beside its twins."""
    if len(set(keys)) == len(keys):
        return []
    groups: dict[Hashable, list[str]] = {}
    for label, key in zip(labels, keys, strict=True):
        groups.setdefault(key, []).append(label)
    return [label for group in groups.values() if len(group) > 1 for label in group]


def _as_number(label: str) -> float | str:
    try:
        return float(label.replace("−", "-"))
    except ValueError:
        return label


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split())


def _as_in_r(name: str) -> str:
    """What R's read.csv makes of a header, give or take case and the number of dots."""
    dotted = re.sub(r"[\W_]+", ".", _tidy(name).casefold()).strip(".")
    return re.sub(r"^x\.?(?=\d)", "", dotted) or name


# From the strictest to the loosest; the first that matches anything decides.
_HEADER_FORMS: tuple[Callable[[str], str], ...] = (
    str,
    _tidy,
    lambda name: _tidy(name).casefold(),
    _as_in_r,
)


def matches(names: Sequence[str], headers: Sequence[str]) -> dict[str, list[int]]:
    """For each name that fits some header, the positions of all that it fits."""
    found: dict[str, list[int]] = {}
    for spell in _HEADER_FORMS:
        wanted = [name for name in names if name not in found]
        if not wanted:
            break
        # A header that one name spells exactly is not what another name means loosely.
        taken = {position for positions in found.values() for position in positions}
        places: dict[str, list[int]] = {}
        for position, header in enumerate(headers):
            if position not in taken:
                places.setdefault(spell(header), []).append(position)
        found |= {name: places[spell(name)] for name in wanted if spell(name) in places}
    return found


def fitting(pattern: str, headers: Sequence[str]) -> list[str]:
    """The headers that a pattern such as 'score_*' fits: exactly, or else as 'Score 1' does."""

    def loose(text: str) -> str:
        return re.sub(r"[ ._]", "_", _tidy(text).casefold())

    if not set(pattern) & set("*?["):
        return []
    named, loosely = [header for header in headers if header.strip()], loose(pattern)
    exact = [header for header in named if fnmatchcase(header, pattern)]
    return exact or [header for header in named if fnmatchcase(loose(header), loosely)]


def count_found(names: Sequence[str], headers: Sequence[str]) -> int:
    """How many of these names or patterns fit a header."""
    found = matches(names, headers)
    return sum(name in found or bool(fitting(name, headers)) for name in names)


def locate(names: Sequence[str], headers: Sequence[str]) -> dict[str, int]:
    """The position of each name's column. It is an error to fit none, or more than one."""
    found = matches(names, headers)
    known = [header.strip()[:80] for header in headers if header.strip()]
    if absent := [name for name in names if name not in found]:
        raise AnovaError(" ".join(str(unknown("column", name, known)) for name in absent[:3]))
    for name, positions in found.items():
        if len(positions) > 1:
            raise AnovaError(
                f"'{name}' fits {len(positions)} columns with duplicate or similar headers: "
                f"{listed(headers[i] for i in positions)}. Rename or remove all but one."
            )
    return {name: found[name][0] for name in names}
