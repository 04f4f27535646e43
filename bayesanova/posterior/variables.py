"""The names and layout of the PyMC model's variables, known without importing PyMC."""

import re
from collections import Counter
from functools import cached_property

from bayesanova.arrays import end_to_end
from bayesanova.design.terms import INTERCEPT, RESIDUAL, Term
from bayesanova.model.model import Model
from bayesanova.model.parameters import (
    BATCH,
    CONTRAST,
    CONTRAST_SD,
    CORRELATION,
    PAIR,
    POOLED_SCALE,
)
from bayesanova.model.priors import AnyPrior, Normal
from bayesanova.posterior.draws import FINITE_KINDS, Finite

ROW, VINE = "observation", "correlation_raw"
COEFFICIENTS, COEFFICIENT = "coefficients", "coefficient"
CENTRED_INTERCEPT = "Intercept_centred"
# The trace also has the kind that is displayed as plain `s`.
FINITE_NAMES: dict[Finite, str] = {kind: f"s_{kind}" for kind in FINITE_KINDS}
_FIXED = (
    *("chain", "draw", "sample", "sigma", "s", BATCH, PAIR, ROW, COEFFICIENTS, COEFFICIENT),
    *(CORRELATION, VINE, POOLED_SCALE, INTERCEPT, CENTRED_INTERCEPT, *FINITE_NAMES.values()),
)


class ModelVariables:
    """Names follow the table's rows, changed only where PyMC or netCDF would refuse them.

    effects, levels: by row name, the variable that holds a term, and a batch's dimension.
    sds:             each free SD with its rows. Residual rows of one prior share a vector.
    bars:            the random-effects terms, smallest first: their order in `coefficients`.
    correlated:      each correlated bar, with where its pairs lie in `correlation`.
    shares:          each variable that divides a row's variance, with its bar and its contrasts.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        design = model.design
        own = (*model.family.blocks, *model.residual.parameters)
        self._taken = {
            *_FIXED,
            *(CONTRAST, CONTRAST_SD) * bool(model.tied_contrasts),
            *(n for b in own for n in (b.name, f"{b.name}_raw", *b.dims)),
        }

        self.terms = (*design.terms, *design.contrasts)
        self.effects = {term.name: self._claim(term.name, "effect") for term in self.terms}
        self.response = self._claim(design.observed.name, "observed")
        self.levels = {
            t.name: self._claim(f"{t.name}_level", "dim") for t in self.terms if t.factors
        }
        self.residual_level = self._claim(f"{RESIDUAL}_level", "dim")

        groups: list[tuple[str, tuple[str, ...]]] = [
            (term.name, (term.name,)) for term in design.batches
        ]
        residuals = design.residual_names
        if len({model.prior.sds[name] for name in residuals}) == 1:
            groups.append((RESIDUAL, residuals))
        else:
            groups.extend((name, (name,)) for name in residuals)
        self.sds = {self._claim(f"sigma_{name}", "sd"): rows for name, rows in groups}

        self.bars = sorted(model.random_effects, key=lambda effects: effects.size * effects.levels)
        correlated = [effects for effects in model.random_effects if effects.pairs]
        places = end_to_end(len(effects.pairs) for effects in correlated)
        self.correlated = list(zip(correlated, places, strict=True))

        tied = [(bar, row) for bar in model.random_effects for row in bar.tied]
        self.shares = {self._claim(f"shares_{row[0].row}", "raw"): (bar, row) for bar, row in tied}

    def _claim(self, wanted: str, suffix: str) -> str:
        # PyMC reads "::" as a nested model and a final "__" as a transform; nutpie splits at ",".
        name = re.sub(r"[^\w:|.+*^()\[\] -]|^\W|:(?=:|$)", "_", wanted).rstrip("_ ") or "_"
        while name in self._taken:
            name += f"_{suffix}"
        self._taken.add(name)
        return name

    @property
    def batches(self) -> list[Term]:
        return [term for bar in self.bars for term in bar.terms]

    @cached_property
    def locations(self) -> dict[str, AnyPrior]:
        """The priors of (a, g), in the sense of `Model`, by variable name."""
        model = self.model
        slopes = (self.effects[term.name] for term in model.design.covariate_terms)
        priors = (model.prior.intercept, *model.prior.slopes)
        return dict(zip((CENTRED_INTERCEPT, *slopes), priors, strict=True))

    @cached_property
    def normal(self) -> dict[int, Normal]:
        """The entries of (a, g) that start `coefficients`. Each other one is a free variable."""
        priors = enumerate(self.locations.values())
        return {k: prior for k, prior in priors if isinstance(prior, Normal)}

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Where each batch lies in `coefficients`."""
        places = end_to_end((term.levels for term in self.batches), start=len(self.normal))
        return {term.name: place for term, place in zip(self.batches, places, strict=True)}

    @cached_property
    def coords(self) -> dict[str, list[str]]:
        """The labels of every dimension but the observations'."""
        design = self.model.design
        names = list(self.locations)
        entries = [names[k] for k in self.normal]
        entries += [f"{term.name}[{label}]" for term in self.batches for label in term.labels]
        coords = {BATCH: list(design.row_names), COEFFICIENT: _distinct(entries)}
        coords |= {self.levels[term.name]: list(term.labels) for term in self.terms if term.factors}
        coords |= {f"{name}_dim": [t.name for t in row] for name, (_, row) in self.shares.items()}
        if labels := self.model.residual.labels:
            coords[self.residual_level] = list(labels)
        for block in self.model.parameters.extras:
            coords |= {dim: list(block.labels or ()) for dim in block.dims}
        return coords


def _distinct(labels: list[str]) -> list[str]:
    counts = Counter(labels)
    return [label if counts[label] == 1 else f"{label}#{k}" for k, label in enumerate(labels)]
