"""A sweep updates the variances with the coefficients integrated out, and then draws those."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesanova import limits
from bayesanova.arrays import Floats, runs
from bayesanova.compiled import packed
from bayesanova.engines.gibbs.chain import Chunk, scattered
from bayesanova.engines.gibbs.correlated.blocks import SmallBatches, log_density, update_batches
from bayesanova.engines.gibbs.correlated.clusters import SMALL_BATCH
from bayesanova.engines.gibbs.correlated.guide import Guide, Position
from bayesanova.engines.gibbs.correlated.marginal import Marginal, Variances
from bayesanova.engines.gibbs.correlated.unstructured import Visits
from bayesanova.errors import LimitError
from bayesanova.model.correlation import Decaying, OneParameter
from bayesanova.model.model import Model
from bayesanova.model.parameters import CONTRAST_SD, CORRELATION, POOLED_SCALE

# Further out, tanh is 1 to the last digit, and the prior holds nothing.
_FURTHEST_SD, _FURTHEST = 100.0, 16.0
_ROWS_AT_ONCE = 2**16


@dataclass
class State:
    """`sds` and `priors` follow `design.sd_names`. `sigma` is the covariance of `us()`."""

    sds: Floats
    priors: Floats
    sigma: Floats
    small: SmallBatches


class Site(NamedTuple):
    """The equations at one point. Calling it gives its log posterior, for the sliced SDs of now."""

    state: State
    sds: Floats
    matrix: Floats
    constant: float

    def __call__(self) -> float:
        state = self.state
        rest = log_density(state.small, self.matrix, self.sds, state.sds, state.priors)
        return self.constant + rest


class CorrelatedGibbs:
    warm_up = 30
    guide: Guide | None = None

    def __init__(self, model: Model) -> None:
        self.model, self.marginal = model, (marginal := Marginal(model))
        self.visits = None if isinstance(model.residual, OneParameter) else Visits(model)
        owners, last = marginal.owners, len(marginal.owners)
        orders = [np.argsort(owners == row, kind="stable") for row in np.unique(owners)]
        # While they are cheap beside the rest, a second pass makes the draws nearly independent.
        orders *= 1 + (last <= SMALL_BATCH)
        self._orders = np.array([[*order, last] for order in [*orders, np.arange(last)]], np.intp)

        rest = 20 * model.design.n + 0.2 * last**3 + (self.visits.cost if self.visits else 0.0)
        steps = 5 if marginal.size else 1
        self.cost = steps * (1e5 + marginal.cost) + rest
        # Where Python takes most of a sweep, threads would only queue for the interpreter.
        self.holds_gil = marginal.cost < 5e5 and (not self.visits or self.visits.cost < 1.5e5)
        dearest = max(self.cost, steps * marginal.clusters.cost) / 1e9
        if dearest > limits.CORRELATED_DRAW_SECONDS:
            raise LimitError(
                f"Each draw with {model.residual.written} would take about {dearest:.1f} s, and "
                f"the limit is {limits.CORRELATED_DRAW_SECONDS} s. Split long units into shorter "
                "ones, drop the largest batch that crosses them, or use ba.mixed_model."
            )
        self._tune()

    def state(self, sds: Floats, sigma: Floats) -> State:
        marginal = self.marginal
        room = np.empty((2, *[len(marginal.owners) + 1] * 2))
        small = SmallBatches(marginal.owners, self._orders, marginal.free, marginal.typical, *room)
        return State(sds, marginal.priors.copy(), sigma, packed(small))

    def _tune(self) -> None:
        """Find where chains start, and what guides them. No seed changes either."""
        rng, marginal = np.random.default_rng(0), self.marginal
        self.point, self._sigma = marginal.origin.copy(), np.empty(0)
        if self.visits:
            self._sigma = np.diag(marginal.middling[marginal.residual_rows] ** 2)
        elif marginal.structure.bounds[0] < 0:
            self.point[-1] = 0.5
        state = self.state(marginal.middling.copy(), self._sigma)
        chain = CorrelatedChain(self, rng, state)
        chain.warm_up(20 if self.visits else 0)
        if isinstance(marginal.structure, Decaying) and marginal.structure.has_short_ranges:
            # From a long range, close rows that disagree would send the search to a vast SD.
            points = np.array([[*self.point[:-1], -x] for x in range(int(_FURTHEST))])
            self.point = points[np.argmax([site() for site in chain.sites(points)])]
        if marginal.size:
            self.guide = Guide.at_mode(chain.sites, self.point)
            CorrelatedChain(self, rng, state).warm_up(10)
            batches = np.count_nonzero(marginal.free < marginal.residual_rows.start)
            self.guide.adapt(rng, chain.sites, int(batches))

    def chain(self, rng: Generator) -> "CorrelatedChain":
        sds = scattered(rng, self.marginal.priors, self.marginal.typical)
        return CorrelatedChain(self, rng, self.state(sds, self._sigma * rng.uniform(0.5, 1)))


class CorrelatedChain:
    def __init__(self, gibbs: CorrelatedGibbs, rng: Generator, state: State) -> None:
        self._gibbs, self._marginal, self._rng, self.state = gibbs, gibbs.marginal, rng, state
        # With a stream of their own, it does not matter how many are drawn at once.
        self._folded_rng = rng.spawn(1)[0]
        self._table = gibbs.visits.table() if gibbs.visits else None
        self._still = gibbs.marginal.variances(gibbs.point[None])
        if gibbs.guide:
            self._at: Position = gibbs.guide.start(rng, self.sites)
            self._proposals = gibbs.guide.proposals(rng, self.sites)

    def sites(self, points: Floats) -> Iterator[Site]:
        marginal = self._marginal
        furthest = np.where(np.arange(marginal.size) < len(marginal.free), _FURTHEST_SD, _FURTHEST)
        for run in runs(len(points), marginal.at_once):
            is_far = (np.abs(points[run] - marginal.origin) > furthest).any(axis=1)
            with np.errstate(all="ignore"):
                at = marginal.variances(np.where(is_far[:, None], marginal.origin, points[run]))
                logs, matrices = marginal.equations(at, self.state.sigma)
                logs = np.where(is_far, -math.inf, logs + marginal.log_prior(at))
            for own in zip(at.sds, matrices, logs.tolist(), strict=True):
                yield Site(self.state, *own)

    def _move(self) -> tuple[Floats, Floats]:
        """Update the point, and the SDs that it sets. Returns it, and its equations."""
        guide, marginal, state = self._gibbs.guide, self._marginal, self.state
        if guide is None:
            state.sds[marginal.free] = self._still.sds[0, marginal.free]
            return self._gibbs.point, marginal.equations(self._still, state.sigma)[1][0]
        if self._table:  # equations that were prepared for the last Σ no longer hold
            self._at = next(guide.positions(self.sites, self._at.z[None]))
            self._proposals = guide.proposals(self._rng, self.sites, guide.steps)
        self._at = guide.move(self._rng, self.sites, self._proposals, self._at)
        site = self._at.density
        assert isinstance(site, Site)
        state.sds[marginal.free] = site.sds[marginal.free]
        return self._at.point, site.matrix

    def _sweeps(self, count: int) -> tuple[Floats, ...]:
        """Each one's point, SDs, pooled scale and Σ, and then the coefficients as columns.

        The dense ones are given as drawn. The folded ones are drawn only if Σ needs them.
        """
        marginal, visits, state = self._marginal, self._gibbs.visits, self.state
        points, sds = np.empty((count, marginal.size)), np.empty((count, len(state.sds)))
        scales, sigmas = np.empty(count), np.empty((count, *state.sigma.shape))
        dense = np.empty((count, marginal.columns.width))
        coefficients = np.empty((marginal.model.design.coefficient_count + 1, count))
        for k, own in enumerate(dense):
            points[k], matrix = self._move()
            if visits:
                state.sds[marginal.residual_rows] = np.sqrt(state.sigma.diagonal())
            scales[k] = update_batches(self._rng, state.small, matrix, state.sds, state.priors, own)
            sds[k], sigmas[k] = state.sds, state.sigma
            if visits and self._table:
                residuals = marginal.columns.residuals(own)
                if marginal.folded:
                    given = points[k, None], residuals[:, None], coefficients[:, k, None]
                    residuals -= marginal.clusters.times_folded(self._folded(*given))[:, 0]
                priors = state.priors[marginal.residual_rows]
                visits.update(self._rng, self._table, residuals, state.sigma, priors)
        return points, sds, scales, sigmas, dense.T, coefficients

    def _folded(self, points: Floats, residuals: Floats, out: Floats) -> Floats:
        """Draw the folded coefficients for each point, and write them among the design's."""
        marginal = self._marginal
        at = marginal.variances(points)
        r, roots = marginal.r(at, self.state.sigma), marginal.folded_root(at)
        own = marginal.clusters.draw_folded(self._folded_rng, r, roots, residuals)
        out[marginal.clusters.places] = own
        return own

    def warm_up(self, sweeps: int) -> None:
        self._sweeps(sweeps)

    def draw(self, count: int) -> Chunk:
        marginal, design = self._marginal, self._gibbs.model.design
        points, sds, scales, sigmas, dense, coefficients = self._sweeps(count)
        marginal.columns.place(dense, coefficients)
        if marginal.folded and not self._table:
            for run in runs(count, max(1, min(marginal.at_once, _ROWS_AT_ONCE // design.n))):
                residuals = marginal.columns.residuals(dense[:, run])
                self._folded(points[run], residuals, coefficients[:, run])
        design.fill_factor_slopes(coefficients[:-1])
        parameters = self._parameters(marginal.variances(points), sds, scales, sigmas)
        return Chunk(parameters, coefficients[:-1])

    def _parameters(self, at: Variances, sds: Floats, scales: Floats, sigmas: Floats) -> Floats:
        marginal, model = self._marginal, self._gibbs.model
        places, design = model.parameters.slices, model.design
        out = np.full((len(sds), sum(block.size for block in model.parameters.blocks)), np.nan)
        out[:, [design.row_names.index(name) for name in design.sd_names]] = sds
        own = _pairs(sigmas) if self._table else marginal.values(at.points[:, -1:])
        out[:, places[model.residual.parameters[0].name]] = own
        if POOLED_SCALE in places:
            out[:, places[POOLED_SCALE]] = scales[:, None]
        if at.roots:
            matrices = [root @ root.transpose(0, 2, 1) for root in at.roots.values()]
            out[:, places[CORRELATION]] = np.hstack([_pairs(matrix) for matrix in matrices])
            if marginal.shares:
                is_tied = [term in marginal.shares for part in at.roots for term in part.terms]
                variances = np.hstack([matrix.diagonal(0, 1, 2) for matrix in matrices])
                out[:, places[CONTRAST_SD]] = np.sqrt(variances[:, is_tied])
        return out


def _pairs(covariances: Floats) -> Floats:
    """The correlations of each matrix, in the order of `combinations`."""
    (j, k), sds = np.triu_indices(covariances.shape[1], 1), np.sqrt(covariances.diagonal(0, 1, 2))
    return np.asarray(covariances[:, j, k] / sds[:, j] / sds[:, k])
