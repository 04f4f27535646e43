"""Estimates with the fixed terms unpooled: the same model, with each fixed batch's SD held wide.

Pooling takes a batch's levels to be exchangeable, which a control and its treatments are not. The
random terms stay pooled, and their variances are still integrated over.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayesanova.arrays import Bools, Floats
from bayesanova.design.design import Design
from bayesanova.design.sparse_levels import (
    Allocation,
    half_events,
    sparse_batches,
    with_allocations,
)
from bayesanova.design.terms import INTERCEPT, Term
from bayesanova.engines.gibbs.run import Sampler
from bayesanova.errors import listed
from bayesanova.estimates.base import not_estimable
from bayesanova.estimates.combinations import LinearFunctions
from bayesanova.estimates.from_posterior import PosteriorEstimates
from bayesanova.estimates.weights import allowing_for_weights, has_uncertain_weights
from bayesanova.linalg.indicators import constant, sparse, times_all
from bayesanova.linalg.span import residuals_on
from bayesanova.linalg.threads import blas_threads_for
from bayesanova.model.families.base import Family
from bayesanova.model.model import JointPrior, Model, sd_units
from bayesanova.model.priors import (
    AnyPrior,
    HalfCauchy,
    HalfStudentT,
    Held,
    Normal,
    PooledHalfCauchy,
    Prior,
)
from bayesanova.notes import Note
from bayesanova.posterior.diagnostics import ess_and_rhat
from bayesanova.posterior.draws import ESS_WANTED, Posterior
from bayesanova.posterior.finite import TermSds

# A held SD, in SDs of the response. It shrinks an effect by (SE / SD)², a millionth at most.
_WIDE = 1e3
# On a link scale, where effects seldom pass 10 and a wider SD would only slow the sampler.
_WIDE_ON_LINK = 20.0
_ALLOCATION_SD = 2.5
# Where the fixed batches explain less of a covariate, pooling them moves its slope by under a
# quarter of a standard error.
_CONFOUNDED = 0.05
_MOST_WATCHED = 6
_MOST_GROWTH = 16
_FEWEST_DRAWS = 1400
_MOST_DENSE_COLUMNS = 500


def held_batches(model: Model) -> tuple[Term, ...]:
    """The fixed batches, but for the rows that have the user's prior and the batches within those.

    A wide interaction would take over its main effects, and leave their priors nothing to do.
    """
    design = model.design
    named = [term for term in design.terms if term.name in model.prior.named]

    def has_prior(batch: Term) -> bool:
        return any(
            row is batch
            or (row.name in batch.within if row.is_batch else row.covariates == batch.covariates)
            for row in named
            if not row.random
        )

    return tuple(term for term in design.batches if not term.random and not has_prior(term))


def free_slopes(model: Model) -> tuple[Term, ...]:
    """The covariate rows that keep their default prior."""
    return tuple(t for t in model.design.covariate_terms if t.name not in model.prior.named)


def unpooled(pooled: PosteriorEstimates) -> PosteriorEstimates:
    """The estimates with the fixed batches' SDs held wide, sampled on first use from the seed.

    Draws from elsewhere may be of an extended model, which cannot be sampled again here.
    """
    model, posterior = pooled.model, pooled.posterior
    has_events = free_slopes(model) and not model.family.is_continuous
    differ = held_batches(model) or has_events or has_uncertain_weights(model)
    return (
        UnpooledEstimates(model, posterior)
        if differ and posterior.sampler != "external"
        else pooled
    )


def pooling_moves_slopes(model: Model) -> bool:
    """Whether the hierarchical model's slopes can be far from the unpooled ones.

    What a batch loses by shrinking goes to the covariates that are confounded with it.
    """
    held, size = held_batches(model), model.design.size
    if not model.family.is_continuous or any(term.covariates for term in held):
        return True

    def is_confounded(term: Term) -> bool:
        x = term.centred_block.multipliers
        whole, left = (residuals_on(on, x, size) for on in ([], [t.block for t in held]))
        return bool(size @ left**2 < (1 - _CONFOUNDED) * (size @ whole**2))

    return bool(held) and any(map(is_confounded, model.design.covariate_terms))


class UnpooledEstimates(PosteriorEstimates):
    """A combination that only a held SD would bound is missing, as it is in REML.

    Under a link, `about` gives the estimates in which the `sparse` batches are pooled after all.
    """

    def __init__(
        self, model: Model, hierarchical: Posterior, sparse: tuple[Term, ...] = ()
    ) -> None:
        self.model, self.seed, self.held = model, hierarchical.seed, held_batches(model)
        self._hierarchical, self.sparse = hierarchical, sparse
        self._by_sparse = {sparse: self}

    def about(self, factors: Collection[str]) -> "UnpooledEstimates":
        if self.model.family.has_residual:
            return self
        sparse = sparse_batches(self.held, factors, self._information)
        if sparse not in self._by_sparse:
            other = UnpooledEstimates(self.model, self._hierarchical, sparse)
            other._by_sparse, self._by_sparse[sparse] = self._by_sparse, other
        return self._by_sparse[sparse]

    def for_slopes(self, terms: TermSds) -> Posterior:
        """Those of `slopes`, unless the fit's own do as well or only they can give a slope."""
        if self.model.prior.unpools_slopes and pooling_moves_slopes(self.model):
            moves, scales = map(terms.slopes, self._null_direction) if self.held else (0, 0)
            if not np.any(np.abs(moves) > 1e-7 * np.abs(scales)):
                return self.about(()).posterior
        return allowing_for_weights(self.model, self._hierarchical)

    @cached_property
    def _information(self) -> Floats:
        """Each row's information on its linear predictor, by the hierarchical fit."""
        design, posterior = self.design, self._hierarchical
        eta = self.model.linear_predictor(posterior.coefficients.mean(axis=(0, 1)))
        params = np.median(posterior.stacked(self.model.family.blocks), axis=(0, 1))
        y, size = design.observed.values, design.size
        return np.asarray(self.model.family.information(eta, y, size, 1.0, params))

    @property
    def posterior(self) -> Posterior:  # type: ignore[override]
        return self._run[0]

    @cached_property
    def _run(self) -> tuple[Posterior, float]:
        """The draws, made on first use, and their ESS."""
        design, family, hierarchical = self.design, self.model.family, self._hierarchical
        held = tuple(term for term in self.held if term not in self.sparse)
        prior = _widened(self.model, hierarchical, held)
        allocations: list[Allocation] = []
        added = np.zeros(design.n)
        if not family.is_continuous:
            added = half_events([*held, *free_slopes(self.model)], self._information)
            design = _with_events(design, family, added)
        if not (self.held or added.any()):
            return allowing_for_weights(self.model, hierarchical), math.inf
        if self.sparse:
            y, offset = design.observed.values, design.offset - design.offset.max()
            exposure = family.totals(y, design.size, offset)[1]
            design, allocations = with_allocations(design, self.sparse, exposure)
            prior = prior.with_slopes(len(allocations), Normal(0, _ALLOCATION_SD * prior.scale))
        with blas_threads_for():
            posterior, ess = _sample(Model(design, prior), self.model, hierarchical, held)
        posterior = allowing_for_weights(Model(design, prior), posterior)
        posterior = _folded(posterior, design, self.design, allocations)
        if INTERCEPT in prior.named and any(not term.covariates for term in held):
            posterior = _with_intercept_prior(self.model, posterior, self.rng("intercept"))
        return posterior, ess

    def pooling_notes(self, factors: Collection[str] = ()) -> Iterator[Note]:
        yield from super().pooling_notes(factors)
        if self.sparse:
            text = (
                f"The levels of {listed(term.name for term in self.sparse)} are pooled in this "
                "average, since each holds too little information to be estimated without bias."
            )
            yield Note("pooled-in-average", text)
        if (ess := self._run[1]) < 0.4 * ESS_WANTED:
            text = (
                f"The unpooled estimates have an ESS of only {ess:,.0f}, so they may be off. "
                "Refit with a larger draws=, or drop a fixed term that others nearly determine."
            )
            yield Note("not-converged", text, serious=True)

    def missing(self, rows: LinearFunctions) -> Bools:
        lacking = [rows.lacking(term.name) for term in self.held if term.name in rows.unseen]
        if not self.held or (len(self.design.terms) == 1 and not self.held[0].covariates):
            # In a regression or a one-way layout, the data bound every mean.
            return np.any([super().missing(rows), *lacking], axis=0)
        direction, sizes = self._null_direction
        basis = rows.basis[:, : rows.seen]
        moves = np.abs(rows.mix @ (basis @ direction))
        return np.any([moves > 1e-7 * (abs(rows.mix) @ (abs(basis) @ sizes)), *lacking], axis=0)

    def gap_notes(self, rows: LinearFunctions, table: pd.DataFrame) -> list[Note]:
        empty = [term.name for term in self.held if term.name in rows.unseen]
        drawn = {name: own for name, own in rows.unseen.items() if name not in empty}
        return [
            *not_estimable(
                table, [*empty, *rows.gaps], "let the model fill the gap with pooled=True"
            ),
            *super().gap_notes(replace(rows, unseen=drawn), table),
        ]

    @cached_property
    def _null_direction(self) -> tuple[Floats, Floats]:
        """A random change in the free coefficients that alters no fitted value, and their scales.

        The combinations that can be estimated are those that it leaves alone.
        """
        design, free = self.design, [*self.held, *free_slopes(self.model)]
        direction, sizes = np.zeros((2, design.coefficient_count))
        terms = [replace(term, values=term.centred_block.values, centring=()) for term in free]
        blocks = [constant(design.n), *(term.block for term in terms)]
        columns = np.r_[0, *(design.slices[term.name] for term in terms)]
        sizes[columns] = np.concatenate(
            [np.full(b.levels, 1 / np.sqrt(np.mean(b.multipliers**2))) for b in blocks]
        )
        direction[columns] = self.rng("null direction").normal(0, sizes[columns])
        fitted = times_all(blocks, direction[columns])
        if len(columns) <= _MOST_DENSE_COLUMNS:
            from bayesanova.engines.likelihood.fixed import FixedPart

            part = FixedPart(design, terms, np.ones(design.n))
            direction[part.columns] -= part.expand(part.least_squares(fitted)[0])
        else:
            from scipy.sparse.linalg import lsmr

            lengths = np.sqrt(np.concatenate([b.sums(b.multipliers) for b in blocks])) + 1e-300
            matrix = sparse(blocks).multiply(1 / lengths).tocsr()
            direction[columns] -= lsmr(matrix, fitted, atol=1e-14, btol=1e-14)[0] / lengths
        return direction, sizes


