"""Residuals that are correlated within units: the structures that a formula can name."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from numpy.random import Generator

from bayesanova.arrays import Bools, Floats, Ints, correlation_matrices
from bayesanova.design.design import Design
from bayesanova.design.repeated import Stack
from bayesanova.model import vine
from bayesanova.model.covariance import Heteroscedastic, Independent, ResidualStructure
from bayesanova.model.parameters import ParameterBlock

RESIDUAL_CORRELATION, RESIDUAL_RANGE = "residual_correlation", "residual_range"
# Neighbours are close if they are under this share of the typical distance apart.
_CLOSE = 0.25


class Correlated(ResidualStructure):
    """C has a block for each unit, and units with one pattern of times share a factorisation.

    There is one block of `parameters`, whose `value` lies within `bounds`. `times` holds codes of
    the times along its last axis, as a `Stack` does.

    The value's prior is that of a `raw` variable between 0 and 1, which is Beta(b, b) for each b
    of `raw_shapes`. Methods that take `xp` work on PyTensor's tensors too, if given its module.
    """

    bounds = (-1.0, 1.0)

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        assert design.repeated is not None
        self.repeated, self.written = design.repeated, design.repeated.written
        self.stacks, self.distances = self.repeated.stacks, self.repeated.distances

    @abstractmethod
    def correlations(self, times: Ints, value: Any, xp: Any = np) -> Any:
        """The correlation matrix of each pattern."""

    @abstractmethod
    def drawn_correlations(self, times: Ints, draws: Floats) -> Floats:
        """`correlations` for each of some draws of the value, along a new first axis."""

    @abstractmethod
    def from_raw(self, raw: Any, xp: Any = np) -> Any:
        """The value."""

    @abstractmethod
    def to_raw(self, draws: Floats) -> Floats:
        """The inverse of `from_raw`, for any number of draws."""

    @property
    def raw_shapes(self) -> Any:
        return 1.0

    @property
    def prior_on(self) -> str:
        return f"{'each' if self.parameters[0].dims else 'the'} residual correlation"

    @property
    def prior_in_words(self) -> str:
        """The distribution of what `prior_on` names."""
        return f"Uniform({self.bounds[0]:.3g}, 1)"

    @abstractmethod
    def derivatives(self, times: Ints, value: Any) -> Floats:
        """Those of `correlations`, with each entry of the value along a new first axis."""

    @abstractmethod
    def start(self, residuals: Floats) -> Any:
        """A rough value well inside its bounds, from residuals of variance one."""

    def factors(self, values: Sequence[Floats]) -> list[Floats]:
        """For each stack, the lower Cholesky factors of its patterns."""
        return [np.linalg.cholesky(self.correlations(s.times, values[0])) for s in self.stacks]

    def whiten(self, residuals: Floats, sd: Any, values: Sequence[Floats] = ()) -> Floats:
        inverses = [np.linalg.inv(factor) for factor in self.factors(values)]
        return self.times_blocks(inverses, residuals * np.sqrt(self.weights) / sd)

    def colour(self, white: Floats, sd: Any, values: Sequence[Floats]) -> Floats:
        """DLz, which undoes `whiten`."""
        return np.asarray(
            self.times_blocks(self.factors(values), white) * sd / np.sqrt(self.weights)
        )

    def log_determinant(self, sd: Any, values: Sequence[Floats] = ()) -> float:
        total = np.log(sd**2 / self.weights).sum()
        for stack, factor in zip(self.stacks, self.factors(values), strict=True):
            own = np.log(np.diagonal(factor, axis1=1, axis2=2)).sum(axis=1)
            total += 2 * own @ np.bincount(stack.pattern)
        return float(total)

    def simulate(self, rng: Generator, count: int, sd: Any, values: Sequence[Floats] = ()) -> Any:
        return self.colour(rng.standard_normal((count, len(self.weights))), sd, values)

    def times_blocks(self, blocks: Sequence[Floats], vectors: Floats) -> Floats:
        """A matrix with a block for each pattern of each stack, times vectors on the last axis."""
        columns = vectors.reshape(-1, vectors.shape[-1]).T
        product = np.empty(columns.shape)
        for stack, block in zip(self.stacks, blocks, strict=True):
            product[stack.rows] = by_pattern(stack, block, columns[stack.rows])
        return product.T.reshape(vectors.shape)

    @cached_property
    def neighbours(self) -> tuple[Ints, Ints, Floats]:
        """Each row that follows others in its unit, the nearest of those, and their distance."""
        later = np.concatenate([stack.rows[:, 1:].ravel() for stack in self.stacks])
        earlier = np.concatenate([self._nearest_before(stack).ravel() for stack in self.stacks])
        places = self.repeated.coordinates[self.repeated.time.codes]
        return later, earlier, np.linalg.norm(places[later] - places[earlier], axis=1)

    def _nearest_before(self, stack: Stack) -> Ints:
        if self.repeated.coordinates.shape[1] == 1:
            return stack.rows[:, :-1]
        is_before = np.tri(stack.times.shape[1], k=-1, dtype=bool)
        nearest = np.where(is_before, self.distances(stack.times), np.inf).argmin(axis=2)
        return np.take_along_axis(stack.rows, nearest[stack.pattern, 1:], axis=1)

    @cached_property
    def spacing(self) -> float:
        """The typical distance between neighbours."""
        return float(np.median(self.neighbours[2]))

    @cached_property
    def extent(self) -> float:
        """The greatest distance within a unit."""
        return max(float(self.distances(stack.times).max()) for stack in self.stacks)

    def _neighbours_correlation(self, residuals: Floats, lowest: float) -> float:
        later, earlier, _ = self.neighbours
        return float(np.clip(np.mean(residuals[later] * residuals[earlier]), lowest, 0.9))


def by_pattern(stack: Stack, blocks: Floats, columns: Floats) -> Floats:
    """Each unit's block times its m × k `columns`, without a copy of a large block for each."""
    if len(blocks) in (1, len(columns)):
        return np.asarray(blocks @ columns)
    if 20 * len(blocks) > len(columns) and blocks.shape[-1] < 30:
        return np.asarray(blocks[stack.pattern] @ columns)
    parts = np.split(columns, np.flatnonzero(np.diff(stack.pattern)) + 1)
    return np.concatenate([block @ part for block, part in zip(blocks, parts, strict=True)])


