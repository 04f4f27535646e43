"""The observed response beside many simulated ones, all treated alike.

The simulations share one draw of the parameters. If the model is right, the data are then just one
more simulation, so the rank of any statistic among them is uniform (a sampled posterior p value).
Refitting each data set by least squares removes the noise of that one draw, and with it the loss
of power that such checks otherwise suffer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bayesanova.arrays import Floats, Ints, runs
from bayesanova.checks.rewriting import Call
from bayesanova.design.design import Design
from bayesanova.design.nesting import Nesting
from bayesanova.estimates.base import Estimates
from bayesanova.linalg.indicators import Indicators, constant, cross, maximal, renumber
from bayesanova.linalg.span import Span
from bayesanova.model.model import Model
from bayesanova.notes import Note

_MOST_ROWS = 8_000
_RUN_OF_ROWS = 40
_VALUES = 1_000_000
_FEWEST, _MOST = 200, 1_000
_MOST_CROSSED_LEVELS = 400


@dataclass(frozen=True, eq=False)
class Replicates:
    """Arrays are data sets × rows, and data set 0 is the observed one.

    call:      the call that made the fit, from which remedies start.
    rows:      the complete rows that are checked.
    eta:       the drawn linear predictor, with the `mean` and `sd` of `per_trial(y)` there.
    params:    the family's drawn parameters.
    errors:    departures from the drawn mean, over `sd`; with extra zeros, standardised scores.
    residuals: what least squares leaves of those, on `blocks` with the weights `root` squared.
    """

    model: Model
    design: Design
    call: Call
    nesting: Nesting
    rows: Ints
    eta: Floats
    mean: Floats
    sd: Floats
    params: Floats
    responses: Floats
    errors: Floats
    residuals: Floats
    blocks: list[Indicators]
    root: Floats

    @cached_property
    def informative(self) -> Ints:
        """The places among `rows` where the refit leaves some of the error."""
        return np.flatnonzero(self.left > 0.1)

    @cached_property
    def left(self) -> Floats:
        """The share of the size of each row's error that the refit leaves."""
        sizes = [np.abs(values).mean(axis=0) for values in (self.residuals, self.errors)]
        return np.asarray(sizes[0] / np.maximum(sizes[1], np.finfo(float).tiny))

    @cached_property
    def squares(self) -> Floats:
        """Each data set's residual sum of squares."""
        return np.asarray(np.einsum("ij,ij->i", self.residuals, self.residuals))

    @cached_property
    def standardised(self) -> Floats:
        """The `informative` residuals, made equally variable, with mean square 1 in each set."""
        values = self.residuals[:, self.informative] / self.left[self.informative]
        size = np.sqrt(np.einsum("ij,ij->i", values, values) / max(values.shape[1], 1))
        return np.asarray(values / np.maximum(size, 1e-12)[:, None])

    @cached_property
    def ranks(self) -> Floats:
        """The centred ranks of the fitted values on the `informative` rows."""
        eta = self.eta[self.informative]
        ranks = np.sort(eta).searchsorted(eta) / len(eta)
        return np.asarray(ranks - ranks.mean())

    def refitted(self, errors: Floats, sd: Floats) -> Floats:
        """The residuals, in SDs, of errors that are in SDs `sd` times those of the model."""
        return _residuals(self.blocks, self.root / sd, errors)

    def within(self, block: Indicators) -> Indicators:
        """A grouping of the complete rows, on the `informative` ones."""
        return renumber(block.codes[self.rows[self.informative]], block.levels)


