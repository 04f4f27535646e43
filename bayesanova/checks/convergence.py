"""Whether the chains can be trusted."""

import numpy as np
import pandas as pd

from bayesanova.bayes.posterior import Posterior
from bayesanova.checks.symptoms import finding
from bayesanova.design.design import Design
from bayesanova.errors import listed
from bayesanova.notes import Note

# The sampler aims far higher than these, which mark where the numbers stop being usable.
_WORST_RHAT = 1.05
_LEAST_ESS = 100
_MOST_DIVERGENT = 0.01


def convergence(design: Design, posterior: Posterior) -> tuple[pd.DataFrame, list[Note]]:
    """ESS and R-hat of each row's σ, or of its s if it has none, and any findings."""
    ess, rhat = (values[: len(design.row_names)] for values in posterior.diagnostics)
    table = pd.DataFrame({"ess": ess, "rhat": rhat}, list(design.row_names))
    findings = []
    if (poor := ~((rhat <= _WORST_RHAT) & (ess >= _LEAST_ESS))).any():
        worst = table[poor].fillna({"ess": 0, "rhat": np.inf})
        text = (
            f"The chains have not converged for {listed(worst.index)}: R-hat is up to "
            f"{worst['rhat'].max():.2f} and ESS down to {worst['ess'].min():.0f}. Leave draws= "
            "out to sample until they do, or ask for more draws."
        )
        findings.append(finding("convergence", text))
    if posterior.divergences > _MOST_DIVERGENT * posterior.sigma[..., 0].size:
        text = (
            f"NUTS diverged in {posterior.divergences:,} draws, so part of the posterior may be "
            'missing. Use sampler="collapsed" if the model allows, or tighter priors.'
        )
        findings.append(finding("divergences", text))
    return table, findings
