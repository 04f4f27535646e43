"""A result whose answers are remembered, and the ways in which two answers are compared."""

from contextlib import suppress

import numpy as np

import bayesanova as ba
from tests.audit.generator import Unsuited

INTERVAL = ["estimate", "low", "high"]
POINTS = [0.5, 0.025, 0.975]
# Monte Carlo errors are measured on 10 runs of draws from each of 8 chains. A t on their 78 df
# passes this limit 7 times in 10⁹, and the audit makes about 50,000 such comparisons.
RUNS, MOST_ERRORS = 10, 6.5
# A default fit aims at an ESS of 1,000, and its unpooled run at this.
_LEAST_ESS = 700


class Disagreement(Exception):
    """Two answers contradict each other."""


class Refused(Unsuited):
    """The result does not answer that question."""


class Answers:
    """`answers("means", "a")` is `result.means("a")`, worked out once."""

    def __init__(self, result):
        self.result, self.given = result, {}
        self.is_bayesian = isinstance(result, ba.Fit)

    def __call__(self, member, *arguments, **options):
        key = member, repr(arguments), repr(sorted(options.items())), options.get("draws", False)
        if key not in self.given:
            self.given[key] = None
            with suppress(ba.AnovaError):
                found = getattr(self.result, member, None)
                self.given[key] = found(*arguments, **options) if callable(found) else found
        if self.given[key] is None:
            raise Refused
        return self.given[key]

    def values(self, member, *arguments, **options):
        """Draws × the table's rows. A frequentist result has one draw, its estimate."""
        if not self.is_bayesian:
            return self(member, *arguments, **options)["estimate"].to_numpy()[None]
        draws = self(member, *arguments, **options, draws=True).to_numpy()
        return draws.reshape(-1, np.prod(draws.shape[2:]))

    @property
    def has_converged(self):
        tables = (table for table in self.given.values() if hasattr(table, "attrs"))
        notes = [*self.result.notes, *(n for t in tables for n in t.attrs.get("notes", ()))]
        return all(note.code != "not-converged" for note in notes)

    @property
    def median_band(self):
        """The `prob` of the interval within which another run's median must lie."""
        ess = min(_LEAST_ESS, self("summary")["ess"].min())
        return min(MOST_ERRORS * (2 / ess) ** 0.5, 0.999)


def codes_of(table):
    return {note.code for note in table.attrs.get("notes", ())}


def width(table):
    return (table["high"] - table["low"]).to_numpy()


def require(holds, what):
    if not np.all(holds):
        raise Disagreement(what)


def same(what, found, expected, slack=0.0, share=1e-9):
    """Equal to within `slack` and a `share` of their size, and missing in the same places."""
    found, expected, slack = np.broadcast_arrays(
        *(np.asarray(each, dtype=float) for each in (found, expected, slack))
    )
    allowed = np.nan_to_num(slack, posinf=0.0)
    is_close = np.isclose(found, expected, share, allowed, equal_nan=True)
    if not is_close.all():
        with np.errstate(invalid="ignore"):
            gaps = np.nan_to_num(abs(found - expected), nan=np.inf)
        worst = np.where(is_close, -1, gaps).argmax()
        raise Disagreement(f"{what}: {found.flat[worst]:.9g} against {expected.flat[worst]:.9g}")


def within(what, values, low, high, share=1e-9):
    """Missing values pass, and so does rounding."""
    values, low, high = (np.asarray(each, dtype=float) for each in (values, low, high))
    nearest = np.where(values < low, low, np.where(values > high, high, values))
    if not np.array_equal(nearest, values, equal_nan=True):
        same(f"{what}, beyond its limit", values, nearest, 1e-9 * (high - low), share)


def summarises(what, table, values, back=None):
    """Wherever they are known, the table has `back` of these draws' quantiles or that estimate."""
    is_known = ~np.isnan(values[0])
    count = 3 if len(values) > 1 else 1
    table, expected = table[is_known], np.quantile(values[:, is_known], POINTS[:count], axis=0).T
    expected = expected if back is None else back(expected)
    same(what, table[INTERVAL[:count]], expected, 1e-5 * width(table)[:, None])


def monte_carlo_scores(one, other):
    """How far two sets of chains × draws × quantities part, in Monte Carlo errors.

    Each has some share of its draws below the pooled 10%, 50% and 90% points. The variance of that
    share, and so its ESS, comes from the means of long runs of draws.
    """
    levels = np.array([0.1, 0.5, 0.9])
    points = np.quantile(np.vstack([*one, *other]), levels, axis=0)
    shares, variances = [], []
    for draws in (one, other):
        length = draws.shape[1] // RUNS
        runs = draws[:, : RUNS * length].reshape(-1, length, 1, draws.shape[2])
        means = (runs < points).mean(axis=1)
        shares.append(means.mean(axis=0))
        variances.append(means.var(axis=0, ddof=1) / len(means))
    return (shares[0] - shares[1]) / np.sqrt(sum(variances) + 1e-12)
