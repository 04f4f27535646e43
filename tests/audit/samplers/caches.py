"""After a long run, whatever a chain keeps between sweeps must still follow from its position.

Each function gives the name of a cached quantity, its value, the value worked out afresh, and
perhaps the size against which they are compared.
"""

from copy import deepcopy

import numpy as np

from bayesanova.engines.gibbs.correlated.sampler import CorrelatedGibbs
from bayesanova.engines.gibbs.independence import proposals
from bayesanova.engines.gibbs.independence.sampler import IndependenceSampler
from bayesanova.engines.gibbs.nested.sampler import NestedGibbs
from bayesanova.engines.gibbs.slices import log_prior
from bayesanova.engines.gibbs.strata.sampler import StrataGibbs
from bayesanova.engines.gibbs.sweep.chains import SweepGibbs
from bayesanova.engines.gibbs.sweep.dispersion import refresh_log_weights
from bayesanova.engines.gibbs.sweep.equations import cross_products, refresh_residuals
from bayesanova.engines.gibbs.sweep.variances import refresh_root

TOLERANCE = 1e-7


def errors(model, gibbs, sweeps, seed):
    """By cached quantity, its largest error over its size."""
    chain, found = gibbs.chain(np.random.default_rng(seed)), {}
    chain.warm_up(gibbs.warm_up)
    last = chain.draw(sweeps).coefficients[:, -1]
    for name, kept, fresh, *size in _CACHES[type(gibbs)](model, gibbs, chain, last):
        size = size[0] if size else np.abs(fresh).max(initial=1e-300)
        found[name] = float(np.max(np.abs(kept - fresh) / size, initial=0.0))
    return found


def _strata(model, gibbs, chain, _):
    layout, state, strata = model.design.layout, chain._state, gibbs.strata
    y, lattice = model.design.less_offset - gibbs.origin, layout.lattice
    totals = gibbs.totals + np.bincount(layout.missing, state.filled, layout.cells.levels)
    means = totals / layout.replicates
    between, outside = lattice.sums_of_squares(means)
    within = np.append(y - layout.cells.times(means), state.filled - means[layout.missing])
    squares = np.append(between, outside + within @ within / layout.replicates) * layout.replicates
    squares[0] = layout.replicates * len(means) * (means.mean() + gibbs.shift) ** 2
    yield "sums of squares", state.squares, squares, state.variances
    sums = [*(grouping.sums(totals) for grouping in lattice.groupings), state.filled]
    yield "level sums", state.sums, np.concatenate(sums), model.prior.scale
    spans = (strata.spans[:, :, None] == np.arange(len(squares))).any(axis=1)
    variances = strata.floor + strata.rows * state.sds**2 @ spans
    yield "strata's variances", state.variances, variances, variances


def _nested(model, gibbs, chain, _):
    at, tree = chain._at, gibbs.tree
    depth = len(at.place) - 1
    sds, noise = at.sds[:depth], at.sds[depth]
    unit = sds[0] ** 2 + noise**2
    ratios = sds / np.append(noise, np.full(depth - 1, np.sqrt(unit)))
    yield "coordinates", at.place[:depth], np.log1p(np.sqrt(ratios))
    yield "variances", at.factors[1], sds**2 / unit
    precisions, determinant = tree.sums[0] / noise**2, tree.rows * np.log(noise**2 / unit)
    for level, sd in enumerate(sds):
        low, high, end = tree.starts[level : level + 3]
        determinant += np.log1p(sd**2 * precisions).sum()
        left = precisions / (1 + sd**2 * precisions)
        precisions = np.bincount(tree.parents[low:high] - high, left)
        yield f"precisions {level}", at.nodes[0, high:end], unit * precisions
    yield "log determinant", at.below[0, depth], determinant, 1.0


