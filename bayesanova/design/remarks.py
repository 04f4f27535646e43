"""Things about a finished design that its user should hear. Each function yields notes.

One mislabelled row lets a diet vary within a cage, and one birthday an age within a subject. Next
to nothing can be learnt there, so such a variable is still tested between the levels.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from itertools import combinations, permutations

import numpy as np

from bayesanova.arrays import Bools, Floats
from bayesanova.design.centring import adds_covariate
from bayesanova.design.constraints import shared_margins, spanned_terms
from bayesanova.design.controls import has_all_possible_cells, lone_levels
from bayesanova.design.design import Design
from bayesanova.design.pruning import empty_cells
from bayesanova.design.terms import Covariate, Factor, Term, grouping_in_formula, lies_within
from bayesanova.errors import LimitError, listed
from bayesanova.io.table import in_formula
from bayesanova.linalg.indicators import Indicators, constant, cross, parents, restrict
from bayesanova.linalg.rank import rank
from bayesanova.notes import Note

# A variable counts as constant within units if it varies in at most this share of them, and at most
# this share of its variation lies within them.
_FEW = 1 / 3
# With at most this share of its variation within units, it may vary in any number of them.
_TRACE = 0.01
# More rows than this, if they are not one mislabelled group, differ by design.
_MOST_SLIPS = 5


def nearly_within(units: Term, term: Term) -> list[Factor | Covariate]:
    """The variables that keep a term from lying within some units, if all of them barely do."""
    mine, theirs = set(term.covariates), set(units.covariates)
    if not (units.factors and term.levels < units.levels and (mine <= theirs or theirs <= mine)):
        return []
    block, found = Indicators(units.codes, units.levels), []
    variables: list[Factor | Covariate] = [*term.factors, *term.covariates]
    for variable in variables:
        if variable in units.factors or variable in theirs:
            continue
        values = _values(variable)
        differs = np.abs(values - block.times(values[block.representatives()]))
        mixed = np.count_nonzero(block.sums(differs) > 1e-9 * np.ptp(values))
        is_few = mixed <= _FEW * np.count_nonzero(block.sums() > 1)
        if mixed and _share_within(block, variable) > (_FEW if is_few else _TRACE):
            return []
        found += [variable] * bool(mixed)
    return found


def stray_notes(design: Design) -> Iterator[Note]:
    """One note for each such variable, which names any rows that look like slips."""
    reported: set[Factor | Covariate] = set()
    for units in sorted(design.batches, key=lambda term: (bool(term.covariates), term.levels)):
        # A fixed factor may be a set of units whose nesting a mistyped label has hidden.
        is_lone = len(units.factors) == 1 and not units.covariates
        for term in design.terms if units.random or is_lone else ():
            for variable in nearly_within(units, term):
                is_column = isinstance(variable, Factor) and not variable.made_from
                if variable not in reported and (units.random or is_column):
                    reported.add(variable)
                    yield from _stray_note(design, units, variable)


def _stray_note(design: Design, units: Term, variable: Factor | Covariate) -> Iterator[Note]:
    block, values = Indicators(units.codes, units.levels), _values(variable)
    odd = np.flatnonzero(_odd_rows(block, values))
    unit, name = ":".join(units.factor_names), variable.name
    outcome = (
        f"The classical table tests it between the levels of '{unit}', where the information is."
        if units.random
        else f"As it stands, {listed([name])} is tested in those rows alone; write (1|{unit}) to "
        f"test it between the levels of '{unit}'."
    )
    mixed = len(np.unique(block.codes[odd]))
    is_one_group = mixed == 1 and not np.ptp(values[odd])
    if mixed <= _FEW * units.levels and (len(odd) <= _MOST_SLIPS or is_one_group):
        rows = [f"{design.row_name(k)} ({unit} {units.labels[block.codes[k]]})" for k in odd[:5]]
        more = f" and {len(odd) - 5:,} more rows" if len(odd) > 5 else ""
        text = (
            f"'{name}' is the same throughout each '{unit}', except in {', '.join(rows)}{more}. "
            f"If that is a slip, correct it. {outcome}"
        )
        yield Note("stray-rows", text, serious=True)
    elif units.random:
        yield Note("stray-rows", f"'{name}' varies little within each '{unit}'. {outcome}")


def _values(variable: Factor | Covariate) -> Floats:
    return variable.values if isinstance(variable, Covariate) else variable.codes.astype(float)


def _share_within(units: Indicators, variable: Factor | Covariate) -> float:
    """The share of a covariate's sum of squares, or of a factor's indicators', within the units."""
    sizes, rows = units.sums(), len(units.codes)
    if isinstance(variable, Covariate):
        centred = variable.values - variable.values.mean()
        return float(1 - units.sums(centred) ** 2 @ (1 / sizes) / (centred @ centred))
    cells = cross([units, variable.block])
    between = cells.sums() ** 2 @ (1 / sizes[units.codes[cells.representatives()]])
    return float((rows - between) / (rows - (variable.block.sums() ** 2).sum() / rows))


