"""A covariance term as read against a table: the units, their times, and the patterns of both."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from bayesanova import limits
from bayesanova.arrays import Floats, Ints
from bayesanova.design.terms import Factor, ResponseType, Term
from bayesanova.design.times import natural_keys, places_of
from bayesanova.design.variables import Variables
from bayesanova.errors import AnovaError, LimitError, listed
from bayesanova.formula.expansion import CovarianceTerm
from bayesanova.io.table import in_formula
from bayesanova.linalg.indicators import Indicators, by_value, constant, cross, parents, restrict
from bayesanova.notes import Note

DECAYING = ("ar1", "ar1h", "sp_exp")
# Enough pairs of rows, and few enough SDs, for the rank that shows what can be estimated.
_MOST_PAIRS, _MOST_SDS = 20_000, 100


class Stack(NamedTuple):
    """The units that have m rows. Those seen at the same times share a pattern.

    rows:    units × m, each unit's rows in the order of time. The units are in order of pattern.
    pattern: each unit's pattern.
    times:   patterns × m, the codes of each pattern's times.
    """

    rows: Ints
    pattern: Ints
    times: Ints


@dataclass(frozen=True, eq=False)
class Repeated:
    """Residuals are correlated within each level of `unit`, in the way that `kind` names.

    time:        each row's visit, or its point in space.
    coordinates: where each level of `time` lies, with a column for each dimension.
    reaches_close_times: whether the prior does; see `model.correlation.Decaying`. In the fits of
                 releases up to 0.2.0 it does not.
    """

    kind: str
    written: str
    unit: Factor
    time: Factor
    coordinates: Floats
    reaches_close_times: bool = False

    @property
    def is_heterogeneous(self) -> bool:
        """Whether each time has its own SD. `Design.sigma_by` is then the time."""
        return self.kind in ("us", "csh", "ar1h")

    @property
    def decays(self) -> bool:
        """Whether the correlation depends on the distance."""
        return self.kind in DECAYING

    @cached_property
    def in_order(self) -> Ints:
        """The codes of the times, earliest first."""
        return np.lexsort(self.coordinates.T[::-1])

    @cached_property
    def as_shown(self) -> Ints:
        """`in_order`, but with 'week 2' before 'week 10' even where the order plays no part."""
        labels = list(self.time.labels)
        keys = natural_keys(labels)
        if self.decays or labels != sorted(labels) or len({tuple(key[::2]) for key in keys}) > 1:
            return self.in_order
        return np.array(sorted(range(len(keys)), key=keys.__getitem__))

    @cached_property
    def stacks(self) -> tuple[Stack, ...]:
        """One for each number of rows that a unit has."""
        order = np.lexsort((np.argsort(self.in_order)[self.time.codes], self.unit.codes))
        sizes = np.bincount(self.unit.codes)
        starts, found = sizes.cumsum() - sizes, []
        for size in np.unique(sizes):
            rows = order[starts[sizes == size, None] + np.arange(size)]
            rows = rows[np.lexsort(self.time.codes[rows].T[::-1])]
            times = self.time.codes[rows]
            is_new = np.append(True, (times[1:] != times[:-1]).any(axis=1))
            found.append(Stack(rows, is_new.cumsum() - 1, times[is_new]))
        return tuple(found)

    def distances(self, times: Ints) -> Floats:
        """The distance between each pair of the times along the last axis."""
        gaps = (x[..., :, None] - x[..., None, :] for x in self.coordinates.T[:, times])
        return np.asarray(np.sqrt(sum(gap**2 for gap in gaps)))


def read_repeated(
    term: CovarianceTerm, family: ResponseType, variables: Variables
) -> tuple[Repeated, list[Note]]:
    if not family.is_gaussian:
        group = ":".join(map(in_formula, term.unit)) or "unit"
        raise AnovaError(
            f"{term} is the covariance of Gaussian residuals, which the {family.name} family does "
            f"not have. Use a random term such as (1 | {group}) instead."
        )
    unit, time = variables.crossed(term.unit), variables.crossed(term.times)
    places, notes = places_of(term, unit, time, variables)
    repeated = Repeated(term.kind, str(term), unit, time, places, reaches_close_times=True)
    _require_distinct_times(repeated, variables)
    _require_size(repeated)
    _require_pairs(repeated)
    return repeated, notes


def _require_distinct_times(repeated: Repeated, variables: Variables) -> None:
    unit, time = repeated.unit, repeated.time
    cells = cross([unit.block, *map(by_value, repeated.coordinates[time.codes].T)])
    if cells.levels == len(cells.codes):
        return
    rows = np.flatnonzero(cells.codes == np.argmax(cells.sums() > 1))[:2]
    first, second = map(variables.table.row_name, np.flatnonzero(variables.kept)[rows])
    where = f" for {unit.name} '{unit.labels[unit.codes[rows[0]]]}'" if unit.name else ""
    raise AnovaError(
        f"{repeated.written} needs each time or place once in a unit, but {time.name} "
        f"'{time.labels[time.codes[rows[0]]]}' is repeated{where}, in {first} and {second}. If "
        "they are different units, name all that tells them apart after the bar, as in "
        "(time | group:id). If they are replicates, average them."
    )


def _require_size(repeated: Repeated) -> None:
    written, time = repeated.written, repeated.time
    most = limits.UNSTRUCTURED_TIMES if repeated.kind == "us" else limits.HETEROGENEOUS_TIMES
    if repeated.is_heterogeneous and time.levels > most:
        raise LimitError(
            f"{written} gives each of the {time.levels:,} levels of '{time.name}' its own "
            f"variance, and the limit is {most}. Use ar1(), cs() or sp_exp()."
        )
    if (largest := np.bincount(repeated.unit.codes).max()) > limits.UNIT_ROWS:
        raise LimitError(
            f"{written} correlates {largest:,} rows in one unit, and the limit is "
            f"{limits.UNIT_ROWS:,}. Split them into units, such as days or blocks, or average "
            "neighbouring rows."
        )
    entries = sum(stack.times.size * stack.times.shape[1] for stack in repeated.stacks)
    if entries > limits.PATTERN_ENTRIES:
        raise LimitError(
            f"The units of {written} have so many patterns of times that their matrices hold "
            f"{entries:,} numbers, and the limit is {limits.PATTERN_ENTRIES:,}. Round the times, "
            "or average neighbouring rows."
        )


def _require_pairs(repeated: Repeated) -> None:
    unit, time, opening = repeated.unit, repeated.time, _unidentified(repeated)
    if unit.levels == len(unit.codes):
        raise AnovaError(
            f"{opening}: no '{unit.name}' has more than one row. After the bar, name the unit "
            "that was measured repeatedly."
        )
    if unit.levels == 1 and repeated.kind not in ("ar1", "sp_exp"):
        raise AnovaError(f"{opening} from a single unit. Use ar1() or sp_exp().")
    if repeated.is_heterogeneous and (counts := np.bincount(time.codes)).min() < 2:
        raise AnovaError(
            f"{opening}: {time.name} '{time.labels[counts.argmin()]}' has one row, and needs its "
            "own variance. Use ar1(), cs() or sp_exp(), or leave that row out."
        )
    if repeated.kind != "us":
        return
    if unit.levels <= time.levels:
        raise AnovaError(
            f"{opening}: {time.levels} times need more units than the {unit.levels} here. Use a "
            "structure with fewer parameters, such as ar1() or cs()."
        )
    together = np.zeros((time.levels, time.levels), dtype=bool)
    for stack in repeated.stacks:
        together[stack.times[:, :, None], stack.times[:, None, :]] = True
    if not together.all():
        apart = listed(time.labels[code] for code in np.argwhere(~together)[0])
        raise AnovaError(
            f"{opening}: no '{unit.name}' was seen at both {apart}. Use a structure with fewer "
            "parameters, such as ar1h() or csh()."
        )


def _unidentified(repeated: Repeated) -> str:
    return f"The data cannot identify {repeated.written}"


def residual_groups(repeated: Repeated | None, sigma_by: Factor | None) -> Factor | None:
    """The factor whose levels each have a residual SD."""
    if repeated is None or not repeated.is_heterogeneous:
        return sigma_by
    if sigma_by is not None and sigma_by.name != repeated.time.name:
        raise AnovaError(
            f"{repeated.written} already gives each time its own SD, so it cannot be combined "
            "with sigma_by. Drop that, or use cs(), ar1() or sp_exp()."
        )
    return repeated.time


def require_identified(repeated: Repeated, terms: Sequence[Term], by: Factor | None) -> None:
    """Refuse terms of the unit that give its rows a covariance which the structure gives too."""
    unit = repeated.unit.block
    rivals = [
        term
        for term in terms
        if term.is_batch and term.levels == unit.levels and parents(term.block, unit) is not None
    ]
    if repeated.kind == "us":
        time = repeated.time.block
        rivals = [t for t in rivals if restrict(_everywhere(t), time) is not None]
    else:
        rivals += [t for t in terms if repeated.decays and t.random and t.levels == len(unit.codes)]
        if not rivals or _are_distinct(repeated, rivals, by):
            return
    if rows := dict.fromkeys(term.row for term in rivals):
        raise AnovaError(
            f"{_unidentified(repeated)} beside {listed(rows)}: both "
            f"describe the same covariance within each '{repeated.unit.name}'. Keep one of them."
        )


def _everywhere(term: Term) -> Indicators:
    return constant(len(term.codes))._replace(values=term.values)


def _are_distinct(repeated: Repeated, rivals: list[Term], by: Factor | None) -> bool:
    """Whether the derivatives of a unit's covariances, at an arbitrary point, are independent."""
    groups = constant(len(repeated.unit.codes)) if by is None else by.block
    if groups.levels > _MOST_SDS:
        return True
    rng, pairs = np.random.default_rng(0), []
    for stack in repeated.stacks:
        units, size = stack.rows.shape
        count = min(_MOST_PAIRS // len(repeated.stacks) + 10, 10 * units * size**2)
        pairs.append(
            stack.rows[rng.integers(units, size=count), rng.integers(size, size=(2, count))]
        )
    i, j = np.hstack(pairs)
    places = repeated.coordinates[repeated.time.codes]
    apart = np.linalg.norm(places[i] - places[j], axis=1) if repeated.decays else 1.0 * (i != j)
    apart /= apart.mean() or 1.0
    sds = rng.uniform(1, 2, groups.levels)[groups.codes]
    covariance = sds[i] * sds[j] * np.exp(-apart)
    in_group = np.eye(groups.levels)
    columns = [covariance * apart, *(covariance * (in_group[groups.codes[[i, j]]].sum(axis=0)).T)]
    own = np.linalg.matrix_rank(np.column_stack(columns))
    products = [(term, term) for term in rivals]
    products += [(a, b) for a, b in combinations(rivals, 2) if a.correlated and a.bar == b.bar]
    for a, b in products:
        x, z = (term.centred_block.multipliers / term.unit for term in (a, b))
        columns.append((x[i] * z[j] + z[i] * x[j]) * (a.codes[i] == a.codes[j]))
    return bool(np.linalg.matrix_rank(np.column_stack(columns), rtol=1e-9) == own + len(products))
