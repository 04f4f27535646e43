"""The posterior beside the classical table and REML, like for like.

The F tests follow the formula's fixed and random roles. The SDs take every batch as random, and
centre its slopes, as the Bayesian model does.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesanova.api.description import stratum_breaks
from bayesanova.api.methods_of_testing import method_of_testing
from bayesanova.api.summary import summary_table
from bayesanova.design.design import Design
from bayesanova.design.factor_slopes import as_independent
from bayesanova.engines.classical.remarks import f_test_notes
from bayesanova.engines.classical.skeleton import Skeleton, skeleton_of
from bayesanova.engines.classical.sphericity import sphericity
from bayesanova.engines.classical.table import Analysis, balanced_reml, moment_variances
from bayesanova.engines.likelihood.fitting import (
    RESIDUAL_STRUCTURES,
    fit_likelihood,
    has_likelihood_fit,
)
from bayesanova.engines.likelihood.remarks import fit_notes
from bayesanova.errors import AnovaError, LimitError, joined, listed
from bayesanova.model.covariance import Independent
from bayesanova.model.model import Model
from bayesanova.notes import Note
from bayesanova.posterior.draws import Posterior
from bayesanova.tables.numbers import intervals, number
from bayesanova.tables.sections import Section

# Relative gaps worth a sentence: between two point estimates, and between one and a median.
_POINT_GAP, _MEDIAN_GAP = 0.05, 0.15
_MOST_QUOTED = 3


def differences(model: Model, table: pd.DataFrame) -> Iterator[Note]:
    """`table` is the cross-check. Nobody reports a fixed row's REML SD, so few notes concern it."""
    method = "REML" if model.family.is_gaussian else "the Laplace fit"
    random = table.drop(index=[term.name for term in model.design.fixed_terms])
    yield from _boundaries(random, method)
    if not model.design.is_balanced or model.design.weights is not None:
        yield from _moments_against_reml(random[random["reml"] > 0])
    if len(rows := _outside_interval(table)):
        approximation = "" if model.family.is_gaussian else ", or Laplace's method is poor here"
        yield Note(
            "prior-conflict",
            f"The posterior median and {method} differ for {_pairs(rows, 'sigma', 'reml')}, and "
            "the latter lies outside the 95% interval. Either the prior pulls against the data, or "
            f"the SD is all but zero{approximation}. check() says how far each row leans on its "
            "prior.",
        )


def agreement(table: pd.DataFrame) -> list[str]:
    """The verdict, if the likelihood and the posterior agree."""
    fitted = table[table["reml"] > 0]
    if (
        not len(fitted)
        or not fitted["reml"].between(fitted["sigma_low"], fitted["sigma_high"]).all()
    ):
        return []
    but_zeros = "above zero " * bool((table["reml"] == 0).any())
    return [f"The methods agree: each likelihood SD {but_zeros}lies within sigma's interval."]


def _boundaries(table: pd.DataFrame, method: str) -> Iterator[Note]:
    zero = table[(table["reml"] == 0) | (table["reml"].isna() & (table["moments"] < 0))]
    if len(zero):
        bounds = ", ".join(map(number, zero["sigma_high"].iloc[:_MOST_QUOTED]))
        bounds += " and so on" * (len(zero) > _MOST_QUOTED)
        who = method if zero["reml"].notna().any() else "the method of moments"
        yield Note(
            "boundary-estimate",
            f"For {listed(zero.index)}, {who} finds no variance, but the data allow a sigma of up "
            f"to {bounds}. Report that bound rather than zero.",
        )


def _moments_against_reml(table: pd.DataFrame) -> Iterator[Note]:
    gap = (table["moments"].clip(lower=0) - table["reml"]).abs()
    if len(apart := table[gap > _POINT_GAP * table["reml"]]):
        yield Note(
            "imbalance",
            f"Moments and REML differ for {_pairs(apart, 'moments', 'reml')}, because the rows are "
            "not balanced and orthogonal. Prefer REML.",
        )


def _outside_interval(table: pd.DataFrame) -> pd.DataFrame:
    table = table[table["reml"] > 0]
    is_apart = (table["sigma"] / table["reml"] - 1).abs() > _MEDIAN_GAP
    return table[is_apart & ~table["reml"].between(table["sigma_low"], table["sigma_high"])]


