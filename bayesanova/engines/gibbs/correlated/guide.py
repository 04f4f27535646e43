"""A joint update of a few unbounded parameters, guided by an approximation to their posterior.

A step is an independent proposal, or an elliptical slice step (Nishihara, Murray and Adams 2014,
JMLR 15), which is dearer but always moves. Both are exact however poor the approximation.

An SD that may be zero has a long tail on the log scale, in which a chain would stick. So the
approximation is made in coordinates that are squeezed into a box about the mode. It is a mixture,
since a batch and the residual that compete for the same variance make a curved ridge.

Proposals do not depend on the chain, so most of the work for many of them is done at once.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import batched, pairwise
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.random import Generator

from bayesanova.arrays import Floats


class Density(Protocol):
    """The log density of one point, given whatever else the chain holds when it is called."""

    def __call__(self) -> float: ...


# One for each row of an array of points.
type Densities = Callable[[Floats], Iterable[Density]]

_STEP, _BOX = 0.02, 4.0
# No direction starts wider than this, which is about the width of a prior on the log scale.
_WIDEST = 1.5
# Each round fits the posterior as if its variances were 1 + this / dimensions times as large. A
# thin arm that the first ones missed would hold a chain for thousands of steps once it got there.
_INFLATIONS = (10, 10, 1, 1, 1, 1)
_MOST_PARTS = 6
# Importance sampling is this efficient once the approximation is good enough; or hopeless.
_GOOD, _POOR = 0.65, 0.1
_SHARE_OF_WHOLE, _SHARE_OF_WIDE, _SHARE_OF_SLICES = 0.2, 0.12, 0.03
_DRAWN_AT_ONCE, _SLICED_AT_ONCE = 128, 3


class Position(NamedTuple):
    """A point, with its squeezed coordinates `z`.

    guessed: its log density under the mixture, and under the first part alone.
    """

    point: Floats
    z: Floats
    density: Density
    guessed: list[float]


class Mixture:
    """Multivariate t distributions. The first covers the whole posterior."""

    def __init__(self, shares: Floats, centres: Floats, covariances: Floats) -> None:
        self.centres, self.covariances, self.size = centres, covariances, centres.shape[1]
        self.roots = np.linalg.cholesky(covariances)
        self.whiten, self.df = np.linalg.inv(self.roots), 4.0 + 2 * self.size
        self.shares, self._ends = shares, shares.cumsum()[:-1]
        self._heights = np.log(shares) - np.log(np.einsum("kjj->kj", self.roots)).sum(axis=1)

    @classmethod
    def around(cls, centre: Floats, covariance: Floats, parts: Self | None = None) -> Self:
        """The whole, any parts, and a wide one that finds what the others have missed."""
        wide = covariance * (1 + 25 / len(centre))
        shares, centres, covariances = [1.0], [centre], [covariance]
        if parts is not None:
            shares = [_SHARE_OF_WHOLE, *(1 - _SHARE_OF_WHOLE) * parts.shares]
            centres, covariances = [centre, *parts.centres], [covariance, *parts.covariances]
        every = np.append((1 - _SHARE_OF_WIDE) * np.array(shares), _SHARE_OF_WIDE)
        return cls(every, np.array([*centres, centre]), np.array([*covariances, wide]))

    def draw(self, rng: Generator, count: int) -> Floats:
        parts = self._ends.searchsorted(rng.random(count))
        white = rng.standard_normal((count, self.size))
        white *= np.sqrt(self.df / rng.chisquare(self.df, (count, 1)))
        return np.asarray(
            (self.centres[:, None] + white @ self.roots.transpose(0, 2, 1))[parts, range(count)]
        )

    def logs(self, points: Floats) -> Floats:
        """The log of each part's share of the density, along a last axis."""
        white = self.whiten @ (points[..., None, :] - self.centres)[..., None]
        falls = np.log1p((white**2).sum(axis=(-2, -1)) / self.df)
        return np.asarray(self._heights - (self.df + self.size) / 2 * falls)

    def log_density(self, points: Floats) -> Floats:
        return np.asarray(np.logaddexp.reduce(self.logs(points), axis=-1))

    def refitted(self, rng: Generator, points: Floats, weights: Floats) -> "Mixture":
        """By EM on weighted points, each part shrunk to the whole as far as their number needs."""
        weights = weights * weights.sum() / (weights @ weights)

        def moments(own: Floats, centre: Floats, covariance: Floats) -> tuple[Floats, Floats]:
            doubt = self.size + 2
            centre = (own @ points + centre) / (own.sum() + 1)
            squares = (points - centre).T * own @ (points - centre)
            return centre, (squares + doubt * covariance) / (own.sum() + doubt)

        trust = weights.sum() / (weights.sum() + 4 * self.size)
        centre, covariance = moments(weights, self.centres[0], self.covariances[0])
        centre = self.centres[0] + trust * (centre - self.centres[0])
        covariance = self.covariances[0] + trust * (covariance - self.covariances[0])
        count = min(_MOST_PARTS, int(weights.sum() / (5 * self.size)))
        if count < 2:
            return Mixture.around(centre, covariance)
        seeds = rng.choice(points, count, replace=False, p=weights / weights.sum())
        shares = np.full(count, 1 / count)
        parts = Mixture(shares, seeds, np.array([covariance] * count))
        for _ in range(15):
            own = weights * np.exp(parts.logs(points).T - parts.log_density(points))
            shares = (own.sum(axis=1) + 1) / (own.sum() + count)
            found = [moments(w, c, covariance / 3) for w, c in zip(own, parts.centres, strict=True)]
            parts = Mixture(shares, *map(np.array, zip(*found, strict=True)))
        return Mixture.around(centre, covariance, parts)


