"""Sums and ratios of variances, with intervals, for all three analyses.

A posterior gives them draw by draw. The others take generalised pivotal quantities (Weerahandi
1993) in place of draws: each expected mean square is its observed one over an independent χ²/df.
Unlike Satterthwaite's df, these hold their level when a batch has three levels or no variance.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import count, islice
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesanova.arguments import tail_of
from bayesanova.arrays import Floats
from bayesanova.design.design import Design
from bayesanova.design.factor_slopes import as_independent
from bayesanova.design.terms import RESIDUAL, Term
from bayesanova.engines.classical.table import Analysis, moment_squares
from bayesanova.engines.likelihood.solution import Solution
from bayesanova.errors import AnovaError, listed
from bayesanova.estimates.base import with_notes
from bayesanova.estimates.scales import INTERVAL_COLUMNS, interval_points
from bayesanova.model.model import Model
from bayesanova.notes import Note
from bayesanova.posterior.draws import Posterior

_PIVOTS = 2**15
# χ² quantiles are slow, so they are interpolated between knots at normal scores up to the reach.
_KNOTS, _REACH = 201, 5.0
# A mean square with less than this part in a sum is there only through rounding.
_ROUNDING = 1e-5
# That of a finite difference, in standard errors.
_STEP = 1e-4
# The lower limit of an SD whose posterior peaks at zero is well under this part of its upper one.
_PILED_UP = 0.1
_SECONDS = 5.0
RESIDUAL_SCALE = Note(
    "residual-scale", "The residual counts by its scale, which heavy tails leave below its SD."
)


class Variances(ABC):
    """The variances of some batches, and then the residual's.

    Weights have one entry for each. A result is `estimate, low, high`.
    """

    model: Model
    batches: tuple[Term, ...]
    estimate: Floats
    # Under a link, what stands for the residual variance.
    latent = ""

    def sd(self, weights: Floats, prob: float) -> Floats:
        """The root of a weighted sum."""
        return self._interval(np.sqrt, weights[None], prob)

    def share(self, part: Floats, rest: Floats, prob: float) -> Floats:
        """One weighted sum over itself plus another."""
        return self._interval(_share, np.array([part, rest]), prob)

    @abstractmethod
    def is_negative(self, weights: Floats, prob: float) -> bool:
        """Whether the data put a sum's whole interval below zero, which the model cannot."""

    @abstractmethod
    def _interval(self, function: Callable[..., Floats], weights: Floats, prob: float) -> Floats:
        """A monotone function of one sum, or of the ratio of two, which are rows of `weights`."""

    def only(self, batches: Sequence[Term] = (), residual: bool = False) -> Floats:
        """The weights that add up some of the variances."""
        return np.array([*(term in batches for term in self.batches), residual], dtype=float)

    def notes(self) -> Iterator[Note]:
        """What these variances are, where that is not plain."""
        design, family = self.model.design, self.model.family
        if fixed := [term.name for term in self.batches if not term.random]:
            text = f"The levels of {listed(fixed)} count here as a random sample from a population."
            yield Note("icc-no-random", text)
        if any(t.random and t.covariates and t not in self.batches for t in design.batches):
            where = "zero" if design.uncentred_slopes else "at their means"
            text = (
                f"With random slopes the variances depend on the covariates; here they are {where}."
            )
            yield Note("icc-slopes", text)
        if coded := [term.name for term in self.batches if term.varying]:
            text = (
                f"The variances and covariances of {listed(coded)} count here by their averages "
                "over the conditions, as if written with ||."
            )
            yield Note("icc-conditions", text)
        if not family.has_residual:
            text = (
                f"Variances are on the {family.link.name} scale, with "
                f"{self.latent} as the residual."
            )
            yield Note("icc-link", text)
        elif family.parameters:
            yield RESIDUAL_SCALE
        if design.sigma_by is not None:
            text = f"The residual variance is averaged over the levels of '{design.sigma_by.name}'."
            yield Note("averaged-residual", text)


def _share(part: Floats, rest: Floats) -> Floats:
    return np.asarray(part / np.where(part > 0, part + rest, 1.0))


def interval_rows(rows: Sequence[Floats], index: pd.Index, notes: Sequence[Note]) -> pd.DataFrame:
    return with_notes(pd.DataFrame(np.array(rows), index, INTERVAL_COLUMNS), notes)


def effect_batches(design: Design, every: bool) -> tuple[Term, ...]:
    """The random batches of effects, or `every` one."""
    return tuple(t for t in design.batches if not t.covariates and (every or t.random))


def residual_rows(model: Model) -> Floats:
    """The share of the data behind each residual row."""
    return model.residual.groups.sums()[: len(model.design.residual_names)] / model.design.n


