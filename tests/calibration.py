"""Simulation-based calibration of the collapsed sampler: `python -m tests.calibration [N]`.

Each replicate draws every parameter from fixed priors, simulates a response and fits it. If the
sampler is right, the rank of each true sigma and s among its draws is uniform. The simulation uses
dense matrices and shares no code with the package.
"""

import sys
import warnings
from dataclasses import dataclass, field
from itertools import product
from unittest import mock

import numpy as np
import pandas as pd
from scipy import linalg, special, stats

import bayesanova as ba

SD_SCALE = 0.7
RANKS = 50


def _layout():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(product("abc", range(4), "pqr"), columns=["a", "unit", "b"])
    table["g"] = table["a"] + table["unit"].astype(str)
    table["x"] = rng.normal(1, 1, len(table))
    table["z"] = rng.normal(size=12).repeat(3)
    table["w"] = rng.uniform(0.5, 3, len(table))
    table["exposure"] = rng.uniform(1, 5, len(table))
    return table


FULL = _layout()
GAPPY = FULL.drop([1, 8, 12, 13, 30]).reset_index(drop=True)
UNEVEN = FULL.sample(45, replace=True, random_state=2).reset_index(drop=True)
SPARSE = pd.concat([FULL[FULL["b"] == "p"], FULL.iloc[[1, 4, 16, 31]]], ignore_index=True)


@dataclass(frozen=True)
class Scenario:
    """`batches` gives each row's factors, its multiplier if any, and the rows projected off it."""

    formula: str
    table: pd.DataFrame
    batches: dict
    covariates: tuple = ()
    options: dict = field(default_factory=dict)
    correlated: tuple = ()
    trials: int = 1
    structure: str = ""


SPLIT = {
    "a": ("a", None, []),
    "g": ("g", None, ["a"]),
    "b": ("b", None, []),
    "a:b": ("a:b", None, ["a", "b"]),
}
NESTED = {"a": SPLIT["a"], "g": SPLIT["g"]}
SLOPES = {**NESTED, "x|g": ("g", "x", [])}
CENTRED = {**NESTED, "x|g": ("g", "centred", [])}
ANCOVA = {"a": SPLIT["a"], "g": ("g", None, ["a", "z"]), "a:x": ("a", "centred", [])}
CONDITIONS = {**SPLIT, "b|g": ("g:b", None, ["g", "a:b"])}
REPEATS = pd.concat([FULL.drop(4), GAPPY.drop(3)], ignore_index=True)
_SPLIT, _NESTED = "y ~ a * b + (1|g)", "y ~ a + (1|g)"

