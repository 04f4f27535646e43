"""The mean response at a linear predictor, once normal effects of some variance are added to it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from bayesanova.arrays import Floats
from bayesanova.estimates.scales import Transform, is_score, untransform
from bayesanova.model.families.base import LOG, LOGIT
from bayesanova.model.families.ordinal import Ordinal, cuts
from bayesanova.model.model import Model

# Past this SD a logistic curve is as good as a step, and only eta over the SD matters.
_STEP_LIKE_SD = 30.0


class Curve(NamedTuple):
    """`at` takes eta, the variance and the family's parameters. Any `ends` bound its values."""

    at: Callable[[Floats, Any, Floats], Floats]
    ends: tuple[float, float] | None = None


def response_curves(model: Model, scale: str) -> list[Curve]:
    """One curve or, for an ordinal response on any scale but a score, one for each category."""
    family, undo = model.family, untransform(model) or np.asarray
    if isinstance(family, Ordinal):
        if is_score(scale):
            return [Curve(partial(_score, family), (family.ratings[0], family.ratings[-1]))]
        places = range(len(family.categories))
        return [Curve(partial(_probability, family, k), (0.0, 1.0)) for k in places]

    def mean(eta: Floats, variance: Any, _: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            if family.link is LOG:
                return np.asarray(undo(np.exp(eta + variance / 2)))
            if family.link is LOGIT:
                return np.asarray(undo(_logistic_normal(eta, variance)))
            return _normal_mean(lambda moved: undo(family.link.inverse(moved)), eta, variance)

    return [Curve(mean, (0.0, 1.0) if family.link is LOGIT and undo is np.asarray else None)]


def _probability(family: Ordinal, k: int, eta: Floats, variance: Any, params: Floats) -> Floats:
    if not np.any(variance):
        return np.asarray(family.probability(k, eta, params))
    every = cuts(params)
    if k == 0:
        return _logistic_normal(every[0] - eta, variance)
    above = _logistic_normal(eta - every[k], variance) if k < len(every) else 0.0
    return _logistic_normal(eta - every[k - 1], variance) - above


def _score(family: Ordinal, eta: Floats, variance: Any, params: Floats) -> Floats:
    steps = zip(np.diff(family.ratings), cuts(params), strict=True)
    rises = (step * _logistic_normal(eta - cut, variance) for step, cut in steps)
    return np.asarray(family.ratings[0] + sum(rises))


def _nodes(step: float, reach: float) -> tuple[Floats, Floats]:
    """The trapezoid rule on a normal curve. Unlike Gauss-Hermite it suits a steep logit."""
    nodes = step * np.arange(-(reach // step), reach // step + 1)
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()


def _normal_mean(back: Transform, eta: Floats, variance: Any) -> Floats:
    if not np.any(variance):
        return np.asarray(back(eta))
    sd, nodes = np.sqrt(np.maximum(variance, 0.0)), zip(*_nodes(1 / 3, 8.1), strict=True)
    return np.asarray(sum(weight * back(eta + z * sd) for z, weight in nodes))


def _logistic_normal(eta: Floats, variance: Any) -> Floats:
    """The odds at one node are a multiple of those at the last, so no node costs an exponential."""
    if not np.any(variance):
        return np.asarray(expit(eta))
    sd = np.sqrt(np.maximum(variance, 0.0))
    eta, sd = eta / np.maximum(sd / _STEP_LIKE_SD, 1.0), np.minimum(sd, _STEP_LIKE_SD)
    # The rule's error is about exp(-2π² / (step × SD)).
    step = 1 / np.clip(sd.max(), 1.25, 3.0)
    nodes, weights = _nodes(step, 6.5 + min(sd.max(), 1.5))
    against, ratio = np.exp(-np.clip(eta, -400, 400) - sd * nodes[0]), np.exp(-sd * step)
    total, part = np.zeros((2, *against.shape))
    for weight in weights:
        total += np.divide(weight, np.add(against, 1.0, out=part), out=part)
        against *= ratio
    return np.asarray(total)
