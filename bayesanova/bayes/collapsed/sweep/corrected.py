"""Other families: the Gaussian steps propose, and the true likelihood accepts or refuses.

Warm-up settles a Gaussian stand-in for each cell's likelihood, which is then fixed. Each proposal
is reversible for the stand-in, so its acceptance ratio is the change in the excess of the true log
likelihood over the stand-in's. The draws are exact however rough the stand-in is. Student's t
needs no correction, because it is Gaussian given a precision for each row.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba.extending import intrinsic, overload
from numpy.random import Generator

from bayesanova.arrays import Floats, Ints
from bayesanova.bayes.collapsed.slices import log_prior, slice_sampler
from bayesanova.bayes.collapsed.sweep.covariances import update_covariance
from bayesanova.bayes.collapsed.sweep.groups import refresh_root, update_sds
from bayesanova.bayes.collapsed.sweep.levels import colour, condition, fixed_equations, standardise
from bayesanova.bayes.collapsed.sweep.passes import commit, settle, subtract_change
from bayesanova.bayes.collapsed.sweep.spreads import update_centred
from bayesanova.bayes.collapsed.sweep.state import Likelihood, Model, State, Tables, Work
from bayesanova.bayes.collapsed.sweep.vectors import (
    add,
    add_product,
    assign,
    dot,
    fill,
    solve_upper,
)
from bayesanova.families import Family, log_gamma
from bayesanova.linalg.compiled import step

# Fresh draws from the stand-in mix best, but only small steps escape a tail that it underrates.
_SMALL_STEP_SHARE = 0.25
# A stretch is hardly ever accepted for a group with more levels than this.
_STRETCH_LEVELS = 100
_SDS, _FIXED, _LEVELS, _STRETCH = range(4)


@overload(log_gamma)  # type: ignore[untyped-decorator]
def _compiled_log_gamma(x: Any) -> Callable[[Any], Any]:
    def scalar(x: Any) -> Any:
        return math.lgamma(x)

    return scalar


@cache
def compiled_family(family: Family) -> tuple[Any, Any]:
    """The family's kernel and constant as C functions, so that one sweep serves all families."""
    return tuple(
        numba.cfunc(numba.float64(*[numba.float64] * count), cache=True, error_model="numpy")(part)
        for part, count in ((family.kernel, 5), (family.constant, 4))
    )


@intrinsic  # type: ignore[untyped-decorator]
def _call(_: Any, address: Any, arguments: Any) -> Any:
    """Call the C function of floats at an address."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(numba.float64)
        function = numba.core.cgutils.ir.FunctionType(kind, [kind] * len(arguments))
        pointer = builder.inttoptr(values[0], function.as_pointer())
        return builder.call(pointer, numba.core.cgutils.unpack_tuple(builder, values[1]))

    return numba.float64(address, arguments), generate


@step
def excess_of(tables: Tables, truth: Likelihood, residuals: Floats, out: Floats) -> None:
    for i in range(len(residuals) if truth.corrects[0] else 0):
        eta = truth.anchor[i] - residuals[i]
        exact = _call(truth.kernel, (eta, truth.y[i], truth.size[i], 1.0, truth.shape[0]))
        out[i] = truth.counts[i] * exact + 0.5 * tables.weights[i] * residuals[i] ** 2


@step
def _try(
    model: Model, tables: Tables, state: State, work: Work, truth: Likelihood, g: int
) -> float:
    """Evaluate the proposal that `work` describes, and return the gain in excess."""
    residuals, excess = truth.trial[0], truth.trial[1]
    assign(residuals, state.residuals)
    subtract_change(residuals, model, work.change, g)
    for c in range(len(work.step)):
        add(residuals, -work.step[c], model.fixed[c])
    excess_of(tables, truth, residuals, excess)
    gain = 0.0
    for i in range(len(excess)):
        gain += excess[i] - truth.excess[i]
    return gain


@step
def _accepts(rng: Generator, truth: Likelihood, log_ratio: float) -> bool:
    return not truth.corrects[0] or log_ratio >= 0 or rng.random() < math.exp(log_ratio)


@step
def _propose_fixed(rng: Generator, work: Work, is_small: bool) -> float:
    """Set gamma's step, and return what its log acceptance ratio has besides the excess."""
    size = 2.4 / math.sqrt(len(work.step))
    for c in range(len(work.step)):
        normal = rng.standard_normal()
        work.step[c] = size * normal if is_small else work.pull[c] + normal
    extra = dot(work.step, work.pull) - 0.5 * dot(work.step, work.step) if is_small else 0.0
    solve_upper(work.schur, work.step)
    return extra