SCENARIOS = {
    "strata, balanced": Scenario(_SPLIT, FULL, SPLIT),
    "strata, rows missing": Scenario(_SPLIT, GAPPY, SPLIT),
    "sweep, unbalanced with weights": Scenario(_SPLIT, UNEVEN, SPLIT, options={"weights": "w"}),
    "sweep, nearly one row a level": Scenario(_NESTED, SPARSE, NESTED, options={"weights": "w"}),
    "sweep, sigma_by": Scenario(_NESTED, FULL, NESTED, options={"sigma_by": "b"}),
    "sweep, covariates and bare slopes": Scenario(
        "y ~ a * x + I(z) + (1|g)", FULL, ANCOVA, ("x", "z")
    ),
    "sweep, independent slopes": Scenario("y ~ a + x + (x||g)", FULL, SLOPES, ("x",)),
    "sweep, correlated slopes": Scenario(
        "y ~ a + x + (x|g)", FULL, CENTRED, ("x",), {}, ("g", "x|g")
    ),
    "sweep, slopes above slopes": Scenario(
        "y ~ a * x + (x|g)", FULL,
        {**NESTED, "x|g": ("g", "centred", ["a"]), "a:x": ANCOVA["a:x"]},
        ("x",), {}, ("g", "x|g"),
    ),
    "sweep, slopes far from zero": Scenario(
        "y ~ a + x + (x|g)", FULL.assign(x=FULL["x"] + 7), CENTRED, ("x",), {}, ("g", "x|g")
    ),
    "sweep, factor slopes, a cell missing": Scenario("y ~ a * b + (b|g)", REPEATS, CONDITIONS),
    "poisson, factor slopes": Scenario(
        "y ~ a * b + (b|g)", REPEATS, CONDITIONS, options={"family": "poisson"}
    ),
    "binomial, 0/1": Scenario(_SPLIT, UNEVEN, SPLIT, options={"family": "binomial"}),
    "binomial, correlated slopes": Scenario(
        "cbind(y, no) ~ a + x + (x|g)", FULL, CENTRED, ("x",),
        {"family": "binomial"}, ("g", "x|g"), 8
    ),
    "poisson, offset": Scenario(
        f"{_SPLIT} + offset(log(exposure))", GAPPY, SPLIT, options={"family": "poisson"}
    ),
    "negative binomial": Scenario(_NESTED, FULL, NESTED, options={"family": "negative_binomial"}),
    "gamma": Scenario(_NESTED, FULL, NESTED, options={"family": "gamma", "weights": "w"}),
    "ordinal": Scenario("y ~ a + I(x) + (1|g)", FULL, NESTED, ("x",), {"family": "ordinal"}),
    "beta": Scenario(_NESTED, FULL, NESTED, options={"family": "beta", "weights": "w"}),
    "zero-inflated poisson": Scenario(
        "y ~ a + x + (x|g)", FULL, CENTRED, ("x",),
        {"family": "poisson", "zero_inflation": "a + x"}, ("g", "x|g")
    ),
    "zero-inflated negative binomial": Scenario(
        _NESTED, FULL, NESTED, options={"family": "negative_binomial", "zero_inflation": "a"}
    ),
    "student t, sigma_by": Scenario(
        _NESTED, FULL, NESTED, options={"family": "student_t", "sigma_by": "b"}
    ),
}  # fmt: skip


# Each of these costs several times as much as one of the others.
_FIXED = {name: SPLIT[name] for name in ("a", "b", "a:b")}
CORRELATED = {
    "us, with gaps": Scenario("y ~ a * b + us(b|g)", GAPPY, _FIXED, structure="us"),
    "csh, with weights": Scenario(
        "y ~ a * b + csh(b|g)", GAPPY, _FIXED, options={"weights": "w"}, structure="csh"
    ),
    "ar1 beside intercepts": Scenario(f"{_NESTED} + ar1(b|g)", GAPPY, NESTED, structure="ar1"),
    "sp_exp, in a field": Scenario(
        "y ~ a + sp_exp(x, w)", FULL, {"a": SPLIT["a"]}, structure="sp_exp"
    ),
}


def _correlation(kind, table, truth, rng):
    """That of all the rows, with parameters from their prior."""
    if kind == "sp_exp":
        places = table[["x", "w"]].to_numpy()
        apart = np.linalg.norm(places[:, None] - places, axis=2)
        nearest = np.where(places[:, None, 0] > places[:, 0], apart, np.inf).min(axis=1)
        truth["residual_range", 0] = -np.median(nearest[nearest < np.inf]) / np.log(rng.random())
        return np.exp(-apart / truth["residual_range", 0])
    lags = linalg.toeplitz(range(3))
    if kind == "us":
        covariance = stats.invwishart.rvs(4, np.eye(3), random_state=rng)
        matrix = covariance / np.sqrt(np.outer(*[covariance.diagonal()] * 2))
    else:
        matrix = rng.uniform(-1, 1) ** lags if kind == "ar1" else rng.uniform(-0.5, 1) ** (lags > 0)
    for k, value in enumerate(matrix[np.triu_indices(3, 1)][: 3 if kind == "us" else 1]):
        truth["residual_correlation", k] = value
    times, units = _indicators(table, "b"), _indicators(table, "g")
    return times @ matrix @ times.T * (units @ units.T)


def _indicators(table, columns):
    codes = table.groupby(columns.split(":")).ngroup().to_numpy()
    return np.eye(codes.max() + 1)[codes]


def _factor_bar(table, rng):
    """The effects of `(b|g)` at a σ of 1, and the covariance of an intercept and three effects.

    It is a Wishart matrix of 4 df, with each row's part scaled to a mean variance of 1.
    """
    root = rng.normal(size=(3, 4))
    root /= np.sqrt(np.r_[root[0] @ root[0], [(root[1:] ** 2).sum() / 2] * 2])[:, None]
    root = linalg.block_diag(1, linalg.null_space(np.ones((1, 3)))) @ root
    effects = rng.normal(size=(table["g"].nunique(), 4)) @ root.T
    is_seen = pd.crosstab(table["g"], table["b"]).to_numpy() > 0
    return {"g": effects[:, 0], "b|g": effects[:, 1:][is_seen]}, root @ root.T


