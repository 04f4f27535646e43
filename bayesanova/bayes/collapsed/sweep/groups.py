"""One group's turn in the sweep, for a Gaussian response."""

from numpy.random import Generator

from bayesanova.bayes.collapsed.sweep.covariances import set_precision, set_root, update_covariance
from bayesanova.bayes.collapsed.sweep.levels import colour, fixed_equations
from bayesanova.bayes.collapsed.sweep.passes import commit
from bayesanova.bayes.collapsed.sweep.spreads import (
    FEW_UNITS,
    Noise,
    update_collapsed,
    update_noise_behind,
)
from bayesanova.bayes.collapsed.sweep.state import Model, State, Tables, Work
from bayesanova.bayes.collapsed.sweep.vectors import fill, solve_upper
from bayesanova.linalg.compiled import step


@step
def refresh_root(model: Model, state: State, g: int) -> None:
    """Bring group g's root and precision up to date with its SDs and correlations."""
    _, _, first, width = model.groups[g]
    if width == 1:
        state.roots[g, 0, 0] = state.sds[first]
        state.precisions[g, 0, 0] = 1 / state.sds[first] ** 2
    else:
        sds = state.sds[first : first + width]
        set_root(state.roots[g], sds, state.correlations, model.pairs, g)
        set_precision(state.precisions[g], state.roots[g], width)


@step
def update_sds(
    rng: Generator,
    model: Model,
    tables: Tables,
    state: State,
    work: Work,
    g: int,
    ridge: Tables | None,
    may_trade: bool,
) -> None:
    """Update group g's SDs with its coefficients integrated out. `ridge` is None if no group has
    several batches, which spares compiling for them."""
    low, high, first, width = model.groups[g]
    if ridge is not None and width > 1:
        update_covariance(rng, model, tables, state, work, g, True)
    if width != 1:
        return
    scale, gram, sums = tables.scale[0], tables.gram[0, 0, low:high], tables.sums[0, 0, low:high]
    precisions, squares = work.levels[0, low:high], work.levels[1, low:high]
    for j in range(len(gram)):
        precisions[j] = scale * gram[j]
        squares[j] = scale * sums[j] ** 2 / gram[j] if gram[j] > 0 else 0.0
    update_collapsed(rng, state, first, precisions, squares)
    if may_trade and model.noise_rows[0] < FEW_UNITS * len(gram):
        beta, within = state.beta[0, low:high], model.noise_within[0] + state.squares[0]
        for j in range(len(gram)):
            within -= (sums[j] - gram[j] * beta[j]) ** 2 / gram[j] if gram[j] > 0 else 0.0
        noise = Noise(len(state.sds) - 1, model.noise_rows[0], scale * within)
        variance = state.sds[first] ** 2
        tables.scale[0] /= update_noise_behind(
            rng, state, first, variance, precisions, squares, noise
        )


@step
def draw_coefficients(
    rng: Generator, model: Model, tables: Tables, state: State, work: Work, g: int
) -> None:
    """Draw gamma with group g integrated out, and then the group."""
    low, high, _, width = model.groups[g]
    fill(work.step, 0.0)
    if fixed_equations(model, tables, state, work, g):
        for c in range(len(work.step)):
            work.step[c] = work.pull[c] + rng.standard_normal()
        solve_upper(work.schur, work.step)
    for k in range(width):
        for j in range(low, high):
            work.noise[k, j] = rng.standard_normal()
    colour(work, state.roots[g], state.beta, model.groups[g])
    commit(model, tables, state, work.change, work.step, g)
