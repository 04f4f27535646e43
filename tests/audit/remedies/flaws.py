"""Ways in which a generated study's formula comes to be at odds with its data.

A new flaw joins by one entry. Its function changes a copy of a study that has the entry's traits,
or finds it `Unsuited`.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from scipy import special

import bayesanova as ba
from tests.audit.generator.families import CUTS
from tests.audit.generator.study import Batch, Study, codes, needs, place


@dataclass
class Flawed(Study):
    """`recorded` turns the simulated table into the user's."""

    recorded: Callable = lambda data: data

    @classmethod
    def copy_of(cls, study):
        values = {field.name: getattr(study, field.name) for field in fields(study)}
        own = {k: v.copy() for k, v in values.items() if hasattr(v, "copy")}
        return cls(**values | own)

    def draws(self, draw):
        self.family = self.family._replace(draw=draw)

    def rewrite(self, old, new):
        needs(any(old in term for term in self.others))
        self.others = [term.replace(old, new) for term in self.others]


class Flaw(NamedTuple):
    """A tuple among the `traits` is a choice. `tested` is a term whose p value it makes wrong."""

    add: Callable
    traits: dict
    tested: str | None = None


def flaw(add, tested=None, **traits):
    return Flaw(add, traits, tested)


def _missing_stratum(study):
    needs("a" in study.factors and len(study.table) >= 1.5 * codes(study.table, "a", "block").max())
    study.batches.append(Batch("a:block", ("a", "block")))
    study.sigmas["a:block"] = 1.2 * study.unit


def _missing_slope(study):
    study.others = [term for term in study.others if "| g" not in term] + ["(1 | g)"]
    study.sigmas["x|g"] = 0.7 * study.unit


def _missing_conditions(study):
    study.rewrite("(a | g)", "(1 | g)")
    study.sigmas["a|g"] = study.unit


def _missing_interaction(study):
    a, b = (np.linspace(-1, 1, study.factors[name]) for name in "ab")
    study.cells = study.cells + 1.5 * study.unit * np.outer(a, b)


def _unequal_slopes(study):
    study.slopes = study.unit * np.linspace(-1.2, 1.2, study.factors["a"])


def _curvature(study):
    study.bend = -0.9 * study.unit


def _louder(study, is_loud):
    noise = study.noise
    study.noise = lambda table: noise(table) * np.where(is_loud(table), 3.0, 1.0)


def _noisy_level(study):
    needs("a" in study.factors and "sigma_by" not in study.options)
    _louder(study, lambda table: place(table, "a") == 0)


def _noisy_cell(study):
    needs("sigma_by" not in study.options)
    _louder(study, lambda table: (place(table, "a") == 0) & (place(table, "b") == 0))


def _second_noisy_factor(study):
    _louder(study, lambda table: place(table, "b") == 0)


def _noisy_units(study):
    needs("a" in study.factors)
    study.batches = [Batch("pen", ("pen",), lambda t: {"level": 1 + 3.0 * (place(t, "a") == 0)})]
    study.sigmas["pen"] = study.unit


def _standard(study, eta):
    return (eta - study.level) / study.unit


def _growing_spread(study):
    def draw(rng, eta, study):
        place = (eta - eta.mean()) / eta.std()
        return eta + study.residuals(rng) * np.exp(0.6 * np.clip(place, -2, 2))

    study.draws(draw)


def _through(function):
    """The Gaussian response, in units of its noise, is recorded through a function."""

    def add(study):
        draw = study.family.draw
        study.draws(lambda rng, eta, study: function(_standard(study, draw(rng, eta, study))))

    return add


def _needed_log(study):
    _through(lambda y: np.exp(0.6 * y))(study)


def _needless_log(study):
    _through(lambda y: np.maximum(y - y.min() + 0.3, 0.1))(study)
    study.response = "log(y)"


def _outliers(study):
    draw = study.family.draw

    def with_outliers(rng, eta, study):
        wild = (rng.random(len(eta)) < 0.04) * rng.choice([-7, 7], len(eta)) * study.unit
        y = draw(rng, eta, study)
        return y + wild if study.family.is_linear else y * np.exp(wild)

    study.draws(with_outliers)


def _overdispersed(study):
    draw = study.family.draw
    study.draws(lambda rng, eta, study: draw(rng, rng.normal(eta, 0.7), study))


