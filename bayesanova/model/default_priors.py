"""The default priors, whose ranges follow the data.

Each SD's prior is flat in its logarithm, from the noise in a level's mean up to a far ceiling. That
is close to Jeffreys's prior, under which the intervals of a balanced design are the classical χ²
and t ones. A prior that falls off faster cannot cover an SD of two or three levels, and a flatter
one costs a df.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bayesanova.design.design import Design
from bayesanova.design.terms import Term
from bayesanova.model.families.base import LOG, Family
from bayesanova.model.priors import HalfStudentT, LogFlat, Prior
from bayesanova.model.rough_anova import RoughAnova, spread_over_noise

# A batch's floor, in standard errors of a level's mean. A higher one would widen the means that
# average over few random levels, and a lower one would shrink a fixed row's s.
_RANDOM_FLOOR, _FIXED_FLOOR = 1.25, 3.0
# Contrasts that share a σ have their variances pulled together, which a flatter prior makes up for.
_SHARED_FLOOR = 5.0
# The residual's floor, as a share of its estimate. Even one df rules out what lies below.
_RESIDUAL_FLOOR = 0.25
# In SDs of the response. An SD of two levels has an upper limit of about 25 times its estimate.
_CEILING, _SLOPE = 100.0, 10.0
# On a link scale. They grow in proportion where the fitted effects' SD passes the last.
_LINK_CEILING, _LINK_INTERCEPT, _LINK_SLOPE = 10.0, 5.0, 2.5
# Under a link, levels of a few events each hardly bound their SD from above, and every effect grows
# with it. Many levels with such a standard error get a half-t of this scale instead.
_MANY_LEVELS, _SPARSE_ERROR, _SPARSE_SCALE = 8, 0.8, 1.25
# Under a log link a population's mean grows as exp(σ² / 2), so the long tail of an SD of few levels
# would put its upper limit in the thousands. The ceiling is this, or a multiple of their own SD.
_LOG_CEILING, _LOG_MULTIPLE = 2.0, 3.0
_MOST_STRETCH = 5.0
# It makes the prior of Student's ν exponential. With little room for heavy tails, the scale grows.
_TAILS_STRETCH = 2.0


class Defaults(NamedTuple):
    """`location`, `scale` and `stretch` are as in `JointPrior`."""

    location: float
    scale: float
    intercept_sd: float
    slope_sd: float
    sds: Mapping[str, Prior]
    stretch: float = 1.0


def defaults(design: Design, family: Family) -> Defaults:
    location, scale = family.location_and_scale(design.observed.values, design.size, design.offset)
    rough = RoughAnova(design, family)
    if not family.has_residual:
        return _on_link(design, family, rough, location)
    sds = {
        term.name: _log_flat(term, rough, _CEILING * (rough.unexplained if term.random else scale))
        for term in design.batches
    }
    # All the levels of `sigma_by` share one range, within which the prior has no scale.
    share = _RESIDUAL_FLOOR * rough.quietest if rough.residual_square else 1.0
    ceiling = max(_CEILING * rough.unexplained, 3 * scale) * float(design.size.mean()) ** 0.5
    sds |= dict.fromkeys(design.residual_names, LogFlat(share * rough.noise**0.5, ceiling))
    stretch = _TAILS_STRETCH if family.parameters else 1.0
    return Defaults(location, scale, _CEILING * scale, _SLOPE * scale, sds, stretch)


def _on_link(design: Design, family: Family, rough: RoughAnova, location: float) -> Defaults:
    scale, stretch = max(1.0, rough.explained / _LINK_SLOPE), 1.0
    if family.is_ordered:
        scores = family.rough_eta(design.observed.values, design.size)
        stretch = float(np.clip(spread_over_noise(design, scores), 1.0, _MOST_STRETCH))
    sds: dict[str, Prior] = {}
    for term in design.batches:
        unit = (scale if term.covariates else stretch) / term.unit
        if term.df >= _MANY_LEVELS and rough.standard_error(term) > _SPARSE_ERROR * unit:
            sds[term.name] = HalfStudentT(3, _SPARSE_SCALE * unit)
        elif term.df < _MANY_LEVELS and term.random and family.link is LOG:
            ceiling = max(_LOG_CEILING, _LOG_MULTIPLE * rough.level_sd(term) * term.unit)
            sds[term.name] = _log_flat(term, rough, min(ceiling, _LINK_CEILING * scale))
        else:
            sds[term.name] = _log_flat(term, rough, _LINK_CEILING * scale)
    if family.is_continuous:
        # The spread's prior is for a row of average weight, so the weights' units play no part.
        stretch = float(design.size.mean()) ** 0.5
    return Defaults(location, scale, _LINK_INTERCEPT * scale, _LINK_SLOPE * scale, sds, stretch)


def _log_flat(batch: Term, rough: RoughAnova, ceiling: float) -> LogFlat:
    errors = _RANDOM_FLOOR if batch.random else _FIXED_FLOOR
    floor = (_SHARED_FLOOR if len(batch.contrasts) > 1 else errors) * rough.standard_error(batch)
    return LogFlat(min(floor, ceiling / batch.unit / 4), ceiling / batch.unit)
