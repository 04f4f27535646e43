"""The delta method: means on the response scale, to first order in a likelihood's parameters."""

from functools import cached_property

import numpy as np
from scipy.sparse import diags_array
from scipy.special import expit, logit

from bayesanova.arrays import Bools, Floats
from bayesanova.engines.likelihood.cone import pack
from bayesanova.engines.likelihood.sampling.kenward_roger import pseudo_inverse
from bayesanova.engines.likelihood.solution import Solution
from bayesanova.errors import AnovaError
from bayesanova.estimates.absorbed import AbsorbedSolution
from bayesanova.estimates.averages import Averages
from bayesanova.estimates.combinations import LinearFunctions

_STEP = 1e-4
# The family's parameters are rounded more, as they hold a covariate's distance from zero.
_PARAMETER_STEP = 1e-3
# Where every row is an extra zero, the logit is infinite and has no Wald interval.
_NO_COUNTS = 6e-6
# The share of the way to the end of its range by which a mean may be corrected.
_MOST_ROOM = 0.99
# The variance of a larger mean, which goes with its square, could not be held in a float.
_GREATEST = 1e120


class Tangent:
    """A mean's error is that of its row of `rows`, plus `others` times those of the rest.

    The rest are the variances and the family's parameters, as the search has them. They add
    `others @ half.T` and its transpose to the covariance of the means.
    """

    def __init__(self, solution: Solution | AbsorbedSolution, means: Averages, eta: Floats) -> None:
        self.solution, self.means, self.eta = solution, means, eta
        model, weights = solution.model, means.weights
        self.family = model.family
        self._in_variances = self._variance_weights()
        step = _STEP * (model.design.observed.values.std() if self.family.has_residual else 1.0)
        below, at, above = (self._at_points(side * step) for side in (-1, 0, 1))
        if not (np.abs(at) < _GREATEST).all():
            raise AnovaError(
                "A mean overflows on the scale of the response, as when a slope is carried to a "
                "covariate's far outlier. Hold the covariate with at=, or use scale='link'."
            )
        self.values: Floats = weights @ at
        self._slopes = (above - below) / (2 * step)
        self.rows = means.points.combined(weights @ diags_array(self._slopes, format="csr"))
        # The derivative of a normal mean in the variance is half its second one in eta.
        bends = (above + below - 2 * at) / (2 * step**2)
        self.others: Floats = weights @ (bends[:, None] * self._in_variances)
        self.half = self.others
        if self.family.has_residual and means.scatter is not None:
            self.half = self.others @ pseudo_inverse(solution.point.scoring)
        elif not self.family.has_residual:
            steps = _PARAMETER_STEP * np.eye(len(solution.params))
            rises = [weights @ (self._at_points(0, u) - self._at_points(0, -u)) for u in steps]
            self.others = np.column_stack(
                [self.others, *(r / (2 * _PARAMETER_STEP) for r in rises)]
            )
            count = self.others.shape[1]
            covariance = solution.sampling.family.whole[:count, :count]
            self.half = self._shared(self.rows) + self.others @ covariance / 2
        self._variance_ratio: Floats | float = 1.0
        if isinstance(solution, Solution) and solution.is_bias_reduced:
            self._undo_bias_reduction(solution)
        if means.logged:
            self._scale_errors(1 / self.values)
            self.values = np.log(self.values)

    def _variance_weights(self) -> Floats:
        """Points × the search's variances: what each adds to the variance about the point."""
        solution, scatter = self.solution, self.means.scatter
        if scatter is None and self.family.has_residual:
            return np.zeros((len(self.eta), 0))
        cone = solution.matrices.cone
        count = len(solution.point.x) if self.family.has_residual else cone.count
        weights, none = np.zeros((len(self.eta), count)), np.zeros(len(self.eta))
        if scatter is None:
            return weights
        for bar, own in zip(solution.matrices.bars, cone.slices, strict=True):
            given = [[scatter.products.get((a, b), none) for a in bar.terms] for b in bar.terms]
            weights[:, own] = pack(bar.scaling.T @ np.transpose(given) @ bar.scaling)
        if self.family.has_residual:
            residual = solution.model.design.size.mean() * scatter.residual
            weights[:, cone.count : cone.count + residual.shape[1]] = residual
        return np.asarray(weights * solution.likelihood.unit**2)

    @cached_property
    def _variances(self) -> Floats | float:
        if self.means.scatter is None:
            return 0.0
        x = self.solution.point.x[: self._in_variances.shape[1], None]
        return np.asarray(self._in_variances @ x)

    def _at_points(self, shift: Floats | float, move: Floats | None = None) -> Floats:
        """The response, with eta shifted and the family's unconstrained parameters moved."""
        params = self.solution.params[:, None]
        if move is not None and len(params):
            first = self.solution.matrices.cone.count
            free = self.solution.point.x[first : first + len(params)] + move
            params = self.family.constrain(np.atleast_2d(free).T)
        eta = self.eta + shift
        if params.shape[1] > 1:  # each point has its own, so the points stand as draws
            return np.ravel(self.means.responses(eta[None], np.transpose(self._variances), params))
        return np.ravel(self.means.responses(eta[:, None], self._variances, params))

    def _shared(self, rows: LinearFunctions) -> Floats:
        """The covariance of some rows with the variances and the family's parameters."""
        solution = self.solution
        count = solution.matrices.cone.count + len(solution.params)
        shared = solution.sampling.family.whole[count:, :count]
        return np.asarray(solution.fixed_times(rows.matrix(), shared))

    def _undo_bias_reduction(self, solution: Solution) -> None:
        """Bias reduction suits eta, but an average of many levels' responses would add it all up.

        So it is taken back, as far as the points' errors are independent. Twelve cells of counts
        keep half an event between them, as one does.
        """
        weights, first = self.means.weights, self.others.shape[1]
        rows, (low, high) = self.rows.matrix(), self.means.curve.ends or (0.0, np.inf)
        moved = solution.reduction
        moved = solution.fixed_times(rows, moved[first:]) + self.others @ moved[:first]
        errors = np.nan_to_num(solution.estimate(self.means.points.matrix()).se)
        slopes = self._slopes
        if self.family.is_ordered:  # the chances sum to 1 only if all take back the same share
            slopes, rows = np.ones(len(errors)), self.means.points.combined(weights).matrix()
        together = abs(weights) @ np.abs(slopes * errors)
        shared = solution.estimate(rows).se / np.maximum(together, np.finfo(float).tiny)
        moved *= np.nan_to_num(np.clip(1 - shared**2, 0.0, 1.0))
        rooms = np.array([self.values - low, high - self.values])
        is_mean = np.isclose(weights.sum(axis=1), 1) & (rooms > 0).all(axis=0)
        moved = np.where(
            is_mean, np.clip(moved, -_MOST_ROOM * rooms[1], _MOST_ROOM * rooms[0]), moved
        )
        self.values = self.values - moved
        # A count's variance goes with its mean, and a proportion's with the room on both sides.
        rooms = np.where(is_mean, rooms, np.inf)
        self._variance_ratio = (1 - moved / rooms[0]) * (1 + moved / rooms[1])
        self._scale_errors(np.sqrt(self._variance_ratio))

    def _scale_errors(self, scale: Floats) -> None:
        self.rows = self.rows.combined(diags_array(scale, format="csr"))
        self.others, self.half = scale[:, None] * self.others, scale[:, None] * self.half

    @property
    def has_counts(self) -> Bools:
        counted = np.broadcast_to(self.means.counted(self.solution.params), len(self.eta))
        return np.asarray(self.means.weights @ counted > _NO_COUNTS)

    def interval(self, se: Floats, critical: Floats) -> tuple[Floats, Floats]:
        """Symmetric in a shift of eta or, for a bounded mean, in the logit of its range."""
        weights = self.means.weights
        to_points = weights.sign().T
        if self.means.curve.ends is None:
            weights = diags_array(self._variance_ratio * np.ones(len(se))) @ weights
            steepness = weights @ self._slopes
            reach = to_points @ (critical * se / np.where(steepness > 0, steepness, np.inf))
            return weights @ self._at_points(-reach), weights @ self._at_points(reach)
        (low, high), linear = self.means.curve.ends, self.means.points.combined(weights)
        error = np.nan_to_num(self.solution.estimate(linear.matrix()).se)
        # How far the family's parameters move, on average, when eta moves by its SE.
        shared = self._shared(linear)[:, self.solution.matrices.cone.count :]
        follow = shared / np.where(error > 0, error, np.inf)[:, None]
        moved = (self._at_points(z * to_points @ error, z * to_points @ follow) for z in (-1, 0, 1))
        below, middle, above = (
            logit(np.clip((weights @ each - low) / (high - low), 1e-12, 1 - 1e-12))
            for each in moved
        )
        # At its peak a middle category has no slope, so the second-order term is added.
        bend = below + above - 2 * middle
        middle = logit(np.clip((self.values - low) / (high - low), 1e-12, 1 - 1e-12))
        first = se / ((high - low) * expit(middle) * expit(-middle))
        reach = critical * np.sqrt(first**2 + bend**2 / 2)
        lower, upper = (low + (high - low) * expit(middle + side * reach) for side in (-1, 1))
        return np.minimum(lower, self.values), np.maximum(upper, self.values)