def simulate(scenario, rng):
    """A table with a response, and the true sigma and s by (kind, row)."""
    table = scenario.table.assign(centred=lambda t: t["x"] - t["x"].mean())
    truth, normals = {}, {}
    eta = np.full(len(table), rng.normal())
    for name in scenario.covariates:
        slope = rng.normal(0, 0.5)
        eta += slope * (table[name] - table[name].mean()).to_numpy()
        truth["s", name] = abs(slope)
    bar, covariance = _factor_bar(table, rng) if "b|g" in scenario.batches else ({}, None)
    for name, (columns, multiplier, coarser) in scenario.batches.items():
        z = _indicators(table, columns)
        normals[name] = bar[name] if name in bar else rng.normal(size=z.shape[1])
        if scenario.correlated[1:] == (name,):
            r = 2 * rng.beta(2, 2) - 1
            normals[name] = r * normals[scenario.correlated[0]] + np.sqrt(1 - r**2) * normals[name]
        truth["sigma", name] = abs(rng.normal(0, SD_SCALE))
        effects = truth["sigma", name] * normals[name]
        eta += z @ effects * (table[multiplier].to_numpy() if multiplier else 1)
        spanned = [table[[c]].to_numpy() if c == "z" else _indicators(table, c) for c in coarser]
        constraints = np.hstack([np.ones((len(table), 1)), *spanned])[z.argmax(axis=0)]
        truth["s", name] = np.sqrt(np.mean((effects @ linalg.null_space(constraints.T)) ** 2))
    if bar:
        weights = np.c_[np.full(3, truth["sigma", "g"]), truth["sigma", "b|g"] * np.eye(3)]
        entries = (weights @ covariance @ weights.T)[np.triu_indices(3)]
        truth |= {("covariance", k): entry for k, entry in enumerate(entries)}
    if "offset" in scenario.formula:
        eta += np.log(table["exposure"].to_numpy())
    table["y"] = y = _respond(scenario, eta, truth, rng)
    # Passing over data that are refused leaves the posterior of the others as it is.
    if terms := scenario.options.get("zero_inflation"):
        table["y"] *= rng.random(len(table)) > _extra_zeros(table, terms, rng)
        if table["y"].all():
            return simulate(scenario, rng)
    if scenario.options.get("family") == "beta" and not 1e-99 < y.min() <= y.max() < 1 - 1e-12:
        return simulate(scenario, rng)
    if scenario.options.get("family") == "ordinal":
        # The prior is that of a table with every category and its median at the middle cut.
        # Choosing among tables by the response alone leaves their posteriors as they are.
        counts = np.bincount(table["y"], minlength=4)
        if not counts.all() or np.abs(counts.cumsum()[:-1] - len(table) / 2).argmin() != 1:
            return simulate(scenario, rng)
    return table.assign(no=scenario.trials - table["y"]), truth


def _extra_zeros(table, terms, rng):
    """Each row's chance, drawn from the default prior."""
    parts = [table[[c]] if c == "x" else _indicators(table, c) for c in terms.split(" + ")]
    columns = linalg.orth(np.hstack(parts) - np.hstack(parts).mean(axis=0)) * np.sqrt(len(table))
    effects = rng.normal(0, 2 / np.sqrt(columns.shape[1]), columns.shape[1])
    return special.expit(rng.normal(0, 1.75) + columns @ effects)


