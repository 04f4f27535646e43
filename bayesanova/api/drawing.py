"""Takes from a result the tables, arrays and axis names that each picture needs."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesanova.api.result import Result
from bayesanova.api.summary import row_sizes
from bayesanova.arguments import option
from bayesanova.arrays import Floats
from bayesanova.checks.posterior import coefficient_prior, log_density, sd_log_prior
from bayesanova.design.design import Design
from bayesanova.design.terms import INTERCEPT, RESIDUAL, Term
from bayesanova.errors import AnovaError, listed, unknown
from bayesanova.estimates.grid import Names
from bayesanova.estimates.means import effects
from bayesanova.estimates.raw import raw_effects
from bayesanova.estimates.scales import untransform
from bayesanova.model.model import Model
from bayesanova.model.priors import Normal
from bayesanova.output.plots.canvas import POINTS, Target, axes_in
from bayesanova.output.plots.display import Sources, display
from bayesanova.output.plots.means import means, shrinkage
from bayesanova.output.plots.residuals import against_fitted, quantiles, rootogram, simulated
from bayesanova.output.plots.sds import Curves, priors, profiles, traces
from bayesanova.posterior.draws import Posterior, finite_kind


def mean_axis(model: Model, scale: str) -> str:
    """The quantity of which the model gives means, on the "response" or the "link" scale."""
    response, family = model.design.observed, model.family
    name = event_name(model.design) if family.has_trials else response.name
    if response.categories and scale.casefold() != "link":
        return f"mean score of {name}"
    if scale.casefold() == "link":
        name += f" above {response.categories[response.pivot]}" if response.categories else ""
        return family.link.axis.format(name)
    if family.has_trials:
        return f"probability of {name}"
    return name if untransform(model) is None else response.expression.columns[0]


def event_name(design: Design) -> str:
    """What a binomial response counts."""
    response = design.observed
    if response.event is not None:
        return f"{response.name} = {response.event}"
    return response.expression.columns[0] if response.expression.columns else response.name


def sd_axis(model: Model) -> str:
    return f"SD of {mean_axis(model, 'link')}"


BAR = ["low", "estimate", "high"]


# Fewer data sets are simulated for a large table, in which the counts vary little.
_SIMULATED_VALUES = 2_000_000
_HELD_FINITE = "Raw effects that would be infinite are held back by a weak prior."


def draw_shrinkage(result: Result, name: str, prob: float, ax: Target) -> Figure:
    design = result.design
    term = _batch(design, name)
    # Only the hierarchical model shrinks a fixed batch.
    estimates = result._estimates_for(not term.random)
    pooled = effects(estimates, term.name, prob)
    slope = term.slope_of
    return shrinkage(
        term.labels,
        raw_effects(estimates, term),
        pooled[BAR].to_numpy(float),
        np.bincount(term.codes),
        term=term.name,
        axis=f"effect on {mean_axis(result.model, 'link')}" + f" per unit of {slope}" * bool(slope),
        prob=prob,
        remark=_HELD_FINITE * _has_empty_level(result.model, term),
        ax=ax,
    )


def _has_empty_level(model: Model, term: Term) -> bool:
    """Whether a level has only zeros or only successes, which no finite effect fits."""
    sums = (np.bincount(term.codes, v) for v in (model.design.observed.values, model.design.size))
    return bool(model.family.is_separated(*sums).any())


def draw_residuals(result: Result, ax: Target) -> Figure:
    kind, y = _residual_kind(result.model)
    x = f"fitted {mean_axis(result.model, 'link')}"
    estimates = result._estimates_for(False)
    return against_fitted(estimates.eta, estimates.residuals(kind), x=x, y=y, ax=ax)


def draw_qq(result: Result, name: str | None, ax: Target) -> Figure:
    if name is None or name == RESIDUAL:
        kind, y = _residual_kind(result.model)
        return quantiles(result._estimates_for(False).residuals(kind), y=y, ax=ax)
    term = _batch(result.design, name)
    levels = result.effects(term.name)["estimate"].dropna()
    if len(levels) < 2:
        raise AnovaError(f"The effects of '{term.name}' cannot be estimated. Try another batch.")
    return quantiles(levels.to_numpy(), list(levels.index), y=f"effect of {term.name}", ax=ax)


def draw_simulated(result: Result, ax: Target) -> Figure:
    design = result.design
    observed, replicates = design.observed.values, _replicates(result)
    axis = design.observed.name
    if result.model.family.has_trials:
        axis = event_name(design)
        if np.ptp(design.size) > 0:
            axis = f"proportion of {axis}"
            observed = result.model.family.per_trial(observed, design.size)
            replicates = result.model.family.per_trial(replicates, design.size)
    return simulated(observed, replicates, design.observed.categories, axis=axis, ax=ax)


def has_counts(model: Model) -> bool:
    return "zeros" in model.family.checks and not model.design.is_binary


def draw_rootogram(result: Result, ax: Target) -> Figure:
    design = result.design
    if not has_counts(result.model):
        raise AnovaError("A rootogram is for counts. For this response, use plot_simulated().")
    axis = event_name(design) if result.model.family.has_trials else design.observed.name
    return rootogram(design.observed.values, _replicates(result), axis=axis, ax=ax)


def _replicates(result: Result) -> Floats:
    count = int(np.clip(_SIMULATED_VALUES // result.design.n, 20, 200))
    return result._estimates_for(False).simulate(count)


def _residual_kind(model: Model) -> tuple[str, str]:
    """The residuals that have one normal distribution if the model holds, and their name."""
    if not model.family.is_gaussian:
        return "quantile", "quantile residual"
    if model.design.weights is None and model.design.sigma_by is None:
        return "model", "residual"
    return "pearson", "standardised residual"


def _batch(design: Design, name: str) -> Term:
    term = design.term(name)
    if not term.is_batch:
        choices = listed(batch.name for batch in design.batches)
        raise AnovaError(
            f"'{term.name}' is a single slope, not a batch of effects; see coefficients()."
            + f" The batches are {choices}." * bool(choices)
        )
    return term


_MOST_TRACES = 8


def draw_display(
    model: Model,
    posterior: Posterior,
    kind: str,
    finite: str,
    marks: pd.DataFrame | None,
    ax: Target,
) -> Figure:
    design = model.design
    kind = option("kind of display", kind, ("both", "finite", "super"))
    which = finite_kind(finite)
    require_sources(design)
    names = list(design.row_names)
    has_sigma = kind != "finite" and bool(design.sd_names)
    if kind == "super" and not has_sigma:
        raise AnovaError("This model has only slopes, which have no σ. Use kind='finite'.")
    return display(
        Sources(names, row_sizes(design)[:, 1], design.strata, _units(design, names)),
        sd_axis(model),
        finite=None if kind == "super" else _points(posterior.finite[which]),
        finite_name="s" if which == "marginal" else f"{which} s",
        sigma=_points(posterior.sigma) if has_sigma else None,
        marks=None if marks is None else marks[["reml", "moments"]].astype(float),
        ax=ax,
    )


def require_sources(design: Design) -> None:
    if not design.row_names:
        raise AnovaError(
            f"'{design.formula}' has no source of variation to show. Add a term to the formula, or "
            "see coefficients() for the intercept."
        )


def draw_priors(model: Model, posterior: Posterior, terms: Names, ax: Target) -> Figure:
    design = model.design
    locations = [*(term.name for term in design.covariate_terms), INTERCEPT]
    if terms is None:
        given = [name for name in locations if name in model.prior.named or not design.sd_names]
        # One axes has room for one panel.
        terms = design.sd_names or given[:1] if len(axes_in(ax)) == 1 else design.sd_names + given
    names = chosen_rows(design, terms, [*design.sd_names, *locations])

    def sd(name: str) -> Curves:
        draws = _sigma(design, posterior, [name]).ravel()
        return Curves(name, draws, partial(sd_log_prior, model, posterior, name), sd_axis(model))

    def coefficient(name: str) -> Curves:
        prior, draws = coefficient_prior(model, posterior, name)
        axis = mean_axis(model, "link")
        if name != INTERCEPT:
            axis += f" per unit of {design.term(name).slope_of}"
        elif design.covariate_terms:
            axis += " at the covariates' means"
        bulk = prior.mean + prior.sd * np.array([-3, 3]) if isinstance(prior, Normal) else draws[:1]
        return Curves(name, draws, partial(log_density, prior), axis, bulk)

    sds = [name for name in names if name not in locations]
    coefficients = [coefficient(name) for name in names if name in locations]
    return priors(list(map(sd, sds)), _units(design, sds), coefficients, ax)


def draw_trace(design: Design, posterior: Posterior, terms: Names, ax: Target) -> Figure:
    names, remark = chosen_rows(design, terms, design.sd_names), ""
    room = len(axes_in(ax)) or _MOST_TRACES
    if terms is None and len(names) > room:
        ess = pd.Series(posterior.diagnostics[0][: len(design.row_names)], design.row_names)
        slowest = ess[names].nsmallest(room).index
        remark = f"Shown: the {room} of {len(names)} rows that mixed most slowly."
        names = [name for name in names if name in slowest]
    elif ax is not None and len(names) != room:
        raise AnovaError(f"ax= needs one Axes for each of {listed(names)}; it has {room}.")
    return traces(names, _sigma(design, posterior, names), remark=remark, ax=ax)


def draw_sds(model: Model, table: pd.DataFrame) -> Figure:
    """The SDs of a classical or a likelihood result, with their intervals."""
    points, groups = table[BAR].to_numpy(float), np.zeros(len(table), dtype=np.int64)
    axis = sd_axis(model)
    figure = means(list(table.index), points, None, groups=groups, term="", axis=axis, prob=0.95)
    figure.axes[0].set_xlim(left=0)
    return figure


def draw_profile(table: pd.DataFrame, method: str, ax: Target) -> Figure:
    if table.empty:
        raise AnovaError("This model has no SD to profile. Add a batch, such as (1 | subject).")
    criterion = "REML criterion" if method == "reml" else "deviance"
    return profiles(dict(list(table.groupby("source", sort=False))), criterion=criterion, ax=ax)


def _points(draws: Floats) -> Floats:
    return np.quantile(draws.reshape(-1, draws.shape[-1]), POINTS, axis=0).T


def _sigma(design: Design, posterior: Posterior, names: Sequence[str]) -> Floats:
    return posterior.sigma[..., [design.row_names.index(name) for name in names]]


def _units(design: Design, names: Sequence[str]) -> Floats:
    slopes = {term.name: term.unit for term in design.terms if term.covariates}
    return np.array([slopes.get(name, np.nan) for name in names])


def chosen_rows(design: Design, terms: Names, available: Sequence[str]) -> list[str]:
    """The rows that the user named, under the table's own names; by default, all there are."""
    names = list(available) if terms is None else []
    for name in [terms] if isinstance(terms, str) else terms or ():
        if name == RESIDUAL and design.residual_names:
            names += design.residual_names
            continue
        names.append(name if name in available else design.term(name).name)
        if names[-1] not in available:
            raise unknown("row with an SD called", name, available)
    if not names:
        raise AnovaError("There is no SD to draw. Name a batch, or add one to the formula.")
    return list(dict.fromkeys(names))
