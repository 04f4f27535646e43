"""The sweep itself."""

from numpy.random import Generator

from bayesanova.arrays import Floats
from bayesanova.bayes.collapsed.slices import update_pooled_scale
from bayesanova.bayes.collapsed.sweep.corrected import corrected_turn, excess_of
from bayesanova.bayes.collapsed.sweep.family_parameters import mix_scales, update_family
from bayesanova.bayes.collapsed.sweep.groups import draw_coefficients, refresh_root, update_sds
from bayesanova.bayes.collapsed.sweep.levels import condition
from bayesanova.bayes.collapsed.sweep.noise import loosen_noise, update_noise
from bayesanova.bayes.collapsed.sweep.passes import gather, settle, tabulate
from bayesanova.bayes.collapsed.sweep.shifts import shift, shift_together
from bayesanova.bayes.collapsed.sweep.state import Likelihood, Model, State, Tables, Work
from bayesanova.bayes.collapsed.sweep.vectors import assign
from bayesanova.linalg.compiled import kernel


@kernel
def advance(
    rng: Generator,
    model: Model,
    tables: Tables,
    state: State,
    work: Work,
    likelihood: Likelihood | None,
    ridge: Tables | None,
    by_level: bool | None,
    is_stale: bool,
    out: Floats,
) -> bool:
    """Make a sweep for each row of `out`, which takes the SDs, the pooled scale, the shape, the
    correlations, gamma and then each batch. `is_stale` says that the weights have been changed,
    and so does the result, for the next call.

    `likelihood`, `ridge` and `by_level` are None for a Gaussian response, groups of one batch and
    one residual SD. Numba then leaves their branches out, which halves the time to compile.
    """
    for draw in range(len(out)):
        if is_stale:
            tabulate(model, tables)
            settle(model, tables, state)
            if likelihood is not None:
                excess_of(tables, likelihood, state.residuals, likelihood.excess)
        # A lone intercept has no need of the last turn: every other one draws it, and so do shifts.
        for g in range(max(1, len(model.groups) - (len(state.gamma) == 1))):
            if by_level is not None:
                loosen_noise(rng, model, tables, state, work, g)
            gather(model, tables, state, g)
            if likelihood is not None:
                corrected_turn(rng, model, tables, state, work, likelihood, g, ridge)
            if likelihood is None:
                # The squares are current only for the first group, which has the most levels.
                may_trade = g == 0 and len(model.noise_rows) == 1
                update_sds(rng, model, tables, state, work, g, ridge, may_trade)
            refresh_root(model, state, g)
            if likelihood is None:
                condition(tables, work, state.roots[g], model.groups[g], len(tables.sums))
                draw_coefficients(rng, model, tables, state, work, g)
        for number in range(len(model.shifts)):
            shift(rng, model, state, work, number)
        if ridge is not None:
            for number in model.together:
                shift_together(rng, model, ridge, state, work, number)
        settle(model, tables, state)
        is_stale = False
        if likelihood is None:
            is_stale = update_noise(rng, model, tables, state)

        row = out[draw]
        row[len(state.sds)] = update_pooled_scale(rng, state.priors, state.sds)
        if likelihood is not None:
            update_family(rng, model, tables, state, likelihood)
            row[len(state.sds) + 1] = likelihood.shape[0]
            is_stale = len(model.noise_rows) > 0
            if is_stale:
                mix_scales(rng, model, tables, state, likelihood)
        assign(row[: len(state.sds)], state.sds)
        end = len(state.sds) + 2
        for part in (state.correlations, state.gamma):
            assign(row[end : end + len(part)], part)
            end += len(part)
        for g in range(len(model.groups)):
            low, high, _, width = model.groups[g]
            for k in range(width):
                assign(row[end : end + high - low], state.beta[k, low:high])
                end += high - low
    return is_stale