def _pairs(rows: pd.DataFrame, first: str, second: str) -> str:
    """Such as "'block' (16.2 against 14.6)"; the names alone if there are many."""
    if len(rows) > _MOST_QUOTED:
        return listed(rows.index)
    gaps = (
        f"'{name}' ({number(a)} against {number(b)})"
        for name, a, b in zip(rows.index, rows[first], rows[second], strict=True)
    )
    return joined(list(gaps))


# Each part is left out if an estimate from the design's sizes says that it would take longer.
_SECONDS = 5.0


@dataclass
class _Parts:
    """The frequentist columns as they are filled in, each by row name, and what is left out."""

    model: Model
    columns: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)

    def leave_out(self, text: str) -> None:
        self.notes.append(Note("left-out", text))


def cross_check(model: Model, posterior: Posterior) -> pd.DataFrame:
    """What `Fit.cross_check` returns. Its sentences are in `attrs["notes"]`."""
    design = model.design
    summary = summary_table(model, posterior, "marginal", 0.95)
    parts = _Parts(model, {"df": summary["df"].to_dict()})
    skeleton = _add_df(parts)
    if not has_likelihood_fit(model.family) or not model.residual.is_among(RESIDUAL_STRUCTURES):
        parts.notes.append(_no_counterpart(model))
    elif _is_classical(model):
        _add_gaussian(parts, skeleton)
    else:
        _add_likelihood(parts)
        _add_likelihood_tests(parts)

    def column(name: str, absent: Any = math.nan) -> list[Any]:
        return [parts.columns.get(name, {}).get(row, absent) for row in design.row_names]

    columns = {name: column(name) for name in ("df", "ms", "F", "p")}
    if parts.columns.get("p_gg"):
        columns["p_gg"] = column("p_gg")
    columns["error_term"] = column("error_term", None)
    for name in ("moments", "reml"):
        variances = np.array(column(name), dtype=float)
        columns[name] = (np.sign(variances) * np.sqrt(np.abs(variances))).tolist()
    columns |= {name: summary[name].tolist() for name in ("sigma", "sigma_low", "sigma_high", "s")}
    columns["s_marginal"] = summary["s_marginal"].tolist()
    table = pd.DataFrame(columns, summary.index)
    table.attrs["notes"] = (*parts.notes, *differences(model, table))
    return table


def cross_check_sections(model: Model, table: pd.DataFrame) -> list[Section]:
    """The cross-check as it is printed, without the columns that have nothing to show."""
    design = model.design
    shown = table.loc[:, :"reml"].copy()
    sigma = table[["sigma", "sigma_low", "sigma_high"]].to_numpy()
    shown["sigma"] = [text or None for text in intervals(sigma.tolist())]
    shown["s"] = table["s"]
    # Slopes and effects can differ in scale by orders of magnitude, so each has its own digits.
    if any(term.covariates for term in design.terms):
        for name in shown.columns.intersection(["moments", "reml", "s"]):
            shown[name] = [number(value) or None for value in shown[name]]
    shown = shown.dropna(axis="columns", how="all")
    lines = []
    if _is_classical(model) and table[["F", "moments", "reml"]].notna().any(axis=None):
        lines.append(
            "F tests are Type II. The moments and reml columns are SDs with every batch random, "
            "to compare with sigma."
            + " p_gg is corrected for non-sphericity, for repeated measures." * ("p_gg" in table)
            + " A minus sign marks a negative variance." * bool((table["moments"] < 0).any())
        )
    elif table[["F", "reml"]].notna().any(axis=None):
        shown = shown.drop(columns="error_term", errors="ignore")
        if model.family.is_gaussian:
            lines.append(
                "F tests are Kenward and Roger's, of Type II. The reml column has SDs with every "
                "batch random, to compare with sigma."
            )
        else:
            shown = shown.rename(columns={"reml": "laplace"})
            lines.append(
                "F is the Type II Wald χ² over its df, and p is as in mixed_model(). The laplace "
                "column has maximum-likelihood SDs with every batch random, to compare with sigma."
            )
    notes = table.attrs["notes"]
    lines += agreement(table)
    return [Section("Cross-check", lines, shown, notes, stratum_breaks(design))]


def _is_classical(model: Model) -> bool:
    """Whether mean squares apply: the residuals are normal, independent and of one variance."""
    return model.family.is_gaussian and model.residual.is_among([Independent])


