"""What a posterior adds to a report: the display, the cross-check and the priors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from bayesanova.api.cross_check import cross_check_sections
from bayesanova.api.drawing import draw_display, draw_priors, require_sources
from bayesanova.api.pictures import Pictures
from bayesanova.api.reporting.report import Part, Report, tests_among
from bayesanova.api.summary import summary_table
from bayesanova.errors import AnovaError
from bayesanova.estimates.from_posterior import PosteriorEstimates
from bayesanova.estimates.unpooled import UnpooledEstimates, held_batches
from bayesanova.output.plots.canvas import canvas
from bayesanova.output.report import answers
from bayesanova.output.report.answers import Evidence
from bayesanova.output.report.page import Answer, Folded, Image, Item, or_reason
from bayesanova.output.report.prose import bayesian_methods, in_prose, priors_in_words
from bayesanova.tables.sections import Section, table_section

_GELMAN = (
    "Gelman, A. (2005). Analysis of variance: why it is more important than ever. Annals of "
    "Statistics 33, 1–53."
)
_GELMAN_PRIORS = (
    "Gelman, A. (2006). Prior distributions for variance parameters in hierarchical models. "
    "Bayesian Analysis 1, 515–534."
)


class BayesianReport(Report):
    """`counterpart` gives the classical or likelihood result whose tests stand beside the fit."""

    libraries = (*Report.libraries, "pymc", "arviz")

    def __init__(
        self,
        fit: Pictures,
        draws: PosteriorEstimates,
        cross_check: Callable[[], pd.DataFrame],
        counterpart: Callable[[], Pictures],
    ) -> None:
        require_sources(fit.design)
        method = "Bayesian hierarchical analysis of variance (Gelman 2005)"
        super().__init__(fit, "Bayesian analysis of variance", method, pd.DataFrame)
        self.draws, self.posterior = draws, draws.posterior
        self._cross_check, self._counterpart = cross_check, counterpart
        self.summary = summary_table(self.model, self.posterior, "marginal", 0.95)
        self.shares = draws.shares(0.95)
        self.is_external = self.posterior.sampler == "external"
        self.held = () if self.is_external else held_batches(self.model)

    def own_chapters(self) -> dict[str, Part]:
        return {"Priors": self._priors}

    def key(self) -> str:
        fixed = [term for term in self.design.batches if not term.random]
        pooled = in_prose(term.name for term in fixed if term not in self.held)
        sentences = [
            "Figures are posterior medians with 95% intervals.",
            f"The levels of {pooled} are pooled: shrunk together." * bool(pooled),
            answers.UNPOOLED * bool(self.held and not pooled),
            self.treatments.key(),
            "s is the SD of a source's own levels, and σ that of new ones.",
        ]
        return " ".join(filter(None, sentences))

    def evidence(self, name: str) -> Evidence:
        test = super().evidence(name)
        figures = [self._s(name)] * self.design.term(name).is_batch
        size = float(self.shares.loc[name, "estimate"])
        return replace(test, figures=(*figures, *test.figures), size=size)

    def _s(self, name: str) -> str:
        return f"s = {answers.estimate(self.summary.loc[name], 's')}"

    @cached_property
    def tested(self) -> Pictures | None:
        try:
            return self._counterpart() if self.design.fixed_terms else None
        except AnovaError:
            return None

    @cached_property
    def test_sections(self) -> list[Section]:
        try:
            return [] if self.tested is None else tests_among(self.tested.sections())
        except AnovaError:
            return []

    def tests(self) -> Iterator[Item]:
        if self.test_sections:
            yield Section(text=["The same formula without priors, for comparison."])
        yield from self.test_tables()
        sections = cross_check_sections(self.model, self._cross_check())
        title = "Cross-check: the classical and likelihood SDs beside the posterior"
        untitled = [replace(section, title=None) for section in sections]
        yield from [Folded(title, untitled)] if self.test_sections else untitled

    def variation(self) -> Iterator[Item]:
        self._answer_on_variation()
        plot = partial(draw_display, self.model, self.posterior, "both", "marginal", None)
        both = plot(None)
        description = "The SD of each source of variation, with its intervals"
        # On a phone the two panels share one axes, which makes each row taller.
        extra = np.array([-3.2, 0.5 + 0.16 * len(self.summary)])
        shared = canvas(None, tuple(np.maximum(both.get_size_inches() + extra, (4.4, 0)))).ax
        narrow = Image.of(plot(shared), description)
        yield replace(Image.of(both, description), narrow=narrow)
        yield Section(text=["These come from the hierarchical model, which pools every batch."])
        yield from self.printed
        yield from self.covariance()
        shares = [table_section(self.shares)]
        if any(term.random and not term.covariates for term in self.design.batches):
            shares.append(table_section(self.draws.icc(0.95), "Intraclass correlations"))
        yield Folded("Shares of the variance", shares)
        yield from or_reason(self.precision)

    def _answer_on_variation(self) -> None:
        def sigma(name: str) -> str:
            return f"σ = {answers.estimate(self.summary.loc[name], 'sigma')}"

        figures = {
            t.name: f"{self._s(t.name)}, {sigma(t.name)}" for t in self.design.batches if t.random
        }
        figures |= {name: sigma(name) for name in self.design.residual_names}
        extras = list(answers.parameters(self.model, self.posterior))
        if figures:
            # Beside treatments, a block's share of the whole says little.
            shares = None if self.treatments.terms else self.shares["estimate"]
            sds = self.summary["sigma"]
            answer = answers.variation(self.design, figures, sds, shares, self.link_words)
            self.on_variation.append(replace(answer, text=" ".join([answer.text, *extras])))
        elif extras:
            self.on_variation.append(Answer("Other variation", " ".join(extras)))

    def _priors(self) -> Iterator[Item]:
        if self.is_external:
            yield Section(text=["The draws were made elsewhere, under that model's own priors."])
            return
        yield Section(table=priors_in_words(self.model))
        if self.model.prior.sds or self.model.prior.named:
            description = "Each prior beside its posterior"
            figure = draw_priors(self.model, self.posterior, None, None)
            yield Folded(description, [Image.of(figure, description)])

    def methods(self) -> list[str]:
        overall = self.result._estimates_for(False).about(())
        sparse = overall.sparse if isinstance(overall, UnpooledEstimates) else ()
        # The report's means do not average over a lone fixed batch.
        sparse = sparse if len(self.held) > 1 else ()
        text = bayesian_methods(self.model, self.method, self.posterior, self.held, sparse)
        return [text, _GELMAN, *[_GELMAN_PRIORS] * self.model.prior.is_pooled]

    def versions(self) -> Iterator[Item]:
        posterior = self.posterior
        chains, draws = posterior.sigma.shape[:2]
        seed = "" if self.is_external else f"Seed {posterior.seed}. "
        yield Section(text=[f"{seed}Sampler: {posterior.sampler}, {chains} × {draws:,} draws."])
        yield from super().versions()
