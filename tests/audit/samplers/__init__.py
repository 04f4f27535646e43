"""Each sampler against the exact posterior, and its caches against their recomputed values.

`cases` chooses the models, and `drift` tests their draws on the posterior of `density`. A quantity
that looks suspect is tested again, alone, on a longer run with another seed.
"""

import warnings
from functools import partial
from typing import NamedTuple

import numpy as np

import bayesanova as ba
from tests.audit.running import Outcome, markdown
from tests.audit.samplers import caches
from tests.audit.samplers.cases import NUTS, RARE, RATINGS, SAMPLERS, candidates, covering, forced
from tests.audit.samplers.drift import drift

# Draws that are tested in each of four chains, and how many more confirm a suspect.
DRAWS, LONGER = 300, 4
# About 5 in 5,000 comparisons pass the first by chance, and 1 in 100,000 of those the second.
SUSPECT, CONFIRMED = 3.3, 4.3
SWEEPS = 4000


class Finding(NamedTuple):
    """`drifts` are those of the fit's posterior, and perhaps of the unpooled one."""

    case: object
    drifts: list
    faults: list
    cached: dict
    divergent: float


def _runs(case, draws, seed):
    """The model, sampler and draws of each posterior."""
    with warnings.catch_warnings(), forced(case.sampler) as runs:
        warnings.simplefilter("ignore", ba.AnovaWarning)
        if case.sampler == "NUTS":
            fit = case.fit(draws=draws, chains=5, seed=seed, sampler="nuts")
            return [(fit.model, None, fit.posterior)]
        fit = case.fit(draws=draws, chains=5, seed=seed)
        if SAMPLERS[case.sampler].has_unpooled and "a" in fit.design.factors:
            fit.means("a")
    return runs[:1] + runs[1:][-1:]


def examine(case, effort=1.0):
    thin = {"correlated": 1, "NUTS": 3, "sweep, other families": 4}.get(case.sampler, 2)

    def drifts(runs, draws, seed):
        return [drift(m, p, max(thin, p.sigma.shape[1] // draws), seed) for m, _, p in runs]

    draws = round(DRAWS * effort)
    runs, faults, cached = _runs(case, thin * draws, 0), [], {}
    firsts = drifts(runs, draws, 0)
    suspects = [{k: z for k, z in first.z.items() if not abs(z) < SUSPECT} for first in firsts]
    if any(suspects):
        again = drifts(_runs(case, thin * LONGER * draws, 1), LONGER * draws, 1)
        for which, suspect, second in zip(["", "unpooled "], suspects, again, strict=False):
            faults += [
                f"the {kind} of the {which}{name} is off: z = {z:.1f}, and then {later:.1f}"
                for (name, kind), z in suspect.items()
                if not (later := second.z.get((name, kind), 0.0)) * np.sign(z) < CONFIRMED
            ]
    sweeps = round(effort * SWEEPS / (10 if case.sampler == "correlated" else 1))
    # Rounding errors have grown in some chains only, and in the smallest studies of ratings.
    for k, (model, gibbs, _) in enumerate(runs):
        for seed in range(0 if gibbs is None else 30 if case == RATINGS else 1):
            errors = caches.errors(model, gibbs, sweeps, seed)
            cached |= {(name, k, seed): error for name, error in errors.items()}
    wrong = {key[0]: error for key, error in cached.items() if not error < caches.TOLERANCE}
    faults += [f"the cached {name} is off by {error:.1g}" for name, error in wrong.items()]
    posterior = runs[0][2]
    if divergent := posterior.divergences / posterior.sigma[..., 0].size:
        faults.append(f"{divergent:.1%} of the draws diverged")
    return Finding(case, firsts, faults, cached, divergent)


def _row(sampler, findings):
    drifts = [each for finding in findings for each in finding.drifts]
    z = np.array([value for each in drifts for value in each.z.values()])
    seen = SUSPECT * np.concatenate([each.errors for each in drifts])
    cached = [error for finding in findings for error in finding.cached.values()]
    return [
        sampler,
        len(findings),
        len(drifts) - len(findings),
        f"{len(z):,}",
        f"{np.sqrt(np.mean(z**2)):.2f}",
        "{:.2f}, {:.2f}".format(*np.quantile(seen, [0.5, 0.95])),
        f"{max(cached):.0e}" if cached else "",
    ]


def outcome(findings):
    header = ["Sampler", "Models", "Unpooled too", "Comparisons", "Root mean square z"]
    header += ["Shift that is seen, in SDs: median, 95th percentile", "Largest error in a cache"]
    groups = {name: [f for f in findings if f.case.sampler == name] for name in [*SAMPLERS, "NUTS"]}
    measured = markdown(header, [_row(name, some) for name, some in groups.items() if some])
    if groups["NUTS"]:
        worst = max(finding.divergent for finding in groups["NUTS"])
        measured += f"\n\nAt most {worst:.1%} of a NUTS run's draws diverged."
    faults = [f"{f.case}: {'; '.join(f.faults[:3])}" for f in findings if f.faults]
    return Outcome(measured, faults)


def run(audit):
    found = [each for some in audit.map(candidates, audit.names) for each in some]
    # NUTS comes first, since its tasks are the longest.
    cases = [*NUTS, *RARE, *covering(found)]
    return outcome(audit.map(partial(examine, effort=audit.effort), cases))
