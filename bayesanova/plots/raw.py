"""What the data say without pooling, to draw beneath the model's estimates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesanova.arrays import Floats, Ints
from bayesanova.design.design import Design
from bayesanova.design.terms import Term
from bayesanova.linalg.blocks import Block, parents

# On a link scale a level of all zeros has no finite estimate, so a prior this wide holds it.
_LINK_SD = 5.0
_NEWTON_STEPS = 12


@dataclass(frozen=True)
class Raw:
    """The raw mean of each group, and those of the `units` that replicate it.

    Unit k has the value `values[k]` and lies in the group `groups[k]`.
    """

    means: Floats
    values: Floats
    groups: Ints
    units: str


def raw_means(design: Design, groups: Block, rescale: Callable[[Any], Any]) -> Raw:
    """Average the response over `groups` and over their units, then apply `rescale`.

    The units are the levels of the coarsest random batch that splits the groups, such as the
    plots within treatments; failing that, the rows.
    """
    y, size = design.observed.values, design.size
    offset = np.zeros(design.n) if design.offset is None else design.offset
    if design.family.has_residual:
        totals, amounts = size * (y - offset), size
    elif design.family.support == "successes":
        totals, amounts = y, size
    else:
        totals, amounts = size * y, size * np.exp(offset)

    def average(block: Block) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(rescale(block.sums(totals) / block.sums(amounts)))

    batches = [t for t in design.batches if t.random and t.values is None]
    for term in sorted(batches, key=lambda term: term.levels):
        homes = parents(term.block, groups)
        if homes is not None and term.levels > len(np.unique(homes)):
            return Raw(average(groups), average(term.block), homes, f"{term.name} means")
    is_binary = design.family.support == "successes" and size.max() == 1
    count = 0 if is_binary else design.n
    values = average(Block(np.arange(design.n), design.n))
    return Raw(average(groups), values[:count], groups.codes[:count], "observations")


def unpooled_effects(design: Design, term: Term, block: Block, rest: Floats) -> Floats:
    """Each level's effect from its own rows alone, when the linear predictor is otherwise `rest`."""
    y, size, family = design.observed.values, design.size, design.family
    x = block.multipliers
    if family.has_residual:
        weight = block.sums(size * x)
        return block.sums(size * (y - rest)) / np.where(weight > 0, weight, np.nan)
    effects, precision = np.zeros(term.levels), (term.unit / _LINK_SD) ** 2
    # The shape parameter only reweights a level's rows, so any moderate value will do.
    for _ in range(_NEWTON_STEPS):
        at = (rest + block.times(effects), y, size, 1.0, 10.0)
        slope = block.sums(family.score(*at)) - precision * effects
        step = slope / (block.sums(family.information(*at) * x) + precision)
        effects += np.clip(step, -1 / term.unit, 1 / term.unit)
    return effects


def thinned(count: int, most: int) -> Ints:
    """At most `most` of the numbers below `count`, picked at random but the same every time."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))
