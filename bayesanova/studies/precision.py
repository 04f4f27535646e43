"""How wide the intervals of s would be, found by fitting simulated studies."""

from dataclasses import replace

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.bayes.collapsed.run import Sampler
from bayesanova.bayes.specification import specify
from bayesanova.design.expressions import Expression
from bayesanova.design.terms import Response
from bayesanova.priors import Priors
from bayesanova.studies.truth import Truth

# Enough that a width varies far less between runs of the sampler than between studies.
_CHAINS, _DRAWS = 2, 500


def interval_widths(
    truth: Truth, priors: Priors, seed: np.random.SeedSequence, count: int
) -> Floats:
    """count × rows: the width of each 95% interval of s in `count` simulated studies."""
    rng = np.random.default_rng(seed)
    states = rng.integers(len(truth.sds), size=count)
    responses = truth.means(rng, states) + truth.noise(rng, states)
    plain = replace(truth.design, offset=np.zeros(truth.design.n), offset_sum=None)
    designs = [
        replace(plain, response=Response("y", y, Expression("column", "y"))) for y in responses
    ]
    sampler, widths = Sampler(designs[0]), []
    for design in designs:
        posterior = sampler.sample(
            specify(design, priors),
            seed=int(rng.integers(2**63)),
            draws=_DRAWS,
            chains=_CHAINS,
            threads=1,
        )
        low, high = np.quantile(posterior.finite["projected"], [0.025, 0.975], axis=(0, 1))
        widths.append(high - low)
    return np.array(widths)
