"""The first step of every analysis: read the design, and warn of what could mislead."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from typing import Any

from bayesanova.api.description import DescribedDesign, described, design_notes
from bayesanova.checks.rewriting import Call
from bayesanova.checks.screens import Screens
from bayesanova.checks.strata import lacking_strata, replicates_as_error
from bayesanova.design.design import Design, Options
from bayesanova.design.refusals import require_zeros
from bayesanova.errors import AnovaError
from bayesanova.io.read import Marks, missing_marks
from bayesanova.linalg.threads import blas_threads_for
from bayesanova.model.model import Model, read_model
from bayesanova.notes import Note, warn


def describe(
    formula: str,
    data: Any,
    *,
    random: Sequence[str] | None = None,
    family: str = "gaussian",
    weights: str | None = None,
    event: object = None,
    levels: Sequence[object] | None = None,
    zero_inflation: str | None = None,
    frequencies: str | None = None,
    untreated: object = None,
    sheet: str | int | None = None,
    missing: Sequence[str] | None = None,
) -> DescribedDesign:
    """Read a formula against a table without fitting anything. It needs no response.

    >>> import bayesanova as ba
    >>> design = ba.describe("~ variety + (1 | block / variety)", ba.datasets.load("oats"))
    >>> design.table["df"].tolist()
    [2, 5, 10, 54]
    """
    design = prepare(
        formula,
        data,
        random=random,
        family=family,
        weights=weights,
        event=event,
        levels=levels,
        zero_inflation=zero_inflation,
        frequencies=frequencies,
        untreated=untreated,
        sheet=sheet,
        missing=missing,
    )
    return with_layout_warning(design, "describe")


def prepare(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    random: Sequence[str] | None = None,
    weights: str | None = None,
    sigma_by: str | None = None,
    event: object = None,
    levels: Sequence[object] | None = None,
    zero_inflation: str | None = None,
    frequencies: str | None = None,
    untreated: object = None,
    sheet: str | int | None = None,
    missing: Sequence[str] | None = None,
) -> Design:
    """Build the design from the public functions' arguments, and raise its serious notes."""
    options = options_from(
        family, random, weights, sigma_by, event, levels, zero_inflation, frequencies, untreated
    )
    options = with_reading(options, sheet, missing)
    model = read_model(formula, data, options, sheet=sheet, missing=options.missing)
    design = model.design
    require_zeros(design)
    warn(design_notes(design))
    return design


def options_from(
    family: str,
    random: Sequence[str] | None,
    weights: str | None,
    sigma_by: str | None,
    event: object,
    levels: Sequence[object] | None,
    zero_inflation: str | None,
    frequencies: str | None,
    untreated: object = None,
) -> Options:
    try:
        names = None if random is None else (random,) if isinstance(random, str) else tuple(random)
    except TypeError:
        raise AnovaError(f"random= takes a list of factor names, not {random!r}.") from None
    factors = names and tuple(map(str, names))
    if levels is not None and (isinstance(levels, str | Set) or not isinstance(levels, Iterable)):
        raise AnovaError(f"levels= takes a list of categories, lowest first, not {levels!r}.")
    categories = None if levels is None else tuple(map(str, levels))
    success = None if event is None else str(event)
    controls = as_texts(untreated)
    return Options(
        family,
        factors,
        weights,
        sigma_by,
        success,
        categories,
        zero_inflation,
        frequencies,
        controls,
    )


def with_reading(options: Options, sheet: str | int | None, missing: Marks) -> Options:
    marks = missing_marks(missing)
    return replace(options, sheet=sheet, missing=None if marks is None else tuple(marks))


def as_texts(given: object) -> tuple[str, ...] | None:
    """An option that takes one name or label, or a list of them."""
    if given is None:
        return None
    if isinstance(given, str) or not isinstance(given, Iterable):
        return (str(given),)
    return tuple(map(str, given))


def response_notes(model: Model, analysis: str, **arguments: object) -> tuple[Note, ...]:
    """What the response shows the model to lack, each with a call of the function `analysis`."""
    with blas_threads_for():
        return Screens(model.design).notes(Call.of(model, analysis, **arguments))


def with_layout_warning(design: Design, analysis: str) -> DescribedDesign:
    """Raise and show the warning on replicates, for a layout whose response cannot settle it."""
    call = Call.of(Model(design), analysis)
    notes = tuple(replicates_as_error(call, lacking_strata(design), serious=True))
    warn(notes)
    return described(design, *notes)
