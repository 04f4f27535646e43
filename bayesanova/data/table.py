"""The columns that a formula uses, in one form whatever they came from."""

from __future__ import annotations

import unicodedata
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesanova.arrays import Bools, Floats, Ints
from bayesanova.errors import AnovaError, listed
from bayesanova.notes import Note

type Kind = Literal["numbers", "labels", "mixed"]

_APART = "They are kept as separate levels; if they mean the same, spell them alike."


@dataclass(frozen=True, eq=False)
class Rows:
    """How the user would find a row: by its index in a frame, or by its `place` in a file."""

    index: pd.Index
    word: str = "row"
    places: Ints | None = None

    def name(self, i: int) -> str:
        place = self.index[i : i + 1].tolist()[0] if self.places is None else self.places[i]
        return f"{self.word} {place}"


@dataclass(frozen=True, eq=False)
class Column:
    """One column. Its `kind` is "mixed" when most cells are numbers and some are not.

    `values` are NaN where a cell is not a number, and `spellings` are the cells as typed, if they
    came as text. Without `codes`, both have an entry for each row. With them, both have one for
    each distinct cell, and a row's code is its place there, or -1 if it is missing. `ordered`
    spellings are already in the order of the levels.
    """

    name: str
    kind: Kind
    rows: Rows
    missing: Bools
    values: np.ndarray[Any, Any]
    codes: Ints | None = None
    spellings: pa.Array | None = None
    ordered: bool = False

    def numbers(self) -> Floats:
        """The cells as numbers, NaN where missing."""
        if self.codes is None:
            return np.where(self.missing, np.nan, self.values.astype(float, copy=False))
        numbers: Floats = np.append(self.values, np.nan)[self.codes]
        unread = np.isnan(numbers) & ~self.missing
        if unread.any():
            raise self._not_a_number(int(unread.argmax()))
        return numbers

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
        if self.kind == "numbers" and (twins := _twins(labels, list(map(_value, labels)))):
            text = f"'{self.name}' has labels that are equal as numbers: {listed(twins)}. {_APART}"
            notes.append(Note("label-twins", text, serious=True))
        if "NA" in labels and not self.ordered:
            text = (
                f"The text 'NA' is a level of '{self.name}'. If it marks a missing value, "
                "say so with missing=['NA']."
            )
            notes.append(Note("label-na", text))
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
        if self.ordered:
            return codes.copy(), tuple(spellings.to_pylist())
        order = pc.sort_indices(spellings).to_numpy()
        if not np.isnan(values).any():
            order = order[np.argsort(values[order], kind="stable")]
        place = np.append(np.argsort(order), -1)
        return place[codes], tuple(spellings.take(order).to_pylist())

    def _not_a_number(self, row: int) -> AnovaError:
        assert self.codes is not None and self.spellings is not None
        cell = self.spellings[self.codes[row]].as_py()
        if "," in cell and any(map(str.isdigit, cell)):
            remedy = "Write the column's numbers with a decimal point and no thousands separator"
        else:
            remedy = f"Correct the cell, or list '{cell[:40]}' in the option 'missing'"
        groups = ""
        if self.kind == "mixed" and 3 * len(self.spellings) <= 2 * len(self.codes):
            groups = f" If the column holds groups, write C({in_formula(self.name)})."
        return AnovaError(
            f"Column '{self.name}' has '{cell[:40]}' in {self.rows.name(row)}, which cannot be "
            f"read as a number. {remedy}.{groups}"
        )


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
    text = str(value).removesuffix(".0")
    return "0" if text == "-0" else text


def _number_levels(values: np.ndarray[Any, Any]) -> tuple[Ints, tuple[str, ...]]:
    if values.dtype.kind not in "iu" or not len(values):
        codes, distinct = pd.factorize(values, sort=True)
        return codes, tuple(map(spell_number, distinct))
    if values.min() >= 0 and values.max() < 4 * len(values):
        # Most codes are small whole numbers, which need neither hashing nor sorting.
        seen = np.zeros(int(values.max()) + 1, dtype=bool)
        seen[values] = True
        codes, distinct = (np.cumsum(seen, dtype=np.intp) - 1)[values], np.flatnonzero(seen)
    else:
        codes, distinct = pd.factorize(values, sort=True)
    return codes, tuple(map(str, distinct.tolist()))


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


def _value(label: str) -> float:
    return float(label.replace("−", "-"))
