"""`compare`: several fits of one response, side by side."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from bayesanova.api.mixed_model import MixedModel
from bayesanova.design.refusals import require_same_response
from bayesanova.engines.likelihood.fitting import (
    fit_likelihood,
    is_nested,
    refit_from,
    same_fixed_part,
)
from bayesanova.errors import AnovaError, listed
from bayesanova.notes import Note, warn
from bayesanova.tables.frame import tabular

if TYPE_CHECKING:
    from bayesanova.api.fit import Fit

_ROUNDING = 1e-6


@tabular
def compare(results: Mapping[str, Fit] | Mapping[str, MixedModel]) -> pd.DataFrame:
    """Compare Bayesian fits by PSIS-LOO, or mixed models by AIC, BIC and likelihood ratio.

    Mixed models come smallest first, with `parameters, loglik, aic, bic, chisq, df, p, against`.
    Each is tested against the largest model that is nested in it, and has no p if none is. They
    are refitted by ML if their fixed parts differ. Remarks are in `attrs["notes"]`.

    >>> import bayesanova as ba
    >>> oats = ba.datasets.load("oats")
    >>> small = ba.mixed_model("yield ~ nitrogen + (1 | block / variety)", oats)
    >>> large = ba.mixed_model("yield ~ nitrogen + variety + (1 | block / variety)", oats)
    >>> print(ba.compare({"small": small, "large": large}).loc["large", "p"].round(3))
    0.21
    """
    if not isinstance(results, Mapping) or len(results) < 2:
        raise AnovaError(
            "compare takes a dict of two or more fits, as in {'a': first, 'b': second}."
        )
    models = {name: fit for name, fit in results.items() if isinstance(fit, MixedModel)}
    if len(models) < len(results):
        return _by_loo(results)
    table = _by_likelihood(models)
    warn(table.attrs["notes"])
    return table


def _by_loo(results: Mapping[str, Any]) -> pd.DataFrame:
    from bayesanova.api.fit import Fit
    from bayesanova.posterior.loo import compare_fits

    if others := [name for name, fit in results.items() if not isinstance(fit, Fit)]:
        raise AnovaError(
            "compare takes fits that all come from ba.anova, or all from ba.mixed_model, which "
            f"also fits models with no random term. Refit {listed(others)}."
        )
    return compare_fits({name: (fit.model, fit.posterior) for name, fit in results.items()})


def _by_likelihood(given: Mapping[str, MixedModel]) -> pd.DataFrame:
    require_same_response({name: fit.design for name, fit in given.items()})
    models, notes = _on_one_criterion(given)
    names = sorted(models, key=lambda name: models[name].solution.parameters)
    rows, against = [], {}
    for name in names:
        fit = models[name]
        nested = [
            other
            for other in names
            if models[other].solution.parameters < fit.solution.parameters
            and is_nested(models[other].solution, fit.solution)
        ]
        for other in nested:
            if models[other].criterion < fit.criterion - _ROUNDING:
                models[name] = fit = MixedModel(refit_from(fit.solution, models[other].solution))
        row = {"parameters": fit.solution.parameters, "loglik": fit.loglik}
        row |= {"aic": fit.aic, "bic": fit.bic}
        if nested:
            against[name] = small = max(
                nested, key=lambda other: (models[other].solution.parameters, models[other].loglik)
            )
            chisq = max(models[small].criterion - fit.criterion, 0.0)
            df = fit.solution.parameters - models[small].solution.parameters
            row |= {"chisq": chisq, "df": df, "p": float(chdtrc(df, chisq))}
        rows.append(row)
    columns = ["parameters", "loglik", "aic", "bic", "chisq", "df", "p"]
    table = pd.DataFrame(rows, index=pd.Index(names, name="model"), columns=columns)
    table["against"] = [against.get(name, np.nan) for name in names]
    table.attrs["notes"] = (*notes, *_test_notes(models, names, against))
    return table


def _on_one_criterion(
    models: Mapping[str, MixedModel],
) -> tuple[dict[str, MixedModel], list[Note]]:
    first = next(iter(models.values())).solution
    by_reml = [name for name, fit in models.items() if fit.method == "reml"]
    alike = all(same_fixed_part(first, fit.solution) for fit in models.values())
    if not by_reml or (alike and len(by_reml) == len(models)):
        return dict(models), []
    refitted = {name: MixedModel(fit_likelihood(models[name].model, "ml")) for name in by_reml}
    note = Note(
        "refitted-by-ml",
        f"ML refits of {listed(by_reml)} are shown: a REML criterion can be compared only "
        "with another that has the same fixed terms.",
    )
    return {**models, **refitted}, [note]


def _test_notes(
    models: Mapping[str, MixedModel], names: list[str], against: Mapping[str, str]
) -> Iterator[Note]:
    if alone := [name for name in names[1:] if name not in against]:
        yield Note(
            "not-nested",
            f"No smaller model here is nested in {listed(alone)}, so there is no likelihood-ratio "
            "test. Go by AIC or BIC.",
        )
    wider = [
        name
        for name, small in against.items()
        if len(models[name].solution.random) > len(models[small].solution.random)
    ]
    if wider:
        yield Note(
            "boundary-test",
            f"The test of {listed(wider)} asks whether a variance is zero, the edge of its range, "
            "so its p is too large: about twice the true one for a single variance.",
        )
    if richer := [
        name for name, small in against.items() if _has_more_kinds(models[name], models[small])
    ]:
        yield Note(
            "boundary-test",
            f"The test of {listed(richer)} asks whether there is any overdispersion or any extra "
            "zero. None is the edge of the range, so its p is too large: about twice the true one.",
        )
    if sparse := [name for name, fit in models.items() if fit.solution.is_bias_reduced]:
        yield Note(
            "sparse-levels",
            f"Many fixed effects of {listed(sparse)} rest on few observations each, so these p "
            "values can be far too small. Go by the larger model's tests(), which allow for that.",
            serious=True,
        )
    if lost := [name for name, fit in models.items() if not fit.solution.converged]:
        yield Note(
            "likelihood-not-converged",
            f"The fit of {listed(lost)} did not converge, so the comparison may be wrong.",
            serious=True,
        )


def _has_more_kinds(large: MixedModel, small: MixedModel) -> bool:
    return len(large.model.family.blocks) > len(small.model.family.blocks)
