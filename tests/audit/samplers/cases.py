"""The models that each sampler is given, and how it is made to take them."""

import warnings
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from typing import NamedTuple
from unittest import mock

import bayesanova as ba
from bayesanova.api.preparation import prepare
from bayesanova.design.constraints import shared_margins
from bayesanova.engines.gibbs.correlated.sampler import CorrelatedGibbs
from bayesanova.engines.gibbs.independence import sampler as independence
from bayesanova.engines.gibbs.nested import sampler as nested
from bayesanova.engines.gibbs.run import Sampler
from bayesanova.engines.gibbs.strata import sampler as strata
from bayesanova.engines.gibbs.sweep.chains import SweepGibbs
from bayesanova.engines.gibbs.sweep.setup import SweepPlan
from bayesanova.model.model import sd_units, specify
from tests.audit.generator import study


def _strata(model):
    if strata.applies(model) and not any(shared_margins(model.design.terms)):
        return strata.StrataGibbs(model, strata.StrataPlan(model.design))
    return None


def _nested(model):
    with mock.patch.multiple(nested, LARGE=0, _FEW_CELLS=0):
        return nested.NestedGibbs(model, tree) if (tree := nested.tree_of(model)) else None


def _independence(model):
    if independence.applies(model):
        return independence.IndependenceSampler(model, independence.IndependencePlan(model))
    return None


def _sweep(model):
    return SweepGibbs(model, SweepPlan(model, Sampler(model, finite=False)._cells))


class Entry(NamedTuple):
    """`make` gives the sampler of a model that it `may_take`, or None if it cannot after all."""

    may_take: object
    make: object
    has_unpooled: bool = True


def _is_plain(model):
    return model.family.is_gaussian and model.design.repeated is None


SAMPLERS = {
    "strata": Entry(_is_plain, _strata),
    "nested": Entry(_is_plain, _nested, has_unpooled=False),
    "independence": Entry(_is_plain, _independence, has_unpooled=False),
    "sweep, Gaussian": Entry(_is_plain, _sweep),
    "sweep, other families": Entry(lambda model: not model.family.is_gaussian, _sweep),
    "correlated": Entry(lambda model: model.design.repeated is not None, CorrelatedGibbs),
}


def _takes(sampler, model):
    """The correlated sampler takes whatever it may, and is dear to tune."""
    entry = SAMPLERS[sampler]
    if not entry.may_take(model) or entry.make in (CorrelatedGibbs, _sweep):
        return entry.may_take(model)
    return (gibbs := entry.make(model)) is not None and gibbs.is_accurate


@contextmanager
def forced(sampler):
    """Under it, fits use that sampler. It gives a list of each run's model, sampler and draws."""
    runs, sample = [], Sampler.sample

    def recorded(self, model, **options):
        gibbs = SAMPLERS[sampler].make(model)
        posterior = sample(self, model, **options, gibbs=gibbs)
        # The unpooled estimates go on to change their draws in place.
        runs.append((model, gibbs, replace(posterior, coefficients=posterior.coefficients.copy())))
        return posterior

    with mock.patch.object(Sampler, "sample", recorded):
        yield runs


def _for_sds(prior):
    """The fixed batches keep their own, where possible, so that they can still be unpooled."""

    def choose(model):
        design, units = model.design, sd_units(model.design)
        rows = [*(term.name for term in design.batches if term.random), *design.residual_names]
        return {row: prior(model.prior.scale / units[row]) for row in rows or units}

    return choose


def _pooled(model):
    batches = model.design.batches
    return {term.name: ba.PooledHalfCauchy() for term in batches if len(batches) > 1}


def _normal(model):
    """They are narrow enough to count, and off centre."""
    prior, design = model.prior, model.design
    priors = {"Intercept": ba.Normal(prior.location + prior.scale / 2, prior.scale / 2)}
    for term in design.covariate_terms[:1]:
        priors[term.name] = ba.Normal(*[prior.scale / term.values.std() / 2] * 2)
    return priors


PRIORS = {
    "half-normal": _for_sds(ba.HalfNormal),
    "half-Cauchy": _for_sds(ba.HalfCauchy),
    "half-t": _for_sds(lambda scale: ba.HalfStudentT(4, scale)),
    "uniform": _for_sds(lambda scale: ba.Uniform(2 * scale)),
    "pooled": _pooled,
    "normal": _normal,
}