def noise_variance(model: Model, variances: Mapping[str, Any], params: Any = ()) -> tuple[Any, str]:
    """One observation's own variance, from estimates or draws of each row's.

    Without a residual SD it is the family's latent variance, whose formula is returned too.
    """
    if not model.family.has_residual:
        return model.family.latent_variance(model.design.observed.values, params)
    residuals = np.array([variances[name] for name in model.design.residual_names])
    return residual_rows(model) @ residuals, ""


class PosteriorVariances(Variances):
    """σ² draw by draw, or with `finite` s²."""

    def __init__(
        self, model: Model, posterior: Posterior, batches: tuple[Term, ...], finite: bool
    ) -> None:
        design = model.design
        self.model, self.batches = model, batches
        sds = posterior.finite["marginal"] if finite else posterior.sigma
        draws = sds.reshape(sds.shape[0] * sds.shape[1], len(design.row_names)).T ** 2
        squares = dict(zip(design.row_names, draws, strict=True))
        params = np.concatenate(posterior.stacked(model.family.blocks)).T
        noise, self.latent = noise_variance(model, squares, params)
        own = as_independent(self.batches) @ draws[[design.terms.index(t) for t in self.batches]]
        self._draws = np.array([*own, np.broadcast_to(noise, draws.shape[1:])])
        self.estimate = np.median(self._draws, axis=1)

    def sd(self, weights: Floats, prob: float) -> Floats:
        """A sum's interval reaches down as far as the shortest one does. One SD's is the table's.

        No draw of a variance is zero, so a central interval often lies above a sum of which one
        part is small, such as a gauge's with operators who are alike.
        """
        median, low, high = super().sd(weights, prob)
        if np.count_nonzero(weights) > 1:
            draws = np.sort(np.sqrt(np.maximum(weights @ self._draws, 0.0)))
            tops = draws[int(prob * len(draws)) :]
            shortest = draws[np.argmin(tops - draws[: len(tops)])]
            # But a sum cannot be less than any of its parts.
            parts = interval_points(np.sqrt(np.maximum(weights[:, None] * self._draws, 0.0)), prob)
            low = min(low, max(shortest, parts[:, 1].max()))
        return np.array([median, low, high])

    def is_negative(self, weights: Floats, prob: float) -> bool:
        """A posterior can only pile up at zero. If it does, the likelihood's mean squares tell."""
        from bayesanova.engines.likelihood.fitting import fit_likelihood

        _, low, high = self.sd(weights, 0.95)
        if low > _PILED_UP * high:
            return False
        try:
            has_fixed = not all(term.random for term in self.batches)
            solution = fit_likelihood(self.model, all_random=has_fixed, budget=_SECONDS)
            return by_likelihood(solution, self.batches).is_negative(weights, prob)
        except AnovaError:
            return False

    def _interval(self, function: Callable[..., Floats], weights: Floats, prob: float) -> Floats:
        sums = np.maximum(weights @ self._draws, 0.0)
        return np.asarray(interval_points(function(*sums)[None], prob)[0])


class PivotalVariances(Variances):
    """Variances that are `loadings` times independent mean squares, of which one may be known.

    A sum is cut off at zero only once it is complete. So an interval that rests on one mean square
    is the exact χ² interval, and one that rests on the ratio of two is the exact F interval.
    """

    def __init__(
        self,
        model: Model,
        batches: tuple[Term, ...],
        estimate: Floats,
        squares: tuple[Floats, Floats, Floats],
        latent: str = "",
    ) -> None:
        self.model, self.batches, self.estimate = model, batches, estimate
        (loadings, means, self._df), self.latent = squares, latent
        self._parts = loadings * means

    def is_negative(self, weights: Floats, prob: float) -> bool:
        return bool(self._ends(np.sqrt, weights[None] @ self._parts, prob)[1] == 0)

    def _interval(self, function: Callable[..., Floats], weights: Floats, prob: float) -> Floats:
        estimate = float(function(*np.maximum(weights @ self.estimate, 0.0)))
        low, high = self._ends(function, weights @ self._parts, prob)
        if high <= estimate:
            # A mean square far under its error term leaves no room above the estimate, which would
            # pass for certainty. Such data say no more than mean squares that match the estimates.
            stretch = np.linalg.pinv(self._parts) @ (self.estimate - self._parts.sum(axis=1))
            high = self._ends(function, weights @ self._parts * (1 + stretch), prob)[1]
        return np.array([estimate, min(low, estimate), max(high, estimate)])

    def _ends(self, function: Callable[..., Floats], parts: Floats, prob: float) -> Floats:
        tails = np.array([tail_of(prob), 1 - tail_of(prob)])
        matters = np.abs(parts) > _ROUNDING * np.abs(parts).sum(axis=1, keepdims=True)
        used = np.flatnonzero(matters.any(axis=0))
        df = self._df[used]
        is_exact = len(used) == len(parts) and np.isfinite(df).all()
        if not is_exact:
            pivots = self._pivots[used]
        elif len(used) == 1:
            pivots = (df / special.chdtri(df, tails))[None]
        else:
            pivots = np.array([1 / special.fdtri(*df, tails), np.ones(2)])
        values = function(*np.maximum(parts[:, used] @ pivots, 0.0))
        return np.sort(values) if is_exact else interval_points(values[None], prob)[0, 1:]

    @cached_property
    def _pivots(self) -> Floats:
        """Mean squares × values of df/χ², spread more evenly than random ones and with no seed."""
        places = _normal_places(len(self._df))
        knots, pivots = np.linspace(-_REACH, _REACH, _KNOTS), np.ones_like(places)
        below, beyond = places.astype(np.intp), places % 1
        for k in np.flatnonzero(np.isfinite(self._df) & (self._df > 0)):
            own = self._df[k] / np.maximum(special.chdtri(self._df[k], special.ndtr(knots)), 1e-100)
            pivots[k] = own[below[k]] + beyond[k] * np.diff(own)[below[k]]
        return pivots


