"""What the data say without pooling, to draw beneath the model's estimates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesanova.arrays import Floats, Ints
from bayesanova.design.terms import Term
from bayesanova.estimates.base import Estimates
from bayesanova.estimates.means import effects as fitted_effects
from bayesanova.linalg.indicators import Indicators, parents
from bayesanova.model.families.continuous import Gaussian
from bayesanova.model.model import Model

# On a link scale a level of all zeros has no finite estimate, so a prior this wide holds it.
_LINK_SD = 5.0
_NEWTON_STEPS = 12


@dataclass(frozen=True)
class Raw:
    """The raw mean of each group, and those of the `units` that replicate it.

    Unit k has the value `values[k]` and lies in the group `groups[k]`.
    """

    means: Floats
    values: Floats
    groups: Ints
    units: str


def raw_means(model: Model, groups: Indicators, rescale: Callable[[Any], Any]) -> Raw:
    """Average the response over `groups` and over their units, then apply `rescale`.

    The units are the levels of the coarsest random batch that splits the groups, such as the
    plots within treatments; failing that, the rows.
    """
    design = model.design
    totals, amounts = model.family.totals(design.observed.values, design.size, design.offset)

    def average(block: Indicators) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(rescale(block.sums(totals) / block.sums(amounts)))

    batches = [t for t in design.batches if t.random and t.values is None]
    for term in sorted(batches, key=lambda term: term.levels):
        homes = parents(term.block, groups)
        if homes is not None and term.levels > len(np.unique(homes)):
            return Raw(average(groups), average(term.block), homes, f"{term.name} means")
    count = 0 if design.is_binary else design.n
    values = average(Indicators(np.arange(design.n), design.n))
    return Raw(average(groups), values[:count], groups.codes[:count], "observations")


def raw_effects(estimates: Estimates, term: Term) -> Floats:
    """Each level's effect from its own rows, with the rest of the model held at its estimates."""
    design = estimates.design
    # A level's random intercept and slopes are estimated together, and the random batches within
    # it are part of what its own rows say.
    random = [other for other in design.batches if other.random and other is not term]
    together = [term, *(other for other in random if set(other.factors) == set(term.factors))]
    inside = [other for other in random if term.name in other.within]
    rest, centred = estimates.eta, estimates.centred
    for other in (*together, *inside):
        fitted = fitted_effects(estimates, other.name, 0.95)["estimate"].to_numpy()
        rest = rest - other.columns(centred).times(np.nan_to_num(fitted))
    return unpooled_effects(estimates.model, together, rest, centred, estimates.noise[1])[:, 0]


def unpooled_effects(
    model: Model, terms: Sequence[Term], rest: Floats, centred: bool, params: Any = ()
) -> Floats:
    """Levels × terms: each level's effects from its own rows alone, NaN if they are too few.

    The terms share their levels, as a subject's intercept and slope do, and `rest` is the linear
    predictor without them. `centred` is as in `Estimates`, and `params` are the family's.
    """
    y, size = model.design.observed.values, model.design.size
    is_linear = model.family.has_residual
    family = Gaussian() if is_linear else model.family
    params = params if len(params) else family.start
    blocks = [term.columns(centred) for term in terms]
    units = np.array([term.unit for term in terms])
    precision = np.diag((units / _LINK_SD) ** 2) * (not is_linear)
    effects = np.zeros((terms[0].levels, len(terms)))
    for _ in range(1 if is_linear else _NEWTON_STEPS):
        eta = rest + sum(block.times(own) for block, own in zip(blocks, effects.T, strict=True))
        score, weight = (f(eta, y, size, 1.0, params) for f in (family.score, family.information))
        slope = np.array([block.sums(score) for block in blocks]).T - effects @ precision
        curve = np.array([[a.sums(weight * b.multipliers) for a in blocks] for b in blocks]).T
        curve += precision
        known = np.linalg.det(curve) > 1e-12 * np.diagonal(curve, 0, 1, 2).prod(axis=1)
        step = np.linalg.solve(curve[known], slope[known, :, None])[..., 0]
        effects[known] += step if is_linear else np.clip(step, -1 / units, 1 / units)
    return np.where(known[:, None], effects, np.nan)
