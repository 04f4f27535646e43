"""What follows a fit, each call timed against the fit or half a second, whichever is more."""

import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

import bayesanova as ba
from benchmarks.data import insteval, oats
from benchmarks.posteriors import INSTEVAL, OATS
from benchmarks.table import Row, Workload, duration, verdict

_ALLOWANCE = 0.5


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    with warnings.catch_warnings(action="ignore", category=ba.AnovaWarning):
        start = time.perf_counter()
        return call(), time.perf_counter() - start


def _calls(
    result: Any, data: pd.DataFrame, fixed: str, random: str
) -> dict[str, Callable[[], Any]]:
    calls = {
        "means": lambda: result.means(fixed),
        "contrasts": lambda: result.contrasts(fixed),
        "coefficients": result.coefficients,
        "effects": lambda: result.effects(random),
        "fitted": result.fitted,
        "residuals": result.residuals,
        "predict": lambda: result.predict(data),
        "predict, a new observation": lambda: result.predict(data, observation=True),
        "check": result.check,
    }
    return calls | (
        {"shares": result.shares, "icc": result.icc} if isinstance(result, ba.Fit) else {}
    )


def _rows(name: str, formula: str, data: pd.DataFrame, fixed: str, random: str) -> Iterator[Row]:
    analyses: dict[str, Callable[[], Any]] = {
        "anova": lambda: ba.anova(formula, data, seed=1, progress=False),
        "mixed_model": lambda: ba.mixed_model(formula, data),
    }
    for analysis, fit in analyses.items():
        # A first round pays for the imports. The second has a fresh result, with nothing cached.
        for _ in range(2):
            result, fitting = _timed(fit)
            calls = _calls(result, data, fixed, random)
            times = {label: _timed(call)[1] for label, call in calls.items()}
        most = max(fitting, _ALLOWANCE)
        for label, seconds in times.items():
            cells = (
                f"{label} of {analysis}, {name}",
                duration(seconds),
                f"fit: {duration(fitting)}",
            )
            yield Row(*cells, "", f"≤ {duration(most)}", verdict(seconds <= most))


def after_the_fit(quick: bool) -> Iterator[Row]:
    yield from _rows("oats", OATS.formula, oats(), "nitrogen", "block")
    if not quick:
        yield from _rows("InstEval", INSTEVAL, insteval(), "service", "s")


WORKLOADS: dict[str, Workload] = {"estimates": after_the_fit}