class Unstructured(Correlated):
    """A correlation for each pair of times.

    Its prior is that of Barnard, McCulloch and Meng (2000, Statistica Sinica 10), under which each
    correlation is uniform; LKJ would pull those of many visits towards zero. It is the same as
    LKJ(1) for the standardised inverse of the matrix, whose vine is the raw variable.
    """

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        time = self.repeated.time
        pairs = tuple(f"{a},{b}" for a, b in combinations(time.labels, 2))
        block = ParameterBlock(RESIDUAL_CORRELATION, "correlation", labels=pairs, dim="time_pair")
        self.parameters = (block,)
        # Each entry's place in the value, with -1 on the diagonal.
        self._places = np.zeros((time.levels, time.levels), dtype=np.intp)
        self._places[np.triu_indices(time.levels, 1)] = 1 + np.arange(len(pairs))
        self._places += self._places.T - 1

    def places(self, times: Ints) -> Ints:
        """For each entry of each pattern, its place in the value, or -1 on the diagonal."""
        return self._places[times[..., :, None], times[..., None, :]]

    def correlations(self, times: Ints, value: Any, xp: Any = np) -> Any:
        return xp.concatenate([value, np.ones(1)])[self.places(times)]

    def drawn_correlations(self, times: Ints, draws: Floats) -> Floats:
        matrices = correlation_matrices(draws, len(self._places))
        return matrices[:, times[..., :, None], times[..., None, :]]

    @property
    def raw_shapes(self) -> Any:
        return np.array(vine.beta_shapes(len(self._places), 1.0))

    def from_raw(self, raw: Any, xp: Any = np) -> Any:
        size = len(self._places)
        partials = (2 * raw - 1)[self._places] * np.tri(size, k=-1)
        left = xp.log1p(-(partials**2))
        lower = (partials + np.eye(size)) * xp.exp((left.cumsum(axis=1) - left) / 2)
        half = xp.linalg.inv(lower)
        half = half / xp.sqrt((half**2).sum(axis=0))
        return (half.T @ half)[np.triu_indices(size, 1)]

    def to_raw(self, draws: Floats) -> Floats:
        size = len(self._places)
        inverses = np.linalg.inv(correlation_matrices(draws, size))
        roots, (j, k) = np.sqrt(np.einsum("...jj->...j", inverses)), np.triu_indices(size, 1)
        return (vine.partials(inverses[..., j, k] / roots[..., j] / roots[..., k], size) + 1) / 2

    def derivatives(self, times: Ints, value: Any) -> Floats:
        places = self.places(times)
        return np.asarray(np.equal.outer(np.arange(self.parameters[0].size), places), dtype=float)

    def start(self, residuals: Floats) -> Any:
        unit, time = self.repeated.unit, self.repeated.time
        wide, seen = np.zeros((2, unit.levels, time.levels))
        wide[unit.codes, time.codes], seen[unit.codes, time.codes] = residuals, 1.0
        # With dropout, the moments of the pairs need not make a positive definite matrix.
        sizes, axes = np.linalg.eigh(wide.T @ wide / (seen.T @ seen))
        matrix = (axes * np.maximum(sizes, 0.02)) @ axes.T
        sds = np.sqrt(matrix.diagonal())
        return (matrix / np.outer(sds, sds))[np.triu_indices(time.levels, 1)]


