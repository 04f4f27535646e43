"""Each remedy that a note, a finding or an error gives must run, and clear what it was given for.

The calls are the generator's true models, and copies of them with one of the `FLAWS` or `SLIPS`.
"""

from collections import Counter, defaultdict

from scipy import stats

from tests.audit.generator import study
from tests.audit.generator.study import stream
from tests.audit.misses import KNOWN_MISSES
from tests.audit.remedies.cases import call_of, flawed
from tests.audit.remedies.flaws import FLAWS
from tests.audit.remedies.following import follow
from tests.audit.remedies.habits import with_habits
from tests.audit.remedies.silence import SCREENED, false_positives
from tests.audit.remedies.slips import SLIPS
from tests.audit.remedies.sources import NOT_TAKEN, advising_notes
from tests.audit.running import Outcome, markdown

# How many of the audit's studies are followed as they are, with each flaw, and with each slip.
_STUDIES = {"true": 300, "flaw": 6, "slip": 3}
_NULL_STUDIES, _NULL_REPLICATES = 16, 12
# A test of the data fires again by chance, or for a second fault that the first one hid.
_MOST_UNCLEARED = 0.1
_MOST_SILENT = 0.07
_SURE = 1e-3


def followed(case):
    """The steps from a study, which is true if its `flaw` is None."""
    flaw, name, turn = case
    if flaw is None:
        made = study(name)
    else:
        made = flawed((FLAWS | SLIPS)[flaw], f"{flaw} {name}", size="moderate")
    call = call_of(made, turn)
    return follow(call if flaw in SLIPS else with_habits(call, made, stream(flaw, name, "habits")))


def cases_of(names):
    kinds = {"true": [None], "flaw": FLAWS, "slip": SLIPS}
    return [
        (flaw, name, turn)
        for kind, flaws in kinds.items()
        for flaw in flaws
        for turn, name in enumerate(names[: _STUDIES[kind]])
    ]


def _is_too_many(count, total, rate):
    return stats.binom.sf(count - 1, total, rate) < _SURE


def faults_in(steps):
    faults = [f"{step.code}: {step.fault}" for step in steps if step.fault]
    tried = defaultdict(list)
    for step in (step for step in steps if step.cleared is not None):
        tried[step.code].append(step)
    for code, some in tried.items():
        left = [step for step in some if not step.cleared]
        is_chance = code in {*SCREENED, "unequal-differences", "not-converged"} or "check-" in code
        if _is_too_many(len(left), len(some), _MOST_UNCLEARED if is_chance else 0):
            faults.append(f"{code}: {len(left)} of {len(some)} stay, as after {left[0].call}")
    return faults


def _unprovoked(steps):
    met = {step.code for step in steps if step.cleared is not None}
    unmet = {
        code: place for code, place in advising_notes().items() if code not in {*met, *NOT_TAKEN}
    }
    return [f"{code}: no case takes its advice ({place})" for code, place in unmet.items()]


def _silence(audit):
    """The table of false positives, and any faults."""
    replicates = max(round(_NULL_REPLICATES * audit.effort), 1)
    names = audit.names[:_NULL_STUDIES]
    tested = [flaw for flaw in FLAWS if FLAWS[flaw].tested]
    tasks = [(flaw, name, replicates) for flaw in tested for name in names]
    counts = defaultdict(Counter)
    for (flaw, *_), found in zip(tasks, audit.map(false_positives, tasks), strict=True):
        counts[flaw.capitalize()] += found
    counts["All"] = sum(counts.values(), Counter())
    columns = ("clear", "unwarned", "unchecked")
    rows = [
        [flaw, n["all"], *(f"{n[k] / n['all']:.1%}" for k in columns)] for flaw, n in counts.items()
    ]
    header = ["Flaw", "Data sets", "Null called clear", "with no warning", "nor any finding"]
    faults = [
        f"{flaw}: {n['unwarned']} of {n['all']} null effects are called clear with no warning"
        for flaw, n in counts.items()
        if _is_too_many(n["unwarned"], n["all"], KNOWN_MISSES.get(flaw, _MOST_SILENT))
    ]
    return markdown(header, rows), faults


def run(audit):
    cases = cases_of(audit.names)
    steps = [step for some in audit.map(followed, cases) for step in some]
    taken = [step for step in steps if step.cleared is not None]
    table, silent = _silence(audit)
    summary = (
        f"From {len(cases):,} calls, true or with one of {len(FLAWS | SLIPS)} flaws, "
        f"{len(taken):,} remedies of {len({step.code for step in taken})} kinds were taken, and "
        f"{sum(step.cleared for step in taken) / len(taken):.1%} cleared what they were given for."
    )
    return Outcome(f"{summary}\n\n{table}", [*faults_in(steps), *_unprovoked(steps), *silent])
