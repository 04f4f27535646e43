"""The true value of each thing that a result estimates, worked out apart from the product."""

from itertools import combinations

import numpy as np
import pandas as pd

from tests.audit.generator.study import crossed


def _grid(study, covariates):
    grid = crossed(**study.factors) if study.factors else pd.DataFrame(index=[0])
    return grid.merge(pd.DataFrame({"z": covariates}), how="cross")


def _averaged(values, grid, factors):
    """The other factors' levels count equally."""
    return pd.Series(values).groupby([grid[name] for name in factors] or np.zeros(len(grid))).mean()


def mean_covariate(study, data):
    return data["z"].mean() if study.has_covariate else 0.0


def link_means(study, data, factors):
    """The means that default contrasts compare, in the order of the factors' labels."""
    grid = _grid(study, [mean_covariate(study, data)])
    whole = study.fixed_part(grid) + np.log1p(-study.extra_zeros(grid))
    return _averaged(whole, grid, factors).to_numpy()


def response_means(study, data, factors):
    """Under a link they are the population's, and for log(y) they are geometric."""
    if study.family.link is None:
        return study.family.mean(link_means(study, data, factors))
    grid = _grid(study, data["z"].to_numpy() if study.has_covariate else [0.0])
    return _averaged(study.population_mean(grid), grid, factors).to_numpy()


def pairs(means):
    """Along the last axis, in the order of `contrasts`."""
    first, second = np.transpose(list(combinations(range(means.shape[-1]), 2)))
    return means[..., first] - means[..., second]


def slopes(study, data):
    """For each cell, per unit of x, at its mean."""
    tangents = study.by_cell(study.slopes) + 2 * study.bend * mean_covariate(study, data)
    return tangents / study.x_unit


def effects(study, term):
    """A fixed row's effects, which sum to zero along each of its factors."""
    if term == "x^2":
        return np.array(study.bend)
    parts = term.split(":")
    values = study.by_cell(study.slopes if "x" in parts else study.cells)
    for axis, factor in enumerate(study.factors):
        mean = values.mean(axis, keepdims=True)
        values = values - mean if factor in parts else mean
    return np.where(np.abs(values) < 1e-9 * study.unit, 0, values)


def fixed_rows(study):
    return [term.replace("I(", "").replace(")", "") for term in study.fixed]


def null_rows(study):
    """Those with no effect, and no row with one beneath them."""
    real = [
        set(row.replace("^", ":").split(":"))
        for row in fixed_rows(study)
        if effects(study, row).any()
    ]
    # Extra zeros that differ make the means differ.
    real += [{study.options.get("zero_inflation")}]
    return [
        row
        for row in fixed_rows(study)
        if not any(set(row.replace("^", ":").split(":")) <= parts for parts in real)
    ]


def finite_sd(study, row):
    df = np.prod([study.factors[factor] - 1 for factor in row.split(":")])
    return np.sqrt(np.sum(effects(study, row) ** 2) / df)


def sigmas(study):
    """By row, in the user's units."""
    return {
        row: sd / study.x_unit if row.startswith("x|") else sd for row, sd in study.sigmas.items()
    }
