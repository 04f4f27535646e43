"""Survival: every public call returns sound values or raises `AnovaError`, on untidy studies too.

Times are recorded and are never a fault, since no test may depend on the clock.
"""

from collections import Counter
from functools import partial

from tests.audit.running import Outcome, markdown
from tests.audit.survival.calls import Visit, everything
from tests.audit.survival.mishaps import case

SLOW_SECONDS = 3
# Only a likelihood fit or a Bayesian one can be of counts.
_ALWAYS_REFUSED = {"ClassicalAnova.plot_rootogram"}


def run(audit, required=None):
    """Each of the calls `required`, which by default are all, must return at least once."""
    visits = audit.map(partial(_visit, effort=audit.effort), audit.names)
    required = everything() - _ALWAYS_REFUSED if required is None else required
    # A call that is seldom made, or that few models allow, may have missed its turn.
    for name in audit.names:
        if missed := required - _returned(visits):
            visits += audit.map(partial(_visit, only=missed), [name])
    faults = [f"{name} never returned" for name in sorted(required - _returned(visits))]
    for described, calls in visits:
        for call in calls:
            faults += [
                f"{kind} from {call.written}: {text} [{described}]" for kind, text in call.faults
            ]
    return Outcome(_measured(visits, len(audit.names)), list(dict.fromkeys(faults)))


def _visit(name, effort=1.0, only=None):
    brought = case(name)
    return str(brought), Visit(brought, effort, only).run()


def _returned(visits):
    return {call.name for _, calls in visits for call in calls if call.outcome == "returned"}


def _measured(visits, studies):
    calls = [call for _, calls in visits for call in calls]
    counts, rows = Counter((_owner(call.name), call.outcome) for call in calls), []
    for owner in sorted({owner for owner, _ in counts}):
        names = {call.name for call in calls if _owner(call.name) == owner}
        faulty = sum(bool(call.faults) for call in calls if call.name in names)
        numbers = len(names), counts[owner, "returned"], counts[owner, "refused"], faulty
        rows.append([owner, *(f"{number:,}" for number in numbers)])
    header = f"Calls on {studies:,} studies", "Names", "Returned", "Refused", "Faults"
    slow = [
        (f"`{call.written}`", described, f"{call.seconds:.0f}")
        for described, calls in visits
        for call in calls
        if call.seconds > SLOW_SECONDS
    ]
    times = f"No call took over {SLOW_SECONDS} CPU seconds."
    if slow:
        times = markdown((f"Calls of over {SLOW_SECONDS} s", "Study", "CPU seconds"), slow, 2)
    return f"{markdown(header, rows)}\n\n{times}"


def _owner(name):
    owner = name.rpartition(".")[0]
    return f"`{owner}`" if owner else "Functions"
