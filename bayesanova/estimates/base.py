"""What posterior draws and a likelihood solution both offer to the tables built on them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesanova import limits
from bayesanova.arguments import option
from bayesanova.arrays import Bools, Floats
from bayesanova.design.design import Design
from bayesanova.design.nesting import Nesting
from bayesanova.design.new_rows import NewRows
from bayesanova.errors import listed
from bayesanova.estimates.averages import Means
from bayesanova.estimates.combinations import LinearFunctions, Sparse
from bayesanova.estimates.comparisons import Comparisons
from bayesanova.estimates.grid import Grid, Names, Settings, reference_grid
from bayesanova.estimates.scales import untransform
from bayesanova.model.model import Model
from bayesanova.notes import Note, warn


def row_residuals(
    model: Model, kind: str, eta: Floats, sd: Floats, params: Floats, rng: np.random.Generator
) -> Floats:
    """One kind of residual for the complete rows, at point estimates of the parameters."""
    kind = option("kind of residual", kind, ("response", "model", "pearson", "quantile"))
    family, size = model.family, model.design.size
    observed, mean = family.per_trial(model.design.observed.values, size), family.mean(eta, params)
    undo = untransform(model)
    if kind == "response" and undo is not None:
        return np.asarray(undo(observed) - undo(mean))
    if kind in ("response", "model"):
        return np.asarray(observed - mean)
    pearson: Floats = (observed - mean) / family.noise_sd(eta, size, sd, params)
    if kind == "pearson" or family.is_gaussian:
        return pearson
    y = model.design.observed.values
    below = family.cdf(eta, y, size, sd, params)
    if not family.is_continuous:
        # Dunn and Smyth's randomised residual: uniform over the step that the count occupies.
        before = np.where(y > 0, family.cdf(eta, np.maximum(y - 1, 0), size, sd, params), 0)
        below = before + rng.random(len(y)) * (below - before)
    return np.asarray(special.ndtri(np.clip(below, 1e-15, 1 - 1e-15)))


class ParameterDraw(NamedTuple):
    """One value of each row's linear predictor and residual SD, and of the family's parameters.

    correlation: the values of the residual structure's parameters.
    """

    eta: Floats
    sd: Floats
    params: Floats
    correlation: Sequence[Floats] = ()


class Estimates(ABC):
    """Summaries of linear combinations. Tables have `estimate, low, high` and a plain index.

    centred: whether the coefficients multiply the Bayesian model's columns or the likelihood's;
             see `Term.expansion`.
    points:  how many a table of population means may have before its covariates are thinned.
    """

    model: Model
    seed: int
    centred: bool
    points: int
    most_lettered_pairs = limits.CONTRASTS

    @property
    def design(self) -> Design:
        return self.model.design

    @cached_property
    def nesting(self) -> Nesting:
        return Nesting(self.design)

    def about(self, factors: Collection[str]) -> "Estimates":
        """The estimates for a question that keeps these factors, and averages over the rest."""
        return self

    def on_grid(self, term: Names, by: Names, at: Settings) -> tuple["Estimates", Grid]:
        """A question's reference grid, and the estimates that answer it."""
        grid = reference_grid(self.nesting, term, by, at)
        return self.about([name for name in grid.cells.codes if name not in grid.numbers]), grid

    def rng(self, purpose: str) -> np.random.Generator:
        """A fresh stream that depends only on the fit's seed and on what it is for."""
        return np.random.default_rng([self.seed, *purpose.encode()])

    @property
    @abstractmethod
    def eta(self) -> Floats:
        """The point estimate of each complete row's linear predictor, offset included."""

    @property
    @abstractmethod
    def noise(self) -> tuple[Floats, Floats]:
        """Point estimates of each complete row's residual SD, and of the family's parameters."""

    @property
    def residual_values(self) -> Sequence[Floats]:
        """Point estimates of the residual structure's parameters."""
        return ()

    @abstractmethod
    def states(self, rng: np.random.Generator, count: int) -> Iterator[ParameterDraw]:
        """Draws of the parameters, given the data."""

    @abstractmethod
    def point_estimates(self, rows: LinearFunctions) -> Floats:
        """The combinations at one estimate of the coefficients, whether estimable or not."""

    @abstractmethod
    def summarise(self, rows: Means, prob: float) -> pd.DataFrame:
        """The combinations themselves."""

    def summarise_coefficients(self, rows: LinearFunctions, prob: float) -> pd.DataFrame:
        """As `summarise`, for the intercept and slopes."""
        return self.summarise(rows, prob)

    def summarise_levels(self, rows: LinearFunctions, prob: float) -> pd.DataFrame:
        """As `summarise`, for the effects of a random batch."""
        return self.summarise(rows, prob)

    @abstractmethod
    def spread(self, rows: Means, pairs: Sparse, prob: float) -> tuple[Floats, Floats]:
        """The SE of each difference, and half the width of its interval; NaN if it has none."""

    @abstractmethod
    def compare(self, rows: Means, comparisons: Comparisons, prob: float) -> pd.DataFrame:
        """Contrasts of the combinations."""

    @abstractmethod
    def observe(self, rows: LinearFunctions, new: NewRows, prob: float) -> pd.DataFrame:
        """A new observation for each combination, as a proportion if it is binomial."""

    @abstractmethod
    def gap_notes(self, rows: LinearFunctions, table: pd.DataFrame) -> list[Note]:
        """What became of the rows of a labelled table that rest on cells without data."""

    @abstractmethod
    def differ(self, rows: Means, pairs: Comparisons, prob: float) -> Bools:
        """Which of all the pairs within families have an interval that excludes zero."""

    def default_adjustment(self, grid: Grid) -> str | None:
        """A method for comparing these means, where the usual one would not hold its level."""
        return None

    def pools(self, factors: Collection[str]) -> bool:
        """Whether a posterior pools these factors' levels, so that they need no adjustment."""
        return False

    def pooling_notes(self, factors: Collection[str] = ()) -> Iterator[Note]:
        """For a posterior, whether a table over these factors is pooled."""
        yield from ()

    def residuals(self, kind: str) -> Floats:
        """Residuals of the complete rows; see `Result.residuals`."""
        found = row_residuals(self.model, kind, self.eta, *self.noise, self.rng("residuals"))
        if self.design.repeated is None or kind.casefold() != "quantile":
            return found
        # Each row's quantile given its unit's earlier rows, which makes them independent.
        return self.model.residual.whiten(found, np.sqrt(self.design.size), self.residual_values)

    def simulate(self, count: int) -> Floats:
        """Data sets × complete rows, like `design.observed.values`, each from its own draw."""
        rng, family = self.rng("simulate"), self.model.family
        # A data set sums over every level, so sparse ones are pooled as in any average.
        states = self.about(()).states(rng, count)
        simulated = np.empty((count, self.design.n))
        for row, state in zip(simulated, states, strict=True):
            if state.correlation:
                row[:] = state.eta + self.model.residual.simulate(
                    rng, 1, state.sd, state.correlation
                )
            else:
                row[:] = family.draw(rng, state.eta, self.design.size, state.sd, state.params)
        return simulated


def with_notes(table: pd.DataFrame, notes: Iterable[Note]) -> pd.DataFrame:
    """A finished table: its notes are in its `attrs`, and the serious ones have been raised."""
    table.attrs["notes"] = (*notes, *table.attrs.get("notes", ()))
    warn(table.attrs["notes"])
    return table


def not_estimable(table: pd.DataFrame, empty: list[str], remedy: str) -> list[Note]:
    """Why some rows of a labelled table are missing. `empty` names the terms that lack cells."""
    missing = table["estimate"].isna().to_numpy()
    if not missing.any():
        return []
    cause = f"{listed(empty)} has cells without data" if empty else "terms are confounded"
    text = (
        f"{listed(labels_of(table, missing))} cannot be estimated, because {cause}. Ask for "
        f"cell means, fix the other factors with at=, or {remedy}."
    )
    return [Note("not-estimable", text, serious=True)]


def labels_of(table: pd.DataFrame, chosen: Bools) -> list[str]:
    """Some rows of a table, as a note names them."""
    labels = table.index[chosen].tolist()
    return [", ".join(label) if isinstance(label, tuple) else label for label in labels]
