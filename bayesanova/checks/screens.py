"""The quick screens of a response that every fit makes, for faults that make p values too small."""

from bayesanova.checks.dispersion import overdispersion
from bayesanova.checks.offsets import unlogged_offset
from bayesanova.checks.rewriting import Call
from bayesanova.checks.strata import lacking_strata, missing_strata, replicates_as_error
from bayesanova.checks.unequal_spread import error_strata, noisy_level, unequal_spread
from bayesanova.checks.working_fit import Bases, QuickFits
from bayesanova.design.design import Design
from bayesanova.notes import Note

FAULTS = {
    "offset-scale": "an offset that lacks its log",
    "missing-stratum": "a missing error stratum",
    "unequal-spread": "unequal spread",
    "overdispersion": "overdispersion",
}


class Screens:
    """What the screens need of a design. With `many` responses, a set-up repays its cost."""

    def __init__(self, design: Design, many: bool = False) -> None:
        self._lacking, self._strata = lacking_strata(design), error_strata(design)
        self._bases: Bases | None = {} if many else None

    def faults(self, call: Call) -> tuple[Note, ...]:
        """The warnings for the call's response. A fault that can pass for others is told alone."""
        if on_offset := tuple(unlogged_offset(call)):
            return on_offset
        fits = QuickFits(call.model, self._bases)
        noisy = noisy_level(self._strata, fits)
        spreads = by.block if (by := call.design.sigma_by) else None
        if noisy is not None and noisy.stratum.unit is None:
            spreads = noisy.grouping.block
        missing = missing_strata(call, self._lacking, fits, spreads)
        return (*(missing.notes or unequal_spread(call, noisy)), *overdispersion(missing))

    def notes(self, call: Call) -> tuple[Note, ...]:
        """The `faults`, and else what the formula assumes of replicates."""
        return self.faults(call) or tuple(replicates_as_error(call, self._lacking, serious=False))
