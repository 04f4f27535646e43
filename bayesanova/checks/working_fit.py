"""A quick fit with every term fixed, whose residuals the warnings of every analysis screen."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesanova.arrays import Floats, Ints
from bayesanova.design.design import Design
from bayesanova.design.terms import Term
from bayesanova.errors import LimitError
from bayesanova.linalg.indicators import Indicators, constant, renumber, restrict
from bayesanova.linalg.rank import rank
from bayesanova.linalg.span import essential, iterated_residuals
from bayesanova.model.families.base import LOGIT
from bayesanova.model.model import Model

# Stopping early also keeps finite the effect of a level that has no events.
_SCORING_STEPS = 5
_LONGEST_STEP = 2.0
_MOST_BASIS_WORK = 5e6
_REWEIGHTINGS = 2

type Bases = dict[Term | None, Floats | None]


class WorkingFit(NamedTuple):
    """The last step of Fisher scoring, on the scale of the link. `weights` are precisions."""

    eta: Floats
    residuals: Floats
    weights: Floats


def has_even_noise(model: Model) -> bool:
    """Whether the linked response varies alike at any mean. A Gamma's log does, but not a logit."""
    return model.family.is_continuous and model.family.link is not LOGIT


def shared_basis(model: Model, blocks: Sequence[Indicators]) -> Floats | None:
    """Rows that span the intercept and `blocks`, orthonormal under weights that no response moves.

    With it `working_fit` needs no iterations. None for a large design or uneven noise.
    """
    design, columns = model.design, 1 + sum(block.levels for block in blocks)
    if not has_even_noise(model) or design.n * columns**2 > _MOST_BASIS_WORK:
        return None
    root = np.sqrt(design.size)
    dense = np.vstack([b.times(np.eye(b.levels)) for b in essential([constant(design.n), *blocks])])
    dense *= root
    dense /= np.maximum(np.linalg.norm(dense, axis=1, keepdims=True), np.finfo(float).tiny)
    squares, directions = np.linalg.eigh(dense @ dense.T)
    kept = squares > 1e-10
    return np.asarray((directions[:, kept] / np.sqrt(squares[kept])).T @ dense / root)


def working_fit(
    model: Model, blocks: Sequence[Indicators], basis: Floats | None = None
) -> WorkingFit:
    """Fit the response on an intercept and `blocks`, by iteratively reweighted least squares."""
    design = model.design
    family, size, offset = model.family, design.size, design.offset
    columns = essential([constant(design.n), *blocks]) if basis is None else []

    def residuals(values: Floats, weights: Floats) -> Floats:
        values = values - values.mean()
        if basis is None:
            return iterated_residuals(columns, values, weights)
        return np.asarray(values - basis @ (weights * values) @ basis)

    if has_even_noise(model):
        linked = family.link.forward(design.observed.values)
        left = residuals(linked - offset, size)
        return WorkingFit(linked - left, left, size)
    eta = family.rough_eta(design.observed.values, size)
    for step in range(_SCORING_STEPS):
        weights, working = family.linearised(eta, design.observed.values, size)
        change = working - residuals(working - offset, weights) - eta
        eta = eta + (np.clip(change, -_LONGEST_STEP, _LONGEST_STEP) if step else change)
        if np.abs(change).max() < 0.05:
            break
    return WorkingFit(eta, working - eta, weights)


