"""Whether a posterior can be trusted: its sensitivity to the prior, and its convergence."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesanova.arrays import Floats
from bayesanova.checks.replicates import finding
from bayesanova.checks.rewriting import Call
from bayesanova.design.terms import INTERCEPT
from bayesanova.errors import listed
from bayesanova.model.model import Model, check_priors
from bayesanova.model.priors import (
    AnyPrior,
    HalfCauchy,
    HalfStudentT,
    Normal,
    PooledHalfCauchy,
    Prior,
    as_half_t,
)
from bayesanova.notes import Note
from bayesanova.posterior.draws import Posterior
from bayesanova.tables.numbers import number

_SHRINK = 0.95
_LEANS = 0.75
# A posterior median with less prior mass than this above it shows a prior that is too tight.
_CONFLICT = 0.01


def sd_log_prior(model: Model, posterior: Posterior, name: str, sd: Floats) -> Floats:
    """The log prior density of a row's SD, up to a constant; a pooled scale is at its median."""
    prior = model.prior.sds[name]
    if isinstance(prior, PooledHalfCauchy):
        pooled = np.median(posterior.extras["pooled_scale"]) / model.design.term(name).unit
        prior = HalfCauchy(float(pooled))
    return log_density(prior, sd)


def log_density(prior: AnyPrior, values: Floats) -> Floats:
    """Up to a constant."""
    if isinstance(prior, Normal):
        return -(((values - prior.mean) / prior.sd) ** 2) / 2
    if (form := as_half_t(prior)) is None:
        import pymc as pm

        return np.asarray(pm.logp(prior, values).eval(mode="FAST_COMPILE"))
    nu, scale, upper = form
    square = (values / scale) ** 2
    density = -square / 2 if nu == np.inf else -(nu + 1) / 2 * np.log1p(square / nu)
    return np.where(values <= upper, density, -np.inf)


def coefficient_prior(model: Model, posterior: Posterior, name: str) -> tuple[AnyPrior, Floats]:
    """The prior and the draws of a slope per unit, or of the intercept at the covariates' means."""
    design, prior = model.design, model.prior
    slopes = posterior.coefficients[..., design.slope_places]
    if name == INTERCEPT:
        return prior.intercept, (posterior.coefficients[..., 0] + slopes @ prior.means).ravel()
    k = design.covariate_terms.index(design.term(name))
    own = prior.slopes[k]
    if isinstance(own, Normal):
        # The default priors are on uncorrelated combinations of the covariates.
        parts = [(w, p) for w, p in zip(prior.basis[k], prior.normals[1:], strict=True) if w]
        own = Normal(sum(w * p.mean for w, p in parts), math.hypot(*(w * p.sd for w, p in parts)))
    return own, slopes[..., k].ravel()


def prior_sensitivity(
    call: Call, model: Model, posterior: Posterior
) -> tuple[pd.DataFrame, list[Note]]:
    """For each row, how closely σ and s follow the prior's scale, and any findings.

    At 0 the data decide, and at 1 a prior twice as wide would double the estimate.
    """
    design = model.design
    table = pd.DataFrame(np.nan, list(design.row_names), ["sigma_on_prior", "s_on_prior"])
    troubles: list[tuple[str, str, Prior | None]] = []
    for m, name in enumerate(design.row_names):
        if name not in model.prior.sds:
            continue
        draws = [posterior.sigma[..., m].ravel(), posterior.finite["marginal"][..., m].ravel()]
        median = float(np.median(draws[0]))
        grid = median * np.geomspace(1e-6, 1e6, 2001)
        points = np.concatenate([draws[0] / _SHRINK, draws[0], grid])
        densities = sd_log_prior(model, posterior, name, points)
        tighter, own, on_grid = np.split(densities, [len(draws[0]), 2 * len(draws[0])])
        table.iloc[m] = leans = [_elasticity(values, tighter, own) for values in draws]
        mass = np.exp(on_grid - on_grid.max()) * grid
        if mass[grid > median].sum() < _CONFLICT * mass.sum():
            text = (
                f"The data pull the SD of '{name}' to {number(median)}, far into its prior's tail."
            )
            troubles.append((text, name, HalfStudentT(3, float(f"{3 * median:.2g}"))))
        elif leans[1] > _LEANS:
            text = f"The size of '{name}' is set by its prior more than by the data."
            troubles.append((text, name, None))
    for name, share, distance in _slopes(model, posterior):
        table.loc[name, "s_on_prior"] = min(share, 1.0)
        if share > _LEANS or distance > 3:
            text = f"The slope of '{name}' is held by its prior more than by the data."
            troubles.append((text, name, None))
    return table, [_finding(call, *trouble) for trouble in troubles]


