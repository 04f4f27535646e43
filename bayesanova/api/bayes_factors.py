"""`bayes_factors`: the table of JASP's Bayesian ANOVA."""

import math
from collections.abc import Iterator, Sequence
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesanova.api.preparation import prepare, response_notes
from bayesanova.arguments import whole_number
from bayesanova.design.design import Design
from bayesanova.design.refusals import require_residual_variation
from bayesanova.engines.evidence.columns import Scales, terms_by_order
from bayesanova.engines.evidence.models import (
    against_null,
    log_bayes_factors,
    marginal_models,
    matched,
)
from bayesanova.errors import AnovaError, listed
from bayesanova.linalg.threads import blas_threads_for
from bayesanova.model.model import Model
from bayesanova.notes import Note, warn
from bayesanova.tables.frame import tabular


@tabular
def bayes_factors(
    formula: str,
    data: Any,
    *,
    r_fixed: float = 0.5,
    r_random: float = 1,
    r_covariate: float = math.sqrt(2) / 4,
    models: bool = False,
    seed: int | None = None,
    random: Sequence[str] | None = None,
    frequencies: str | None = None,
    untreated: object = None,
    sheet: str | int | None = None,
    missing: Sequence[str] | None = None,
) -> pd.DataFrame:
    """`bf`, its relative `error` and `log10_bf`, under the priors of Rouder and others (2012).

    A row is a fixed term's inclusion Bayes factor over matched models. With `models=True` it is a
    model that respects marginality, against the one with the random terms alone. Each `r` is the
    scale of a Cauchy prior, in residual SDs. Without a `seed`, every run gives the same numbers.

    >>> import bayesanova as ba
    >>> oats = ba.datasets.load("oats")
    >>> table = ba.bayes_factors("yield ~ variety * nitrogen + (1 | block / variety)", oats)
    >>> print(table.loc["variety:nitrogen", "bf"].round(1))
    0.1
    """
    given = {"r_fixed": r_fixed, "r_random": r_random, "r_covariate": r_covariate}
    scales = Scales(*(_scale(name, value) for name, value in given.items()))
    seed = 0 if seed is None else whole_number("seed", seed, 0)
    design = prepare(
        formula,
        data,
        random=random,
        frequencies=frequencies,
        untreated=untreated,
        sheet=sheet,
        missing=missing,
    )
    _require_supported(design)
    terms = terms_by_order(design)
    names, included = [term.name for term in terms], marginal_models(terms)
    require_residual_variation(design)
    with blas_threads_for():
        ratios = against_null(included) if models else matched(included)
        logs, errors = log_bayes_factors(design, scales, included, ratios, seed)
    if models:
        names = [" + ".join(compress(names, model)) for model in included[1:]]
    with np.errstate(over="ignore"):
        columns = {"bf": np.exp(logs), "error": errors, "log10_bf": logs / math.log(10)}
    table = pd.DataFrame(columns, pd.Index(names, name="model" if models else "source"))
    notes = (*response_notes(Model(design), "bayes_factors"), *_doubts(table))
    warn(notes)
    table.attrs["notes"] = (*design.notes, *notes, _meaning(design, scales, models))
    return table


def _scale(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 1e-3 <= float(value) <= 1e3:
        raise AnovaError(f"{name} must lie between 0.001 and 1000, such as 0.5; it is {value!r}.")
    return float(value)


def _require_supported(design: Design) -> None:
    design.observed  # noqa: B018
    if all(term.random for term in design.terms):
        raise AnovaError(
            "Bayes factors weigh fixed terms, and the formula has none. anova() estimates the "
            "variances of random ones."
        )
    if slopes := [term.name for term in design.terms if term.random and term.covariates]:
        raise AnovaError(
            f"The default Bayes factors have no prior for random slopes such as {listed(slopes)}. "
            "Make the covariate a factor, as in C(x) + (1 | id) + (1 | id:x), or use anova()."
        )
    if design.repeated is not None:
        raise AnovaError(
            "The default Bayes factors take the residuals as independent. Replace the covariance "
            "term by (1 | id), or use anova()."
        )
    if correlated := [term.name for term in design.terms if term.correlated]:
        raise AnovaError(
            f"The default Bayes factors have no prior for correlations of {listed(correlated)}. "
            "Write independent batches, as in (1 | id) + (1 | id:a)."
        )


def _doubts(table: pd.DataFrame) -> Iterator[Note]:
    if len(rough := table.index[table["error"] > 0.01]):
        text = (
            f"The error is above 1% for {listed(rough)}, because some terms are nearly confounded "
            "or the design is large. Report only the digits that the error allows."
        )
        yield Note("bayes-factor-error", text, serious=table["error"].max() > 0.1)
    if len(huge := table.index[table["log10_bf"].abs() > 308]):
        text = f"For {listed(huge)}, bf is past the range of a number. Read log10_bf instead."
        yield Note("bayes-factor-range", text)


def _meaning(design: Design, scales: Scales, models: bool) -> Note:
    has_random = bool(design.random_terms)
    null = "the random terms" if has_random else "the mean"
    what = "each term, over the models that differ in it alone"
    used = [f"{scales.fixed:g} for fixed factors"] * any(
        not (term.random or term.covariates) for term in design.terms
    )
    used += [f"{scales.random:g} for random terms"] * has_random
    used += [f"{scales.covariate:.3g} for slopes"] * bool(design.covariates)
    return Note(
        "bayes-factor",
        f"bf is the evidence for {f'each model against {null} alone' if models else what}; below "
        f"1 it is evidence against. The prior's r is {', '.join(used)}.",
    )
