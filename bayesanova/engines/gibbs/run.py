"""Running the chains on threads, in rounds, until they have converged."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from threading import Event
from typing import TYPE_CHECKING

import numpy as np

from bayesanova import limits
from bayesanova.arrays import Floats
from bayesanova.compiled import load_kernels
from bayesanova.design.constraints import shared_margins
from bayesanova.design.design import Design
from bayesanova.engines.gibbs.chain import Chain, Gibbs
from bayesanova.engines.gibbs.strata import sampler as strata
from bayesanova.errors import AnovaError
from bayesanova.model.cells import PooledRows, find_cells
from bayesanova.model.correlation import CORRELATED
from bayesanova.model.covariance import Heteroscedastic, Independent
from bayesanova.model.model import Model
from bayesanova.model.parameters import SIGMA, ParameterTable
from bayesanova.posterior.draws import ESS_WANTED, FINITE_KINDS, RHAT_WANTED, Posterior, thinning
from bayesanova.posterior.finite import FiniteSds, TermSds, draws_at_once, pools_covariates
from bayesanova.progress import Progress
from bayesanova.workers import cores

if TYPE_CHECKING:
    from bayesanova.engines.gibbs.sweep.setup import SweepPlan

# Times are estimates in nanoseconds (`Gibbs.cost`), never the clock's, so a seed fixes the result.
_WORTH_THREADS = 2e6
_LONGEST_CHUNK = 2e8
_DEAR_DRAW = 1e5
_LONGEST_CHAIN = 1.5e11
_MOST_DRAWS = 100_000
RESIDUAL_STRUCTURES = (Independent, Heteroscedastic, *CORRELATED)


def sample_collapsed(
    model: Model,
    *,
    draws: int | None,
    chains: int,
    seed: int,
    progress: bool | None,
) -> Posterior:
    """Sample one response with whichever Gibbs sampler suits its design."""
    sampler = Sampler(model)
    return sampler.sample(model, seed=seed, draws=draws, chains=chains, progress=progress)


class Sampler:
    """Samples one design: for the Gaussian family, many responses under one choice of priors.

    Without `finite` it spares the time of computing s, and must be told how many `draws` to make.
    """

    def __init__(self, model: Model, finite: bool = True) -> None:
        design = model.design
        model.residual.require(RESIDUAL_STRUCTURES, "collapsed sampler", 'Set sampler="nuts".')
        self._sweep: SweepPlan | None = None
        self._finite: FiniteSds | None = None
        self._parameters: ParameterTable | None = None
        self._model = model
        # Only the sweep can move between the modes that a shared margin makes.
        is_simple = strata.applies(model) and not any(shared_margins(design.terms))
        if not is_simple and design.repeated is None:
            # Should kernels need compiling, all that are imported are then done in one go.
            import_module("bayesanova.engines.gibbs.sweep.chains")
            import_module("bayesanova.engines.gibbs.nested.sampler")
        self._terms = TermSds(design) if finite else None
        self._strata = strata.StrataPlan(design) if is_simple else None

    @cached_property
    def _cells(self) -> PooledRows:
        model, design = self._model, self._model.design
        response = () if model.family.is_gaussian else (design.observed.values, design.size)
        offset = (design.offset,) if response and design.offset_sum else ()
        return find_cells(model, (*response, *offset))

    def _finite_sds(self, model: Model) -> Callable[[Floats], Floats]:
        if self._terms is None:
            return _no_finite_sds
        if self._finite is None or pools_covariates(model.design):
            cells = None if pools_covariates(model.design) else self._cells
            self._finite = FiniteSds(model, cells, self._terms)
            return self._finite
        return self._finite.with_response(model.design)

    def gibbs(self, model: Model) -> Gibbs:
        if model.design.repeated is not None:
            from bayesanova.engines.gibbs.correlated.sampler import CorrelatedGibbs

            return CorrelatedGibbs(model)
        if self._strata is not None:
            found = strata.StrataGibbs(model, self._strata)
            if found.is_accurate:
                return found
        from bayesanova.engines.gibbs.nested.sampler import NestedGibbs, tree_of
        from bayesanova.engines.gibbs.sweep.chains import SweepGibbs
        from bayesanova.engines.gibbs.sweep.setup import SweepPlan

        if (tree := tree_of(model)) and (nested := NestedGibbs(model, tree)).is_accurate:
            return nested
        self._sweep = self._sweep or SweepPlan(model, self._cells)
        return SweepGibbs(model, self._sweep)

    def sample(
        self,
        model: Model,
        *,
        seed: int,
        draws: int | None = None,
        chains: int = 4,
        progress: bool | None = False,
        ess: float = ESS_WANTED,
        plenty: float = 4.0,
        threads: int | None = None,
        gibbs: Gibbs | None = None,
        most: int = _MOST_DRAWS,
    ) -> Posterior:
        """`draws` for each chain or, if None, as many as reach `ess` and R-hat, up to `most`.

        Where draws are cheap, the first round takes `plenty` times `ess` of them. `gibbs` takes
        the place of the sampler that would be chosen.
        """
        design = model.design
        gibbs = gibbs or self.gibbs(model)
        is_compiled = load_kernels()
        self._parameters = self._parameters or model.parameters
        run = _Run(design, self._parameters, gibbs, self._finite_sds(model), seed, chains)
        if not is_compiled or getattr(gibbs, "holds_gil", False):
            threads = 1
        is_dear = gibbs.cost > _DEAR_DRAW
        room = limits.draws(chains, len(design.row_names))
        cap = min(room, most, max(2000, int(_LONGEST_CHAIN / gibbs.cost)))
        each = getattr(gibbs, "draws_per_ess", 1.4) if is_dear else plenty
        wanted = draws or min(cap, max(100, math.ceil(each * ess / chains)))
        warm_up = max(gibbs.warm_up, wanted // 10)
        with Progress("Sampling", progress) as bar:
            while True:
                run.extend(warm_up, wanted, bar, threads or cores())
                posterior = run.posterior()
                _require_proper(model, posterior)
                if draws:
                    return posterior
                worst_ess, worst_rhat = posterior.convergence
                if worst_ess >= ess and worst_rhat <= RHAT_WANTED:
                    return posterior
                if wanted >= cap:
                    return replace(posterior, hit_cap=True)
                # R-hat exceeds 1 by about the reciprocal of the ESS.
                growth = max(1.15 * ess / worst_ess, (worst_rhat - 1) / (RHAT_WANTED - 1) * 1.1)
                if worst_rhat > 1.05:
                    run.discard()
                warm_up, wanted = 0, min(cap, math.ceil(wanted * min(4.0, max(1.2, growth))))


def _no_finite_sds(coefficients: Floats) -> Floats:
    return np.empty((len(FINITE_KINDS), 0, coefficients.shape[1]))


class _Record:
    """One chain and what has been kept of it."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self.parameters: list[Floats] = []
        self.finite: list[Floats] = []
        self.drawn = 0