def _elasticity(values: Floats, tighter: Floats, own: Floats) -> float:
    """d E[log value] / d log scale, by reweighting the draws to a slightly tighter prior."""
    usable = np.isfinite(tighter) & np.isfinite(own)
    if not usable.any():
        return 1.0
    logs = np.log(np.maximum(values, np.finfo(float).tiny))
    log_weights = tighter[usable] - own[usable]
    shift = np.average(logs[usable], weights=np.exp(log_weights - log_weights.max())) - logs.mean()
    return float(np.clip(shift / np.log(_SHRINK), 0, 1))


def _slopes(model: Model, posterior: Posterior) -> Iterator[tuple[str, float, float]]:
    """Each slope's posterior variance over its prior's, and their distance in prior SDs."""
    design = model.design
    places = design.slope_places
    if places:
        slopes = posterior.coefficients[..., places].reshape(-1, len(places))
        draws = np.linalg.solve(model.prior.basis, slopes.T)
        for term, prior, g in zip(design.covariate_terms, model.prior.slopes, draws, strict=True):
            if isinstance(prior, Normal):
                yield term.name, g.var() / prior.sd**2, abs(g.mean() - prior.mean) / prior.sd


def _finding(call: Call, trouble: str, name: str, wider: Prior | None) -> Note:
    """The remedy is the default prior, or if that was used a `wider` one, if any would help."""
    chosen = check_priors(call.design, call.priors)
    if name in chosen:
        shared = not isinstance(call.priors, Mapping) or isinstance(chosen[name], PooledHalfCauchy)
        others = {
            k: p for k, p in chosen.items() if k != name and not (shared and p == chosen[name])
        }
        remedy = f"Use {replace(call, priors=others)}, which gives it the default prior."
    elif wider is not None:
        remedy = f"Use {replace(call, priors=chosen | {name: wider})}."
    else:
        remedy = "The data say little about it, so report the prior with it."
    return finding("prior", f"{trouble} {remedy}")


# The sampler aims far higher than these, which mark where the numbers stop being usable.
_WORST_RHAT = 1.05
_LEAST_ESS = 100
_MOST_DIVERGENT = 0.01


def convergence(call: Call, posterior: Posterior) -> tuple[pd.DataFrame, list[Note]]:
    """ESS and R-hat of each row's σ, or of its s if it has none, and any findings."""
    design = call.design
    ess, rhat = (values[: len(design.row_names)] for values in posterior.diagnostics)
    table = pd.DataFrame({"ess": ess, "rhat": rhat}, list(design.row_names))
    findings = []
    if (poor := ~((rhat <= _WORST_RHAT) & (ess >= _LEAST_ESS))).any():
        worst = table[poor].fillna({"ess": 0, "rhat": np.inf})
        longer = replace(call, arguments={"draws": 4 * posterior.sigma.shape[1]})
        text = (
            f"The chains have not converged for {listed(worst.index)}: R-hat is up to "
            f"{worst['rhat'].max():.2f} and ESS down to {worst['ess'].min():.0f}. "
            f"Use {longer if posterior.hit_cap else call}."
        )
        findings.append(finding("convergence", text))
    if posterior.divergences > _MOST_DIVERGENT * posterior.sigma[..., 0].size:
        text = (
            f"NUTS diverged in {posterior.divergences:,} draws, so part of the posterior may be "
            f"missing. Use {call}, whose sampler cannot diverge under bayesanova's own priors."
        )
        findings.append(finding("divergences", text))
    return table, findings
