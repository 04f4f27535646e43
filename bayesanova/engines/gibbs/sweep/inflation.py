"""The passes over the cells for counts with extra zeros, and the update of their parameters.

Which zeros are extra is summed out, not drawn. More extra zeros go with a higher mean count and a
larger theta, along a bent ridge that one-at-a-time steps cross slowly. So a short Hamiltonian
trajectory moves the parameters together with the effects on the inflation's
own terms. `params` are theta, unless the counts are Poisson, and then the coefficients of
`Responses.columns`.
"""

import math

from numpy.random import Generator

from bayesanova.arrays import Floats
from bayesanova.compiled import Matrix, Vector, kernel
from bayesanova.engines.gibbs.sweep.own_parameters import constrain
from bayesanova.engines.gibbs.sweep.state import CellLikelihood, Data, Responses, State
from bayesanova.linalg.loops import add, assign, cholesky, dot, fill, solve_lower, solve_upper
from bayesanova.model.families.elementary import exp, log1p, softplus

# Warm-up tunes the step to this rate of acceptance.
_ACCEPTED = 0.8
# In SDs at the typical curvature. Where extra zeros may be rare, the tail is several of those long.
_LONGEST, _MOST_STEPS = 6.0, 24
# Up to this count, a product is quicker than the log of the gamma function.
_SMALL_COUNT = 16
# Past this theta the counts are Poisson, and the product could overflow.
_LARGEST_THETA = 1e11


def _theta(responses: Responses, params: Floats) -> float:
    """Zero stands for Poisson counts."""
    return min(params[0], _LARGEST_THETA) if len(params) > len(responses.columns) else 0.0


def _fill_logits(responses: Responses, params: Floats, out: Floats) -> None:
    fill(out, 0.0)
    for k in range(len(responses.columns)):
        add(out, params[k - len(responses.columns)], responses.columns[k])


def _cell(eta: float, y: float, logit: float, theta: float) -> tuple[float, float, float, float]:
    """The part of the log density with eta, and what its derivatives need.

    That is the chance that the cell's rows are counts and not extra zeros, their mean, and
    log(1 + mean / theta). There is no branch, so that the loops over the cells are vectorised.
    """
    mean = exp(eta)
    spread = log1p(mean * (1 / theta if theta else 0.0))
    zero = -theta * spread if theta else -mean
    either, share = softplus(zero - logit), 1.0 if y > 1 else y
    exact = y * (eta - spread) + share * zero if y else 0.0
    return exact + (1 - share) * (logit + either), 1 - (1 - share) * exp(-either), mean, spread


def _rising(y: float, theta: float) -> tuple[float, float]:
    """The log of Γ(theta + y) / (Γ(theta) theta^y), and its derivative in theta.

    Added events leave fractions. A `y` below 1 is that share of a one, for which this is zero.
    """
    product, slope, done = 1.0, 0.0, float(max(int(min(y, _SMALL_COUNT)), 1))
    for j in range(1, int(done)):
        product *= 1 + j / theta
        slope -= j / (theta * (theta + j))
    total = math.log(product)
    if y > done:
        # Stirling's series, whose leading terms are subtracted before they can lose digits.
        low, high, more = theta + done, theta + y, y - done
        rise = math.log1p(more / low)
        total += (low - 0.5) * rise + more * (math.log(high / theta) - 1)
        total += (1 / high - 1 / low) / 12 - (1 / high**3 - 1 / low**3) / 360
        slope += rise + 0.5 * more / (low * high) - more / theta + (1 / low**2 - 1 / high**2) / 12
    return total, slope


@kernel
def fill_log_weights(
    responses: Responses,
    start: int,
    residuals: Vector,
    weights: Vector,
    sd: float,
    params: Vector,
    old: Vector,
    out: Vector,
) -> float:
    """As in `family_passes.py`, for all the cells."""
    theta, gain = _theta(responses, params), 0.0
    _fill_logits(responses, params, out)
    working, y, counts = responses.working, responses.y, responses.counts
    for i in range(len(out)):
        exact = _cell(working[i] - residuals[i], y[i], out[i], theta)[0]
        out[i] = counts[i] * exact + 0.5 * weights[i] * residuals[i] ** 2
        gain += out[i] - old[i]
    return gain


@kernel
def _score_cells(responses: Responses, theta: float, cells: Matrix) -> float:
    """The log likelihood. `cells` comes with each one's residual and logit, and is left with its
    scores in eta, in the logit and in log theta."""
    etas, logits, thetas = cells[0], cells[1], cells[2]
    working, ys, counts = responses.working, responses.y, responses.counts
    # The cells are in the order of their counts.
    total = last = rising = slope = 0.0
    for i in range(len(ys)):
        if theta and ys[i] != last:
            (rising, slope), last = _rising(ys[i], theta), ys[i]
        total += counts[i] * rising
        thetas[i] = slope
    inverse = 1 / theta if theta else 0.0
    for i in range(len(ys)):
        y, log_total = ys[i], softplus(logits[i])
        exact, counted, mean, spread = _cell(working[i] - etas[i], y, logits[i], theta)
        total += counts[i] * (exact - log_total)
        share = 1 / (1 + mean * inverse)
        etas[i], logits[i] = (y - counted * mean) * share, exp(-log_total) - counted
        thetas[i] = theta * (thetas[i] - counted * spread) + (y * inverse + counted) * mean * share
    return total


