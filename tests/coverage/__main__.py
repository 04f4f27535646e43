"""`python -m tests.coverage N [WORD ...]`: the table of the scenarios whose titles have a word."""

import argparse

from joblib import Parallel, delayed

from tests.coverage.scenarios import scenarios
from tests.coverage.study import ANALYSES, Rates, answers


def rows(title, options):
    scenario, cells = scenarios()[title], {}
    for analysis in set(scenario.analyses).intersection(options.analysis or ANALYSES):
        found = answers(scenario, analysis, range(options.replicates))
        is_doubtful = any(Rates.of(own).misses for own in found.values())
        if is_doubtful and options.confirm > options.replicates:
            more = answers(scenario, analysis, range(options.replicates, options.confirm))
            found = {name: own + more[name] for name, own in found.items()}
        for name, own in found.items():
            is_confirmed = len(own) > options.replicates
            cells[name, analysis] = f"{Rates.of(own)}{' †' if is_confirmed else ''}"
    return "\n".join(
        f"| {title} | {name} | {' | '.join(cells.get((name, each), '') for each in ANALYSES)} |"
        for name in scenario.all_questions()
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("replicates", type=int)
parser.add_argument("words", nargs="*", default=[""])
parser.add_argument("--confirm", type=int, default=0, help="replicates for a rate that misses")
parser.add_argument("--analysis", action="append", choices=list(ANALYSES))
parser.add_argument("--jobs", type=int, default=1)
options = parser.parse_args()
titles = [title for title in scenarios() if any(word in title for word in options.words)]
print(f"| Scenario | Question | {' | '.join(ANALYSES)} |\n|---|---|--:|--:|--:|")
for text in Parallel(options.jobs, return_as="generator")(
    delayed(rows)(t, options) for t in titles
):
    print(text, flush=True)
