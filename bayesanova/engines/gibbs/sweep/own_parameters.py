"""Updates of a family's own parameters, each of whose numbers follows from an unconstrained u.

The data tie them to the effects: thresholds can spread only if the effects grow too. So for an
ordinal response one Metropolis step moves every u, shifts eta, and stretches all effects
and their SDs about the mean of eta. It proposes part of a Newton step, with the outer product of
the scores for the curvature (Girolami and Calderhead 2011, JRSS B 73). Otherwise each u is sliced.
"""

import math

from numpy.random import Generator

from bayesanova.arrays import Floats
from bayesanova.compiled import Vector, kernel
from bayesanova.engines.gibbs.slices import NU, SCALE, is_held, log_prior
from bayesanova.engines.gibbs.sweep.state import CellLikelihood, Data, State, Tables
from bayesanova.engines.gibbs.sweep.thresholds import sum_scores
from bayesanova.linalg.loops import add, assign, cholesky, dot, solve_lower, solve_upper

# The columns of `CellLikelihood.numbers`, which are the fields of a `Number`.
_ALPHA, _RATE, _POWER, _FLOOR, _SIGN, _FOLLOWS = range(6)


def constrain(numbers: Floats, free: Floats, params: Floats) -> float:
    """Set `params` from the unconstrained numbers, and return the log prior density of those."""
    total = 0.0
    for k in range(len(params)):
        alpha, rate, power, floor, sign, _ = numbers[k]
        if sign == 0:
            params[k] = free[k]
            total -= 0.5 * rate * (free[k] - alpha) ** 2
        else:
            params[k] = floor + sign * math.exp(free[k])
            total += alpha * power * free[k] - rate * math.exp(power * free[k])
        if numbers[k, _FOLLOWS] < 0:
            params[k] += params[k - 1]
    for k in range(len(params) - 2, -1, -1):
        if numbers[k, _FOLLOWS] > 0:
            params[k] += params[k + 1]
    return total


def _to_free(numbers: Floats, free: Floats, slopes: Floats) -> None:
    """Turn derivatives in `params` into those in the unconstrained numbers."""
    for k in range(len(numbers) - 1, 0, -1):
        if numbers[k, _FOLLOWS] < 0:
            slopes[k - 1] += slopes[k]
    for k in range(len(numbers)):
        if numbers[k, _FOLLOWS] > 0:
            slopes[k + 1] += slopes[k]
        if numbers[k, _SIGN]:
            slopes[k] *= numbers[k, _SIGN] * math.exp(free[k])


def _stretch_prior(data: Data, state: State, stretch: float) -> tuple[float, float, float]:
    """The log prior of the stretched effects with the Jacobian, and its rough slope and curvature.

    Effects that grow with their SD lose as much density as the Jacobian gives them.
    """
    factor, total, slope, curve = math.exp(stretch), 0.0, 0.0, 1.0
    for c in range(1, len(state.gamma)):
        value, precision = factor * state.gamma[c], data.fixed_prior[1, c]
        gap = value - data.fixed_prior[0, c]
        total += stretch - 0.5 * precision * gap**2
        slope += 1 - precision * gap * value
        curve += 2 * precision * value**2
    for g in range(len(data.groups)):
        low, high, first, width = data.groups[g]
        for k in range(width):
            beta, sd = state.beta[k, low:high], state.sds[first + k]
            if is_held(state.priors, first + k):
                squares = dot(beta, beta) * (factor / sd) ** 2
                total += len(beta) * stretch - 0.5 * squares
                slope += len(beta) - squares
                curve += 2 * squares
            else:
                square = (factor * sd / state.priors[first + k, SCALE]) ** 2
                nu = min(state.priors[first + k, NU], 1e6)
                total += stretch + log_prior(state.priors, first + k, factor * sd)
                slope += 1 - (nu + 1) * square / (nu + square)
                curve += 1
    return total, slope, curve


