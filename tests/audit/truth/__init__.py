"""Truth: how often default intervals, tests, letters, warnings and verdicts are wrong.

Calibration draws the truth from the prior, so it cannot see a prior that misleads. Here each study
fixes its effects and SDs, and only the units and the noise are simulated afresh.
"""

from collections import Counter

import pandas as pd

from tests.audit.running import Outcome
from tests.audit.truth.cells import NOMINAL, cells, width_ratios
from tests.audit.truth.named import NAMED
from tests.audit.truth.tables import measured
from tests.audit.truth.trials import CRASHED, Trial, answers, cost, study_of

# A study is screened with what replicates these seconds buy, within these bounds.
SCREEN_SECONDS, FEWEST, MOST = 0.9, 2, 8
SCREENED_IF_NAMED = 25
# In each round the most suspect cells get fresh replicates: how many cells, and for each the most
# seconds and replicates.
ROUNDS = ((30, 16, 200), (6, 60, 1000))
# One fault makes many overlapping cells suspect, which must not crowd out the others.
_MOST_ALIKE = 3
_MOST_AT_ONCE = 25
# The two analyses share no engine, so a fault in either parts their widths on the same data.
_LEAST_RATIO = 0.9


def run(audit):
    screen = pd.concat(audit.map(answers, _screening_trials(audit)), ignore_index=True)
    screened = cells(screen)
    suspects, examined = screened, {}
    for number, (most, seconds, replicates) in enumerate(ROUNDS, 1):
        allowance = audit.effort * seconds, audit.effort * replicates
        suspects = _with_more(audit, _most_suspect(suspects, most), allowance, 10_000 * number)
        examined |= {str(cell): cell for cell in suspects}
    judged = ({str(cell): cell for cell in screened} | examined).values()
    faults = [
        f"{cell}: {cell.rate:.1%} wrong in {len(cell.answers)}" for cell in judged if cell.misses
    ]
    faults += [f"{cell}: biased by {cell.bias:.2f} SE" for cell in judged if cell.is_biased]
    faults += [
        f"{question}: the Bayesian intervals are {ratio:.2f} times as wide as the likelihood's"
        for question, ratio in width_ratios(screen).items()
        if not _LEAST_RATIO < ratio < 1 / _LEAST_RATIO
    ]
    crashes = screen[screen["question"] == CRASHED].drop_duplicates(["study", "detail"])
    faults += [
        f"study {c.study}, replicate {c.replicate}: {c.detail}" for c in crashes.itertuples()
    ]
    return Outcome(measured(screen, screened, list(examined.values())), faults)


def _screening_trials(audit):
    asked = {name: named.questions for name, named in NAMED.items()}
    asked = {name: [q for q in own if q in (audit.questions or own)] for name, own in asked.items()}
    asked = {name: own for name, own in asked.items() if own}
    for name, questions in (asked | dict.fromkeys(audit.names, audit.questions)).items():
        suited = study_of(name).analyses
        for analysis in (each for each in suited if each in (audit.analyses or suited)):
            count = min(max(SCREEN_SECONDS / cost(name, analysis), FEWEST), MOST)
            count = audit.effort * (SCREENED_IF_NAMED if name in NAMED else count)
            yield Trial(name, range(max(1, round(count))), (analysis,), tuple(questions))


def _most_suspect(candidates, most):
    chosen, alike = [], Counter()
    for cell in sorted((c for c in candidates if c.is_suspect), key=lambda c: c.chance(NOMINAL)):
        alike[cell.analysis, cell.question] += 1
        if alike[cell.analysis, cell.question] <= _MOST_ALIKE:
            chosen.append(cell)
    return chosen[:most]


def _with_more(audit, suspects, allowance, first):
    """The cells with further replicates, numbered from `first` and shared among their studies."""
    trials = [list(_trials(cell, *allowance, first)) for cell in suspects]
    found = iter(audit.map(answers, [trial for some in trials for trial in some]))
    grown = []
    for cell, some in zip(suspects, trials, strict=True):
        rows = pd.concat([cell.answers, *(next(found) for _ in some)], ignore_index=True)
        grown.append(cell._replace(answers=rows[rows["question"] == cell.question]))
    return grown


def _trials(cell, seconds, replicates, first):
    """There are none for a cell of so many studies that one replicate of each is too dear."""
    names = cell.answers["study"].unique().tolist()
    affordable = seconds / sum(cost(name, cell.analysis) for name in names)
    end = first + round(min(affordable, max(replicates / len(names), 1)))
    for name in names:
        for start in range(first, end, _MOST_AT_ONCE):
            numbers = range(start, min(end, start + _MOST_AT_ONCE))
            yield Trial(name, numbers, (cell.analysis,), (cell.question,))
