"""Linear combinations of the coefficients: what every mean, effect and prediction is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from bayesanova.arrays import Bools, Floats, Ints
from bayesanova.design.design import Design
from bayesanova.design.new_rows import NewRows
from bayesanova.design.terms import Term
from bayesanova.linalg.indicators import Indicators, constant, cross, renumber, sparse

type Sparse = Any

_ROUNDING = 1e-12


class Part(NamedTuple):
    """One term's contribution; the intercept's if `term` is None.

    Row i takes `use.values[i]` times row `use.codes[i]` of `weights`. The columns of `weights` are
    the term's levels and then any levels without data.
    """

    term: Term | None
    use: Indicators
    weights: Sparse


@dataclass(frozen=True, eq=False)
class LinearFunctions:
    """The rows of `mix @ basis`, kept apart so that an average that many rows share is held once.

    The first `seen` columns are laid out by `design.slices`. The rest are levels without data,
    and `unseen` says which of them belong to each batch, or `gaps` to each absorbed interaction.
    """

    mix: Sparse
    basis: Sparse
    seen: int
    unseen: Mapping[str, slice]
    gaps: Mapping[str, slice] = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self.mix.shape[0])

    def take(self, rows: Ints | slice) -> "LinearFunctions":
        return replace(self, mix=self.mix[rows])

    def combined(self, weights: Sparse) -> "LinearFunctions":
        """Weighted sums of the rows."""
        return replace(self, mix=weights @ self.mix)

    def plus_group_means(self, groupings: Sequence[tuple[Indicators, int]]) -> "LinearFunctions":
        """Each row plus, for each grouping, a multiple of the mean of its group."""
        mixes, bases = [self.mix], [self.basis]
        for groups, multiple in groupings:
            shares = sparse([groups._replace(values=1 / groups.sums()[groups.codes])])
            mixes.append(multiple * sparse([groups]))
            bases.append(shares.T @ self.mix @ self.basis)
        return replace(self, mix=hstack(mixes, format="csr"), basis=vstack(bases, format="csr"))

    def plus(self, use: Indicators, weights: Sparse) -> "LinearFunctions":
        """Each row plus the row that `use` names of some further weights of the coefficients."""
        weights = csr_array(weights)
        weights.resize((weights.shape[0], self.basis.shape[1]))
        mix = hstack([self.mix, sparse([use])], format="csr")
        return replace(self, mix=mix, basis=vstack([self.basis, weights], format="csr"))

    def matrix(self) -> Sparse:
        """The weights of the coefficients."""
        return self.mix @ self.basis[:, : self.seen]

    def at(self, coefficients: Floats) -> Floats:
        """The rows' values, with the levels that have no data at zero."""
        return np.asarray(self.mix @ (self.basis[:, : self.seen] @ coefficients))

    def unseen_weights(self, name: str) -> Sparse:
        """The weights of a batch's levels without data."""
        return self.mix @ self.basis[:, self.unseen[name]]

    def lacking(self, name: str) -> Bools:
        """Which rows rest on a level of this batch that has no data."""
        return np.asarray(abs(self.unseen_weights(name)).sum(axis=1) > _ROUNDING)

    def in_gaps(self) -> Bools:
        """Which rows rest on an empty cell of an interaction that has no coefficients."""
        weights = self.mix @ self.basis[:, np.r_[0:0, *self.gaps.values()]]
        return np.asarray(abs(weights).sum(axis=1) > _ROUNDING)


def assemble(design: Design, parts: Sequence[Part]) -> LinearFunctions:
    """The sum of some parts, with at most one for each term."""
    width = design.coefficient_count
    unseen: dict[str, slice] = {}
    gaps: dict[str, slice] = {}
    columns, parts = [], [_without_lost_levels(design, part) for part in parts]
    for term, _, weights in parts:
        own = slice(0, 1) if term is None else design.slices.get(term.name, slice(0, 0))
        extra = weights.shape[1] - (own.stop - own.start)
        columns.append(np.r_[own, width : width + extra][weights.indices])
        if term is not None and extra:
            (unseen if own.stop else gaps)[term.name] = slice(width, width + extra)
            width += extra
    lengths = np.concatenate([[0], *(np.diff(part.weights.indptr) for part in parts)])
    data = np.concatenate([part.weights.data for part in parts])
    shape = (len(lengths) - 1, width)
    basis = csr_array((data, np.concatenate(columns), lengths.cumsum()), shape=shape)
    mix = sparse([part.use for part in parts])
    return LinearFunctions(mix, basis, design.coefficient_count, unseen, gaps)


def _without_lost_levels(design: Design, part: Part) -> Part:
    """Of an absorbed interaction, only the cells without data count."""
    if part.term is None or part.term.name in design.slices:
        return part
    return part._replace(weights=part.weights[:, part.term.levels :])


def direct(term: Term | None, use: Indicators) -> Part:
    """The part in which each row takes one level. Codes past the term's own are new levels."""
    return Part(term, use, sparse([Indicators(np.arange(use.levels), use.levels)]))


def pruned(matrix: Sparse) -> tuple[Sparse, Ints]:
    """A CSR array without its empty columns, and the columns that remain."""
    used = renumber(matrix.indices, max(matrix.shape[1], 1))
    parts = (matrix.data, used.codes, matrix.indptr)
    smaller = csr_array(parts, shape=(matrix.shape[0], used.levels))
    return smaller, matrix.indices[used.representatives()]


def chunks(costs: Floats | Ints, budget: float) -> list[slice]:
    """Runs of rows whose costs add up to about `budget`."""
    starts = np.unique(np.cumsum(costs) // budget, return_index=True)[1].tolist()
    return [slice(*ends) for ends in zip(starts, [*starts[1:], len(costs)], strict=False)]


def at_rows(design: Design, new: NewRows, centred: bool) -> tuple[LinearFunctions, Ints]:
    """The distinct linear predictors of some rows, without offsets, and which one each row has."""
    one = constant(len(new.offset))
    blocks = [new.blocks[term.name] for term in design.terms]
    alike = Indicators(np.arange(len(one.codes)), len(one.codes))
    if all(block.values is None for block in blocks):
        alike = cross([one, *blocks])
    first = alike.representatives()
    parts = [direct(None, one.take(first))]
    slopes = (term for term in design.terms if term.covariates)
    products = {t.covariates: new.blocks[t.name].multipliers[first] for t in slopes}
    for term in design.terms:
        block = new.blocks[term.name].take(first)
        for product, multiple in term.expansion(centred)[1:]:
            lower = products[product] if product else 1.0
            block = block._replace(values=block.multipliers + multiple * lower)
        for own in term.contrasts:
            use = new.blocks[own.name].take(first)
            values = use.multipliers * block.multipliers if own.owner else block.values
            parts.append(direct(own, use._replace(values=values)))
    lost = (own for term in design.terms for own in term.absorbed if own.name in new.blocks)
    parts += [direct(term, new.blocks[term.name].take(first)) for term in lost]
    return assemble(design, parts), alike.codes


def own_effects(design: Design, term: Term) -> LinearFunctions:
    """The effect of each level of a batch."""
    uses = (
        term.from_contrasts if term.varying else [Indicators(np.arange(term.levels), term.levels)]
    )
    return assemble(design, [direct(*part) for part in zip(term.contrasts, uses, strict=True)])