def _odd_rows(units: Indicators, values: Floats) -> Bools:
    """The rows that lack their unit's commonest value."""
    distinct, codes = np.unique(values, return_inverse=True)
    cells = cross([units, Indicators(codes, len(distinct))])
    order = np.argsort(cells.sums(), kind="stable")
    commonest = np.zeros(units.levels, dtype=np.intp)
    commonest[units.codes[cells.representatives()][order]] = order
    return np.asarray(cells.codes != commonest[units.codes])


# Limits on the search for the pair of terms that are confounded.
_MOST_PAIRS = 500
_MOST_PAIR_LEVELS = 2_000
# A covariate is far from zero if its mean is this many of its SDs away.
_FAR_FROM_ZERO = 10.0
# Units, and those that they always lie within. Names may prompt a note, and choose nothing else.
_PLACES = "site|loc|location|env|environment|farm"
_WITHIN = {
    "block|blk": f"{_PLACES}|rep|replicate|replication",
    "rep|replicate|replication": _PLACES,
    "run": "day|site|lab|laboratory",
}


def missing_terms(design: Design) -> Iterator[Note]:
    """A margin that several batches could each take up, because it has no term of its own."""
    claimants: dict[str, dict[str, None]] = {}
    fixed = [term for term in design.batches if not term.random]
    for a, b, margin in shared_margins(design.terms):
        holders = (term for term in fixed if term.covariates == a.covariates)
        is_fixed = any(parents(term.block, margin) is not None for term in holders)
        # In `a / x + (x | g)` the random slopes rightly vary about the fixed ones.
        if is_fixed and a.covariates and (a.random or b.random):
            continue
        factors = [f for f in a.factors if f in b.factors and margin.levels > 1]
        parts = [in_formula(f.column) for f in factors] + [_spelt(c) for c in a.covariates]
        name = ":".join(parts)
        if not (is_fixed or a.covariates):
            name = f"(1 | {name})"
        claimants.setdefault(name, {}).update({a.name: None, b.name: None})
    for name, batches in claimants.items():
        yield Note(
            "missing-term",
            f"The formula lacks the term '{name}', and any of {listed(batches)} can take up its "
            f"effect, so their SDs mean little. Add {name} to the formula.",
            serious=True,
        )


def _spelt(covariate: Covariate) -> str:
    expression = covariate.expression
    return f"I({expression})" if expression.kind == "operator" else str(expression)


def slopes_independent_at_zero(design: Design) -> Iterator[Note]:
    """`(x || g)` says that levels differ least at x = 0, which cannot be meant of a year."""
    for slopes, intercepts in design.uncentred_slopes.items():
        if abs(mean := slopes.block.multipliers.mean()) > _FAR_FROM_ZERO * slopes.unit:
            x, group = ":".join(map(_spelt, slopes.covariates)), grouping_in_formula(slopes)
            yield Note(
                "independent-at-zero",
                f"The formula makes '{slopes.name}' independent of '{intercepts.name}' where {x} "
                f"is 0, far from the data at {mean:.4g}. That leaves the slopes little room to "
                f"vary. Write ({x} | {group}), or centre the covariate.",
                serious=True,
            )


