"""Which factors lie within which, and so which combinations of levels can exist.

The data's nesting comes from `terms.lies_within`. This adds what only the formula shows.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesanova import limits
from bayesanova.arrays import Floats, Ints
from bayesanova.design.controls import controlled
from bayesanova.design.design import Design
from bayesanova.design.terms import Term, lies_within
from bayesanova.errors import LimitError, listed
from bayesanova.linalg.indicators import Indicators, constant, cross, restrict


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

    def groups(self) -> Indicators:
        """Equal cells share a code. Codes follow the levels, the first factor slowest."""
        columns = [
            Indicators(codes, int(codes.max(initial=0)) + 1) for codes in self.codes.values()
        ]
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


class Nesting:
    """The factors of a design, each with those that it is nested in."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self._observed: dict[frozenset[str], Cells] = {}
        self._constant_within: dict[str, list[list[str]]] = {}

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The design's terms, and the interactions that empty cells left with no df."""
        lost = (term for kept in self.design.terms for term in kept.absorbed)
        # A factor can itself be left with no df, and then no mean has cells of it.
        known = set(self.design.factors)
        return (*self.design.terms, *(t for t in lost if known.issuperset(t.factor_names)))

    @cached_property
    def fixed(self) -> list[str]:
        """The factors that marginal means average over."""
        used = {name for t in self.design.fixed_terms for name in t.factor_names}
        return [name for name in self.design.factors if name in used]

    @cached_property
    def coarser(self) -> dict[str, list[str]]:
        """For each factor, the others that its level determines."""
        factors = self.design.factors.values()
        return {
            f.name: [g.name for g in factors if g is not f and lies_within(f, g)] for f in factors
        }

    @cached_property
    def controlled(self) -> dict[str, tuple[str, int]]:
        """See `design.controls.controlled`."""
        return {} if self.design.is_balanced else controlled(self.design.terms)

    @cached_property
    def parents(self) -> dict[str, list[str]]:
        """For each factor, those within whose levels it is averaged. There are no cycles.

        Nesting shows in the data, as unique labels; in the formula, as a factor that appears only
        with another; or as a fixed interaction that lies within a factor that it does not name.
        """
        found: dict[str, list[str]] = {name: [] for name in self.design.factors}

        def nest(child: str, outer: Iterable[str]) -> None:
            for name in outer:
                if name not in found[child] and child not in lineage([name], found):
                    found[child].append(name)

        for name in reversed(found):
            nest(name, self.coarser[name])
        for name, (control, _) in self.controlled.items():
            nest(name, [control])
        company = {name: self._always_with(name) for name in found}
        for name, others in company.items():
            nest(name, [other for other in others if name not in company[other]])
        for term in self.design.batches:
            *rest, last = term.factor_names
            outer = set(self.implied(term)).difference(*(self.coarser[k] for k in [*rest, last]))
            if outer and not term.random:
                nest(last, [*rest, *sorted(outer)])
        return found

    def _always_with(self, name: str) -> list[str]:
        terms = [
            names for names in (term.factor_names for term in self.design.terms) if name in names
        ]
        first = terms[0] if terms else []
        return [other for other in first if other != name and all(other in t for t in terms)]

    def implied(self, term: Term) -> list[str]:
        """The factors of a term's coarser batches that it does not name itself."""
        outer = {name for row in term.within for name in self.design.term(row).factor_names}
        return sorted(outer.difference(term.factor_names))

    def observed(self, names: Collection[str]) -> Cells:
        """The combinations of these factors that the data hold."""
        key = frozenset(names)
        if key not in self._observed:
            codes = {name: f.codes for name, f in self.design.factors.items() if name in key}
            self._observed[key] = Cells(self.design.n, codes).distinct()
        return self._observed[key]

    def unset(self, names: Collection[str], cells: Cells) -> dict[str, list[str]]:
        """Those of some factors and their ancestors that `cells` lacks, each after its parents."""
        usable = {*self.fixed, *names, *cells.codes}
        parents = {
            name: [parent for parent in outer if parent in usable]
            for name, outer in self.parents.items()
            if name not in cells.codes
        }
        return {name: parents[name] for name in lineage(names, parents) if name in parents}

    def children(self, cells: Cells, name: str, outer: Sequence[str]) -> tuple[Cells, Ints]:
        """Each cell repeated for the levels of `name` in it, and the cell that each came from."""
        children = self.observed([*outer, name])
        origin, child = cells.matches(children)
        # A combination of parents without data gets one level that was never seen.
        childless = np.flatnonzero(np.bincount(origin, minlength=cells.count) == 0)
        invented = self.design.factors[name].levels + cells.only(outer).groups().codes[childless]
        origin = np.append(origin, childless)
        codes = {**cells.take(origin).codes, name: np.append(children.codes[name][child], invented)}
        return Cells(len(origin), codes), origin

    def children_each(self, name: str, outer: Sequence[str]) -> float:
        """How many levels of a factor lie in a cell of its parents, on average."""
        return self.observed([*outer, name]).count / self.observed(outer).count

    def expanded(self, cells: Cells, names: Collection[str]) -> tuple[Cells, Indicators]:
        """Cells split by the levels of more factors, with each part's origin and equal share."""
        shares = Indicators(np.arange(cells.count), cells.count)
        for name, outer in self.unset(names, cells).items():
            cells, origin = self.children(cells, name, outer)
            values = (shares.multipliers / np.bincount(origin))[origin]
            shares = Indicators(shares.codes[origin], shares.levels, values)
        return cells, shares

    def carriers(self, column: str, given: Collection[str]) -> list[str]:
        """Factors whose levels settle a numeric column: `given` ones, or else fixed ones."""
        if column in self.design.factors:
            return [column]
        if column not in self._constant_within:
            values = constant(self.design.n)._replace(values=self.design.numbers(column))
            groups = [([name], factor.block) for name, factor in self.design.factors.items()]
            groups += [
                (term.factor_names, term.block._replace(values=None))
                for term in self.design.batches
                if len(term.factors) > 1
            ]
            self._constant_within[column] = [k for k, block in groups if restrict(values, block)]
        pools, found = ({*given}, {*given, *self.fixed}), self._constant_within[column]
        return next((names for pool in pools for names in found if pool.issuperset(names)), [])

    def carried(self, column: str, carriers: Sequence[str], cells: Cells) -> Floats:
        """A column's value in each cell of its `carriers`, or its mean in one that has no data."""
        numbers = self.design.numbers(column)
        values = np.full(cells.count, numbers.mean())
        if carriers:
            rows = Cells(self.design.n, {k: self.design.factors[k].codes for k in carriers})
            first = rows.groups().representatives()
            cell, level = cells.only(carriers).matches(rows.take(first))
            values[cell] = numbers[first[level]]
        return values

    def bound_sets(self, named: Collection[str]) -> list[set[str]]:
        """Sets of factors that can take only their observed combinations, once `named` are set.

        Together they cover `named` and every factor that follows from those.
        """
        sets = [{name, *self.coarser[name]} for name in named]
        sets += [{name, self.controlled[name][0]} for name in named if name in self.controlled]
        known = set().union(*sets)
        for term in self.design.batches:
            if known.issuperset(term.factor_names) and (term.random or self.implied(term)):
                sets.append({*term.factor_names, *self.implied(term)})
        known = set().union(*sets)
        sets += [{k, *self.parents[k]} for k in sorted(known) if known.issuperset(self.parents[k])]
        return sorted(sets, key=len, reverse=True)


def lineage(names: Iterable[str], parents: dict[str, list[str]]) -> list[str]:
    """Some factors and all their ancestors, each after its parents."""
    ordered: dict[str, None] = {}

    def visit(name: str) -> None:
        if name not in ordered:
            for parent in parents.get(name, ()):
                visit(parent)
            ordered[name] = None

    for name in names:
        visit(name)
    return list(ordered)
