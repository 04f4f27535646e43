"""The ways to test a mixed model's fixed terms, by name, and where Types II and III part."""

import warnings
from collections.abc import Callable, Iterator

import pandas as pd

from bayesanova.design.design import Design
from bayesanova.errors import AnovaError, AnovaWarning, unknown
from bayesanova.model.model import Model
from bayesanova.notes import Note
from bayesanova.tables.numbers import p_statement

_ALPHA = 0.05
TEST_NAMES = {"kenward-roger": "Kenward-Roger", "satterthwaite": "Satterthwaite", "wald": "Wald"}


def method_of_testing(model: Model, method: str | None) -> str:
    """The method that a user names, if it suits the family, or else the default."""
    gaussian = model.family.is_gaussian
    if method is None:
        return "kenward-roger" if gaussian else "wald-f"
    chosen = str(method).casefold().replace("_", "-").replace(" ", "-")
    if chosen not in TEST_NAMES:
        raise unknown("method of testing", method, TEST_NAMES)
    if chosen != "wald" and not gaussian:
        raise AnovaError(
            f"{TEST_NAMES[chosen]} tests are for a Gaussian response. Use method='wald', or "
            "ba.compare for a likelihood-ratio test."
        )
    return chosen


def marginal_tests(design: Design, tests: Callable[..., pd.DataFrame]) -> pd.DataFrame:
    """The Type III tests of the factors within a clear interaction, where they are not Type II's.

    They test the evenly weighted means. Type II takes the interaction to be absent and weights the
    cells by their sizes, so in an unbalanced study it can ask quite another question.
    """
    with warnings.catch_warnings(action="ignore", category=AnovaWarning):
        usual, fixed, names = tests(), design.fixed_terms, []
        for term in (term for term in fixed if not term.covariates):
            wider = [t for t in fixed if t is not term and set(term.factors) <= set(t.factors)]
            is_clear = (usual["p"].reindex([t.name for t in wider]) < _ALPHA).any()
            names += [term.name] * bool(is_clear and not any(t.covariates for t in wider))
        if not names or any(note.code == "empty-cells" for note in design.notes):
            return usual.iloc[:0]
        table, statistic = tests(ss_type=3).reindex(names), usual.columns[0]
    return table[(table[statistic] / usual[statistic].reindex(names) - 1).abs() > 0.01]


def printed_notes(design: Design, tests: Callable[..., pd.DataFrame]) -> Iterator[Note]:
    """The remarks under the default tests. Wald's is not printed, so its dissent is left out."""
    usual = tests()
    yield from (note for note in usual.attrs["notes"] if note.code != "wald-disagrees")
    other = [
        f"'{name}' has {p_statement(p)}"
        for name, p in marginal_tests(design, tests)["p"].items()
        if (p < _ALPHA) != (usual.loc[name, "p"] < _ALPHA)
    ]
    if other:
        text = (
            "Type II tests take an interaction to be absent, but it is clear. For the evenly "
            f"weighted means, {' and '.join(other)}. Report those tests, from ss_type=3."
        )
        yield Note("types-disagree", text, serious=True)
