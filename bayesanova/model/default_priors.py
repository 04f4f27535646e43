"""The default priors, whose ranges follow the data.

Each SD's prior is flat in its logarithm, from the noise in a level's mean up to a far ceiling. That
is close to Jeffreys's prior, under which the intervals of a balanced design are the classical χ²
and t ones (Box and Tiao 1973, Bayesian Inference in Statistical Analysis, chapter 5). A prior that
falls off faster cannot cover an SD of two or three levels, and a flatter one costs a df.

The floors need only be right to a factor of two, so they come from a rough analysis of variance.
The random rows' are found after the fixed terms are fitted, and so ignore the fixed effects' size.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.design.design import Design
from bayesanova.design.terms import Term
from bayesanova.linalg.indicators import Indicators, constant
from bayesanova.linalg.span import essential, iterated_residuals
from bayesanova.model.families.base import Family
from bayesanova.model.priors import HalfStudentT, LogFlat, Prior

# A batch's floor, in standard errors of a level's mean. A higher one would widen the means that
# average over few random levels, and a lower one would shrink a fixed row's s.
_RANDOM_FLOOR, _FIXED_FLOOR = 1.25, 3.0
# The residual's floor, as a share of its estimate. Even one df rules out what lies below.
_RESIDUAL_FLOOR = 0.25
# In SDs of the response. An SD of two levels has an upper limit of about 25 times its estimate.
_CEILING = 100.0
# On a link scale. They grow in proportion where the fitted effects' SD passes the last.
_LINK_CEILING, _LINK_INTERCEPT, _LINK_SLOPE = 10.0, 5.0, 2.5
# Under a link, levels of a few events each hardly bound their SD from above, and every effect grows
# with it. Many levels with such a standard error get a half-t of this scale instead.
_MANY_LEVELS, _SPARSE_ERROR, _SPARSE_SCALE = 8, 0.8, 1.25
_SCORING_STEPS = 12
_POLISHING_STEPS = 8


class Defaults(NamedTuple):
    """`location` and `scale` are the rough centre and spread of the linear predictor."""

    location: float
    scale: float
    intercept_sd: float
    slope_sd: float
    sds: Mapping[str, Prior]


class _FixedFit(NamedTuple):
    """The fixed terms' weighted least-squares fit on the link scale, less any offset."""

    fitted: Floats
    residuals: Floats
    weights: Floats


def defaults(design: Design, family: Family) -> Defaults:
    location, scale = family.location_and_scale(design.observed.values, design.size, design.offset)
    fit = _fit_fixed_terms(design, family)
    if family.has_residual:
        unexplained = float(fit.residuals.std())
        ceilings = (
            _CEILING * scale,
            _CEILING * (unexplained if unexplained > 1e-9 * scale else scale),
        )
        return Defaults(location, scale, _CEILING * scale, 10 * scale, _sds(design, fit, *ceilings))
    scale = max(1.0, float(fit.fitted.std()) / _LINK_SLOPE)
    flat = _sds(design, fit, _LINK_CEILING * scale, _LINK_CEILING * scale)
    sds: dict[str, Prior] = dict(flat)
    for term in design.batches:
        unit = (scale if term.covariates else 1.0) / term.unit
        if term.df >= _MANY_LEVELS and flat[term.name].floor > _floor(term) * _SPARSE_ERROR * unit:
            sds[term.name] = HalfStudentT(3, _SPARSE_SCALE * unit)
    return Defaults(location, scale, _LINK_INTERCEPT * scale, _LINK_SLOPE * scale, sds)


