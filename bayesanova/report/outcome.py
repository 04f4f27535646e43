"""The results paragraph: the fit's own numbers in sentences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from bayesanova.design.design import Design
from bayesanova.report.methods import joined
from bayesanova.tables.numbers import interval, number, p_statement

_MOST_SOURCES = 5
_MOST_MEANS = 3


@dataclass(frozen=True)
class Tables:
    """What the fit's methods returned. `cross_check` and `findings` are None if they failed.

    marginal: the rows of the marginal summary that differ from `summary`'s.
    means:    by factor, on the response scale.
    extras:   `estimate, low, high` of the correlations and the family's shape, by name.
    """

    summary: pd.DataFrame
    marginal: pd.DataFrame
    shares: pd.DataFrame
    coefficients: pd.DataFrame
    means: Mapping[str, pd.DataFrame]
    extras: pd.DataFrame
    cross_check: pd.DataFrame | None
    findings: Sequence[str] | None


def results(design: Design, tables: Tables, mean: str, link: str) -> str:
    """What was found. `mean` and `link` name the response on its own scale and on the model's."""
    by_share = tables.shares["estimate"].sort_values(ascending=False, kind="stable").index
    factors = [name for name in by_share if name in tables.means][:_MOST_MEANS]
    sentences = [
        *_sources(design, tables, list(by_share), link),
        *_slopes(design, tables, link),
        *(f"The {name} was {_estimate(row)}." for name, row in tables.extras.iterrows()),
        *(_range_of(name, tables.means[name].dropna(), mean) for name in factors),
        _tests(design, tables.cross_check, list(by_share)),
        _checks(tables.findings),
    ]
    return " ".join(filter(None, sentences))


def _estimate(row: pd.Series, column: str = "") -> str:
    if column:
        return interval(row[column], row[f"{column}_low"], row[f"{column}_high"])
    return interval(row["estimate"], row["low"], row["high"])


def _sources(design: Design, tables: Tables, by_share: list[str], link: str) -> list[str]:
    summary = tables.summary
    batches = {term.name: term for term in design.batches}
    ranked = [name for name in by_share if name in batches]

    def described(name: str) -> str:
        row, share = summary.loc[name], tables.shares.loc[name, "estimate"]
        figures = [f"s = {_estimate(row, 's')}"]
        if name in tables.marginal.index:
            figures.append(f"marginal s = {_estimate(tables.marginal.loc[name], 's')}")
        if batches[name].random:
            figures.append(f"σ = {_estimate(row, 'sigma')}")
        per = ":".join(covariate.name for covariate in batches[name].covariates)
        units = f" per unit of {per}" * bool(per)
        percent = "under 1%" if share < 0.005 else f"{share:.0%}"
        return f"{name} ({', '.join(figures)}{units}; {percent} of the variance)"

    named = [described(name) for name in ranked[:_MOST_SOURCES]]
    rest = ranked[_MOST_SOURCES:]
    scale = "" if design.family.has_residual else f" on the scale of the {link}"
    sentences = []
    if len(named) == 1:
        sentences.append(f"We estimated the variation{scale} due to {named[0]}.")
    elif named:
        sentences.append(
            f"Among the batches, the largest source of variation{scale} was {named[0]}, followed "
            f"by {joined(named[1:])}."
        )
    if rest:
        most = max(tables.shares.loc[rest[0], "estimate"], 0.01)
        subject = rest[0] if len(rest) == 1 else f"Each of the other {len(rest)} batches"
        sentences.append(f"{subject} accounted for about {most:.0%} or less.")
    residuals = [_estimate(summary.loc[name], "sigma") for name in design.residual_names]
    if design.sigma_by is not None:
        labels = design.sigma_by.labels
        residuals = [f"{sd} for {level}" for sd, level in zip(residuals, labels, strict=True)]
    if residuals:
        kind = "standard deviation" if design.family.is_gaussian else "scale"
        at_weight = " at weight 1" * (design.weights is not None)
        sentences.append(f"The residual {kind}{at_weight} was {joined(residuals)}.")
    return sentences


def _slopes(design: Design, tables: Tables, link: str) -> list[str]:
    slopes = [
        f"{_estimate(tables.coefficients.loc[term.name])} per unit of {term.name}"
        for term in design.covariate_terms
    ]
    return [f"The {link} changed by {joined(slopes)}."] if slopes else []


def _range_of(name: str, table: pd.DataFrame, mean: str) -> str:
    if len(table) < 2:
        return ""
    ends = table["estimate"].idxmin(), table["estimate"].idxmax()
    low, high = (f"{_estimate(table.loc[level])} for {name} {level}" for level in ends)
    if len(table) == 2:
        return f"The estimated {mean} was {low} and {high}."
    return f"The estimated {mean} ranged from {low} to {high}."


def _tests(design: Design, table: pd.DataFrame | None, by_share: list[str]) -> str:
    if table is None:
        return ""
    fixed = {term.name for term in design.terms if not term.random}
    tested = table.dropna(subset=["F", "p"])
    names = [name for name in by_share if name in fixed and name in tested.index]
    tests = [
        f"F = {number(row['F'])} for {name} against {row['error_term']} ({p_statement(row['p'])})"
        for name, row in tested.loc[names[:_MOST_SOURCES]].iterrows()
    ]
    return f"The classical analysis of variance gave {joined(tests)}." if tests else ""


def _checks(findings: Sequence[str] | None) -> str:
    if findings is None:
        return ""
    if not findings:
        return "Posterior predictive checks found no discrepancy between the model and the data."
    count = "one point" if len(findings) == 1 else f"{len(findings)} points"
    return f"Checks of the fit raised {count}, set out under Checks in this report."
