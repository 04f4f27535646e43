"""The sampling distribution of the fixed coefficients: Kenward-Roger and Satterthwaite's df.

Φ is (X'V⁻¹X)⁻¹. Everything comes from F = Z'V⁻¹XΦ, which has a row for each random coefficient, so
no matrix grows with the number of observations. Sources: Kenward and Roger (1997), Biometrics 53;
Fai and Cornelius (1996) for Satterthwaite's df with several contrasts.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cholesky
from scipy.linalg.lapack import dsygst

from bayesanova.arrays import Floats, runs
from bayesanova.engines.likelihood.cone import Cone, unit_diagonal
from bayesanova.engines.likelihood.gaussian import GaussianLikelihood
from bayesanova.engines.likelihood.laplace.deviance import Laplace
from bayesanova.engines.likelihood.laplace.hessian import FamilyEstimates, family_estimates
from bayesanova.engines.likelihood.likelihood import Likelihood
from bayesanova.engines.likelihood.search import Objective, Point, minimise
from bayesanova.linalg.cholesky import quadratic_forms

# Variances need only a few digits here: this is the fall in the deviance at which the search ends.
_TOLERANCE = 1e-6
_LEAST_DISPERSION = 1e-12


class WorkingModel(GaussianLikelihood):
    """The Gaussian approximation to a Laplace fit, with a known residual variance or a dispersion.

    What REML and Satterthwaite's df do for it shows how far few units should widen the intervals.
    """

    def __init__(self, laplace: Laplace, point: Point, restricted: bool) -> None:
        self.matrices = matrices = copy(laplace.matrices)
        matrices.weights, left = laplace.working_residuals(point)
        self.restricted = restricted
        self.knows_dispersion = not laplace.family.has_dispersion
        floor = None if self.knows_dispersion else _LEAST_DISPERSION
        self.objective = Objective(self.evaluate, Cone([*matrices.cone.sizes, 1]), floor)
        self.df = max(matrices.design.n - restricted * matrices.fixed.rank, 1)
        self.unit = float(np.sqrt(matrices.weights @ left**2 / self.df)) or 1.0
        self.y = left / self.unit
        self._sums = matrices.sums(matrices.weights * self.y)
        self._constant = 0.0
        self._products = matrices.products(matrices.weights)
        self._start = point.x[: matrices.cone.count] / self.unit**2

    def optimum(self) -> Point:
        """The best variances of the bars, with the residual's held at one if it is known."""
        if not self.knows_dispersion:
            return minimise(self.objective, np.append(self._start, 1.0), tolerance=_TOLERANCE).point
        best = minimise(
            Objective(self._held, self.matrices.cone), self._start, tolerance=_TOLERANCE
        )
        return self.evaluate(np.append(best.point.x, self.unit**-2))

    def _held(self, x: Floats) -> Point:
        point = self.evaluate(np.append(x, self.unit**-2))
        scoring, hessian = point.scoring[:-1, :-1], point.hessian[:-1, :-1]
        return replace(point, x=x, gradient=point.gradient[:-1], scoring=scoring, hessian=hessian)


_CHUNK_ENTRIES = 2**22
_COUNTLESS_DF = 1e12
# From this many df on, a Laplace fit has Wald's z and χ², unless ML's variances fall short. Over
# the root of the number of coefficients, the other is the share by which they may.
_AMPLE_DF, _SLIGHT_SHORTFALL = 40.0, 0.2

# Stands for some contrasts l: from a symmetric matrix A, it gives l'Al for each.
type Forms = Callable[[Floats], Floats]


class Reference(NamedTuple):
    """An F statistic times `scale` follows the F distribution with `den_df`."""

    den_df: float
    scale: float = 1.0


