"""The one statement of the model, which every engine, estimate and check reads."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from bayesanova.arrays import Floats, correlation_matrices
from bayesanova.design.build import build_design
from bayesanova.design.design import Design, Options
from bayesanova.design.level_scales import LevelScales, level_scales
from bayesanova.design.terms import INTERCEPT, RESIDUAL, Response, Term
from bayesanova.errors import AnovaError
from bayesanova.linalg.indicators import Indicators, constant, times_all, whitening
from bayesanova.model.correlation import residual_structure
from bayesanova.model.covariance import (
    RandomEffectsTerm,
    ResidualStructure,
    random_effects_terms,
)
from bayesanova.model.default_priors import defaults
from bayesanova.model.families import family_named
from bayesanova.model.families.base import Family
from bayesanova.model.parameters import (
    BATCH,
    CONTRAST,
    CONTRAST_SD,
    CORRELATION,
    PAIR,
    POOLED_SCALE,
    SIGMA,
    ParameterBlock,
    ParameterTable,
)
from bayesanova.model.priors import AnyPrior, Normal, PooledHalfCauchy, Prior, Priors


@dataclass(frozen=True, eq=False)
class JointPrior:
    """Every prior, settled, for eta = offset + a + (X - means) `basis` g + the batches.

    X holds the values of `design.covariate_terms`, so the slopes per unit are `basis @ g`.

    location, scale: the rough centre and spread of eta; on a link scale the latter is at least 1.
    sds:             by row name, for every batch and residual row. With a pooled prior, a batch's
                     SD times its `Term.unit` is half-Cauchy with the shared scale.
    intercept:       the prior of a.
    slopes:          the prior of each entry of g. Covariates with a prior from the user keep their
                     own units; the rest are made uncorrelated and of unit SD.
    named:           the rows that have the user's prior, which governs their estimates too.
    stretch:         how much wider the terms make an ordinal response's gaps between thresholds,
                     or the weights make the spread of a Gamma or beta row of weight 1. For
                     Student's t, it divides the shape of ν's prior.
    unpools_slopes:  whether the table's signed slopes are unpooled. Older saved fits' were not.
    """

    location: float
    scale: float
    sds: Mapping[str, AnyPrior]
    intercept: AnyPrior
    slopes: tuple[AnyPrior, ...]
    means: Floats
    basis: Floats
    named: frozenset[str] = frozenset()
    stretch: float = 1.0
    unpools_slopes: bool = False

    @property
    def normals(self) -> list[Normal]:
        """The priors of (a, g), for a model that does not need NUTS."""
        return cast(list[Normal], [self.intercept, *self.slopes])

    def with_slopes(self, count: int, prior: Normal) -> "JointPrior":
        """The prior with `count` more covariates, last, that are centred and of unit SD."""
        basis = np.eye(len(self.slopes) + count)
        basis[: len(self.slopes), : len(self.slopes)] = self.basis
        slopes, means = (*self.slopes, *[prior] * count), np.r_[self.means, np.zeros(count)]
        return replace(self, slopes=slopes, means=means, basis=basis)

    @property
    def is_pooled(self) -> bool:
        return any(isinstance(prior, PooledHalfCauchy) for prior in self.sds.values())

    @property
    def needs_nuts(self) -> bool:
        """Whether a prior is a PyMC distribution, which only NUTS can sample."""
        priors = (*self.sds.values(), self.intercept, *self.slopes)
        return not all(isinstance(prior, Prior) for prior in priors)


@dataclass(frozen=True, eq=False)
class Model:
    """The distribution of a design's response. `Model(design)` costs nothing until it is read.

    settled: the priors, if `specify` or a saved fit has fixed them.
    """

    design: Design
    settled: JointPrior | None = None

    @cached_property
    def family(self) -> Family:
        family = family_named(self.design.options.family).on(self.design)
        return family.stretched(self.settled.stretch) if self.settled else family

    @cached_property
    def random_effects(self) -> tuple[RandomEffectsTerm, ...]:
        """Every batch is in one. The likelihood keeps only the terms that are `random`."""
        return random_effects_terms(self.design.batches)

    @cached_property
    def residual(self) -> ResidualStructure:
        return residual_structure(self.design)

    @cached_property
    def level_scales(self) -> LevelScales | None:
        """With several residual SDs, rough ones, by which the engines keep their digits."""
        design, by = self.design, self.design.sigma_by
        return None if by is None else level_scales(by, design.less_offset, design.terms)

    @cached_property
    def prior(self) -> JointPrior:
        """The settled priors, or else the defaults. Only the samplers need them."""
        return self.settled or specify(self.design).prior

    @cached_property
    def parameters(self) -> ParameterTable:
        """Every unknown of the Bayesian model but the coefficients."""
        sigma = ParameterBlock(SIGMA, "positive", self.prior.sds, self.design.row_names, BATCH)
        pooled = [ParameterBlock(POOLED_SCALE, "positive")] * self.prior.is_pooled
        eta, names = self.lkj_eta, self.correlation_names
        pairs = ParameterBlock(CORRELATION, "correlation", eta, names, PAIR)
        own = (*self.family.blocks, *self.residual.parameters)
        tied = tuple(term.name for term in self.tied_contrasts)
        multiples = ParameterBlock(CONTRAST_SD, "positive", labels=tied, dim=CONTRAST)
        return ParameterTable(sigma, [*pooled, *own, pairs, multiples])

    def with_response(self, response: Response) -> "Model":
        """The same model of other values. Default priors then follow their scale."""
        return Model(replace(self.design, response=response))

    def columns(self, centred: bool = True) -> list[Indicators]:
        """What the coefficients multiply, as `design.slices` has them; see `Term.expansion`."""
        return [constant(self.design.n), *(term.columns(centred) for term in self.design.terms)]

    def linear_predictor(self, coefficients: Floats, centred: bool = True) -> Floats:
        """eta for each row, with the offset."""
        return self.design.offset + times_all(self.columns(centred), coefficients)

    @property
    def fixed_matrix(self) -> Floats:
        """The columns that multiply the (a, g) of `JointPrior`."""
        centred = _covariate_matrix(self.design) - self.prior.means
        return np.hstack([np.ones((self.design.n, 1)), centred @ self.prior.basis])

    @property
    def correlated_pairs(self) -> tuple[tuple[Term, Term], ...]:
        """Each correlated pair of batches, in the order of the posterior's correlations."""
        return tuple(pair for effects in self.random_effects for pair in effects.pairs)

    @property
    def correlation_names(self) -> tuple[str, ...]:
        """The `correlated_pairs`, as 'Subject,Days|Subject'."""
        return tuple(f"{a.name},{b.name}" for a, b in self.correlated_pairs)

    @property
    def lkj_eta(self) -> float:
        """The shape of the correlations' prior.

        Where contrasts share a σ it also pulls their variances together. At 2 that is enough to
        narrow the interval of a condition in which the units differ more than in the others.
        """
        return 1.0 if self.tied_contrasts else 2.0

    @property
    def shown_pairs(self) -> dict[int, tuple[Term, Term]]:
        """The `correlated_pairs` by place, less those that depend on a basis of contrasts."""
        hidden = {term for bar in self.random_effects if bar.has_factors for term in bar.terms}
        return {k: pair for k, pair in enumerate(self.correlated_pairs) if pair[0] not in hidden}

    @property
    def tied_contrasts(self) -> tuple[Term, ...]:
        """The contrasts that share a σ. The posterior has their SDs as multiples of it."""
        return tuple(term for bar in self.random_effects for row in bar.tied for term in row)

    def spreads(
        self, bar: RandomEffectsTerm, sigma: Floats, extras: Mapping[str, Floats]
    ) -> tuple[Floats, Floats]:
        """The SDs and the correlation matrix of a bar's terms, from draws along the first axis."""
        sds = sigma[:, [self.design.row_names.index(term.row) for term in bar.terms]]
        tied, pairs = self.tied_contrasts, self.correlated_pairs
        for k, term in enumerate(bar.terms):
            if term in tied:
                sds[:, k] *= extras[CONTRAST_SD][:, tied.index(term)]
        if not bar.pairs:
            return sds, np.broadcast_to(np.eye(bar.size), (len(sds), bar.size, bar.size))
        own = extras[CORRELATION][:, [pairs.index(pair) for pair in bar.pairs]]
        return sds, correlation_matrices(own * (1 - 1e-12), bar.size)