@step
def _propose_levels(
    rng: Generator, work: Work, low: int, high: int, width: int, is_small: bool
) -> None:
    """Set new noise, and start each level's log acceptance ratio in `levels[0]`."""
    size = 2.4 / math.sqrt(width) * math.exp(rng.standard_normal())
    for j in range(low, high):
        work.levels[0, j] = 0.0
        for k in range(width):
            old, new = work.noise[k, j], rng.standard_normal()
            if is_small:
                new = old + size * new
                work.levels[0, j] += 0.5 * (old * old - new * new)
            work.noise[k, j] = new


@step
def _propose_stretch(
    rng: Generator, tables: Tables, state: State, work: Work, group: Ints
) -> float:
    """Multiply the SDs and the coefficients by one factor; the result is as `_propose_fixed`'s.

    Under separation the data bound the effects on one side only, and no Gaussian can say so.
    """
    low, high, first, width = group
    x = 0.7 * rng.standard_normal()
    factor, extra = math.exp(x), width * x
    for k in range(width):
        beta, change = state.beta[k, low:high], work.change[k, low:high]
        extra += (factor - 1) * dot(tables.sums[0, k, low:high], beta)
        for m in range(width):
            fill(change, 0.0)
            add_product(change, 1 - factor**2, tables.gram[k, m, low:high], state.beta[m, low:high])
            extra += 0.5 * dot(change, beta)
        fill(change, 0.0)
        add(change, factor - 1, beta)
        extra -= log_prior(state.priors, first + k, state.sds[first + k])
        state.sds[first + k] *= factor
        extra += log_prior(state.priors, first + k, state.sds[first + k])
    return float(extra)


@step
def _choose_levels(rng: Generator, model: Model, work: Work, truth: Likelihood, g: int) -> None:
    """Accept or refuse each level on its own, undoing the proposal where it is refused."""
    low, high, _, width = model.groups[g]
    codes, verdicts, excess = model.codes[g], work.levels[0], truth.trial[1]
    for i in range(len(codes)):
        verdicts[codes[i]] += excess[i] - truth.excess[i]
    for j in range(low, high):
        verdicts[j] = _accepts(rng, truth, verdicts[j])
        for k in range(width):
            work.change[k, j] *= verdicts[j]
    for i in range(len(codes)):
        excess[i] = excess[i] if verdicts[codes[i]] else truth.excess[i]