def _widened(model: Model, hierarchical: Posterior, held: tuple[Term, ...]) -> JointPrior:
    design = model.design
    wide = model.prior.scale * (_WIDE if model.family.has_residual else _WIDE_ON_LINK)
    if design.repeated is not None:
        # That sampler's equations lose a prior that is too far above the noise to rounding. This
        # one still shrinks an effect by only a few millionths of its standard error.
        wide *= min(1.0, _noise(design, hierarchical) / model.prior.scale) ** 0.5
    priors = dict(model.prior.sds)
    for term in held:
        priors[term.name] = Held(wide * _cancellation(term, held) / term.unit)
    sharing = [name for name, prior in priors.items() if isinstance(prior, PooledHalfCauchy)]
    if len(sharing) == 1:
        # In a fit saved by 0.2.0 or earlier, the others may be held. One batch cannot estimate the
        # shared scale, so it is fixed at the hierarchical fit's median.
        scale = float(np.median(hierarchical.extras["pooled_scale"]))
        priors[sharing[0]] = HalfCauchy(scale / design.term(sharing[0]).unit)
    slopes, free = model.prior.slopes, free_slopes(model)
    if not model.family.is_continuous:
        # Half events take the place of these priors, and suit a slope of any steepness.
        pairs = zip(design.covariate_terms, slopes, strict=True)
        slopes = tuple(Normal(0, wide) if term in free else prior for term, prior in pairs)
    return replace(model.prior, sds=priors, slopes=slopes)