def _fit_fixed_terms(design: Design, family: Family) -> _FixedFit:
    columns = _columns(design, design.fixed_terms)

    def fit(values: Floats, weights: Floats) -> _FixedFit:
        values = values - design.offset
        values -= weights @ values / weights.sum()
        residuals = iterated_residuals(columns, values, weights)
        return _FixedFit(values - residuals, residuals, weights)

    y, size = design.observed.values, design.size
    if family.is_continuous:
        return fit(family.link.forward(y), size)
    eta = family.rough_eta(y, size)
    # Half an event in all keeps the fit finite where the terms predict some rows perfectly.
    y, size = family.with_events(y, size, 0.5 * size / size.sum())
    for _ in range(_SCORING_STEPS):
        weights, working = family.linearised(eta, y, size)
        found = fit(working, weights)
        reach = np.maximum(2.0, np.abs(eta) * family.has_trials)
        change = np.clip(working - found.residuals - eta, -reach, reach)
        eta = eta + change
        if np.sqrt(np.mean(change**2)) < 0.1 * max(1.0, float(found.fitted.std())):
            break
    return found


def _sds(design: Design, fit: _FixedFit, fixed: float, random: float) -> dict[str, LogFlat]:
    """`fixed` and `random` are the ceilings of such rows, in the response's units."""
    weights, batches = fit.weights, design.batches
    # A row's error comes from the rows that lie within it, so the coarsest need no mean square.
    has_finer_fixed = any(term.within and not term.random for term in batches)
    squares = _sweep([t for t in batches if not t.random] * has_finer_fixed, fit.fitted, weights)[0]
    among_units, left = _sweep([t for t in batches if t.random], fit.residuals, weights)
    squares |= among_units
    if among_units and not design.is_balanced:
        columns = _columns(design, design.terms)
        left = iterated_residuals(columns, left, weights, steps=_POLISHING_STEPS)

    least = (1e-9 * random / _CEILING) ** 2 * weights.mean()
    noise = weights @ left**2 / design.residual_df if design.residual_df else 0.0
    if not (has_own_df := noise > least):
        finest = max(squares, key=lambda term: term.levels, default=None)
        noise = squares[finest] if finest else 0.0
        noise = noise if noise > least else (random / _CEILING) ** 2 * weights.mean()

    sds = {}
    for term in batches:
        # Under `(a | g)` the conditions' effects sum to zero, and so leave the mean of g alone.
        finer = (t for t in squares if term.name in t.within and t.random >= term.random)
        error = max([noise, *(squares[t] for t in finer if not t.varying or t.bar != term.bar)])
        floor = _floor(term) * np.sqrt(
            error * term.levels / (weights @ term.centred_block.multipliers**2)
        )
        ceiling = (random if term.random else fixed) / term.unit
        sds[term.name] = LogFlat(float(min(floor, ceiling / 4)), ceiling)
    if design.residual_names:
        # All the levels of `sigma_by` share one range, within which the prior has no scale.
        floor = _RESIDUAL_FLOOR * _quietest(design, left, weights) if has_own_df else 1.0
        prior = LogFlat(float(floor * np.sqrt(noise)), random * float(np.sqrt(weights.mean())))
        sds |= dict.fromkeys(design.residual_names, prior)
    return sds


def _floor(batch: Term) -> float:
    return _RANDOM_FLOOR if batch.random else _FIXED_FLOOR


def _sweep(
    batches: list[Term], values: Floats, weights: Floats
) -> tuple[dict[Term, float], Floats]:
    """Take out each batch's level means in turn, coarsest first: its mean square, and the rest."""
    squares = {}
    for term in sorted(batches, key=lambda term: (term.levels, bool(term.covariates))):
        block = term.centred_block
        sums = block.sums(weights * values)
        means = sums / np.maximum(block.sums(weights * block.multipliers), np.finfo(float).tiny)
        squares[term], values = float(sums @ means) / max(term.df, 1), values - block.times(means)
    return squares, values


def _quietest(design: Design, residuals: Floats, weights: Floats) -> float:
    """The smallest residual SD among the levels of `sigma_by` that have one, over their average."""
    if design.sigma_by is None:
        return 1.0
    block, squares = design.sigma_by.block, weights * residuals**2
    shares = block.sums(squares) / block.sums() / squares.mean()
    return float(np.sqrt(shares[(block.sums() > 1) & (shares > 1e-20)].min(initial=1.0)))


def _columns(design: Design, terms: Iterable[Term]) -> list[Indicators]:
    return essential([constant(design.n), *(term.block for term in terms)])