@step
def corrected_turn(
    rng: Generator,
    model: Model,
    tables: Tables,
    state: State,
    work: Work,
    truth: Likelihood,
    g: int,
    slopes: Tables | None,
) -> None:
    """Propose the SDs and then gamma, with the coefficients carried along, and then the levels."""
    group, slots = model.groups[g], len(tables.sums)
    low, high, first, width = group
    sds, correlations = truth.saved[: len(state.sds)], truth.saved[len(state.sds) :]
    pivots = model.pivots[first : first + width]
    can_stretch = 0 < high - low <= _STRETCH_LEVELS and dot(pivots, pivots) == 0
    for move in range(_STRETCH + 1):
        assign(sds, state.sds)
        assign(correlations, state.correlations)
        is_small = truth.corrects[0] and rng.random() < _SMALL_STEP_SHARE
        refresh_root(model, state, g)
        condition(tables, work, state.roots[g], group, slots)
        standardise(work, state.roots[g], state.beta, group)
        fill(work.step, 0.0)
        extra = 0.0
        if move == _SDS and width:
            update_sds(rng, model, tables, state, work, g, slopes, False)
            refresh_root(model, state, g)
            condition(tables, work, state.roots[g], group, slots)
        elif move == _FIXED and fixed_equations(model, tables, state, work, g):
            extra = _propose_fixed(rng, work, is_small)
        elif move == _LEVELS and width:
            _propose_levels(rng, work, low, high, width, is_small)
        elif move == _STRETCH and is_small and can_stretch:
            extra = _propose_stretch(rng, tables, state, work, group)
        else:
            continue
        if move != _STRETCH:
            colour(work, state.roots[g], state.beta, group)
        gain = _try(model, tables, state, work, truth, g)
        if move == _LEVELS:
            _choose_levels(rng, model, work, truth, g)
        if move == _LEVELS or _accepts(rng, truth, gain + extra):
            assign(truth.excess, truth.trial[1])
            commit(model, tables, state, work.change, work.step, g)
            if move == _FIXED:
                settle(model, tables, state)
                for k in range(width):
                    for c in range(len(work.step)):
                        add(
                            tables.sums[0, k, low:high],
                            -work.step[c],
                            tables.sums[1 + c, k, low:high],
                        )
        else:
            assign(state.sds, sds)
            assign(state.correlations, correlations)
    # With many levels the stand-in's errors add up and the first proposal is often refused.
    if width == 1:
        beta = state.beta[0, low:high]
        update_centred(rng, state, first, float(len(beta)), dot(beta, beta))
    if slopes is not None and width > 1:
        update_covariance(rng, model, tables, state, work, g, False)


@step
def _parameter_density(x: float, given: tuple[Model, State, Likelihood, int]) -> float:
    """The log density of the log of one residual SD or, for `level` -1, of the shape's rise."""
    model, state, truth, level = given
    first, value = len(state.sds) - len(model.noise_rows), math.exp(x)
    shape, alpha, rate, power, floor = truth.shape
    if level < 0:
        shape = floor + value
        total = alpha * power * x - rate * value**power
    else:
        total = x + log_prior(state.priors, first + level, value)
    for i in range(len(truth.y)):
        if level < 0 or model.noise[i] == level:
            sd = state.sds[first + model.noise[i]] if len(model.noise_rows) else 1.0
            row = (truth.y[i], truth.size[i], sd if level < 0 else value, shape)
            exact = _call(truth.kernel, (truth.anchor[i] - state.residuals[i], *row))
            total += truth.counts[i] * (exact + _call(truth.constant, row))
    return float(total)


_slice_parameter = slice_sampler(_parameter_density)


@step
def update_family(
    rng: Generator, model: Model, tables: Tables, state: State, truth: Likelihood
) -> None:
    """Update the family's shape and any residual SDs, given the linear predictor."""
    if math.isnan(truth.shape[0]):
        return
    first = len(state.sds) - len(model.noise_rows)
    for level in range(-1, len(model.noise_rows)):
        own = truth.shape if level < 0 else state.sds[first + level :]
        floor, given = truth.shape[4] if level < 0 else 0.0, (model, state, truth, level)
        own[0] = floor + math.exp(_slice_parameter(rng, math.log(own[0] - floor), given))
    excess_of(tables, truth, state.residuals, truth.excess)


@step
def mix_scales(
    rng: Generator, model: Model, tables: Tables, state: State, truth: Likelihood
) -> None:
    """Draw the precisions that make Student's t a mixture of normals: an exact stand-in."""
    nu, noise = truth.shape[0], state.sds[len(state.sds) - len(model.noise_rows) :]
    for i in range(len(truth.y)):
        spread = nu * noise[model.noise[i]] ** 2 / truth.size[i] + state.residuals[i] ** 2
        tables.weights[i] = 2 * rng.standard_gamma(truth.counts[i] * (nu + 1) / 2) / spread