def _weighted_dot(weights: Floats, a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += weights[i] * a[i] * b[i]
    return total


@kernel
def _log_posterior(
    state: State, likelihood: CellLikelihood, point: Vector, slopes: Vector, outer: Matrix
) -> float:
    """At `point`, which is every u and then each shift. Its gradient is left in `slopes`.

    The outer products of the cells' scores are added to `outer`, unless that is empty.
    """
    responses, ridge, params = likelihood.responses, likelihood.ridge, likelihood.params
    count, own = len(params), ridge.work[0]
    total = constrain(likelihood.numbers, point, params)
    theta, first = _theta(responses, params), count - len(responses.columns)
    for k in range(count):
        alpha, rate, power, _, sign, _ = likelihood.numbers[k]
        pull = rate * math.exp(power * point[k]) if sign else rate * (point[k] - alpha)
        slopes[k] = power * (alpha - pull) if sign else -pull
    for k in range(count, len(point)):
        slopes[k] = ridge.pull[k - count] - dot(ridge.prior[k - count], point[count:])
        total += 0.5 * (slopes[k] + ridge.pull[k - count]) * point[k]

    cells, counts, columns = likelihood.trial, responses.counts, responses.columns
    assign(cells[0], state.residuals)
    for k in range(count, len(point)):
        add(cells[0], -point[k], ridge.eta[k - count])
    _fill_logits(responses, params, cells[1])
    total += _score_cells(responses, theta, cells)
    if first:
        slopes[0] += dot(counts, cells[2])
    for k in range(first, len(point)):
        column = columns[k - first] if k < count else ridge.eta[k - count]
        slopes[k] += _weighted_dot(counts, column, cells[1 if k < count else 0])
    for i in range(len(counts) if len(outer) else 0):
        own[0] = cells[2, i]
        for k in range(first, count):
            own[k] = cells[1, i] * columns[k - first, i]
        for k in range(count, len(point)):
            own[k] = cells[0, i] * ridge.eta[k - count, i]
        for k in range(len(outer)):
            add(outer[k], counts[i] * own[k], own)
    return float(total)


def _shifts_prior(data: Data, state: State, likelihood: CellLikelihood) -> None:
    """The slope and the curvature of the coefficients' log prior along the shifts."""
    ridge = likelihood.ridge
    for a in range(len(ridge.pull)):
        fill(ridge.prior[a], 0.0)
        pull = 0.0
        for c in range(len(state.gamma)):
            weight = ridge.gamma[a, c] * data.fixed_prior[1, c]
            pull -= weight * (state.gamma[c] - data.fixed_prior[0, c])
            for b in range(len(ridge.pull)):
                ridge.prior[a, b] += weight * ridge.gamma[b, c]
        for g in range(len(data.groups) - 1):
            low, high, _, width = data.groups[g]
            own = ridge.beta[a, low:high]
            for k in range(width):
                pull -= state.precisions[g, 0, k] * dot(own, state.beta[k, low:high])
            for b in range(len(ridge.pull)):
                ridge.prior[a, b] += state.precisions[g, 0, 0] * dot(own, ridge.beta[b, low:high])
        ridge.pull[a] = pull


@kernel
def follow_ridge(rng: Generator, data: Data, state: State, likelihood: CellLikelihood) -> None:
    """The Hamiltonian step. The caller must then refresh whatever follows from the residuals.

    The mass matrix is the priors' curvature, plus the scores' outer product averaged over warm-up.
    """
    ridge, count, tuning = likelihood.ridge, len(likelihood.params), likelihood.ridge.tuning
    point, slopes, momentum = ridge.work[1], ridge.work[2], ridge.work[3]
    mass, size, scratch = likelihood.curve, len(point), ridge.work[4]
    rate = 5 / (5 + tuning[0]) if tuning[0] < ridge.warm_up else 0.0
    tuning[0] += 1
    _shifts_prior(data, state, likelihood)
    fill(point, 0.0)
    assign(point[:count], likelihood.points[0])
    for k in range(size):
        fill(mass[k], 0.0)
    energy = -_log_posterior(state, likelihood, point, slopes, mass[: size if rate else 0])
    for k in range(size):
        if rate and abs(energy) < math.inf:
            add(mass[k], -1.0, ridge.information[k])
            add(ridge.information[k], rate, mass[k])
        assign(mass[k], ridge.information[k])
        if k < count:
            _, precision, power, _, _, _ = likelihood.numbers[k]
            mass[k, k] += precision * power**2
        else:
            add(mass[k, count:], 1.0, ridge.prior[k - count])
        momentum[k] = rng.standard_normal()
    if not cholesky(mass, size):
        return
    energy += 0.5 * dot(momentum, momentum)

    # Random lengths cope with a curvature that changes along the ridge.
    step, density = math.exp(tuning[1]) * (0.4 + 0.8 * rng.random()), 0.0
    length = _LONGEST * (0.3 + 0.7 * rng.random())
    steps = min(_MOST_STEPS, math.ceil(length / math.exp(tuning[1])))
    for k in range(steps + 1):
        if k:
            assign(scratch, momentum)
            solve_upper(mass, scratch)
            add(point, step, scratch)
            density = _log_posterior(state, likelihood, point, slopes, mass[:0])
        solve_lower(mass, slopes)
        add(momentum, step if 0 < k < steps else step / 2, slopes)
    gain = energy + density - 0.5 * dot(momentum, momentum)
    chance = math.exp(min(gain, 0.0)) if abs(gain) < math.inf else 0.0
    tuning[1] = min(0.0, tuning[1] + math.sqrt(rate) * (chance - _ACCEPTED))
    if rng.random() < chance:
        assign(likelihood.points[0, :count], point)
        for a in range(size - count):
            add(state.residuals, -point[count + a], ridge.eta[a])
            add(state.gamma, point[count + a], ridge.gamma[a])
            add(state.beta[0], point[count + a], ridge.beta[a])
    constrain(likelihood.numbers, likelihood.points[0], likelihood.params)
