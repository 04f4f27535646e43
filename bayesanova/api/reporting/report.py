"""The chapters that every report has. A chapter is a generator, so a new part is one `yield`."""

from __future__ import annotations

import platform
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from bayesanova import __version__
from bayesanova.api.description import design_sections, stratum_breaks
from bayesanova.api.drawing import draw_sds, has_counts, mean_axis
from bayesanova.api.methods_of_testing import marginal_tests
from bayesanova.api.pictures import Pictures
from bayesanova.api.random_covariance import WithRandomCovariance
from bayesanova.api.reporting.treatments import Treatments
from bayesanova.api.residual_covariance import WithResidualCovariance
from bayesanova.checks.findings import Findings
from bayesanova.design.terms import RESIDUAL, lies_within
from bayesanova.errors import AnovaWarning
from bayesanova.estimates.scales import to_response
from bayesanova.files import write_whole
from bayesanova.output.plots.canvas import offscreen
from bayesanova.output.report import answers
from bayesanova.output.report.answers import Evidence
from bayesanova.output.report.page import (
    Answer,
    Chapter,
    Folded,
    Image,
    Item,
    Prose,
    or_reason,
    page_style,
    render,
)
from bayesanova.output.report.prose import frequentist_methods, in_prose
from bayesanova.tables.sections import Section, table_section

type Part = Callable[[], Iterator[Item]]

_MOST_BATCHES = 3
_MOST_OPEN_LEVELS = 30
# A printed table with one of these columns belongs with the tests.
_TEST_COLUMNS = ("p", "p_gg", "eta2")
_ON_TYPE_III = "Terms within a clear interaction have Type III tests, of evenly weighted means."