class OneParameter(Correlated):
    """The correlation is a function of the distance and one number.

    The prior is uniform for the correlation of neighbours, so it does not depend on time's units.
    """

    @abstractmethod
    def at(self, distances: Any, value: Any, xp: Any = np) -> Any:
        """The correlation at each distance."""

    def correlations(self, times: Ints, value: Any, xp: Any = np) -> Any:
        return self.at(self.distances(times), value, xp)

    def drawn_correlations(self, times: Ints, draws: Floats) -> Floats:
        return np.asarray(self.correlations(times, draws.reshape(-1, *[1] * (times.ndim + 1))))

    def from_raw(self, raw: Any, xp: Any = np) -> Any:
        return self.bounds[0] + (1 - self.bounds[0]) * raw

    def to_raw(self, draws: Floats) -> Floats:
        return (draws - self.bounds[0]) / (1 - self.bounds[0])


class CompoundSymmetry(OneParameter):
    """One correlation for all pairs. Unlike a random intercept's, it may be negative."""

    parameters = (ParameterBlock(RESIDUAL_CORRELATION, "interval"),)

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        self.bounds = (-1 / (self.stacks[-1].times.shape[1] - 1), 1.0)

    def at(self, distances: Any, value: Any, xp: Any = np) -> Any:
        return xp.where(distances == 0, 1.0, value)

    def derivatives(self, times: Ints, value: Any) -> Floats:
        return np.asarray(times[None, ..., :, None] != times[None, ..., None, :], dtype=float)

    def start(self, residuals: Floats) -> Any:
        return self._neighbours_correlation(residuals, self.bounds[0] / 2)


class Decaying(OneParameter):
    """The correlation falls to 1/e over a distance, the range.

    A uniform correlation at the typical `spacing` all but rules out a range of a tenth of that.
    Two far closer rows that disagree could then only mean a vast SD. So where there are such rows
    the raw variable is range / (range + spacing), whose uniform prior reaches any short range.
    """

    @abstractmethod
    def of_range(self, reach: Any, xp: Any = np) -> Any:
        """The value."""

    @abstractmethod
    def range_of(self, values: Floats) -> Floats:
        """The inverse of `of_range`."""

    @cached_property
    def is_close(self) -> Bools:
        """Which of the `neighbours` are far closer than is typical."""
        return self.neighbours[2] < _CLOSE * self.spacing

    @cached_property
    def has_short_ranges(self) -> bool:
        """Whether the prior is the one for close rows."""
        return self.repeated.reaches_close_times and bool(self.is_close.any())

    @property
    def prior_on(self) -> str:
        if self.has_short_ranges:
            return f"range / (range + {self.spacing:.3g})"
        return f"the residual correlation at a distance of {self.spacing:.3g}"

    @property
    def prior_in_words(self) -> str:
        return "Uniform(0, 1)" if self.has_short_ranges else super().prior_in_words

    def from_raw(self, raw: Any, xp: Any = np) -> Any:
        ratio = raw / (1 - raw) if self.has_short_ranges else -1 / xp.log(raw)
        return self.of_range(self.spacing * ratio, xp)

    def to_raw(self, draws: Floats) -> Floats:
        ratio = self.range_of(draws) / self.spacing
        return ratio / (1 + ratio) if self.has_short_ranges else np.exp(-1 / ratio)

    def start(self, residuals: Floats) -> Any:
        return self.of_range(self.likeliest_range(residuals, np.ones_like(self.is_close)))

    def likeliest_range(self, residuals: Floats, among: Bools) -> float:
        """The best of a coarse grid, if each row depended on its nearest neighbour alone."""
        later, earlier, apart = self.neighbours
        later, earlier, apart = later[among], earlier[among], apart[among]
        shortest, longest = apart.min() / 2, 10 * self.spacing
        ranges = np.geomspace(shortest, longest, math.ceil(2 * math.log(longest / shortest)))

        def deviance(reach: float) -> float:
            left = -np.expm1(-2 * apart / reach)
            errors = residuals[later] - np.exp(-apart / reach) * residuals[earlier]
            firsts = residuals @ residuals - residuals[later] @ residuals[later]
            squares = max(float(firsts + errors**2 @ (1 / left)), 1e-100)
            return float(np.log(left).sum() + len(residuals) * math.log(squares))

        return float(min(ranges, key=deviance))


