"""A design arranged for the likelihood: which columns are eliminated first, and at what cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesanova import limits
from bayesanova.arrays import Floats, Ints
from bayesanova.design.terms import Term
from bayesanova.engines.likelihood.cone import Cone, pack, units
from bayesanova.engines.likelihood.fixed import FixedPart
from bayesanova.errors import LimitError
from bayesanova.linalg.cholesky import Products
from bayesanova.linalg.indicators import Indicators, parents, sums_all, times_all, whitening
from bayesanova.linalg.sparsity import Pattern
from bayesanova.model.covariance import Independent, RandomEffectsTerm
from bayesanova.model.model import Model

# Up to this many random columns, a wholly dense factor is quicker than eliminating a chain.
SMALL_COLUMNS = 150


@dataclass(frozen=True, eq=False)
class Bar(RandomEffectsTerm):
    """A random-effects term with `blocks`, its columns made orthonormal.

    The terms' coefficients are `scaling` times those of the blocks.
    """

    blocks: tuple[Indicators, ...]
    scaling: Floats


class Entries(NamedTuple):
    """The non-zero entries of E_i = ∂G/∂θ_i, parameter after parameter from each of `starts`."""

    rows: Ints
    columns: Ints
    weights: Floats
    starts: Ints

    def of(self, parameter: int) -> tuple[Ints, Ints, float]:
        """One parameter's rows and columns, and the value that they share."""
        own = slice(*[*self.starts[parameter : parameter + 2].tolist(), None][:2])
        return self.rows[own], self.columns[own], float(self.weights[own.start])


class ModelMatrices:
    """The columns of a mixed model in the order of elimination: the chain, other bars, then X.

    absorbed: random terms within the span of the fixed ones, which are left out.
    firsts:   the first block of each bar; `spans` holds each bar's columns.
    random:   the number of random columns.
    seconds:  a rough time for one evaluation of the likelihood.
    may_iterate: whether the dense block is so large that a Gaussian fit should try to avoid it.
    """

    def __init__(
        self, model: Model, random: Sequence[Term], weights: Floats, budget: float | None = None
    ) -> None:
        design = model.design
        self.model, self.design, self.weights = model, design, weights
        fixed = [term for term in design.terms if term not in random]
        bars, chained = _ordered(model, random)
        dense = [term for bar in bars[chained:] for term in bar.terms] + fixed
        self.may_iterate = budget is None and _may_iterate(model, dense, fixed)
        self.seconds = _require_affordable(model, dense, budget, self.may_iterate)
        self.fixed = FixedPart(design, fixed, weights, model.level_scales)
        self.absorbed = [term for term in random if self._is_absorbed(term)]
        if self.absorbed:
            bars, chained = _ordered(model, [t for t in random if t not in self.absorbed])
        self.bars = bars
        self.random_blocks = [block for bar in bars for block in bar.blocks]
        self.blocks = [*self.random_blocks, *self.fixed.blocks]
        self.firsts = np.cumsum([0, *(bar.size for bar in bars)]).tolist()
        self.pattern = Pattern(self.blocks, self.firsts[chained])
        starts = [self.pattern.slices[first].start for first in self.firsts]
        self.spans = [slice(starts[k], starts[k + 1]) for k in range(len(bars))]
        self.random: int = starts[-1]
        self.cone = Cone([bar.size for bar in bars])
        self.chained = chained

    def _is_absorbed(self, term: Term) -> bool:
        if term.levels > self.fixed.rank:
            return False
        # A combination with no pattern to it lies in the span only if every column does.
        probe = term.columns(centred=False).times(np.sin(np.arange(1.0, term.levels + 1) ** 2))
        left = self.fixed.least_squares(probe)[1]
        return bool(left @ left <= 1e-20 * (probe @ probe))

    def times(self, coefficients: Floats) -> Floats:
        """Zb + Xβ."""
        return times_all(self.blocks, coefficients)

    def sums(self, vector: Floats) -> Floats:
        """Z'v above X'v."""
        return sums_all(self.blocks, vector)

    @cached_property
    def entries(self) -> Entries:
        rows, columns, weights, counts = [], [], [], []
        for bar, span in zip(self.bars, self.spans, strict=True):
            places = np.arange(span.start, span.stop).reshape(bar.size, bar.levels)
            for unit in units(bar.size):
                a, b = np.nonzero(unit)
                rows.append(places[a].ravel())
                columns.append(places[b].ravel())
                weights.append(unit[a[0], b[0]])
                counts.append(len(a) * bar.levels)
        sizes, none = np.array(counts, dtype=np.intp), np.empty(0, dtype=np.intp)
        return Entries(
            np.concatenate([none, *rows]),
            np.concatenate([none, *columns]),
            np.repeat(weights, sizes),
            sizes.cumsum() - sizes,
        )

    def directions(self, vector: Floats) -> Floats:
        """E_i v for each variance parameter, as rows."""
        result = np.zeros((self.cone.count, self.pattern.size))
        for bar, span, own in zip(self.bars, self.spans, self.cone.slices, strict=True):
            if bar.size == 1:
                result[own.start, span] = vector[span]
            else:
                parts = vector[span].reshape(bar.size, bar.levels)
                for row, unit in zip(result[own], units(bar.size), strict=True):
                    np.matmul(unit, parts, out=row[span].reshape(parts.shape))
        return result

    def forms(self, first: Floats, second: Floats) -> Floats:
        """u'E_i v for each variance parameter."""
        result = np.empty(self.cone.count)
        for bar, span, own in zip(self.bars, self.spans, self.cone.slices, strict=True):
            if bar.size == 1:
                result[own] = first[span] @ second[span]
            else:
                u, v = (vector[span].reshape(bar.size, bar.levels) for vector in (first, second))
                result[own] = pack(np.array([v @ part for part in u]))
        return result

    def products(self, weights: Floats) -> Products:
        """M'WM, for M = [Z X]."""
        return Products.of(self.pattern, self.blocks, weights)


