"""Whether an offset is an exposure that lacks its log, as in `offset(hours)`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.checks.rewriting import Call
from bayesanova.checks.working_fit import residual_df, terms_above, working_fit
from bayesanova.design.variables import spelt
from bayesanova.model.families.base import LOG
from bayesanova.model.model import Model
from bayesanova.notes import Note

# The fall in the scaled deviance that the log must bring. By chance it is under 1 in 1,000.
_CLEAR = 12.0


def unlogged_offset(call: Call) -> Iterator[Note]:
    design, written = call.design, call.design.offset_sum
    if written is None or call.model.family.link is not LOG or design.offset.min() <= 0:
        return
    if any(part.kind == "call" for part in written.walk()) or residual_df(design) <= 0:
        return
    # Without the random terms, which would absorb an exposure that is the same throughout a unit.
    blocks = [term.block for term in terms_above(design, None) if not term.random]
    y = design.observed.values

    def deviance(offset: Floats) -> float:
        """Poisson's, which ranks the fits of any family with this link."""
        eta = working_fit(Model(replace(design, offset=offset)), blocks).eta
        return 2 * float(np.sum(y * (np.log(np.where(y > 0, y, 1)) - eta - 1) + np.exp(eta)))

    as_written, logged = deviance(design.offset), deviance(np.log(design.offset))
    scale = logged / (design.n - 1 - sum(term.df for term in design.fixed_terms))
    if as_written - logged > _CLEAR * max(scale, not call.model.family.is_continuous):
        yield Note(
            "offset-scale",
            f"An offset is added to the log of the mean, so each unit of '{written}' multiplies "
            "the mean by 2.7. The data fit its log far better, as they would an exposure's. "
            f"Use {call.without_offset().with_term(f'offset(log({spelt(written)}))')}.",
            serious=True,
        )