class Autoregressive(Decaying):
    """The correlation of one step, raised to the number of steps between two times."""

    parameters = (ParameterBlock(RESIDUAL_CORRELATION, "interval"),)

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        # Even powers say nothing of the sign.
        self.bounds = (-1.0 if (self.neighbours[2] % 2).any() else 0.0, 1.0)

    def at(self, distances: Any, value: Any, xp: Any = np) -> Any:
        # The plain power has no gradient at a value and a distance of zero.
        return xp.where(distances == 0, 1.0, value ** np.maximum(distances, 1))

    def of_range(self, reach: Any, xp: Any = np) -> Any:
        return xp.exp(-1 / reach)

    def range_of(self, values: Floats) -> Floats:
        return np.asarray(-1 / np.log(np.maximum(values, 1e-300)))

    def from_raw(self, raw: Any, xp: Any = np) -> Any:
        if self.has_short_ranges:
            return super().from_raw(raw, xp)
        near = OneParameter.from_raw(self, raw)
        return near if self.spacing == 1 else xp.sign(near) * abs(near) ** (1 / self.spacing)

    def to_raw(self, draws: Floats) -> Floats:
        if self.has_short_ranges:
            return super().to_raw(draws)
        return OneParameter.to_raw(self, np.sign(draws) * np.abs(draws) ** self.spacing)

    def derivatives(self, times: Ints, value: Any) -> Floats:
        steps = self.distances(times)
        return np.asarray(steps * value ** np.maximum(steps - 1, 0))[None]

    def start(self, residuals: Floats) -> Any:
        if self.spacing == 1:
            return self._neighbours_correlation(residuals, -0.9)
        return super().start(residuals)


class Exponential(Decaying):
    """A correlation of exp(-distance / range)."""

    parameters = (ParameterBlock(RESIDUAL_RANGE, "positive"),)
    bounds = (0.0, math.inf)

    def at(self, distances: Any, value: Any, xp: Any = np) -> Any:
        return xp.exp(-distances / value)

    def of_range(self, reach: Any, xp: Any = np) -> Any:
        return reach

    def range_of(self, values: Floats) -> Floats:
        return values

    def derivatives(self, times: Ints, value: Any) -> Floats:
        scaled = self.distances(times) / value
        return np.asarray(np.exp(-scaled) * scaled / value)[None]


_KINDS: dict[str, type[Correlated]] = {
    "us": Unstructured,
    "cs": CompoundSymmetry,
    "csh": CompoundSymmetry,
    "ar1": Autoregressive,
    "ar1h": Autoregressive,
    "sp_exp": Exponential,
}
CORRELATED: tuple[type, ...] = tuple(dict.fromkeys(_KINDS.values()))


def residual_structure(design: Design) -> ResidualStructure:
    if design.repeated is not None:
        return _KINDS[design.repeated.kind](design)
    return Independent(design) if design.sigma_by is None else Heteroscedastic(design)
