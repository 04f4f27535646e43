"""Ordered categories, by cumulative logits (McCullagh 1980, JRSS B 42).

`y` counts the categories from 0, and P(y > k) = expit(eta - cut k). One cut is pinned at zero, so
that the model keeps its intercept, and `params` are the others. The pinned cut is the one nearest
the median, which the data know best.

A `y` beyond an end stands for that end, and for a fraction of an observation on the other side of
its cut; see `with_events`. The sampler's passes over the cells are in
`engines/gibbs/sweep/thresholds.py`.
"""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator

from bayesanova.arrays import Bools, Floats
from bayesanova.model.families.base import LOGISTIC_VARIANCE, LOGIT, Family, expit, special
from bayesanova.model.families.elementary import softplus
from bayesanova.model.families.parameters import Thresholds

if TYPE_CHECKING:
    from bayesanova.design.design import Design
    from bayesanova.design.response import Reader
    from bayesanova.design.terms import Response

# The shape and rate of the Gamma prior of a gap between cuts. Near zero it is Jeffreys's for a
# rare category. A flatter one lets the cuts spread in small samples, and every effect with them.
_GAP_SHAPE, _GAP_RATE = 0.5, 0.8
# Each gap's shape pushes the ends apart, so many gaps share this much between them.
_MOST_SHAPE = 4.0
_CUT_STEPS = 3


def cuts(params: Any) -> Floats:
    """Every cut in order, on the first axis."""
    free = np.asarray(params, dtype=np.float64)
    return np.sort(np.concatenate([free, np.zeros((1, *free.shape[1:]))]), axis=0)


def _cut(params: Any, k: Any) -> Any:
    """For each row, the cut that its k names."""
    every = cuts(params)
    rest = np.indices(every.shape[1:], sparse=True) if every.ndim > 1 else ()
    return every[np.asarray(k, dtype=np.intp), *rest]


def _sides(y: Any, params: Any) -> tuple[Any, Any, Any, Any]:
    """The cuts below and above a category, and the weight of each: none where an end is open."""
    last = float(len(params))
    lower = _cut(params, np.minimum(np.maximum(y - 1, 0.0), last))
    upper = _cut(params, np.minimum(np.maximum(y, 0.0), last))
    return lower, upper, np.minimum(np.abs(y), 1.0), np.minimum(np.abs(last + 1 - y), 1.0)


