"""One data set of a study, as the user writes it down."""

from dataclasses import dataclass, field

import pandas as pd

from tests.audit.generator import Study
from tests.audit.generator.study import ANALYSES, stream


@dataclass
class Case:
    """`terms` are those right of the `~`.

    A case that is written down otherwise says how: by the `names` that its columns and labels now
    have, the `link` and `mean` that make its values from the first ones as (multiple, shift), the
    same for `x`, and the multiple of its weights.
    """

    study: Study
    data: pd.DataFrame
    response: str
    terms: list
    options: dict
    names: dict = field(default_factory=dict)
    link: tuple = (1.0, 0.0)
    mean: tuple = (1.0, 0.0)
    x: tuple = (1.0, 0.0)
    weight: float = 1.0

    @classmethod
    def of(cls, study):
        terms = [*study.fixed, *study.others] or ["1"]
        case = cls(study, study.simulate().data, study.response, terms, study.options)
        if case.takes("repeats", 0.2) and not study.correlations:
            case.data = pd.concat([case.data, case.data[::4]], ignore_index=True)
        return case

    def takes(self, what, chance):
        """Whether it is this study's turn for something that not all of them have time for."""
        return stream(self.study.name, what).random() < chance

    def fit(self, analysis, seed=0, **options):
        options = self.options | ({"seed": seed} if analysis == "Bayesian" else {}) | options
        return ANALYSES[analysis](self.formula, self.data, **options)

    @property
    def formula(self):
        return f"{self.response} ~ {' + '.join(self.terms)}"

    @property
    def factors(self):
        return self.study.factors

    @property
    def scale(self):
        """The scale on which a mean is one number in the response's units."""
        if self.study.family.is_linear:
            return "link"
        return "score" if self.study.family.name == "ordinal" else "response"

    @property
    def has_plain_mean(self):
        return self.scale != "score" and "zero_inflation" not in self.options

    @property
    def has_only_intercepts(self):
        batches = self.study.batches
        return (
            bool(batches) and not any("|" in b.row for b in batches) and not self.study.correlations
        )

    @property
    def is_balanced(self):
        is_whole = self.study.traits["allocation"] == "balanced" and "w" not in self.data
        is_whole &= self.study.traits["layout"] != "incomplete blocks"
        return is_whole and len(self.data) == len(self.study.table)