def _add_df(parts: _Parts) -> Skeleton | None:
    """The classical df, which are the Bayesian table's unless terms are confounded."""
    design = parts.model.design
    is_confounded = 1 + sum(term.df for term in design.terms) != design.n - design.residual_df
    if not (is_confounded or _is_classical(parts.model)):
        return None
    try:
        skeleton = skeleton_of(design, seconds=_SECONDS)
    except LimitError:
        own_df = " The df are each term's own, before any confounding." * is_confounded
        parts.leave_out(
            "The classical table is left out, because this design is so large and unbalanced that "
            f"it would be slow; classical_anova() waits longer.{own_df}"
        )
        return None
    parts.columns["df"] |= zip(skeleton.names[:-1], skeleton.df[:-1].astype(int), strict=True)
    return skeleton


def _add_gaussian(parts: _Parts, skeleton: Skeleton | None) -> None:
    design = parts.model.design
    if skeleton is None:
        return _add_likelihood(parts)
    analysis = Analysis(skeleton)
    parts.columns |= analysis.table()[["ms", "F", "p", "error_term"]].to_dict()
    corrected = sphericity(analysis)
    parts.columns["p_gg"] = corrected.table["p_gg"].to_dict()
    parts.notes += [*f_test_notes(analysis), *corrected.reversals]
    batches = tuple(m for m, term in enumerate(design.terms) if term.is_batch)
    all_random, y = replace(skeleton, random=batches), design.less_offset
    try:
        if design.centred is not design:
            all_random = replace(skeleton_of(design.centred, seconds=_SECONDS), random=batches)
        parts.columns["moments"] = _like_sigma(design, moment_variances(all_random, y))
    except LimitError:
        parts.leave_out("The moment estimates are left out, because they would be slow.")
    return _add_likelihood(parts, all_random)


def _like_sigma(design: Design, variances: dict[str, float]) -> dict[str, float]:
    """Mean squares know only independent batches, whose variances differ from a bar's."""
    for bar in {term.bar for term in design.factor_slopes}:
        terms = [term for term in design.batches if term.bar == bar]
        own = np.linalg.solve(as_independent(terms), [variances[term.name] for term in terms])
        variances = variances | {term.name: float(x) for term, x in zip(terms, own, strict=True)}
    return variances


def _add_likelihood(parts: _Parts, all_random: Skeleton | None = None) -> None:
    """The variances with every batch random, by REML or by Laplace's method."""
    design = parts.model.design
    name = "REML" if parts.model.family.is_gaussian else "The Laplace fit"
    try:
        solution = fit_likelihood(Model(design.centred), all_random=True, budget=_SECONDS)
    except LimitError:
        if all_random and (variances := balanced_reml(all_random, design.less_offset)):
            parts.columns["reml"] = _like_sigma(design, variances)
        else:
            parts.leave_out(
                f"{name} is left out, because its dense block is so large that it would be slow; "
                "mixed_model() waits longer."
            )
    except AnovaError as error:
        parts.leave_out(f"{name} is left out. {error}")
    else:
        parts.columns["reml"] = dict(solution.variances)
        parts.notes += [note for note in fit_notes(solution) if note.serious]


def _add_likelihood_tests(parts: _Parts) -> None:
    from bayesanova.engines.likelihood.term_tests import TermTests

    design, is_gaussian = parts.model.design, parts.model.family.is_gaussian
    name = "Kenward-Roger" if is_gaussian else "Wald"
    if all(term.random for term in design.terms):
        return
    try:
        solution = fit_likelihood(parts.model, budget=_SECONDS)
        tests = (
            TermTests(solution, 2).table(method_of_testing(parts.model, None)).dropna(subset="p")
        )
    except LimitError:
        parts.leave_out(f"The {name} tests are left out, because they would be slow.")
    except AnovaError as error:
        parts.leave_out(f"The {name} tests are left out. {error}")
    else:
        parts.columns["F"] = (
            tests["F"] if "F" in tests else tests["chisq"] / tests["df"]
        ).to_dict()
        parts.columns["p"] = tests["p"].to_dict()
        parts.columns["error_term"] = dict.fromkeys(tests.index, name)
        parts.notes += [n for n in fit_notes(solution) if n.serious and n not in parts.notes]


def _no_counterpart(model: Model) -> Note:
    has_fit = has_likelihood_fit(model.family)
    what = model.residual.written if has_fit else f"the {model.family.name} family"
    return Note(
        "no-counterpart",
        f"There is no classical table or likelihood fit here for {what}, so only the df and the "
        f"posterior are shown. The nearest is {model.family.nearest}.",
    )