class Ordinal(Family):
    """`counts` are the rows in each category. The next three are those of a `Response`."""

    name = title = "ordinal"
    link = LOGIT
    is_continuous = takes_weights = False
    is_ordered = True
    checks = ("proportional_odds",)

    def __init__(
        self,
        categories: Sequence[str] = ("1", "2"),
        counts: Sequence[int] = (1, 1),
        pivot: int = 0,
        ratings: Sequence[float] = (1, 2),
        stretch: float = 1.0,
    ) -> None:
        self.categories, self.counts, self.pivot = tuple(categories), tuple(counts), pivot
        self.ratings = tuple(ratings)
        self.cut_names = tuple(map("{}|{}".format, categories, categories[1:]))
        if free := [k for k in range(len(self.cut_names)) if k != pivot]:
            start = self._marginal_cuts[free] - self._marginal_cuts[pivot]
            labels = tuple(self.cut_names[k] for k in free)
            prior = min(_GAP_SHAPE, _MOST_SHAPE / len(free)), _GAP_RATE / stretch
            self.parameters = (Thresholds("threshold", labels, tuple(start.tolist()), *prior),)

    def on(self, design: "Design") -> "Ordinal":
        super().on(design)
        if (response := design.response) is None:
            return self
        y = self._category(response.values, len(response.categories) - 1)
        counts = np.bincount(y, minlength=len(response.categories))
        return Ordinal(response.categories, counts.tolist(), response.pivot, response.ratings)

    def stretched(self, factor: float) -> "Ordinal":
        return Ordinal(self.categories, self.counts, self.pivot, self.ratings, factor)

    def read(self, reader: "Reader") -> "Response":
        return reader.categories()

    @staticmethod
    def _category(y: Any, top: int) -> Any:
        return np.clip(y, 0, top).astype(np.intp)

    @property
    def _marginal_cuts(self) -> Floats:
        """The cuts of a model with no terms. Half a row in each category keeps them apart."""
        below = np.cumsum(np.add(self.counts, 0.5))
        return np.asarray(LOGIT.forward(below[:-1] / below[-1]))

    @staticmethod
    def log_likelihood(eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        lower, upper, below, above = _sides(y, params)
        return -below * softplus(lower - eta) - above * softplus(eta - upper)

    @staticmethod
    def log_constant(y: Any, size: Any, sd: Any, params: Any) -> Any:
        lower, upper, _, _ = _sides(y, params)
        return np.log((y < 1) + (y > len(params)) - np.expm1(lower - upper))

    def score(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        lower, upper, below, above = _sides(y, params)
        return below * expit(lower - eta) - above * expit(eta - upper)

    def information(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        lower, upper, below, above = _sides(y, params)
        return below * LOGIT.slope(eta - lower) + above * LOGIT.slope(eta - upper)

    def information_slope(self, eta: Any, *rest: Any) -> Any:
        lower, upper, below, above = _sides(rest[0], rest[3])
        a, b = (LOGIT.slope(eta - cut) * np.tanh((cut - eta) / 2) for cut in (lower, upper))
        return below * a + above * b

    def probability(self, k: int, eta: Any, params: Any) -> Any:
        """The chance of category k. As a product, a small one keeps its digits in either tail."""
        every, chance = cuts(params), special().expit
        if k in (0, len(every)):
            return chance(eta - every[-1] if k else every[0] - eta)
        lower, upper = every[k - 1], every[k]
        return chance(eta - lower) * chance(upper - eta) * -np.expm1(lower - upper)

    def mean(self, eta: Any, params: Any) -> Any:
        ratings = self.ratings
        steps = zip(np.diff(ratings), cuts(params), strict=True)
        return ratings[0] + sum(step * special().expit(eta - cut) for step, cut in steps)

    def variance(self, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        mean, ratings = self.mean(eta, params), enumerate(self.ratings)
        return sum(self.probability(k, eta, params) * (r - mean) ** 2 for k, r in ratings)

    def per_trial(self, y: Any, size: Any) -> Any:
        return np.take(self.ratings, self._category(y, len(self.cut_names)))

    def cdf(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        return np.where(y > len(params), 1.0, expit(_sides(y, params)[1] - eta))

    def draw(self, rng: Generator, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        every = cuts(params)
        latent = eta + rng.logistic(size=np.broadcast(eta, size, every[0]).shape)
        return sum(latent > cut for cut in every)

    def pymc(self, pm: Any, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        every = pm.math.stack([*params[: self.pivot], 0.0, *params[self.pivot :]]).astype("float64")
        return partial(pm.OrderedLogistic, eta=eta, cutpoints=every, compute_p=False)

    def rough_eta(self, y: Any, size: Any) -> Any:
        """The middle of each category, where the ends reach 1 beyond their cuts."""
        every = cuts(self.start)
        middles = np.r_[every[0] - 1, (every[1:] + every[:-1]) / 2, every[-1] + 1]
        return middles[self._category(y, len(every))]

    def linearised(self, eta: Floats, y: Floats, size: Floats) -> tuple[Floats, Floats]:
        """The mean is not the inverse of the link, so these come from the score."""
        every = self._cuts_given(eta)
        moved, params = eta - every[self.pivot], np.delete(every - every[self.pivot], self.pivot)
        # The expected information. By the observed one, a few surprising ratings would have
        # residuals so large as to hide any missing stratum.
        rest, weights = (size, 1.0, params), np.full(len(y), 1e-10)
        for k in range(len(self.categories)):
            weights += self.probability(k, moved, params) * self.score(moved, float(k), *rest) ** 2
        return weights, eta + self.score(moved, y, *rest) / weights

    def _cuts_given(self, eta: Floats) -> Floats:
        """The cuts that give each category its share of the rows. Strong effects spread them."""
        every, wanted = cuts(self.start), expit(self._marginal_cuts)
        for _ in range(_CUT_STEPS):
            below = expit(every[:, None] - eta)
            slopes = np.maximum(np.mean(below * (1 - below), axis=1), 1e-10)
            every += np.clip((wanted - below.mean(axis=1)) / slopes, -2, 2)
        return np.sort(every)

    def location_and_scale(self, y: Floats, size: Floats, offset: Floats) -> tuple[float, float]:
        return float(-self._marginal_cuts[self.pivot] - offset.mean()), 1.0

    def totals(self, y: Floats, size: Floats, offset: Floats) -> tuple[Floats, Floats]:
        return size * self.per_trial(y, size), size

    def is_separated(self, y: Floats, size: Floats) -> Bools:
        return np.asarray((y == 0) | (y == len(self.cut_names) * size))

    def with_events(self, y: Floats, size: Floats, added: Floats) -> tuple[Floats, Floats]:
        return y + added * (y >= len(self.cut_names)) - added * (y <= 0), size

    def latent_variance(self, y: Floats, params: Any) -> tuple[Any, str]:
        return LOGISTIC_VARIANCE, "π²/3"

    @property
    def in_words(self) -> str:
        return "an ordinal response and a cumulative logit link, with proportional odds"