def confounding(design: Design) -> Iterator[Note]:
    """Terms that share df, so that their own df add up to more than the model has."""
    shared = 1 + sum(term.df for term in design.terms) - (design.n - design.residual_df)
    if shared <= 0:
        return
    terms = list(design.terms)
    sharing = {pair for a, b, _ in shared_margins(terms) for pair in ((a, b), (b, a))}
    if sharing or any(term.covariates for term in design.batches):
        try:
            terms, shared = _beyond_the_formula(design)
        except LimitError:
            return
        if shared <= 0:
            return
    spanned = {term: {*spanned_terms(term, terms)} for term in terms}
    for term in (term for term in terms if term.is_batch and term.covariates):
        if _own_df(term, terms):
            spanned[term] |= {other.name for other in _lower(term, terms)}
    pairs = [
        (a, b)
        for a, b in combinations(terms, 2)
        if a.name not in spanned[b] and b.name not in spanned[a] and (a, b) not in sharing
        if min(a.levels, b.levels) <= _MOST_PAIR_LEVELS
    ]

    def overlaps(a: Term, b: Term) -> bool:
        below = [t.block for t in terms if t.name in spanned[a] or t.name in spanned[b]]
        below.append(constant(design.n))
        gains = [
            rank([*below, *blocks]) for blocks in ([], [a.block], [b.block], [a.block, b.block])
        ]
        return gains[1] + gains[2] > gains[0] + gains[3]

    affordable = len(pairs) <= _MOST_PAIRS and len(pairs) * design.n < 2e6
    found = [term for pair in pairs if affordable and overlaps(*pair) for term in pair]
    finest = [t for t in terms if not any(t.name in names for names in spanned.values())]
    names = dict.fromkeys(term.name for term in found or finest)
    # As between the lists of a counterbalanced study. Each variance has other df to rest on.
    if all(term.random and term.df >= 2 * shared for term in found or finest):
        text = f"{listed(names)} share {shared:,} df, which is few enough to do no harm."
        yield Note("confounded", text)
        return
    yield Note(
        "confounded",
        f"{listed(names)} are confounded: they share {shared:,} df. The classical table gives "
        "those df to one row at most, and in the Bayesian table only the prior divides them. If "
        "they share a contrast that matters, such as a control against the rest, give it a factor "
        "of its own.",
        serious=True,
    )


def _beyond_the_formula(design: Design) -> tuple[list[Term], int]:
    """The terms that could be confounded, and the df that the data make them share.

    A slope has no df in a level where its covariate never varies, as in a placebo, and a missing
    margin has a note of its own. Random slopes need no df to themselves, since all that is asked
    of them is their variance; only those that vary within no level are kept.
    """
    own = {term: _own_df(term, design.terms) for term in design.batches if term.covariates}
    terms = [term for term in design.terms if not (term.random and own.get(term))]
    margins = {
        (a.covariates, margin.codes.tobytes()): margin._replace(values=a.values)
        for a, _, margin in shared_margins(terms)
    }
    one = constant(design.n)
    expected = 1 + sum(own.get(term) or term.df for term in terms)
    for margin in margins.values():
        above = [one, *(t.block for t in terms if restrict(t.block, margin) is not None)]
        holders = sum(restrict(margin, term.block) is not None for term in terms)
        expected -= (holders - 1) * (rank([*above, margin]) - rank(above))
    return terms, expected - rank([one, *(term.block for term in terms)])


def _lower(term: Term, terms: Sequence[Term]) -> list[Term]:
    """The terms that a batch of slopes spans or is an interaction of."""
    spanned = spanned_terms(term, terms)
    return [other for other in terms if other.name in spanned or adds_covariate(term, other)]


def _own_df(term: Term, terms: Sequence[Term]) -> int:
    """What a batch of slopes adds to the terms of which it is an interaction."""
    lower = [constant(len(term.codes)), *(other.block for other in _lower(term, terms))]
    return rank([*lower, term.block]) - rank(lower)


def no_residual_df(design: Design) -> Iterator[Note]:
    spare = design.residual_df + (design.nugget.df if design.nugget else 0)
    if spare == 0 and design.response_type.is_continuous:
        yield Note(
            "no-residual-df",
            f"The terms use up all {design.n:,} rows, so no df are left for the residual and its "
            "SD rests largely on the prior. Leave a term out, or add rows.",
            serious=True,
        )