class Guide:
    """steps: how many steps make a nearly independent draw."""

    def __init__(self, mode: Floats, covariance: Floats) -> None:
        self.mode, self.steps, self._slices = mode, 1, 1.0
        self._mixture = Mixture.around(np.zeros(len(mode)), covariance)

    @classmethod
    def at_mode(cls, densities: Densities, start: Floats) -> Self:
        """Laplace's approximation."""
        from scipy.optimize import minimize

        floor, axes = _values(densities(start[None]))[0] - 1e6, np.eye(len(start))

        def losses(point: Floats, steps: Floats) -> tuple[float, Floats]:
            """The loss at a point, and what each step adds to it."""
            found = -np.fmax(floor, _values(densities(np.vstack([point, point + steps]))))
            return found[0], found[1:] - found[0]

        def with_gradient(point: Floats) -> tuple[float, Floats]:
            loss, rises = losses(point, 1e-5 * axes)
            return loss, rises / 1e-5

        bounds = list(zip(start - 15, start + 15, strict=True))
        options = {"ftol": 1e-12, "gtol": 0.05, "maxiter": 100}
        mode = minimize(
            with_gradient, start, (), "L-BFGS-B", True, bounds=bounds, options=options
        ).x
        j, k = np.triu_indices(len(mode), 1)
        rises = losses(mode, _STEP * np.vstack([axes, -axes, axes[j] + axes[k]]))[1]
        above, below, both = np.split(rises, [len(mode), 2 * len(mode)])
        hessian = np.diag(above + below)
        hessian[j, k] = hessian[k, j] = both - above[j] - above[k]
        sizes, axes = np.linalg.eigh(hessian / _STEP**2)
        return cls(mode, (axes / np.maximum(np.abs(sizes), _WIDEST**-2)) @ axes.T)

    def adapt(self, rng: Generator, densities: Densities, vanishing: int = 0) -> None:
        """Improve the approximation by rounds of importance sampling, which share their points.

        The first `vanishing` coordinates are log SDs that may fall far, if the last one moves.
        """
        size, used = len(self.mode), []
        count, points, values = 40 + 25 * size, np.empty((0, size)), np.empty(0)
        inflations = 1 + np.array(_INFLATIONS) / size
        self._mixture = _scout(inflations[0] * self._mixture.covariances[0], vanishing)
        for before, inflation in pairwise([inflations[0], *inflations]):
            used.append(self._mixture)
            new = self._mixture.draw(rng, count)
            points = np.vstack([points, new])
            ratios = [at.density() - at.guessed[0] for at in self.positions(densities, new)]
            values = np.append(values, ratios + self._mixture.log_density(new))
            if not np.isfinite(values[-count:]).any():
                return
            own = _weights(np.array(ratios))
            efficiency = float(own.sum() ** 2 / (own @ own) / count)
            if efficiency > _GOOD and before == inflations[-1]:
                break
            drawn = np.logaddexp.reduce([mixture.log_density(points) for mixture in used])
            self._mixture = self._mixture.refitted(
                rng, points, _weights(values / inflation - drawn)
            )
        self._slices = _SHARE_OF_SLICES if efficiency > _POOR else 1.0
        self.steps = min(round(1.6 / efficiency) + (len(used) > 5), 5 + size // 10)

    def positions(self, densities: Densities, z: Floats) -> Iterator[Position]:
        """One for each row of squeezed coordinates. Outside the box there is no density."""
        is_inside = np.abs(z).max(axis=1) < _BOX
        shares, logs = z * is_inside[:, None] / _BOX, self._mixture.logs(z)
        points = self.mode + _BOX * np.arctanh(shares)
        guessed = np.column_stack([np.logaddexp.reduce(logs, axis=1), logs[:, 0]])
        guessed += np.log1p(-(shares**2)).sum(axis=1, keepdims=True)
        found = iter(densities(points[is_inside]))
        for point, own, inside, guess in zip(points, z, is_inside, guessed.tolist(), strict=True):
            yield Position(point, own, next(found) if inside else _nothing, guess)

    def proposals(
        self, rng: Generator, densities: Densities, at_once: int = _DRAWN_AT_ONCE
    ) -> Iterator[Position]:
        while True:
            yield from self.positions(densities, self._mixture.draw(rng, at_once))

    def start(self, rng: Generator, densities: Densities) -> Position:
        z = self._mixture.draw(rng, 1) * [[1.0], [0.0]]
        drawn, mode = self.positions(densities, z)
        return drawn if drawn.density() > -math.inf else mode

    def move(
        self, rng: Generator, densities: Densities, proposals: Iterator[Position], at: Position
    ) -> Position:
        current = at.density()
        for _ in range(self.steps):
            is_slice = rng.random() < self._slices
            height = current - at.guessed[is_slice] - rng.exponential()
            for new in self._ellipse(rng, densities, at.z) if is_slice else [next(proposals)]:
                if (value := new.density()) - new.guessed[is_slice] > height:
                    at, current = new, value
                    break
        return at

    def _ellipse(self, rng: Generator, densities: Densities, z: Floats) -> Iterator[Position]:
        for some in batched(self._around(rng, z), _SLICED_AT_ONCE):
            yield from self.positions(densities, np.array(some))

    def _around(self, rng: Generator, z: Floats) -> Iterator[Floats]:
        """Points on a random ellipse through this one, ever closer to it."""
        mixture, centre = self._mixture, self._mixture.centres[0]
        white = mixture.whiten[0] @ (z - centre)
        variance = (mixture.df + white @ white) / rng.chisquare(mixture.df + len(z))
        other = mixture.roots[0] @ rng.normal(0, math.sqrt(variance), len(z))
        angle = 2 * math.pi * rng.random()
        low, high = angle - 2 * math.pi, angle
        while high - low > 1e-9:
            yield centre + (z - centre) * math.cos(angle) + other * math.sin(angle)
            low, high = (angle, high) if angle < 0 else (low, angle)
            angle = rng.uniform(low, high)


def _scout(covariance: Floats, vanishing: int) -> Mixture:
    """About the mode, with a part along each arm that the curvature there gives no sign of."""
    axes = np.eye(len(covariance))
    arms = axes[:vanishing]
    spreads = covariance + (arms + axes[-1] / 2)[:, None] * axes
    parts = Mixture(np.ones(vanishing) / vanishing, -_WIDEST * arms, spreads) if vanishing else None
    return Mixture.around(0 * axes[0], covariance, parts)


def _nothing() -> float:
    return -math.inf


def _values(densities: Iterable[Density]) -> Floats:
    return np.array([density() for density in densities])


def _weights(logs: Floats) -> Floats:
    """Truncated, so that one point cannot take them all."""
    weights = np.exp(logs - logs.max())
    return np.asarray(np.minimum(weights, weights.mean() * math.sqrt(len(weights))))
