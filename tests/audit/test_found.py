"""Studies on which the audit found a fault, with more replicates than its screen can give them."""

import pytest

from tests.audit.truth.trials import Trial, answers


@pytest.mark.parametrize(
    ("name", "analysis", "question", "replicates", "most"),
    [
        # Sparse 0/1 outcomes, of which 40% were said to lack a stratum.
        (32, "Bayesian", "warnings", 25, 0.12),
        # Student's scale, which was overstated 19% of the time.
        (254, "Bayesian", "residual σ", 100, 0.1),
    ],
)
def test_it_is_seldom_wrong(name, analysis, question, replicates, most):
    found = answers(Trial(name, range(500, 500 + replicates), (analysis,), (question,)))
    assert (found["question"] == question).all() and found["wrong"].mean() <= most
