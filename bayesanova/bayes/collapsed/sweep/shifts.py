"""Moves along the ridges between a coarse batch and a finer one, which no fitted value feels.

Raising a coarse effect by δ and lowering each of its fine levels by δd leaves only the priors to
decide δ. The fine levels then act as data on the coarse effect, with precision h = Σ d'Λd, so the
coarse SD can be updated with its coefficients integrated out, just as against the likelihood.
"""

import math

from numpy.random import Generator

from bayesanova.bayes.collapsed.sweep.groups import FEW_UNITS
from bayesanova.bayes.collapsed.sweep.spreads import trade_with_noise, update_collapsed
from bayesanova.bayes.collapsed.sweep.state import Model, State, Work
from bayesanova.bayes.collapsed.sweep.vectors import dot, fill
from bayesanova.linalg.compiled import step


@step
def shift(rng: Generator, model: Model, state: State, work: Work, number: int) -> None:
    coarse, batch, fine, start = model.shifts[number]
    low, high, first, width = model.groups[fine]
    parents = model.parents[start : start + high - low]
    top_low, top_high, row, top_width = model.groups[coarse]
    effects = state.beta[batch, top_low:top_high] if coarse >= 0 else state.gamma[:1]
    count = len(effects)
    precisions, pulls, squares = (
        work.levels[0, :count],
        work.levels[1, :count],
        work.levels[2, :count],
    )
    fill(precisions, 0.0)
    fill(pulls, 0.0)
    for k in range(width):
        for m in range(width):
            left, right = model.directions[k, start:], model.directions[m, start:]
            beta, entry = state.beta[m, low:high], state.precisions[fine, k, m]
            for j in range(len(parents)):
                precisions[parents[j]] += entry * left[j] * right[j]
                pulls[parents[j]] += entry * left[j] * beta[j]

    noise = 1.0
    if top_width == 1:
        gain = 0.0
        for a in range(count):
            total = pulls[a] + precisions[a] * effects[a]
            squares[a] = total**2 / precisions[a] if precisions[a] > 0 else 0.0
            gain += effects[a] * (pulls[a] + total)
        update_collapsed(rng, state, row, precisions, squares)
        if width == 1 and len(parents) < FEW_UNITS * count:
            beta, units = state.beta[0, low:high], float(len(parents))
            gain += state.precisions[fine, 0, 0] * dot(beta, beta)
            noise = trade_with_noise(rng, state, row, precisions, squares, first, units, gain)
            state.precisions[fine, 0, 0] /= noise
        state.precisions[coarse, 0, 0] = 1 / state.sds[row] ** 2

    for a in range(count):
        if coarse >= 0:
            prior, pull = state.precisions[coarse, batch, batch], pulls[a] / noise
            for m in range(top_width):
                pull -= state.precisions[coarse, batch, m] * state.beta[m, top_low + a]
        else:
            prior = model.fixed_prior[1, 0]
            pull = pulls[a] - prior * (effects[a] - model.fixed_prior[0, 0])
        sd = 1 / math.sqrt(prior + precisions[a] / noise)
        pulls[a] = sd * (sd * pull + rng.standard_normal())
        effects[a] += pulls[a]
    for k in range(width):
        beta, direction = state.beta[k, low:high], model.directions[k, start:]
        for j in range(len(parents)):
            beta[j] -= direction[j] * pulls[parents[j]]
