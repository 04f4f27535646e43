"""Sentences on where the cross-check's estimates part, and why."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from bayesanova.errors import joined, listed
from bayesanova.notes import Note
from bayesanova.tables.numbers import number

if TYPE_CHECKING:
    from bayesanova.results.bayesian.fit import Fit

# Relative gaps worth a sentence: between two point estimates, and between one and a median.
_POINT_GAP, _MEDIAN_GAP = 0.05, 0.15
_FEW_DF = 8
_LEVEL = 0.05
_MOST_QUOTED = 3


def differences(fit: Fit, table: pd.DataFrame) -> Iterator[Note]:
    """`table` is the cross-check. Each SD on which the methods part gets its likeliest cause."""
    method = "REML" if fit.design.family.is_gaussian else "the Laplace fit"
    known = table[table["reml"].notna()]
    notes = [
        *_boundaries(table, method),
        *_moments_against_reml(fit, known),
        *_posterior_against_reml(fit, known[known["reml"] > 0], method),
    ]
    yield from notes
    if len(known) and not notes:
        moments = f", and the moment estimates within {_POINT_GAP:.0%}"
        yield Note(
            "methods-agree",
            f"The methods agree: each sigma is within {_MEDIAN_GAP:.0%} of the SD from {method}"
            f"{moments * bool(known['moments'].notna().all())}.",
        )
    yield from _tests_against_s(fit, table)


def _boundaries(table: pd.DataFrame, method: str) -> Iterator[Note]:
    zero = table[(table["reml"] == 0) | (table["reml"].isna() & (table["moments"] < 0))]
    if len(zero):
        bounds = ", ".join(map(number, zero["sigma_high"].iloc[:_MOST_QUOTED]))
        bounds += " and so on" * (len(zero) > _MOST_QUOTED)
        who = method if zero["reml"].notna().any() else "the method of moments"
        yield Note(
            "boundary-estimate",
            f"For {listed(zero.index)}, {who} finds no variance: a boundary estimate, made when "
            "levels differ no more than the rows below them predict. It does not show that there "
            f"is none: the posterior allows a sigma of up to {bounds}."
            + " A negative moments SD stands for a negative variance."
            * bool((table["moments"] < 0).any()),
        )


def _moments_against_reml(fit: Fit, table: pd.DataFrame) -> Iterator[Note]:
    design = fit.design
    gap = (table["moments"].clip(lower=0) - table["reml"]).abs()
    apart = table[(gap > _POINT_GAP * table["reml"]) & (table["reml"] > 0)]
    if not len(apart):
        return
    if design.is_balanced and design.weights is None and (table["reml"] == 0).any():
        code = "pooled-strata"
        cause = "holding one variance at zero, REML pools its row with others; moments do not"
    else:
        code = "imbalance"
        cause = (
            "the rows are not balanced and orthogonal, so the mean squares leave some information "
            "unused. Prefer REML"
        )
    yield Note(code, f"Moments and REML differ for {_pairs(apart, 'moments', 'reml')}: {cause}.")


def _posterior_against_reml(fit: Fit, table: pd.DataFrame, method: str) -> Iterator[Note]:
    apart = table[(table["sigma"] / table["reml"] - 1).abs() > _MEDIAN_GAP]
    is_outside = (apart["reml"] < apart["sigma_low"]) | (apart["reml"] > apart["sigma_high"])
    opening = f"The posterior median and {method} differ for"
    if len(rows := apart[is_outside]):
        approximation = (
            "" if fit.design.family.is_gaussian else ", or Laplace's method is poor here"
        )
        yield Note(
            "prior-conflict",
            f"{opening} {_pairs(rows, 'sigma', 'reml')}, and the latter lies outside the 95% "
            f"interval. Either the prior pulls against the data, or the SD is all but zero"
            f"{approximation}. check() says how far each row leans on its prior.",
        )
    inside = apart[~is_outside]
    if len(rows := inside[inside["df"] < _FEW_DF]):
        yield Note(
            "few-df",
            f"{opening} {_pairs(rows, 'sigma', 'reml')}. With so few levels the likelihood has a "
            "long upper tail: its peak is a poor summary, and the prior shapes the median. Go by "
            "the interval, or by s for the levels at hand.",
        )
    if len(rows := inside[inside["df"] >= _FEW_DF]):
        yield Note(
            "weak-variance",
            f"{opening} {_pairs(rows, 'sigma', 'reml')}, within the interval. The data determine "
            "such an SD only loosely beside the variation around it, so the likelihood is lopsided "
            "and the prior has a say.",
        )


def _tests_against_s(fit: Fit, table: pd.DataFrame) -> Iterator[Note]:
    rows = table[table.index.isin(fit.marginal_rows) & (table["p"] < _LEVEL)]
    rows = rows[(rows["s"] / rows["s_marginal"] - 1).abs() > _MEDIAN_GAP]
    if len(rows):
        yield Note(
            "marginal-test",
            f"s and the marginal s differ for {_pairs(rows, 's', 's_marginal')}. The F test "
            "averages over the fixed interactions, as the marginal s does; s does not.",
        )


def _pairs(rows: pd.DataFrame, first: str, second: str) -> str:
    """Such as "'block' (16.2 against 14.6)"; the names alone if there are many."""
    if len(rows) > _MOST_QUOTED:
        return listed(rows.index)
    gaps = (
        f"'{name}' ({number(a)} against {number(b)})"
        for name, a, b in zip(rows.index, rows[first], rows[second], strict=True)
    )
    return joined(list(gaps))
