"""Families for counts, and for successes among trials."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator

from bayesanova.arrays import Bools, Floats
from bayesanova.model.families.base import (
    LOGISTIC_VARIANCE,
    LOGIT,
    Family,
    LogLinear,
    Parameter,
    expit,
    log_gamma,
    special,
)
from bayesanova.model.families.elementary import exp, log, log1p, softplus
from bayesanova.model.families.inflated import ZeroInflated

if TYPE_CHECKING:
    from bayesanova.design.design import Design
    from bayesanova.design.response import Reader
    from bayesanova.design.terms import Response

# A negative binomial is Poisson by this theta, and an infinite one has no log density.
_POISSON_THETA = 1e11
# Draws from a weak prior can pass this, and NumPy then refuses to simulate a count.
_LARGEST_ETA = 36.0


class Binomial(Family):
    name = title = "binomial"
    link = LOGIT
    is_continuous, has_trials = False, True
    checks = ("dispersion", "zeros")

    def read(self, reader: "Reader") -> "Response":
        return reader.successes()

    @staticmethod
    def log_likelihood(eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        return y * eta - size * softplus(eta)

    @staticmethod
    def log_constant(y: Any, size: Any, sd: Any, params: Any) -> Any:
        return log_gamma(size + 1) - log_gamma(y + 1) - log_gamma(size - y + 1)

    def score(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        return y - size * expit(eta)

    def information(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        return size * LOGIT.slope(eta)

    def variance(self, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        return LOGIT.slope(eta) / np.maximum(size, 1)

    def cdf(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        return special().bdtr(y, size.astype(np.int64), expit(eta))

    def draw(self, rng: Generator, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        return rng.binomial(np.asarray(size, dtype=np.int64), expit(eta))

    def pymc(self, pm: Any, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        return partial(pm.Binomial, n=size, p=pm.math.sigmoid(eta))

    def rough_eta(self, y: Any, size: Any) -> Any:
        # Half a success and half a failure keep the logit finite.
        return LOGIT.forward((y + 0.5) / (size + 1))

    def location_and_scale(self, y: Floats, size: Floats, offset: Floats) -> tuple[float, float]:
        return float(self.rough_eta(y.sum(), size.sum()) - np.average(offset, weights=size)), 1.0

    def is_separated(self, y: Floats, size: Floats) -> Bools:
        return np.asarray((y == 0) | (y == size))

    def latent_variance(self, y: Floats, params: Any) -> tuple[Any, str]:
        return LOGISTIC_VARIANCE, "π²/3"


class Count(LogLinear):
    """Counts with no upper limit."""

    is_continuous = takes_weights = False

    def on(self, design: "Design") -> Family:
        return self if design.inflation is None else ZeroInflated(self, design.inflation)

    def read(self, reader: "Reader") -> "Response":
        return reader.counts(f"must be a count (0, 1, 2 ...) for the {self.name} family")

    def rough_eta(self, y: Any, size: Any) -> Any:
        return np.log(y + 0.5)

    def is_separated(self, y: Floats, size: Floats) -> Bools:
        return np.asarray(y == 0)


class Poisson(Count):
    name, title = "poisson", "Poisson"
    takes_inflation = True
    checks = ("dispersion", "zeros")
    overdispersed = "negative_binomial"

    @staticmethod
    def log_likelihood(eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        return y * eta - exp(eta)

    @staticmethod
    def log_constant(y: Any, size: Any, sd: Any, params: Any) -> Any:
        return -log_gamma(y + 1)

    def score(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        return y - np.exp(eta)

    def information(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        return np.exp(eta)

    def variance(self, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        return np.exp(eta)

    def cdf(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        return special().pdtr(y, np.exp(eta))

    def draw(self, rng: Generator, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        return _poisson(rng, np.exp(eta))

    def pymc(self, pm: Any, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        return partial(pm.Poisson, mu=_pymc_mean(pm, eta))

    def latent_variance(self, y: Floats, params: Any) -> tuple[Any, str]:
        return np.log1p(1 / _mean_count(y)), "log(1 + 1/mean)"


class NegativeBinomial(Count):
    name, title = "negative_binomial", "negative binomial"
    takes_inflation = True
    # Exponential(1) on 1/√theta, which is zero for a Poisson response.
    parameters = (Parameter("theta", 1.0, 1.0, power=-0.5),)
    checks = ("zeros",)

    @staticmethod
    def log_likelihood(eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        theta = np.minimum(params[0], _POISSON_THETA)
        return y * eta - (y + theta) * log1p(exp(eta) / theta)

    @staticmethod
    def log_constant(y: Any, size: Any, sd: Any, params: Any) -> Any:
        theta = np.minimum(params[0], _POISSON_THETA)
        direct = log_gamma(y + theta) - log_gamma(theta) - y * log(theta)
        # Stirling's series keeps the digits that those terms lose when theta is large.
        series = (y + theta - 0.5) * log1p(y / theta) - y - y / (12 * theta * (y + theta))
        return (theta > 500) * series + (theta <= 500) * direct - log_gamma(y + 1)

    def score(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        return y - (y + params[0]) * expit(eta - np.log(params[0]))

    def information(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        return (y + params[0]) * LOGIT.slope(eta - np.log(params[0]))

    def variance(self, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        return np.exp(eta) + np.exp(eta) ** 2 / params[0]

    def cdf(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        theta = params[0]
        return special().betainc(theta, y + 1, theta / (theta + np.exp(eta)))

    def draw(self, rng: Generator, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        return _poisson(rng, rng.gamma(params[0], np.exp(eta) / params[0]))

    def pymc(self, pm: Any, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        return partial(pm.NegativeBinomial, mu=_pymc_mean(pm, eta), alpha=params[0])

    def latent_variance(self, y: Floats, params: Any) -> tuple[Any, str]:
        return np.log1p(1 / _mean_count(y) + 1 / params[0]), "log(1 + 1/mean + 1/theta)"


def _pymc_mean(pm: Any, eta: Any) -> Any:
    return pm.math.exp(pm.math.minimum(eta, _LARGEST_ETA))


def _poisson(rng: Generator, mean: Any) -> Any:
    # NumPy refuses means near the largest integer, which a draw for a new level can reach.
    return rng.poisson(np.minimum(mean, 1e18))


def _mean_count(y: Floats) -> float:
    return max(float(y.mean()), 0.5 / len(y))
