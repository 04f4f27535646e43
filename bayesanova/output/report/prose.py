"""The methods of an analysis, in a paragraph for a paper."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from bayesanova import __version__
from bayesanova.design.design import Design
from bayesanova.design.terms import INTERCEPT, RESIDUAL, Term
from bayesanova.errors import joined
from bayesanova.model.correlation import Correlated
from bayesanova.model.model import Model
from bayesanova.model.priors import AnyPrior, HalfStudentT, LogFlat, Normal, PooledHalfCauchy, Prior
from bayesanova.posterior.draws import Posterior
from bayesanova.tables.numbers import number

_SAMPLERS = {
    "collapsed": "a collapsed Gibbs sampler",
    "nuts": "the No-U-Turn sampler on the PyMC model",
    "external": "a separate run of the PyMC model",
}
_UNPOOLED = (
    "For means and contrasts we did not pool the levels of {}, but sampled the same model with a "
    "wide normal prior on those effects. Intervals for their pairwise differences are simultaneous."
)
_SPARSE = (
    "Where an estimate averaged over the sparse levels of {}, those were pooled, with a mean that "
    "depended on each level's size and allocation."
)
_CORRECTED = (
    "Where a test has Greenhouse and Geisser's correction for non-sphericity, each pair has its "
    "own error, and Šidák's method replaces Tukey's if that error has few df."
)
_SDS_EXPLAINED = (
    "The finite-population standard deviation s is the spread of the levels in the study, and the "
    "superpopulation standard deviation σ is that of new levels."
)


def bayesian_methods(
    model: Model,
    method: str,
    posterior: Posterior,
    unpooled: Sequence[Term],
    sparse: Sequence[Term],
) -> str:
    """What was done, in the past tense. Of the `unpooled` batches, averages pool the `sparse`."""
    sentences = [
        _model(model, method),
        *_batches(model.design),
        _priors(model, posterior),
        _sampling(posterior),
        _UNPOOLED.format(in_prose(term.name for term in unpooled)) * bool(unpooled),
        _SPARSE.format(in_prose(term.name for term in sparse)) * bool(sparse),
        "We give posterior medians, with central 95% intervals in brackets.",
        _SDS_EXPLAINED * bool(model.design.batches),
    ]
    return " ".join(filter(None, sentences))


def frequentist_methods(model: Model, method: str, is_corrected: bool) -> str:
    """As `bayesian_methods`. `is_corrected` says whether some test allows for non-sphericity."""
    terms = model.design.terms
    random = [term.name for term in terms if term.random]
    sentences = [
        _model(model, method),
        f"We took {in_prose(random)} as random." * bool(random),
        "Means are estimated marginal means, and their pairs are compared by Tukey's method."
        * any(term.factors and not term.random for term in terms),
        _CORRECTED * is_corrected,
        f"We used bayesanova {__version__}, and give 95% confidence intervals in brackets.",
    ]
    return " ".join(filter(None, sentences))


def in_prose(words: Iterable[str], most: int = 8) -> str:
    """A list as it stands in a sentence, cut short if it is long."""
    items = list(words)
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} others"]
    return joined(items)


def priors_in_words(model: Model) -> pd.DataFrame:
    """Every prior of the model: on what it stands, and what it is."""
    design = model.design
    rows = [(INTERCEPT, "value at the covariates' means" if design.covariates else "value")]
    priors = [_spelt(model.prior.intercept)]
    for name, kind, prior in _slope_priors(model):
        rows.append((name, kind))
        priors.append(_spelt(prior))
    for name, prior in model.prior.sds.items():
        rows.append((name, "σ"))
        priors.append(_spelt(prior))
    for k in model.shown_pairs:
        rows.append((model.correlation_names[k], "correlation"))
        priors.append(f"LKJ({model.lkj_eta:g})")
    for bar in (bar for bar in model.random_effects if bar.has_factors and bar.pairs):
        rows.append((bar.group_name, "correlations of contrasts"))
        priors.append(f"LKJ({model.lkj_eta:g})")
        for row in bar.tied:
            rows.append((row[0].row, "contrasts' shares of σ²"))
            priors.append(f"Dirichlet({bar.share_shape(model.lkj_eta):g})")
    if isinstance(structure := model.residual, Correlated):
        rows.append((structure.written, structure.prior_on))
        priors.append(structure.prior_in_words)
    for parameter in model.family.parameters:
        rows.append((model.family.name, parameter.raw_in_words))
        priors.append(parameter.prior_in_words)
    index = pd.MultiIndex.from_tuples(rows, names=["source", "parameter"])
    return pd.DataFrame({"prior": priors}, index)


def _model(model: Model, method: str) -> str:
    design = model.design
    family, response, options = model.family, design.observed, design.options
    dropped = int(design.lost.sum())
    rows = f"{design.n:,} observations"
    if response.trials is not None and response.trials.max() > 1:
        rows += f" of {response.trials.sum():,.0f} trials in all"
    if dropped:
        rows += f", after leaving out {dropped:,} incomplete row{'s' * (dropped > 1)}"
    details = [
        response.event and f"the event was {response.event}",
        options.weights and f"rows were weighted by {options.weights}",
        design.offset_sum and f"the offset was {design.offset_sum}",
        design.repeated and f"residuals were correlated as {design.repeated.written}",
        design.sigma_by and f"each level of {design.sigma_by.name} had its own residual variance",
    ]
    return (
        f"We analysed {response.name} ({rows}) by {method}, using the model {design.formula} with "
        f"{family.in_words}" + "".join(f"; {detail}" for detail in details if detail) + "."
    )


def _batches(design: Design) -> list[str]:
    batches = [f"{term.name} ({term.levels:,} levels)" for term in design.batches]
    slopes = [term.name for term in design.covariate_terms]
    random = [term.name for term in design.batches if term.random]
    return [
        "Each source of variation was a batch of normally distributed effects with its own "
        f"standard deviation: {in_prose(batches)}." * bool(batches),
        f"We fitted a slope for {'each of ' * (len(slopes) > 1)}{in_prose(slopes)}." * bool(slopes),
        f"For marginal means and tests we took {in_prose(random)} as random."
        * (0 < len(random) < len(design.terms)),
    ]


def _priors(model: Model, posterior: Posterior) -> str:
    if posterior.sampler == "external":
        return "The priors were those of the model that was sampled [state them here]."
    sds: dict[str, list[str]] = {}
    for name, prior in model.prior.sds.items():
        sds.setdefault(_in_words(prior), []).append("the residual" if name == RESIDUAL else name)
    parts = [
        f"{prior} for every standard deviation"
        if len(sds) == 1
        else f"{prior} for the standard deviation{'s' * (len(names) > 1)} of {in_prose(names, 4)}"
        for prior, names in sds.items()
    ]
    parts.append(f"{_in_words(model.prior.intercept)} for the intercept")
    slopes: dict[str, list[str]] = {}
    for name, kind, prior in _slope_priors(model):
        slopes.setdefault(f"{_in_words(prior)} for the {kind}", []).append(name)
    parts += [f"{words} of {in_prose(names, 4)}" for words, names in slopes.items()]
    if model.correlation_names:
        parts.append(f"LKJ({model.lkj_eta:g}) for the correlations")
    if model.tied_contrasts:
        parts.append("the matching Dirichlet for the shares of a factor's orthonormal contrasts")
    if isinstance(structure := model.residual, Correlated):
        parts.append(f"{structure.prior_in_words} for {structure.prior_on}")
    parts += [f"{p.prior_in_words} for {p.raw_in_words}" for p in model.family.parameters]
    if len(parts) > 2:
        return f"The priors were {'; '.join(parts[:-1])}; and {parts[-1]}."
    return f"The priors were {', and '.join(parts)}."


def _slope_priors(model: Model) -> Iterator[tuple[str, str, AnyPrior]]:
    """Each covariate row's name, the scale on which its slope has a prior, and that prior."""
    is_own = (model.prior.basis == np.eye(len(model.prior.basis))).all(axis=0)
    for term, own, prior in zip(
        model.design.covariate_terms, is_own, model.prior.slopes, strict=True
    ):
        yield term.name, "slope per unit" if own else "standardised slope", prior


