"""P values and simultaneous intervals for families of contrasts."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from bayesanova.arrays import Floats, Ints
from bayesanova.estimates import maximum_t
from bayesanova.estimates.comparisons import ADJUSTMENTS, Comparisons, adjustment
from bayesanova.estimates.maximum_t import MaximumT, critical_t, two_sided_p
from bayesanova.notes import Note


class Adjustment:
    """A method applied to the contrasts at `rows`, which are those that can be estimated.

    `covariance` gives that of the contrasts at some positions; only Dunnett's method needs it.
    """

    def __init__(
        self, comparisons: Comparisons, rows: Ints, covariance: Callable[[Ints], Floats]
    ) -> None:
        self.method = adjustment(comparisons.adjust, comparisons.kind)
        self._family = comparisons.families[comparisons.first[rows]]
        self._counts = np.bincount(self._family)[self._family]
        self._joint: list[tuple[Ints, MaximumT]] = []
        if self.method == "tukey":
            means = np.bincount(comparisons.families)[self._family]
            self._joint = [(at, maximum_t.tukey(k)) for k, at in _places(means) if k > 2]
        elif self.method == "dunnett":
            alike: dict[tuple[float, ...], list[Ints]] = {}
            for _, at in _places(self._family):
                if len(at) > 1:
                    alike.setdefault(maximum_t.common_loadings(covariance(rows[at])), []).append(at)
            self._joint = [(np.concatenate(at), maximum_t.dunnett(k)) for k, at in alike.items()]

    def notes(self) -> tuple[Note, ...]:
        most = int(self._counts.max(initial=0))
        if self.method == "none" or most < 2:
            return ()
        text = (
            f"P values and intervals allow for {most:,} comparisons by {ADJUSTMENTS[self.method]}."
        )
        return (Note("adjusted", text),)

    def p(self, t: Floats, df: Floats) -> Floats:
        p = two_sided_p(t, df)
        for at, distribution in self._joint:
            p[at] = distribution.p(t[at], df[at])
        if self.method == "sidak":
            return -np.expm1(self._counts * np.log1p(-np.minimum(p, 1 - 1e-16)))
        if self.method == "bonferroni":
            return np.minimum(self._counts * p, 1.0)
        if self.method == "holm":
            order = np.argsort(p, kind="stable")
            family = self._family[order]
            earlier = pd.Series(family).groupby(family).cumcount().to_numpy()
            steps = pd.Series(np.minimum((self._counts[order] - earlier) * p[order], 1.0))
            p[order] = steps.groupby(family).cummax().to_numpy()
        return p

    def critical(self, alpha: float, df: Floats) -> Floats:
        """The multiples of the standard error that give simultaneous intervals."""
        each = np.full(len(df), alpha)
        if self.method == "sidak":
            each = -np.expm1(np.log1p(-alpha) / self._counts)
        elif self.method in ("holm", "bonferroni"):
            each = alpha / self._counts
        critical = critical_t(each, df)
        for at, distribution in self._joint:
            critical[at] = distribution.critical(alpha, df[at])
        return critical


def _places(values: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct value, with where it occurs."""
    yield from pd.Series(values).groupby(values).indices.items()
