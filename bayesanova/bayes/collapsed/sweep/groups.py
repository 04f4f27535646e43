"""One group's turn in the sweep, for a Gaussian response."""

from numpy.random import Generator

from bayesanova.bayes.collapsed.sweep.covariances import set_precision, set_root, update_covariance
from bayesanova.bayes.collapsed.sweep.levels import colour, fixed_equations
from bayesanova.bayes.collapsed.sweep.passes import commit
from bayesanova.bayes.collapsed.sweep.spreads import trade_with_noise, update_collapsed
from bayesanova.bayes.collapsed.sweep.state import Model, State, Tables, Work
from bayesanova.bayes.collapsed.sweep.vectors import dot, fill, solve_upper
from bayesanova.linalg.compiled import step

# A trade with the noise is worth its cost below this many units for each level.
FEW_UNITS = 2.5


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
    slopes: bool | None,
    may_trade: bool,
) -> None:
    """Update group g's SDs with its coefficients integrated out. `slopes` is None if no group has
    several batches, which spares compiling for them."""
    low, high, first, width = model.groups[g]
    if slopes is not None and width > 1:
        update_covariance(rng, model, tables, state, work, g)
    if width != 1:
        return
    scale, gram, sums = tables.scale[0], tables.gram[0, 0, low:high], tables.sums[0, 0, low:high]
    precisions, squares = work.levels[0, low:high], work.levels[1, low:high]
    for j in range(len(gram)):
        precisions[j] = scale * gram[j]
        squares[j] = scale * sums[j] ** 2 / gram[j] if gram[j] > 0 else 0.0
    update_collapsed(rng, state, first, precisions, squares)
    if may_trade and model.noise_rows[0] < FEW_UNITS * len(gram):
        beta = state.beta[0, low:high]
        total = model.noise_within[0] + state.squares[0] + 2 * dot(sums, beta)
        for j in range(len(gram)):
            total -= gram[j] * beta[j] ** 2
        noise_row, rows = len(state.sds) - 1, model.noise_rows[0]
        tables.scale[0] /= trade_with_noise(
            rng, state, first, precisions, squares, noise_row, rows, scale * total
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