def _independence(model, gibbs, chain, _):
    """The weight of the chain's state is its posterior density over that of its proposal."""
    plan, proposer, sds = gibbs.plan, gibbs.proposer, chain._state[: len(gibbs.priors)]
    columns, design = plan.weighted.T / model.design.size[:, None], model.design
    spreads = np.append(sds[plan.owner[: -len(gibbs.fixed_sds)]], gibbs.fixed_sds)
    y = design.less_offset - plan.fixed @ gibbs.fixed_means
    scaled = np.sqrt(design.size)[:, None] / sds[-1] * np.column_stack([columns * spreads, y])
    stacked = np.vstack([scaled, np.eye(len(spreads), len(spreads) + 1)])
    pivots = np.abs(np.linalg.qr(stacked, "r").diagonal())
    weight = -np.log(pivots[:-1]).sum() - pivots[-1] ** 2 / 2 - design.n * np.log(sds[-1])
    weight += np.log(gibbs.fixed_sds).sum()
    for done, row in enumerate(plan.order):
        error = plan.ems[row, plan.order[:done]] @ sds[plan.order[:done]] ** 2
        place = np.log(error / proposer.usual[row]) / proposals._BIN_WIDTH if done else -np.inf
        table = proposer.tables[
            row, int(np.clip(place + proposals.BINS / 2, 0, proposals.BINS - 1))
        ]
        chances, (unit, centre, width, first, step) = np.split(table, [proposals.CELLS + 1])
        far = (np.arcsinh(sds[row] / unit) - centre) / width
        chance = np.diff(chances)[int((far / (1 + abs(far)) - first) / step)] / chances[-1]
        slope = np.hypot(sds[row], unit) * width * (1 + abs(far)) ** 2
        weight += log_prior(gibbs.priors, row, sds[row]) - np.log(chance / step / slope)
    # Its sums of squares cancel, and may lose six digits before it gives way to another sampler.
    yield "weight", chain._weight, weight, 10.0


def _sweep(model, gibbs, chain, coefficients):
    state, tables, likelihood, data = chain._state, chain._tables, chain._likelihood, gibbs.data
    eta, cells = model.linear_predictor(coefficients), gibbs.plan.cells
    if likelihood is None:
        residuals = gibbs.means - cells.pool(eta - gibbs.base, model.design.size)[1]
        noise = state.sds[-len(data.noise_rows) :][data.noise]
        yield "weights", tables.weights * tables.scale, data.weights / noise**2
    else:
        residuals = likelihood.responses.working - eta[cells.rows]
        params = gibbs.family.constrain(likelihood.points[0, : len(likelihood.params)])
        yield "family's parameters", likelihood.params, params
    yield "residuals", state.residuals, residuals, model.prior.scale
    yield "copies of an SD", state.sds, state.sds[gibbs.plan.leaders], state.sds

    fresh, summed = deepcopy((state, tables))
    cross_products(data, summed)
    refresh_residuals(data, summed, fresh)
    # What is known to be stale is worked out again before it is next used.
    if not chain._is_stale:
        yield "Z'WZ", tables.gram, summed.gram
        yield "Z'WX", tables.sums[1:], summed.sums[1:], np.abs(summed.fixed).max()
        yield "X'WX", tables.fixed, summed.fixed
        yield "score", state.score, fresh.score, np.sqrt(fresh.squares * summed.fixed.diagonal())
        yield "squares", state.squares, fresh.squares
    for g in range(0 if gibbs.plan.swaps else len(data.codes)):
        refresh_root(data, fresh, g)
        yield f"precision {g}", state.precisions[g], fresh.precisions[g]
    if likelihood is not None and likelihood.corrects[0]:
        kept = likelihood.log_weights.copy()
        refresh_log_weights(data, tables, state, likelihood)
        yield "log weights", kept, likelihood.log_weights


def _correlated(model, gibbs, chain, _):
    marginal, state = gibbs.marginal, chain.state
    if gibbs.visits:
        yield "symmetry of Σ", state.sigma, state.sigma.T
        return
    site, interpolated = chain._at.density, marginal._interpolated
    marginal._interpolated = None
    fresh = next(gibbs.guide.positions(chain.sites, chain._at.z[None]))
    marginal._interpolated = interpolated
    yield "SDs", state.sds[marginal.free], fresh.density.sds[marginal.free]
    yield "proposal's density", np.array(chain._at.guessed), fresh.guessed, 1.0
    # Held SDs leave pivots that keep only a few digits, as do interpolated sums.
    yield "log posterior", site(), fresh.density(), 1e5


_CACHES = {
    StrataGibbs: _strata,
    NestedGibbs: _nested,
    IndependenceSampler: _independence,
    SweepGibbs: _sweep,
    CorrelatedGibbs: _correlated,
}
