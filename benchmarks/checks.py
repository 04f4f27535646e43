"""How often `check()` raises a finding: on data from the fitted model, and on data with a fault."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

import bayesanova as ba
from benchmarks.table import Row, Workload, verdict

_REPLICATES = 200
_MOST_ALARMS = 0.10
_NESTED = "y ~ treat + time + (1 | patch)"
_BOTH = ("anova", "mixed_model")

# Each is a bundled table, a formula for the response y, the column that y copies, and options.
_MODELS: list[tuple[str, str, str, dict[str, str], tuple[str, ...]]] = [
    ("oats", "y ~ variety * nitrogen + (1 | block / variety)", "yield", {}, _BOTH),
    ("warpbreaks", "y ~ wool * tension", "breaks", {}, ("anova", "classical_anova")),
    ("pastes", "y ~ (1 | batch / cask)", "strength", {}, _BOTH),
    ("sleep", "y ~ days + (days | subject)", "reaction", {}, _BOTH),
    ("warpbreaks", "y ~ wool * tension", "breaks", {"sigma_by": "tension"}, ("anova",)),
    (
        "penicillin",
        "y ~ (1 | plate) + (1 | sample)",
        "diameter",
        {"family": "student_t"},
        ("anova",),
    ),
    ("warpbreaks", "y ~ wool * tension", "breaks", {"family": "gamma"}, ("anova",)),
    ("warpbreaks", "y ~ wool * tension", "breaks", {"family": "negative_binomial"}, ("anova",)),
    ("cbpp", "cbind(y, size - y) ~ period + (1 | herd)", "cases", {"family": "binomial"}, _BOTH),
    ("ticks", "y ~ year + I(height) + (1 | location)", "infested", {"family": "binomial"}, _BOTH),
    ("ticks", "y ~ year + (1 | brood)", "ticks", {"family": "poisson"}, _BOTH),
    ("ticks", "y ~ year + (1 | brood) + (1 | chick)", "ticks", {"family": "poisson"}, _BOTH),
]

# Each makes a response from a generator and a linear predictor of 16 patches × 5 times.
type Fault = Callable[[np.random.Generator, Any], Any]
_FAULTS: list[tuple[str, str, Fault]] = [
    (
        "one treatment's SD tripled",
        "gaussian",
        lambda rng, eta: rng.normal(eta, np.where(np.arange(16) < 4, 3, 1)[:, None]),
    ),
    ("t errors on 2 df", "gaussian", lambda rng, eta: eta + rng.standard_t(2, eta.shape)),
    ("log-normal response", "gaussian", lambda rng, eta: np.exp(rng.normal(eta))),
    ("a random walk in time", "gaussian", lambda rng, eta: eta + rng.normal(0 * eta).cumsum(1)),
    (
        "negative binomial counts, θ = 3",
        "poisson",
        lambda rng, eta: rng.poisson(rng.gamma(3, np.exp(1.5 + eta) / 3)),
    ),
    (
        "15% extra zeros",
        "poisson",
        lambda rng, eta: rng.poisson(np.exp(1.5 + eta)) * (rng.random(eta.shape) > 0.15),
    ),
]


def _table(name: str, response: str) -> pd.DataFrame:
    data = ba.datasets.load(name)
    if name == "cbpp":
        data["size"] = data["cases"] + data["healthy"]
    if name == "ticks":
        data["infested"] = data["ticks"].clip(upper=1)
    return data.assign(y=data[response])


def _fit(analysis: str, formula: str, data: pd.DataFrame, seed: int, **options: str) -> Any:
    with warnings.catch_warnings(action="ignore", category=ba.AnovaWarning):
        seeded = {"seed": seed} if analysis == "anova" else {}
        return getattr(ba, analysis)(formula, data, **options, **seeded)


def _rate(results: Iterator[Any]) -> tuple[float, str]:
    """The share of the results with any finding, and the count of each kind."""
    found = [{finding.code.removeprefix("check-") for finding in r.check()} for r in results]
    kinds = Counter(code for codes in found for code in codes).most_common()
    counts = ", ".join(f"{code} {count}" for code, count in kinds)
    return float(np.mean([bool(codes) for codes in found])), f"{len(found)} data sets: {counts}"


def false_alarms(quick: bool) -> Iterator[Row]:
    for name, formula, response, options, analyses in _MODELS[: 1 if quick else None]:
        data = _table(name, response)
        for analysis in analyses:
            simulated = _fit(analysis, formula, data, 0, **options).simulate(
                20 if quick else _REPLICATES
            )
            rate, counts = _rate(
                _fit(analysis, formula, data.assign(y=y), seed, **options)
                for seed, y in simulated.items()
            )
            label = ", ".join([f"{analysis} on {name}", f"`{formula}`", *options.values()])
            met = "" if quick else verdict(rate <= _MOST_ALARMS)
            yield Row(label, counts, "", f"{rate:.1%}", f"≤ {_MOST_ALARMS:.0%}", met)


def detection(quick: bool) -> Iterator[Row]:
    patch, time = np.divmod(np.arange(80), 5)
    layout = pd.DataFrame({"treat": patch // 4, "patch": patch, "time": time})
    rng = np.random.default_rng(0)
    for label, family, fault in _FAULTS[: 1 if quick else None]:
        etas = rng.normal(0.3 * (np.arange(16) // 4), 0.4, (5 if quick else _REPLICATES, 16))
        tables = (layout.assign(y=fault(rng, np.tile(eta, (5, 1)).T).ravel()) for eta in etas)
        rate, counts = _rate(_fit("mixed_model", _NESTED, t, 0, family=family) for t in tables)
        yield Row(f"check() with {label}", counts, "", f"{rate:.0%}", "", "")


WORKLOADS: dict[str, Workload] = {"check-alarms": false_alarms, "check-power": detection}
