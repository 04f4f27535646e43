"""From a formula and a table to a `Design`, one named step after another."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesanova import limits
from bayesanova.arrays import Floats
from bayesanova.design import pruning
from bayesanova.design.categories import unused_categories
from bayesanova.design.centring import centre_slopes
from bayesanova.design.controls import add_control_rows
from bayesanova.design.design import Design, Options
from bayesanova.design.factor_slopes import add_bases, with_margins
from bayesanova.design.frequencies import expanded
from bayesanova.design.inflation import inflation_formula, read_inflation
from bayesanova.design.layout import Layout, arrange, find_layout
from bayesanova.design.level_scales import level_scales
from bayesanova.design.refusals import require_offset_on_link_scale
from bayesanova.design.remarks import REMARKS
from bayesanova.design.repeated import DECAYING, read_repeated, require_identified, residual_groups
from bayesanova.design.response import Reader, usable_rows
from bayesanova.design.roles import assign_roles, declared_groups
from bayesanova.design.terms import Factor, ResponseType, Term
from bayesanova.design.variables import Variables, grouping_columns, make_terms
from bayesanova.errors import AnovaError, LimitError
from bayesanova.formula.expansion import Formula, read_formula
from bayesanova.formula.syntax import Expression
from bayesanova.io.read import read_table
from bayesanova.io.table import Column, Table
from bayesanova.linalg.indicators import constant
from bayesanova.linalg.rank import rank
from bayesanova.notes import Note

# Every table has this column without holding it, so that `(1 | .row)` gives each row a level.
ROW = ".row"
# The missing-plot identity needs a dense matrix with a row for each empty cell.
_MOST_EMPTY_CELLS = 3_000


def build_design(
    formula: str,
    data: Any,
    options: Options,
    family: ResponseType,
    *,
    sheet: str | int | None = None,
    missing: Sequence[str] | None = None,
) -> Design:
    """Read `formula` against `data`. Notes are collected in the design, not raised."""
    written = read_formula(formula)
    if options.levels is not None and not family.is_ordered:
        raise AnovaError('levels= orders the categories of a response: add family="ordinal".')
    table = read_table(data, columns_needed(written, options), sheet=sheet, missing=missing)
    copies = None
    if options.frequencies is not None:
        table, copies = expanded(table, options.frequencies)
    if ROW in written.columns:
        table = with_row_numbers(table)
    written = with_margins(written, table)
    kept, notes = usable_rows(table, written, options.weights, options.frequencies)
    notes = [*table.notes, *notes]
    rows = int(kept.sum())

    groups = [name for group in declared_groups(written, options.random) for name in group]
    variables = Variables(written, table, kept, groups)
    weights = _weights(options.weights, family, variables)
    response = None
    if written.response is not None:
        reader = Reader(written.response, variables, weights, options.event, options.levels)
        response = family.read(reader)
    notes += unused_categories(response, table, options.levels)
    weights = weights if family.is_continuous else None
    offset_sum, offset = (
        variables.evaluate(written.offset) if written.offset else (None, np.zeros(rows))
    )

    def noted(result: pruning.Pruned) -> list[Term]:
        notes.extend(result[1])
        return result[0]

    terms = noted(make_terms(written, variables))
    is_binary = bool(response and response.trials is not None and (response.trials == 1).all())
    # One rating says no more about a batch with a level for each row than one success does.
    is_binary |= bool(response and response.categories)
    has_noise = is_binary or (family.is_continuous and (weights is None or np.ptp(weights) == 0))
    repeated = None
    if written.covariance is not None:
        repeated, remarks = read_repeated(written.covariance, family, variables)
        notes += remarks
    sigma_by = residual_groups(repeated, _sigma_by(options.sigma_by, family, variables))
    scales = None
    if sigma_by is not None and any(term.varying for term in terms):
        scales = level_scales(sigma_by, response.values - offset if response else None, terms)
    terms = add_bases(terms, has_noise, scales)
    if has_noise:
        decays = written.covariance is not None and written.covariance.kind in DECAYING
        terms = noted(pruning.merge_with_residual(terms, rows, is_binary, decays))
    covariates = [term.block.multipliers for term in terms if not term.is_batch]
    terms = noted(pruning.drop_collinear_covariates(terms))
    terms, inferred = assign_roles(terms, written, options.random)
    terms = noted(pruning.merge_repeats(terms, written, all_fixed=options.random == ()))
    if not written.has_intercept:
        _require_constant(terms, covariates)
    terms = add_control_rows(terms, options.untreated or ())
    terms = centre_slopes(noted(pruning.count_df(terms)))
    if repeated is not None:
        require_identified(repeated, [own for t in terms for own in t.contrasts], sigma_by)
    inflation, used = None, terms
    if options.zero_inflation is not None:
        logit = inflation_formula(options.zero_inflation, written)
        inflation, remarks = read_inflation(logit, family, variables)
        notes, used = notes + remarks, terms + [term for term, _ in inflation.levels]
    layout = find_layout(terms, rows)
    arranged, residual_stratum = arrange(terms, layout)

    design = Design(
        formula=formula,
        options=replace(options, family=family.name),
        response_type=family,
        response=response,
        terms=arranged,
        factors={factor.name: factor for term in used for factor in term.factors},
        covariates={covariate.name: covariate for term in used for covariate in term.covariates},
        weights=weights,
        offset=offset,
        offset_sum=offset_sum,
        sigma_by=sigma_by,
        source=table,
        kept=kept,
        residual_df=rows - _model_rank(terms, layout, rows, notes),
        residual_stratum=residual_stratum,
        layout=layout,
        readings={name: how for name, how in variables.readings.items() if name != ROW},
        inferred_random=tuple(term.name for term in terms if term.position in inferred),
        notes=(),
        repeated=repeated,
        inflation=inflation,
        copies=copies,
    )
    require_offset_on_link_scale(design)
    notes += [note for name in variables.factors for note in table.columns[name].label_notes()]
    notes += [note for remark in REMARKS for note in remark(design)]
    return replace(design, notes=tuple(dict.fromkeys(notes)))


def columns_needed(formula: Formula, options: Options) -> list[str]:
    """Every column that a design reads from the data."""
    named = {option: getattr(options, option) for option in ("weights", "sigma_by", "frequencies")}
    for option, column in named.items():
        if column is not None and not isinstance(column, str):
            raise AnovaError(
                f"{option}= takes the name of a column, not a {type(column).__name__}."
            )
    variables = {variable.expression for term in formula.terms for variable in term.variables}
    response = formula.response
    if response in variables:
        raise AnovaError(f"'{response}' is on both sides of the formula.")
    own = response.columns if response else ()
    if len(own) == 1 and any(variable.columns == own for variable in variables):
        raise AnovaError(f"'{own[0]}' is on both sides of the formula.")
    extra = [column for column in (options.weights, options.frequencies) if column is not None]
    if options.sigma_by is not None:
        extra += grouping_columns(options.sigma_by, formula.columns)
    if [*formula.columns, *extra].count(options.frequencies or "") > 1:
        raise AnovaError(
            f"'{options.frequencies}' counts the rows, so it can have no other part in the model. "
            "To analyse the counts themselves, leave frequencies= out."
        )
    if options.zero_inflation is not None:
        extra += inflation_formula(options.zero_inflation, formula).columns
    return [name for name in dict.fromkeys([*formula.columns, *extra]) if name != ROW]


def with_row_numbers(table: Table, start: int = 1) -> Table:
    """The table with the column `ROW`."""
    count = len(table)
    numbers = Column(ROW, "numbers", table.rows, np.zeros(count, bool), start + np.arange(count))
    return replace(table, columns={**table.columns, ROW: numbers})


def _require_constant(terms: Sequence[Term], covariates: list[Floats]) -> None:
    """Every model here has a grand mean, so a formula may drop it only in name, as `0 + a` does."""
    if any(not term.random and not term.covariates for term in terms):
        return
    if covariates:
        # The parts of a mixture add up to a constant.
        matrix = np.column_stack(covariates)
        if np.allclose(matrix @ np.linalg.lstsq(matrix, np.ones(len(matrix)))[0], 1, 1e-9, 0):
            return
    raise AnovaError(
        "The formula removes the intercept, and no fixed factor takes its place. Every model here "
        "has an intercept, so a line cannot be forced through the origin. Take out the '0 +' or "
        "'- 1'; coefficients() then shows whether the intercept is near zero."
    )


def _weights(column: str | None, family: ResponseType, variables: Variables) -> Floats | None:
    if column is None:
        return None
    if not family.takes_weights:
        raise AnovaError(
            f"The {family.name} family takes no weights. If '{column}' counts identical rows, use "
            f'frequencies="{column}".'
            + f" If it is an exposure, add offset(log({column})) to the formula instead."
            * (family.link.name == "log")
        )
    expression, weights = variables.evaluate(Expression("column", column))
    variables.require(weights > 0, expression, "holds weights, which cannot be negative")
    return weights


def _sigma_by(column: str | None, family: ResponseType, variables: Variables) -> Factor | None:
    if column is None:
        return None
    if not family.has_residual:
        raise AnovaError(f"sigma_by splits the residual SD, and the {family.name} family has none.")
    factor = variables.crossed(grouping_columns(column, variables.table.columns))
    if factor.levels > limits.SIGMA_BY_LEVELS:
        raise LimitError(
            f"sigma_by gives each of the {factor.levels:,} levels of '{column}' a residual SD, and "
            f"the limit is {limits.SIGMA_BY_LEVELS:,}. Use a coarser grouping."
        )
    return factor if factor.levels > 1 else None


def _model_rank(terms: list[Term], layout: Layout | None, rows: int, notes: list[Note]) -> int:
    if layout is not None and len(layout.missing) <= _MOST_EMPTY_CELLS:
        return layout.rank()
    try:
        return rank([constant(rows), *(term.block for term in terms)])
    except LimitError:
        text = (
            "The design is too large to test for confounding, so the residual df are the rows less "
            "each term's df. No SD depends on this count."
        )
        notes.append(Note("df-by-counting", text))
        return min(rows, 1 + sum(term.df for term in terms))