def unfilled_cells(design: Design) -> Iterator[Note]:
    """Fixed interactions of crossed factors that lack some of their combinations."""
    reported: set[str] = set()
    for term in sorted(design.batches, key=lambda term: len(term.factors)):
        absent = math.prod(factor.levels for factor in term.factors) - term.levels
        if term.random or term.covariates or not absent or reported.intersection(term.within):
            continue
        if any(cross([a.block, b.block]).levels == max(a.levels, b.levels)
               for a, b in combinations(term.factors, 2)):  # fmt: skip
            continue
        reported.add(term.name)
        if has_all_possible_cells(term, design.terms):
            continue
        cells = ", ".join(empty_cells(term, 4)) + (
            f" and {absent - 4:,} more" if absent > 4 else ""
        )
        text = f"'{term.name}' has no rows for {cells}."
        if lone := lone_levels(term):
            labels = json.dumps(lone if lone[1:] else lone[0], ensure_ascii=False)
            text += f" If those cannot exist, as for a control, add untreated={labels}."
        yield Note("empty-cells", text)


def lost_levels(design: Design) -> Iterator[Note]:
    """Treatments whose every row was left out, as when a control's dose is left blank."""
    if not design.lost.any():
        return
    random = {f.name for term in design.random_terms for f in term.factors}
    fixed = {f.name for term in design.fixed_terms for f in term.factors}
    # A patient with no values is a dropout, whom the note on missing values counts.
    random |= set(design.repeated.unit.name.split(":")) if design.repeated else set()
    measured = design.response.expression.columns if design.response else ()
    columns = design.source.columns
    blanks = [column.missing for name, column in columns.items() if name not in measured]
    has_blank = np.any([np.zeros_like(design.lost), *blanks], axis=0)
    for name, column in columns.items():
        if name not in fixed and (name in random or column.kind != "labels"):
            continue
        codes, labels = column.levels()
        rows, used = (
            np.bincount(c + 1, minlength=len(labels) + 1)[1:]
            for c in (codes[design.lost], codes[design.kept])
        )
        gone = np.flatnonzero((rows > 0) & (used == 0))
        if lost := [labels[code] for code in gone]:
            advice = (
                "If a cell is blank only because it does not apply, give it a label such as 'none'."
            )
            if not has_blank[np.isin(codes, gone)].any():
                advice = "They have no response, so no result covers them."
            yield Note(
                "lost-levels",
                f"Every row where {name} is {listed(lost)} was left out. {advice}",
                serious=True,
            )


def _belongs_within(inner: str, outer: str) -> bool:
    """Whether one such unit cannot span several of the other, as a block cannot span sites."""
    return any(
        re.fullmatch(f"({unit})s?", inner.casefold())
        and re.fullmatch(f"({by})s?", outer.casefold())
        for unit, by in _WITHIN.items()
    )


def reused_labels(design: Design) -> Iterator[Note]:
    """Blocks that are numbered afresh in each replicate, and so were read as crossing them."""
    effects = [term for term in design.batches if not term.covariates]
    single = [term for term in effects if len(term.factors) == 1]
    for inner, outer in permutations(single, 2):
        pair = {*inner.factors, *outer.factors}
        has_pair = any(pair.issubset(term.factors) for term in effects)
        if has_pair or not _belongs_within(inner.name, outer.name) or lies_within(inner, outer):
            continue
        if cross([inner.block, outer.block]).levels < design.n and not lies_within(outer, inner):
            own = f"{grouping_in_formula(outer)}:{grouping_in_formula(inner)}"
            yield Note(
                "reused-labels",
                f"The labels of '{inner.name}' recur in several levels of '{outer.name}', and each "
                f"is taken for one and the same {inner.name}. If they are numbered afresh in each, "
                f"write (1 | {own}) in place of that term.",
                serious=True,
            )


REMARKS = (
    lost_levels,
    reused_labels,
    missing_terms,
    slopes_independent_at_zero,
    confounding,
    no_residual_df,
    unfilled_cells,
    stray_notes,
)
