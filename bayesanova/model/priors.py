"""Priors that users can choose. Scales are in the units of the row that they apply to."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from bayesanova.errors import AnovaError


@dataclass(frozen=True)
class Prior:
    """A prior that the collapsed sampler understands."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            signed = field.name == "mean"
            if not (isinstance(value, Real) and math.isfinite(value) and (signed or value > 0)):  # type: ignore[operator]
                kind = "a finite number" if signed else "a positive, finite number"
                raise AnovaError(f"{type(self).__name__} needs {kind} for {field.name}: {value!r}.")

    def __str__(self) -> str:
        values = ", ".join(f"{getattr(self, field.name):.4g}" for field in fields(self))
        return f"{type(self).__name__}({values})"


@dataclass(frozen=True)
class LogFlat(Prior):
    """The default for an SD: flat in its log up to `ceiling`, and in the SD itself below `floor`.

    The density is proportional to 1 / √(sd² + floor²).

    >>> print(LogFlat(0.5, 100))
    LogFlat(0.5, 100)
    """

    floor: float
    ceiling: float


@dataclass(frozen=True)
class HalfStudentT(Prior):
    """The positive half of a t distribution, for an SD.

    >>> print(HalfStudentT(3, 10))
    HalfStudentT(3, 10)
    """

    nu: float
    scale: float


@dataclass(frozen=True)
class HalfCauchy(Prior):
    """A half-Cauchy prior for an SD; `scale` is its median.

    >>> print(HalfCauchy(25))
    HalfCauchy(25)
    """

    scale: float


@dataclass(frozen=True)
class HalfNormal(Prior):
    """A half-normal prior for an SD, which rules out values far above `scale`.

    >>> print(HalfNormal(5))
    HalfNormal(5)
    """

    scale: float


@dataclass(frozen=True)
class Uniform(Prior):
    """A flat prior for an SD, from zero to `upper`.

    >>> print(Uniform(100))
    Uniform(100)
    """

    upper: float


@dataclass(frozen=True)
class PooledHalfCauchy(Prior):
    """Half-Cauchy priors whose one scale is learnt from the batches (Gelman 2006, section 6).

    >>> print(PooledHalfCauchy())
    PooledHalfCauchy()
    """


@dataclass(frozen=True)
class Held(Prior):
    """An SD that is not learnt. Unpooled estimates hold each fixed batch's at a wide value."""

    sd: float


@dataclass(frozen=True)
class Normal(Prior):
    """A normal prior for a covariate's slope, or for the intercept at the covariates' means.

    >>> print(Normal(0, 2.5))
    Normal(0, 2.5)
    """

    mean: float
    sd: float


# Any stands for a PyMC distribution, made with `.dist()`; naming its type would import PyMC.
type AnyPrior = Prior | Any
type Priors = AnyPrior | Mapping[str, AnyPrior] | None

# A half-t with so few df is flat in log sd.
VANISHING_DF = 1e-16


def as_half_t(prior: AnyPrior) -> tuple[float, float, float] | None:
    """An SD's prior as the df, scale and upper bound of a half-t, if it has a scale of its own.

    >>> as_half_t(HalfNormal(2))
    (inf, 2, inf)
    """
    match prior:
        case LogFlat(floor, ceiling):
            return VANISHING_DF, floor / math.sqrt(VANISHING_DF), ceiling
        case HalfStudentT(nu, scale):
            return nu, scale, math.inf
        case HalfCauchy(scale):
            return 1, scale, math.inf
        case HalfNormal(scale):
            return math.inf, scale, math.inf
        case Uniform(upper):
            return math.inf, math.inf, upper
    return None