class Case(NamedTuple):
    """A generated study, with its `traits` pinned and perhaps other terms after the ~."""

    sampler: str
    name: object
    prior: str | None = None
    traits: dict = {}  # noqa: RUF012
    terms: str | None = None

    def __str__(self):
        return f"{self.sampler}, on {self.study}" + (f"; {self.prior} priors" if self.prior else "")

    @property
    def study(self):
        made = copy(study(self.name, **self.traits))
        if self.terms:
            made.fixed, made.others = [self.terms], []
        return made

    @property
    def data(self):
        return study(self.name, **self.traits).simulate().data

    def default_model(self):
        with warnings.catch_warnings(action="ignore", category=ba.AnovaWarning):
            return specify(prepare(self.study.formula, self.data, **self.study.options))

    def fit(self, **options):
        priors = PRIORS[self.prior](self.default_model()) if self.prior else None
        return self.study.fit("Bayesian", self.data, priors=priors or None, **options)


def candidates(name):
    """For each sampler that takes the study: a case, the entries that it covers, and its cost."""
    prior = [*PRIORS, *[None] * len(PRIORS)][sum(map(ord, str(name))) % (2 * len(PRIORS))]
    found = []
    with suppress(ba.AnovaError):
        model = Case("", name).default_model()
        prior = prior if prior and PRIORS[prior](model) else None
        model = specify(model.design, PRIORS[prior](model)) if prior else model
        entries = {*study(name).traits.items(), ("prior", prior)}
        cost = 1 + model.design.n / 100 + (model.design.coefficient_count / 40) ** 2
        takers = [sampler for sampler in SAMPLERS if _takes(sampler, model)]
        found = [(Case(sampler, name, prior), entries, cost) for sampler in takers]
    return found


def covering(found):
    """For each sampler, cheap cases that between them have every entry that it can take."""
    for sampler in SAMPLERS:
        rest, covered = [each for each in found if each[0].sampler == sampler], set()
        while rest := [each for each in rest if each[1] - covered]:
            case, entries, _ = max(rest, key=lambda each: len(each[1] - covered) / each[2])
            covered |= entries
            yield case


def pinned(sampler, terms=None, prior=None, **traits):
    plain = {"size": "tiny", "family": "gaussian", "allocation": "balanced", "option": "none"}
    return Case(sampler, "pinned", prior, plain | traits, terms)


_ITEMS = {"layout": "subjects by items", "fixed": "covariate", "pattern": "trend"}
_VISITS = {"layout": "visits", "fixed": "one factor", "covariance": "ar1 beside intercepts"}
_BY_CONDITION = {"layout": "factor slopes", "fixed": "factor and covariate"}
_SLOPES = {"layout": "correlated slopes", "fixed": "covariate"}
RATINGS = pinned(
    "sweep, other families", family="ordinal", layout="independent rows", fixed="one factor"
)
# Steps of the samplers that no generated formula reaches.
RARE = [
    # The swap between the modes of a shared margin.
    pinned("sweep, Gaussian", "(I(x) | subject) + (I(x) | item)", **_ITEMS),
    # A bar of factors and a covariate, and bars within bars.
    pinned("sweep, Gaussian", "a + I(x) + (a + I(x) | g)", **_BY_CONDITION),
    pinned("sweep, other families", "a + (a | g) + (1 | .row)", family="poisson", **_BY_CONDITION),
    pinned(
        "sweep, Gaussian",
        "I(x) + (I(x) | farm) + (I(x) | pen)",
        layout="pens in farms",
        fixed="covariate",
    ),
    # More covariates than the tree draws together.
    pinned(
        "nested",
        "I(x) + I(x^2) + I(x^3) + I(x^4) + I(x^5) + (1 | farm) + (1 | pen)",
        layout="pens in farms",
        fixed="covariate",
    ),
    # Bars that are folded into the units, bars that cross them, and one long series.
    pinned("correlated", "a + I(day) + (I(day) | id) + ar1(b | id)", **_VISITS),
    pinned("correlated", "I(day) + (I(day) | b) + us(b | id)", **_VISITS),
    pinned("correlated", "a + (a | g) + sp_exp(x | g)", **_BY_CONDITION),
    pinned("correlated", "I(x) + sp_exp(x)", size="moderate", layout="pens", fixed="covariate"),
    RATINGS,
]
# Each takes about a minute. With so few units and so high a correlation, long steps diverge.
NUTS = [pinned("NUTS", layout="visits", fixed="none", covariance="ar1h on six steady patients")]