def _respond(scenario, eta, truth, rng):
    table, options = scenario.table, scenario.options
    family = options.get("family", "gaussian")
    weights = table["w"].to_numpy() if "weights" in options else np.ones(len(eta))
    if family == "ordinal":
        below, above = rng.gamma(0.5, 1 / 0.8, 2)
        truth["threshold", 0], truth["threshold", 1] = -below, above
        return np.searchsorted([-below, 0, above], rng.logistic(eta))
    if family == "binomial":
        return rng.binomial(scenario.trials, special.expit(eta))
    if family == "poisson":
        return rng.poisson(np.exp(eta))
    if family == "beta":
        phi = weights * rng.exponential() ** -2
        return rng.beta(phi * special.expit(eta), phi * special.expit(-eta))
    if family in ("gamma", "negative_binomial"):
        shape = weights * rng.exponential() ** -2
        mean = np.maximum(rng.gamma(shape, np.exp(eta) / shape), 1e-300)
        return mean if family == "gamma" else rng.poisson(mean)
    noise = (
        rng.standard_t(2 + rng.gamma(2, 10), len(eta))
        if family == "student_t"
        else rng.normal(size=len(eta))
    )
    if scenario.structure:
        noise = np.linalg.cholesky(_correlation(scenario.structure, table, truth, rng)) @ noise
    by_time = "sigma_by" in options or scenario.structure in ("us", "csh")
    rows = "Residual[" + table["b"] + "]" if by_time else ["Residual"] * len(eta)
    for row in dict.fromkeys(rows):
        inside = np.asarray(rows) == row
        truth["sigma", row] = abs(rng.normal(0, SD_SCALE))
        noise[inside] *= truth["sigma", row]
        truth["s", row] = noise[inside].std(ddof=1)
    return eta + noise / np.sqrt(weights)


# The thresholds are drawn from a fixed prior, so the fit's must not follow the data.
@mock.patch("bayesanova.model.default_priors._MOST_STRETCH", 1.0)
def ranks(scenario, replicates, seed=0, draws=400):
    """Replicates × quantities: each true value's rank among thinned draws, spread over (0, 1)."""
    priors = dict.fromkeys(scenario.batches, ba.HalfNormal(SD_SCALE))
    priors |= {"Intercept": ba.Normal(0, 1)} | dict.fromkeys(scenario.covariates, ba.Normal(0, 0.5))
    if scenario.options.get("family", "gaussian") in ("gaussian", "student_t"):
        priors["Residual"] = ba.HalfNormal(SD_SCALE)
    rng, found = np.random.default_rng(seed), []
    for replicate in range(replicates):
        table, truth = simulate(scenario, rng)
        fit = ba.anova(
            scenario.formula,
            table,
            priors=priors,
            draws=draws,
            chains=1,
            seed=replicate,
            **scenario.options,
        )
        drawn = {"sigma": fit.posterior.sigma, "s": fit.posterior.finite["projected"]}
        drawn |= (
            {"threshold": fit.posterior.extras["threshold"]} if ("threshold", 0) in truth else {}
        )
        if ("covariance", 0) in truth:
            (bar,) = (bar for bar in fit.model.random_effects if bar.has_factors)
            weights = bar.by_condition()[1]
            matrices = weights @ fit._bar_covariances(bar) @ weights.T
            drawn["covariance"] = matrices[None, :, *np.triu_indices(3)]
        for block in fit.model.residual.parameters:
            drawn[block.name] = fit.posterior.stacked([block])
        place = {row: k for k, row in enumerate(fit.design.row_names)}
        thinned = {kind: values[0, :: draws // RANKS] for kind, values in drawn.items()}
        below = {
            (kind, row): (thinned[kind][:, place.get(row, row)] < value).sum()
            for (kind, row), value in truth.items()
        }
        found.append({key: (count + rng.random()) / (RANKS + 1) for key, count in below.items()})
    return pd.DataFrame(found)


def p_value(table):
    """Of uniformity, in location and in spread, with Bonferroni's allowance for the columns."""
    folded = (2 * table - 1).abs()
    tests = [stats.kstest(part[c], "uniform").pvalue for part in (table, folded) for c in table]
    return min(1.0, len(tests) * min(tests))


if __name__ == "__main__":
    warnings.simplefilter("ignore", ba.AnovaWarning)
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print("| Sampler and model | Quantities | Coverage of 90% intervals | p |\n|---|--:|--:|--:|")
    for title, case in (SCENARIOS | CORRELATED).items():
        result = ranks(case, count, seed=1)
        covered = ((result > 0.05) & (result < 0.95)).mean()
        coverage = f"{covered.min():.3f} to {covered.max():.3f}"
        print(f"| {title} | {result.shape[1]} | {coverage} | {p_value(result):.2f} |", flush=True)