class _Run:
    def __init__(
        self,
        design: Design,
        parameters: ParameterTable,
        gibbs: Gibbs,
        finite: Callable[[Floats], Floats],
        seed: int,
        chains: int,
    ) -> None:
        self._parameters, self._gibbs, self._finite_sds = parameters, gibbs, finite
        self._seed, self._size = seed, design.coefficient_count
        streams = (np.random.SeedSequence(seed, spawn_key=(k,)) for k in range(chains))
        rngs = (np.random.Generator(np.random.SFC64(stream)) for stream in streams)
        self._records = [_Record(gibbs.chain(rng)) for rng in rngs]
        self._chunk_draws = min(draws_at_once(self._size), max(8, int(_LONGEST_CHUNK / gibbs.cost)))
        self._stop = Event()
        self.discard()

    def discard(self) -> None:
        """Count everything drawn so far as warm-up."""
        self._records = [_Record(record.chain) for record in self._records]
        self._thin = 1
        self._coefficients = np.empty((len(self._records), 0, self._size))

    def extend(self, warm_up: int, draws: int, bar: Progress, threads: int) -> None:
        """Bring every chain to `draws` draws."""
        chains = len(self._records)
        thin = thinning(chains, draws, self._size)
        kept = self._coefficients[:, :: thin // self._thin]
        self._thin, self._coefficients = thin, np.empty((chains, -(-draws // thin), self._size))
        self._coefficients[:, : kept.shape[1]] = kept
        del kept
        sweeps = warm_up + draws - self._records[0].drawn
        bar.expect(chains * sweeps)

        def work(number: int) -> None:
            self._extend_chain(number, warm_up, draws, bar.advance)

        if min(threads, chains) == 1 or sweeps * self._gibbs.cost < _WORTH_THREADS:
            for number in range(chains):
                work(number)
            return
        with ThreadPoolExecutor(min(threads, chains)) as pool:
            try:
                futures = [pool.submit(work, number) for number in range(chains)]
                # A timed wait lets Ctrl-C through on every platform.
                while wait(futures, timeout=0.2).not_done:
                    pass
                for future in futures:
                    future.result()
            except BaseException:
                self._stop.set()
                raise

    def _extend_chain(
        self, number: int, warm_up: int, draws: int, tell: Callable[[int], None]
    ) -> None:
        record, thin = self._records[number], self._thin
        while warm_up and not self._stop.is_set():
            count = min(warm_up, self._chunk_draws)
            record.chain.warm_up(count)
            warm_up -= count
            tell(count)
        while record.drawn < draws and not self._stop.is_set():
            count = min(draws - record.drawn, self._chunk_draws)
            parameters, coefficients = record.chain.draw(count)
            record.parameters.append(parameters)
            record.finite.append(self._finite_sds(coefficients))
            kept = coefficients[:, -record.drawn % thin :: thin].T
            start = -(-record.drawn // thin)
            self._coefficients[number, start : start + len(kept)] = kept
            record.drawn += count
            tell(count)

    def posterior(self) -> Posterior:
        parameters = np.array([np.concatenate(record.parameters) for record in self._records])
        finite = np.array([np.concatenate(record.finite, axis=2) for record in self._records])
        extras = self._parameters.split(parameters)
        sigma = extras.pop(SIGMA)
        by_kind = dict(zip(FINITE_KINDS, finite.transpose(1, 0, 3, 2), strict=True))
        return Posterior(
            sigma, by_kind, self._coefficients, "collapsed", self._seed, self._thin, extras
        )


def _require_proper(model: Model, posterior: Posterior) -> None:
    """Refuse a Student t fit whose scale has fallen to zero, as it must when most rows tie."""
    design = model.design
    if model.family.update != "student_t_mixture":
        return
    scales = posterior.sigma[:, -1, len(design.terms) :] / np.sqrt(design.size.mean())
    if not (scales > 1e-12 * model.prior.scale).all():
        raise AnovaError(
            f"So many values of '{design.observed.name}' are tied that Student's t fits most rows "
            "exactly and takes the rest as outliers, with a scale of zero. Use the Gaussian family."
        )