def read_model(formula: str, data: Any, options: Options, **reading: Any) -> Model:
    """Read a formula against a table. `reading` may name the `sheet` and the `missing` texts."""
    return Model(build_design(formula, data, options, family_named(options.family), **reading))


def specify(design: Design, priors: Priors = None) -> Model:
    """Fill in the default priors, which scale with the data, around those the user chose."""
    model = Model(design)
    chosen = check_priors(design, priors)
    location, scale, intercept_sd, slope_sd, sds, stretch = defaults(design, model.family)
    sd_priors = {name: chosen.get(name, prior) for name, prior in sds.items()}
    if sum(isinstance(prior, PooledHalfCauchy) for prior in sd_priors.values()) == 1:
        raise AnovaError(
            "PooledHalfCauchy learns its scale from the batches, so it needs at least two of "
            "them. For one batch use HalfCauchy(scale)."
        )

    names = [term.name for term in design.covariate_terms]
    covariates = _covariate_matrix(design)
    means = covariates.mean(axis=0)
    basis = np.eye(len(names))
    free = [k for k, name in enumerate(names) if name not in chosen]
    if free:
        basis[np.ix_(free, free)] = whitening((covariates - means)[:, free]) * np.sqrt(design.n - 1)
    prior = JointPrior(
        location,
        scale,
        sd_priors,
        chosen.get(INTERCEPT, Normal(location, intercept_sd)),
        tuple(chosen.get(name, Normal(0, slope_sd)) for name in names),
        means,
        basis,
        frozenset(chosen),
        stretch,
        unpools_slopes=True,
    )
    return Model(design, prior)