@kernel
def _newton(
    data: Data, state: State, likelihood: CellLikelihood, centre: float, point: Vector, step: Vector
) -> float:
    """The log posterior at `point`, which is every u, the shift and the log of the stretch.

    It leaves Newton's step from there in `step`, and the curvature's factor in `likelihood.curve`.
    """
    numbers, curve, count = likelihood.numbers, likelihood.curve, len(likelihood.params)
    responses, residuals = likelihood.responses, likelihood.trial[0]
    shift, factor = point[count], math.exp(point[count + 1])
    spreads = likelihood.trial[1]
    for i in range(len(residuals)):
        spread = responses.working[i] - state.residuals[i] - responses.base[i] - centre
        spreads[i] = factor * spread
        residuals[i] = state.residuals[i] + spread - spreads[i] - shift
    total = constrain(numbers, point, likelihood.params)
    total += sum_scores(responses, residuals, spreads, likelihood.params, step, curve)
    _to_free(numbers, point, step)
    for k in range(len(step)):
        _to_free(numbers, point, curve[k])
    for k in range(len(step)):
        _to_free(numbers, point, curve[:, k])
    for k in range(count):
        alpha, rate, power, _, sign, _ = numbers[k]
        if sign == 0:
            step[k] -= rate * (point[k] - alpha)
            curve[k, k] += rate
        else:
            pull = rate * math.exp(power * point[k])
            step[k] += power * (alpha - pull)
            curve[k, k] += power**2 * max(alpha, pull)

    arm, precision = factor * (state.gamma[0] - centre), data.fixed_prior[1, 0]
    gap = centre + shift + arm - data.fixed_prior[0, 0]
    prior, slope, bend = _stretch_prior(data, state, point[count + 1])
    step[count] -= precision * gap
    step[count + 1] += slope - precision * gap * arm
    curve[count, count] += precision
    curve[count + 1, count] += precision * arm
    curve[count + 1, count + 1] += bend + precision * arm**2
    if not cholesky(curve, len(step)):
        return -math.inf
    solve_lower(curve, step)
    solve_upper(curve, step)
    return float(total + prior - 0.5 * precision * gap**2)


def _log_proposal(curve: Floats, start: Floats, step: Floats, end: Floats, part: float) -> float:
    total = 0.0
    for k in range(len(step)):
        normal = 0.0
        for m in range(k, len(step)):
            normal += curve[m, k] * (end[m] - start[m] - part * step[m])
        total += math.log(curve[k, k]) - 0.5 * normal**2 / (part * (2 - part))
    return total


@kernel
def move_jointly(
    rng: Generator, data: Data, tables: Tables, state: State, likelihood: CellLikelihood
) -> None:
    """The joint step. The caller must then refresh whatever follows from the state."""
    responses, curve, count = likelihood.responses, likelihood.curve, len(likelihood.params)
    points = likelihood.points
    here, there, step = points[1], points[2], points[3]
    centre = weight = 0.0
    for i in range(len(state.residuals)):
        centre += tables.weights[i] * (
            responses.working[i] - state.residuals[i] - responses.base[i]
        )
        weight += tables.weights[i]
    centre /= weight
    assign(here, points[0])
    before = _newton(data, state, likelihood, centre, here, step)
    # A whole step gives an independent draw from a normal posterior. Short ones cope with the rest.
    part = min(1.0, 2 - 2 * rng.random()) ** 3
    for k in range(len(there)):
        there[k] = math.sqrt(part * (2 - part)) * rng.standard_normal()
    solve_upper(curve, there)
    add(there, 1.0, here)
    add(there, part, step)
    forth = _log_proposal(curve, here, step, there, part)
    gain = _newton(data, state, likelihood, centre, there, step) - before
    ratio = gain + _log_proposal(curve, there, step, here, part) - forth
    # Far from the mode the way back is too unlikely, so the first sweeps take any gain.
    is_taken = (gain > 0 and not likelihood.corrects[0]) or rng.random() < math.exp(ratio)
    if not (is_taken and abs(gain) < math.inf):
        constrain(likelihood.numbers, here, likelihood.params)
        return
    factor = math.exp(there[count + 1])
    assign(points[0, :count], there)
    assign(state.residuals, likelihood.trial[0])
    add(state.gamma, factor - 1, state.gamma)
    state.gamma[0] += there[count] - (factor - 1) * centre
    for k in range(len(state.beta)):
        add(state.beta[k], factor - 1, state.beta[k])
    for row in range(len(state.sds)):
        state.sds[row] *= 1.0 if is_held(state.priors, row) else factor
