"""What a family must say of itself, and the links. In every method:

eta:    the linear predictor.   y: the response; for a binomial, the number of successes.
size:   a row's binomial trials, or its weight, or else 1.
sd:     the residual SD, if the family `has_residual`.
params: the numbers of its `parameters`, end to end. Each broadcasts against `eta`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.random import Generator

from bayesanova.arrays import Bools, Floats, Ints, end_to_end
from bayesanova.model.families.elementary import log_gamma as log_gamma
from bayesanova.model.families.elementary import special as special
from bayesanova.model.families.parameters import OwnParameter
from bayesanova.model.families.parameters import Parameter as Parameter
from bayesanova.model.parameters import ParameterBlock

if TYPE_CHECKING:
    from bayesanova.design.design import Design
    from bayesanova.design.response import Reader
    from bayesanova.design.terms import Response

type Check = Literal[
    "skewness", "kurtosis", "spread", "bounds", "dispersion", "zeros", "proportional_odds"
]


def expit(eta: Any) -> Any:
    return 1 / (1 + np.exp(np.minimum(-eta, 709.0)))


def _expit_slope(eta: Any) -> Any:
    odds = np.exp(-np.abs(eta))
    return odds / (1 + odds) ** 2


@dataclass(frozen=True)
class Link:
    """`forward` takes a mean to eta, `inverse` goes back, and `slope` is d mean / d eta.

    `axis` names eta, given the response's name. `ratios` names exp(a difference in eta), if any.
    """

    name: str
    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    slope: Callable[[Any], Any]
    axis: str
    ratios: str | None = None


IDENTITY = Link("identity", lambda mean: mean, lambda eta: eta, np.ones_like, "{}")
LOG = Link("log", np.log, np.exp, np.exp, "log mean {}", "ratios")
LOGIT = Link(
    "logit",
    lambda p: np.log(p / (1 - p)),
    expit,
    _expit_slope,
    "log odds of {}",
    "odds ratios",
)

LOGISTIC_VARIANCE = np.pi**2 / 3


class Family(ABC):
    """One response distribution.

    name, title:   as users type it, and as it stands in a sentence.
    is_continuous: whether it has a density, and noise that weights can scale.
    has_residual:  whether the response is eta plus an error, whose SD ends the table.
    is_gaussian:   whether that error is normal, so that least squares and REML are exact.
    has_trials:    whether `y` counts the successes among `size` trials.
    is_ordered:    whether `y` numbers ordered categories, whose order `levels=` may give.
    takes_weights, takes_inflation: whether `weights=` and `zero_inflation=` apply.
    columns:       rows × columns, if the distribution differs between rows by more than eta.
    update:        how the Gibbs sampler draws the coefficients; see `sweep/chains.py`.
    checks:        which checks of the response's distribution apply.
    nearest:       the analysis to suggest where there is no likelihood fit.
    overdispersed: the family to suggest if the check of dispersion fails.
    """

    name: str
    title: str
    link: Link
    is_continuous: bool
    parameters: tuple[OwnParameter, ...] = ()
    has_residual = is_gaussian = has_trials = is_ordered = takes_inflation = False
    takes_weights = True
    columns: Floats | None = None
    update: Literal["conjugate", "student_t_mixture", "metropolis"] = "metropolis"
    checks: tuple[Check, ...] = ()
    nearest = "classical_anova(), which assumes normal errors with one SD"
    overdispersed: str | None = None

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def blocks(self) -> tuple[ParameterBlock, ...]:
        """Its rows in the model's table of parameters. End to end, their numbers are `params`."""
        return tuple(each.block for each in self.parameters)

    @property
    def has_dispersion(self) -> bool:
        """Whether one of its parameters sets the spread of the response."""
        return any(isinstance(each, Parameter) for each in self.parameters)

    @property
    def start(self) -> Floats:
        """The `params` at which a search or a chain begins."""
        return np.hstack([np.empty(0), *(each.start for each in self.parameters)])

    def constrain(self, free: Floats) -> Floats:
        """`params` from as many unconstrained numbers."""
        return np.concatenate([free[:0], *(p.constrain(free[own]) for p, own in self._places)])

    def unconstrain(self, params: Floats) -> Floats:
        parts = (p.unconstrain(params[own]) for p, own in self._places)
        return np.concatenate([params[:0], *parts])

    @property
    def _places(self) -> list[tuple[OwnParameter, slice]]:
        return list(zip(self.parameters, end_to_end(p.size for p in self.parameters), strict=True))

    def on(self, design: "Design") -> "Family":
        """The family for this design, if its parameters depend on the data."""
        return self

    def on_rows(self, rows: Ints | slice, inflation: Floats | None = None) -> "Family":
        """The family on some rows: the design's, or the new ones that have this `inflation`."""
        return self

    def stretched(self, factor: float) -> "Family":
        """The family with its parameters' priors widened by `JointPrior.stretch`."""
        return self

    def standardised(self) -> "Family":
        """The same distribution in the parameters that the Gibbs sampler moves."""
        return self

    def unstandardise(self, draws: Floats) -> None:
        """Where each row of `draws` ends with those of `standardised`, put `params` instead."""
        return

    def includes(self, other: "Family") -> bool:
        """Whether the other is this family, or a special case such as one with less dispersion."""
        return self.name in (other.name, other.overdispersed) and other.columns is None

    @abstractmethod
    def read(self, reader: "Reader") -> "Response":
        """The response, refused with the cause if the family cannot have given it."""

    @staticmethod
    @abstractmethod
    def log_likelihood(eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        """The part of the log density that depends on eta.

        This and `log_constant` are also compiled for scalars, so they may use only arithmetic,
        ufuncs, those of `elementary.py`, which are faster, and plain functions that do the same.
        """

    @staticmethod
    @abstractmethod
    def log_constant(y: Any, size: Any, sd: Any, params: Any) -> Any:
        """The rest of the log density."""

    @abstractmethod
    def score(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        """The derivative of the log density in eta."""

    @abstractmethod
    def information(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        """Minus the second derivative or, if that can be negative, a positive one like it."""

    @abstractmethod
    def variance(self, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        """That of `per_trial(y)`; for Student's t, the squared scale."""

    @abstractmethod
    def cdf(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        """The chance of at most `y`."""

    @abstractmethod
    def draw(self, rng: Generator, eta: Any, size: Any, sd: Any, params: Any) -> Any:
        """Simulated responses."""

    @abstractmethod
    def pymc(self, pm: Any, eta: Any, size: Any, sd: Any, params: Any) -> Callable[..., Any]:
        """The distribution from the module `pm`, wanting only its name and its observations."""

    def log_density(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Floats:
        rest = (y, size, sd, params)
        return np.asarray(self.log_likelihood(eta, *rest) + self.log_constant(*rest))

    def typical(self, y: Floats, average: Callable[[Floats], Floats]) -> Floats | None:
        """For rows of one size, one response that stands for them all in `log_constant`, if any.

        Only the terms that hold `sd` or `params` need agree. `average` takes means over such rows.
        """
        return None

    def curvature(self, eta: Any, y: Any, size: Any, sd: Any, params: Any) -> Any:
        """Minus the second derivative exactly, if `information` is not that."""
        return self.information(eta, y, size, sd, params)

    def information_slope(self, eta: Any, *rest: Any) -> Any:
        """The derivative of `curvature` in eta, for the gradient of Laplace's approximation."""
        return (self.curvature(eta + 1e-4, *rest) - self.curvature(eta - 1e-4, *rest)) / 2e-4

    def mean(self, eta: Any, params: Any) -> Any:
        """The expectation of `per_trial(y)`."""
        return self.link.inverse(eta)

    def noise_sd(self, eta: Any, size: Any, sd: Any, params: Any) -> Floats:
        """The root of `variance`, kept above zero."""
        variance = self.variance(eta, size, sd, params)
        return np.asarray(np.sqrt(np.maximum(variance, np.finfo(float).tiny)))

    def per_trial(self, y: Any, size: Any) -> Any:
        """A response on the scale of its mean, which for successes is a proportion."""
        return y / np.maximum(size, 1) if self.has_trials else y

    def rough_eta(self, y: Any, size: Any) -> Any:
        """Starting values: each response on the link scale, moved off any boundary."""
        return self.link.forward(y)

    def linearised(self, eta: Floats, y: Floats, size: Floats) -> tuple[Floats, Floats]:
        """The weights and working values of a count or a proportion, for the screens' rough fit.

        These take the link as canonical, so that its slope is the variance of one trial or count.
        """
        slope = np.maximum(self.link.slope(eta), 1e-10)
        return size * slope, eta + (self.per_trial(y, size) - self.link.inverse(eta)) / slope

    def location_and_scale(self, y: Floats, size: Floats, offset: Floats) -> tuple[float, float]:
        """The rough centre and spread of eta less the offset, which place the default priors."""
        return float(np.average(self.rough_eta(y, size) - offset, weights=size)), 1.0

    def totals(self, y: Floats, size: Floats, offset: Floats) -> tuple[Floats, Floats]:
        """Two values for each row. Over any rows, the ratio of their sums is the raw mean."""
        return y if self.has_trials else size * y, size

    def is_separated(self, y: Floats, size: Floats) -> Bools:
        """Which groups of rows, with these sums, no finite eta fits."""
        return np.zeros(len(y), dtype=np.bool_)

    def with_events(self, y: Floats, size: Floats, added: Floats) -> tuple[Floats, Floats]:
        """`y` and `size` with fractions of an event added, and for trials as many failures."""
        return y + added, size + 2 * added * self.has_trials

    def latent_variance(self, y: Floats, params: Any) -> tuple[Any, str]:
        """One row's noise on the link scale, and its name (Nakagawa and others 2017)."""
        eta = self.link.forward(y.mean())
        variance = self.variance(eta, 1.0, 1.0, params) / self.link.slope(eta) ** 2
        return variance, "the delta method's variance"

    @property
    def in_words(self) -> str:
        """What follows "the model with" in a report."""
        return f"a {self.title} response and a {self.link.name} link"


class LogLinear(Family):
    """A family with a log link, in which an offset is the log of an exposure."""

    link = LOG

    def location_and_scale(self, y: Floats, size: Floats, offset: Floats) -> tuple[float, float]:
        return float(np.log(y.sum() if y.any() else 0.5) - np.logaddexp.reduce(offset)), 1.0

    def totals(self, y: Floats, size: Floats, offset: Floats) -> tuple[Floats, Floats]:
        return size * y, size * np.exp(offset)
