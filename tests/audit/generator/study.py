"""A generated study: its layout, its true values, and data simulated from them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import NamedTuple
from zlib import crc32

import numpy as np
import pandas as pd
from numpy.polynomial.hermite_e import hermegauss

import bayesanova as ba

ANALYSES = {"Bayesian": ba.anova, "Likelihood": ba.mixed_model, "Classical": ba.classical_anova}
SIZES = ("tiny", "small", "moderate")
_NODES, _WEIGHTS = hermegauss(40)


class Unsuited(Exception):
    """An entry cannot be added to the study as it stands."""


def needs(condition):
    if not condition:
        raise Unsuited


def stream(*keys):
    """Random numbers that depend on these words and numbers alone."""
    return np.random.default_rng([crc32(str(key).encode()) for key in keys])


def crossed(**levels):
    """Every combination of some factors. A number n stands for n labels, as in 'block00'."""
    labels = [[f"{name}{k:02}" for k in range(count)] for name, count in levels.items()]
    return pd.DataFrame(list(product(*labels)), columns=list(levels))


def codes(table, *columns):
    return table.groupby(list(columns)).ngroup().to_numpy()


def place(table, factor):
    """The number in each row's label."""
    return table[factor].str[len(factor) :].astype(int).to_numpy()


class Batch(NamedTuple):
    """A random row of the table.

    Each level of `group` has some independent standard normal values. `loadings(table)` says, by
    a name for each of those, how much of it a row takes when the batch's SD is 1. Batches of one
    group are correlated if they use the same name.
    """

    row: str
    group: tuple
    loadings: Callable = lambda table: {"level": 1.0}


class Sample(NamedTuple):
    """One replicate. `eta` and each batch's `effects` have a true value for each row of `data`."""

    data: pd.DataFrame
    eta: np.ndarray
    effects: dict


@dataclass
class Study:
    """The entries of the generator's axes fill this in, one after another.

    The fixed factors are `a`, `b` and `c`. A covariate is `x` in the user's units, and `z` once
    standardised. The fixed part of the linear predictor is `level + cells + slopes z + bend z²`,
    where `cells` and `slopes` have an axis for each factor.
    """

    name: str
    rng: np.random.Generator
    traits: dict = field(default_factory=dict)
    analyses: tuple = tuple(ANALYSES)
    table: pd.DataFrame | None = None
    # What the user writes.
    response: str = "y"
    fixed: list = field(default_factory=list)
    others: list = field(default_factory=list)
    options: dict = field(default_factory=dict)
    # What is true.
    family: object = None
    factors: dict = field(default_factory=dict)
    level: float = 0.0
    cells: np.ndarray | float = 0.0
    slopes: np.ndarray | float = 0.0
    bend: float = 0.0
    batches: list = field(default_factory=list)
    # By row of the table; a batch of slopes is per unit of z.
    sigmas: dict = field(default_factory=dict)
    # The `correlation` or the `range` of a covariance term.
    residual_parameters: dict = field(default_factory=dict)
    # The size of an ordinary effect on the scale of the link, and the residual SD if there is one.
    unit: float = 1.0
    x_origin: float = 0.0
    x_unit: float = 1.0
    # Functions of a table: each row's residual SD in units, the residuals' correlations, the
    # offset, and the chance of an extra zero.
    noise: Callable = lambda table: 1.0
    correlations: Callable | None = None
    offset: Callable = lambda table: 0.0
    extra_zeros: Callable = lambda table: 0.0
    # Takes a generator and the data, and says which rows are observed.
    observed: Callable | None = None

    def __str__(self):
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"{self.name}: {self.formula}{options}; {len(self.table)} rows"

    @property
    def formula(self):
        return f"{self.response} ~ {' + '.join([*self.fixed, *self.others]) or '1'}"

    @property
    def has_covariate(self):
        return "I(x)" in self.fixed

    def count(self, tiny, small, moderate):
        """A number from the range, ends included, that goes with the study's size."""
        low, high = (tiny, small, moderate)[SIZES.index(self.traits["size"])]
        return int(self.rng.integers(low, high + 1))

    def leave_out(self, analysis):
        self.analyses = tuple(name for name in self.analyses if name != analysis)

    def fixed_part(self, table):
        cell = tuple(place(table, factor) for factor in self.factors)
        z = table["z"].to_numpy() if self.has_covariate else np.zeros(len(table))
        cells, slopes = (self.by_cell(values)[cell] for values in (self.cells, self.slopes))
        return self.level + cells + slopes * z + self.bend * z**2

    def by_cell(self, values):
        return np.broadcast_to(values, tuple(self.factors.values()))

    def random_sd(self, table):
        """For each row, the SD of all its random effects together."""
        loadings = {}
        for batch in self.batches:
            for name, loading in batch.loadings(table).items():
                key = batch.group, name
                loadings[key] = loadings.get(key, 0) + self.sigmas[batch.row] * loading
        return np.sqrt(sum((np.square(each) for each in loadings.values()), np.zeros(len(table))))

    def population_mean(self, table):
        """For each row, the mean response of all units like it, at an offset of zero."""
        eta = self.fixed_part(table)[:, None] + self.random_sd(table)[:, None] * _NODES
        mean = np.average(self.family.mean(eta), axis=1, weights=_WEIGHTS)
        return mean * (1 - self.extra_zeros(table))

    def residuals(self, rng):
        """Normal noise for each row, with its SD and correlations."""
        noise = rng.normal(size=len(self.table))
        noise = noise if self.correlations is None else self._root @ noise
        return self.unit * self.noise(self.table) * noise

    @cached_property
    def _root(self):
        return np.linalg.cholesky(self.correlations(self.table))

    def respond(self, rng, eta):
        """A response for each row of the layout."""
        y = self.family.draw(rng, eta, self)
        return y * (rng.random(len(y)) >= self.extra_zeros(self.table))

    def simulate(self, replicate=0):
        rng, table, normals, effects = stream(self.name, replicate), self.table, {}, {}
        for batch in self.batches:
            level, total = codes(table, *batch.group), 0
            for name, loading in batch.loadings(table).items():
                own = normals.setdefault((batch.group, name), rng.normal(size=level.max() + 1))
                total = total + loading * own[level]
            effects[batch.row] = self.sigmas[batch.row] * total
        eta = self.fixed_part(table) + self.offset(table) + sum(effects.values())
        data = table.assign(y=self.respond(rng, eta))
        kept = np.ones(len(data), bool) if self.observed is None else self.observed(rng, data)
        return Sample(data[kept], eta[kept], {row: each[kept] for row, each in effects.items()})

    def fit(self, analysis, data, seed=0, **options):
        options = self.options | ({"seed": seed} if analysis == "Bayesian" else {}) | options
        return ANALYSES[analysis](self.formula, data, **options)
