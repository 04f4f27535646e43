"""The Laplace approximation for a family with a link, with its gradient.

The parameters are the bars' covariances, the family's own without their constraints, and then β.
With b at its conditional mode, the deviance is -2 log p(y | b) + b'G⁻¹b + log|I + GZ'WZ|, where W
is the observed curvature, as in TMB (Kristensen and others 2016, Journal of Statistical Software
70). The last term also moves through W, by c'dη, where c is each row's leverage times dW/dη. One
further solve turns that into derivatives in every parameter.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.engines.likelihood.henderson import Equations
from bayesanova.engines.likelihood.laplace.quadrature import integrated
from bayesanova.engines.likelihood.laplace.row_slopes import RowSlopes, best_shift, row_slopes
from bayesanova.engines.likelihood.laplace.separation import finite_response, without_rows
from bayesanova.engines.likelihood.likelihood import Likelihood, scoring_from
from bayesanova.engines.likelihood.matrices import ModelMatrices
from bayesanova.engines.likelihood.search import Objective, Optimum, Point
from bayesanova.errors import AnovaError
from bayesanova.linalg.cholesky import gram_of
from bayesanova.linalg.indicators import sums_all, times_all
from bayesanova.model.approximation import Approximation, Iterate, RowLikelihood
from bayesanova.model.model import Model

# The mode is sought to this share of the way from the last one, between these changes in eta.
_MODE_SHARE, _FINEST_MODE, _ROUGHEST_MODE = 1e-3, 1e-10, 1e-4
# If the data determine this share of a batch's effects, or this many df, its variance has no rival
# optimum at zero.
_AMPLE_SHARE, _AMPLE_DF = 1 / 3, 15.0
# Past this, on the scale of the link, a variance is on its way to infinity.
_GREATEST_VARIANCE = 1e5
# Thresholds and the like run off with it, and the search then crawls, so it gives up sooner.
_GREATEST_WITH_PARAMETERS = 300.0
# The log of a shape or a precision, past which rounding swamps a measurement's density.
_GREATEST_PRECISION = 21.0
# The family's parameters are logs or logits, and the search moves them by at most this.
_LONGEST_STEP = 2.0
# A curvature below which the deviance may be levelling off.
_FLAT = 1e-2
# No rows straddle a gap between thresholds that has grown this wide, on the logit scale.
_WIDE_GAP = 8.0


class Laplace(Likelihood):
    """`own` places the family's parameters, `first` starts them, and `kinds` constrains them.

    For sparse levels, a `variant` of the `plain` likelihood `is_integrated` by quadrature, or has
    a `tilt` added to its score. One that needed either, and found no optimum, `is_too_sparse`.
    """

    def __init__(self, matrices: ModelMatrices) -> None:
        self.matrices, self.family = matrices, matrices.model.family
        self.finite = finite_response(matrices.model, matrices.fixed)
        self.baseline = np.zeros(matrices.fixed.rank)
        self.first = self.family.unconstrain(self.family.start)
        self.own = slice(matrices.cone.count, matrices.cone.count + len(self.first))
        ends = (_GREATEST_WITH_PARAMETERS, 3e-7) if len(self.first) else (_GREATEST_VARIANCE, 0.0)
        self.objective = Objective(self.evaluate, matrices.cone, None, *ends)
        self._rows = replace(self.finite.rows, is_newton=True)
        self._last: Floats | None = None
        self.kinds = np.array(
            [b.constraint for b in self.family.blocks for _ in range(b.size)], str
        )
        self.parted = np.zeros(len(self.first), dtype=bool)
        self._infimum: float | None = None
        self.is_integrated = self.is_too_sparse = False
        self.tilt: Floats | None = None
        self.plain: tuple[Laplace, Point] | None = None

    def variant(self, best: Point) -> "Laplace":
        """A copy to alter. The deviance that it reports stays that of the first one's optimum."""
        other = copy(self)
        other.plain = self.plain or (self, best)
        other.objective = self.objective._replace(evaluate=other.evaluate)
        return other

    def drop_half_events(self) -> bool:
        """Take away what keeps ML's estimates finite, and say whether there was any.

        Extra zeros can explain an empty cell whatever its mean, so there its half event stays.
        """
        design, had_any = self.matrices.design, self.finite.separated.any() or self.parted.any()
        self.parted = np.zeros_like(self.parted)
        if design.inflation is None:
            self._rows = replace(self._rows, y=design.observed.values, size=design.size)
        return bool(had_any)

    def maximise(self, also_from: Sequence[Floats] = ()) -> Optimum:
        """Where the terms sort the rows perfectly to the two sides of a category, its gap runs off.

        Such a `parted` gap is charged what half a row on the wrong side would cost.
        """
        best = super().maximise(also_from)
        is_wide = (self.kinds == "ordered") & (best.point.x[self.own] > np.log(_WIDE_GAP))
        if not is_wide.any() or self.parted.any():
            return best
        self.parted = is_wide & (np.linalg.inv(self.own_curvature(best.point)).diagonal() > 1)
        if not self.parted.any():
            return best
        self._infimum, self._last = best.point.deviance, None
        return super().maximise()

    def start(self) -> Floats:
        matrices, rows, fixed = self.matrices, self._rows, self.finite.coefficients
        shares, variance, own = matrices.cone.identity(), 0.5, self.first
        if self.family.is_continuous:
            # Measurements can have any precision. Half of their spread goes to the random terms.
            eta = matrices.design.offset + times_all(matrices.fixed.blocks, fixed)
            left = self.family.rough_eta(rows.y, rows.size) - eta
            variance = min(variance, float(left @ left) / (2 * len(left)))
            own = best_shift(rows, own, eta + 0.3 * left * bool(matrices.random))
        return np.hstack([variance * shares / max(1, shares.sum()), own, fixed])

    def _is_doubtful(self, point: Point) -> bool:
        levels = np.array([block.levels for block in self.matrices.random_blocks])
        is_weak = (point.equations.explained < np.minimum(_AMPLE_SHARE * levels, _AMPLE_DF)).any()
        return bool(is_weak) and super()._is_doubtful(point)

    def other_starts(self, best: Point) -> Iterator[Floats]:
        shares, inside = self.matrices.cone.identity(), self.restart(best)
        x = best.x if inside is None else inside
        yield np.append(3 * shares, x[len(shares) :])
        yield np.r_[0 * shares, x[self.own], self.finite.coefficients]

    def restart(self, point: Point) -> Floats | None:
        """With any of the family's parameters that have run far off brought back."""
        if not (flat := self.flat_axes(point)).size:
            return None
        x = point.x.copy()
        x[self.own] -= flat @ np.maximum((x[self.own] - self.first) @ flat - _LONGEST_STEP, 0.0)
        return x

    def completed(self, covariances: Floats, other: Likelihood, point: Point) -> Floats:
        fixed = other.matrices.fixed
        eta = times_all(fixed.blocks, point.x[-fixed.rank :])
        eta += other.matrices.design.offset - self.matrices.design.offset
        own = point.x[other.matrices.cone.count : -fixed.rank]
        own = own if len(own) == len(self.first) else self.first
        return np.hstack([covariances, own, self.matrices.fixed.least_squares(eta)[0]])

    def params(self, point: Point) -> Floats:
        return self.family.constrain(point.x[self.own])

    def jacobian(self, point: Point) -> Floats:
        """The derivatives of `params`, as rows, in the unconstrained ones."""
        at, steps = point.x[self.own, None], 1e-5 * np.eye(len(self.first))
        return (self.family.constrain(at + steps) - self.family.constrain(at - steps)) / 2e-5

    def rows_at(self, own: Floats) -> RowLikelihood:
        return replace(self._rows, params=self.family.constrain(own)) if len(own) else self._rows

    def deviance(self, point: Point) -> float:
        """That of the response as observed, with every constant.

        Under separation it is the infimum. Along the way to it the separated rows come to be fitted
        exactly, whatever the other parameters, so the other rows are fitted alone.
        """
        matrices, separated = self.matrices, self.finite.separated
        if self.plain is not None:
            return Laplace.deviance(*self.plain)
        if not separated.any():
            if self._infimum is not None:
                return self._infimum
            return point.deviance + (0.0 if len(self.first) else self._rows.constant)
        if not matrices.design.size[~separated].any():
            return 0.0
        rest = without_rows(matrices.design, separated, matrices.fixed)
        alone = Laplace(ModelMatrices(Model(rest), rest.random_terms, rest.size / rest.size.mean()))
        return alone.deviance(alone.maximise().point)

    def working_residuals(self, point: Point) -> tuple[Floats, Floats]:
        """Each row's information, and its working response less the fixed part."""
        matrices, family = self.matrices, self.family
        eta = matrices.design.offset + matrices.times(point.coefficients)
        rows = replace(self.rows_at(point.x[self.own]), is_newton=False)
        near = rows.near(eta)
        if family.has_dispersion:
            # Quasi-likelihood's weights, with which the squared residuals estimate the dispersion.
            y, size, sd, params = rows.given
            mean = family.mean(eta, params)
            slope = mean * family.link.slope(eta) / family.link.inverse(eta)
            precision = family.noise_sd(eta, size, sd, params) ** -2
            near = Approximation(eta, slope * precision * (y - mean), slope**2 * precision)
        fixed = times_all(matrices.fixed.blocks, point.coefficients[matrices.random :])
        return near.weights, near.working_response - matrices.design.offset - fixed

    def evaluate(self, x: Floats, curved: bool = True, whole: bool = True) -> Point:
        """If not `curved`, only the deviance and the gradient mean anything.

        If not `whole` either, only the gradient in the covariances and in β does.
        """
        if self.family.is_continuous and (x[self.own] > _GREATEST_PRECISION).any():
            raise AnovaError(
                f"There is almost no residual variation in '{self.matrices.design.observed.name}': "
                f"the {self.family.name} family loses it in rounding. Leave family out."
            )
        with np.errstate(all="ignore"):
            point = self._evaluate(x, curved, whole)
        if not np.isfinite(point.deviance + point.gradient.sum() + point.scoring.sum()):
            raise np.linalg.LinAlgError("The likelihood overflows.")
        return point

    def polished(self, point: Point) -> Floats:
        """The gradient there, from a more exact mode than the search needed."""
        self._last = self.matrices.design.offset + self.matrices.times(point.coefficients)
        return self.evaluate(point.x, curved=False).gradient

    def _evaluate(self, x: Floats, curved: bool, whole: bool) -> Point:
        matrices, count, random = self.matrices, self.matrices.cone.count, self.matrices.random
        own, fixed = self.own, slice(self.own.stop, None)
        rows = self.rows_at(x[own])
        mode, near, equations = self._mode(rows, x[:count], x[fixed])
        deviance = equations.log_determinant
        squares = matrices.forms(mode.scaled, mode.scaled)
        # The score and the determinant are brought the last short step to the mode.
        last_step = mode.eta - near.eta
        pull = -2 * (near.score - near.weights * last_step)
        gradient, scoring = np.zeros(len(x)), np.zeros((len(x), len(x)))
        leverages = moved = np.zeros(len(pull))
        if random:
            leverages = equations.leverages()
            through_weights = leverages * self.family.information_slope(mode.eta, *rows.given)
            deviance += through_weights @ last_step
            adjoint, scaled = equations.solve(matrices.sums(through_weights), random)
            moved = matrices.times(adjoint)
            pull += through_weights - near.weights * moved
            gradient[:count] = equations.traces - squares + matrices.forms(scaled, mode.scaled)
        gradient[fixed] = sums_all(matrices.fixed.blocks, pull)

        scoring[fixed, fixed] = 2 * equations.fixed_information
        if curved and matrices.chained:
            average = equations.average_information(mode.scaled)
            levels = [bar.levels for bar in matrices.bars]
            scoring[:count, :count] = scoring_from(
                average, equations.traces, squares, matrices.cone, levels
            )
        elif curved:
            scoring[:count, :count] = equations.dense_information()
        if whole and len(self.first):
            slopes = row_slopes(rows, x[own], mode.eta, curved)
            gaps = np.where(self.parted, np.exp(x[own]), 0.0)
            slopes.hessian[np.diag_indices(len(gaps))] += gaps
            deviance += slopes.deviance + mode.coefficients @ mode.scaled + gaps.sum()
            gradient[own] = (
                slopes.gradient + slopes.weights @ leverages + slopes.scores @ moved + gaps
            )
            if curved:
                self._add_curvature(scoring, gradient, slopes, near.weights, equations)
        elif whole:
            deviance += rows.penalised_deviance(mode)
        if self.is_integrated:
            deviance, gradient = integrated(matrices, rows, x, mode.scaled, near.weights)
            gaps = np.where(self.parted, np.exp(x[own]), 0.0)
            deviance += gaps.sum()
            gradient[own] += gaps
        if self.tilt is not None:
            deviance, gradient = deviance - 2 * float(self.tilt @ x), gradient - 2 * self.tilt
        coefficients = np.append(mode.coefficients[:random], x[fixed])
        return Point(
            x, float(deviance), gradient, scoring, scoring, not random, equations, coefficients
        )

    def _add_curvature(
        self,
        scoring: Floats,
        gradient: Floats,
        slopes: RowSlopes,
        weights: Floats,
        equations: Equations,
    ) -> None:
        """The rows of the family's parameters, with b eliminated and the determinant held."""
        matrices, own, fixed = self.matrices, self.own, slice(self.own.stop, None)
        left, hessian = slopes.scores, slopes.hessian
        if matrices.random:
            sums = np.array([matrices.sums(scores) for scores in slopes.scores])
            shifts = equations.solve(sums, matrices.random)[0]
            left = left - weights * np.array([matrices.times(shift) for shift in shifts])
            hessian = hessian - 2 * shifts @ sums.T
        cross = -2 * np.array([sums_all(matrices.fixed.blocks, row) for row in left])
        # With β eliminated too, what remains is made positive and large enough to limit the step.
        regression = cross @ equations.fixed_covariance / 2
        values, vectors = np.linalg.eigh(hessian - regression @ cross.T)
        pull = np.abs((gradient[own] - regression @ gradient[fixed]) @ vectors)
        values = np.maximum(np.abs(values), pull / _LONGEST_STEP + 1e-10)
        scoring[own, own] = vectors * values @ vectors.T + regression @ cross.T
        scoring[own, fixed], scoring[fixed, own] = cross, cross.T

    def _mode(
        self, rows: RowLikelihood, ratios: Floats, fixed: Floats
    ) -> tuple[Iterate, Approximation, Equations]:
        """The conditional mode of the random coefficients, sought from the last mode's eta."""
        matrices = self.matrices
        base = matrices.design.offset + times_all(matrices.fixed.blocks, fixed)
        start = Iterate(np.zeros(matrices.pattern.size), np.zeros(matrices.pattern.size), base)
        equations: Equations
        is_concave = True

        def solve(_: Iterate, near: Approximation) -> Iterate:
            nonlocal equations, is_concave
            try:
                equations, is_concave = self._equations(near.weights, ratios), True
            except np.linalg.LinAlgError:
                near = near._replace(weights=self.family.information(near.eta, *rows.given))
                equations, is_concave = self._equations(near.weights, ratios), False
            right = matrices.sums(near.weighted_response(base))
            coefficients, scaled = equations.solve(right, matrices.random)
            return Iterate(coefficients, scaled, base + matrices.times(coefficients))

        first = eta = base if self._last is None or not matrices.random else self._last
        # Newton's method needs no safeguard while its steps shrink quickly, as they mostly do.
        longest, precision = _LONGEST_STEP, None
        while True:
            target = solve(start, near := rows.near(eta))
            if not (change := np.abs(target.eta - eta).max()) < longest:
                break
            precision = precision or min(max(_MODE_SHARE * change, _FINEST_MODE), _ROUGHEST_MODE)
            if change < precision and is_concave:
                self._last = target.eta
                return target, near, equations
            eta, longest = target.eta, 0.7 * change
        for _, near, target in rows.irls(start, first, solve):
            if (change := np.abs(target.eta - near.eta).max()) < _FINEST_MODE:
                self._last = target.eta
                break
        if change > 1e-5 or not is_concave:
            raise np.linalg.LinAlgError("The conditional modes were not found.")
        return target, near, equations

    def _equations(self, weights: Floats, ratios: Floats) -> Equations:
        """Where weights are negative, only the random part need be concave at the mode."""
        matrices, rank = self.matrices, self.matrices.fixed.rank
        products = matrices.products(weights)
        for damping in (1.0, 1e3) if products.is_signed else ():
            try:
                return Equations(matrices, products, ratios, restricted=False)
            except np.linalg.LinAlgError:
                dense = products.dense.copy()
                dense[-rank:, -rank:] += damping * gram_of(matrices.fixed.blocks, np.abs(weights))
                products = replace(products, dense=dense)
        return Equations(matrices, products, ratios, restricted=False)

    def own_curvature(self, point: Point) -> Floats:
        """That in the family's parameters, as β follows them."""
        cross = point.scoring[self.own, self.own.stop :]
        explained = cross @ point.equations.fixed_covariance @ cross.T / 2
        return np.asarray(point.scoring[self.own, self.own] - explained)

    def flat_axes(self, point: Point) -> Floats:
        """As columns, the outward directions of the family's parameters that hardly curve."""
        if not len(self.first):
            return np.empty((0, 0))
        values, vectors = np.linalg.eigh(self.own_curvature(point))
        flat = vectors[:, values < _FLAT]
        return np.asarray(flat * np.where((point.x[self.own] - self.first) @ flat < 0, -1, 1))