@lru_cache(4)
def _normal_places(dimensions: int) -> Floats:
    """Weyl's sequence as normal scores, and those as places among the knots."""
    primes = (k for k in count(2) if all(k % j for j in range(2, k)))
    steps = np.sqrt(list(islice(primes, dimensions)))
    normals = special.ndtri(np.outer(steps, np.arange(1, _PIVOTS + 1)) % 1)
    return np.asarray(np.clip((normals / _REACH + 1) / 2, 0, 1 - 1e-9) * (_KNOTS - 1))


def by_moments(analysis: Analysis, batches: tuple[Term, ...]) -> Variances:
    """The classical table's estimates and mean squares."""
    skeleton, design = analysis.skeleton, analysis.skeleton.design
    random = tuple(m for m, term in enumerate(design.terms) if term.random or term in batches)
    weights, means, df = moment_squares(replace(skeleton, random=random), analysis.y)
    weights = weights[[*(random.index(design.terms.index(term)) for term in batches), -1]]
    if not weights.any(axis=1).all():
        raise _inseparable(batches)
    estimate = np.maximum(weights @ means, 0.0)
    # Each place has its own pivots, so the order of the terms must not choose it.
    order = np.lexsort((means, df))
    squares = weights[:, order], means[order], df[order]
    return PivotalVariances(Model(design), batches, estimate, squares)


def by_likelihood(solution: Solution, batches: tuple[Term, ...]) -> Variances:
    """A likelihood fit's estimates, with the mean squares that its information implies."""
    from bayesanova.engines.likelihood.fitting import fit_likelihood
    from bayesanova.engines.likelihood.mean_squares import mean_squares, variance_weights

    model, design = solution.model, solution.design
    if not set(batches) <= set(solution.random):
        solution = fit_likelihood(model, solution.method, all_random=True)
    if set(batches) & set(solution.matrices.absorbed):
        raise _inseparable(batches)
    try:
        loadings, means, df = mean_squares(solution, batches)
    except np.linalg.LinAlgError as error:
        raise _inseparable(batches) from error
    if df.min() < 0.1:
        raise _inseparable(batches)
    residual, latent = noise_variance(model, solution.variances, solution.params)
    if len(solution.params):
        df[-1] = _latent_df(solution)
    # The likelihood's residual is that of a row of average weight, or under a link 1.
    loadings[-1] *= design.size.mean() if model.family.has_residual else residual
    own = solution.likelihood.unit**2 * variance_weights(solution, batches) @ solution.point.x
    own, loadings[:-1] = as_independent(batches) @ own, as_independent(batches) @ loadings[:-1]
    return PivotalVariances(model, batches, np.append(own, residual), (loadings, means, df), latent)


def _latent_df(solution: Solution) -> float:
    """The df of a χ² as uncertain as the latent variance is through the family's parameters."""
    # A reference level with no extra zeros makes every coefficient run off, but not their sums.
    steps = np.sqrt(solution.params_covariance.diagonal()) * _STEP
    centre, *moved = (
        np.log(noise_variance(solution.model, {}, solution.params + step)[0])
        for step in (0.0, *np.diag(steps))
    )
    slopes = (np.array(moved) - centre) / np.where(steps > 0, steps, np.inf)
    variance = float(slopes @ solution.params_covariance @ slopes)
    return max(2 / variance, 1.0) if variance > 1e-8 else np.inf


def _inseparable(batches: Sequence[Term]) -> AnovaError:
    names = listed([*(term.name for term in batches), RESIDUAL])
    return AnovaError(
        f"These data cannot tell apart the variances of {names}. Leave out a batch that the fixed "
        "terms or the residual already cover."
    )