def replicate(estimates: Estimates, call: Call) -> Replicates:
    design, rng = estimates.design, estimates.rng("check")
    rows = _chosen_rows(design, rng)
    family = estimates.model.family.on_rows(rows)
    state = next(estimates.states(rng, 1))
    eta, size, residual_sd = state.eta[rows], design.size[rows], state.sd[rows]
    mean = family.mean(eta, state.params)
    count = int(np.clip(_VALUES // len(rows), _FEWEST, _MOST))
    etas = np.broadcast_to(eta, (count - 1, len(rows)))
    if state.correlation:
        draw = partial(
            estimates.model.residual.simulate, rng, sd=state.sd, values=state.correlation
        )
        parts = (etas[run] for run in runs(len(etas), 4 * _VALUES // design.n))
        simulated = np.vstack([part + draw(len(part))[:, rows] for part in parts])
    else:
        simulated = family.draw(rng, etas, size, residual_sd, state.params)
    responses = np.vstack([design.observed.values[rows], simulated])

    sd = family.noise_sd(eta, size, residual_sd, state.params)
    errors = (family.per_trial(responses, size) - mean) / sd
    root = family.link.slope(eta) / sd
    if design.inflation is not None:
        # Extra zeros would swamp the errors. The score counts a zero only as far as it is a count.
        scores = family.score(eta, responses, size, residual_sd, state.params)
        root = np.sqrt(np.mean(scores**2, axis=0)) + 1e-100
        errors = scores / root
    root = np.maximum(root / root.max(), 1e-4)
    blocks = _refitted_blocks(design, rows)
    refit = (state.params, responses, errors, _residuals(blocks, root, errors), blocks, root)
    return Replicates(estimates.model, design, call, estimates.nesting, rows, eta, mean, sd, *refit)


def _residuals(blocks: list[Indicators], root: Floats, errors: Floats) -> Floats:
    return root * Span(blocks, root**2).residuals(errors / root)


def _chosen_rows(design: Design, rng: np.random.Generator) -> Ints:
    """All the rows, or random runs of them that keep the finest batch's levels together."""
    if design.n <= _MOST_ROWS:
        return np.arange(design.n)
    batches = [term for term in design.batches if 2 * term.levels <= design.n]
    finest = max((t.block for t in batches), key=lambda b: b.levels, default=constant(design.n))
    # Rows that are alike may be sorted by their response, and then a run would be no fair sample.
    factors = [constant(design.n), *(factor.block for factor in design.factors.values())]
    are_alike = not design.covariates and 2 * cross(factors).levels <= design.n
    ties = rng.random(design.n) if are_alike or design.copies is not None else np.arange(design.n)
    order = np.lexsort((ties, (design.repeated.unit if design.repeated else finest).codes))
    chosen = rng.choice(design.n // _RUN_OF_ROWS, _MOST_ROWS // _RUN_OF_ROWS, replace=False)
    places: Ints = (chosen[:, None] * _RUN_OF_ROWS + np.arange(_RUN_OF_ROWS)).ravel()
    return np.sort(order[places])


def _refitted_blocks(design: Design, rows: Ints) -> list[Indicators]:
    """The terms that are cheap to refit and leave residuals. The others keep their drawn values."""
    blocks = design.blocks_on(rows)
    largest, *others = maximal([b for b in blocks if b.levels == 1 or b.levels <= 0.7 * len(rows)])
    chosen, room = [largest, blocks[0]], _MOST_CROSSED_LEVELS
    for block in reversed(others):
        is_slope_of_largest = np.array_equal(block.codes, largest.codes)
        room -= 0 if is_slope_of_largest else block.levels
        if is_slope_of_largest or room >= 0:
            chosen.append(block)
    return chosen


# Under 5%, since ranks are only roughly uniform for ratings and small counts, and check() reports
# more than the simulations.
THRESHOLD = 0.03
_ALONE = 0.05
# A patch of poor ground also skews the residuals and spreads them unevenly.
IN_A_FIELD = "correlation across a field"
ALONG = "correlation along {}"


class TestStatistic(NamedTuple):
    """One way in which the data might differ from the simulations.

    statistic: its value in each data set, the observed one first; large values are the bad ones.
    finding:   makes what to say, which is needed only if the observed value is surprising.
    matters:   whether the difference is also large enough to care about.
    broader:   the names of symptoms that are simpler accounts of the same fault.
    """

    name: str
    statistic: Floats
    finding: Callable[[], Note]
    matters: bool
    broader: tuple[str, ...] = ()


def finding(code: str, text: str) -> Note:
    return Note(f"check-{code}", text, serious=True)


def stands_out(statistic: Floats) -> bool:
    """Whether the observed value would be surprising if nothing else were tested."""
    return bool(np.mean(statistic >= statistic[0]) <= _ALONE)


def adjusted_p(kinds: Sequence[Sequence[TestStatistic]]) -> list[Floats]:
    """For each symptom, the share of data sets in which something is at least as surprising.

    Each kind counts once, through its largest standardised statistic, so that a design with many
    factors does not blunt the checks that have nothing to do with them.
    """
    scores = [np.array([_standardised(symptom.statistic) for symptom in kind]) for kind in kinds]
    worst = [score.max(axis=0) for score in scores]
    smallest = np.array([_share_above(largest, largest) for largest in worst]).min(axis=0)
    return [
        _share_above(-smallest, -_share_above(largest, score[:, 0]))
        for score, largest in zip(scores, worst, strict=True)
    ]


def _standardised(statistic: Floats) -> Floats:
    """Rounded, so that values that differ only by rounding error tie."""
    spread = max(statistic.std(), 1e-3 * np.abs(statistic).max(), 1e-12)
    return np.asarray(((statistic - statistic.mean()) / spread).round(5))


def _share_above(values: Floats, points: Floats) -> Floats:
    """The share of the values that are at or above each point."""
    return np.asarray((len(values) - np.sort(values).searchsorted(points)) / len(values))