def _sampling(posterior: Posterior) -> str:
    chains, draws = posterior.sigma.shape[:2]
    text = (
        f"With bayesanova {__version__} we took {chains} chain{'s' * (chains > 1)} of {draws:,} "
        f"draws from {_SAMPLERS[posterior.sampler]}"
    )
    ess, rhat = posterior.convergence
    figures = {"the largest R-hat was {:.3f}": rhat}
    figures["the smallest bulk effective sample size was {:,.0f}"] = ess
    found = [words.format(value) for words, value in figures.items() if np.isfinite(value)]
    if posterior.divergences:
        found.append(f"{posterior.divergences:,} of the transitions diverged")
    return f"{text}; {in_prose(found)}." if found else f"{text}."


def _spelt(prior: AnyPrior) -> str:
    if isinstance(prior, Prior):
        return str(prior)
    from pymc.printing import str_for_dist

    # PyMC keeps parameters in its own form, such as a scale for a rate, which would mislead.
    return f"PyMC's {str_for_dist(prior, include_params=False).rpartition('~ ')[2]} [as specified]"


def _in_words(prior: AnyPrior) -> str:
    if isinstance(prior, LogFlat):
        return "flat in the logarithm, between the limits in the table of priors,"
    if isinstance(prior, HalfStudentT):
        return f"half-t with {prior.nu:g} df and scale {number(prior.scale)}"
    if isinstance(prior, Normal):
        return f"normal with mean {number(prior.mean)} and SD {number(prior.sd)}"
    if isinstance(prior, PooledHalfCauchy):
        return "half-Cauchy with a common scale, itself given a flat prior (Gelman 2006),"
    return _spelt(prior)
