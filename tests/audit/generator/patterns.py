"""The true effects and SDs. Earlier levels are the higher, so that shrinkage shows as bias."""

import numpy as np

from tests.audit.generator.study import needs


def _along(study, factor, values):
    """A value for each level of one factor, as an array over the cells."""
    return np.reshape(values, [-1 if name == factor else 1 for name in study.factors])


def _first(study, factor):
    return _along(study, factor, np.arange(study.factors[factor]) == 0)


def _falling(study, factor):
    return _along(study, factor, np.linspace(0.5, -0.5, study.factors[factor]))


def _one_apart(study):
    needs(study.factors)
    study.cells = 2.5 * study.unit * _first(study, "a")


def _one_cell_apart(study):
    needs("a:b" in study.fixed or "a:I(x)" in study.fixed)
    if study.has_covariate:
        study.slopes = 1.2 * study.unit * _first(study, "a")
    else:
        study.cells = 2.5 * study.unit * _first(study, "a") * _first(study, "b")


def _trend(study):
    needs(study.fixed)
    study.cells = 2 * study.unit * sum(_falling(study, factor) for factor in study.factors)
    study.slopes = 0.8 * study.unit * study.has_covariate
    study.bend = 0.3 * study.unit * ("I(x^2)" in study.fixed)


def _huge_beside_small(study):
    """The huge effect is the last variable's, and `a` has the small one if there is another."""
    needs(study.fixed)
    huge = study.family.huge * study.unit / study.family.unit
    if study.has_covariate:
        study.slopes = huge / 3
    else:
        study.cells = huge * _falling(study, list(study.factors)[-1])
    if len(study.factors) + study.has_covariate > 1:
        study.cells = study.cells + study.unit * _falling(study, "a")


def _steep(study):
    """Under a link, most rows are then at one end of the scale or the other."""
    needs(study.has_covariate)
    study.slopes = 8 * study.unit


PATTERNS = {
    "null": (3, lambda study: None),
    "one level apart": (2, _one_apart),
    "one cell apart": (2, _one_cell_apart),
    "trend": (2, _trend),
    "huge beside small": (2, _huge_beside_small),
    "steep": (0, _steep),
}


def _spread(first, others):
    """The random batches' SDs in units, of which a slope has half."""

    def settle(study):
        needs(study.batches or first == others == 1)
        if study.family.link is None:
            residuals = study.sigmas or {"Residual": 1.0}
            study.sigmas = {row: study.unit * sd for row, sd in residuals.items()}
        for k, batch in enumerate(study.batches):
            sd = (others if k else first) * (0.5 if batch.row.startswith("x|") else 1)
            study.sigmas[batch.row] = study.unit * sd

    return settle


SPREADS = {
    "like the noise": (4, _spread(1, 1)),
    "small": (2, _spread(0.35, 0.35)),
    "large": (2, _spread(2.5, 1)),
    "none": (1, _spread(0, 0)),
}