class Report:
    """A classical or a likelihood result's report, which the Bayesian one extends.

    title, method: the analysis as it heads the page, and as it follows "We analysed y by".
    sds:           gives the SDs of the random rows and the residual, as `estimate, low, high`.

    A part that cannot be computed, as for a very large fit, gives way to the reason why.
    """

    libraries: Sequence[str] = ("numpy", "scipy", "pandas", "matplotlib")

    def __init__(
        self, result: Pictures, title: str, method: str, sds: Callable[[], pd.DataFrame]
    ) -> None:
        self.result, self.model, self.design = result, result.model, result.design
        self.title, self.method, self._sds = title, method, sds
        self.on_variation: list[Answer] = []
        self.findings: Findings | None = None

    def write(self, path: str | PathLike[str]) -> Path:
        with offscreen(), page_style(), warnings.catch_warnings():
            # Every note stands in the report, under the table that it belongs to.
            warnings.simplefilter("ignore", AnovaWarning)
            write_whole(path, lambda: self._page().encode())
        return Path(path).expanduser()

    def _page(self) -> str:
        chapters = [Chapter(title, or_reason(part)) for title, part in self.chapters().items()]
        notes = (*self.result.notes, *(self.findings or ()))
        warned = list(dict.fromkeys(note for note in notes if note.serious))
        title = f"{self.title} of {self.design.observed.name}"
        return render(title, self.design.formula, self.answers, self.key(), warned, chapters)

    def chapters(self) -> dict[str, Part]:
        """In the order of the page. The answers come of writing them."""
        tests: dict[str, Part] = {"Tests": self.tests}
        variation: dict[str, Part] = {"Sources of variation": self.variation}
        return {
            "Means and differences": self.treatments.items,
            **(tests | variation if self.treatments.terms else variation | tests),
            "Blocks and random effects": self.blocks,
            "Design": self.layout,
            "Checks": self.checks,
            **self.own_chapters(),
            "Methods and results": self.prose,
            "Versions": self.versions,
        }

    def own_chapters(self) -> dict[str, Part]:
        return {}

    @property
    def answers(self) -> list[Answer]:
        return [*self.treatments.answers, *self.on_variation]

    def key(self) -> str:
        """How to read the answers."""
        is_fixed = any(term.factors for term in self.treatments.terms)
        sentences = ["Brackets hold 95% confidence intervals.", answers.UNPOOLED * is_fixed]
        return " ".join(filter(None, [*sentences, self.treatments.key()]))

    @cached_property
    def treatments(self) -> Treatments:
        evidence = {term.name: self.evidence(term.name) for term in self.design.terms}
        return Treatments(self.result, evidence, self.tested)

    def evidence(self, name: str) -> Evidence:
        """A row's test, corrected for non-sphericity wherever that applies."""
        tables = (section.table for section in self.test_sections if section.table is not None)
        rows = [
            table.loc[name] for table in tables if name in table.attrs.get("corrected", table.index)
        ]
        plain, corrected = (
            next((answers.evidence_in(r, self.design.residual_df) for r in rows if p in r), None)
            for p in ("p", "p_gg")
        )
        if name in self.marginal_tests.index:
            own = answers.evidence_in(self.marginal_tests.loc[name], self.design.residual_df)
            return replace(own, figures=tuple(f"{f}, {answers.TYPE_III}" for f in own.figures))
        if plain is None or corrected is None or not corrected.figures:
            return plain or Evidence()
        return corrected

    @cached_property
    def tested(self) -> Pictures | None:
        """The result whose tests are quoted."""
        return self.result

    @cached_property
    def marginal_tests(self) -> pd.DataFrame:
        """A mixed model's Type III tests, where the answers' means need them."""
        if self.test_sections and (tests := getattr(self.tested, "tests", None)):
            return marginal_tests(self.design, tests)
        return pd.DataFrame()

    @cached_property
    def printed(self) -> list[Section]:
        """What the result prints, after its title and its design."""
        return self.result.sections()[1 + len(design_sections(self.design)) :]

    @cached_property
    def test_sections(self) -> list[Section]:
        return tests_among(self.printed)

    def test_tables(self) -> Iterator[Item]:
        yield from self.test_sections
        if len(self.marginal_tests):
            yield Section(f"{answers.TYPE_III} tests", [_ON_TYPE_III], self.marginal_tests)

    def tests(self) -> Iterator[Item]:
        yield from self.test_tables()
        if self.test_sections:
            yield self.printed[-1]

    def variation(self) -> Iterator[Item]:
        yield from or_reason(self._spreads)
        # The last holds the figures of fit and the notes, which follow the tests if there are any.
        for section in self.printed[: -1 if self.test_sections else None]:
            # The table of SDs above says all that the printed one does.
            has_variances = section.table is not None and "variance" in section.table
            is_repeat = has_variances and self.on_variation
            if section not in self.test_sections and not is_repeat:
                yield section
        yield from self.covariance()
        yield from or_reason(self.precision)

    def covariance(self) -> Iterator[Item]:
        if self.design.repeated is not None and isinstance(self.result, WithResidualCovariance):
            figure = self.result.plot_residual_covariance()
            yield Image.of(figure, "The fitted correlations of the residuals")
        for bar in self.result.model.random_effects:
            if bar.has_factors and isinstance(self.result, WithRandomCovariance):
                figure = self.result.plot_random_covariance(bar.terms[0].row)
                yield Image.of(figure, f"The correlations of the effects of {bar.group_name}")

    def _spreads(self) -> Iterator[Item]:
        if not len(sds := self._sds()):
            return
        slopes = [term.name for term in self.design.batches if term.covariates]
        table = sds.assign(variance=sds["estimate"] ** 2)
        # With random slopes, or under a link, the variances have no one total.
        if len(sds) > 1 and RESIDUAL in sds.index and sds.index.intersection(slopes).empty:
            table["share"] = table["variance"] / table["variance"].sum()
        figures = {name: f"SD {answers.estimate(row)}" for name, row in sds.iterrows()}
        shares = None if self.treatments.terms else table.get("share")
        self.on_variation.append(
            answers.variation(self.design, figures, sds["estimate"], shares, self.link_words)
        )
        if len(sds) > 1 and "low" in sds and np.isfinite(sds.to_numpy()).all():
            yield Image.of(draw_sds(self.model, sds), "The SD of each source, with its interval")
        text = "A slope's SD is per unit of its covariate, and its intercept's is where that is 0."
        yield Section(
            "Standard deviations", [text] * bool(slopes), table, notes=sds.attrs.get("notes", ())
        )

    @property
    def link_words(self) -> str:
        """The scale of the SDs, if it is not the response's own."""
        return "" if to_response(self.model) is None else mean_axis(self.model, "link")

    def precision(self) -> Iterator[Item]:
        """A study with no fixed term is one of precision, and perhaps of raters."""
        terms = self.design.terms
        if not terms or any(term.covariates or not term.random for term in terms):
            return
        yield from or_reason(self._precision)
        mains = [term for term in terms if len(term.factors) == 1]
        if len(mains) == len(self.design.factors) == 2:
            # What is rated usually outnumbers its raters. As that is a guess, both are given.
            rated, raters = sorted(mains, key=lambda term: -term.levels)
            if not lies_within(rated, raters):
                yield from self._reliability(rated.name, self.on_variation)
                other = or_reason(lambda: self._reliability(raters.name, []))
                yield Folded(f"Reliability for each {raters.name}", other)

    def _precision(self) -> Iterator[Item]:
        table = self.result.precision().dropna(axis="columns", how="all")
        if self.model.family.has_residual:
            self.on_variation.append(answers.total(table.iloc[-1]))
        yield table_section(table, "Precision: SDs, and CVs in percent")

    def _reliability(self, unit: str, found: list[Answer]) -> Iterator[Item]:
        single, whole = self.result.reliability(unit, n=1), self.result.reliability(unit)
        found.append(answers.reliability(unit, single, whole))
        yield table_section(single, f"Reliability of one observation for each {unit}")
        yield table_section(whole, f"Reliability of the mean for each {unit}")
        yield Image.of(self.result.plot_reliability(unit), "Reliability by number of observations")

    def blocks(self) -> Iterator[Item]:
        random = [term for term in self.design.batches if term.random]
        random.sort(key=lambda term: len(term.factors))
        for term in random[:_MOST_BATCHES]:

            def picture(name: str = term.name) -> Iterator[Item]:
                figure = self.result.plot_shrinkage(name)
                yield Image.of(figure, f"Raw and pooled effects of {name}")

            title = f"Pooled effects of {term.name}, beside the raw ones"
            if term is random[0] and term.levels <= _MOST_OPEN_LEVELS:
                yield from (Section(title), *or_reason(picture))
            else:
                yield Folded(title, or_reason(picture))
        if rest := [term.name for term in random[_MOST_BATCHES:]]:
            yield Section(text=[f"plot_shrinkage() also draws {in_prose(rest)}."])

    def layout(self) -> Iterator[Item]:
        yield from design_sections(self.design)
        skeleton = table_section(self.design.table, breaks=stratum_breaks(self.design))
        yield Folded("Levels, error terms and expected mean squares", [skeleton])

    def checks(self) -> Iterator[Item]:
        result = self.result
        self.findings = findings = result.check()
        verdict, *rows = findings.sections()
        yield replace(verdict, title=None)
        if rows:
            yield Folded("Convergence, and how far each row leans on its prior", rows)
        yield Image.of(result.plot_residuals(), "Residuals against fitted values")
        yield Image.of(result.plot_qq(), "Normal Q-Q plot of the residuals")
        if has_counts(self.model):
            yield Image.of(result.plot_rootogram(), "A rootogram of observed and expected counts")
        if not has_counts(self.model) or self.model.family.has_trials:
            yield Image.of(result.plot_simulated(), "The observed response beside simulated ones")

    def prose(self) -> Iterator[Item]:
        results = [*(answer.text for answer in self.answers), answers.checks(self.findings)]
        methods, *references = self.methods()
        methods += f" {_ON_TYPE_III}" * bool(len(self.marginal_tests))
        methods = f"{methods} {self.treatments.borrowed()}".strip()
        yield Section(text=["A draft to edit for a paper."])
        yield Prose([methods, " ".join(filter(None, results)), *references])

    def methods(self) -> list[str]:
        """The paragraph on what was done, and then the works that it cites."""
        return [frequentist_methods(self.model, self.method, bool(self.treatments.corrected))]

    def versions(self) -> Iterator[Item]:
        libraries = ", ".join(f"{name} {version(name)}" for name in self.libraries)
        python = platform.python_version()
        yield Section(
            text=[f"Written by bayesanova {__version__} on Python {python}, with {libraries}."]
        )


def tests_among(sections: Sequence[Section]) -> list[Section]:
    return [
        s for s in sections if s.table is not None and s.table.columns.isin(_TEST_COLUMNS).any()
    ]
