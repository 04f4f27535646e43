"""Updates of one SD at a time."""

import math

from numpy.random import Generator

from bayesanova.arrays import Floats
from bayesanova.bayes.collapsed.slices import log_prior, slice_sampler
from bayesanova.bayes.collapsed.sweep.state import State
from bayesanova.linalg.compiled import step


@step
def _level_sums(ratio: float, precisions: Floats, squares: Floats) -> tuple[float, float]:
    """Σ log(1 + ρh) and Σ q / (1 + ρh), with one logarithm for many levels."""
    logs, product, total = 0.0, 1.0, 0.0
    for j in range(len(precisions)):
        inflation = 1 + ratio * precisions[j]
        total += squares[j] / inflation
        product *= inflation
        if product > 1e150:
            logs += math.log(product)
            product = 1.0
    return logs + math.log(product), total


@step
def _collapsed_density(x: float, given: tuple[Floats, int, Floats, Floats]) -> float:
    priors, row, precisions, squares = given
    sd = math.exp(x)
    logs, total = _level_sums(sd * sd, precisions, squares)
    return x + log_prior(priors, row, sd) - 0.5 * (logs + total)


@step
def _trade_density(
    x: float, given: tuple[Floats, int, Floats, Floats, int, float, float, float, float, float]
) -> float:
    """x is the log ratio of the SD to the noise's SD, their combined variance being held."""
    priors, row, precisions, squares, noise_row, noise_sd, typical, combined, units, within = given
    ratio = (math.exp(x) * noise_sd) ** 2
    noise = combined / (1 + ratio * typical)
    logs, total = _level_sums(ratio, precisions, squares)
    prior = log_prior(priors, row, math.sqrt(ratio * noise))
    prior += log_prior(priors, noise_row, noise_sd * math.sqrt(noise))
    return x + prior - 0.5 * ((units - 2) * math.log(noise) + logs + (total + within) / noise)


_slice_collapsed = slice_sampler(_collapsed_density)
_slice_trade = slice_sampler(_trade_density)


@step
def update_collapsed(
    rng: Generator, state: State, row: int, precisions: Floats, squares: Floats
) -> None:
    """Update an SD from estimates m_j ~ N(0, σ² + 1/h_j), given each h and q = h m²."""
    given = (state.priors, row, precisions, squares)
    state.sds[row] = math.exp(_slice_collapsed(rng, math.log(state.sds[row]), given))


@step
def trade_with_noise(
    rng: Generator,
    state: State,
    row: int,
    precisions: Floats,
    squares: Floats,
    noise_row: int,
    units: float,
    total: float,
) -> float:
    """Move variance between an SD and the noise behind its estimates; return the noise's factor.

    With few `units` for each level the data fix little but the sum of the two variances, so neither
    can move far alone. `total` is the units' sum of squares over the noise variance.
    """
    typical, within = 0.0, total
    for j in range(len(precisions)):
        typical += precisions[j] / len(precisions)
        within -= squares[j]
    sd, noise_sd = state.sds[row], state.sds[noise_row]
    combined = 1 + sd * sd * typical
    if total > 1e9 * units:  # the subtraction above has lost its digits, and no trade is needed
        return 1.0
    given = (state.priors, row, precisions, squares, noise_row, noise_sd, typical, combined)
    x = _slice_trade(rng, math.log(sd / noise_sd), (*given, units, within))
    noise = combined / (1 + (math.exp(x) * noise_sd) ** 2 * typical)
    state.sds[noise_row] = noise_sd * math.sqrt(noise)
    state.sds[row] = math.exp(x) * state.sds[noise_row]
    return noise


@step
def _centred_density(x: float, given: tuple[Floats, int, float, float]) -> float:
    priors, row, count, squares = given
    sd = math.exp(x)
    return (1 - count) * x + log_prior(priors, row, sd) - 0.5 * squares / (sd * sd)


_slice_centred = slice_sampler(_centred_density)


@step
def update_centred(rng: Generator, state: State, row: int, count: float, squares: float) -> None:
    """Update an SD from `count` values of mean zero with this sum of squares."""
    given = (state.priors, row, count, squares)
    state.sds[row] = math.exp(_slice_centred(rng, math.log(state.sds[row]), given))