class SamplingDistribution:
    """Covariances of β in the likelihood's own units and basis, each computed when first wanted."""

    def __init__(self, likelihood: Likelihood, point: Point) -> None:
        self.likelihood, self.point, self.matrices = likelihood, point, likelihood.matrices
        self._dispersion = likelihood.dispersion(point)
        self._spare = float(self.matrices.design.n - self.matrices.fixed.rank)

    @cached_property
    def plain(self) -> Floats:
        """Φ, which takes the variances as known."""
        return self._dispersion * self.point.equations.fixed_covariance

    @cached_property
    def adjusted(self) -> Floats:
        """The covariance that allows for the variances being estimates, where there is one."""
        if isinstance(self.likelihood, Laplace):
            return self.family.covariance[-self.matrices.fixed.rank :, -self.matrices.fixed.rank :]
        if not self.likelihood.restricted or not self.matrices.bars:
            return self.plain
        ratios = self.point.x[:-1] / self._dispersion
        jacobian = np.column_stack([np.eye(len(ratios)), -ratios])
        weights = jacobian @ self._expected @ jacobian.T / self._dispersion**2
        return self.plain + 2 * self._dispersion * self._kackar_harville(weights)

    @cached_property
    def family(self) -> FamilyEstimates:
        """The family's own parameters, of which a Gaussian response has none."""
        if isinstance(self.likelihood, Laplace):
            return family_estimates(self.likelihood, self.point)
        return FamilyEstimates(np.empty(0), np.empty(0, dtype=bool), self.adjusted)

    def covariance(self, adjusted: bool) -> Floats:
        """Only a Gaussian model has a choice: glmer's standard errors use the whole Hessian."""
        return self.adjusted if adjusted or isinstance(self.likelihood, Laplace) else self.plain

    def by_satterthwaite(self) -> "SamplingDistribution":
        """For a Gaussian fit, the same with plain standard errors and Satterthwaite's df."""
        other = copy(self)
        other.adjusted, other._expected = self.plain, self._observed
        return other

    def degrees(self, forms: Forms) -> Floats | float:
        """The df of single contrasts: Kenward and Roger's after REML, Satterthwaite's after ML."""
        if not self.matrices.bars:
            return self._spare
        return self._degrees(
            forms, self._expected if self.likelihood.restricted else self._observed
        )

    def few_units(self, forms: Forms) -> tuple[Floats | float, Floats | float]:
        """For single contrasts of a Laplace fit, the df and what to multiply their variance by."""
        if self._working is None:
            return self._allowance(np.inf, 1.0)
        restricted, plain = self._working
        shortfall = forms(restricted.plain) / np.maximum(forms(plain), np.finfo(float).tiny)
        return self._allowance(restricted.degrees(forms), shortfall)

    def few_units_test(self, rows: Floats) -> Reference:
        """The F distribution for a Wald statistic of a Laplace fit."""
        den_df, shortfall = np.inf, 1.0
        if self._working is not None:
            restricted, plain = self._working
            ratios = np.linalg.solve(rows @ restricted.plain @ rows.T, rows @ plain @ rows.T)
            den_df, shortfall = restricted.satterthwaite(rows).den_df, len(ratios) / ratios.trace()
        df, multiple = self._allowance(den_df, shortfall)
        return Reference(float(df), 1 / float(multiple))

    def _allowance(self, df: Floats | float, shortfall: Floats | float) -> tuple[Floats, Floats]:
        """The working model's df, and its variances by REML over ML's, where either matters."""
        assert isinstance(self.likelihood, Laplace)
        family = self.likelihood.family
        is_few = (df < _AMPLE_DF) | (shortfall > 1 + self._slight) | family.has_dispersion
        df = np.where(is_few, df, np.inf)
        if family.is_ordered and self.likelihood.tilt is not None:
            # Among sparse levels the spread of the thresholds is as uncertain as a residual SD.
            df = np.minimum(df, max(self._spare - len(family.start), 1.0))
        return df, np.where(is_few, np.maximum(shortfall, 1.0), 1.0)

    @property
    def _slight(self) -> float:
        """The more levels are compared, the less it takes to spoil their joint test."""
        return float(_SLIGHT_SHORTFALL / np.sqrt(self.matrices.fixed.rank))

    @cached_property
    def _working(self) -> "tuple[SamplingDistribution, Floats] | None":
        """The working model by REML, and its Φ by ML; None if all that varies has ample levels."""
        assert isinstance(self.likelihood, Laplace)
        counts = [bar.levels for bar in self.matrices.bars]
        counts += [self.matrices.design.n] * self.likelihood.family.has_dispersion
        if all(count > 3 * _AMPLE_DF + self.matrices.fixed.rank / self._slight for count in counts):
            return None
        by_reml, by_ml = (WorkingModel(self.likelihood, self.point, own) for own in (True, False))
        restricted = SamplingDistribution(by_reml, by_reml.optimum())
        plain = SamplingDistribution(by_ml, by_ml.optimum()).plain
        return restricted, plain * (by_ml.unit / by_reml.unit) ** 2

    def satterthwaite(self, rows: Floats) -> Reference:
        """Match the mean of a sum of independent squared t statistics."""
        axes = np.linalg.eigh(rows @ self.plain @ rows.T)[1]
        covariance = self._expected if isinstance(self.likelihood, WorkingModel) else self._observed
        each = self._degrees(partial(quadratic_forms, axes.T @ rows), covariance)
        each = np.minimum(each, _COUNTLESS_DF)
        if each.min() <= 2:
            return Reference(min(2.0, float(each.mean())))
        excess = (2 / (each - 2)).sum()
        return Reference(float(2 * (len(axes) + excess) / excess))

    def kenward_roger(self, rows: Any) -> Reference | None:
        """Match two moments of the statistic. None if no F distribution has them."""
        q, lower = rows.shape[0], lower_root(sandwich(rows, self.plain))
        count, above = len(self._derivatives), ~np.tri(q, dtype=bool)
        diagonals, others = np.empty((count, q)), np.empty((count, q * (q - 1) // 2))
        for i, slope in enumerate(self._derivatives):
            white = dsygst(sandwich(rows, slope).T, lower, lower=1, overwrite_a=1)[0].T
            diagonals[i], others[i] = white.diagonal(), white[above]
            del white
        traces, products = diagonals.sum(axis=1), 2 * (others @ others.T) + diagonals @ diagonals.T
        a1, a2 = traces @ self._expected @ traces, np.sum(self._expected * products)
        # The general formulas give this too, but as 0/0 at 2 and 4 df.
        if a1 >= (1 - 1e-9) * q * a2:
            return Reference(float(2 * q / a2))
        b = (a1 + 6 * a2) / (2 * q)
        g = ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
        c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
        inverse_mean = 1 - a2 / q
        with np.errstate(all="ignore"):
            ratio = (1 - c2 * b) ** 2 * (1 - c3 * b) / (inverse_mean**2 * (1 + c1 * b))
            den_df = 4 + (q + 2) * ratio / (1 - ratio)
            scale = den_df * inverse_mean / (den_df - 2)
        valid = 0 < den_df < np.inf and 0 < scale < np.inf
        return Reference(float(den_df), float(scale)) if valid else None

    def _degrees(self, forms: Forms, covariance: Floats) -> Floats:
        slopes = np.array([forms(slope) for slope in self._derivatives])
        variances = forms(self.plain)
        shares = slopes / np.where(variances > 0, variances, 1.0)
        spread = np.einsum("im,ij,jm->m", shares, covariance, shares)
        # A row with no fixed part has no df of its own, and takes the most that there are.
        most = np.inf if self.likelihood.knows_dispersion else self._spare
        return np.where(spread > 0, 2 / np.where(spread > 0, spread, 1.0), most)

    @cached_property
    def _informations(self) -> tuple[Floats, Floats]:
        assert isinstance(self.likelihood, GaussianLikelihood)
        return self.likelihood.informations(self.point)

    @cached_property
    def _expected(self) -> Floats:
        """The covariance of all the variance parameters, from the expected information."""
        return self._covariance(self._informations[0], np.eye(len(self.point.x)))

    @cached_property
    def _observed(self) -> Floats:
        """The same from the observed information, with those on the boundary held there."""
        chart = self.likelihood.objective.cone.chart(self.point.x, self.point.gradient)
        axes = chart.axes[:, chart.free]
        bend = chart.axes @ chart.bend @ chart.axes.T
        return self._covariance(self._informations[1] + bend, axes)

    def _covariance(self, information: Floats, axes: Floats) -> Floats:
        """That of parameters that can move along `axes`. A known or zero residual's is held."""
        if self.likelihood.knows_dispersion or self.likelihood.objective.is_floored(self.point.x):
            axes = axes[:, :-1]
        return 2 * axes @ pseudo_inverse(axes.T @ information @ axes) @ axes.T

    @cached_property
    def _influence(self) -> Floats:
        """F', up to its sign, with zeros in the fixed columns."""
        matrices = self.matrices
        result = np.eye(matrices.fixed.rank, matrices.pattern.size, matrices.random)
        for part in self._chunks():
            result[part] = self.point.equations.solve(result[part])[1]
        return result

    def _chunks(self) -> list[slice]:
        return runs(self.matrices.fixed.rank, _CHUNK_ENTRIES // self.matrices.pattern.size)

    def _against(self, parameter: int, vectors: Floats) -> Floats:
        """Some rows times E_i F."""
        rows, columns, weight = self.matrices.entries.of(parameter)
        return np.asarray(weight * (vectors[:, rows] @ self._influence[:, columns].T))

    @cached_property
    def _derivatives(self) -> Floats:
        """∂Φ/∂θ_i. The residual's follows from the others, since Φ scales with θ."""
        count, rank = self.matrices.cone.count, self.matrices.fixed.rank
        result = np.empty((count + 1, rank, rank))
        self._bar_derivatives(result)
        np.subtract(self.plain, np.tensordot(self.point.x[:-1], result[:-1], 1), out=result[-1])
        result[-1] /= self._dispersion
        return result

    def _bar_derivatives(self, out: Floats) -> None:
        for i in range(self.matrices.cone.count):
            out[i] = self._against(i, self._influence)

    def _mixed(self, weights: Floats, vectors: Floats) -> Floats:
        """Some rows times Σ w_j E_j."""
        result = np.zeros(vectors.shape)
        for j, share in enumerate(weights):
            rows, columns, weight = self.matrices.entries.of(j)
            result[:, rows] += share * weight * vectors[:, columns]
        return result

    def _kackar_harville(self, weights: Floats) -> Floats:
        """Σ W_ij F'E_i Z'PZ E_j F, where W is the covariance of the variance ratios."""
        result = np.zeros((self.matrices.fixed.rank,) * 2)
        for part in self._chunks():
            for i, own in enumerate(weights):
                mixed = self._mixed(own, self._influence[part])
                result[part] += self._against(i, self.point.equations.project(mixed))
        return (result + result.T) / 2


def sandwich(rows: Any, square: Floats) -> Floats:
    """LAL' for a symmetric A, with L a NumPy or a SciPy sparse array."""
    return np.asarray(rows @ (rows @ square).T)


def lower_root(square: Floats) -> Floats:
    """The Cholesky factor of a symmetric matrix, in its place and in LAPACK's order."""
    return np.asarray(cholesky(square.T, lower=True, overwrite_a=True, check_finite=False))


def pseudo_inverse(information: Floats) -> Floats:
    """The inverse, leaving out any combination of parameters on which the data are silent."""
    square, scale = unit_diagonal(information)
    values, vectors = np.linalg.eigh(square)
    kept = values > 1e-9
    vectors = vectors[:, kept] / scale[:, None]
    return np.asarray(vectors / values[kept] @ vectors.T)
