"""One overall threshold for many statistics, by Westfall and Young's smallest p."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.notes import Note

THRESHOLD = 0.05


class Symptom(NamedTuple):
    """One way in which the data might differ from the simulations.

    statistic: its value in each data set, the observed one first; large values are the bad ones.
    finding:   what to say if the observed value is surprising.
    matters:   whether the difference is also large enough to care about.
    """

    name: str
    statistic: Floats
    finding: Note
    matters: bool


def adjusted_p(kinds: Sequence[Sequence[Symptom]]) -> list[Floats]:
    """For each symptom, the share of data sets in which something is at least as surprising.

    Each kind counts once, through its largest standardised statistic, so that a design with many
    factors does not blunt the checks that have nothing to do with them.
    """
    scores = [np.array([_standardised(symptom.statistic) for symptom in kind]) for kind in kinds]
    worst = [score.max(axis=0) for score in scores]
    smallest = np.min([_share_above(largest, largest) for largest in worst], axis=0)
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
