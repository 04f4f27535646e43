"""Families for measurements. A row's `size` is its weight, which divides its variance."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.random import Generator

from bayesanova.arrays import Floats
from bayesanova.model.families.base import (
    IDENTITY,
    LOGIT,
    Family,
    LogLinear,
    Parameter,
    log_gamma,
    special,
)
from bayesanova.model.families.elementary import exp, log, log1p

if TYPE_CHECKING:
    from bayesanova.design.response import Reader
    from bayesanova.design.terms import Response


class Additive(Family):
    """The response is eta plus an error."""

    link = IDENTITY
    is_continuous = has_residual = True

    def read(self, reader: "Reader") -> "Response":
        return reader.numbers()

    def variance(self, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        return sd**2 / size

    def location_and_scale(self, y: Floats, size: Floats, offset: Floats) -> tuple[float, float]:
        return float(np.mean(y - offset)), float(np.std(y - offset, ddof=1))

    def totals(self, y: Floats, size: Floats, offset: Floats) -> tuple[Floats, Floats]:
        return size * (y - offset), size

    @property
    def in_words(self) -> str:
        return f"{self.title} errors"


class Gaussian(Additive):
    name, title = "gaussian", "normal"
    is_gaussian = True
    update = "conjugate"
    checks = ("skewness", "kurtosis", "spread", "bounds")

    @staticmethod
    def log_likelihood(eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        return -0.5 * size * ((y - eta) / sd) ** 2

    @staticmethod
    def log_constant(y: Any, size: Any, sd: Any, params: Any) -> Any:
        return 0.5 * np.log(size / (2 * math.pi)) - np.log(sd)

    def score(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        return size * (y - eta) / sd**2

    def information(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        return size / sd**2 + 0 * eta

    def cdf(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        return special().ndtr((y - eta) / np.sqrt(sd**2 / size))

    def draw(self, rng: Generator, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        return rng.normal(eta, sd / np.sqrt(size))

    def pymc(self, pm: Any, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        return partial(pm.Normal, mu=eta, sigma=sd / size**0.5)


class StudentT(Additive):
    name, title = "student_t", "Student t"
    # Room both for heavy tails and for normality. Without the floor, a few tied responses would let
    # the scale collapse to zero.
    parameters = (Parameter("nu", 2.0, 0.1, floor=2.0),)
    update = "student_t_mixture"
    checks = ("skewness", "spread", "bounds")

    def stretched(self, factor: float) -> Self:
        other, (nu,) = copy(self), self.parameters
        assert isinstance(nu, Parameter)
        other.parameters = (replace(nu, alpha=nu.alpha / factor),)
        return self if factor == 1 else other

    @staticmethod
    def log_likelihood(eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        nu = params[0]
        return -0.5 * (nu + 1) * log1p(size * (y - eta) ** 2 * (1 / (nu * sd**2)))

    @staticmethod
    def log_constant(y: Any, size: Any, sd: Any, params: Any) -> Any:
        nu = params[0]
        gammas = log_gamma((nu + 1) / 2) - log_gamma(nu / 2)
        return gammas + 0.5 * log(size / (nu * math.pi)) - log(sd)

    def typical(self, y: Floats, average: Callable[[Floats], Floats]) -> Floats:
        return average(y)

    def score(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        nu = params[0]
        return (nu + 1) * (y - eta) / (nu * sd**2 / size + (y - eta) ** 2)

    def information(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        nu = params[0]
        spread = nu * sd**2 / size
        return (nu + 1) ** 2 * spread / (nu + 2) / (spread + (y - eta) ** 2) ** 2

    def cdf(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        return special().stdtr(params[0], (y - eta) / np.sqrt(sd**2 / size))

    def draw(self, rng: Generator, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        nu = params[0]
        return eta + sd / np.sqrt(size) * rng.standard_t(nu, np.broadcast(eta, size, sd, nu).shape)

    def pymc(self, pm: Any, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        # A product, since PyTensor prints tracebacks as it simplifies the sign of a quotient.
        return partial(pm.StudentT, nu=params[0], mu=eta, sigma=sd * size**-0.5)


class Precise(Family):
    """Its one parameter is the precision of a row of weight 1."""

    def stretched(self, factor: float) -> Self:
        other, (precision,) = copy(self), self.parameters
        assert isinstance(precision, Parameter)
        start = precision.start / factor**2
        other.parameters = (replace(precision, rate=precision.rate / factor, start=start),)
        return self if factor == 1 else other


class Gamma(Precise, LogLinear):
    name = title = "gamma"
    is_continuous = True
    # Exponential(1) on the coefficient of variation, 1/√shape.
    parameters = (Parameter("shape", 1.0, 1.0, power=-0.5),)
    checks = Gaussian.checks

    def read(self, reader: "Reader") -> "Response":
        return reader.numbers(lambda y: y > 0, f"must be above zero for the {self.name} family")

    @staticmethod
    def log_likelihood(eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        return -params[0] * size * (eta + y * exp(-eta))

    @staticmethod
    def log_constant(y: Any, size: Any, sd: Any, params: Any) -> Any:
        shape = params[0] * size
        return shape * log(shape * y) - log(y) - log_gamma(shape)

    def typical(self, y: Floats, average: Callable[[Floats], Floats]) -> Floats:
        return np.exp(average(np.log(y)))

    def score(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        return params[0] * size * (y * np.exp(-eta) - 1)

    def information(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        return params[0] * size * y * np.exp(-eta)

    def variance(self, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        return np.exp(eta) ** 2 / (params[0] * size)

    def cdf(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        shape = params[0] * size
        return special().gammainc(shape, y * shape / np.exp(eta))

    def draw(self, rng: Generator, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        shape = params[0] * size
        return rng.gamma(shape, np.exp(eta) / shape)

    def pymc(self, pm: Any, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        shape = params[0] * size
        return partial(pm.Gamma, alpha=shape, beta=shape / pm.math.exp(eta))

    def latent_variance(self, y: Floats, params: Any) -> tuple[Any, str]:
        return special().polygamma(1, params[0]), "trigamma(shape)"


def _beta_shapes(eta: Any, size: Any, params: Any) -> tuple[Any, Any]:
    """The two shapes, whose sum is the precision and whose ratio is the odds."""
    odds = exp(np.minimum(np.maximum(eta, -300.0), 300.0))
    second = params[0] * size / (1 + odds)
    return odds * second, second


class Beta(Precise):
    """Beta regression (Ferrari and Cribari-Neto 2004). A weight multiplies the precision, phi."""

    name = title = "beta"
    link = LOGIT
    is_continuous = True
    # Exponential(1) on 1/√phi, which is about the SD over √(mean × (1 − mean)).
    parameters = (Parameter("phi", 1.0, 1.0, power=-0.5, start=10.0),)
    checks = ("skewness", "spread")

    def read(self, reader: "Reader") -> "Response":
        return reader.proportions()

    @staticmethod
    def log_likelihood(eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        a, b = _beta_shapes(eta, size, params)
        return a * log(y / (1 - y)) - log_gamma(a) - log_gamma(b)

    @staticmethod
    def log_constant(y: Any, size: Any, sd: Any, params: Any) -> Any:
        phi = params[0] * size
        return log_gamma(phi) + (phi - 1) * log1p(-y) - log(y)

    def typical(self, y: Floats, average: Callable[[Floats], Floats]) -> Floats:
        return -np.expm1(average(np.log1p(-y)))

    def score(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        a, b = _beta_shapes(eta, size, params)
        return a * b / (a + b) * (LOGIT.forward(y) - special().psi(a) + special().psi(b))

    def information(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        a, b = _beta_shapes(eta, size, params)
        # Its expectation, from trigamma(a) = 1/a² + trigamma(a + 1), which cannot overflow.
        trigammas = special().zeta(2, a + 1) + special().zeta(2, b + 1)
        return (a * a + b * b + (a * b) ** 2 * trigammas) / (a + b) ** 2

    def curvature(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        at = (eta, y, size, sd, params)
        return self.information(*at) + np.tanh(eta / 2) * self.score(*at)

    def variance(self, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        return LOGIT.slope(eta) / (1 + params[0] * size)

    def cdf(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        return special().betainc(*_beta_shapes(eta, size, params), y)

    def draw(self, rng: Generator, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        # A draw with a small shape can round to 0 or 1, which has no density.
        return np.clip(rng.beta(*_beta_shapes(eta, size, params)), 1e-99, 1 - 2**-53)

    def pymc(self, pm: Any, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        phi, sigmoid = params[0] * size, pm.math.sigmoid
        return partial(pm.Beta, alpha=phi * sigmoid(eta), beta=phi * sigmoid(-eta))

    def latent_variance(self, y: Floats, params: Any) -> tuple[Any, str]:
        a, b = _beta_shapes(LOGIT.forward(y.mean()), 1.0, params)
        return special().zeta(2, a) + special().zeta(2, b), "the variance of a proportion's logit"