class QuickFits:
    """A response's working fit on the `terms_above` each error term, made when first asked for.

    `bases` keeps each error term's `shared_basis` for the design's other responses.
    """

    def __init__(self, model: Model, bases: Bases | None = None) -> None:
        self.model, self._bases = model, bases
        self._fits: dict[Term | None, WorkingFit] = {}

    def __getitem__(self, error: Term | None) -> WorkingFit:
        if error not in self._fits:
            self._fits[error] = self._fit(error)
        return self._fits[error]

    def _fit(self, error: Term | None) -> WorkingFit:
        design, terms = self.model.design, terms_above(self.model.design, error)
        if is_orthogonal(design) and design.response_type.is_gaussian:
            return _from_cell_means(design, terms)
        blocks = [term.block for term in terms]
        if self._bases is not None and error not in self._bases:
            self._bases[error] = shared_basis(self.model, blocks)
        return working_fit(self.model, blocks, self._bases[error] if self._bases else None)

    def evened(self, spreads: Indicators) -> WorkingFit:
        """The fit of the rows, weighted for a residual SD in each level of `spreads`."""
        design, fit = self.model.design, self[None]
        blocks = [term.block for term in terms_above(design, None)]
        for _ in range(_REWEIGHTINGS):
            squares = design.size * fit.residuals**2
            df = spreads.sums(left_by_fit(blocks, fit.weights, residual_df(design)))
            # Half a df at the mean square bounds the weight of a level that is fitted exactly.
            variances = (spreads.sums(squares) + squares.mean() / 2) / (df + 0.5)
            if not variances.all():
                break
            weights = design.size / spreads.times(variances / variances.max())
            fit = working_fit(Model(replace(design, weights=weights)), blocks)
        return fit


def is_orthogonal(design: Design) -> bool:
    """Whether least squares is a sum of averages, in which every row has the same leverage."""
    return design.is_balanced and design.weights is None


def _from_cell_means(design: Design, terms: Sequence[Term]) -> WorkingFit:
    layout, y = design.layout, design.less_offset
    assert layout is not None
    lattice, cells = layout.lattice, layout.cells
    y = y - y[0]
    means = cells.sums(y) / layout.replicates
    strata = lattice.covers[[0, *(layout.place[term.name] for term in terms)]].any(axis=0)
    signs = lattice.moebius[strata].sum(axis=0)
    averages = ((signs[k], lattice.groupings[k]) for k in np.flatnonzero(signs))
    fitted = [sign * by.times(by.sums(means) / by.sums()) for sign, by in averages]
    y -= cells.times(np.sum(fitted, axis=0))
    return WorkingFit(design.observed.values - y, y, design.size)


def terms_above(design: Design, error: Term | None) -> list[Term]:
    """All terms but an error term (None is the residual) and the random ones finer than it."""

    def is_noise(term: Term) -> bool:
        is_finer = error is not None and restrict(error.block, term.block) is not None
        return term.levels == design.n or (term.random and is_finer)

    return [term for term in design.terms if not is_noise(term)]


def residual_df(design: Design) -> int:
    """The residual df, with a batch that has a level for each row counted as residual."""
    return design.residual_df + sum(t.df for t in design.batches if t.levels == design.n)


def rank_on(rows: Ints, blocks: Sequence[Indicators]) -> int:
    """The rank of some blocks on some rows, or the number of rows if it cannot be found."""
    if not (len(rows) and blocks):
        return 0
    try:
        return rank(on_rows(rows, blocks))
    except LimitError:
        return len(rows)


def on_rows(rows: Ints, blocks: Sequence[Indicators]) -> list[Indicators]:
    parts = (block.take(rows) for block in blocks)
    return [renumber(part.codes, part.levels)._replace(values=part.values) for part in parts]


def left_by_fit(blocks: Sequence[Indicators], weights: Floats, df: int) -> Floats:
    """Roughly one less each row's leverage: exactly so for one grouping, and summing to `df`."""
    weights = np.maximum(weights, 1e-12)
    # A grouping's intercepts and slopes are orthogonal, so their leverages add up.
    leverages: dict[bytes, Floats] = {}
    for block in essential([constant(len(weights)), *blocks]):
        lengths = np.maximum(block.sums(weights * block.multipliers), np.finfo(float).tiny)
        leverage = weights * block.multipliers**2 / lengths[block.codes]
        key = block.codes.tobytes()
        leverages[key] = leverages.get(key, 0.0) + leverage
    left = np.prod([np.maximum(1 - leverage, 0) for leverage in leverages.values()], axis=0)
    return np.asarray(left * df / max(left.sum(), 1e-12))
