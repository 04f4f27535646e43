"""What is read from seeded random designs, against dense algebra."""

import numpy as np
import pytest

import bayesanova as ba
from tests.audit.survival.mishaps import case
from tests.matrices import indicators


def rank(design, terms):
    matrix = np.hstack([np.ones((design.n, 1)), *map(indicators, terms)])
    lengths = np.linalg.norm(matrix, axis=0)
    return np.linalg.matrix_rank(matrix / np.where(lengths > 0, lengths, 1), tol=1e-11)


def lies_within(fine, coarse):
    return len(set(zip(fine.codes, coarse.codes, strict=True))) == fine.levels > coarse.levels


@pytest.fixture(scope="module")
def designs():
    found = []
    mishaps = ["more factors", "more slopes", "bare terms", "holes", "2 to 12 rows"]
    for name, rng in enumerate(np.random.default_rng(0).spawn(200)):
        chosen = ["a formula at random", *(each for each in mishaps if rng.random() < 0.25)]
        made = case(name, chosen, family="gaussian", option="none", size="tiny")
        try:
            found.append(ba.describe(made.formula, made.data))
        except ba.AnovaError:
            continue
    assert len(found) > 175
    return found


def test_the_residual_df_are_the_rows_less_the_rank(designs):
    for design in designs:
        assert design.residual_df == design.n - rank(design, design.terms), design.formula
    with_holes = [d for d in designs if d.layout is not None and len(d.layout.missing)]
    assert sum((design.layout.cells.sums() == 0).any() for design in with_holes) > 10


def test_each_batch_knows_its_coarser_batches_and_its_df(designs):
    for design in designs:
        effects = [term for term in design.batches if not term.covariates]
        for batch in effects:
            coarser = [term for term in effects if lies_within(batch, term)]
            assert set(batch.within) == {term.name for term in coarser}, design.formula
            coarser += [
                term
                for term in design.terms
                if term.covariates and lies_within(batch, term)
                if rank(design, [batch, term]) == batch.levels
            ]
            assert batch.df == batch.levels - rank(design, coarser) > 0, design.formula


def test_the_df_add_up_unless_a_note_says_that_terms_are_confounded(designs):
    sharing = ("confounded", "missing-term")
    plain = [d for d in designs if all(note.code not in sharing for note in d.notes)]
    # A batch of slopes counts every level, even one in which its covariate never varies.
    plain = [d for d in plain if not any(term.covariates for term in d.batches)]
    for design in plain:
        assert sum(term.df for term in design.terms) + design.residual_df == design.n - 1
        assert design.table["df"].sum() == design.n - 1, design.formula
    assert 100 < len(plain) < len(designs)


def test_a_row_stands_above_its_error_term(designs):
    for design in designs:
        place = {name: row for row, name in enumerate(design.table.index)}
        for name, error in design.table["error_term"].items():
            assert place[name] < place.get(error, np.inf), design.formula