def _bars(model: Model, random: Sequence[Term]) -> list[Bar]:
    parts = (part for effects in model.random_effects for part in effects.independent_parts(random))
    return [_standardised(part, model) for part in parts]


def _standardised(effects: RandomEffectsTerm, model: Model) -> Bar:
    """Give the columns a unit mean square and no correlation, which leaves the model as it is.

    Without an intercept they may belong to levels in different units, and are measured in those.
    """
    terms = sorted(effects.terms, key=lambda term: term.values is not None)
    given = [term.columns(centred=term.bar is None) for term in terms]
    plain = [block for block in given if block.values is None]
    blocks, scaling, first = list(plain), np.eye(len(terms)), len(plain)
    if slopes := [block.multipliers for block in given[first:]]:
        means = np.mean(slopes, axis=1) * first  # centred only beside an intercept
        centred = np.transpose(slopes) - means
        scales = None if first else model.level_scales
        measured = centred if scales is None else centred / scales.rows[:, None]
        basis = scaling[first:, first:] = whitening(measured) * np.sqrt(len(centred))
        scaling[:first, first:] = -means @ basis
        blocks += [given[0]._replace(values=values) for values in basis.T @ centred.T]
    return Bar(tuple(terms), effects.covariance, tuple(blocks), scaling)


def _ordered(model: Model, random: Sequence[Term]) -> tuple[list[Bar], int]:
    """The bars with the nested chain that holds the most columns first, and its length."""
    bars = apart = _bars(model, random)
    if (repeated := model.design.repeated) is not None:
        # Correlated residuals join the levels that share a unit, and a chain's must stay apart.
        apart = [bar for bar in bars if parents(repeated.unit.block, bar.blocks[0]) is not None]
    if sum(bar.size * bar.levels for bar in apart) <= SMALL_COLUMNS:
        return bars, 0

    def columns(chain: list[Bar]) -> int:
        return sum(bar.size * bar.levels for bar in chain)

    chains: list[list[Bar]] = []
    for bar in sorted(apart, key=lambda bar: -bar.levels):
        finer = sorted(chains, key=columns, reverse=True)
        nested = (
            chain for chain in finer if parents(chain[-1].blocks[0], bar.blocks[0]) is not None
        )
        chains.append([*next(nested, []), bar])
    best = max(chains, key=columns)
    return [*best, *(bar for bar in bars if bar not in best)], len(best)


def _may_iterate(model: Model, dense: Sequence[Term], fixed: Sequence[Term]) -> bool:
    columns = sum(term.levels for term in fixed)
    crossed = sum(term.levels for term in dense) - columns
    is_plain = model.family.is_gaussian and isinstance(model.residual, Independent)
    return is_plain and crossed > limits.EXACT_LEVELS and columns <= limits.ITERATIVE_FIXED


def _require_affordable(
    model: Model, dense: Sequence[Term], budget: float | None, may_iterate: bool
) -> float:
    """The rough seconds of one evaluation, once the whole fit is known to be within the limits."""
    width = 1 + sum(term.levels for term in dense)
    seconds = (
        2e-4
        + 2e-11 * width**3
        + 2e-8 * width**2
        + 2e-8 * model.design.n * (len(model.design.terms) + 1)
    )
    whole = seconds * (12 if model.family.is_gaussian else 150)
    if width > limits.DENSE_COLUMNS and not may_iterate:
        reason = f"and the limit is {limits.DENSE_COLUMNS:,}"
    elif budget is not None and whole > budget:
        reason = f"which with {model.design.n:,} rows would take about {whole:.2g} seconds"
    else:
        return seconds
    raise LimitError(
        f"The likelihood needs a dense matrix of {width:,} columns, one for each fixed effect and "
        f"each level crossed with the largest random batch, {reason}. Leave a large batch out, or "
        "use the Bayesian fit, which has no such limit."
    )
