"""How often a flaw makes a null effect look clear while nothing warns of it."""

import warnings
from collections import Counter

import bayesanova as ba
from tests.audit.remedies.cases import call_of, flawed
from tests.audit.remedies.flaws import FLAWS

# The warnings that a fit draws from its response.
SCREENED = {"missing-stratum", "unequal-spread", "overdispersion", "offset-scale", "close-times"}


def _p(result, term):
    if isinstance(result, ba.MixedModel):
        return result.tests()["p"].get(term)
    is_corrected = term in result.sphericity.attrs["corrected"]
    return result.sphericity["p_gg"][term] if is_corrected else result.table["p"].get(term)


def false_positives(task):
    """Counts of one study's data sets: all, those called clear, and those with no word of why."""
    name, number, replicates = task
    flaw, counts = FLAWS[name], Counter()
    made = flawed(flaw, f"{name} {number} null", tested=True, pattern="null")
    made.leave_out("Bayesian")
    for replicate in range(replicates):
        with warnings.catch_warnings(action="ignore", category=ba.AnovaWarning):
            try:
                result = call_of(made, number, replicate).run()
                p = _p(result, flaw.tested)
            except ba.AnovaError:
                continue
            counts["all"] += 1
            if p is not None and p < 0.05:
                counts["clear"] += 1
                if not any(note.code in SCREENED for note in result.notes):
                    counts["unwarned"] += 1
                    counts["unchecked"] += not result.check()
    return counts