def _noisy_amounts(study):
    needs("a" in study.factors)
    needs("weights" not in study.options)
    study.table["w"] = np.where(place(study.table, "a") == 0, 0.2, 2)


def _even_counts(study):
    has_trials = study.family.link == "logit"
    mean = lambda eta: 15 * special.expit(eta) if has_trials else np.exp(eta)  # noqa: E731
    study.draws(lambda rng, eta, study: np.floor(mean(eta) + rng.random(len(eta))))


def _extra_zeros(study):
    needs("zero_inflation" not in study.options)
    study.level += 0.7
    study.extra_zeros = lambda table: 0.3


def _zeros_by_level(study):
    needs("a" in study.factors)
    study.extra_zeros = lambda table: np.where(place(table, "a") == 0, 0.7, 0.1)


def _stretched_odds(study):
    needs("a" in study.factors)

    def draw(rng, eta, study):
        scale = np.where(place(study.table, "a") == 0, 3, 0.7)
        return 1 + np.searchsorted(CUTS, rng.logistic(eta, scale))

    study.draws(draw)


def _unlogged_offset(unit):
    def add(study):
        study.rewrite("offset(log(hours))", "offset(hours)")
        study.recorded = lambda data: data.assign(hours=unit * data["hours"])

    return add


def _within_patients(correlation):
    """`correlation` takes the numbers of two visits."""

    def add(study):
        visit, patient = place(study.table, "b"), codes(study.table, "id")
        needs(visit.max() >= 2)
        within = np.where(visit[:, None] == visit, 1, correlation(visit[:, None], visit))
        study.correlations = lambda table: within * (patient[:, None] == patient)
        study.fixed += [] if "b" in study.fixed else ["b"]

    return add


_serial = _within_patients(lambda i, j: 0.85 ** np.abs(i - j))
_two_alike = _within_patients(lambda i, j: 0.93 * (i + j == 1))
_lasting = _within_patients(lambda i, j: 0.7 + 0.25 * (np.abs(i - j) == 1) * (i + j == 1))


def _drifting_counts(study):
    draw, patient = study.family.draw, codes(study.table, "id")
    study.fixed += [] if "b" in study.fixed else ["b"]

    def drifting(rng, eta, study):
        steps = study.table.assign(step=rng.normal(0, 0.6, len(eta)))
        return draw(rng, eta + steps["step"].groupby(patient).cumsum().to_numpy(), study)

    study.draws(drifting)


def _field_with(*terms):
    def add(study):
        study.others = list(terms)
        study.analyses += () if "sigma_by" in study.options else ("Classical",)

    return add


def _sloping_field(study):
    """The ground falls away from the middle, and the formula has only straight lines."""
    _field_with("I(row)", "I(column)")(study)
    row, column = (study.table[name] - study.table[name].mean() for name in ("row", "column"))
    ground = (row / row.std()) ** 2 + row * column / row.std() / column.std()
    study.correlations, study.offset = None, lambda table: study.unit * ground.to_numpy()


def _missing_nugget(study):
    """Some patients come back within the hour, and each reading has an error of its own."""
    table, correlations = study.table, study.correlations
    is_second = (place(table, "b") == 1) & (codes(table, "id") % 3 == 0)
    table["day"] = table["day"].where(~is_second, table["day"].shift() + 0.01).fillna(0)
    study.correlations = lambda table: 0.75 * correlations(table) ** 0.3 + 0.25 * np.eye(len(table))


def _bayesian(**options):
    def add(study):
        needs(study.batches)
        study.options |= {name: value(study) for name, value in options.items()}
        study.analyses = ("Bayesian",)

    return add


def _tight(study):
    return {study.batches[0].row: ba.HalfNormal(float(f"{study.unit / 20:.2g}"))}


def _tight_slope(study):
    study.slopes = study.unit
    study.options["priors"] = {"x": ba.Normal(0, float(f"{study.unit / study.x_unit / 50:.2g}"))}
    study.analyses = ("Bayesian",)


_GAUSSIAN = {"family": "gaussian"}
_PLAIN = {**_GAUSSIAN, "covariance": "independent"}
_VISITS = {**_GAUSSIAN, "layout": "visits", "allocation": ("balanced", "dropout")}
_COUNTS = ("poisson", "binomial")
_SLOPES = ("correlated slopes", "independent slopes")
_FIELD = {**_GAUSSIAN, "layout": "field", "covariance": "field"}
_SMALL_GROUP = {**_PLAIN, "allocation": "unequal groups", "fixed": "one factor"}
_TWO = ("two factors", "interaction")

