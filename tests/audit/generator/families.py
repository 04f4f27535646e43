"""The kinds of response, how much each row says, and the units that the user measures in."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from tests.audit.generator.study import needs

CUTS = np.array([-2, -0.7, 0.6, 2])
T_DF, GAMMA_SHAPE, THETA, PHI = 5, 4, 3, 12


class Family(NamedTuple):
    """`mean` undoes the link. Without a link, `link` is None.

    `unit` and `huge` are the sizes of effects on the link's scale. The linear predictor is about
    `level`, or `sparse` where single rows are to say little.
    """

    name: str
    draw: Callable
    mean: Callable = lambda eta: eta
    link: str | None = None
    unit: float = 1.0
    huge: float = 50.0
    level: float = 10.0
    sparse: float | None = None
    response: str = "y"
    trials: int = 1

    def __call__(self, study):
        study.family, study.response = self, self.response
        study.unit, study.level = self.unit, self.level
        if self.name != "gaussian":
            study.options["family"] = self.name
            study.leave_out("Classical")
        if self.name == "student_t":
            study.leave_out("Likelihood")

    @property
    def is_linear(self):
        return self.link is None and self.response == "y"


def _normal(rng, eta, study):
    return eta + study.residuals(rng)


def _log_normal(rng, eta, study):
    return np.exp(_normal(rng, eta, study))


def _student(rng, eta, study):
    return eta + study.residuals(rng) / np.sqrt(rng.chisquare(T_DF, len(eta)) / T_DF)


def _weights(study):
    return np.asarray(study.table.get("w", 1.0))


def _amounts(rng, eta, study):
    shape = GAMMA_SHAPE * _weights(study)
    return rng.gamma(shape, np.exp(eta) / shape)


def _proportions(rng, eta, study):
    phi = PHI * _weights(study)
    return np.clip(rng.beta(phi * special.expit(eta), phi * special.expit(-eta)), 1e-12, 1 - 1e-12)


def _counts(rng, eta, study):
    return rng.poisson(np.exp(eta))


def _overdispersed(rng, eta, study):
    return rng.poisson(rng.gamma(THETA, np.exp(eta) / THETA))


def _successes(rng, eta, study):
    return rng.binomial(study.family.trials, special.expit(eta))


def _ratings(rng, eta, study):
    return 1 + np.searchsorted(CUTS, rng.logistic(eta))


def _score(eta):
    return 1 + sum(special.expit(eta - cut) for cut in CUTS)


_LOG = {"mean": np.exp, "link": "log", "unit": 0.35, "huge": 3.5, "level": 2.0}
_LOGIT = {"mean": special.expit, "link": "logit", "unit": 0.7, "huge": 4.0, "level": -0.3}

# Each entry has its weight: how often it is chosen, beside the others that suit.
FAMILIES = {
    "gaussian": (8, Family("gaussian", _normal)),
    "log-normal": (1, Family("gaussian", _log_normal, np.exp, None, 0.3, 5, 2, None, "log(y)")),
    "student t": (1, Family("student_t", _student)),
    "gamma": (1, Family("gamma", _amounts, **_LOG)),
    "beta": (1, Family("beta", _proportions, **_LOGIT | {"unit": 0.4, "huge": 3.0}, sparse=-2)),
    "0/1": (1.5, Family("binomial", _successes, **_LOGIT, sparse=-1.7)),
    "binomial": (
        1,
        Family(
            "binomial", _successes, **_LOGIT, sparse=-2.7, response="cbind(y, 15 - y)", trials=15
        ),
    ),
    "poisson": (2, Family("poisson", _counts, **_LOG, sparse=0.0)),
    "negative binomial": (1.5, Family("negative_binomial", _overdispersed, **_LOG, sparse=0.0)),
    "ordinal": (1.5, Family("ordinal", _ratings, **_LOGIT | {"mean": _score}, sparse=-2.0)),
}


def _sparse(study):
    needs(study.family.sparse is not None)
    study.level = study.family.sparse


LEVELS = {"ordinary": (2, lambda study: None), "sparse": (1, _sparse)}


def _measured(unit=1.0, shift=0.0, x_unit=1.0, x_origin=0.0):
    def measure(study):
        # Independent slopes are independent at x = 0, so another origin is another model.
        needs(x_origin == 0 or "||" not in study.formula)
        needs((unit, shift) == (1, 0) or study.family.is_linear)
        needs((x_unit, x_origin) == (1, 0) or study.has_covariate)
        study.unit, study.level = unit * study.unit, unit * study.level + shift
        study.x_unit, study.x_origin = x_unit, x_origin
        if study.has_covariate:
            z = study.table["z"]
            study.table["z"] = z = (z - z.mean()) / z.std()
            study.table["x"] = x_origin + x_unit * z

    return measure


UNITS = {
    "plain": (3, _measured()),
    "millionths": (1, _measured(unit=1e-6)),
    "thousands, far from zero": (1, _measured(unit=1e3, shift=1e7)),
    "calendar years": (2, _measured(x_unit=3.3, x_origin=2010)),
    "tiny covariate": (1, _measured(x_unit=1e-4)),
}
