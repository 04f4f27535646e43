"""Tables of factor levels, and the joins that the reference grid is made from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from bayesanova import limits
from bayesanova.arrays import Ints
from bayesanova.design.terms import Term
from bayesanova.errors import LimitError, listed
from bayesanova.linalg.blocks import Block, constant, cross


@dataclass(frozen=True, eq=False)
class Cells:
    """`count` combinations of levels: `codes[name][i]` is that factor's level in the ith."""

    count: int
    codes: Mapping[str, Ints]

    @classmethod
    def of(cls, term: Term) -> "Cells":
        """A term's levels, in order."""
        return cls(term.levels, {f.name: term.cells[:, k] for k, f in enumerate(term.factors)})

    def take(self, rows: Ints) -> "Cells":
        return Cells(len(rows), {name: codes[rows] for name, codes in self.codes.items()})

    def only(self, names: Iterable[str]) -> "Cells":
        return Cells(self.count, {name: self.codes[name] for name in names})

    def groups(self) -> Block:
        """Equal cells share a code. Codes follow the levels, the first factor slowest."""
        columns = [Block(codes, int(codes.max(initial=0)) + 1) for codes in self.codes.values()]
        return cross([constant(self.count), *columns])

    def distinct(self) -> "Cells":
        """One cell for each of `groups`."""
        return self.take(self.groups().representatives())

    def matches(self, other: "Cells") -> tuple[Ints, Ints]:
        """Every pair of a cell here and a cell there that agree on the factors they share."""
        shared = [name for name in self.codes if name in other.codes]
        stacked = {name: np.append(self.codes[name], other.codes[name]) for name in shared}
        groups = Cells(self.count + other.count, stacked).groups()
        mine, theirs = groups.codes[: self.count], groups.codes[self.count :]
        sizes = np.bincount(theirs, minlength=groups.levels)
        repeats = sizes[mine]
        total = int(repeats.sum())
        if total > max(limits.GRID_CELLS, self.count, other.count):
            raise LimitError(
                f"This needs {total:,} combinations of {listed({**self.codes, **other.codes})}, "
                f"and the limit is {limits.GRID_CELLS:,}. Ask for fewer factors, fix some with "
                "at=, or write a sparse interaction as random, as in (1 | a:b)."
            )
        starts = (sizes.cumsum() - sizes)[mine] - (repeats.cumsum() - repeats)
        left = np.repeat(np.arange(self.count), repeats)
        return left, np.argsort(theirs, kind="stable")[starts[left] + np.arange(total)]

    def join(self, other: "Cells") -> "Cells":
        """The `matches`, with the factors of both."""
        left, right = self.matches(other)
        return Cells(len(left), {**self.take(left).codes, **other.take(right).codes})