FLAWS = {
    "a missing stratum": flaw(_missing_stratum, "a", layout="blocks"),
    "a missing random slope": flaw(_missing_slope, "x", layout=_SLOPES),
    "a missing factor slope": flaw(_missing_conditions, "a", layout="factor slopes"),
    "a missing interaction": flaw(_missing_interaction, fixed="two factors"),
    "unequal slopes": flaw(_unequal_slopes, fixed="factor and covariate"),
    "curvature": flaw(_curvature, fixed=("covariate", "factor and covariate")),
    "a noisy level": flaw(_noisy_level, "a", **_GAUSSIAN),
    "a small noisy group": flaw(_noisy_level, "a", **_SMALL_GROUP, layout="independent rows"),
    "a small noisy group in blocks": flaw(_noisy_level, "a", **_SMALL_GROUP, layout="blocks"),
    "a noisy cell": flaw(_noisy_cell, "a", **_GAUSSIAN, fixed="interaction"),
    "a second noisy factor": flaw(_second_noisy_factor, **_GAUSSIAN, fixed=_TWO, option="sigma_by"),
    "noisy units": flaw(_noisy_units, "a", **_GAUSSIAN, layout="pens"),
    "a noisy level of amounts": flaw(_noisy_amounts, "a", family=("gamma", "beta")),
    "spread that grows with the mean": flaw(_growing_spread, **_GAUSSIAN, pattern="trend"),
    "a needed log": flaw(_needed_log, **_GAUSSIAN, pattern="trend"),
    "a needless log": flaw(_needless_log, **_GAUSSIAN, pattern="trend"),
    "heavy tails": flaw(_outliers, family=("gaussian", "log-normal", "gamma")),
    "percentages": flaw(_through(lambda y: 100 * special.expit(y + 1)), **_PLAIN, pattern="trend"),
    "ratings as numbers": flaw(_through(lambda y: np.clip(y + 4, 1, 5).round()), **_GAUSSIAN),
    "counts as numbers": flaw(_through(lambda y: np.floor(np.exp(y.clip(-9, 4)))), **_PLAIN),
    "marks out of 20": flaw(_through(lambda y: np.clip(14 + 5 * y, 0, 20).round()), **_PLAIN),
    "overdispersion": flaw(_overdispersed, "a", family=_COUNTS),
    "underdispersion": flaw(_even_counts, family=_COUNTS),
    "extra zeros": flaw(_extra_zeros, "a", family=(*_COUNTS, "negative binomial")),
    "extra zeros by level": flaw(
        _zeros_by_level, family=("poisson", "negative binomial"), option="extra zeros"
    ),
    "odds that are not proportional": flaw(_stretched_odds, family="ordinal"),
    "an offset without its log": flaw(_unlogged_offset(3), option="offset"),
    "an offset in minutes": flaw(_unlogged_offset(60), option="offset"),
    "serial correlation": flaw(_serial, "b", **_VISITS, covariance="independent"),
    "drifting counts": flaw(_drifting_counts, family=_COUNTS, layout="visits"),
    "two visits alike": flaw(_two_alike, "b", **_VISITS, covariance="independent"),
    "a correlation that decays": flaw(_serial, **_VISITS, covariance=("cs", "csh")),
    "a correlation that lasts": flaw(_lasting, **_VISITS, covariance=("ar1", "ar1h")),
    "a missing nugget": flaw(_missing_nugget, **_VISITS, covariance="sp_exp"),
    "a patchy field": flaw(_field_with("I(row)", "I(column)"), **_FIELD),
    "a patchy field of rows and columns": flaw(_field_with("(1 | row)", "(1 | column)"), **_FIELD),
    "a patchy field with no coordinates": flaw(_field_with(), "a", **_FIELD),
    "a curved field": flaw(_sloping_field, **_FIELD),
    "a tight prior": flaw(_bayesian(priors=_tight), spread="large"),
    "a tight prior on a slope": flaw(_tight_slope, fixed=("covariate", "factor and covariate")),
    "short chains": flaw(_bayesian(draws=lambda study: 10)),
}