def _noise(design: Design, posterior: Posterior) -> float:
    """The largest random or residual SD, in the response's units."""
    units, sds = sd_units(design), np.median(posterior.sigma, axis=(0, 1))
    rows = [*(term.name for term in design.batches if term.random), *design.residual_names]
    return max(units[row] * float(sds[design.row_names.index(row)]) for row in rows)


def _cancellation(term: Term, held: tuple[Term, ...]) -> float:
    """How many times larger than its effect on the data a coefficient of these factors can be.

    That is large where a level's columns nearly cancel: a calendar year and its square, or a level
    seen only over a short range of a covariate, far from the rest.
    """
    alike = [other for other in held if other.factors == term.factors]
    if len(alike) == 1:
        return 1.0
    columns = [other.centred_block.multipliers / other.unit for other in alike]
    plain = term.block._replace(values=None)
    gram = np.array([[plain.sums(a * b) for a in columns] for b in columns]) / plain.sums()
    values = np.linalg.eigvalsh(gram.T)
    # Directions that cancel exactly have no data, however wide their prior.
    return float(values[values > 1e-13 * values[:, -1:]].min(initial=1.0) ** -0.5)


def _with_events(design: Design, family: Family, added: Floats) -> Design:
    """The design with fractions of an event added to its rows, and for trials as many failures.

    A level with no events is bounded on one side only, so without them the held SD alone would say
    how far off it is.
    """
    if family.is_ordered:
        # The sampler takes ratings of one value as a run, so few distinct values keep it quick.
        added = np.exp(np.round(5 * np.log(np.maximum(added, 1e-100))) / 5) * (added > 0)
    y, size = family.with_events(design.observed.values, design.size, added)
    trials = size if family.has_trials else None
    return replace(design, response=replace(design.observed, values=y, trials=trials))


