"""The result of a Bayesian ANOVA."""

from __future__ import annotations

from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesanova.bayes.posterior import Posterior
from bayesanova.bayes.remarks import prior_notes, sampling_notes
from bayesanova.bayes.specification import Specification
from bayesanova.design.printing import design_sections
from bayesanova.results import summary
from bayesanova.results.pictures import FitPictures
from bayesanova.tables.sections import Section

if TYPE_CHECKING:
    from bayesanova.estimates.drawn import Drawn


class Fit(FitPictures):
    """The posterior of a hierarchical ANOVA. Print it for the table, or call `plot()`.

    >>> import bayesanova as ba
    >>> fit = ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=1)
    >>> fit.summary().index.tolist(), fit.seed
    (['batch', 'Residual'], 1)
    """

    def __init__(self, specification: Specification, posterior: Posterior) -> None:
        self.specification, self.posterior = specification, posterior
        self.design = specification.design
        self.notes = (
            *self.design.notes,
            *prior_notes(specification, posterior),
            *sampling_notes(posterior),
        )

    @property
    def seed(self) -> int:
        """The seed that gives these draws again."""
        return self.posterior.seed

    @property
    def marginal_rows(self) -> tuple[str, ...]:
        """The rows whose marginal s differs from Gelman's s."""
        return summary.marginal_rows(self.design)

    @cached_property
    def estimates(self) -> Drawn:
        from bayesanova.estimates.drawn import Drawn

        return Drawn(self.specification, self.posterior)

    @cached_property
    def idata(self) -> Any:
        """The draws as an ArviZ `DataTree`, which is a valid trace of `pymc_model`."""
        from bayesanova.bayes.trace import to_idata

        return to_idata(self.specification, self.posterior)

    @cached_property
    def pymc_model(self) -> Any:
        """The `pymc.Model` whose posterior this is."""
        from bayesanova.bayes.model import pymc_model

        return pymc_model(self.specification)

    def summary(self, finite: str = "projected", prob: float = 0.95) -> pd.DataFrame:
        """Each row's levels, df, s and sigma with intervals, and the ESS and R-hat of its sigma.

        `finite` chooses the s: Gelman's `"projected"`, `"marginal"` or `"plain"`.

        >>> import bayesanova as ba
        >>> fit = ba.anova("breaks ~ wool * tension", ba.datasets.load("warpbreaks"), seed=1)
        >>> fit.summary("marginal", prob=0.9)["df"].tolist()
        [1, 2, 2, 48]
        """
        return summary.summary_table(self.design, self.posterior, finite, prob)

    def cross_check(self) -> pd.DataFrame:
        """The F test, the moment and REML SDs and the posterior, side by side.

        Sentences on where they part are in the table's `attrs["notes"]`.

        >>> import bayesanova as ba
        >>> fit = ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=1)
        >>> fit.cross_check()["reml"].round(1).tolist()
        [42.0, 49.5]
        """
        return self._cross_check.copy()

    @cached_property
    def _cross_check(self) -> pd.DataFrame:
        from bayesanova.results.cross_check import cross_check

        return cross_check(self)

    def shares(self, prob: float = 0.95) -> pd.DataFrame:
        """Each row's share of the variation in the data at hand, computed draw by draw.

        >>> import bayesanova as ba
        >>> fit = ba.anova("diameter ~ plate + sample", ba.datasets.load("penicillin"), seed=1)
        >>> fit.shares()["estimate"].idxmax()
        'sample'
        """
        return self.estimates.shares(prob)

    def icc(self, prob: float = 0.95) -> pd.DataFrame:
        """Each random batch's variance over the sum of theirs and the residual's.

        >>> import bayesanova as ba
        >>> fit = ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=1)
        >>> fit.icc().columns.tolist()
        ['estimate', 'low', 'high']
        """
        return self.estimates.icc(prob)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit, with its data, as one netCDF file for `ba.load` or ArviZ.

        >>> import bayesanova as ba
        >>> ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=1).save("dye.nc")
        """
        from bayesanova.results.storage import save

        save(self, path)

    def table_sections(self) -> list[Section]:
        """The printed table with the lines that explain it."""
        return summary.table_sections(self.specification, self.posterior)

    def sections(self) -> list[Section]:
        return [
            Section(f"Bayesian ANOVA: {self.design.formula}"),
            *design_sections(self.design),
            *self.table_sections(),
            Section(notes=self.notes),
        ]
