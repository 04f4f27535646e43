"""NUTS on the PyMC model, run by nutpie.

`pm.sample` would compile four functions on every call. Here one compiled function gives the log
density, its gradient and the model's named variables, and PyTensor's cache holds it for next time.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numba
import numpy as np
import nutpie
from nutpie.compiled_pyfunc import from_pyfunc
from pymc.model.transform.optimization import freeze_dims_and_data
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import join_nonshared_inputs
from pytensor import grad
from pytensor.compile import get_mode
from pytensor.graph import rewrite_graph

from bayesanova import limits
from bayesanova.arrays import Floats
from bayesanova.engines.pymc.model import pymc_model
from bayesanova.errors import AnovaError, LimitError
from bayesanova.model.model import Model
from bayesanova.model.parameters import POOLED_SCALE
from bayesanova.posterior.draws import ESS_WANTED, RHAT_WANTED, Posterior
from bayesanova.posterior.trace import from_idata, needed_names
from bayesanova.posterior.variables import ModelVariables
from bayesanova.progress import Progress
from bayesanova.workers import cores

TUNING = 400
# A run that diverges is made again at the next of these, and so with shorter steps.
TARGET_ACCEPTS = (0.9, 0.98, 0.997)
# Over all chains.
FIRST_DRAWS, MOST_DRAWS = 4_000, 40_000
# Below this many rows × terms a gradient is quicker than handing the GIL to another thread.
_THREADED_WORK = 20_000


def sample_nuts(
    model: Model,
    *,
    draws: int | None,
    chains: int,
    seed: int,
    progress: bool | None,
) -> Posterior:
    """`draws` a chain. With None, longer runs follow until one converges, up to a cap."""
    design = model.design
    affordable = limits.DRAW_BYTES // (8 * chains * design.coefficient_count)
    if (draws or 100) > affordable:
        raise LimitError(
            f"NUTS keeps every draw of all {design.coefficient_count:,} coefficients, so at most "
            f"{affordable:,} draws a chain fit in memory. Ask for fewer draws or chains, or use "
            "the collapsed sampler."
        )
    cap = min(affordable, max(MOST_DRAWS // chains, 1000))
    count = draws or min(cap, max(FIRST_DRAWS // chains, 500))
    threaded = design.n * len(design.terms) > _THREADED_WORK
    threads = min(chains, cores()) if threaded else 1
    with Progress("NUTS", progress) as bar:
        compiled, (accept, *higher) = _compile(model, threaded), TARGET_ACCEPTS
        while True:
            trace = _run(compiled, count, chains, accept, threads, seed, bar)
            posterior = replace(from_idata(model, trace), sampler="nuts", seed=seed)
            if posterior.divergences and higher:
                accept, *higher = higher
                continue
            ess, rhat = posterior.convergence
            if draws or (ess >= ESS_WANTED and rhat <= RHAT_WANTED):
                return posterior
            if count == cap:
                return replace(posterior, hit_cap=True)
            count = min(cap, math.ceil(count * max(2, 1.3 * ESS_WANTED / ess)))


def _compile(model: Model, threaded: bool) -> Any:
    graph = freeze_dims_and_data(pymc_model(model))
    names = needed_names(ModelVariables(model))
    graph.check_bounds = False
    if model.prior.is_pooled:
        graph.set_initval(graph[POOLED_SCALE], model.prior.scale)
    start = graph.initial_point(0)
    centre = np.concatenate([np.ravel(start[value.name]) for value in graph.value_vars])

    named = graph.replace_rvs_by_values([graph[name] for name in names])
    (logp, *named), point = join_nonshared_inputs(start, [graph.logp(), *named], graph.value_vars)
    # The gradient of the numerically stable form is stable too.
    logp = rewrite_graph(logp, include=("canonicalize", "stabilize"), exclude=("local_view_op",))
    # That rewrite adds dozens of nodes to compile, and saves nothing measurable here.
    mode = get_mode("NUMBA").excluding("scalarize")
    with graph:
        function = compile_graph([point], [logp, grad(logp, point), *named], mode=mode)
    # PyTensor has no public name for the Numba function, which nutpie too takes from here.
    evaluate = _without_gil(function.vm.jit_fn) if threaded else function.vm.jit_fn
    first = evaluate(centre)

    def density(position: Floats) -> tuple[float, Floats]:
        value, gradient, *_ = evaluate(position)
        return float(value), gradient

    def expand(position: Floats) -> dict[str, Floats]:
        values = evaluate(position)[2:]
        return {name: np.array(v, order="C") for name, v in zip(names, values, strict=True)}

    def jittered(seed: int) -> Floats:
        return np.asarray(np.random.default_rng(seed).uniform(centre - 1, centre + 1))

    return from_pyfunc(
        len(centre),
        lambda: density,
        lambda *_: expand,
        [np.dtype(np.float64)] * len(names),
        [np.shape(value) for value in first[2:]],
        names,
        make_initial_point_fn=jittered,
    )


def _without_gil(function: Callable[[Floats], Any]) -> Any:
    return numba.njit(nogil=True)(lambda position: function(position))


def _run(
    compiled: Any, draws: int, chains: int, accept: float, threads: int, seed: int, bar: Progress
) -> Any:
    bar.expect(chains * (TUNING + draws))
    done = 0

    def report(states: list[Any]) -> None:
        nonlocal done
        before, done = done, sum(state.finished_draws for state in states)
        bar.advance(done - before)

    # In the background, since nutpie's own waiting would turn Ctrl-C into a short trace.
    sampler = nutpie.sample(
        compiled,
        draws=draws,
        tune=TUNING,
        chains=chains,
        cores=threads,
        seed=int(np.random.SeedSequence(seed).generate_state(1)[0]),
        target_accept=accept,
        save_warmup=False,
        progress_bar=False,
        progress_callback=report,
        blocking=False,
    )
    try:
        return sampler.wait()
    except KeyboardInterrupt:
        sampler.cancel()
        raise
    except RuntimeError as error:
        raise AnovaError(
            f"NUTS could not sample the model ({error}). Check that the priors allow values on "
            "the scale of the data."
        ) from error
