"""Whether draws stay as they are under a chain that keeps the exact posterior.

Each draw starts a short Metropolis chain of its own on `Density`. If the draws have the posterior,
so have the chains at every step, however poorly they mix. If not, they drift towards it. So the
mean change in each quantity is compared with zero, and how far the chains forget their starts
gives the power. A fit's first chain only tunes the proposals, which keeps the test exact.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from bayesanova.posterior.diagnostics import ess_and_rhat
from tests.audit.samplers.density import Density

_STEPS, _AVERAGED = 8, 4
_AT_ONCE = 150
# How much of its position a proposal keeps. Each draw picks its own at each step.
_KEPT, _KEPT_OF_Z = (0.0, 0.0, 0.7, 0.9), (0.0, 0.7, 0.9, 0.97)
_KNOTS = np.linspace(-2, 2, 7)


class Drift(NamedTuple):
    """`z` is by quantity and "location" or "spread". `errors` are those of a shift, in SDs."""

    z: dict
    errors: np.ndarray


class _Scores:
    """A map, linear in pieces, that makes each column of some draws roughly standard normal."""

    def __init__(self, draws):
        knots = np.quantile(draws, special.ndtr(_KNOTS), axis=0).T
        # A chain that stood still leaves ties.
        self._knots = knots + 1e-9 * np.outer(np.ptp(knots, axis=1) + 1e-300, _KNOTS)
        self._slopes = np.diff(_KNOTS) / np.diff(self._knots)
        self._columns = np.arange(len(knots))

    def forward(self, values):
        """The scores, and the log Jacobian."""
        piece = (values[..., None] > self._knots[:, 1:-1]).sum(axis=-1)
        slopes = self._slopes[self._columns, piece]
        scores = _KNOTS[piece] + slopes * (values - self._knots[self._columns, piece])
        return scores, np.log(slopes).sum(axis=-1)

    def backward(self, scores):
        piece = (scores[..., None] > _KNOTS[1:-1]).sum(axis=-1)
        rise = (scores - _KNOTS[piece]) / self._slopes[self._columns, piece]
        return self._knots[self._columns, piece] + rise


def _partly_fresh(rng, normals, choices):
    """A move that is reversible for the standard normal distribution."""
    kept = rng.choice(choices, (len(normals), 1))
    return kept * normals + np.sqrt(1 - kept**2) * rng.standard_normal(normals.shape)


class _Chains:
    def __init__(self, density, pilot):
        self.density, self._scores, size = density, _Scores(pilot), pilot.shape[1]
        scores = self._scores.forward(pilot)[0].clip(-3, 3)
        covariance = 1.1 * scores.T @ scores / len(scores) + 0.01 * np.eye(size)
        self._root = np.linalg.cholesky(covariance)

    def _white(self, free):
        """The coordinates in which proposals are standard normal, and their log density."""
        scores, jacobian = self._scores.forward(free)
        white = scores @ np.linalg.inv(self._root).T
        return white, jacobian - (white**2).sum(axis=1) / 2

    def walk(self, rng, free, beta):
        """The parameters, β and the log likelihood at the start and after each step."""
        density, free, given = self.density, free.copy(), self.density.given(free)
        z = density.standardised(given, beta)
        beta, weight = density.weighed(given, z)
        assert np.isfinite(weight).all(), "some draws have no posterior density"
        yield free, beta, density.log_likelihood(given, beta)

        def accept(gain, old, new):
            is_taken = np.isfinite(gain) & (gain > -rng.exponential(size=len(gain)))
            for target, source in zip(old, new, strict=True):
                target[is_taken] = source[is_taken]

        is_gaussian = density.model.family.is_gaussian
        for _ in range(_STEPS):
            white, back = self._white(free)
            proposed = self._scores.backward(_partly_fresh(rng, white, _KEPT) @ self._root.T)
            other = density.given(proposed)
            moved, heavier = density.weighed(other, z)
            gain = heavier - weight + back - self._white(proposed)[1]
            accept(
                gain, [free, beta, weight, *given.arrays], [proposed, moved, heavier, *other.arrays]
            )
            for _ in range(1 if is_gaussian else 4):
                fresh = _partly_fresh(rng, z, [0.0] if is_gaussian else _KEPT_OF_Z)
                moved, heavier = density.weighed(given, fresh)
                accept(heavier - weight, [z, beta, weight], [fresh, moved, heavier])
            yield free, beta, density.log_likelihood(given, beta)


def _quantities(density, free, beta, log_likelihood):
    """Coefficients that only a held SD bounds are left out: no estimate depends on them."""
    rows, terms = density.columns, [t for t in density.terms if t.row in density.learnt]
    named = dict(zip(density.labels, free.T, strict=True)) | {"log likelihood": log_likelihood}
    averages = {"first": rows[0], "mean": rows.mean(axis=0), "last less first": rows[-1] - rows[0]}
    named |= {f"{name} fitted value": beta @ row for name, row in averages.items() if row.any()}
    if terms == density.terms:
        named |= {f"location {k}": beta[:, k] for k in range(len(density.model.prior.normals))}
    for term in terms:
        effects = beta[:, density.places[term]]
        named |= {f"first of {term.name}": effects[:, 0], f"SD of {term.name}": effects.std(axis=1)}
    return list(named), np.column_stack(list(named.values()))


@np.errstate(all="ignore")
def drift(model, posterior, thin=1, seed=0):
    density, rng = Density(model, posterior), np.random.default_rng(seed)
    free, beta = density.parameters(posterior), density.coefficients(posterior)
    eta = model.linear_predictor(posterior.coefficients[0, -1])
    gap = np.abs(model.design.offset + density.columns @ beta[0, -1] - eta).max()
    assert gap < 1e-4 * model.prior.scale, "a row's effects are not those of its contrasts"

    chains, likelihood = _Chains(density, free[0]), density.log_likelihood
    names, pilot = _quantities(
        density, free[0], beta[0], likelihood(density.given(free[0]), beta[0])
    )
    scores, shape = _Scores(pilot), (len(free) - 1, -1, len(names))
    free, beta = (np.concatenate(each[1:, ::thin]) for each in (free, beta))

    def path(part):
        states = chains.walk(rng, free[part], beta[part])
        return [scores.forward(_quantities(density, *state)[1])[0] for state in states]

    parts = [slice(start, start + _AT_ONCE) for start in range(0, len(free), _AT_ONCE)]
    paths = np.concatenate([path(part) for part in parts], axis=1).clip(-2.5, 2.5)
    z, errors = {}, {}
    for kind, values in [("location", paths), ("spread", paths**2)]:
        changes = (values[0] - values[-_AVERAGED:].mean(axis=0)).reshape(shape)
        ess = np.fmin(ess_and_rhat(changes)[0], len(free))
        errors[kind] = changes.std(axis=(0, 1)) / np.sqrt(ess)
        ratios = changes.mean(axis=(0, 1)) / errors[kind]
        z |= {(name, kind): ratio for name, ratio in zip(names, ratios.tolist(), strict=True)}
    starts = paths[0] - paths[0].mean(axis=0)
    remembered = (starts * paths[-_AVERAGED:]).mean(axis=(0, 1)) / starts.var(axis=0)
    return Drift(z, errors["location"] / (1 - remembered))