def _folded(
    posterior: Posterior, sampled: Design, design: Design, allocations: list[Allocation]
) -> Posterior:
    """The draws as the user's design has them, with each allocation's effect in its batch."""
    if not allocations:
        return posterior
    draws = posterior.coefficients
    for term, batch, levels in allocations:
        draws[..., sampled.slices[batch.name]] += draws[..., sampled.slices[term.name]] * levels
    places = np.r_[0, *(sampled.slices[name] for name in design.slices)]
    sigma = posterior.sigma[..., : len(design.terms)]
    return replace(posterior, coefficients=draws[..., places], sigma=sigma)


def _with_intercept_prior(
    model: Model, posterior: Posterior, rng: np.random.Generator
) -> Posterior:
    """The draws given the user's prior for the grand mean, which a wide batch would take up.

    The prior counts as one more observation of that mean, and each draw moves by its regression.
    """
    if not isinstance(prior := model.prior.intercept, Normal):
        return posterior
    draws = posterior.coefficients
    grand = draws @ _watched(model.design, ())[:, 0]
    covariances = np.tensordot(grand - grand.mean(), draws, 2) / grand.size
    gaps = rng.normal(prior.mean, prior.sd, grand.shape) - grand
    moved = draws + gaps[..., None] * covariances / (grand.var() + prior.sd**2)
    return replace(posterior, coefficients=moved)


def _sample(
    wide: Model, model: Model, hierarchical: Posterior, held: tuple[Term, ...]
) -> tuple[Posterior, float]:
    """As many draws as the fit has, or more if the fixed effects mix slowly, and their ESS."""
    chains, draws = hierarchical.sigma.shape[:2]
    proposal = _with_own_priors(wide, model, hierarchical) if wide.prior.needs_nuts else wide
    first = draws = max(
        draws * (8 if wide.prior.needs_nuts else 1), math.ceil(_FEWEST_DRAWS / chains)
    )
    sampler, watched = Sampler(wide, finite=False), _watched(wide.design, held)
    while True:
        posterior = sampler.sample(
            proposal, draws=draws, chains=chains, seed=hierarchical.seed, progress=None
        )
        ess = float(np.nanmin(ess_and_rhat(posterior.coefficients @ watched)[0]))
        # Once draws are thinned to save memory, a longer run would keep no more of them.
        if ess >= 0.7 * ESS_WANTED or draws >= _MOST_GROWTH * first or posterior.thin > 1:
            break
        draws = min(_MOST_GROWTH * first, math.ceil(1.3 * draws * ESS_WANTED / max(ess, 1.0)))
    if wide.prior.needs_nuts:
        posterior, efficiency = _resampled(wide, proposal, posterior)
        ess *= efficiency
    return posterior, ess