def sd_units(design: Design) -> dict[str, float]:
    """For each row with an SD, what it is multiplied by to be in the response's units."""
    residual = dict.fromkeys(design.residual_names, float(design.size.mean()) ** -0.5)
    return {term.name: term.unit for term in design.batches} | residual


def _covariate_matrix(design: Design) -> Floats:
    columns = [term.block.multipliers for term in design.covariate_terms]
    return np.column_stack(columns) if columns else np.empty((design.n, 0))


def check_priors(design: Design, priors: Priors) -> dict[str, AnyPrior]:
    """The user's priors under the table's own row names, checked for their kind."""
    if priors is None:
        return {}
    if not isinstance(priors, Mapping):
        priors = {term.name: priors for term in design.batches}
    chosen: dict[str, AnyPrior] = {}
    for name, prior in priors.items():
        if name == RESIDUAL and design.residual_names:
            chosen = dict.fromkeys(design.residual_names, prior) | chosen
        elif name == INTERCEPT or name in design.residual_names:
            chosen[name] = prior
        else:
            chosen[design.term(name).name] = prior
    locations = {INTERCEPT, *(term.name for term in design.covariate_terms)}
    for name, prior in chosen.items():
        _check_kind(name, prior, name in locations, name in design.residual_names)
    return chosen


def _check_kind(name: str, prior: AnyPrior, is_location: bool, is_residual: bool) -> None:
    if not isinstance(prior, Prior):
        if not type(prior).__module__.startswith(("pytensor", "pymc")) or isinstance(prior, type):
            raise AnovaError(
                f"The prior for '{name}' must be one of bayesanova's, such as HalfNormal(1), or a "
                f"PyMC distribution, such as pm.Exponential.dist(1); it is {prior!r}."
            )
    elif is_location and not isinstance(prior, Normal):
        raise AnovaError(f"'{name}' is a coefficient, not an SD. Give it a Normal(mean, sd) prior.")
    elif not is_location and isinstance(prior, Normal):
        raise AnovaError(f"The SD of '{name}' cannot be negative. Use HalfNormal, not Normal.")
    elif is_residual and isinstance(prior, PooledHalfCauchy):
        raise AnovaError(f"PooledHalfCauchy is for batches. Give '{name}' a prior of its own.")
