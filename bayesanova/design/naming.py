"""Written terms become `Term`s, with their codes and row names."""

from collections import Counter
from dataclasses import replace
from functools import reduce

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.design.formula import Formula
from bayesanova.design.terms import INTERCEPT, RESIDUAL, Covariate, Factor, Term
from bayesanova.design.variables import Variables
from bayesanova.errors import AnovaError
from bayesanova.linalg.blocks import constant, cross
from bayesanova.notes import Note

type Part = Factor | Covariate


def make_terms(formula: Formula, variables: Variables) -> tuple[list[Term], list[Note]]:
    """A term for each one written, less the variables that never vary. Some may be duplicates."""
    rank = {expression: k for k, expression in enumerate(formula.order)}
    rows = int(variables.kept.sum())
    products: dict[tuple[Covariate, ...], Floats] = {}
    varies: dict[Part, bool] = {}
    terms, spelt_out = [], []
    for position, written in enumerate(formula.terms):
        ordered = sorted(written.variables, key=lambda v: (rank[v.expression], v.use))
        all_parts = list(dict.fromkeys(map(variables.resolve, ordered)))
        varies |= {part: _varies(part) for part in all_parts if part not in varies}
        parts = [part for part in all_parts if varies[part]]
        factors = tuple(part for part in parts if isinstance(part, Factor))
        covariates = tuple(part for part in parts if isinstance(part, Covariate))
        if not parts or (written.bar is not None and not factors):
            continue
        if covariates and covariates not in products:
            products[covariates] = reduce(np.multiply, (part.values for part in covariates))
        block = cross([factor.block for factor in factors]) if factors else constant(rows)
        first = block.representatives()
        cells = np.array([factor.codes[first] for factor in factors], dtype=np.intp)
        is_bar = written.bar is not None
        terms.append(
            Term(
                _name(parts, is_bar, explicit=False),
                factors,
                covariates,
                block.codes,
                cells.reshape(len(factors), block.levels).T,
                products.get(covariates),
                position,
                bar=written.bar,
                correlated=written.correlated,
            )
        )
        spelt_out.append(_name(parts, is_bar, explicit=True))
    notes = [_constant_note(part) for part, does_vary in varies.items() if not does_vary]
    return _without_collisions(terms, spelt_out), notes


def _varies(part: Part) -> bool:
    if isinstance(part, Factor):
        return part.levels > 1
    return bool(np.ptp(part.values) > 1e-14 * np.abs(part.values).max())


def _constant_note(part: Part) -> Note:
    value = f"'{part.labels[0]}'" if isinstance(part, Factor) else f"{part.values[0]:g}"
    return Note("one-level", f"'{part.name}' is {value} in every row, so it was dropped.")


def _name(parts: list[Part], is_bar: bool, explicit: bool) -> str:
    def joined(kind: type | tuple[type, ...]) -> str:
        return ":".join(
            f"{'C' if isinstance(part, Factor) else 'I'}({part.name})" if explicit else part.name
            for part in parts
            if isinstance(part, kind)
        )

    if is_bar and joined(Covariate):
        return f"{joined(Covariate)}|{joined(Factor)}"
    return joined((Factor, Covariate))


def _without_collisions(terms: list[Term], spelt_out: list[str]) -> list[Term]:
    """Bring back C() and I() where different terms would share a name, or take a reserved one."""
    meanings = {(term.name, full) for term, full in zip(terms, spelt_out, strict=True)}
    uses = Counter([INTERCEPT, RESIDUAL, *(name for name, _ in meanings)])
    for term in terms:
        if term.name.startswith(f"{RESIDUAL}["):
            raise AnovaError(
                f"The name '{term.name}' is kept for a residual row. Rename the column."
            )
    return [
        term if uses[term.name] == 1 else replace(term, name=full)
        for term, full in zip(terms, spelt_out, strict=True)
    ]