def _watched(design: Design, held: tuple[Term, ...]) -> Floats:
    """Coefficients × a few averages of the fixed part: overall, and for one level of each batch.

    The coefficients themselves wander where no data hold them, so their ESS says nothing.
    """
    overall = np.full(design.n, 1 / design.n)
    averages = [overall]
    for term in sorted(held, key=lambda term: term.levels)[:_MOST_WATCHED]:
        inside = term.codes == 0
        column = inside * 1.0
        if term.values is not None and np.ptp(term.values[inside]) > 0:
            column *= term.values - term.values[inside].mean()
        column /= np.abs(column).sum()
        averages.append(column - overall * column.sum())
    weights = np.zeros((design.coefficient_count, len(averages)))
    for k, average in enumerate(averages):
        weights[0, k] = average.sum()
        for term in design.terms:
            if not term.random:
                weights[design.slices[term.name], k] = term.centred_block.sums(average)
    return weights


def _parameters(model: Model, posterior: Posterior) -> list[tuple[AnyPrior, Floats]]:
    """The prior and the draws of each SD, and then of the intercept and each slope."""
    design = model.design
    sigma = posterior.with_coefficients(posterior.sigma)
    coefficients = posterior.coefficients.reshape(-1, design.coefficient_count)
    slopes = coefficients[:, design.slope_places]
    return [
        *((prior, sigma[:, design.row_names.index(n)]) for n, prior in model.prior.sds.items()),
        (model.prior.intercept, coefficients[:, 0] + slopes @ model.prior.means),
        *zip(model.prior.slopes, np.linalg.solve(model.prior.basis, slopes.T), strict=True),
    ]


def _with_own_priors(wide: Model, model: Model, hierarchical: Posterior) -> Model:
    """Each PyMC prior replaced by one of ours that covers the fit's draws, to be reweighted.

    NUTS cannot follow the long ridges that wide batches make, and the collapsed sampler can.
    """
    count = len(wide.prior.sds)
    priors = [*wide.prior.sds.values(), wide.prior.intercept, *wide.prior.slopes]
    for k, (_, draws) in enumerate(_parameters(model, hierarchical)):
        if isinstance(priors[k], Prior):
            continue
        if k < count:
            priors[k] = HalfStudentT(3, float(np.quantile(draws, 0.9)))
        else:
            priors[k] = Normal(float(draws.mean()), 3 * float(draws.std()))
    ours = replace(
        wide.prior,
        sds=dict(zip(wide.prior.sds, priors, strict=False)),
        intercept=priors[count],
        slopes=tuple(priors[count + 1 :]),
    )
    return Model(wide.design, ours)


def _resampled(wide: Model, proposal: Model, posterior: Posterior) -> tuple[Posterior, float]:
    """Importance resampling from the proposal's priors to the model's, and its efficiency."""
    import pymc as pm

    from bayesanova.engines.pymc.model import distribution

    def log_density(prior: AnyPrior, draws: Floats) -> Floats:
        density = pm.logp(distribution(prior, "", positive=False), draws)
        return np.asarray(density.eval(mode="FAST_COMPILE"))

    pairs = zip(_parameters(wide, posterior), _parameters(proposal, posterior), strict=True)
    logs = np.sum([log_density(*a) - log_density(*b) for a, b in pairs if a[0] is not b[0]], axis=0)
    weights = np.exp(logs - logs.max())
    weights /= weights.sum()
    chosen = np.searchsorted(weights.cumsum(), (np.arange(len(weights)) + 0.5) / len(weights))

    def taken(draws: Floats) -> Floats:
        return posterior.with_coefficients(draws)[None, chosen]

    resampled = replace(
        posterior,
        sigma=taken(posterior.sigma),
        finite={kind: taken(draws) for kind, draws in posterior.finite.items()},
        coefficients=np.concatenate(posterior.coefficients)[None, chosen],
        extras={name: taken(draws) for name, draws in posterior.extras.items()},
        thin=1,
    )
    return resampled, float(1 / (weights @ weights) / len(weights))
